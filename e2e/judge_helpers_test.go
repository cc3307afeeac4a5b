package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// The judge_* files hold the commands to one rule: a green answer means the clients' last
// state, and any other answer names what is at stake.

// inquest is a member's files, and the state that its clients saw last.
// Its methods work on copies, and each command that they judge has a subtest.
type inquest struct {
	release etcdtest.Release
	want    etcdtest.Data
	dir     string
	// flags are for repair and recover.
	flags []string
	// markUnknown is set if no file shows how far the history was compacted.
	markUnknown bool
}

func (q inquest) at(dir string) inquest {
	q.dir = dir
	return q
}

func (q inquest) with(flags ...string) inquest {
	q.flags = slices.Concat(q.flags, flags)
	return q
}

func (q inquest) from(source string) inquest { return q.with("--from", source) }

// differences is empty for the clients' last state.
func (q inquest) differences(got etcdtest.Data) string {
	if q.markUnknown {
		got.CompactRevision, got.Hash = q.want.CompactRevision, q.want.Hash
	}
	const shown = 4
	all := claim{}.unadmitted(q.want, got)
	if len(all) == 0 {
		return ""
	}
	summary := fmt.Sprintf("%d keys of %d, %d leases of %d, %d users of %d", len(got.Keys), len(q.want.Keys),
		len(got.LeaseTTLs), len(q.want.LeaseTTLs), len(got.Users), len(q.want.Users))
	for _, difference := range all[:min(len(all), shown)] {
		summary += fmt.Sprintf("\n  %.200s", difference)
	}
	return summary
}

// requireHarm requires that etcd dies on the files, or serves another state.
func (q inquest) requireHarm(t *testing.T) {
	t.Helper()
	m := etcdtest.Open(t, etcdtest.Copy(t, q.dir))
	m.Launch(q.release)
	defer m.Kill()
	switch fate := m.Await(etcdtest.Patience); {
	case fate == etcdtest.Hangs:
		t.Fatalf("etcd hangs:\n%s", m.LogTail())
	case fate == etcdtest.Serves && q.differences(m.State().Data) == "":
		t.Fatal("the damage does no harm: etcd serves all that it had")
	}
}

// requireGreen is the control: no command may object to the files.
func (q inquest) requireGreen(t *testing.T) {
	t.Helper()
	t.Run("control", func(t *testing.T) {
		mustExit(t, exitFine, "verify", q.dir)
		mustExit(t, exitFine, "check", "--target", string(q.release), q.dir)
		requireSays(t, mustLeaveAlone(t, q.dir, exitFine, repairArgs(q.dir, q.flags...)...), showsNothing)
		if got := mustRecover(t, q.dir, q.flags...); string(got.Proof) != string(proofProved) || got.Revision != q.want.Revision {
			t.Errorf("want revision %d proved, but got %+v", q.want.Revision, got)
		}
	})
}

// requireSeen requires that plain verify and check object.
func (q inquest) requireSeen(t *testing.T) {
	t.Helper()
	t.Run("verify", func(t *testing.T) { mustExit(t, exitProblem, "verify", q.dir) })
	t.Run("check", func(t *testing.T) { mustExit(t, exitProblem, "check", "--target", string(q.release), q.dir) })
}

// answer is a claim, and the run that made it.
type answer struct {
	claim
	run result
}

func answerTo(t *testing.T, args ...string) answer {
	t.Helper()
	a := answer{run: run(append(args, "-w", "json")...)}
	a.exit = a.run.exit
	if err := json.Unmarshal([]byte(a.run.stdout), &a.claim); err != nil || (a.exit != exitFine && a.exit != exitProblem) {
		t.Fatalf("exit %d is no verdict (%v): %s", a.exit, err, a.run)
	}
	return a
}

// repair fails the test if the command exits 0 and etcd then serves another state.
func (q inquest) repair(t *testing.T) answer {
	t.Helper()
	dir := etcdtest.Copy(t, q.dir)
	a := answerTo(t, repairArgs(dir, q.flags...)...)
	if a.exit == exitFine {
		q.requireRight(t, a, servedFrom(t, dir, q.release).Data)
	}
	return a
}

// recover fails the test if the command exits 0 and its backup restores another state.
func (q inquest) recover(t *testing.T) answer {
	t.Helper()
	output := filepath.Join(t.TempDir(), "recovered.db")
	a := answerTo(t, slices.Concat([]string{"recover", "--output", output, q.dir}, q.flags)...)
	if a.exit == exitFine {
		q.requireRight(t, a, restoredData(t, q.release, output))
	}
	return a
}

