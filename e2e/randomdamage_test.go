package e2e

import (
	"context"
	"flag"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/verify"
)

var (
	damageSeed  = flag.Uint64("damage-seed", 1, "seed of the random damage")
	damageCount = flag.Int("damage-count", 80, "number of random injuries to each directory")
)

// victim is a sole voter's sound directory, without preallocated space.
type victim struct {
	dir     string
	release etcdtest.Release
	state   etcdtest.State
	anatomy anatomy
	// unappliedFrom is where the entries that the db lacks begin, in the one segment.
	unappliedFrom int64
}

var victimRows = []row{
	{"whole log", etcdtest.V35, busyLife, ""},
	{"unapplied tail", etcdtest.V36, busyLifeAndACrash, ""},
	{"snapshots", etcdtest.V37, busyLifeWithSnapshots, ""},
	{"purged log", etcdtest.V36, purgedKubernetes, ""},
}

// startBusy leaves rows in all buckets but that of alarms. It keeps no peer, whose
// damaged address a server would dial.
func startBusy(t *testing.T, release etcdtest.Release, flags ...string) (*etcdtest.Cluster, *etcdtest.Member) {
	c, m := startPopulated(t, release, 1, flags...)
	m.RemoveMember(m.AddLearner(etcdtest.FreeURL(t)))
	m.AddUser("alice", "/alice/")
	m.EnableAuth()
	must(t, putAs(m, "alice", "/alice/note"))
	liveLikeKubernetes(m)
	return c, m
}

func busyLife(t *testing.T, release etcdtest.Release) specimen {
	c, _ := startBusy(t, release)
	return stopped(c)
}

func busyLifeWithSnapshots(t *testing.T, release etcdtest.Release) specimen {
	c, _ := startBusy(t, release, "--snapshot-count=50")
	return stopped(c)
}

func busyLifeAndACrash(t *testing.T, release etcdtest.Release) specimen {
	c, m := startBusy(t, release)
	return withBackendBehind(t, c, func() {
		m.Start(release)
		m.Fill("/unapplied/", 3, 8)
		apiServer{m}.round("last")
	})
}

func newVictim(t *testing.T, r row) *victim {
	s := r.make(t, r.source)
	v := &victim{dir: etcdtest.Copy(t, s.first().Dir), release: r.source, state: s.state, unappliedFrom: math.MaxInt64}
	trimBackends(t, v.dir)
	v.anatomy = anatomyOf(t, v.dir)
	m, err := datadir.OpenContext(context.Background(), v.dir, datadir.Options{})
	must(t, err)
	defer m.Close()
	next := m.Backend.ConsistentIndex + 1
	for entry, err := range m.Log.Entries(next, next) {
		must(t, err)
		v.unappliedFrom = entry.Offset
	}
	return v
}

// servedFrom returns what the release serves on a copy of a sole voter's directory.
// It fails the test if the server dies, hangs or takes no write.
func servedFrom(t *testing.T, dir string, release etcdtest.Release) etcdtest.State {
	t.Helper()
	m := etcdtest.Open(t, etcdtest.Copy(t, dir))
	m.Start(release)
	defer m.Kill()
	state := m.State()
	if got, want := m.RaftConfig(), state.RaftConfig(); !cmp.Equal(got, want) {
		t.Fatalf("raft has %v, but the members are %v", got, want)
	}
	m.Put("/written-afterwards", "value")
	return state
}

// looksLikeTornWrite reports whether the injury only cut off unapplied entries,
// so that a crash could have left the same.
func (v *victim) looksLikeTornWrite(i injury, findings verify.Findings) bool {
	return filepath.Ext(i.file) == ".wal" && i.offset >= v.unappliedFrom && (i.kind != flippedBit || findings.Has(verify.WALTornTail))
}

// withoutPurgedKeys drops what no entry of the log can vouch for.
func withoutPurgedKeys(s, sound etcdtest.State) etcdtest.State {
	var purgedUpTo int64
	for _, key := range sound.Keys {
		if strings.HasPrefix(key.Key, purgedPrefix) {
			purgedUpTo, s.Hash = max(purgedUpTo, key.ModRevision), 0
		}
	}
	s.Keys = slices.DeleteFunc(slices.Clone(s.Keys), func(key etcdtest.Key) bool { return key.ModRevision <= purgedUpTo })
	return s
}

// TestRandomDamage requires that etcd serves the same state on any damaged
// directory that `verify --deep` passes. A seed fixes the choices, though the
// files differ a little from run to run. For a long run:
//
//	go test ./e2e -run RandomDamage -timeout 0 -damage-seed 2 -damage-count 2000
func TestRandomDamage(t *testing.T) {
	t.Parallel()
	for position, r := range victimRows {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			v := newVictim(t, r)
			if got, r := verifyDeep(t, v.dir); got.Verdict != verify.OK {
				t.Fatalf("false alarm: %s", r)
			}
			random := rand.New(rand.NewPCG(*damageSeed, uint64(position)))
			passed := 0
			for range *damageCount {
				i := v.anatomy.randomInjury(random)
				t.Run(i.String(), func(t *testing.T) {
					defer i.inflict(t, v.dir)()
					if got, r := verifyDeep(t, v.dir); got.Verdict == verify.OK {
						passed++
						v.requireHarmless(t, i, got.Findings, r)
					}
				})
			}
			t.Logf("verify passed %d of %d", passed, *damageCount)
		})
	}
}

func (v *victim) requireHarmless(t *testing.T, i injury, findings verify.Findings, verified result) {
	t.Log(verified)
	got := servedFrom(t, v.dir, v.release)
	if v.looksLikeTornWrite(i, findings) {
		return
	}
	if diff := cmp.Diff(withoutPurgedKeys(v.state, v.state), withoutPurgedKeys(got, v.state)); diff != "" {
		t.Fatalf("etcd serves another state (-want +got):\n%s", diff)
	}
}
