package etcdtest

import (
	"fmt"
	"os"
	"slices"
)

// Trial runs steps that may fail without ending the test, such as reading from a
// server on damaged files. It returns their failure, once their servers and
// folders are gone. The steps may use t only on the calling goroutine.
func Trial(steps func(t T)) (err error) {
	t := &trial{}
	defer func() {
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}()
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

type trial struct{ cleanups []func() }

type trialFailure struct{ error }

func (t *trial) Helper() {}

func (t *trial) Cleanup(cleanup func()) { t.cleanups = append(t.cleanups, cleanup) }

func (t *trial) Fatalf(format string, args ...any) {
	panic(trialFailure{fmt.Errorf(format, args...)})
}

func (t *trial) TempDir() string {
	dir, err := os.MkdirTemp("", "etcdtest")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) }) // A leftover does not change the outcome.
	return dir
}