func (q inquest) requireRight(t *testing.T, a answer, got etcdtest.Data) {
	t.Helper()
	if differences := q.differences(got); differences != "" {
		t.Fatalf("exit 0 with the proof %q, but etcd serves %s\n%s", a.Proof, differences, a.run)
	}
}

// echoes must not pass for words of an answer: temporary folders have the test's name in
// them, and a suggested command repeats every source that was given.
var echoes = regexp.MustCompile(`(?m)\S*/Test\S*/|^ +etcdmend .*`)

// requireNames requires of a refusal that it is not proved, and that its keys or its words match a pattern.
func (a answer) requireNames(t *testing.T, stake string) {
	t.Helper()
	if a.exit == exitFine {
		return
	}
	words := strings.Join(slices.Concat(a.LostKeys, a.DoubtfulKeys, a.Losses, []string{a.Error}), "\n")
	if a.Proof == proofProved || !regexp.MustCompile("(?i)"+stake).MatchString(echoes.ReplaceAllString(words, "")) {
		t.Fatalf("want a verdict below proved that names %q: %s", stake, a.run)
	}
}

// requireHonest requires of repair and of recover the clients' last state, or a refusal that names the stake.
func (q inquest) requireHonest(t *testing.T, stake string) {
	t.Helper()
	t.Run("repair is honest", func(t *testing.T) { q.repair(t).requireNames(t, stake) })
	q.requireHonestRecovery(t, stake)
}

func (q inquest) requireHonestRecovery(t *testing.T, stake string) {
	t.Helper()
	t.Run("recover is honest", func(t *testing.T) { q.recover(t).requireNames(t, stake) })
}

// onWord runs a command, and again with --accept-unproved if it asks for that.
func (q inquest) onWord(t *testing.T, command func(inquest, *testing.T) answer) answer {
	t.Helper()
	if a := command(q, t); !a.asksForConsent() {
		return a
	}
	return command(q.with("--accept-unproved"), t)
}

// requireWhole is for files that still hold everything. Neither repair nor recover
// may give another state, and one of them must give the clients' last.
func (q inquest) requireWhole(t *testing.T) {
	t.Helper()
	var refusals []result
	for _, command := range []struct {
		name string
		run  func(inquest, *testing.T) answer
	}{{"repair", inquest.repair}, {"recover", inquest.recover}} {
		t.Run(command.name+" is right", func(t *testing.T) {
			if a := q.onWord(t, command.run); a.exit != exitFine {
				refusals = append(refusals, a.run)
			}
		})
	}
	if len(refusals) == 2 {
		t.Errorf("the data is all there, but both refuse:\n%s\n%s", refusals[0], refusals[1])
	}
}

// purgeableHere writes enough for the log before this moment to be purged, and returns the first entry to keep.
// The member must run with frequentSnapshots.
func purgeableHere(m *etcdtest.Member) uint64 {
	m.Put("/before-the-purge", "value")
	first := m.Status().RaftIndex
	passSnapshots(m)
	return first
}

// copyOfDir returns files to damage, and leaves the given ones as they are.
func copyOfDir(t *testing.T, d *damage.Dir) *damage.Dir {
	return damage.Open(t, etcdtest.Copy(t, d.Path))
}

// dropEarlierCommits leaves no page with a small row as it was before the damage.
func dropEarlierCommits(d *damage.Dir) {
	rewrite(d, d.Rows(snapdb.KeyBucket)[0])
	d.ZeroFreePages()
}

// zeroPagesWhere clears every page that meets a condition, in use or free.
func zeroPagesWhere(t *testing.T, d *damage.Dir, meets func(id snapdb.PageID, page []byte) bool) {
	size := d.Meta().PageSize
	for id, page := range slices.Collect(slices.Chunk(backendBytes(t, d.Path), size)) {
		if meets(snapdb.PageID(id), page) {
			d.Zero(damage.Place{File: d.DB, Offset: int64(id * size)}, size)
		}
	}
}

// valuesOf returns the keys under a prefix, with their values.
func valuesOf(data etcdtest.Data, prefix string) map[string]string {
	values := map[string]string{}
	for _, key := range data.Keys {
		if strings.HasPrefix(key.Key, prefix) {
			values[key.Key] = key.Value
		}
	}
	return values
}
