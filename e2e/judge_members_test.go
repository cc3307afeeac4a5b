package e2e

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// With ten learners the members have a page of their own, and its last write is lost.
func TestStalePageOfMembers(t *testing.T) {
	t.Parallel()
	const manyLearners = "--max-learners=20"
	for _, release := range []etcdtest.Release{etcdtest.V36, etcdtest.V37} {
		for _, isRemoval := range []bool{true, false} {
			t.Run(fmt.Sprint(release, " removal ", isRemoval), func(t *testing.T) {
				t.Parallel()
				c := etcdtest.Start(t, release, 1, manyLearners)
				m := c.Members[0]
				var last uint64
				for range 10 {
					last = m.AddLearner(etcdtest.FreeURL(t))
				}
				c.Stop()
				_, stale := rootPage(t, damage.Open(t, m.Dir), snapdb.MembersBucket)
				m.Start(release, manyLearners)
				if isRemoval {
					m.RemoveMember(last)
				} else {
					m.AddLearner(etcdtest.FreeURL(t))
				}
				m.Put("/after", "the change")
				want := stopped(c).state
				mustExit(t, exitFine, "verify", m.Dir)

				d := damage.Open(t, m.Dir)
				place, _ := rootPage(t, d, snapdb.MembersBucket)
				d.Overwrite(place, stale)
				mustExit(t, exitProblem, "verify", m.Dir)
				mustExit(t, exitFine, repairArgs(m.Dir)...)
				m.Start(release, manyLearners)
				if diff := deviation(m, want); diff != "" || len(m.State().Members) != len(want.Members) {
					t.Errorf("etcd has %d members, not %d\n%s", len(m.State().Members), len(want.Members), diff)
				}
			})
		}
	}
}

// The write of a new peer URL is lost, and etcd then takes a snapshot from the stale row.
func TestStalePeerURLOutlastsASnapshot(t *testing.T) {
	t.Parallel()
	flags := []string{"--max-learners=20", frequentSnapshots}
	for _, release := range []etcdtest.Release{etcdtest.V36, etcdtest.V37} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, release, 1, flags...)
			m := c.Members[0]
			var last uint64
			for range 10 {
				last = m.AddLearner(etcdtest.FreeURL(t))
			}
			c.Stop()
			_, stale := rootPage(t, damage.Open(t, m.Dir), snapdb.MembersBucket)
			m.Start(release, flags...)
			m.UpdatePeerURL(last, etcdtest.FreeURL(t))
			passSnapshots(m)
			want := stopped(c).state.Members
			mustExit(t, exitFine, "verify", m.Dir)
			d := damage.Open(t, m.Dir)
			place, _ := rootPage(t, d, snapdb.MembersBucket)
			d.Overwrite(place, stale)
			m.Start(release, flags...)
			passSnapshots(m)
			c.Stop()

			requireSays(t, mustExit(t, exitProblem, "verify", m.Dir), "peer URL")
			requireSays(t, mustExit(t, exitProblem, "check", "--target", string(release), "--max-learners=20", m.Dir), "peer URL")
			mustExit(t, exitFine, repairArgs(m.Dir)...)
			m.Start(release, flags...)
			if diff := cmp.Diff(want, m.State().Members); diff != "" {
				t.Errorf("after the repair (-want +got):\n%s", diff)
			}
		})
	}
}

