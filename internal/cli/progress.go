package cli

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/progress"
)

const (
	// progressDelay is how long the terminal is silent before the progress appears.
	progressDelay    = time.Second
	progressInterval = 100 * time.Millisecond

	clearLine, lineUp = "\r\x1b[K", "\x1b[A"
	usualWidth        = 80
)

// meter shows the phase of this process, and of each member that has a run of its own,
// on a terminal that it shares with other output. Between phases it shows nothing, which
// leaves the screen to ssh's prompts.
type meter struct {
	terminal io.Writer

	// phases has a lock of its own, so that a stalled terminal holds up no reading.
	phasesMu sync.Mutex
	phases   map[string]progress.Phase

	mu          sync.Mutex
	shown       []string
	silentSince time.Time
	// midLine is set after a prompt or part of a line, which drawing would erase.
	midLine bool
	stopped bool
}

// showProgress puts a meter on stderr.
func (a *app) showProgress() {
	m := &meter{terminal: a.Err, phases: map[string]progress.Phase{}, silentSince: time.Now()}
	a.meter = m
	a.Err = writerFunc(func(p []byte) (int, error) { return m.write(m.terminal, p) })
	switch {
	case isTerminal(a.Out):
		a.out.Reset(writerFunc(func(p []byte) (int, error) { return m.write(a.Out, p) }))
	case isPipe(a.Out): // its reader may print at any moment from the first byte on
		a.out.Reset(writerFunc(func(p []byte) (int, error) {
			m.stop()
			return a.Out.Write(p)
		}))
	}
	go func() {
		for m.draw() {
			time.Sleep(progressInterval)
		}
	}()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func isPipe(stream io.Writer) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
}

// set notes the phase of a member, or with no name that of this process.
func (m *meter) set(member string, phase progress.Phase) {
	m.phasesMu.Lock()
	defer m.phasesMu.Unlock()
	m.phases[member] = phase
}

func (m *meter) draw() (again bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped || m.midLine || time.Since(m.silentSince) < progressDelay {
		return !m.stopped
	}
	if lines := m.lines(); !slices.Equal(lines, m.shown) {
		m.replace(lines)
	}
	return true
}

// lines are cut to the terminal's width, since one that wraps could not be erased.
func (m *meter) lines() (lines []string) {
	width := widthOf(m.terminal)
	m.phasesMu.Lock()
	defer m.phasesMu.Unlock()
	for _, member := range slices.Sorted(maps.Keys(m.phases)) {
		phase := m.phases[member]
		if phase.Name == "" {
			continue
		}
		line := phase.Name
		if phase.Percent > 0 {
			line += fmt.Sprintf(" %d%%", phase.Percent)
		}
		if member != "" {
			line += " on " + member
		}
		lines = append(lines, fmt.Sprintf("%.*s", width-1, text.Line(line)))
	}
	return lines
}

func widthOf(terminal io.Writer) int {
	if file, ok := terminal.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return width
		}
	}
	return usualWidth
}

// write takes the progress off the screen first.
func (m *meter) write(stream io.Writer, p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(p) > 0 {
		m.replace(nil)
		m.silentSince = time.Now()
		m.midLine = p[len(p)-1] != '\n'
	}
	return stream.Write(p)
}

// answered says that the user has ended the line of a prompt. m may be nil.
func (m *meter) answered() {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.silentSince = time.Now()
	m.midLine = false
}

func (m *meter) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replace(nil)
	m.stopped = true
}

// replace draws lines over those that are shown. The cursor stays on the last.
func (m *meter) replace(lines []string) {
	var erase string
	if len(m.shown) > 0 {
		erase = clearLine + strings.Repeat(lineUp+clearLine, len(m.shown)-1)
	}
	m.shown = lines
	if output := erase + strings.Join(lines, "\n"); output != "" {
		fmt.Fprint(m.terminal, output)
	}
}
