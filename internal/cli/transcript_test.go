package cli_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/etcdmend/etcdmend/internal/cli"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/launch"
)

var update = flag.Bool("update", false, "rewrite the golden transcripts")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"etcdmend": func() {
		os.Exit(cli.Run(os.Args[1:], cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
	}})
}

// TestTranscripts runs each testdata/NAME.txtar, and compares what etcdmend
// printed with NAME.golden. Beside testscript's own commands, a script has:
//
//	exits CODE ARG...      run etcdmend, require the exit code, and record the run
//	fixture NAME [DEST]    copy a fixture into the working directory
//	flip FILE OFFSET...    invert a byte at each offset
//	replace FILE OLD NEW   replace every OLD in a file
//	truncate FILE SIZE     cut a file short
//	pack ARCHIVE SOURCE    make a .gz of a file, or a .tar, .tar.gz or .zip of a folder's content
//	lock DB                hold etcd's lock on a db to the end of the script
//
// Exit codes are in the script so that -update cannot accept a changed verdict.
func TestTranscripts(t *testing.T) {
	scripts, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(scripts) == 0 {
		t.Fatalf("found no scripts: %v", err)
	}
	for _, script := range scripts {
		stem := strings.TrimSuffix(script, ".txtar")
		t.Run(filepath.Base(stem), func(t *testing.T) {
			t.Parallel()
			var recorded transcript
			// The script is a parallel subtest, so only a cleanup comes after it.
			t.Cleanup(func() {
				if !t.Failed() {
					compareGolden(t, stem+".golden", recorded.String())
				}
			})
			testscript.Run(t, testscript.Params{
				Files:               []string{script},
				RequireExplicitExec: true,
				Setup: func(env *testscript.Env) error {
					env.Setenv(launch.RootVariable, env.WorkDir) // so that no script finds this machine's etcd
					return nil
				},
				Cmds: map[string]func(*testscript.TestScript, bool, []string){
					"exits":    command(1, recorded.exits),
					"fixture":  command(1, copyFixture),
					"flip":     command(2, flip),
					"replace":  command(3, replace),
					"truncate": command(2, truncate),
					"pack":     command(2, pack),
					"lock":     command(1, lock),
				},
			})
		})
	}
}

// command adapts a function that needs at least minArgs arguments and has no negated form.
func command(minArgs int, run func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < minArgs {
			ts.Fatalf("this command takes no !, and needs %s", text.Count(minArgs, "argument"))
		}
		run(ts, args)
	}
}

func number(ts *testscript.TestScript, arg string) int {
	n, err := strconv.Atoi(arg)
	ts.Check(err)
	return n
}

// transcript is the text of a script's runs.
type transcript struct{ strings.Builder }

func (t *transcript) exits(ts *testscript.TestScript, args []string) {
	want, args := number(ts, args[0]), args[1:]
	code := 0
	err := ts.Exec("etcdmend", args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	if ts.Check(err); code != want {
		ts.Fatalf("exit code %d, want %d", code, want)
	}
	run := "$ " + text.Command(args...) + "\n" + ts.ReadFile("stdout")
	for line := range strings.Lines(ts.ReadFile("stderr")) {
		run += "[stderr] " + strings.TrimRight(line, " \n") + "\n"
	}
	fmt.Fprintf(t, "%s[exit %d]\n\n", scrub(run, ts.Getenv("WORK")), code)
}

var (
	clock   = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)
	tempDir = regexp.MustCompile(`\$WORK/\.tmp/etcdmend-\d+`)
)

// scrub hides the only things that differ between runs: the clock and temporary paths.
func scrub(run, workDir string) string {
	run = tempDir.ReplaceAllLiteralString(strings.ReplaceAll(run, workDir, "$WORK"), "$TEMP")
	return clock.ReplaceAllLiteralString(run, "YYYY-MM-DDThh:mm:ssZ")
}

func compareGolden(t *testing.T, path, got string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Error(err)
		}
		return
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Errorf("%v; make it with -update", err)
	} else if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s differs (-want +got); if that is meant, run with -update:\n%s", path, diff)
	}
}

func TestReference(t *testing.T) { compareGolden(t, "../../docs/flags.md", cli.Reference()) }
