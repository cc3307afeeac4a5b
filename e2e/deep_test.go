package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/verify"
)

// verifyDeep runs `verify --deep`, whose exit code must match its verdict.
func verifyDeep(t *testing.T, args ...string) (verify.Report, result) {
	t.Helper()
	r := run(append([]string{"verify", "--deep", "-w", "json"}, args...)...)
	var parsed verify.Report
	if err := json.Unmarshal([]byte(r.stdout), &parsed); err != nil {
		t.Fatalf("%v, with exit %d: %s", err, r.exit, r)
	}
	if want := map[verify.Verdict]int{verify.OK: exitFine, verify.Damaged: exitProblem}[parsed.Verdict]; r.exit != want {
		t.Fatalf("exit %d with the verdict %q: %s", r.exit, parsed.Verdict, r)
	}
	return parsed, r
}

// apiServer writes as Kubernetes does: each change is a txn on the key's mod revision.
type apiServer struct {
	*etcdtest.Member
}

func (a apiServer) change(key string, op clientv3.Op) {
	// Reading first makes a repeated attempt fail its compare, and so write nothing.
	var revision int64
	a.Do("read a key", func(ctx context.Context, client *clientv3.Client) error {
		response, err := client.Get(ctx, key)
		if err == nil && len(response.Kvs) > 0 {
			revision = response.Kvs[0].ModRevision
		}
		return err
	})
	unchanged, get := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", revision)}, []clientv3.Op{clientv3.OpGet(key)}
	a.Apply(clientv3.OpTxn(unchanged, []clientv3.Op{op}, get))
	if revision%2 == 0 { // a rival that read the same revision loses
		a.Apply(clientv3.OpTxn(unchanged, []clientv3.Op{clientv3.OpPut(key, "from the rival")}, get))
	}
}

// podCount is how many pods an apiServer keeps.
const podCount = 10

// round rewrites each pod, makes and deletes a job, and leaves an event on a lease.
func (a apiServer) round(name string) {
	var lease clientv3.LeaseID
	a.Do("grant a lease", func(ctx context.Context, client *clientv3.Client) error {
		response, err := client.Grant(ctx, 24*60*60)
		if err == nil {
			lease = response.ID
		}
		return err
	})
	a.change("/jobs/"+name, clientv3.OpPut("/jobs/"+name, "running"))
	for i := range podCount {
		key := fmt.Sprint("/pods/", i)
		a.change(key, clientv3.OpPut(key, fmt.Sprintf("pod %d in the %s round%s", i, name, strings.Repeat(".", 100))))
	}
	a.change("/jobs/"+name, clientv3.OpDelete("/jobs/"+name))
	a.change("/events/"+name, clientv3.OpPut("/events/"+name, "event of the "+name+" round", clientv3.WithLease(lease)))
}

// liveLikeKubernetes leaves the pods and two events below a compaction, and a
// whole round above it.
func liveLikeKubernetes(m *etcdtest.Member) {
	apiServer{m}.round("first")
	apiServer{m}.round("second")
	m.Compact()
	apiServer{m}.round("third")
}

const (
	purgedPrefix = "/purged/"
	purgedCount  = 5
)

