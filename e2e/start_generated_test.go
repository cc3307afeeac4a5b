package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var mixtureStride = flag.Int("mixture-stride", 11, "try one in `N` of the mixtures of files")

// mixture changes a copy of a member's newest files.
type mixture struct {
	name string
	// keepsLog is set if the WAL is whole, and so has all that the other files could lack.
	keepsLog bool
	apply    func(t *testing.T, dir string)
}

// mixturesOf has each of the db, the .snap files and the WAL as it is, missing, empty or
// from an earlier moment; and the youngest WAL cut at each of its first records.
func mixturesOf(t *testing.T, moments map[string]string) (mixtures []mixture) {
	ways := []string{"kept", "missing", "empty", "young", "older"}
	change := func(t *testing.T, dir, pattern, way string) {
		own, _ := filepath.Glob(filepath.Join(dir, "member", pattern)) // the patterns are valid
		for _, path := range own {
			switch way {
			case "kept":
			case "empty":
				must(t, os.Truncate(path, 0))
			default:
				must(t, os.Remove(path))
			}
		}
		if moment, ok := moments[way]; ok {
			earlier, _ := filepath.Glob(filepath.Join(moment, "member", pattern))
			for _, path := range earlier {
				must(t, etcdtest.CopyTo(path, filepath.Join(dir, strings.TrimPrefix(path, moment))))
			}
		}
	}
	for n := range len(ways) * len(ways) * len(ways) {
		db, snaps, log := ways[n%5], ways[n/5%5], ways[n/25]
		mixtures = append(mixtures, mixture{fmt.Sprintf("db %s, snaps %s, wal %s", db, snaps, log), log == "kept", func(t *testing.T, dir string) {
			change(t, dir, "snap/db", db)
			change(t, dir, "snap/*.snap", snaps)
			change(t, dir, "wal/*.wal", log)
		}})
	}
	for i, record := range damage.Open(t, moments["young"]).Records()[:10] {
		for _, db := range []string{"missing", "young"} {
			mixtures = append(mixtures, mixture{fmt.Sprintf("db %s, wal cut at record %d", db, i), false, func(t *testing.T, dir string) {
				change(t, dir, "snap/db", db)
				change(t, dir, "snap/*.snap", "missing")
				change(t, dir, "wal/*.wal", "young")
				must(t, os.Truncate(filepath.Join(dir, "member", "wal", filepath.Base(record.File)), record.Offset))
			}})
		}
	}
	return mixtures
}

// TestMixedFiles holds check against a real start on files that may each be sound. For all of them:
//
//	go test ./e2e -run TestMixedFiles -mixture-stride 1
func TestMixedFiles(t *testing.T) {
	t.Parallel()
	for offset, release := range minors {
		t.Run(release.Minor(), func(t *testing.T) {
			t.Parallel()
			c, m := startPopulated(t, release, 1)
			moments := map[string]string{}
			for _, moment := range []string{"young", "older"} {
				c.Stop()
				moments[moment] = etcdtest.Copy(t, m.Dir)
				c.Start(release, frequentSnapshots)
				m.Fill("/after-"+moment+"/", 24, 8)
			}
			newest := stopped(c).state
			t.Run("db missing, and mended", func(t *testing.T) {
				t.Parallel()
				// Whatever the stride picks, one mixture must be mended.
				trial := etcdtest.Open(t, etcdtest.Copy(t, m.Dir))
				must(t, os.Remove(backendPath(trial)))
				mustExit(t, exitFine, repairArgs(trial.Dir)...)
				trial.Start(release)
				if diff := deviation(trial, newest); diff != "" {
					t.Fatalf("etcd serves another state after the repair (-want +got):\n%s", diff)
				}
			})
			for i, mix := range mixturesOf(t, moments) {
				if (i+offset)%*mixtureStride != 0 {
					continue
				}
				t.Run(mix.name, func(t *testing.T) {
					t.Parallel()
					trial := etcdtest.Open(t, etcdtest.Copy(t, m.Dir))
					mix.apply(t, trial.Dir)
					holdMixture(t, trial, release, newest.Keys, mix.keepsLog)
				})
			}
		})
	}
}

func holdMixture(t *testing.T, m *etcdtest.Member, release etcdtest.Release, everWritten []etcdtest.Key, mustBeMended bool) {
	r := check(t, release, "--allow-empty", m.Dir)
	spare := m.At(t, etcdtest.Copy(t, m.Dir))
	limit := etcdtest.Patience
	if r.Verdict == verdictBlocked {
		limit = hangWindow
	}
	m.Launch(release)
	fate := m.Await(limit)
	takesWrite := func(m *etcdtest.Member) bool {
		return m.Try(limit, etcdtest.Sending(clientv3.OpPut("/new", "value"))) == nil
	}
	if serves := fate == etcdtest.Serves && takesWrite(m); serves == (r.Verdict == verdictBlocked) {
		t.Fatalf("etcd %s, and takes a write: %t; but %s\n%s", fate, serves, r, m.LogTail())
	}
	if r.Verdict == verdictOK {
		for _, key := range m.State().Keys {
			if key.Key != "/new" && !strings.HasPrefix(key.Key, "/key/") && !slices.Contains(everWritten, key) {
				t.Fatalf("etcd serves %+v, which it never had; but %s", key, r)
			}
		}
		return
	}
	m.Kill()

	// Without the whole log, repair is only a thing to try. Where it succeeds etcd must start.
	first := r.Findings[0]
	if first.Remedy == "" {
		t.Fatalf("there is no remedy: %s", r)
	}
	if len(first.Command) < 2 {
		return
	}
	remedy := run(append(slices.Clone(first.Command[1:len(first.Command)-1]), "--yes", spare.Dir)...)
	switch {
	case remedy.exit == exitProblem && first.Command[1] == "repair" && !mustBeMended:
	case remedy.exit != exitFine:
		t.Fatalf("the remedy fails: %s", remedy)
	default:
		limit = etcdtest.Patience
		spare.Start(release)
		if !takesWrite(spare) {
			t.Fatalf("etcd takes no write after %s", remedy)
		}
	}
}
