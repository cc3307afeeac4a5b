package promises

import (
	"flag"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

var release = flag.String("release", "", "take the docs and examples of this `commit`, in place of the tree's")

// docs are the files that make the promises.
type docs struct {
	t     *testing.T
	files fs.FS
}

func openDocs(t *testing.T) docs {
	if *release == "" {
		return docs{t, os.DirFS(root)}
	}
	tree := t.TempDir()
	run(t, root, "sh", "-c", `git archive "$1" | tar -x -C "$2"`, "sh", *release, tree)
	return docs{t, os.DirFS(tree)}
}

func (d docs) read(name string) string {
	content, err := fs.ReadFile(d.files, name)
	must(d.t, err)
	return string(content)
}

func (d docs) glob(pattern string) []string {
	names, err := fs.Glob(d.files, pattern)
	must(d.t, err)
	return names
}

// section returns the text from a heading to the next one of any level.
func (d docs) section(name, heading string) string {
	_, rest, found := strings.Cut(d.read(name), "# "+heading+"\n")
	if !found {
		d.t.Fatalf("%s has no section %q", name, heading)
	}
	text, _, _ := strings.Cut(rest, "\n#")
	return text
}

var (
	fencedBlock = regexp.MustCompile("(?ms)^ *```\\w*\n(.*?)^ *```")
	inlineCode  = regexp.MustCompile("`([^`]+)`")
)

func captures(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// spansIn returns what Markdown has between single backticks.
func spansIn(text string) []string {
	return captures(inlineCode, fencedBlock.ReplaceAllString(text, ""))
}

// blockLinesIn returns the lines of the code blocks. It joins those that end in a backslash.
func blockLinesIn(text string) []string {
	code := strings.Join(captures(fencedBlock, text), "")
	return strings.Split(strings.ReplaceAll(code, "\\\n", " "), "\n")
}

// cutRow splits a table's row after its first cell. Any other line is all rest.
func cutRow(line string) (first, rest string) {
	row, isRow := strings.CutPrefix(line, "| ")
	if !isRow {
		return "", line
	}
	first, rest, _ = strings.Cut(row, " | ")
	return first, rest
}

// firstCellSpansIn returns the names that the rows of tables are about.
func firstCellSpansIn(text string) (spans []string) {
	for line := range strings.Lines(text) {
		first, _ := cutRow(line)
		spans = append(spans, spansIn(first)...)
	}
	return spans
}

// requireAtLeast keeps a test from passing because a page was laid out anew, and nothing in it was found.
func requireAtLeast(t *testing.T, floor, found int, what string) {
	t.Helper()
	t.Logf("the docs show %d %s", found, what)
	if found < floor {
		t.Errorf("that is fewer than %d, so this test no longer reads them all", floor)
	}
}