// purgedKubernetes has a log that begins after the keys under purgedPrefix were written.
func purgedKubernetes(t *testing.T, release etcdtest.Release) specimen {
	c := etcdtest.Start(t, release, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill(purgedPrefix, purgedCount, 20)
	m.FillSegment()
	liveLikeKubernetes(m)
	m.AddUser("alice", "/alice/")
	s := stopped(c)
	must(t, os.Remove(memberFiles(t, m, "wal/*.wal")[0]))
	return s
}

// withStoredTextChanged returns a copy of a member whose db has other bytes in place of some.
func withStoredTextChanged(t *testing.T, m *etcdtest.Member, stored, changed string) string {
	t.Helper()
	twin := &etcdtest.Member{Dir: etcdtest.Copy(t, m.Dir)}
	trimBackends(t, twin.Dir)
	db, err := os.ReadFile(backendPath(twin))
	must(t, err)
	if !bytes.Contains(db, []byte(stored)) {
		t.Fatalf("the db lacks %q", stored)
	}
	must(t, os.WriteFile(backendPath(twin), bytes.ReplaceAll(db, []byte(stored), []byte(changed)), 0o600))
	return twin.Dir
}

func TestDeepOnWhatKubernetesLeaves(t *testing.T) {
	t.Parallel()
	for _, release := range minors {
		t.Run(release.Minor(), func(t *testing.T) {
			t.Parallel()
			m := purgedKubernetes(t, release).first()
			const belowCompaction, aboveCompaction = podCount + 2, podCount + 2
			want := verify.Comparison{Compared: belowCompaction + aboveCompaction, NotCompared: purgedCount}
			if got, r := verifyDeep(t, m.Dir); got.Verdict != verify.OK || *got.Deep != want {
				t.Fatalf("want ok with %+v: %s", want, r)
			}

			want.Differing = 1
			for key, value := range map[string]string{"/pods/3": "pod 3 in the second", "/pods/7": "pod 7 in the third"} {
				dir := withStoredTextChanged(t, m, value, "q"+value[1:])
				got, r := verifyDeep(t, dir)
				faults := got.Findings.Errors()
				if *got.Deep != want || len(faults) != 1 || faults[0].ID != verify.DBValueDiffers || !contains(t, faults[0].Message, key) {
					t.Errorf("want %+v, and one error that names %s: %s", want, key, r)
				}
			}
		})
	}
}

func TestDeepNamesAChangedRow(t *testing.T) {
	t.Parallel()
	m := withAuth(t, etcdtest.V37).first()
	for _, test := range []struct{ name, stored, changed, names string }{
		{"hash", "$2a$04$", "$2a$05$", "the password of user alice"},
		{"role that is not UTF-8", "\x1a\x05alice", "\x1a\x05\xe1lice", "role alice for user alice"},
		{"permission", "/alice0", "/alice1", "the permission of role alice"},
		{"auth off", "authEnabled\x01", "authEnabled\x00", "authEnabled"},
		{"TTL", "\x08\x07\x10\x80\xa3\x05", "\x08\x07\x10\x80\xa3\x04", "the TTL of lease 7"},
		{"cluster version", "clusterVersion3.7.0", "clusterVersion3.5.0", "cluster version 3.5.0"},
		{"storage version", "storageVersion3.7.0", "storageVersion3.3.0", "storage version 3.3.0"},
		{"member", `"name":"m1"`, `"name":"m3"`, "a name"},
	} {
		t.Run(test.name, func(t *testing.T) {
			got, r := verifyDeep(t, withStoredTextChanged(t, m, test.stored, test.changed))
			namesIt := func(f verify.Finding) bool {
				return f.ID == verify.DBRowDiffers && contains(t, f.Message, test.names)
			}
			if !slices.ContainsFunc(got.Findings, namesIt) || strings.Contains(r.stdout, "$2a$") {
				t.Errorf("want a finding that names %s, and no hash: %s", test.names, r)
			}
		})
	}
}

// requireAgreesWithLog fails on any finding that only --deep makes.
func requireAgreesWithLog(t *testing.T, c *etcdtest.Cluster) {
	t.Helper()
	for _, m := range c.Members {
		got, r := verifyDeep(t, on(m)...)
		if got.Findings.Has(verify.DBValueDiffers, verify.DBWriteMissing, verify.DBWriteUnlogged, verify.DBRowDiffers) {
			t.Fatalf("false alarm on %s: %s", m.Name, r)
		}
	}
}

// requireNoFalseAlarm looks at a specimen as it is, as rewritten for its troubled
// target if it has one, and after that target has run.
func requireNoFalseAlarm(t *testing.T, rows []row) {
	for _, r := range rows {
		t.Run(r.name+" on "+string(r.source), func(t *testing.T) {
			t.Parallel()
			c := r.make(t, r.source).cluster
			requireAgreesWithLog(t, c)
			if r.troubles == "" {
				return
			}
			var flags []string
			for _, m := range c.Members {
				flags = append(flags, followRemedy(t, m, r.troubles)...)
			}
			requireAgreesWithLog(t, c)
			c.Start(r.troubles, flags...)
			c.Stop()
			requireAgreesWithLog(t, c)
		})
	}
}

func deniedRequests(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 1)
	liveWithUsers(t, m)
	err := m.As("carol", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.UserDelete(ctx, "alice")
		return err
	})
	if err == nil {
		t.Fatal("carol deleted a user")
	}
	return stopped(c)
}

func TestDeepRaisesNoFalseAlarm(t *testing.T) {
	t.Parallel()
	requireNoFalseAlarm(t, []row{
		{"denied requests", etcdtest.V36, deniedRequests, etcdtest.V35},
		{"killed under writes", etcdtest.V37, killedUnderWrites, etcdtest.V36},
		{"users above the consistent index", etcdtest.V35, usersAboveConsistentIndex, etcdtest.V371},
		{"moved peer", etcdtest.V359, movedPeer(), etcdtest.V360},
		{"downgraded online", etcdtest.V37, downgradedOnline, etcdtest.V35},
		{"pending snap.db", etcdtest.V37, pendingSnapDB, etcdtest.V36},
		{"restored", etcdtest.V37, restored, etcdtest.V36},
		{"restored and run", etcdtest.V36, restoredAndRun, etcdtest.V350},
	})
	t.Run("a random history", func(t *testing.T) {
		t.Parallel()
		requireAgreesWithLog(t, liveAtRandom(t, rand.New(rand.NewPCG(*firstSeed, 0)), 3).cluster)
	})
}

// The row is the oldest that the log made, and a txn that may have failed made it. But its lease is younger than the log.
func TestValueOnALeaseThatAPurgedLogGrants(t *testing.T) {
	t.Parallel()
	m := purgedKubernetes(t, etcdtest.V36).first()
	mustExit(t, exitFine, "verify", m.Dir)
	requireSays(t, mustExit(t, exitProblem, "verify", withStoredTextChanged(t, m, "of the first round", "of the first`round")), "/events/first")
}
