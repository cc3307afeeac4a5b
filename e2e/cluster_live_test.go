package e2e

import (
	"bytes"
	"context"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

var untilSettled = "--wait=" + etcdtest.Patience.String()

func urlsOf(members ...*etcdtest.Member) (urls []string) {
	for _, m := range members {
		urls = append(urls, m.ClientURL)
	}
	return urls
}

func TestClusterThroughRollingUpgrade(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V35, 3)
	m1, m2, m3 := c.Members[0], c.Members[1], c.Members[2]
	urls, removeM3 := urlsOf(c.Members...), "--remove="+idOf(t, m3)
	upgrade := func(m *etcdtest.Member) {
		m.Stop()
		m.Start(etcdtest.V36)
	}

	upgrade(m1)
	judgeCluster(t, exitFine, urls).hasVersion("3.5").isStable(false).finds(cluster.MixedReleases, "from 3.5.37 to 3.6.18")
	judgeCluster(t, exitProblem, urls, removeM3).finds(cluster.RemoveUnsafe, string(cluster.MixedReleases))
	judgeCluster(t, exitProblem, urls, "--wait=1ms").finds(cluster.NeverSettled, "1ms")

	// Stuck halfway: the stopped member could go either way.
	m2.Stop()
	stuck := judgeCluster(t, exitProblem, []string{m1.ClientURL, m2.Dir, m3.ClientURL}).hasVersion("3.5")
	if got := strings.Join(stuck.Members[1].StartsOn, " "); !strings.HasPrefix(got, "3.5 3.6") {
		t.Errorf("m2 starts on %q: %s", got, stuck.run)
	}
	upgrade(m2)

	// Removing m1 is unsafe while m3 is old, and while it is down.
	waited, args := make(chan result, 1), append([]string{"cluster", "--remove=" + idOf(t, m1), untilSettled}, urls...)
	go func() { waited <- run(args...) }()
	upgrade(m3)
	if r := <-waited; r.exit != exitFine || !strings.Contains(r.stdout, "version   3.6") {
		t.Fatalf("exit %d: %s", r.exit, r)
	}
	judgeCluster(t, exitFine, urls, "--target="+string(etcdtest.V36), untilSettled).isStable(true)
}

func TestClusterWithMembersDown(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V37, 3)
	m1, m2, m3 := c.Members[0], c.Members[1], c.Members[2]
	urls, removeM2, removeM3 := urlsOf(c.Members...), "--remove="+idOf(t, m2), "--remove="+idOf(t, m3)

	m3.Stop()
	judgeCluster(t, exitFine, urls, removeM3, untilSettled).hasVersion("3.7").isStable(true).
		hasStates(cluster.Running, cluster.Running, cluster.Unreachable, cluster.NotGiven)
	judgeCluster(t, exitProblem, urls, "--wait=1ms").finds(cluster.VoterDown, "m3")
	judgeCluster(t, exitProblem, urls, removeM2).finds(cluster.RemoveUnsafe, "healthy")
	judgeCluster(t, exitProblem, []string{strings.Join(urls, ",")}, "--target=3.7", "--wait=1ms").hasVersion("3.7").finds(cluster.TargetBlocked, "not accounted for")
	judgeCluster(t, exitProblem, urlsOf(m1, m1)).hasVersion(noVersion).finds(cluster.Duplicate, "does not count")

	m2.Kill()
	etcdtest.Eventually(t, "m1 has no leader", func() bool { return localStatus(t, m1).Leader == 0 })
	judgeCluster(t, exitProblem, urls).hasVersion(noVersion).isStable(false).finds(cluster.NoLeader, "")
	judgeCluster(t, exitProblem, urls, removeM3).finds(cluster.RemoveUnsafe, "no change can commit")
}

func TestClusterStillForming(t *testing.T) {
	t.Parallel()
	c := etcdtest.New(t, 3)
	c.Members = c.Members[:2]
	c.Start(etcdtest.V36)
	c.AwaitVersion("3.0")
	judgeCluster(t, exitProblem, urlsOf(c.Members...)).hasVersion(noVersion).isStable(false).finds(cluster.Undecided, "still forming")
	c.Stop()
	judgeCluster(t, exitProblem, dirsOf(c.Members...)).hasVersion(noVersion).isStable(false).finds(cluster.Undecided, "still forming")
}

