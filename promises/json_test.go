package promises

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// unsampled are the fields and values that take a server, or files that the samples lack.
// For these it is enough that the product's source still spells them.
var unsampled = strings.Fields(`time_span other_patches rehearsal outcome start overwritten uncommitted committed
	db doubt range_delete lease_revoke user time_earliest time_latest key_base64 bump diff lossy v2_export alarmed
	obstacle stored_as count expired_changes terminating restart stops rewrites token_fits`)

// printed has the field names and the string values in the output of each sample.
type printed map[string][]string

func wordsOf(value any) (words []string) {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			words = append(append(words, name), wordsOf(field)...)
		}
	case []any:
		for _, element := range value {
			words = append(words, wordsOf(element)...)
		}
	case string:
		words = append(words, value)
	}
	return words
}

func runSamples(t *testing.T) printed {
	dir, program, output := sampleFiles(t), build(t, root), printed{}
	for _, sample := range samples {
		exit, values := runJSON(t, dir, program, strings.Fields(sample.line)...)
		if exit != sample.exit {
			t.Errorf("%s exits %d, and not %d", sample.line, exit, sample.exit)
		}
		output[sample.line] = append(output[sample.line], wordsOf(values)...)
	}
	return output
}

// has reports whether one of some commands printed a word. With no command named, any will do.
func (p printed) has(commands []string, word string) bool {
	for line, words := range p {
		isNamed := slices.ContainsFunc(commands, func(command string) bool { return strings.HasPrefix(line, command+" ") })
		if (isNamed || len(commands) == 0) && slices.Contains(words, word) {
			return true
		}
	}
	return false
}

var (
	jsonWord = regexp.MustCompile(`^[a-z][a-z0-9_-]*$`)
	// otherCommand is a mention of one, as in "(as `verify`)".
	otherCommand = regexp.MustCompile("`(inspect|verify|recover|report)`")
	// spelledWord is a string literal, or the name in a struct tag.
	spelledWord = regexp.MustCompile(`"([a-z][a-z0-9_-]*)[",]`)
	comparison  = regexp.MustCompile(`\(as [^)]*\)`)
)

func TestShownExitCodesAndJSONFieldsExist(t *testing.T) {
	d, output, spelled := openDocs(t), runSamples(t), wordsInSource(t)
	shown := 0
	require := func(commands, words []string) {
		for _, word := range words {
			if !jsonWord.MatchString(word) {
				continue
			}
			shown++
			isOnlySpelled := slices.Contains(unsampled, word) && spelled[word]
			if !output.has(commands, word) && !isOnlySpelled {
				t.Errorf("the docs show %s in the JSON of %q. It is gone, or needs a sample", word, commands)
			}
		}
	}
	for line := range strings.Lines(d.section("docs/commands.md", "JSON")) {
		commands, fields := cutRow(line)
		fields = otherCommand.ReplaceAllString(comparison.ReplaceAllString(fields, ""), "")
		require(spansIn(commands), spansIn(fields))
	}
	reportFormat := otherCommand.ReplaceAllString(d.section("docs/cluster.md", "The report format"), "")
	require([]string{"inspect"}, firstCellSpansIn(reportFormat))
	requireAtLeast(t, 200, shown, "fields and values")
}

func wordsInSource(t *testing.T) map[string]bool {
	words, tree := map[string]bool{}, os.DirFS(root)
	must(t, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{".git", "bench", "e2e", "fixtures", "internal/testutil"}, path) && entry.IsDir() {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(tree, path)
		for _, word := range captures(spelledWord, string(source)) {
			words[word] = true
		}
		return err
	}))
	return words
}
