// Package kernelgen is "cugo gen": it turns CUDA C++ files into one Go file that embeds the code and has a typed
// method for each kernel. The types come from the DWARF of a cubin that NVRTC compiles with -G, and not from the text.
package kernelgen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cugo/cugo/internal/compiler"
	"github.com/cugo/cugo/internal/loader"
)

// Generate returns the Go file, and the warnings. The order of the sources does not matter. The other Go files
// of the folder give the package's name, and otherwise can only make it fail.
//
// It changes the process's folder to a source's while it compiles. Paths get into the code, as through
// assert, and the output must not depend on where the command is run.
func Generate(o Options) (code []byte, warnings string, err error) {
	if err := o.Validate(); err != nil {
		return nil, "", err
	}
	var builds []*build
	for _, source := range o.Sources {
		b, err := newBuild(source, o)
		if err != nil {
			return nil, "", err
		}
		builds = append(builds, b)
	}
	slices.SortFunc(builds, func(a, b *build) int { return cmp.Compare(a.out.Name, b.out.Name) })
	release, err := compiler.Version()
	if err != nil {
		return nil, "", err
	}
	others, err := readFolder(o.OutputPath(), o.Package)
	if err != nil {
		return nil, "", err
	}
	if warnings, err = compileAll(builds, o); err != nil {
		return nil, warnings, err
	}

	out := output{Compiler: "NVRTC " + loader.Release(release), Package: others.pkg}
	if out.Modules, out.Types, err = translateAll(builds, o.Prefix); err != nil {
		return nil, warnings, err
	}
	if code, err = out.render(); err == nil {
		err = others.refuseTaken(code)
	}
	return code, warnings, err
}

// compileAll runs the builds, and checks what only all of them together can tell.
func compileAll(builds []*build, o Options) (warnings string, err error) {
	var notes []string
	for _, b := range builds {
		if err := inFolder(b.dir, func() error { return b.run(o) }); err != nil {
			return "", err
		}
		notes = append(notes, b.warnings)
	}
	if err := refuseUnknownKernels(builds, o.Kernels); err != nil {
		return "", err
	}
	warnings = strings.Join(slices.DeleteFunc(append(notes, unusedTemplates(builds)...), func(note string) bool { return note == "" }), "\n")
	for _, b := range builds {
		if len(b.kernels) == 0 {
			return warnings, fmt.Errorf("%s has no kernel; a template needs its arguments, as in --kernel 'scale<float>'", b.path())
		}
	}
	return warnings, nil
}

// translateAll gives the Go form of each source, and the code of the types of them all. Where two sources
// have different types of one name, a second pass starts the name of each with that of its source.
func translateAll(builds []*build, prefix string) (modules []module, types []string, err error) {
	var contested []string
	for range 2 {
		t := &translator{prefix: prefix, contested: contested, names: scope{}, forms: map[*node]form{}}
		for _, b := range builds {
			for _, name := range ownNames(b.out.Name) {
				t.names.claim(name)
			}
		}
		modules, types = nil, nil
		for _, b := range builds {
			t.module = b.out.Name
			if b.out.Kernels, err = t.translateKernels(b.kernels, b.chosen); err != nil {
				return nil, nil, err
			}
			modules = append(modules, b.out)
		}
		for _, d := range t.declarations {
			types = append(types, d.code)
		}
		if contested = t.contestedNames(); contested == nil {
			break
		}
	}
	return modules, types, nil
}