func TestClusterDuringMemberAdd(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	m1 := c.Members[0]
	urls, removeM3 := urlsOf(c.Members...), "--remove="+idOf(t, c.Members[2])
	newcomer := m1.AddLearner(etcdtest.FreeURL(t))
	for _, m := range c.Members {
		m.CatchUp()
	}
	judgeCluster(t, exitProblem, urls, removeM3).finds(cluster.RemoveUnsafe, string(cluster.ChangePending))
	judgeCluster(t, exitFine, urls, "--remove="+snapdb.ID(newcomer).String(), untilSettled)
	m1.RemoveMember(newcomer)

	learner := c.JoinAsLearner(etcdtest.V36)
	j := judgeCluster(t, exitFine, urlsOf(c.Members...), removeM3, untilSettled).isStable(true)
	if row := j.Members[3]; !row.IsLearner || row.State != cluster.Running {
		t.Errorf("want a running learner last: %s", j.run)
	}
	// Two of four answer, but only one of the three voters.
	judgeCluster(t, exitProblem, urlsOf(m1, learner)).hasVersion(noVersion).finds(cluster.Undecided, "and 1 could be read")
}

func TestClusterDuringOnlineDowngrade(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V37, 1).Members[0]
	m.Do("enable a downgrade", enableDowngrade("3.6"))
	judgeCluster(t, exitFine, urlsOf(m)).isStable(false).finds(cluster.VersionPending, "a downgrade to 3.6")
}

func TestClusterOverTLSWithAuth(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c, secure := etcdtest.New(t, 1), strings.Replace(etcdtest.FreeURL(t), "http", "https", 1)
		m := c.Members[0]
		cert, err := transport.SelfCert(zap.NewNop(), t.TempDir(), []string{strings.TrimPrefix(secure, "https://")}, 1, x509.ExtKeyUsageClientAuth)
		must(t, err)
		c.Upgrade(release, "--listen-client-urls="+m.ClientURL+","+secure,
			"--cert-file="+cert.CertFile, "--key-file="+cert.KeyFile, "--client-cert-auth", "--trusted-ca-file="+cert.CertFile)
		trust, prove := "--cacert="+cert.CertFile, []string{"--cert=" + cert.CertFile, "--key=" + cert.KeyFile}
		withTLS := func(flags ...string) []string { return append(append(flags, trust), prove...) }

		judgeCluster(t, exitFine, []string{secure}, withTLS()...).hasVersion(release.Minor()).hasStates(cluster.Running)
		requireSays(t, mustExit(t, exitCannotRun, append([]string{"cluster", "--timeout=1m", secure}, prove...)...), "certificate")
		requireSays(t, mustExit(t, exitCannotRun, "cluster", trust, secure), "no source could be read")

		m.EnableAuth()
		m.CatchUp()
		before := m.Status().RaftIndex
		login := "--user=" + etcdtest.Root + ":" + etcdtest.Password(etcdtest.Root)
		judgeCluster(t, exitFine, []string{secure}, withTLS(login, untilSettled)...).isStable(true)
		if added := m.Status().RaftIndex - before; added > 1 {
			t.Errorf("polling added %d entries to the log, want only the one login", added)
		}
		wrong := mustExit(t, exitCannotRun, append([]string{"cluster"}, withTLS(secure, "--timeout=1m", "--user=root:mistaken")...)...)
		if requireSays(t, wrong, "authentication failed"); strings.Contains(wrong.stdout+wrong.stderr, "mistaken") {
			t.Errorf("the password is shown: %s", wrong)
		}
	})
}

