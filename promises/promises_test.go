// Package promises holds this tree against what the user docs show: commands, flags,
// exit codes, JSON fields, IDs and Go names. Nothing else is promised.
//
// To see what this tree breaks of an earlier release, which the changelog must explain:
//
//	go test ./promises -run Shown -release COMMIT
package promises

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const root = ".."

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	command := exec.Command(args[0], args[1:]...)
	var stderr strings.Builder
	command.Dir, command.Stderr = dir, &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, &stderr)
	}
	return string(out)
}

func build(t *testing.T, dir string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	run(t, dir, "go", "build", "-o", program, ".")
	return program
}
