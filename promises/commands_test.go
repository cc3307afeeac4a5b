package promises

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// commands has the flags of each command, such as "db keys". The program itself is "".
type commands map[string][]string

var (
	helpCommand = regexp.MustCompile(`(?m)^   ([a-z]+)  `)
	helpFlags   = regexp.MustCompile(`(?m)^   (-.*?)  `)
	flagName    = regexp.MustCompile(`(?:^|[\s\[|])(--?[a-z][\w-]*)`)
	// invocation stops where the shell or the prose takes over.
	invocation = regexp.MustCompile("(?:^|[\\s/`])etcdmend +([a-z].*?)(?: [|>&#]|[;`)]|$)")
	// listedFlag opens an item of a list, or the row of a table in an earlier release.
	listedFlag = regexp.MustCompile("(?m)^[-|] `([^`]+)`")
	quotedWord = regexp.MustCompile(`'[^']*'|"[^"]*"`)
)

func (c commands) addFromHelp(t *testing.T, program, command string) {
	help := run(t, ".", strings.Fields(program+" "+command+" --help")...)
	help, options, _ := strings.Cut(help, "OPTIONS:")
	c[command] = captures(flagName, strings.Join(captures(helpFlags, options), " "))
	_, listed, _ := strings.Cut(help, "COMMANDS:")
	for _, name := range captures(helpCommand, listed) {
		c.addFromHelp(t, program, strings.TrimSpace(command+" "+name))
	}
}

var commandWord = regexp.MustCompile(`^[a-z]+$`)

// commandOf returns the command that a line begins with, which may be one that does not exist.
func (c commands) commandOf(line string) (command string) {
	for word := range strings.FieldsSeq(line) {
		if !commandWord.MatchString(word) || !c.hasSubcommands(command) {
			break
		}
		command = strings.TrimSpace(command + " " + word)
	}
	return command
}

func (c commands) hasSubcommands(command string) bool {
	isBelow := func(other string) bool { return strings.HasPrefix(other, command+" ") }
	return command == "" || slices.ContainsFunc(slices.Collect(maps.Keys(c)), isBelow)
}

// linesIn returns a page's command lines, without the program's name.
func (c commands) linesIn(page string) (lines []string) {
	for _, code := range slices.Concat(blockLinesIn(page), spansIn(page)) {
		lines = append(lines, captures(invocation, strings.ReplaceAll(code, "\n", " "))...)
	}
	// Prose leaves that name out, as in `repair --from`.
	for _, span := range spansIn(page) {
		command := c.commandOf(span)
		if _, exists := c[command]; exists && command != "" && strings.HasPrefix(span, command+" -") {
			lines = append(lines, span)
		}
	}
	return lines
}

func TestShownCommandsAndFlagsExist(t *testing.T) {
	d, offered := openDocs(t), commands{}
	offered.addFromHelp(t, build(t, root), "")
	shown := 0
	for _, name := range append(d.glob("docs/*.md"), "README.md") {
		for _, line := range offered.linesIn(d.read(name)) {
			shown++
			flags, exists := offered[offered.commandOf(line)]
			if !exists {
				t.Errorf("%s shows a command that is gone: %s", name, line)
				continue
			}
			for _, flag := range captures(flagName, quotedWord.ReplaceAllString(line, "")) {
				if !slices.Contains(flags, flag) {
					t.Errorf("%s shows %s, which is gone: %s", name, flag, line)
				}
			}
		}
	}
	requireAtLeast(t, 100, shown, "command lines")
	offered.requireListedFlags(t, d.read("docs/flags.md"))
}

// requireListedFlags holds a flag against the command that it is listed under. Under another heading, any command may have it.
func (c commands) requireListedFlags(t *testing.T, page string) {
	ofAnyCommand := slices.Concat(slices.Collect(maps.Values(c))...)
	shown := 0
	for section := range strings.SplitSeq(page, "\n#") {
		heading, body, _ := strings.Cut(strings.TrimLeft(section, "# "), "\n")
		flags, isCommand := c[heading]
		if !isCommand {
			flags = ofAnyCommand
		}
		for _, flag := range captures(flagName, strings.Join(captures(listedFlag, body), " ")) {
			shown++
			if !slices.Contains(flags, flag) {
				t.Errorf("docs/flags.md lists %s under %q, and it is gone", flag, heading)
			}
		}
	}
	requireAtLeast(t, 80, shown, "flags")
}
