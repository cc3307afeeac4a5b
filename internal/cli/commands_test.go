package cli

import (
	"bytes"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/release"
)

func output(t *testing.T, args ...string) string {
	t.Helper()
	var out bytes.Buffer
	if exit := Run(args, Streams{Out: &out, Err: &out}); exit != exitOK {
		t.Fatalf("%q exits %d: %s", args, exit, &out)
	}
	return out.String()
}

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	root := new(app).root()
	for _, command := range completables(root.Name, &cli.Command{Subcommands: root.Commands})[1:] {
		help := output(t, append(strings.Fields(command.Path)[1:], "--help")...)
		if _, examples, _ := strings.Cut(help, "Example"); !strings.Contains(examples, command.Path) {
			t.Errorf("the help has no example of %s:\n%s", command.Path, help)
		}
	}
}

func TestBashCompletes(t *testing.T) {
	script := output(t, "completion", "bash") + `COMP_WORDS=(etcdmend "$@") COMP_CWORD=$#; _etcdmend; printf %s "${COMPREPLY[*]}"`
	for line, want := range map[string]string{
		"insp":                    "inspect",
		"completion ":             "bash zsh fish",
		"db k":                    "keys",
		"-w json db k":            "keys",
		"db stats --to":           "--top",
		"report /var/lib/db --ou": "--output",
		"report ":                 "", // so bash offers files
		"db get db ":              "",
	} {
		got, err := exec.Command("bash", append([]string{"-c", script, "bash"}, strings.Split(line, " ")...)...).CombinedOutput()
		if err != nil || string(got) != want {
			t.Errorf("%q completes to %q, want %q (%v)", line, got, want, err)
		}
	}
}

func TestVersionNamesEveryKnownRelease(t *testing.T) {
	var printed versionOutput
	if err := json.Unmarshal([]byte(output(t, "version", "-w", "json")), &printed); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(printed.Etcd, release.Known()) || printed.Go != runtime.Version() {
		t.Errorf("version -w json gives %+v", printed)
	}
	for _, newest := range release.Known() {
		if table := output(t, "--version"); !strings.Contains(table, "to "+newest.String()+"\n") {
			t.Errorf("want etcd %s in:\n%s", newest, table)
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestChangeThatCannotBePrintedSaysThatItWasMade(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6")
	var stderr bytes.Buffer
	exit := Run([]string{"downgrade", "--target=3.5", "--yes", dir}, Streams{Out: fullDisk{}, Err: &stderr})
	if exit != exitCannot || !strings.Contains(stderr.String(), "the change was made") {
		t.Errorf("exit %d: %s", exit, &stderr)
	}
	output(t, "check", "--target=3.5", dir)
}