// One bit makes 3.7.0 of the storage version, on which 3.6 dies.
func TestFlippedStorageVersion(t *testing.T) {
	t.Parallel()
	for name, life := range map[string]func(*testing.T, *etcdtest.Cluster) *etcdtest.Cluster{
		"after a restore": func(t *testing.T, c *etcdtest.Cluster) *etcdtest.Cluster {
			backup := saveBackup(t, c.Members[0])
			c.Stop()
			c = restore(t, etcdtest.V36, backup)
			c.Start(etcdtest.V36)
			c.Members[0].Put("/after", "value")
			return c
		},
		"in a downgrade": func(_ *testing.T, c *etcdtest.Cluster) *etcdtest.Cluster {
			c.Members[0].Do("downgrade", func(ctx context.Context, client *clientv3.Client) error {
				_, err := client.Downgrade(ctx, clientv3.DowngradeEnable, "3.5")
				return err
			})
			return c
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, etcdtest.V36, 1)
			c.Members[0].Put("/before", "value")
			etcdtest.Eventually(t, "the storage version", func() bool { return c.Members[0].Status().StorageVersion == "3.6.0" })
			c = life(t, c)
			q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: c.Members[0].Dir}
			mustExit(t, exitFine, "verify", q.dir)
			d := damage.Open(t, q.dir)
			row := rowNamed(d, snapdb.MetaBucket, snapdb.StorageVersionKey)
			flipBits(d, row, 2, row.Value[2]^'7')
			q.requireHarm(t)
			q.requireSeen(t)
			q.requireHonest(t, "storage version")
		})
	}
}

func TestCheckPassesNoVersionThatEtcdDiesOn(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	passSnapshots(m)
	etcdtest.Eventually(t, "the storage version", func() bool { return m.Status().StorageVersion == "3.6.0" })
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
	q.requireGreen(t)
	for _, flip := range []struct {
		bucket snapdb.Bucket
		key    string
		at     int
		bit    byte
	}{{snapdb.MetaBucket, snapdb.StorageVersionKey, 0, 1}, {snapdb.MetaBucket, snapdb.StorageVersionKey, 2, 2}, {snapdb.ClusterBucket, "clusterVersion", 4, 1}} {
		d := damage.Open(t, etcdtest.Copy(t, m.Dir))
		flipBits(d, rowNamed(d, flip.bucket, flip.key), flip.at, flip.bit)
		q.at(d.Path).requireHarm(t)
		q.at(d.Path).requireSeen(t)
	}
}

// etcd makes its snapshots from the db's rows, so a later one is no witness.
func TestSnapshotDoesNotVouchForAFlippedPeerURL(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	url := etcdtest.FreeURL(t)
	learner := m.AddLearner(url)
	passSnapshots(m)
	want := stopped(c).state.Members
	mustExit(t, exitFine, "verify", m.Dir)
	d := damage.Open(t, m.Dir)
	row := rowWith(d, snapdb.MembersBucket, url)
	flipBits(d, row, bytes.Index(row.Value, []byte("127.0.0.1"))+8, 2)
	m.Start(etcdtest.V36, frequentSnapshots)
	passSnapshots(m)
	if cmp.Equal(want, stopped(c).state.Members) {
		t.Fatal("the damage does no harm")
	}
	inquest{release: etcdtest.V36, dir: m.Dir}.requireSeen(t)

	m.Start(etcdtest.V36, frequentSnapshots)
	m.UpdatePeerURL(learner, url)
	m.Stop()
	mustExit(t, exitFine, "verify", m.Dir)
}

func TestVersionFromBeforeADowngradeIsDamage(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V37, 1)
	m := c.Members[0]
	m.Fill("/old/", 5, 20)
	c.Stop()
	mustExit(t, exitFine, "downgrade", "--target", "3.6", "--yes", m.Dir)
	c.Upgrade(etcdtest.V36)
	m.Fill("/new/", 5, 20)
	q := inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}
	q.requireGreen(t)
	for bucket, key := range map[snapdb.Bucket]string{snapdb.ClusterBucket: snapdb.ClusterVersionKey, snapdb.MetaBucket: snapdb.StorageVersionKey} {
		t.Run(key, func(t *testing.T) {
			d := damage.Open(t, etcdtest.Copy(t, m.Dir))
			flipBits(d, rowNamed(d, bucket, key), len("3."), '6'^'7')
			q.at(d.Path).requireHarm(t)
			q.at(d.Path).requireSeen(t)
			q.at(d.Path).requireWhole(t)
		})
	}
}

