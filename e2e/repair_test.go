package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/verify"
)

// Words of a plan that tell its kind.
const (
	showsFlip      = "flip one bit back"
	showsDropped   = "history before the snapshot"
	showsEmptyBase = "start from an empty db"
	showsSnapFile  = "a snapshot at index"
	showsEdit      = "edit snap/db"
	showsNothing   = "Nothing to do."
	showsTornCut   = "cut the torn write"
	showsNewMeta   = "the same data, with new meta pages and no stored freelist"
	showsSearch    = "start from the newest commit that a search of the db found"
	showsOlderMeta = "start from the db's older meta page"
)

// repairShows has every row of the damage table that repair accepts, with words of its plan.
var repairShows = map[string]string{
	"flipped bit before the snapshot":            showsFlip,
	"flipped bit below the consistent index":     showsFlip,
	"flipped bit above the consistent index":     showsFlip,
	"flipped bit in the last HardState":          showsFlip,
	"zeroed sector in an older segment":          showsDropped,
	"garbled record header":                      showsDropped,
	"torn tail in preallocated space":            showsTornCut,
	"zeroed length":                              showsDropped,
	"oversized length":                           showsFlip,
	"zeroed sector below the consistent index":   showsDropped,
	"missing entry":                              showsDropped,
	"undecodable entry":                          showsSnapFile,
	"undecodable entry before the snapshot":      showsNothing,
	"unknown record type":                        showsFlip,
	"two terms for one snapshot":                 showsSnapFile,
	"missing segment before the snapshot":        showsDropped,
	"missing segment below the consistent index": showsDropped,
	"flipped type of a leading CRC":              showsFlip,
	"flipped type of the metadata":               showsFlip,
	"misnumbered segment":                        showsDropped,
	"stray bytes after a segment":                showsNothing,
	"newest snap file missing":                   showsSnapFile,
	"snap files missing after a purge":           showsSnapFile,
	"snap files emptied after a purge":           showsSnapFile,
	"flipped bit in a snap file":                 showsSnapFile,
	"snap file with an unsound store":            showsSnapFile,
	"misnamed snap file":                         showsNothing,
	"orphan snap file":                           showsNothing,
	"leftover of a defragmentation":              showsNothing,
	"db deleted":                                 showsEmptyBase,
	"db emptied":                                 showsEmptyBase,
	"snap folder deleted":                        showsEmptyBase,
	"db behind the snapshot":                     showsNewMeta,
	"received db not yet in place":               showsNothing,
	"received db behind its snapshot":            showsNewMeta,
	"db of another term":                         showsEmptyBase,
	"db of another cluster":                      showsEmptyBase,
	"zombie member row":                          showsEdit,
	"stale peer URL in a member row":             showsEdit,
	"NOSPACE alarm":                              showsNothing,
	"both meta pages zeroed":                     showsSearch,
	"both meta checksums wrong":                  showsSearch,
	"newest meta page zeroed":                    showsSearch,
	"zeroed leaf":                                showsEmptyBase,
	"zeroed root with a sound older tree":        showsOlderMeta,
	"leaf reached twice":                         showsEmptyBase,
	"cycle of pages":                             showsEmptyBase,
	"keys out of order":                          showsEmptyBase,
	"db truncated":                               showsOlderMeta,
	"freelist page overwritten":                  showsNewMeta,
	"live leaf on the freelist":                  showsNewMeta,
	"pages missing from the freelist":            showsNothing,
	"flipped bit in a value":                     showsEmptyBase,
	"consistent index ahead of the data":         showsEmptyBase,
	"undecodable key record":                     showsEmptyBase,
	"undecodable lease":                          showsEmptyBase,
	"missing revision":                           showsEmptyBase,
	"missing key bucket":                         showsEmptyBase,
	"missing lease":                              showsEmptyBase,
	"compaction that nobody scheduled":           showsEmptyBase,
}

// repairRefuses has all the rows that have no repair, with words of the refusal.
var repairRefuses = map[string]string{
	"log cut inside an applied entry":            "etcdmend recover",
	"zeroed sector above the consistent index":   "see --from",
	"missing segment above the consistent index": "see --from",
	"commit beyond the log":                      "lost committed entries",
	"committed entry replaced":                   "contradicts itself",
	"log cut between records":                    "etcdmend recover",
	"last segment emptied":                       "etcdmend recover",
	"segment of another member":                  "contradicts itself",
	"WAL deleted":                                "--wal-dir",
	"this member removed":                        "as a new member",
	"CORRUPT alarm":                              "etcdmend recover",
	"proxy folder":                               "Move that folder",
}

func repairArgs(dir string, flags ...string) []string {
	return slices.Concat([]string{"repair", "--yes", dir}, flags)
}

// mustRepair requires a plan with the given words that leaves the files sound,
// and that undo gives the damaged ones back.
func mustRepair(t *testing.T, dir, shows string, flags ...string) {
	t.Helper()
	damaged, damagedDB := memberContents(t, dir), backendBytes(t, dir)
	r := mustExit(t, exitFine, repairArgs(dir, flags...)...)
	requireSays(t, r, shows)
	mustExit(t, exitFine, "verify", "--deep", dir)
	requireSays(t, mustLeaveAlone(t, dir, exitFine, repairArgs(dir)...), showsNothing)

	undone := filepath.Join(t.TempDir(), "undone")
	must(t, os.CopyFS(undone, os.DirFS(dir)))
	requireContents(t, undone, damaged, mustExit(t, exitFine, "undo", "--yes", undone))
	if !strings.Contains(r.stdout, showsEdit) && !bytes.Equal(damagedDB, backendBytes(t, undone)) {
		t.Fatalf("undo left a db with other bytes after %s", r)
	}
}

