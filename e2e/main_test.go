// Package e2e holds the command line to what real etcd servers do with the
// same files. With -short it runs nothing.
package e2e

import (
	"flag"
	"log"
	"runtime"
	"strconv"
	"testing"
)

func TestMain(m *testing.M) {
	// Servers mostly wait, so several tests share a core unless -parallel says otherwise.
	if err := flag.Set("test.parallel", strconv.Itoa(3*runtime.GOMAXPROCS(0))); err != nil {
		log.Fatal(err)
	}
	flag.Parse()
	if !testing.Short() {
		m.Run()
	}
}
