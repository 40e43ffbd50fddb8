package kernelgen

import (
	"cmp"
	"fmt"
	"go/ast"
	gobuild "go/build"
	"go/parser"
	"go/token"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// folder is what the Go files beside the output declare.
type folder struct {
	pkg      string
	declared map[string]neighbor // by each name of the package's scope
}

type neighbor struct {
	path      string
	generated bool // by cugo gen
}

// readFolder finds the output's package, unless pkg names it, and the names that are taken there.
func readFolder(output, pkg string) (*folder, error) {
	dir := filepath.Dir(output)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("the output's folder: %w", err)
	}
	f := &folder{pkg: pkg, declared: map[string]neighbor{}}
	for _, entry := range entries {
		name := entry.Name()
		if built, _ := gobuild.Default.MatchFile(dir, name); !built || filepath.Ext(name) != ".go" || name == filepath.Base(output) {
			continue
		}
		// A file that is being edited still gives what comes before its first mistake.
		path := filepath.Join(dir, name)
		file, _ := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments|parser.SkipObjectResolution)
		if file == nil {
			continue
		}
		own, isTest := file.Name.Name, strings.HasSuffix(name, "_test.go")
		if f.pkg == "" && isTest {
			f.pkg = strings.TrimSuffix(own, "_test")
		}
		if f.pkg = cmp.Or(f.pkg, own); own != f.pkg {
			continue
		}
		generated := len(file.Comments) > 0 && strings.HasPrefix(file.Comments[0].List[0].Text, generatedMark)
		for _, name := range declarations(file) {
			f.declared[name] = neighbor{path, generated}
		}
	}
	if f.pkg == "" {
		if dir, err = filepath.Abs(dir); err != nil {
			return nil, err
		}
		if f.pkg = strings.ToLower(strings.NewReplacer("-", "", ".", "", " ", "").Replace(filepath.Base(dir))); !isPackageName(f.pkg) {
			return nil, fmt.Errorf("the folder %s has no Go file, and its name is no package's; give --package", dir)
		}
	}
	return f, nil
}

// declarations returns the names that a file declares in its package's scope.
func declarations(file *ast.File) (names []string) {
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if decl.Recv == nil {
				names = append(names, decl.Name.Name)
			}
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					names = append(names, spec.Name.Name)
				case *ast.ValueSpec:
					for _, name := range spec.Names {
						names = append(names, name.Name)
					}
				}
			}
		}
	}
	return names
}

// refuseTaken fails if the output would not compile beside the other files, since one of them has a name of its.
func (f *folder) refuseTaken(code []byte) error {
	file, err := parser.ParseFile(token.NewFileSet(), "", code, parser.SkipObjectResolution)
	if err != nil {
		return err
	}
	for _, name := range declarations(file) {
		other, taken := f.declared[name]
		if other.generated {
			return fmt.Errorf("%s declares %s already; remove that file, and list the sources in one command, as in "+
				"\"cugo gen -o kernels_cu.go a.cu b.cu\", or keep them apart with --prefix for types and --name for the rest", other.path, name)
		}
		if taken {
			return fmt.Errorf("%s declares %s already; rename it there, or change the generated name with --prefix for a type and --name for the rest", other.path, name)
		}
	}
	for _, spec := range file.Imports {
		name := path.Base(strings.Trim(spec.Path.Value, `"`))
		if other, taken := f.declared[name]; taken {
			return fmt.Errorf("%s declares %s, which is a package that the output imports; rename it there", other.path, name)
		}
	}
	return nil
}