// backendBytes returns nil for a missing db.
func backendBytes(t *testing.T, dir string) []byte {
	t.Helper()
	content, err := os.ReadFile(backendPath(&etcdtest.Member{Dir: dir}))
	if !os.IsNotExist(err) {
		must(t, err)
	}
	return content
}

func mustRefuseRepair(t *testing.T, dir, says string, flags ...string) {
	t.Helper()
	requireSays(t, mustLeaveAlone(t, dir, exitProblem, repairArgs(dir, flags...)...), says)
}

func requireServes(t *testing.T, dir string, release etcdtest.Release, want etcdtest.State) {
	t.Helper()
	if diff := cmp.Diff(want, servedFrom(t, dir, release)); diff != "" {
		t.Fatalf("etcd serves another state (-want +got):\n%s", diff)
	}
}

// purge drops the log before an entry, as etcd does with old segments.
func purge(d *damage.Dir, first uint64) { d.Remove(d.Split(first)[0]) }

// purgedFixture has a log that begins ten entries before its snapshot.
func purgedFixture(t *testing.T, release etcdtest.Release) *damage.Dir {
	d := damage.Copy(t, release.Minor())
	purge(d, d.Snapshot-10)
	return d
}

func TestRepairNamedDamage(t *testing.T) {
	t.Parallel()
	cases := damage.Cases()
	for _, rows := range []map[string]string{repairShows, repairRefuses} {
		for name := range rows {
			if !slices.ContainsFunc(cases, func(c damage.Case) bool { return c.Name == name }) {
				t.Errorf("the damage table has no row %q", name)
			}
		}
	}
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		whole := undamagedState(t, release)
		var served sync.Map // many repairs end in the same files
		for _, c := range cases {
			t.Run(c.Name, func(t *testing.T) {
				t.Parallel()
				d, want := c.Make(t, release.Minor())
				if d.IsBackup() {
					requireSays(t, mustLeaveAlone(t, d.Path, exitCannotRun, repairArgs(d.Path)...), "`recover`")
					return
				}
				says, refused := repairRefuses[c.Name]
				if want.ID == verify.MembersUnsettled { // 3.7 may have run with either set of voters
					says, refused = "disagree on the members", true
				}
				if refused {
					mustRefuseRepair(t, d.Path, says)
					return
				}
				mustRepair(t, d.Path, repairShows[c.Name])
				if _, seen := served.LoadOrStore(fmt.Sprint(memberContents(t, d.Path), d.Meta().Freelist), true); seen {
					return
				}
				m := etcdtest.Open(t, d.Path)
				m.Launch(release)
				if want.Fate != damage.Refuses {
					want = damage.Expected{Fate: damage.Mends}
				}
				requireFate(t, m, want, whole)
			})
		}
	})
}

func TestRepairLeavesHealthyFilesAlone(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"v3.5", "v3.6", "v3.7", "v3.6-fresh", "v3.7-upgraded", "v3.6-cluster/m2", "v3.6-undecided", "v3.6-kube"} {
		dir := fixtures.Copy(t, name)
		requireSays(t, mustLeaveAlone(t, dir, exitFine, repairArgs(dir)...), showsNothing)
	}
}

// TestRepairRandomDamage takes the flags of TestRandomDamage, and makes the same
// two exceptions: a cut that looks like a torn write, and keys older than the log.
func TestRepairRandomDamage(t *testing.T) {
	t.Parallel()
	for position, r := range victimRows {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			sound := newVictim(t, r)
			random := rand.New(rand.NewPCG(*damageSeed, uint64(len(victimRows)+position)))
			served, count := map[string]bool{}, *damageCount/3
			// Passing an injury that does no harm mends nothing, so only the others count.
			var harmful, mended int
			for range count {
				i := sound.anatomy.randomInjury(random)
				t.Run(i.String(), func(t *testing.T) {
					v := *sound
					v.dir = etcdtest.Copy(t, sound.dir)
					i.inflict(t, v.dir)
					before, _ := verifyDeep(t, v.dir)
					isHarmful := before.Verdict != verify.OK
					if isHarmful {
						harmful++
					}
					damaged := fingerprint(t, v.dir)
					r := run(repairArgs(v.dir)...)
					if r.exit != exitFine {
						if r.exit != exitProblem || !cmp.Equal(damaged, fingerprint(t, v.dir)) {
							t.Fatalf("exit %d is no clean refusal: %s", r.exit, r)
						}
						return
					}
					if isHarmful {
						mended++
					}
					if files := fmt.Sprint(memberContents(t, v.dir)); !served[files] {
						served[files] = true
						v.requireHarmless(t, i, before.Findings, r)
					}
				})
			}
			t.Logf("of %d injuries %d did harm, and repair mended %d, in %d distinct states", count, harmful, mended, len(served))
			if floor := max(1, harmful/3); mended < floor {
				t.Errorf("repair mended %d of %d, want at least %d", mended, harmful, floor)
			}
		})
	}
}
