package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// A time stands for the last stamp before it. The Leases here are renewed at made-up times, so that no test waits.

func renewLease(m *etcdtest.Member, name string, at time.Time) {
	const lease = `{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":%[1]q,"namespace":"kube-system"},"spec":{"holderIdentity":%[1]q,"renewTime":%q}}`
	m.Put("/registry/leases/kube-system/"+name, fmt.Sprintf(lease, name, at.Format("2006-01-02T15:04:05.000000Z")))
}

func second(n int) time.Time { return time.Date(2020, 1, 1, 12, 0, n, 0, time.UTC) }

// tick renews a Lease at each of some seconds.
func tick(m *etcdtest.Member, seconds ...int) {
	for _, n := range seconds {
		renewLease(m, "scheduler", second(n))
	}
}

// presentAt asks for a member's present state by a time.
func presentAt(m *etcdtest.Member, n int) inquest {
	return inquest{release: etcdtest.V36, want: m.State().Data, markUnknown: true}.with("--to-time=" + second(n).Format(time.RFC3339))
}

func TestTimeAmongChangesThatMakeNoRevision(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	tick(m, 0, 2)
	idle := presentAt(m, 20)
	tick(m, 30)
	m.AddUser("joiner", "/")
	busy := presentAt(m, 50)
	tick(m, 60, 62)
	c.Stop()

	idle.at(m.Dir).requireProvedRecovery(t)
	busy.at(m.Dir).recover(t).requireNames(t, "cannot tell whether")
}

func TestTimeInAGapOfTheLog(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	tick(m, 0, 2)
	first := m.Status().RaftIndex + 1
	m.Put("/config", "new")
	tick(m, 4, 8, 12, 16)
	q := presentAt(m, 17)
	tick(m, 20)
	last := m.Status().RaftIndex
	tick(m, 22, 24)
	m.Compact()
	passSnapshots(m)
	c.Stop()
	q = q.at(m.Dir)
	q.requireProvedRecovery(t)

	zeroEntries(damage.Open(t, m.Dir), first, last)
	q.recover(t).requireNames(t, "log lacks the entries")
}

func TestTimeOfAnAbandonedHistory(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V36
	c := etcdtest.Start(t, release, 1)
	m := c.Members[0]
	m.Put("/config", "night")
	tick(m, 0, 2)
	night := saveBackup(t, m)
	c.Stop()
	diskImage := etcdtest.Copy(t, m.Dir)
	c.Start(release)
	var morning inquest
	for n := 10; n < 30; n += 2 {
		m.Put("/config", fmt.Sprint("morning ", n))
		for _, holder := range []string{"a", "b", "c"} {
			renewLease(m, holder, second(n))
		}
		if n == 20 {
			morning = presentAt(m, n+1)
		}
	}
	end := presentAt(m, 35)
	c.Stop()
	abandoned := etcdtest.Copy(t, m.Dir)
	runOn := func(m *etcdtest.Member) inquest {
		m.Start(release)
		for n := 40; n < 70; n++ {
			tick(m, n)
			m.Put("/config", "afternoon")
		}
		m.Stop()
		return morning.at(m.Dir).from(abandoned)
	}

	morning.at(abandoned).requireProvedRecovery(t)
	rolledBack := runOn(m.At(t, diskImage))
	rolledBack.recover(t).requireNames(t, "has writes of that time")
	end.at(rolledBack.dir).from(abandoned).recover(t).requireNames(t, "has writes of that time")
	runOn(restore(t, release, night).Members[0]).from(night).recover(t).requireNames(t, "was restored from a backup at some time")
	bumped := runOn(restore(t, release, night, bumpFlags...).Members[0])
	requireSays(t, mustExit(t, exitProblem, append([]string{"recover", "--dry-run", bumped.dir}, bumped.flags...)...), "only "+abandoned+" has that time")
}
