package promises

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// names returns each public name in full, such as "wal.Log" and "wal.Log.TailFrom".
func (a api) names() (names []string) {
	for _, object := range a.public() {
		name := object.Pkg().Name() + "." + object.Name()
		names = append(names, name)
		for _, member := range membersOf(object) {
			names = append(names, name+"."+member.Name())
		}
	}
	return names
}

var (
	importedPackage = regexp.MustCompile(`"` + module + `/(?:\w+/)*(\w+)"`)
	qualifiedName   = regexp.MustCompile(`\b([a-z]+(?:\.[A-Z]\w*)+)`)
	bareName        = regexp.MustCompile(`^[A-Z]\w*(\.[A-Z]\w*)?$`)
)

// libraryNamesIn returns the Go names in the library's page. In a table's row, a name without a
// package is of the last one named. In prose it may be of any, and begins with a dot.
func libraryNamesIn(page string) (names []string) {
	for line := range strings.Lines(fencedBlock.ReplaceAllString(page, "")) {
		pkg := ""
		for _, span := range spansIn(line) {
			if bareName.MatchString(span) {
				names = append(names, pkg+"."+span)
			}
			if qualified := qualifiedName.FindString(span); qualified != "" && strings.HasPrefix(line, "|") {
				pkg, _, _ = strings.Cut(qualified, ".")
			}
		}
	}
	code := strings.Join(slices.Concat(spansIn(page), blockLinesIn(page)), "\n")
	isOfNoPackageOfOurs := func(name string) bool {
		qualifier, _, _ := strings.Cut(name, ".")
		return slices.Contains([]string{"errors", "handled", "member"}, qualifier)
	}
	return append(names, slices.DeleteFunc(captures(qualifiedName, code), isOfNoPackageOfOurs)...)
}

// exampleNamesIn returns what an example takes from our packages. The compiler checks its fields and methods.
func exampleNamesIn(source string) []string {
	imported := captures(importedPackage, source)
	return slices.DeleteFunc(captures(qualifiedName, source), func(name string) bool {
		qualifier, _, _ := strings.Cut(name, ".")
		return !slices.Contains(imported, qualifier)
	})
}

func TestShownGoNamesExist(t *testing.T) {
	d, offered := openDocs(t), loadAPI(t).names()
	shown := map[string][]string{"docs/library.md": libraryNamesIn(d.read("docs/library.md"))}
	requireAtLeast(t, 30, len(shown["docs/library.md"]), "Go names")
	examples := d.glob("*/example_test.go")
	requireAtLeast(t, 9, len(examples), "files of examples")
	for _, file := range examples {
		shown[file] = exampleNamesIn(d.read(file))
	}
	for file, names := range shown {
		for _, name := range names {
			if !slices.ContainsFunc(offered, func(full string) bool { return strings.HasSuffix(full, name) }) {
				t.Errorf("%s shows %s, which is gone", file, name)
			}
		}
	}
}

func TestShownIDsExist(t *testing.T) {
	d, packages := openDocs(t), loadAPI(t)
	for typeName, shown := range map[string][]string{
		"verify.ID":    firstCellSpansIn(d.read("docs/findings.md")),
		"refusal.Code": firstCellSpansIn(d.section("docs/commands.md", "Refusal codes")),
	} {
		requireAtLeast(t, 30, len(shown), "values of "+typeName)
		offered := packages.valuesOf(typeName)
		for _, id := range shown {
			if !slices.Contains(offered, id) {
				t.Errorf("the docs show the %s %s, which is gone", typeName, id)
			}
		}
	}
}

func TestEveryRefusalCodeIsDocumented(t *testing.T) {
	shown := firstCellSpansIn(openDocs(t).section("docs/commands.md", "Refusal codes"))
	for _, code := range loadAPI(t).valuesOf("refusal.Code") {
		if !slices.Contains(shown, code) {
			t.Errorf("docs/commands.md lacks %s", code)
		}
	}
}
