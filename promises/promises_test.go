// Package promises holds this tree against what each release offered: Go names,
// commands, flags, exit codes, JSON fields and finding IDs.
//
// testdata/COMMIT.txt lists them for one release, one to a line. To add a release:
//
//	go test ./promises -run TestReleases -record COMMIT
package promises

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var record = flag.String("record", "", "first list what this `commit` offers")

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

func recordRelease(t *testing.T, commit string) {
	tree := t.TempDir()
	run(t, root, "sh", "-c", `git archive "$1" | tar -x -C "$2"`, "sh", commit, tree)
	api := loadAPI(t, tree)
	lines := slices.Concat(api.names, api.internalTypes, api.findingIDs, commandLine(t, build(t, tree)))
	slices.Sort(lines)
	must(t, os.WriteFile(filepath.Join("testdata", commit+".txt"), []byte(strings.Join(slices.Compact(lines), "\n")+"\n"), 0o644))
}

func TestReleasesKeepWorking(t *testing.T) {
	if *record != "" {
		recordRelease(t, *record)
	}
	api := loadAPI(t, root)
	offered := slices.Concat(api.names, api.publicTypes, api.findingIDs, commandLine(t, build(t, root)))
	slices.Sort(offered)
	releases, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(releases) == 0 {
		t.Fatalf("no release is listed: %v", err)
	}
	for _, path := range releases {
		content, err := os.ReadFile(path)
		must(t, err)
		for promise := range strings.Lines(string(content)) {
			if _, kept := slices.BinarySearch(offered, strings.TrimSpace(promise)); !kept {
				t.Errorf("%s offered this, and it is gone: %s", path, promise)
			}
		}
	}
}

func TestPublicTypesAreDeclaredInPublicPackages(t *testing.T) {
	api := loadAPI(t, root)
	for _, line := range append(api.internalAliases, api.internalTypes...) {
		t.Errorf("go doc cannot show this, as it is in an internal package: %s", line)
	}
}

func TestEveryRefusalCodeIsDocumented(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(root, "docs", "commands.md"))
	must(t, err)
	_, table, _ := strings.Cut(string(page), "### Refusal codes")
	codes := regexp.MustCompile(`go refusal\.\w+ Code = "(.*)"`).FindAllStringSubmatch(strings.Join(loadAPI(t, root).names, "\n"), -1)
	if len(codes) == 0 {
		t.Fatal("no code was found")
	}
	for _, code := range codes {
		if !strings.Contains(table, "`"+code[1]+"`") {
			t.Errorf("docs/commands.md lacks %s", code[1])
		}
	}
}
