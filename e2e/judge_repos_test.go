package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// The judge gets only a part of a repo as files. What the rest of it shows must count too.

func (a archive) saveOnce(m *etcdtest.Member) {
	a.t.Helper()
	if m.Running() {
		awaitDB(a.t, m, m.Status().Header.Revision)
	}
	mustExit(a.t, exitFine, a.command("save", m.Dir)...)
}

// imaged is a sole voter with a repo, and an image of its data dir from when it was last saved.
type imaged struct {
	*etcdtest.Member
	archive archive
	image   string
}

func takeImage(t *testing.T, before func(*etcdtest.Member, archive)) imaged {
	r := imaged{Member: etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots).Members[0], archive: newArchive(t)}
	r.Fill("/data/", 20, 10)
	if before != nil {
		before(r.Member, r.archive)
	}
	r.Stop()
	r.archive.saveOnce(r.Member)
	r.image = etcdtest.Copy(t, r.Dir)
	r.Start(etcdtest.V36, frequentSnapshots)
	return r
}

// bootImage starts etcd on the image, as a host does that is put back.
func (r *imaged) bootImage(t *testing.T) {
	r.Stop()
	must(t, os.RemoveAll(r.Dir))
	must(t, os.Rename(r.image, r.Dir))
	r.image = r.Dir
	r.Start(etcdtest.V36)
}

// saveAfterGap lets the log be purged first, so that a second span begins.
func (r *imaged) saveAfterGap(t *testing.T) etcdtest.Data {
	first := purgeableHere(r.Member)
	want := r.State().Data
	r.Stop()
	purge(damage.Open(t, r.Dir), first)
	r.archive.saveOnce(r.Member)
	return want
}

func (r *imaged) requireSeen(t *testing.T, stake string) {
	for _, args := range [][]string{{"recover", "--dry-run", r.image}, repairArgs(r.image)} {
		requireSays(t, mustLeaveAlone(t, r.image, exitProblem, append(args, "--from", r.archive.location)...), stake)
	}
}

func TestRepoShowsThatAMemberWentBack(t *testing.T) {
	t.Parallel()
	t.Run("in a later span", func(t *testing.T) {
		r := takeImage(t, nil)
		mustExit(t, exitFine, "recover", "--dry-run", r.image, "--from", r.archive.location)
		r.saveAfterGap(t)
		r.requireSeen(t, "goes on to entry")
		mustExit(t, exitFine, "recover", "--dry-run", r.image, "--from", r.archive.location, "--span", "1")
	})
	t.Run("in a damaged chunk", func(t *testing.T) {
		r := takeImage(t, nil)
		r.Fill("/later/", 5, 10)
		r.archive.saveOnce(r.Member)
		chunks, err := filepath.Glob(r.archive.location + "/000001/log/*")
		must(t, err)
		d := damage.Open(t, r.image)
		d.FlipBit(d.End(chunks[len(chunks)-1]).Plus(-60))
		r.requireSeen(t, "goes on to entry")
	})
	t.Run("beyond a thousand entries that write nothing", func(t *testing.T) {
		r := takeImage(t, func(m *etcdtest.Member, _ archive) { m.EnableAuth() })
		for range 1050 {
			r.Do("list the roles", func(ctx context.Context, c *clientv3.Client) error {
				_, err := c.RoleList(ctx)
				return err
			})
		}
		r.archive.saveOnce(r.Member)
		r.Put("/later", "value")
		r.archive.saveOnce(r.Member)
		r.requireSeen(t, "goes on to entry")
	})
	t.Run("where the logs part right after the base", func(t *testing.T) {
		r := takeImage(t, nil)
		r.Fill("/later/", 5, 10)
		r.archive.saveOnce(r.Member)
		r.bootImage(t)
		r.Stop()
		r.requireSeen(t, "shares this member's past")
	})
	t.Run("once the image's saver has begun a timeline", func(t *testing.T) {
		r := takeImage(t, nil)
		r.Fill("/later/", 5, 10)
		r.archive.saveOnce(r.Member)
		r.bootImage(t)
		r.archive.saveOnce(r.Member)
		r.Stop()
		r.requireSeen(t, "another timeline, span 1")

		// Clients then choose that timeline.
		r.Start(etcdtest.V36)
		r.Grant(7)
		r.Stop()
		r.archive.saveOnce(r.Member)
		mustExit(t, exitFine, "recover", "--dry-run", r.Dir, "--from", r.archive.location)
	})
}

