package e2e

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// The members of the fixture v3.6-cluster.
const (
	fixtureM2 = "6acad43e77c5a386"
	fixtureM3 = "430754356c6a6358"
)

func fixtureTrio(t *testing.T) (m1, m2, m3 *etcdtest.Member) {
	t.Helper()
	open := func(name string) *etcdtest.Member { return etcdtest.Open(t, fixtures.Copy(t, "v3.6-cluster/"+name)) }
	return open("m1"), open("m2"), open("m3")
}

// judged is one run of the cluster command.
type judged struct {
	cluster.Judgement
	t   *testing.T
	run result
}

func judgeCluster(t *testing.T, exit int, sources []string, flags ...string) judged {
	t.Helper()
	// A dead member refuses at once, so only a busy machine spends the timeout.
	args := slices.Concat([]string{"cluster", "-w", "json"}, flags, sources)
	if !strings.Contains(strings.Join(flags, " "), "--timeout") {
		args = append(args, "--timeout", etcdtest.Patience.String())
	}
	j := judged{t: t, run: mustExit(t, exit, args...)}
	must(t, json.Unmarshal([]byte(j.run.stdout), &j.Judgement))
	return j
}

const noVersion = "undecided"

func (j judged) hasVersion(want string) judged {
	j.t.Helper()
	got := noVersion
	if j.Version != nil {
		got = *j.Version
	}
	if got != want {
		j.t.Fatalf("the version is %s, want %s: %s", got, want, j.run)
	}
	return j
}

func (j judged) isStable(want bool) judged {
	j.t.Helper()
	if j.Stable != want {
		j.t.Fatalf("want stable to be %t: %s", want, j.run)
	}
	return j
}

// hasStates takes one state for each row.
func (j judged) hasStates(want ...cluster.State) judged {
	j.t.Helper()
	var got []cluster.State
	for _, row := range j.Members {
		got = append(got, row.State)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		j.t.Fatalf("other states (-want +got):\n%s%s", diff, j.run)
	}
	return j
}

func (j judged) finds(id verify.ID, words string) judged {
	j.t.Helper()
	if !slices.ContainsFunc(j.Findings, func(f verify.Finding) bool { return f.ID == id && strings.Contains(f.Message, words) }) {
		j.t.Fatalf("want %s with the words %q: %s", id, words, j.run)
	}
	return j
}

func dirsOf(members ...*etcdtest.Member) (dirs []string) {
	for _, m := range members {
		dirs = append(dirs, m.Dir)
	}
	return dirs
}

// saveReports also saves those of damaged members, for which inspect exits 1.
func saveReports(t *testing.T, dirs []string, flags ...string) (paths []string) {
	t.Helper()
	for _, dir := range dirs {
		r := run(slices.Concat([]string{"inspect", "--digests", "-w", "json", dir}, flags)...)
		if r.stdout == "" {
			t.Fatalf("no report, and exit %d: %s", r.exit, r)
		}
		path := filepath.Join(t.TempDir(), filepath.Base(dir)+".json")
		must(t, os.WriteFile(path, []byte(r.stdout), 0o600))
		paths = append(paths, path)
	}
	return paths
}

// localStatus does not log in, which a learner or a member without a leader cannot answer.
func localStatus(t *testing.T, m *etcdtest.Member) (status *clientv3.StatusResponse) {
	t.Helper()
	must(t, m.Try(etcdtest.Patience, func(ctx context.Context, client *clientv3.Client) (err error) {
		status, err = client.Status(ctx, m.ClientURL)
		return err
	}))
	return status
}

func idOf(t *testing.T, m *etcdtest.Member) string {
	t.Helper()
	return snapdb.ID(localStatus(t, m).Header.MemberId).String()
}

// corruptLog damages a committed entry that the member must read to start.
func corruptLog(t *testing.T, m *etcdtest.Member) {
	d := damage.Open(t, m.Dir)
	d.FlipEntry(d.Last - 3)
}

func TestClusterVersionOutlastsOneCorruptMember(t *testing.T) {
	t.Parallel()
	m1, m2, m3 := fixtureTrio(t)
	dirs := dirsOf(m1, m2, m3)

	corruptLog(t, m3)
	for _, sources := range [][]string{dirs, saveReports(t, dirs)} {
		judgeCluster(t, exitProblem, sources).hasVersion("3.6").hasStates(cluster.Stopped, cluster.Stopped, cluster.Damaged).hasVerdict(cluster.Degraded)
	}
	must(t, os.WriteFile(backendPath(m2), []byte("not a db"), 0o600))
	judgeCluster(t, exitProblem, dirs).hasVersion(noVersion).finds(cluster.Undecided, "takes 2 of the 3 voters to agree, and 1 could be read")
}

