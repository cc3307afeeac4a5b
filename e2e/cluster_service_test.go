package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func (j judged) hasVerdict(want cluster.Verdict) judged {
	j.t.Helper()
	if j.Verdict != want {
		j.t.Fatalf("the verdict is %s, want %s: %s", j.Verdict, want, j.run)
	}
	return j
}

func (j judged) offersNoRemoval() {
	j.t.Helper()
	if len(j.Lost) > 0 || strings.Contains(j.run.stdout, "etcdmend member remove") {
		j.t.Fatalf("a removal is offered: %s", j.run)
	}
}

// printedRemovals returns the arguments that a shell makes of each `member remove` that cluster prints.
func printedRemovals(t *testing.T, args ...string) (commands [][]string) {
	t.Helper()
	r := mustExit(t, exitProblem, append([]string{"cluster"}, args...)...)
	requireSays(t, r, "verdict   no-quorum")
	for _, rest := range strings.Split(r.stdout, "etcdmend member remove ")[1:] {
		line, _, _ := strings.Cut(rest, "\n")
		line, _, _ = strings.Cut(line, " ; and ")
		words, err := exec.Command("sh", "-c", `printf '%s\n' member remove `+line).Output()
		must(t, err)
		commands = append(commands, strings.Split(strings.TrimSuffix(string(words), "\n"), "\n"))
	}
	if len(commands) == 0 {
		t.Fatalf("no removal is printed: %s", r)
	}
	return commands
}

// confirmed answers the question that a change asks at a terminal.
func confirmed(removal []string) []string { return slices.Insert(removal, 2, "--yes") }

// startPurgeable returns a cluster that has taken a snapshot since all that fill did.
func startPurgeable(t *testing.T, release etcdtest.Release, size int, fill func(*etcdtest.Member)) *etcdtest.Cluster {
	c, m := startPopulated(t, release, size, frequentSnapshots)
	fill(m)
	passSnapshots(m)
	catchUp(c.Members...)
	return c
}

func catchUp(members ...*etcdtest.Member) {
	for _, m := range members {
		m.CatchUp()
	}
}

func TestClusterPrintsTheRemovalThatRestoresQuorum(t *testing.T) {
	t.Parallel()
	c := startPurgeable(t, etcdtest.V36, 5, addAccounts)
	c.Members[1].Stop()
	c.Members[0].Fill("/after/", 5, 8)
	dead := c.Members[2:]
	s, _ := loseAllBut(t, c, 2)
	purgeToSnapshot(t, c.Members...)
	corruptLog(t, dead[0])
	must(t, os.RemoveAll(dead[1].Dir))

	h := shellHosts(t)
	h.ssh[2] = strings.ReplaceAll(h.ssh[2], "\n\t\t", "; ") // as a user would type it
	for name, sourcesOf := range map[string]func(t *testing.T, survivors []*etcdtest.Member) []string{
		"dirs, with one damaged, one gone and one not given": func(_ *testing.T, survivors []*etcdtest.Member) []string {
			return dirsOf(dead[0], survivors[0], dead[1], survivors[1])
		},
		"a separate WAL with a space in its name": func(t *testing.T, survivors []*etcdtest.Member) []string {
			m := survivors[1]
			m.WALDir = filepath.Join(t.TempDir(), "the log")
			must(t, os.Rename(filepath.Join(m.Dir, "member", "wal"), m.WALDir))
			return []string{"--wal-dir", m.WALDir, m.Dir, survivors[0].Dir}
		},
		"hosts": func(_ *testing.T, survivors []*etcdtest.Member) []string {
			return slices.Concat(h.flags(), farDirs(survivors), []string{"down:/var/lib/etcd"})
		},
		"reports": func(t *testing.T, survivors []*etcdtest.Member) []string { return saveReports(t, dirsOf(survivors...)) },
	} {
		t.Run(name, func(t *testing.T) {
			clone := c.Clone(t)
			for _, removal := range printedRemovals(t, sourcesOf(t, clone.Members)...) {
				mustExit(t, exitFine, confirmed(removal)...)
			}
			servesTwice(t, clone, s.state, etcdtest.V36)
		})
	}
}