// One bit changes a peer URL in its row, and etcd then makes a snapshot from that.
func TestFlippedPeerURLOutlastsNoDowngrade(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	passSnapshots(m)
	c.Stop()
	mustExit(t, exitFine, "downgrade", "--dry-run", "--target", "3.5", m.Dir)
	d := damage.Open(t, m.Dir)
	row := rowWith(d, snapdb.MembersBucket, m.PeerURL)
	flipBits(d, row, bytes.Index(row.Value, []byte("127.0.0.1"))+8, 2)
	m.Start(etcdtest.V36, frequentSnapshots)
	passSnapshots(m)
	c.Stop()
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, "downgrade", "--yes", "--target", "3.5", m.Dir), "peer URLs")
	requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, "snapshot", "--yes", m.Dir), "peer URLs")

	// etcd's own downgrade hands it on to 3.5.
	m.Start(etcdtest.V36, frequentSnapshots)
	m.Do("downgrade", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Downgrade(ctx, clientv3.DowngradeEnable, "3.5")
		return err
	})
	c.AwaitVersion("3.5")
	etcdtest.Eventually(t, "the storage version is lowered", func() bool { return m.Status().StorageVersion == "3.5.0" })
	c.Stop()
	m.Start(etcdtest.V35)
	if served := m.State().Members[0].PeerURLs; slices.Contains(served, m.PeerURL) {
		t.Fatalf("etcd 3.5 serves %q", served)
	}
	c.Stop()
	requireSays(t, mustExit(t, exitProblem, "verify", m.Dir), "snapshot gives member")
}

func TestLearnerThatABitMakesAVoter(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V37, 1, frequentSnapshots)
	m := c.Members[0]
	c.JoinAsLearner(etcdtest.V37, frequentSnapshots)
	passSnapshots(m)
	c.Stop()
	mustExit(t, exitFine, "verify", m.Dir)
	d := damage.Open(t, m.Dir)
	row := rowWith(d, snapdb.MembersBucket, "isLearner")
	flipBits(d, row, bytes.Index(row.Value, []byte("isLearner")), 2)
	c.Start(etcdtest.V37, frequentSnapshots)
	passSnapshots(m)
	if slices.ContainsFunc(m.State().Members, func(member etcdtest.Peer) bool { return member.IsLearner }) {
		t.Fatal("etcd still has the learner")
	}
	c.Stop()
	requireSays(t, mustExit(t, exitProblem, "verify", m.Dir), "no entry promotes")
}

func TestDowngradeRefusesAPatchThatForgetsALease(t *testing.T) {
	t.Parallel()
	for _, id := range []clientv3.LeaseID{-5, math.MaxInt64} {
		c := etcdtest.Start(t, etcdtest.V36, 1)
		m := c.Members[0]
		m.Grant(id)
		backup := saveBackup(t, m)
		c.Stop()
		const old, says = string(etcdtest.V350), "does not load a lease"
		requireSays(t, mustLeaveAlone(t, m.Dir, exitProblem, "downgrade", "--yes", "--target", old, m.Dir), says, "later patch")
		requireSays(t, mustExit(t, exitProblem, "downgrade", "--target", old, "--output", backup+".old", backup), says)
		mustExit(t, exitFine, "downgrade", "--yes", "--target", "3.5", m.Dir)
		requireSays(t, mustExit(t, exitProblem, "check", "--target", old, m.Dir), says)
		if leases := servedFrom(t, m.Dir, etcdtest.V350).LeaseTTLs; len(leases) > 0 {
			t.Errorf("etcd %s has loaded %v", old, leases)
		}
	}
}

func TestFlippedIDOfARemovedMember(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	removed := m.AddLearner(etcdtest.FreeURL(t))
	m.RemoveMember(removed)
	first := purgeableHere(m)
	c.Stop()
	d := purgedCopy(t, m, first)
	mustExit(t, exitFine, "verify", d.Path)
	id := snapdb.ID(removed).String()
	d.Delete(snapdb.MembersRemovedBucket, []byte(id))
	d.Put(snapdb.MembersRemovedBucket, snapdb.ID(removed^1).String(), []byte("removed"))
	requireSays(t, mustExit(t, exitProblem, "verify", d.Path), "as removed, though a snapshot does")
	mustExit(t, exitFine, repairArgs(d.Path)...)
	isBarred := func(row damage.Row) bool { return string(row.Key) == id }
	if !slices.ContainsFunc(damage.Open(t, d.Path).Rows(snapdb.MembersRemovedBucket), isBarred) {
		t.Error("the repair has not barred the member again")
	}
}

