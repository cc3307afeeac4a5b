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

	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const (
	acceptUnproved = "--accept-unproved"
	acceptLoss     = "--accept-loss"
)

// hearing runs the commands on one scene, and holds their results to its oracle.
type hearing struct {
	t       *testing.T
	life    *disaster.Life
	release etcdtest.Release
	scene   *disaster.Scene

	// inPlace is set if repair gave the whole state without a flag, and whole if any command gave it.
	inPlace, whole bool
	// wrong are results that break a promise, and missed are checks that passed harmful files.
	wrong, missed []string
	// said has a line for each command, and transcript all that it printed.
	said, transcript []string
}

func (h *hearing) judge() {
	if h.scene.Harmful && h.scene.Family != disaster.Mistakes {
		h.requireHarmSeen()
	}
	if repaired := h.repair(); repaired.asksFor(proofUnproved) {
		h.repair(acceptUnproved)
	}
	recovered := h.recover()
	if recovered.asksFor(proofUnproved) {
		recovered = h.recover(acceptUnproved)
	}
	if recovered.exit == exitProblem {
		h.recover(acceptLoss)
	}
}

func filesArgs(files disaster.Files) []string {
	return on(&etcdtest.Member{Dir: files.Dir, WALDir: files.WALDir})
}

func (h *hearing) requireHarmSeen() {
	commands := [][]string{{"verify"}, {"check", "--target", string(h.release)}}
	if h.scene.ValueChanged {
		commands = [][]string{{"verify", "--deep"}}
	}
	for _, command := range commands {
		r := run(slices.Concat(command, filesArgs(h.scene.Files))...)
		if r.exit != exitProblem {
			h.missed = append(h.missed, fmt.Sprintf("%s exits %d", strings.Join(command, " "), r.exit))
			h.transcript = append(h.transcript, r.String())
		}
	}
}

func (h *hearing) repair(flags ...string) claim {
	files := h.scene.Copy(h.t)
	c := h.ask(files, "repair", flags, "--yes")
	if c.exit != exitFine {
		return c
	}
	got, err := h.life.Serve(h.t, files)
	want := h.scene.Want
	sameIdentity := got.ClusterID == want.ClusterID && got.MemberID == want.MemberID && reflect.DeepEqual(got.Members, want.Members)
	if err == nil && !sameIdentity {
		err = fmt.Errorf("member %x of %v in cluster %x, want member %x of %v in cluster %x",
			got.MemberID, got.Members, got.ClusterID, want.MemberID, want.Members, want.ClusterID)
	}
	if h.weigh(c, got.Data, err) && len(flags) == 0 {
		h.inPlace = true
	}
	return c
}

func (h *hearing) recover(flags ...string) claim {
	output := filepath.Join(h.t.TempDir(), "recovered.db")
	c := h.ask(h.scene.Files, "recover", flags, "--output", output)
	switch {
	case c.exit == exitFine:
		got, err := h.life.ServeBackup(h.t, output)
		h.weigh(c, got, err)
	case !isAbsent(output):
		h.blame(c, "left its output after a refusal")
	}
	return c
}

// ask runs a command. Only a repair that succeeds may change the member, and nothing may change --from.
func (h *hearing) ask(files disaster.Files, command string, flags []string, args ...string) claim {
	args = slices.Concat([]string{command, "-w", "json"}, flags, args)
	if h.scene.From != "" {
		args = append(args, "--from", h.scene.From)
	}
	member, source := h.fingerprint(files.Dir, files.WALDir), h.fingerprint(h.scene.From)
	r := run(append(args, filesArgs(files)...)...)
	c := claim{command: strings.Join(append([]string{command}, flags...), " "), consented: len(flags) > 0, exit: r.exit}
	unreadable := json.Unmarshal([]byte(r.stdout), &c)
	h.said = append(h.said, c.summary(r.stderr))
	h.transcript = append(h.transcript, r.String())

	mayChange := command == "repair" && r.exit == exitFine
	switch {
	case r.exit != exitFine && r.exit != exitProblem:
		h.blame(c, fmt.Sprintf("exits %d: %s", r.exit, r.stderr))
	case unreadable != nil:
		h.blame(c, "prints no JSON: "+unreadable.Error())
	case !mayChange && !maps.Equal(member, h.fingerprint(files.Dir, files.WALDir)):
		h.blame(c, "changed the member's files")
	case !maps.Equal(source, h.fingerprint(h.scene.From)):
		h.blame(c, "changed the files of --from")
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
func (h *hearing) weigh(c claim, got etcdtest.Data, failure error) bool {
	if failure != nil {
		h.blame(c, "exits 0, but "+failure.Error())
		return false
	}
	if unadmitted := c.unadmitted(h.scene.Want.Data, got); len(unadmitted) > 0 {
		const shown = 5
		h.blame(c, fmt.Sprintf("exits 0 with %d differences that it does not admit:\n%s",
			len(unadmitted), strings.Join(unadmitted[:min(shown, len(unadmitted))], "\n")))
	}
	whole := reflect.DeepEqual(h.scene.Want.Data, got)
	h.whole = h.whole || whole
	return whole
}

func (h *hearing) blame(c claim, fault string) { h.wrong = append(h.wrong, c.command+" "+fault) }
