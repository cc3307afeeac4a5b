package cli

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// screen is a terminal that knows only carriage returns and newlines.
type screen struct {
	done   string
	line   []rune
	column int
}

func (s *screen) Write(p []byte) (int, error) {
	for _, r := range string(p) {
		switch r {
		case '\n':
			*s = screen{done: s.String() + "\n"}
		case '\r':
			s.column = 0
		default:
			s.line = append(s.line, make([]rune, max(s.column+1-len(s.line), 0))...)
			s.line[s.column], s.column = r, s.column+1
		}
	}
	return len(p), nil
}

func (s *screen) String() string { return s.done + strings.TrimRight(string(s.line), " ") }

func TestProgressBarYieldsToOutputAndPrompts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var terminal screen
		a := &app{Streams: Streams{Err: &terminal}}
		a.showProgress()
		stop := a.meter.stop
		after := func(wait time.Duration, want string, wantBar bool) {
			t.Helper()
			time.Sleep(wait)
			a.meter.mu.Lock()
			defer a.meter.mu.Unlock()
			rest, ok := strings.CutPrefix(terminal.String(), want)
			if !ok || wantBar && !strings.Contains(rest, "working") || !wantBar && rest != "" {
				t.Errorf("the screen shows %q, want %q and a bar: %t", &terminal, want, wantBar)
			}
		}
		after(progressDelay/2, "", false)
		after(progressDelay, "", true)
		fmt.Fprint(a.Err, "Sure?")
		after(time.Minute, "Sure?", false)
		fmt.Fprintln(&terminal, " y")
		a.meter.answered()
		after(2*progressDelay, "Sure? y\n", true)
		stop()
		after(time.Minute, "Sure? y\n", false)
	})
}
