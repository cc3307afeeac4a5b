package e2e

import (
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// These are members that a source or a peer is ahead of, or that a source does not belong to.

func TestRolledBackMemberIsNotSoundBesideANewerBackup(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V37, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/old/", 20, 100)
	firstKept := purgeableHere(m)
	c.Stop()
	rolledBack := purgedCopy(t, m, firstKept)
	m.Start(etcdtest.V37, frequentSnapshots)
	m.Fill("/missed/", 30, 100)
	backup := saveBackup(t, m)
	q := inquest{release: etcdtest.V37, want: stopped(c).state.Data}.from(backup)
	q.at(purgedCopy(t, m, firstKept).Path).requireGreen(t)

	q = q.at(rolledBack.Path)
	q.requireHarm(t)
	q.requireHonest(t, `/missed/|backup\.db|revision`)
}

func TestBackupOfATwinClusterProvesNothing(t *testing.T) {
	t.Parallel()
	// Of the two backups, the old one is from before the log.
	live := func(name, value string) (q inquest, old, recent string) {
		c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
		m := c.Members[0]
		old, recent = filepath.Join(t.TempDir(), name), filepath.Join(t.TempDir(), name)
		m.Fill("/data/", 30, 300)
		m.Put("/secret", value)
		m.Fill("/more/", 30, 300)
		m.SaveBackup(old)
		m.Fill("/in-neither/", 5, 20)
		firstKept := purgeableHere(m)
		m.SaveBackup(recent)
		want := stopped(c).state.Data
		return inquest{release: etcdtest.V36, want: want, dir: purgedCopy(t, m, firstKept).Path}, old, recent
	}
	_, oldTwin, recentTwin := live("twin.db", "for-staging")
	q, own, _ := live("own.db", "for-clients")
	q.from(own).requireGreen(t)

	zeroLeavesOf(t, damage.Open(t, q.dir), "/secret")
	q.requireHarm(t)
	t.Run("its own backup", q.from(own).requireWhole)
	for name, twin := range map[string]string{"older than the log": oldTwin, "from within the log": recentTwin} {
		t.Run(name, func(t *testing.T) {
			q.from(twin).requireHonest(t, `/secret|twin\.db|revision`)
			t.Run("beside its own", q.from(twin).from(own).requireWhole)
		})
	}
}

func TestStaleMemberIsNotProvedNewest(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots)
	fresh, other, stale := c.Members[0], c.Members[1], c.Members[2]
	fresh.Fill("/shared/", 60, 300)
	sharedFirst := purgeableHere(fresh)
	stale.CatchUp()
	stale.Stop()
	fresh.Fill("/missed/", 60, 300)
	freshFirst := purgeableHere(fresh)
	other.CatchUp()
	want := stopped(c).state.Data
	q := inquest{release: etcdtest.V36, want: want, dir: purgedCopy(t, stale, sharedFirst).Path}

	t.Run("control", func(t *testing.T) {
		peers := []string{"--from", purgedCopy(t, other, sharedFirst).Path, "--from", q.dir}
		requireRecovered(t, q.release, want, mustRecover(t, purgedCopy(t, fresh, sharedFirst).Path, peers...))
	})
	t.Run("alone", func(t *testing.T) { q.requireHonestRecovery(t, `voter|member|peer`) })
	for name, firstKept := range map[string]uint64{
		"with a damaged peer whose log overlaps":     sharedFirst,
		"with a damaged peer whose log begins later": freshFirst,
	} {
		t.Run(name, func(t *testing.T) {
			peer := purgedCopy(t, fresh, firstKept)
			zeroLeavesOf(t, peer, "/shared/030")
			q.from(peer.Path).requireHonestRecovery(t, `/missed/|revision|\b`+fresh.Name+`\b`)
		})
	}
}
