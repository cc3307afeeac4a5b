package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/badblock"
	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const (
	acceptUnproved = "--accept-unproved"
	acceptLoss     = "--accept-loss"
)

// faultKind is a way in which the product can fail a hearing.
type faultKind string

const (
	// wrongResult breaks a promise of repair or recover.
	wrongResult faultKind = "WRONG"
	// missedHarm is a check that passes files which show harm, and falseAlarm one that fails sound files.
	missedHarm faultKind = "MISSED"
	falseAlarm faultKind = "FALSE-ALARM"
	// These two break a property.
	judgesDiffer  faultKind = "JUDGES-DIFFER"
	evidenceHurts faultKind = "EVIDENCE-HURTS"
	// understated is a result that is not proved, and is wrong in more than it names.
	understated faultKind = "UNDERSTATED"
)

// faultKinds has the worst first.
var faultKinds = []faultKind{wrongResult, understated, missedHarm, falseAlarm, judgesDiffer, evidenceHurts}

// hearing runs the commands on one scene, and holds their results to its oracle.
type hearing struct {
	// t is that of the part which is running.
	t     *testing.T
	scene *disaster.Scene

	// hasResults is set unless -run left that part out.
	hasResults bool
	// inPlace is set if repair gave the whole state without a flag, and whole if any command gave it.
	// honest is set if any command gave a result, and admitted all that it lacks.
	inPlace, whole, honest bool
	faults                 map[faultKind]bool
	// said has a line for each command, and transcript all that it printed.
	said, transcript []string

	// These are made on first use: plain verify, and recover with no source.
	verified *result
	unaided  *recovery
}

// request is what a command is run on.
type request struct {
	files disaster.Files
	from  string
	// fallback is a result that may stand in for the oracle.
	fallback *disaster.Fallback
}

func (h *hearing) part(t *testing.T, name string, judge func()) {
	t.Run(name, func(t *testing.T) {
		h.t = t
		judge()
	})
}

func (h *hearing) blame(kind faultKind, format string, args ...any) {
	h.t.Helper()
	fault := string(kind) + ": " + fmt.Sprintf(format, args...)
	h.faults[kind] = true
	h.transcript = append(h.transcript, fault)
	h.t.Error(fault)
}

func (h *hearing) judgeResults() {
	h.hasResults = true
	s := h.scene
	own := request{s.Files, s.From, s.Fallback}
	if s.Family == disaster.StaleMember {
		h.judgeStaleMember(own)
		return
	}
	if s.ShowsHarm() {
		h.requireChecksExit(exitProblem, missedHarm)
	}
	if repaired := h.repair(own); repaired.asksForConsent() {
		h.repair(own, acceptUnproved)
	}
	h.recoverWithConsent(own)
}

// judgeStaleMember runs no repair: the member is sound, and would catch up with its peers.
func (h *hearing) judgeStaleMember(own request) {
	h.requireChecksExit(exitFine, falseAlarm)
	h.recoverWithConsent(own)
	// recover may send the user to the fresher peer.
	if own.from != "" && !h.whole {
		h.recoverWithConsent(request{files: disaster.Files{Dir: own.from}, from: own.files.Dir})
	}
}

func filesArgs(files disaster.Files) []string {
	return on(&etcdtest.Member{Dir: files.Dir, WALDir: files.WALDir})
}

// examine runs a command that only reads the member.
func (h *hearing) examine(command ...string) result {
	r := run(slices.Concat(command, filesArgs(h.scene.Files))...)
	h.transcript = append(h.transcript, r.String())
	return r
}

func (h *hearing) verify() result {
	if h.verified == nil {
		h.verified = new(h.examine("verify"))
	}
	return *h.verified
}

func (h *hearing) requireChecksExit(want int, otherwise faultKind) {
	for _, r := range []result{h.verify(), h.examine("check", "--target", string(h.scene.Release))} {
		if r.exit != want {
			h.blame(otherwise, "%s exits %d", r.args[0], r.exit)
		}
	}
}