func TestRepoThatLostItsNewestSpan(t *testing.T) {
	t.Parallel()
	r := takeImage(t, nil)
	want, a := r.saveAfterGap(t), r.archive
	must(t, os.RemoveAll(a.location+"/000002"))
	requireSays(t, mustExit(t, exitProblem, "verify", a.location), "000002/span")
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", a.location), "span 2")
	mustExit(t, exitFine, "recover", "--dry-run", "--span", "1", a.location)

	a.saveOnce(r.Member)
	inquest{release: etcdtest.V36, want: want, dir: a.location}.requireRecovered(t)
	mustExit(t, exitFine, a.command("prune", "--keep", "1ms")...)
	mustExit(t, exitFine, "verify", a.location)
}

func (q inquest) requireRecovered(t *testing.T) {
	t.Helper()
	if a := q.recover(t); a.exit != exitFine {
		t.Fatalf("the data is all there: %s", a.run)
	}
}

func TestReplayIsHeldToTheRevisionsThatSaversSaw(t *testing.T) {
	t.Parallel()
	requireSeen := func(t *testing.T, a archive, stake string) {
		requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", a.location), stake)
		requireSays(t, mustExit(t, exitProblem, "verify", "--deep", a.location), stake)
	}
	t.Run("an alarm was cleared in the db", func(t *testing.T) {
		m, a := etcdtest.Start(t, etcdtest.V35, 1).Members[0], newArchive(t)
		m.Fill("/data/", 5, 10)
		a.saveOnce(m)
		raiseSpaceAlarm(m)
		m.Stop()
		d := damage.Open(t, m.Dir)
		d.Delete(snapdb.AlarmBucket, d.Rows(snapdb.AlarmBucket)[0].Key)
		m.Start(etcdtest.V35)
		m.Put("/later", "value")
		a.saveOnce(m)
		requireSeen(t, a, "makes fewer")
	})
	t.Run("a lease was lost from the db", func(t *testing.T) {
		m, a := etcdtest.Start(t, etcdtest.V36, 1).Members[0], newArchive(t)
		m.Grant(99)
		m.Fill("/data/", 5, 10)
		a.saveOnce(m)
		m.Stop()
		d := damage.Open(t, m.Dir)
		d.Delete(snapdb.LeaseBucket, d.Rows(snapdb.LeaseBucket)[0].Key)
		m.Start(etcdtest.V36)
		if m.Try(etcdtest.Patience, etcdtest.Sending(clientv3.OpPut("/refused", "value", clientv3.WithLease(99)))) == nil {
			t.Fatal("etcd still has the lease")
		}
		m.Put("/later", "value")
		a.saveOnce(m)
		requireSeen(t, a, "makes more")
	})
}

// A follower that got a snapshot begins a second span, and the savers then go on in the first.
func TestNewestSpanOfATimelineIsTheFurthest(t *testing.T) {
	t.Parallel()
	flags := []string{"--snapshot-count=10", "--snapshot-catchup-entries=5"}
	c, a := etcdtest.Start(t, etcdtest.V36, 3, flags...), newArchive(t)
	first, second, third := c.Members[0], c.Members[1], c.Members[2]
	first.Grant(99)
	first.Put("/lock", "held", clientv3.WithLease(99))
	catchUp(c.Members...)
	third.Stop()
	first.Fill("/missed/", 40, 8)
	catchUp(first, second)
	a.saveOnce(first)
	first.Stop()
	third.Start(etcdtest.V36, flags...)
	third.CatchUp()
	a.saveOnce(third)
	first.Start(etcdtest.V36, flags...)
	first.Revoke(99)
	a.saveOnce(first)
	requireSays(t, mustExit(t, exitFine, "recover", "--dry-run", a.location), "reading span 1")
	inquest{release: etcdtest.V36, want: killed(c).state.Data, dir: a.location}.requireRecovered(t)
}
