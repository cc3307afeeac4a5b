package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/repo"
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

func (r *imaged) lastChunk(t *testing.T) string {
	chunks, err := filepath.Glob(r.archive.location + "/000001/log/*")
	must(t, err)
	return chunks[len(chunks)-1]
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
		r.requireSeen(t, "is newer")
		mustExit(t, exitFine, "recover", "--dry-run", r.image, "--from", r.archive.location, "--span", "1")
	})
	t.Run("in a damaged chunk", func(t *testing.T) {
		r := takeImage(t, nil)
		r.Fill("/later/", 5, 10)
		r.archive.saveOnce(r.Member)
		d := damage.Open(t, r.image)
		d.FlipBit(d.End(r.lastChunk(t)).Plus(-60))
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
		r.requireSeen(t, "has later writes")
	})
	t.Run("beyond a kept base", func(t *testing.T) {
		r := takeImage(t, nil)
		r.Fill("/later/", 5, 10)
		r.Stop()
		mustExit(t, exitFine, r.archive.command("save", "--base-every", "1ms", r.Dir)...)
		mustExit(t, exitFine, r.archive.command("prune", "--keep", "1ms", "--keep-daily", "1")...)
		r.requireSeen(t, "is newer")
	})
	t.Run("in a chunk that only a saver's own file names", func(t *testing.T) {
		r := takeImage(t, nil)
		r.Fill("/later/", 5, 10)
		r.Stop()
		r.archive.saveOnce(r.Member)
		must(t, os.Remove(r.lastChunk(t)))
		mustExit(t, exitProblem, "verify", r.archive.location)
		r.requireSeen(t, "goes on to entry")
	})
	t.Run("where only the span from before a restore has its index", func(t *testing.T) {
		r := takeImage(t, func(m *etcdtest.Member, a archive) { a.saveOnce(m) })
		r.Fill("/old/", 30, 10)
		r.archive.saveOnce(r.Member)
		r.Stop()
		mustExit(t, exitFine, "restore", "--yes", "--from", r.archive.location, r.Dir)
		r.Start(etcdtest.V36)
		r.Fill("/new/", 30, 10)
		r.Stop()
		r.image = etcdtest.Copy(t, r.Dir)
		r.Start(etcdtest.V36)
		r.Fill("/later/", 5, 10)
		r.archive.saveOnce(r.Member)
		r.requireSeen(t, "is newer")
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
		r.requireSeen(t, "shares this member's past")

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
	aside := filepath.Join(t.TempDir(), "span")
	must(t, os.Rename(a.location+"/000002", aside))
	requireSays(t, mustExit(t, exitProblem, "verify", a.location), "000002/span")
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", a.location), "span 2")
	mustExit(t, exitFine, "recover", "--dry-run", "--span", "1", a.location)

	a.saveOnce(r.Member)
	inquest{release: etcdtest.V36, want: want, dir: a.location}.requireRecovered(t)
	mustExit(t, exitFine, a.command("prune", "--keep", "1ms")...)
	mustExit(t, exitFine, "verify", a.location)

	must(t, os.CopyFS(a.location+"/000002", os.DirFS(aside)))
	mustExit(t, exitFine, "recover", "--dry-run", "--span", "2", a.location)
}

func (q inquest) requireRecovered(t *testing.T) {
	t.Helper()
	if a := q.recover(t); a.exit != exitFine {
		t.Fatalf("the data is all there: %s", a.run)
	}
}

func TestReplayIsHeldToTheRevisionsThatSaversSaw(t *testing.T) {
	t.Parallel()
	requireSeen := func(t *testing.T, m *etcdtest.Member, a archive, stake string) {
		m.Fill("/later/", 3, 10)
		moment := fmt.Sprint("--to-index=", m.Status().RaftIndex)
		m.Put("/last", "value")
		a.saveOnce(m)
		requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", moment, a.location), stake)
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
		requireSeen(t, m, a, "makes fewer")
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
		requireSeen(t, m, a, "makes more")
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

	must(t, os.RemoveAll(a.location+"/000001"))
	requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", a.location), "span 1")
}

func TestRepoShowsARemovalBeyondItsLastBase(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 3, frequentSnapshots), newArchive(t)
	peer, gone := c.Members[0], c.Members[2]
	peer.Fill("/data/", 20, 10)
	catchUp(c.Members...)
	a.saveOnce(peer)
	id := gone.Status().Header.MemberId
	gone.Stop()
	d := damage.Open(t, gone.Dir)
	d.Remove(d.DB)
	peer.CatchUp()
	peer.Fill("/later/", 1050, 8)
	mustExit(t, exitFine, a.command("save", "--base-every", "1ms", peer.Dir)...)
	repair := repairArgs(gone.Dir, "--from", a.location)
	mustExit(t, exitFine, append(repair, "--dry-run")...)
	peer.RemoveMember(id)
	peer.Put("/after-the-removal", "value")
	a.saveOnce(peer)
	requireSays(t, mustLeaveAlone(t, gone.Dir, exitProblem, repair...), "was removed from the cluster")
}

func restoringAndWriting(t *testing.T) func(*etcdtest.Member, archive) {
	return func(m *etcdtest.Member, _ archive) {
		backup := saveBackup(t, m)
		m.Stop()
		mustExit(t, exitFine, "restore", "--yes", "--from", backup, m.Dir)
		m.Start(etcdtest.V36)
		m.Put("/restored", "value")
	}
}

func TestCurrentTimelineIsTheOneThatClientsWroteToLast(t *testing.T) {
	t.Parallel()
	requireNewest := func(t *testing.T, r imaged, want etcdtest.Data) {
		inquest{release: etcdtest.V36, want: want, dir: r.archive.location}.requireRecovered(t)
	}
	t.Run("an image that has the end of an earlier span", func(t *testing.T) {
		r := takeImage(t, nil)
		r.saveAfterGap(t)
		r.bootImage(t)
		r.Put("/live", "value")
		r.archive.saveOnce(r.Member)
		requireNewest(t, r, r.State().Data)
		r.Stop()
		mustExit(t, exitFine, "recover", "--dry-run", r.Dir, "--from", r.archive.location)
	})
	t.Run("writes that no saver saw come", func(t *testing.T) {
		r := takeImage(t, nil)
		r.Fill("/abandoned/", 5, 10)
		r.archive.saveOnce(r.Member)
		r.bootImage(t)
		r.archive.saveOnce(r.Member)
		r.Put("/live", "value")
		r.archive.saveOnce(r.Member)
		requireNewest(t, r, r.State().Data)
	})
	t.Run("a member whose image has booted elsewhere", func(t *testing.T) {
		r := takeImage(t, nil)
		r.Put("/last-saved", "value")
		r.archive.saveOnce(r.Member)
		twin := etcdtest.Open(t, etcdtest.Copy(t, r.Dir))
		twin.Start(etcdtest.V36)
		r.archive.saveOnce(twin)
		twin.Stop()

		// These are in the new span's base, and of an earlier run, like those of any image.
		r.Fill("/live/", 5, 10)
		r.Stop()
		r.Start(etcdtest.V36)
		r.archive.saveOnce(r.Member)
		requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", r.archive.location), "Name one with --span")
		mustExit(t, exitProblem, r.archive.command("prune", "--keep", "1ms")...)
		r.Put("/later", "value")
		r.archive.saveOnce(r.Member)
		requireNewest(t, r, r.State().Data)
	})
	t.Run("an image of a restore from before the repo", func(t *testing.T) {
		r := takeImage(t, restoringAndWriting(t))
		r.archive = newArchive(t)
		want := r.saveAfterGap(t)
		r.bootImage(t)
		mustExit(t, exitFine, r.archive.command("save", r.Dir)...)
		requireNewest(t, r, want)
	})
	for name, isStopped := range map[string]bool{"a restored image that only boots": false, "and is stopped again": true} {
		t.Run(name, func(t *testing.T) {
			r := takeImage(t, restoringAndWriting(t))
			r.Fill("/later/", 5, 10)
			want := r.State().Data
			r.archive.saveOnce(r.Member)
			if r.bootImage(t); isStopped {
				r.Stop()
			}
			r.archive.saveOnce(r.Member)
			requireNewest(t, r, want)
		})
	}
}

// The cluster is restored, and later its old files are put back.
func TestTimeThatTwoTimelinesHaveNeedsASpan(t *testing.T) {
	t.Parallel()
	r := takeImage(t, nil)
	now := func() string { return "--to-time=" + time.Now().UTC().Format(time.RFC3339Nano) }
	restoringAndWriting(t)(r.Member, r.archive)
	r.archive.saveOnce(r.Member)
	inUse := now()
	r.Put("/later", "value")
	r.archive.saveOnce(r.Member)
	r.Stop()
	down := now()
	r.bootImage(t)
	r.Put("/back", "value")
	r.archive.saveOnce(r.Member)

	for _, at := range []string{inUse, down} {
		requireSays(t, mustExit(t, exitProblem, "recover", "--dry-run", at, r.archive.location), "Name one with --span")
	}
	mustExit(t, exitFine, "recover", "--dry-run", "--accept-unproved", "--span", "2", inUse, r.archive.location)
}

// No client writes to the old hosts when they come back, but a follower gets a write that it had missed.
func TestFollowerThatCatchesUpDoesNotTakeTheRepoBack(t *testing.T) {
	t.Parallel()
	c, a := etcdtest.Start(t, etcdtest.V36, 3), newArchive(t)
	leader := c.Leader()
	follower := c.Members[(slices.Index(c.Members, leader)+1)%3]
	leader.Fill("/data/", 20, 10)
	catchUp(c.Members...)
	a.saveOnce(follower)
	follower.Kill()
	leader.Put("/missed", "value")
	c.Kill()
	saved := a.spans()[0].LastIndex

	backup := filepath.Join(t.TempDir(), "backup.db")
	mustExit(t, exitFine, "recover", "--output", backup, a.location)
	restored := restore(t, etcdtest.V36, backup)
	restored.Start(etcdtest.V36)
	live := restored.Members[0]
	live.Put("/live", "value")
	awaitDB(t, live, live.Status().Header.Revision)
	mustExit(t, exitFine, a.command("save", "--after-restore", live.Dir)...)

	follower.Launch(etcdtest.V36)
	etcdtest.Eventually(t, "it runs", func() bool { return follower.Said("newRaft") })
	awaitSaying(t, a.follow(follower), "saving span 1")
	leader.Launch(etcdtest.V36)
	etcdtest.Eventually(t, "the missed write is saved", func() bool {
		return slices.ContainsFunc(a.spans(), func(s repo.Span) bool { return s.Number == 1 && s.LastIndex > saved+1 })
	})
	inquest{release: etcdtest.V36, want: live.State().Data, dir: a.location}.requireRecovered(t)
}

func TestTimeBeforeAForkNeedsNoSpan(t *testing.T) {
	t.Parallel()
	r := takeImage(t, nil)
	r.archive.saveOnce(r.Member)
	at := "--to-time=" + time.Now().UTC().Format(time.RFC3339Nano)
	r.Put("/abandoned", "value")
	r.archive.saveOnce(r.Member)
	r.bootImage(t)
	r.Put("/live", "value")
	r.archive.saveOnce(r.Member)
	requireSays(t, mustExit(t, exitFine, "recover", "--dry-run", "--accept-unproved", at, r.archive.location), "reading span 1")
}

// The image's first request comes after the member's last entry, so only the term before it sets the two apart.
func TestOneWriteIsSavedAfterAnImageOfItsMemberWas(t *testing.T) {
	t.Parallel()
	m, a := etcdtest.Start(t, etcdtest.V36, 1).Members[0], newArchive(t)
	m.Put("/first", "value")
	a.saveOnce(m)
	image := etcdtest.Open(t, etcdtest.Copy(t, m.Dir))
	image.Start(etcdtest.V36)
	a.saveOnce(image)
	image.Kill()
	m.Put("/second", "value")
	a.saveOnce(m)
	q := inquest{release: etcdtest.V36, want: m.State().Data, dir: a.location}
	q.requireHonestRecovery(t, "two timelines")
	q.with("--span", "2").requireProvedRecovery(t)
}
