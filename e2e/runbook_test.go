package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
)

// runbook returns the etcdmend commands under a heading of the manual, as arguments.
// replacements are pairs of the manual's text and what stands for it in the test.
func runbook(t *testing.T, page, heading string, replacements ...string) (commands [][]string) {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("..", "docs", page))
	must(t, err)
	_, section, _ := strings.Cut(string(content), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for line := range strings.Lines(strings.ReplaceAll(section, "\\\n", "")) {
		line, isCommand := strings.CutPrefix(strings.TrimSpace(line), "etcdmend ")
		if !isCommand {
			continue
		}
		line, _, _ = strings.Cut(line, " # ")
		line, _, _ = strings.Cut(line, " | ")
		words, err := shellquote.Split(strings.NewReplacer(replacements...).Replace(line))
		must(t, err)
		commands = append(commands, words)
	}
	if len(commands) == 0 {
		t.Fatalf("%s has no command under %q", page, heading)
	}
	return commands
}