func TestClusterListsAnyDamagedMember(t *testing.T) {
	t.Parallel()
	sound := fixtures.Copy(t, "v3.6")
	for _, c := range damage.Cases() {
		t.Run(c.Name, func(t *testing.T) {
			d, _ := c.Make(t, "3.6")
			if r := run("cluster", sound, d.Path); r.exit > exitProblem || !strings.Contains(r.stdout, d.Path) {
				t.Errorf("exit %d: %s", r.exit, r)
			}
		})
	}
}

func TestClusterTellsLagFromDivergence(t *testing.T) {
	t.Parallel()
	c, m1 := startPopulated(t, etcdtest.V37, 3, frequentSnapshots)
	m2, m3 := c.Members[1], c.Members[2]
	m1.Put("/kept", "the true value")
	m3.CatchUp()
	m2ID := idOf(t, m2)
	m1.Compact()
	m1.Put("/later", "written")
	m3.CatchUp()
	m3.Stop()
	passSnapshots(m1)
	m2.CatchUp()
	c.Stop()
	uncompacted := c.Clone(t)

	// Three members at three points: m3 lags, and a copy of m2 has not seen the last compaction.
	m1.Launch(etcdtest.V37)
	m2.Start(etcdtest.V37)
	m1.Compact()
	m2.CatchUp()
	c.Stop()
	dirs := dirsOf(m1, uncompacted.Members[1], m3)
	altered := []string{dirs[0], withStoredTextChanged(t, uncompacted.Members[1], "the true value", "the fake value"), dirs[2]}

	// As data dirs, that copy and m3 could elect one of themselves. As reports from before m1's, they may have caught up since.
	judgeCluster(t, exitProblem, dirs).hasVerdict(cluster.Degraded).finds(cluster.CommitAtRisk, "copies from different times")
	earlier := saveReports(t, dirs[1:])
	j := judgeCluster(t, exitProblem, append(saveReports(t, dirs[:1]), earlier...)).hasVerdict(cluster.Unproved).hasVersion("3.7").hasStates(cluster.Stopped, cluster.Behind, cluster.Behind)
	if j.finds(cluster.NotCompared, "compacted"); *j.Freshest != *j.Members[0].ID {
		t.Errorf("want m1 as the freshest: %s", j.run)
	}
	// Once m2 has compacted too, no member can vouch for m3.
	judgeCluster(t, exitProblem, dirsOf(m1, m2, m3)).hasVerdict(cluster.Unproved).finds(cluster.NotCompared, "compacted")
	judgeCluster(t, exitProblem, altered).finds(cluster.KeysDiverge, "in key /kept")
	judgeCluster(t, exitProblem, saveReports(t, altered)).finds(cluster.KeysDiverge, "differ")

	altered[0] = uncompacted.Members[0].Dir
	for _, sources := range [][]string{altered, saveReports(t, altered)} {
		judgeCluster(t, exitProblem, sources).finds(cluster.KeysDiverge, "The odd one out is member "+m2ID)
	}

	m2.Dir = altered[1]
	m1.Dir = altered[0]
	c.Members = c.Members[:2]
	c.Start(etcdtest.V37)
	judgeCluster(t, exitProblem, urlsOf(m1, m2)).finds(cluster.KeysDiverge, "their hashes")
}

func TestClusterFindsDifferentEntries(t *testing.T) {
	t.Parallel()
	m1, m2, m3 := fixtureTrio(t)
	dirs := dirsOf(m1, m2, m3)
	damage.Open(t, m3.Dir).SetEntryData(15, nil)
	for _, sources := range [][]string{dirs, saveReports(t, dirs)} {
		judgeCluster(t, exitProblem, sources).finds(cluster.LogsDiverge, "first in entry 15. The odd one out is member "+fixtureM3)
	}
}

func TestClusterFindsMemberRemovedWhileDown(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	m1, m2, leaver := c.Members[0], c.Members[1], c.Members[2]
	removed := "Member " + idOf(t, leaver)
	c.Remove(leaver)
	m2.CatchUp()
	judgeCluster(t, exitProblem, append(urlsOf(m1, m2), leaver.Dir)).finds(cluster.RemovedMember, removed)

	c.Stop()
	dirs := dirsOf(m1, m2, leaver)
	for _, sources := range [][]string{dirs, saveReports(t, dirs)} {
		judgeCluster(t, exitProblem, sources).finds(cluster.RemovedMember, removed).hasVersion("3.6")
	}
}
