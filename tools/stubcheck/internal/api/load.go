package api

import (
	"errors"
	"fmt"
	"go/ast"
	"go/doc"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/tools/go/packages"

	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
)

// notAPI lists the top-level directories whose packages are not for users.
var notAPI = []string{"bench", "cmd", "examples", "testsuite"}

// Load reads the public packages of the module in root.
//
// Types come from the compiler's export data and text from the source as
// written, so cgo's rewritten files never show.
func Load(root string) (*Module, error) {
	root, err := filepath.Abs(root)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if err != nil {
		return nil, err
	}
	gomod, err := os.ReadFile(filepath.Join(root, "go.mod"))
	if err != nil {
		return nil, fmt.Errorf("%w; run from the repository root", err)
	}
	m := &Module{Root: root, Path: modfile.ModulePath(gomod), fset: token.NewFileSet(), exports: map[string]string{}}
	m.importer = importer.ForCompiler(m.fset, "gc", m.openExport)

	listed, err := m.list(packages.NeedFiles, "./...")
	if err != nil {
		return nil, err
	}
	listed = slices.DeleteFunc(listed, func(p *packages.Package) bool { return !m.isPublic(p) })
	slices.SortFunc(listed, func(a, b *packages.Package) int { return strings.Compare(a.PkgPath, b.PkgPath) })
	var paths []string
	for _, p := range listed {
		paths = append(paths, p.PkgPath)
	}
	if len(paths) > 0 {
		if err := m.compile(paths...); err != nil {
			return nil, fmt.Errorf("the public packages do not build: %w", err)
		}
	}
	for _, lp := range listed {
		p, err := m.read(lp)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", lp.PkgPath, err)
		}
		m.Packages = append(m.Packages, p)
	}
	return m, nil
}

func (m *Module) list(mode packages.LoadMode, patterns ...string) ([]*packages.Package, error) {
	// Without cgo the go command would silently leave out the files that need it.
	// Without the workspace the module is seen as its users see it.
	env := append(os.Environ(), "CGO_ENABLED=1", "GOWORK=off")
	pkgs, err := packages.Load(&packages.Config{Dir: m.Root, Env: env, Mode: packages.NeedName | mode}, patterns...)
	if err != nil || len(pkgs) > 0 {
		return pkgs, err
	}
	// packages.Load reports some failures of the go command as an empty list.
	cmd := exec.Command("go", append([]string{"list", "--"}, patterns...)...)
	cmd.Dir, cmd.Env = m.Root, env
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("go list: %w: %s", err, strings.TrimSpace(string(output)))
	}
	return nil, nil
}

func (m *Module) dirOf(importPath string) string {
	return path.Clean("./" + strings.TrimPrefix(importPath, m.Path))
}

func (m *Module) isPublic(p *packages.Package) bool {
	dir := m.dirOf(p.PkgPath)
	top, _, _ := strings.Cut(dir, "/")
	return p.Name != "main" && len(p.GoFiles) > 0 && !IsInternal(dir) && !slices.Contains(notAPI, top)
}

// compile builds packages, and notes the export data of them and their dependencies.
func (m *Module) compile(paths ...string) error {
	pkgs, err := m.list(packages.NeedExportFile|packages.NeedImports|packages.NeedDeps, paths...)
	if err != nil {
		return err
	}
	var errs []error
	for p := range packages.Postorder(pkgs) {
		for _, e := range p.Errors {
			errs = append(errs, errors.New(strings.TrimPrefix(e.Error(), "-: ")))
		}
		if p.ExportFile != "" {
			m.exports[p.PkgPath] = p.ExportFile
		}
	}
	return errors.Join(errs...)
}

func (m *Module) openExport(importPath string) (io.ReadCloser, error) {
	if m.exports[importPath] == "" {
		if err := m.compile(importPath); err != nil {
			return nil, err
		}
	}
	if m.exports[importPath] == "" {
		return nil, fmt.Errorf("%s is not an importable package", importPath)
	}
	return os.Open(m.exports[importPath])
}

// Import returns the types of any package that the module can import. It makes a Module a [types.Importer].
func (m *Module) Import(importPath string) (*types.Package, error) {
	return m.importer.Import(importPath)
}

// preferred settles names that several standard packages share, and adds the library's one dependency.
var preferred = map[string]string{
	"pprof":    "runtime/pprof",
	"rand":     "math/rand/v2",
	"scanner":  "text/scanner",
	"template": "text/template",
	"unix":     "golang.org/x/sys/unix",
}

// ImportPath returns the path that a package name means in a guide, or "".
func (m *Module) ImportPath(name string) (string, error) {
	if p := m.Package(name); p != nil {
		return p.Path, nil
	}
	if m.std == nil {
		pkgs, err := m.list(0, "std")
		if err != nil {
			return "", fmt.Errorf("list the standard library: %w", err)
		}
		m.std = map[string]string{}
		for _, p := range pkgs {
			old := m.std[p.Name]
			if !IsInternal(p.PkgPath) && !strings.HasPrefix(p.PkgPath, "vendor/") && (old == "" || len(p.PkgPath) < len(old)) {
				m.std[p.Name] = p.PkgPath
			}
		}
	}
	if p, ok := preferred[name]; ok {
		return p, nil
	}
	return m.std[name], nil
}

func (m *Module) read(lp *packages.Package) (*Package, error) {
	tpkg, err := m.Import(lp.PkgPath)
	if err != nil {
		return nil, err
	}
	p := &Package{
		Name: lp.Name, Path: lp.PkgPath, Dir: m.dirOf(lp.PkgPath), Types: tpkg,
		Symbols: map[string]*Symbol{}, Generated: map[string]bool{}, imports: map[string]string{},
	}
	names := slices.Sorted(slices.Values(lp.GoFiles))
	entries, err := os.ReadDir(filepath.Dir(names[0]))
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), "_test.go") {
			names = append(names, filepath.Join(filepath.Dir(names[0]), e.Name()))
		}
	}
	b := &builder{m: m, p: p, imports: map[*token.File]map[string]string{}}
	var files []*ast.File
	for i, name := range names {
		f, err := parser.ParseFile(m.fset, name, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		files = append(files, f)
		if i >= len(lp.GoFiles) {
			continue
		}
		p.Generated[m.pos(f.Package).File] = ast.IsGenerated(f)
		if i == 0 || f.Doc != nil {
			p.Pos = m.pos(f.Package)
		}
		if err := b.noteImports(f); err != nil {
			return nil, err
		}
	}
	dp, err := doc.NewFromFiles(m.fset, files, lp.PkgPath)
	if err != nil {
		return nil, err
	}
	return p, b.build(dp)
}

func (b *builder) noteImports(f *ast.File) error {
	byName := map[string]string{}
	for _, spec := range f.Imports {
		importPath, err := strconv.Unquote(spec.Path.Value)
		if err != nil {
			return err
		}
		if importPath == "C" {
			continue
		}
		dep, err := b.m.Import(importPath)
		if err != nil {
			return err
		}
		name := dep.Name()
		if spec.Name != nil {
			name = spec.Name.Name
		}
		byName[name], b.p.imports[name] = importPath, importPath
	}
	b.imports[b.m.fset.File(f.Package)] = byName
	return nil
}

func (m *Module) pos(p token.Pos) diag.Pos {
	at := m.fset.Position(p)
	if rel, err := filepath.Rel(m.Root, at.Filename); err == nil {
		at.Filename = rel
	}
	return diag.Pos{File: filepath.ToSlash(at.Filename), Line: at.Line}
}
