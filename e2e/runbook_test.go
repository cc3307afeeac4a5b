package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
)

// manualSection returns the text under a heading of the manual. It joins the lines that end in a backslash.
func manualSection(t *testing.T, page, heading string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("..", "docs", page))
	must(t, err)
	_, section, _ := strings.Cut(string(content), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	return strings.ReplaceAll(section, "\\\n", "")
}

func wordsOfLine(t *testing.T, line string) []string {
	t.Helper()
	words, err := shellquote.Split(line)
	must(t, err)
	return words
}

// runbook returns the etcdmend commands under a heading of the manual, as arguments.
// replacements are pairs of the manual's text and what stands for it in the test.
func runbook(t *testing.T, page, heading string, replacements ...string) (commands [][]string) {
	t.Helper()
	for line := range strings.Lines(manualSection(t, page, heading)) {
		line, isCommand := strings.CutPrefix(strings.TrimSpace(line), "etcdmend ")
		if !isCommand {
			continue
		}
		line, _, _ = strings.Cut(line, " # ")
		line, _, _ = strings.Cut(line, " | ")
		commands = append(commands, wordsOfLine(t, strings.NewReplacer(replacements...).Replace(line)))
	}
	if len(commands) == 0 {
		t.Fatalf("%s has no command under %q", page, heading)
	}
	return commands
}