func TestClusterLosesMembersOneByOne(t *testing.T) {
	t.Parallel()
	c, m1 := startPopulated(t, etcdtest.V37, 3)
	m2, m3 := c.Members[1], c.Members[2]
	urls, dirs := urlsOf(c.Members...), dirsOf(c.Members...)
	want := m1.State().Keys
	judgeCluster(t, exitFine, urls, untilSettled).hasVerdict(cluster.OK)
	judgeCluster(t, exitProblem, urls[:1]).hasVerdict(cluster.Unproved).offersNoRemoval()
	judgeCluster(t, exitProblem, dirs, "--live").hasVerdict(cluster.Unproved).finds(cluster.NotServing, "whether it has a leader")

	m3.Stop()
	catchUp(m1, m2)
	judgeCluster(t, exitProblem, urls).hasVerdict(cluster.Degraded).offersNoRemoval()
	judgeCluster(t, exitProblem, []string{urls[0], urls[1], m3.Dir}).hasVerdict(cluster.Degraded).finds(cluster.NotServing, "is stopped")

	m2.Kill()
	etcdtest.Eventually(t, "m1 has no leader", func() bool { return localStatus(t, m1).Leader == 0 })
	// The two can simply be started.
	judgeCluster(t, exitProblem, []string{urls[0], m2.Dir, m3.Dir}).hasVerdict(cluster.NoQuorum).offersNoRemoval()
	judgeCluster(t, exitProblem, []string{urls[0], m2.Dir, m3.Dir}, "--target=3.7").hasVerdict(cluster.NoQuorum)

	// A URL does not tell where the data dir is.
	removal := printedRemovals(t, urls...)[0]
	m1.Stop()
	judgeCluster(t, exitFine, dirs).hasVerdict(cluster.OK)
	judgeCluster(t, exitProblem, dirs[:2]).hasVerdict(cluster.Unproved).offersNoRemoval()
	mustExit(t, exitFine, append(confirmed(removal), m1.Dir)...)
	m1.Start(etcdtest.V37)
	judgeCluster(t, exitFine, urls[:1], untilSettled).hasVerdict(cluster.OK)
	if got := m1.State().Keys; !slices.Equal(got, want) {
		t.Errorf("the survivor has the keys %v, want %v", got, want)
	}
}

func TestClusterCountsALearnerButNotItsVote(t *testing.T) {
	t.Parallel()
	c, voter := startPopulated(t, etcdtest.V36, 1)
	learner := c.JoinAsLearner(etcdtest.V36)
	urls := urlsOf(voter, learner)
	judgeCluster(t, exitProblem, urls, untilSettled).hasVerdict(cluster.Unproved).finds(cluster.NotCompared, "a running learner")
	judgeCluster(t, exitProblem, urls[1:]).hasVerdict(cluster.Unproved).offersNoRemoval()
	learner.Stop()
	judgeCluster(t, exitProblem, urls).hasVerdict(cluster.Degraded).offersNoRemoval()
	voter.Stop()
	judgeCluster(t, exitFine, dirsOf(voter, learner))
	judgeCluster(t, exitProblem, dirsOf(voter)).hasVerdict(cluster.Unproved).offersNoRemoval()
	alone := judgeCluster(t, exitProblem, dirsOf(learner)).hasVerdict(cluster.NoQuorum)
	alone.offersNoRemoval()
	requireSays(t, alone.run, "etcdmend recover")
}

func TestClusterThatIsIdleSinceACompaction(t *testing.T) {
	t.Parallel()
	onEachMinor(t, requireIdleClusterOK)
}

func requireIdleClusterOK(t *testing.T, release etcdtest.Release) {
	c, m := startPopulated(t, release, 2)
	m.Compact()
	catchUp(c.Members...)
	judgeCluster(t, exitFine, urlsOf(c.Members...), untilSettled)
	// Now only one has the hash that it made as it compacted.
	c.Members[1].Stop()
	c.Members[1].Start(release)
	catchUp(c.Members...)
	judgeCluster(t, exitFine, urlsOf(c.Members...), untilSettled)
}

func TestClusterAnswersOnlyForWhatItsSourcesShow(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	catchUp(c.Members...)
	first, dirs := idOf(t, c.Members[0]), dirsOf(c.Members...)
	c.Members[2].Stop()
	requireSays(t, mustExit(t, exitProblem, append([]string{"cluster", "--live", "--remove", first}, dirs...)...), "cluster.remove-unsafe")
	c.Stop()

	trial := dirsOf(c.Clone(t).Members...)
	mustExit(t, exitFine, append([]string{"downgrade", "--yes", "--target", "3.5"}, trial...)...)
	ask := append([]string{"cluster", "--target", "3.5"}, trial...)
	mustExit(t, exitFine, ask...)
	requireSays(t, mustExit(t, exitProblem, append(ask, dirs[0])...), "cluster.duplicate")
}
