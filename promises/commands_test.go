package promises

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
)

// jsonCommands are run in order, with -w json, on one copy of the fixtures.
const jsonCommands = `version
inspect v3.7-upgraded
inspect --digests v3.6-cluster/m1
inspect v3.6.backup
inspect bad-page
check v3.6
check --target 3.5 v3.6
check --target 3.6 v3.7-upgraded
verify --deep v3.6
verify bad-page
verify missing
wal entries --values v3.7-upgraded
wal entries v3.6-cluster/m1
wal records v3.6
wal stats v3.7-upgraded
db keys v3.6
db get v3.6-kube /registry/namespaces/live
db stats v3.6-kube
db hash v3.6
db buckets v3.6
db dump --bucket key --values v3.6-kube
db dump --bucket lease v3.6
db dump --bucket members v3.6
db dump --bucket meta v3.6
db dump --bucket cluster v3.6
db dump --bucket authUsers v3.7-upgraded
db dump --bucket authRoles v3.7-upgraded
diff --values v3.6 v3.6-fresh
history --values --prefix / v3.6-kube
export --before-delete --namespace shop v3.6-kube
report --output page.html v3.6
report --output page.html v3.6
cluster --target 3.5 v3.6-cluster/m1 v3.6-cluster/m2
recover --to-revision 20 --output before.db v3.6
recover --to-revision 9999 --output never.db v3.6
downgrade --target 3.5 --output older.db v3.6.backup
downgrade --target 3.5 --yes v3.6-cluster/m1
downgrade --target 3.5 --yes v3.6
inspect v3.6
undo --list v3.6
undo --yes v3.6
snapshot --yes --all-stopped v3.7
undo --discard --yes v3.7
repair --yes no-db
member remove --yes 430754356c6a6358,6acad43e77c5a386 v3.6-cluster/m1`

// commandLine lists a program's commands and flags, and the exit code and JSON fields of some runs.
func commandLine(t *testing.T, program string) []string {
	dir := t.TempDir()
	for _, name := range strings.Fields("v3.6 v3.6.backup v3.6-fresh v3.6-cluster v3.6-kube v3.7 v3.7-upgraded") {
		must(t, fixtures.Extract(name, filepath.Join(dir, name)))
	}
	must(t, fixtures.Extract("v3.6", filepath.Join(dir, "no-db")))
	must(t, os.Remove(filepath.Join(dir, "no-db", "member", "snap", "db")))
	must(t, fixtures.Extract("v3.6", filepath.Join(dir, "bad-page")))
	damaged := damage.Open(t, filepath.Join(dir, "bad-page"))
	damaged.ZeroPage(damaged.MiddleLeaf())

	lines := flagsOf(t, program)
	for i, line := range strings.Split(jsonCommands, "\n") {
		label := fmt.Sprintf("run %02d %s:", i, line)
		exit, values := runJSON(t, dir, program, strings.Fields(line)...)
		lines = append(lines, fmt.Sprint(label, " exit ", exit))
		for _, value := range values {
			lines = append(lines, fieldsOf(label+" ", value)...)
		}
	}
	return lines
}

func runJSON(t *testing.T, dir, program string, args ...string) (exit int, values []any) {
	command := exec.Command(program, append(args, "-w", "json")...)
	command.Dir = dir
	out, err := command.Output()
	if command.ProcessState == nil {
		t.Fatal(err)
	}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var value any
		must(t, decoder.Decode(&value))
		values = append(values, value)
	}
	return command.ProcessState.ExitCode(), values
}

// fieldsOf returns the path and type of each leaf, such as ".plans[].applied bool".
func fieldsOf(path string, value any) (lines []string) {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			lines = append(lines, fieldsOf(path+"."+name, field)...)
		}
	case []any:
		lines = append(lines, path+" list")
		for _, element := range value {
			lines = append(lines, fieldsOf(path+"[]", element)...)
		}
	default:
		lines = append(lines, fmt.Sprintf("%s %T", path, value))
	}
	return lines
}

var (
	helpFlag    = regexp.MustCompile(`(?m)^   (--[\w-]+)( [^\s,]+)?(?:, (-\w))?`)
	helpCommand = regexp.MustCompile(`(?m)^   ([a-z]+)  `)
)

func flagsOf(t *testing.T, program string, command ...string) []string {
	help := run(t, ".", append(append([]string{program}, command...), "--help")...)
	label := strings.Join(append([]string{"command"}, command...), " ")
	lines := []string{label}
	_, options, _ := strings.Cut(help, "OPTIONS:")
	for _, match := range helpFlag.FindAllStringSubmatch(options, -1) {
		long, takesValue, short := match[1], match[2] != "", match[3]
		lines = append(lines, fmt.Sprintf("%s %s takes a value: %t", label, long, takesValue))
		if short != "" {
			lines = append(lines, label+" "+short)
		}
	}
	_, commands, _ := strings.Cut(help, "COMMANDS:")
	for _, match := range helpCommand.FindAllStringSubmatch(commands, -1) {
		lines = append(lines, flagsOf(t, program, append(command[:len(command):len(command)], match[1])...)...)
	}
	return lines
}
