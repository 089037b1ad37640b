package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestReleasedGoAPI(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}", module+"pkg/...")
	list.Env = append(os.Environ(), "CGO_ENABLED=0") // as for a release, whose compiled packages it shares
	out, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	for line := range strings.Lines(string(out)) {
		path, compiled, _ := strings.Cut(strings.TrimSpace(line), " ")
		if isInternal(path) {
			continue
		}
		open := func(string) (io.ReadCloser, error) { return os.Open(compiled) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(path)
		if err != nil {
			t.Fatal(err)
		}
		api := apiListing{t: t, pkg: pkg}
		for _, name := range pkg.Scope().Names() {
			if isStable(pkg, name) {
				api.addObject(pkg.Scope().Lookup(name))
			}
		}
		expectReleased(t, "pkg-"+pkg.Name(), api.lines)
	}
}

// isStable leaves out the part of pkg/maps that its doc comment calls low-level.
func isStable(pkg *types.Package, name string) bool {
	if pkg.Path() == module+"pkg/maps" {
		return slices.Contains([]string{"Check", "Layout", "Listeners", "Pinned"}, name)
	}
	return token.IsExported(name)
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// apiListing has a line for each exported name, field and method of a package.
type apiListing struct {
	t     *testing.T
	pkg   *types.Package
	lines []string
}

func (a *apiListing) addObject(object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		a.add("const "+o.Name()+" ", o.Type(), " = "+o.Val().ExactString())
	case *types.Var:
		a.add("var "+o.Name()+" ", o.Type(), "")
	case *types.Func:
		a.add("func "+o.Name()+" ", o.Type(), "")
	case *types.TypeName:
		if o.IsAlias() {
			a.add("type "+o.Name()+" = ", types.Unalias(o.Type()), "")
		} else {
			a.addType(o.Name(), o.Type())
		}
	}
}

func (a *apiListing) addType(name string, typ types.Type) {
	if fields, ok := typ.Underlying().(*types.Struct); ok {
		a.lines = append(a.lines, "type "+name+" struct")
		a.addFields(name, fields)
	} else {
		a.add("type "+name+" ", typ.Underlying(), "")
	}
	onValue := types.NewMethodSet(typ)
	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		o, receiver := method.Obj(), name
		if onValue.Lookup(o.Pkg(), o.Name()) == nil {
			receiver = "*" + name
		}
		if o.Exported() {
			a.add(fmt.Sprintf("method (%s).%s ", receiver, o.Name()), o.Type(), "")
		}
	}
}

// addFields includes those that an unexported embedded struct promotes.
func (a *apiListing) addFields(owner string, fields *types.Struct) {
	for field := range fields.Fields() {
		if field.Exported() {
			a.add("field "+owner+"."+field.Name()+" ", field.Type(), "")
		} else if inner, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			a.addFields(owner, inner)
		}
	}
}

func (a *apiListing) add(before string, typ types.Type, after string) {
	if s, ok := typ.(*types.Signature); ok && s.TypeParams() == nil {
		typ = types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	}
	text := types.TypeString(typ, func(from *types.Package) string {
		if isInternal(from.Path()) {
			a.t.Errorf("%s: %suses a type of %s, which callers cannot import; declare one in the package", a.pkg.Name(), before, from.Path())
		}
		if from == a.pkg {
			return ""
		}
		return strings.TrimPrefix(from.Path(), module)
	})
	a.lines = append(a.lines, before+text+after)
}

// unnamed drops the names of parameters, on which no caller can rely.
func unnamed(params *types.Tuple) *types.Tuple {
	var bare []*types.Var
	for param := range params.Variables() {
		bare = append(bare, types.NewParam(token.NoPos, nil, "", param.Type()))
	}
	return types.NewTuple(bare...)
}
