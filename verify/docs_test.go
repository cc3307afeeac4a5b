package verify_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/fixtures/damage"
)

var findingRow = regexp.MustCompile("(?m)^\\| `([^`]+)` \\|[^|]+\\|(.*)\\|$")

// documented returns what docs/findings.md has etcd say, by finding.
func documented(t *testing.T) map[string]string {
	t.Helper()
	page, err := os.ReadFile("../docs/findings.md")
	if err != nil {
		t.Fatal(err)
	}
	says := map[string]string{}
	for _, row := range findingRow.FindAllStringSubmatch(string(page), -1) {
		if _, twice := says[row[1]]; twice {
			t.Errorf("%s is listed twice", row[1])
		}
		says[row[1]] = row[2]
	}
	return says
}

// declared returns the constants of type ID in every ids.go of the module.
func declared(t *testing.T) (ids []string) {
	t.Helper()
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != ".." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.Name() != "ids.go":
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok || spec.Type == nil || strings.TrimPrefix(types.ExprString(spec.Type), "verify.") != "ID" {
				continue
			}
			for _, value := range spec.Values {
				id, err := strconv.Unquote(types.ExprString(value))
				if err != nil {
					t.Errorf("%s: %s is not a plain string", path, types.ExprString(value))
				}
				ids = append(ids, id)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return ids
}

func TestDocsListEveryFinding(t *testing.T) {
	inCode := slices.Sorted(slices.Values(declared(t)))
	if diff := cmp.Diff(inCode, slices.Sorted(maps.Keys(documented(t)))); diff != "" || len(inCode) == 0 {
		t.Errorf("docs/findings.md is out of step (-code +docs):\n%s", diff)
	}
}

func TestDocsQuoteWhatEtcdSays(t *testing.T) {
	says, number := documented(t), regexp.MustCompile(`\b\d+\b`)
	quotes := 0
	for _, c := range damage.Cases() {
		for _, minor := range damage.Minors {
			_, want := c.Make(t, minor)
			row, listed := says[string(want.ID)]
			if !listed {
				t.Errorf("%s has no row", want.ID)
			}
			if want.EtcdSays == "" { // every row would contain it
				continue
			}
			quotes++
			if quote := number.ReplaceAllString(want.EtcdSays, "N"); !strings.Contains(row, quote) {
				t.Errorf("the row of %s lacks %q, which %s says on %q", want.ID, quote, minor, c.Name)
			}
		}
	}
	if quotes == 0 {
		t.Error("no case quotes etcd")
	}
}