func TestFlippedDowngradeFlag(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	etcdtest.Call(m, "downgrade", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.Downgrade(ctx, clientv3.DowngradeEnable, "3.5")
	})
	c.AwaitVersion("3.5")
	c.Stop()
	mustExit(t, exitFine, "verify", m.Dir)
	for _, text := range []string{"enabled", "5.0"} {
		d := damage.Open(t, etcdtest.Copy(t, m.Dir))
		row := rowNamed(d, snapdb.ClusterBucket, snapdb.DowngradeKey)
		flipBits(d, row, bytes.Index(row.Value, []byte(text)), 1)
		requireSays(t, mustExit(t, exitProblem, "verify", d.Path), "downgrade flag")
		mustExit(t, exitFine, repairArgs(d.Path)...)
	}
}

func TestRepairMakesNoSnapshotOfAFlippedPeerURL(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c := etcdtest.Start(t, release, 1, frequentSnapshots)
		m, url := c.Members[0], etcdtest.FreeURL(t)
		first := purgeableHere(m)
		m.AddLearner(url)
		passSnapshots(m)
		want := stopped(c).state.Members
		d := purgedCopy(t, m, first)
		d.Remove(d.SnapFiles()...)
		mustExit(t, exitFine, repairArgs(copyOfDir(t, d).Path)...)
		row := rowWith(d, snapdb.MembersBucket, url)
		flipBits(d, row, bytes.Index(row.Value, []byte("127.0.0.1"))+8, 2)
		requireSays(t, mustExit(t, exitProblem, "verify", d.Path), "peer URLs")
		// Whether it can be mended hangs on a commit from before the member was added.
		if r := run(repairArgs(d.Path)...); r.exit != exitFine {
			requireSays(t, r, "peer URLs")
		} else if diff := cmp.Diff(want, servedFrom(t, d.Path, release).Members); diff != "" {
			t.Errorf("after the repair (-want +got):\n%s", diff)
		}
	})
}

// A .snap file is named by its term and index, which two lives of one host have in common, and so do two clusters.
func TestSnapOfAnotherHistory(t *testing.T) {
	t.Parallel()
	for _, release := range []etcdtest.Release{etcdtest.V34, etcdtest.V35, etcdtest.V36} {
		t.Run(release.Minor(), func(t *testing.T) {
			t.Parallel()
			live := func(c *etcdtest.Cluster, hasLearner bool) (etcdtest.State, *damage.Dir) {
				m := c.Members[0]
				must(t, os.RemoveAll(m.Dir))
				c.Start(release, frequentSnapshots)
				c.AwaitVersion(release.Minor())
				if hasLearner {
					m.AddLearner(etcdtest.FreeURL(t))
				}
				passSnapshots(m)
				return stopped(c).state, damage.Open(t, etcdtest.Copy(t, m.Dir))
			}
			c := etcdtest.New(t, 1)
			_, otherCluster := live(etcdtest.New(t, 1), false)
			larger, withLearner := live(c, true)
			smaller, alone := live(c, false)
			for _, mix := range []struct {
				own, other *damage.Dir
				want       etcdtest.State
			}{{alone, otherCluster, smaller}, {alone, withLearner, smaller}, {withLearner, alone, larger}} {
				d := copyOfDir(t, mix.own)
				mustExit(t, exitFine, "verify", d.Path)
				own, err := snapdb.ReadSnap(d.NewestSnapFile())
				must(t, err)
				foreign, err := snapdb.ReadSnap(mix.other.NewestSnapFile())
				must(t, err)
				foreign.Index, foreign.Term = own.Index, own.Term // as they are after the same number of entries
				content, err := foreign.Encode()
				must(t, err)
				must(t, os.WriteFile(d.NewestSnapFile(), content, 0o600))
				requireSays(t, mustExit(t, exitProblem, "verify", d.Path), "another history")
				mustExit(t, exitProblem, "check", "--target", string(release), d.Path)
				mustExit(t, exitFine, repairArgs(d.Path)...)
				if got := servedFrom(t, d.Path, release).Members; fmt.Sprint(got) != fmt.Sprint(mix.want.Members) {
					t.Errorf("etcd serves the members %v, want %v", got, mix.want.Members)
				}
			}
		})
	}
}

