package cli

import (
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
)

const (
	// progressDelay is how long the terminal is silent before the bar appears.
	progressDelay    = time.Second
	progressInterval = 100 * time.Millisecond
)

// meter draws a progress bar on a terminal that it shares with other output. The
// bar has no end: how many passes a command makes depends on what it finds.
type meter struct {
	terminal io.Writer
	bytes    atomic.Int64

	mu          sync.Mutex
	bar         *progressbar.ProgressBar // nil while not on screen
	silentSince time.Time
	// midLine is set after a prompt or part of a line, which the bar would erase.
	midLine bool
	stopped bool
}

// showProgress puts a meter on stderr.
func (a *app) showProgress() {
	m := &meter{terminal: a.Err, silentSince: time.Now()}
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

func (m *meter) draw() (again bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped || m.midLine || time.Since(m.silentSince) < progressDelay {
		return !m.stopped
	}
	if m.bar == nil {
		m.bar = progressbar.NewOptions64(-1,
			progressbar.OptionSetWriter(m.terminal), progressbar.OptionSetDescription("working"),
			progressbar.OptionShowCount(), progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true),
			progressbar.OptionShowTotalBytes(false), progressbar.OptionSetElapsedTime(false),
			progressbar.OptionSetSpinnerChangeInterval(0), // or it draws from a goroutine of its own
		)
	}
	return m.bar.Set64(m.bytes.Load()) == nil
}

// write takes the bar off the screen first.
func (m *meter) write(stream io.Writer, p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(p) > 0 {
		m.erase()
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
	m.erase()
	m.stopped = true
}

func (m *meter) erase() {
	if m.bar != nil {
		_ = m.bar.Clear() // a terminal that fails shows no bar either
		m.bar = nil
	}
}