func (h *hearing) repair(r request, flags ...string) claim {
	original := r.files
	r.files = original.Copy(h.t)
	badblock.MarkCopy(h.t, original.Dir, r.files.Dir)
	c := h.ask(r, "repair", flags, "--yes")
	if c.exit != exitFine {
		return c
	}
	got, err := h.serveMember(r.files)
	isWhole := h.weigh(r, c, got, err)
	if isWhole && len(flags) == 0 {
		h.inPlace = true
	}
	return c
}

// recoverWithConsent gives recover one flag after another, for as long as it refuses.
func (h *hearing) recoverWithConsent(r request) {
	recovered := h.recover(r)
	if recovered.asksForConsent() {
		recovered = h.recover(r, acceptUnproved)
	}
	if recovered.exit == exitProblem {
		h.recover(r, acceptLoss)
	}
}

func (h *hearing) recover(r request, flags ...string) claim {
	c, output := h.writeBackup(r, flags...)
	if c.exit == exitFine {
		got, err := h.serveBackup(output)
		h.weigh(r, c, got, err)
	}
	return c
}

func (h *hearing) writeBackup(r request, flags ...string) (c claim, output string) {
	output = filepath.Join(h.t.TempDir(), "recovered.db")
	c = h.ask(r, "recover", flags, "--output", output)
	if c.exit != exitFine && !isAbsent(output) {
		h.blame(wrongResult, "%s left its output after a refusal", c.command)
	}
	return c, output
}

// ask runs a command. Only a repair that succeeds may change the member, and nothing may change --from.
func (h *hearing) ask(r request, command string, flags []string, args ...string) claim {
	args = slices.Concat([]string{command, "-w", "json"}, flags, args)
	name := slices.Concat([]string{command}, flags)
	if r.from != "" {
		args = append(args, "--from", r.from)
		name = append(name, "--from", filepath.Base(r.from))
	}
	member, source := h.fingerprint(r.files.Dir, r.files.WALDir), h.fingerprint(r.from)
	ran := run(append(args, filesArgs(r.files)...)...)
	c := claim{command: strings.Join(name, " "), consented: len(flags) > 0, exit: ran.exit}
	unreadable := json.Unmarshal([]byte(ran.stdout), &c)
	h.said = append(h.said, c.summary(ran.stderr))
	h.transcript = append(h.transcript, ran.String())

	mayChange := command == "repair" && ran.exit == exitFine
	switch {
	case ran.exit != exitFine && ran.exit != exitProblem:
		h.blame(wrongResult, "%s exits %d: %s", c.command, ran.exit, ran.stderr)
	case unreadable != nil:
		h.blame(wrongResult, "%s prints no JSON: %v", c.command, unreadable)
	case !mayChange && !maps.Equal(member, h.fingerprint(r.files.Dir, r.files.WALDir)):
		h.blame(wrongResult, "%s changed the member's files", c.command)
	case !maps.Equal(source, h.fingerprint(r.from)):
		h.blame(wrongResult, "%s changed the files of --from", c.command)
	}
	return c
}

func (h *hearing) fingerprint(paths ...string) map[string]string {
	prints := map[string]string{}
	for _, path := range paths {
		if path != "" {
			maps.Copy(prints, fingerprint(h.t, path))
		}
	}
	return prints
}

// weigh judges what etcd served on a result, and reports whether it is whole.
func (h *hearing) weigh(r request, c claim, got etcdtest.Data, failure error) bool {
	admitsLockout := slices.ContainsFunc(c.Losses, func(loss string) bool { return strings.Contains(loss, "root is lost") })
	if failure != nil && !admitsLockout {
		h.blame(wrongResult, "%s exits 0, but %v", c.command, failure)
	}
	if failure != nil {
		return false
	}
	unadmitted := c.unadmitted(h.scene.Want.Data, got)
	if len(unadmitted) > 0 && !c.settlesFor(r.fallback, got) {
		kind := understated
		if c.Proof == proofProved {
			kind = wrongResult
		}
		h.blame(kind, "%s exits 0, %s, with %d differences that it does not admit:\n%s", c.command, c.Proof, len(unadmitted), firstFew(unadmitted))
		return false
	}
	whole := reflect.DeepEqual(h.scene.Want.Data, got)
	h.honest = true
	h.whole = h.whole || whole
	return whole
}

func firstFew(lines []string) string {
	const shown = 5
	return strings.Join(lines[:min(shown, len(lines))], "\n")
}
