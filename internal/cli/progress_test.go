package cli

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdmend/etcdmend/progress"
)

// screen is a terminal that knows only what the meter sends.
type screen struct{ text string }

func (s *screen) Write(p []byte) (int, error) {
	for rest := string(p); rest != ""; {
		lineStart := strings.LastIndexByte(s.text, '\n') + 1
		if after, ok := strings.CutPrefix(rest, clearLine); ok {
			s.text, rest = s.text[:lineStart], after
		} else if after, ok := strings.CutPrefix(rest, lineUp); ok {
			s.text, rest = strings.TrimSuffix(s.text, "\n"), after
		} else {
			s.text, rest = s.text+rest[:1], rest[1:]
		}
	}
	return len(p), nil
}

// The bubble's clock is fake, so no wait in here takes any time.
func TestProgressYieldsToOutputAndPrompts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var terminal screen
		a := &app{Streams: Streams{Err: &terminal}}
		a.showProgress()
		after := func(wait time.Duration, want string) {
			t.Helper()
			<-time.After(wait)
			a.meter.mu.Lock()
			defer a.meter.mu.Unlock()
			if terminal.text != want {
				t.Errorf("the screen shows %q, want %q", terminal.text, want)
			}
		}
		a.meter.set("", progress.Phase{Name: "unpacking"})
		after(progressDelay/2, "")
		after(progressDelay, "unpacking")
		a.meter.set("", progress.Phase{Name: "reading the WAL", Percent: 42})
		after(time.Second, "reading the WAL 42%")

		fmt.Fprint(a.Err, "Sure?")
		after(time.Minute, "Sure?")
		fmt.Fprintln(&terminal, " y")
		a.meter.answered()
		a.meter.set("", progress.Phase{})
		after(2*progressDelay, "Sure? y\n")

		long := "cp2:/" + strings.Repeat("d", usualWidth)
		a.meter.set(long, progress.Phase{Name: "copying db", Percent: 7})
		a.meter.set("cp1:/data", progress.Phase{Name: "walking the db", Percent: 80})
		second := ("copying db 7% on " + long)[:usualWidth-1]
		after(time.Second, "Sure? y\nwalking the db 80% on cp1:/data\n"+second)
		a.meter.set("cp1:/data", progress.Phase{})
		after(time.Second, "Sure? y\n"+second)

		a.meter.stop()
		after(time.Minute, "Sure? y\n")
	})
}
