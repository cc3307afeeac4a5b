package etcdtest

import (
	"log"
	"os"
)

// Program is the T of a program that is not a test. It must call Finish.
type Program struct {
	cleanups []func()
}

// Helper does nothing.
func (p *Program) Helper() {}

// Cleanup adds to what Finish runs.
func (p *Program) Cleanup(cleanup func()) { p.cleanups = append(p.cleanups, cleanup) }

// Fatalf cleans up and exits.
func (p *Program) Fatalf(format string, args ...any) {
	p.Finish()
	log.Fatalf(format, args...)
}

// TempDir returns a new folder, which Finish removes.
func (p *Program) TempDir() string {
	dir, err := os.MkdirTemp("", "etcdtest")
	p.Must(err)
	p.Cleanup(func() { p.Must(os.RemoveAll(dir)) })
	return dir
}

// Must exits on an error.
func (p *Program) Must(err error) { must(p, err) }

// Finish pops each cleanup before running it, since one may fail and call it again.
func (p *Program) Finish() {
	for len(p.cleanups) > 0 {
		last := len(p.cleanups) - 1
		cleanup := p.cleanups[last]
		p.cleanups = p.cleanups[:last]
		cleanup()
	}
}
