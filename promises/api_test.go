package promises

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/etcdmend/etcdmend"

// api is what a program in another module can use. A type of this module is written
// without its package, so that it may move.
type api struct {
	// names are the exported names, and the fields and methods of the types among them.
	names []string
	// These have the fields and methods of each type that can be reached from a name.
	publicTypes, internalTypes []string
	// internalAliases are the names that stand for an internal type.
	internalAliases []string
	findingIDs      []string

	seen map[*types.Named]bool
}

func loadAPI(t *testing.T, tree string) *api {
	exportFiles := map[string]string{}
	var own []string
	for line := range strings.Lines(run(t, tree, "go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}", "./...")) {
		fields := strings.Fields(line)
		if len(fields) < 3 || fields[1] == "main" {
			continue
		}
		exportFiles[fields[0]] = fields[2]
		if strings.HasPrefix(fields[0], module) {
			own = append(own, fields[0])
		}
	}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exportFiles[path]) })
	a := &api{seen: map[*types.Named]bool{}}
	for _, path := range own {
		pkg, err := loader.Import(path)
		must(t, err)
		for _, name := range pkg.Scope().Names() {
			a.add(pkg.Scope().Lookup(name))
		}
	}
	return a
}

func isInternal(pkg *types.Package) bool { return strings.Contains(pkg.Path(), "/internal/") }

func (a *api) add(object types.Object) {
	constant, isConstant := object.(*types.Const)
	if isConstant && object.Type().String() == module+"/verify.ID" {
		a.findingIDs = append(a.findingIDs, "finding "+constant.Val().ExactString())
	}
	if !object.Exported() || isInternal(object.Pkg()) {
		return
	}
	label := "go " + strings.TrimPrefix(object.Pkg().Path(), module+"/") + "." + object.Name()
	if _, isType := object.(*types.TypeName); isType {
		a.names = append(a.names, a.members(label, object.Type())...)
		if named, ok := types.Unalias(object.Type()).(*types.Named); ok && isInternal(named.Obj().Pkg()) {
			a.internalAliases = append(a.internalAliases, label)
		}
		return
	}
	line := label + " " + a.describe(object.Type())
	if isConstant {
		line += " = " + constant.Val().ExactString()
	}
	a.names = append(a.names, line)
}

// members lists a type, and each field and method that it has or embeds.
func (a *api) members(label string, typ types.Type) []string {
	lines := []string{label}
	fields, isStruct := typ.Underlying().(*types.Struct)
	if isStruct {
		lines = append(lines, a.fields(label, fields)...)
	} else {
		lines[0] += " " + a.describe(typ.Underlying())
	}
	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, label+"."+method.Obj().Name()+" "+a.describe(method.Type()))
		}
	}
	return lines
}

func (a *api) fields(label string, fields *types.Struct) (lines []string) {
	for field := range fields.Fields() {
		if field.Exported() {
			lines = append(lines, label+"."+field.Name()+" "+a.describe(field.Type()))
		}
		inner := field.Type()
		if pointer, ok := inner.(*types.Pointer); ok {
			inner = pointer.Elem()
		}
		if embedded, ok := inner.Underlying().(*types.Struct); ok && field.Embedded() {
			lines = append(lines, a.fields(label, embedded)...)
		}
	}
	return lines
}

// parameterName matches what a caller cannot see.
var parameterName = regexp.MustCompile(`(\(|, )[a-z_]\w* `)

func (a *api) describe(typ types.Type) string {
	a.reach(typ)
	text := types.TypeString(typ, func(pkg *types.Package) string {
		if strings.HasPrefix(pkg.Path(), module) {
			return ""
		}
		return pkg.Name()
	})
	text = parameterName.ReplaceAllString(text, "$1")
	return regexp.MustCompile(`\) \(([^,()]+)\)$`).ReplaceAllString(text, ") $1")
}

// reach lists the types of this module that typ is made of.
func (a *api) reach(typ types.Type) {
	switch typ := types.Unalias(typ).(type) {
	case *types.Named:
		for argument := range typ.TypeArgs().Types() {
			a.reach(argument)
		}
		pkg := typ.Obj().Pkg()
		if pkg == nil || !strings.HasPrefix(pkg.Path(), module) || a.seen[typ] {
			return
		}
		a.seen[typ] = true
		lines := a.members("type "+typ.Obj().Name(), typ)
		if isInternal(pkg) {
			a.internalTypes = append(a.internalTypes, lines...)
		} else {
			a.publicTypes = append(a.publicTypes, lines...)
		}
	case *types.Map:
		a.reach(typ.Key())
		a.reach(typ.Elem())
	case *types.Signature:
		a.reach(typ.Params())
		a.reach(typ.Results())
	case *types.Tuple:
		for variable := range typ.Variables() {
			a.reach(variable.Type())
		}
	case interface{ Elem() types.Type }:
		a.reach(typ.Elem())
	}
}
