package etcdtest

import (
	"fmt"
	"log"
	"os"
)

// Program is the T of a program that is not a test. It must call Finish.
type Program struct {
	cleanups []func()
	// inTrial makes a failure end only the Trial.
	inTrial bool
}

// Helper does nothing.
func (p *Program) Helper() {}

// Cleanup adds to what Finish runs.
func (p *Program) Cleanup(cleanup func()) { p.cleanups = append(p.cleanups, cleanup) }

// Fatalf cleans up and exits.
func (p *Program) Fatalf(format string, args ...any) {
	if p.inTrial {
		panic(trialFailure{fmt.Errorf(format, args...)})
	}
	p.Finish()
	log.Fatalf(format, args...)
}

// TempDir returns a new folder, which Finish removes.
func (p *Program) TempDir() string {
	dir, err := os.MkdirTemp("", "etcdtest")
	p.Must(err)
	p.Cleanup(func() {
		err := os.RemoveAll(dir)
		if !p.inTrial { // A leftover does not change a trial's outcome.
			p.Must(err)
		}
	})
	return dir
}

// Must exits on an error.
func (p *Program) Must(err error) { Must(p, err) }

// Finish pops each cleanup before running it, since one may fail and call it again.
func (p *Program) Finish() {
	for len(p.cleanups) > 0 {
		last := len(p.cleanups) - 1
		cleanup := p.cleanups[last]
		p.cleanups = p.cleanups[:last]
		cleanup()
	}
}

// Trial runs steps that may fail without ending the test, such as reading from a
// server on damaged files. It returns their failure, once their servers and
// folders are gone. The steps may use t only on the calling goroutine.
func Trial(steps func(t T)) (err error) {
	t := &Program{inTrial: true}
	defer t.Finish()
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case trialFailure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	steps(t)
	return nil
}

type trialFailure struct{ error }
