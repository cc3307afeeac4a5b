package promises

import (
	"go/constant"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"strings"
	"testing"
)

const module = "github.com/etcdmend/etcdmend"

// api is the module's packages, as the compiler sees them.
type api []*types.Package

func loadAPI(t *testing.T) (packages api) {
	exportFiles := map[string]string{}
	var own []string
	for line := range strings.Lines(run(t, root, "go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}", ".", "./fixtures/...")) {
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
	for _, path := range own {
		pkg, err := loader.Import(path)
		must(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

func isInternal(pkg *types.Package) bool {
	return strings.HasPrefix(pkg.Path(), module+"/internal/")
}

// public returns the exported objects that another module can name.
func (a api) public() (objects []types.Object) {
	for _, pkg := range a {
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) && !isInternal(pkg) {
				objects = append(objects, pkg.Scope().Lookup(name))
			}
		}
	}
	return objects
}

// membersOf returns the exported fields and methods of a type.
func membersOf(object types.Object) (members []types.Object) {
	if _, isType := object.(*types.TypeName); !isType {
		return nil
	}
	if fields, isStruct := object.Type().Underlying().(*types.Struct); isStruct {
		for field := range fields.Fields() {
			if field.Exported() {
				members = append(members, field)
			}
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if method.Obj().Exported() {
			members = append(members, method.Obj())
		}
	}
	return members
}

// valuesOf returns the string constants of a type such as "verify.ID", from every package.
func (a api) valuesOf(typeName string) (values []string) {
	for _, pkg := range a {
		for _, name := range pkg.Scope().Names() {
			c, isConstant := pkg.Scope().Lookup(name).(*types.Const)
			if isConstant && c.Type().String() == module+"/"+typeName {
				values = append(values, constant.StringVal(c.Val()))
			}
		}
	}
	return values
}

// go doc cannot show a type of an internal package, and another module cannot name it.
func TestPublicNamesUseNoInternalType(t *testing.T) {
	for _, object := range loadAPI(t).public() {
		for _, part := range append(membersOf(object), object) {
			if typ := types.Unalias(part.Type()).String(); hasInternalType(typ) {
				t.Errorf("%s.%s: %s has the type %s", object.Pkg().Name(), object.Name(), part.Name(), typ)
			}
		}
	}
}

// hasInternalType lets release.Version pass, which is only another name of the public version.Version.
func hasInternalType(typ string) bool {
	return strings.Contains(strings.ReplaceAll(typ, module+"/internal/release.Version", ""), module+"/internal/")
}