// entryToLose returns an entry that spans a sector, and that others follow.
func entryToLose(m *etcdtest.Member) uint64 {
	m.Fill("/hit/", 1, spansASector)
	index := m.Status().RaftIndex
	m.Fill("/later/", 5, 20)
	return index
}

// 3.5.9 stores neither a move nor a promotion in a member's row.
func TestRepairOverALostEntryTakesNoStaleRow(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V359
	backup, _ := backUp(t, etcdtest.V35)
	for name, change := range map[string]func(*testing.T, *etcdtest.Cluster){
		"move": func(t *testing.T, c *etcdtest.Cluster) {
			c.Members[0].UpdatePeerURL(c.Members[0].Status().Header.MemberId, etcdtest.FreeURL(t))
		},
		"promotion": func(_ *testing.T, c *etcdtest.Cluster) { c.Join(release) },
	} {
		t.Run(name, func(t *testing.T) {
			c := restore(t, etcdtest.V35, backup)
			c.Start(release, frequentSnapshots)
			m := c.Members[0]
			change(t, c)
			first := purgeableHere(m)
			c.Stop()
			c.Start(release)
			hit := entryToLose(m)
			c.Stop()
			d := purgedCopy(t, m, first)
			d.ZeroSector(hit)
			requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, repairArgs(d.Path)...), "the backend alone gives")
		})
	}
}

// Only raft's own record shows the promotion. It is of this cluster, as a snapshot since the restore has the learner.
func TestRepairOverALostPromotionMakesNoSoleVoter(t *testing.T) {
	t.Parallel()
	const release = etcdtest.V359
	backup, _ := backUp(t, etcdtest.V35)
	c := restore(t, etcdtest.V35, backup)
	c.Start(release, frequentSnapshots)
	m := c.Members[0]
	c.JoinAsLearner(release)
	first := purgeableHere(m)
	c.Stop()
	c.Start(release)
	members := m.State().Members
	id := members[slices.IndexFunc(members, func(p etcdtest.Peer) bool { return p.IsLearner })].ID
	m.Do("promote", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.MemberPromote(ctx, id)
		return err
	})
	promotion := m.Status().RaftIndex
	m.Fill("/later/", 5, 300)
	c.Stop()
	d := purgedCopy(t, m, first)
	zeroEntries(d, promotion, promotion)
	requireSays(t, mustLeaveAlone(t, d.Path, exitProblem, repairArgs(d.Path)...), "the backend alone gives")
}

func TestRepairKeepsAMoveThatOnlyALostEntryMade(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	id := m.Status().Header.MemberId
	m.UpdatePeerURL(id, etcdtest.FreeURL(t))
	m.UpdatePeerURL(id, m.PeerURL)
	moveBack := m.Status().RaftIndex
	m.Fill("/later/", 10, 200)
	want := stopped(c).state
	zeroEntries(damage.Open(t, m.Dir), moveBack, moveBack)

	mustExit(t, exitFine, repairArgs(m.Dir)...)
	m.Start(etcdtest.V36)
	if diff := deviation(m, want); diff != "" {
		t.Fatal(diff)
	}
}

func removeInVain(t *testing.T, m *etcdtest.Member, id uint64) {
	if _, err := m.Client().MemberRemove(t.Context(), id); err == nil {
		t.Fatal("the removal was accepted")
	}
}

func TestRefusedRemovalOfAMemberFromBeforeARestoreIsNoFinding(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1)
	m := c.Members[0]
	m.Fill("/old/", 3, 10)
	old, backup := m.Status().Header.MemberId, saveBackup(t, m)
	c.Stop()
	restoreInPlace(t, etcdtest.V36, m, backup, "new")
	c.Upgrade(etcdtest.V36)
	removeInVain(t, m, old)
	m.Fill("/new/", 3, 10)
	inquest{release: etcdtest.V36, want: stopped(c).state.Data, dir: m.Dir}.requireGreen(t)
}
