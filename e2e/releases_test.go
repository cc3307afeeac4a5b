//go:build releases

package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/launch"
)

// boundaryPatches returns the first and the last available patch of each run with equal rules and flags.
func boundaryPatches(t *testing.T) (patches []etcdtest.Release) {
	for _, newest := range release.Known() {
		for _, r := range release.PatchRanges(newest) {
			var all []etcdtest.Release
			for v := r.First; r.Last.AtLeast(v); v.Patch++ {
				all = append(all, etcdtest.Release(v.String()))
			}
			first := slices.IndexFunc(all, etcdtest.Release.Available)
			if first < 0 {
				t.Logf("%s: none is available", r)
				continue
			}
			last := len(all) - 1
			for !all[last].Available() {
				last--
			}
			t.Logf("%s: %s and %s", r, all[first], all[last])
			patches = append(patches, all[first], all[last])
		}
	}
	return slices.Compact(patches)
}

func TestBoundaryPatches(t *testing.T) {
	patches := boundaryPatches(t)
	for _, patch := range patches {
		patch.Binary(t) // a build would starve the servers that run beside it
	}
	t.Run("flags", func(t *testing.T) {
		for _, patch := range patches {
			requireFlagsOf(t, patch)
		}
	})
	t.Run("matrix", func(t *testing.T) { runMatrix(t, rows, patches) })
	t.Run("own files", func(t *testing.T) {
		for name, recipe := range patchRecipes {
			for _, patch := range patches {
				t.Run(name+" on "+string(patch), func(t *testing.T) {
					t.Parallel()
					s := recipe(t, patch)
					r := check(t, patch, s.first().Dir)
					t.Log(r.Verdict)
					if r.Verdict == verdictBlocked {
						s.first().Launch(patch)
						requireFailure(t, s.first(), r, false)
					} else {
						s.first().Start(patch)
					}
				})
			}
		}
	})
}

// patchRecipes make files that some patches write and then cannot start on.
var patchRecipes = map[string]recipe{
	"a dir that others can read": func(t *testing.T, release etcdtest.Release) specimen {
		s := noSnapshot(t, release)
		must(t, os.Chmod(s.first().Dir, 0o755))
		return s
	},
	"a purged WAL": func(t *testing.T, release etcdtest.Release) specimen {
		c, m := startPopulated(t, release, 1, frequentSnapshots)
		m.FillSegment()
		passSnapshots(m)
		s := stopped(c)
		must(t, os.Remove(memberFiles(t, m, "wal/*.wal")[0]))
		return s
	},
	"a record of 11 MiB": func(t *testing.T, release etcdtest.Release) specimen {
		s := noSnapshot(t, release)
		d := damage.Open(t, s.first().Dir)
		put := &etcdserverpb.PutRequest{Key: []byte("/large"), Value: make([]byte, 11<<20)}
		data, err := proto.Marshal(&etcdserverpb.InternalRaftRequest{Header: &etcdserverpb.RequestHeader{ID: 1}, Put: put})
		must(t, err)
		d.AppendEntry(d.Term, d.Last+1, data)
		return s
	},
	"a last record cut short": func(t *testing.T, release etcdtest.Release) specimen {
		s := noSnapshot(t, release)
		d := damage.Open(t, s.first().Dir)
		d.Truncate(d.AppendEntry(d.Term, d.Last+1, make([]byte, 4096)).Plus(1024))
		return s
	},
}

func requireFlagsOf(t *testing.T, patch etcdtest.Release) {
	table, err := os.ReadFile("../internal/release/flags.txt")
	must(t, err)
	version, err := release.ParseVersion(string(patch))
	must(t, err)
	for line := range strings.Lines(string(table)) {
		name := strings.Fields(line)[0]
		if name == "#" {
			continue
		}
		takes, err := launch.Takes(t.Context(), patch.Binary(t), name)
		must(t, err)
		if takes != release.HasFlag(version, name) {
			t.Errorf("%s takes --%s: %t, but the table says otherwise", patch, name, takes)
		}
	}
}
