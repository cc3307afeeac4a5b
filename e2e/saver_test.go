package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const saveInterval = 100 * time.Millisecond

// archive is a repo, and the flags that reach it.
type archive struct {
	t        *testing.T
	location string
	flags    []string
}

func newArchive(t *testing.T) archive {
	a := archive{t: t, location: t.TempDir()}
	mustExit(t, exitFine, a.command("init", "--no-encryption")...)
	return a
}

func newEncryptedArchive(t *testing.T) (a archive, identity string) {
	identity, recipient := newIdentity(t)
	a = archive{t: t, location: t.TempDir()}
	mustExit(t, exitFine, a.command("init", "--recipient", recipient)...)
	return a, identity
}

func (a archive) command(verb string, args ...string) []string {
	return slices.Concat([]string{"repo", verb, "--repo", a.location}, a.flags, args)
}

// follow starts a saver in a process of its own.
func (a archive) follow(m *etcdtest.Member, flags ...string) *etcdtest.Helper {
	saver := etcdtest.StartHelper(a.t, asProgram(on(m, a.command("save", append(flags, "--follow", "--interval", saveInterval.String())...)...)...))
	a.t.Cleanup(func() {
		if a.t.Failed() {
			a.t.Logf("the saver of %s said:\n%s", m.Name, saver.Log())
		}
	})
	return saver
}

func (a archive) awaitFollowing() {
	etcdtest.Eventually(a.t, "a saver follows the log", func() bool { return !isAbsent(a.location + "/savers") })
}

func (a archive) spans() []repo.Span {
	var listing repo.Listing
	_ = json.Unmarshal([]byte(run(a.command("list", "-w", "json")...).stdout), &listing) // there may be no repo yet
	return listing.Spans
}

// moment is what a server served after a put.
type moment struct {
	etcdtest.Data
	index uint64
	// at is a time after the repo had it, and before any later write.
	at time.Time
	// lag is how long after its acknowledgement the saver had the put.
	lag time.Duration
}

// mark makes a moment, and waits until the newest span has it.
func (a archive) mark(m *etcdtest.Member) (made moment) {
	a.t.Helper()
	m.Put("/mark", time.Now().String())
	acknowledged, status := time.Now(), m.Status()
	var spans []repo.Span
	defer func() {
		if a.t.Failed() {
			a.t.Logf("revision %d was acknowledged at %v, and the repo has %+v", status.Header.Revision, acknowledged, spans)
		}
	}()
	// The status may count a later entry that writes nothing, such as a login. No file shows that it is committed.
	etcdtest.Eventually(a.t, "the repo has the last write", func() bool {
		spans = a.spans()
		if len(spans) == 0 {
			return false
		}
		newest := spans[len(spans)-1]
		made.index, made.lag = newest.LastIndex, time.Since(acknowledged)
		return newest.LastRevision == status.Header.Revision && newest.To.After(acknowledged)
	})
	made.Data, made.at = m.State().Data, time.Now()
	return made
}

func (m moment) byIndex() string    { return fmt.Sprint("--to-index=", m.index) }
func (m moment) byRevision() string { return fmt.Sprint("--to-revision=", m.Revision) }
func (m moment) byTime() string     { return "--to-time=" + m.at.Format(time.RFC3339Nano) }

// evenIfUndecided is for a time when too few savers were looking to show that the next writes came later.
const evenIfUndecided = "--accept-unproved"

// requireRestores has real etcd serve what the repo gives for a moment.
func (a archive) requireRestores(release etcdtest.Release, want moment, flags ...string) {
	a.t.Helper()
	output := filepath.Join(a.t.TempDir(), "recovered.db")
	mustExit(a.t, exitFine, slices.Concat([]string{"recover", "--output", output, a.location}, flags, a.flags)...)
	if diff := cmp.Diff(want.Data, restoredData(a.t, release, output)); diff != "" {
		a.t.Fatalf("%q gave another state (-served +restored):\n%s", flags, diff)
	}
}

func (a archive) requireShape(want string) {
	a.t.Helper()
	var timelines []string
	for _, s := range a.spans() {
		timelines = append(timelines, fmt.Sprintf("span %d of %d", s.Number, s.Timeline))
	}
	if got := strings.Join(timelines, ", "); got != want {
		a.t.Fatalf("the repo has %s, want %s", got, want)
	}
	mustExit(a.t, exitFine, append([]string{"verify", "--deep", a.location}, a.flags...)...)
}