func TestClusterDialsOnlyWhatWasTyped(t *testing.T) {
	t.Parallel()
	var dials atomic.Int32
	decoy := httptest.NewUnstartedServer(http.NotFoundHandler())
	decoy.Config.ConnState = func(net.Conn, http.ConnState) { dials.Add(1) }
	decoy.Start()
	defer decoy.Close()
	redirect := httptest.NewServer(http.RedirectHandler(decoy.URL+"/version", http.StatusFound))
	defer redirect.Close()

	m := etcdtest.Start(t, etcdtest.V36, 1, "--advertise-client-urls="+decoy.URL).Members[0]
	m.Do("see the decoy listed", func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.MemberList(ctx)
		if err == nil && list.Members[0].ClientURLs[0] != decoy.URL {
			t.Fatalf("the member advertises %q", list.Members[0].ClientURLs)
		}
		return err
	})
	judgeCluster(t, exitFine, urlsOf(m), untilSettled)
	judgeCluster(t, exitProblem, []string{m.ClientURL, redirect.URL}).finds(cluster.Unreadable, "does not answer like etcd")
	m.Stop()
	judgeCluster(t, exitFine, append(saveReports(t, dirsOf(m)), m.Dir)).hasVersion("3.6")
	if dials.Load() > 0 {
		t.Error("a URL that was not typed was dialled")
	}
}

func TestClusterGivesUpOnSilentMember(t *testing.T) {
	t.Parallel()
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	m1, m2, _ := fixtureTrio(t)
	judgeCluster(t, exitProblem, append(dirsOf(m1, m2), silent.URL), "--timeout=50ms").hasVersion("3.6").finds(cluster.Unreadable, "no answer within 50ms")
}

func TestRunningMembersThatDiffer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		harm  func(*testing.T, *etcdtest.Cluster, *damage.Dir)
		id    verify.ID
		words string
	}{
		"in a permission": {func(_ *testing.T, _ *etcdtest.Cluster, d *damage.Dir) {
			role := rowNamed(d, snapdb.AuthRolesBucket, "bob")
			flipBits(d, role, bytes.Index(role.Value, []byte("/bob0"))+1, 1)
		}, cluster.AuthDiverges, `of role "bob"`},
		"in a lease": {func(_ *testing.T, _ *etcdtest.Cluster, d *damage.Dir) {
			d.Delete(snapdb.LeaseBucket, d.Rows(snapdb.LeaseBucket)[0].Key)
		}, cluster.LeasesDiverge, "lease 0000000000000007"},
		"in a peer URL": {func(t *testing.T, c *etcdtest.Cluster, d *damage.Dir) {
			url := c.Members[2].PeerURL
			row := rowWith(d, snapdb.MembersBucket, url)
			d.Put(snapdb.MembersBucket, string(row.Key), bytes.Replace(row.Value, []byte(url), []byte(etcdtest.FreeURL(t)), 1))
		}, cluster.MembersDiffer, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			members := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
			m := members.Members[0]
			m.AddUser("bob", "/bob/")
			m.Grant(7)
			m.EnableAuth()
			passSnapshots(m)
			members.Stop()
			members.Start(etcdtest.V36) // with no more snapshots, none can mend the harm
			urls, login := urlsOf(members.Members...), "--user=root:"+etcdtest.Password("root")
			judgeCluster(t, exitFine, urls, login, untilSettled)
			members.Stop()
			c.harm(t, members, damage.Open(t, m.Dir))
			members.Start(etcdtest.V36)
			for _, m := range members.Members {
				m.CatchUp()
			}
			judgeCluster(t, exitProblem, urls, login).finds(c.id, c.words)
		})
	}
}

func TestLeasesThatComeAndGoAreNoDifference(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	urls := urlsOf(c.Members...)
	judgeCluster(t, exitFine, urls, untilSettled)
	ctx, stop := context.WithCancel(t.Context())
	var churn sync.WaitGroup
	defer churn.Wait()
	defer stop()
	churn.Go(func() {
		for id := clientv3.LeaseID(1); ctx.Err() == nil; id++ {
			_ = grantFor(c.Members[0], int64(id+2), 1000)
			_ = revokeAs(c.Members[1], "", id)
		}
	})
	for range 20 {
		if r := run(append([]string{"cluster"}, urls...)...); strings.Contains(r.stdout, "diverge") {
			t.Fatal(r)
		}
	}
	judgeCluster(t, exitFine, urls, untilSettled)
}
