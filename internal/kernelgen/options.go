package kernelgen

import (
	"cmp"
	"errors"
	"fmt"
	"go/token"
	"path/filepath"
	"regexp"
	"strings"
)

// Options are the command line of "cugo gen". All but Sources may be empty.
type Options struct {
	Sources []string // the paths of the .cu files
	Output  string   // the path of the Go file, which several sources need
	Package string
	Name    string // what follows "Load" in the name of the function that loads the kernels
	Prefix  string // for the names of structs and enums

	Kernels     []string // each a C++ expression for a kernel, after an optional "GoName="
	IncludeDirs []string
	Defines     []string
	Archs       []string
	Flags       []string // for NVRTC
}

// stem is a source's name without its folder and extension.
func stem(source string) string {
	return strings.TrimSuffix(filepath.Base(source), filepath.Ext(source))
}

// moduleName is what follows "Load" for a source. In a file's name a hyphen or a star only parts words.
func (o Options) moduleName(source string) string {
	return cmp.Or(o.Name, goName(strings.NewReplacer("-", " ", "*", " ").Replace(stem(source))))
}

// OutputPath is where the Go file goes. Go would ignore a name that starts with a dot or an underscore, and
// would read a platform from what comes before a dot.
func (o Options) OutputPath() string {
	name := strings.ReplaceAll(strings.TrimLeft(stem(o.Sources[0])+"_cu", "._"), ".", "_")
	return cmp.Or(o.Output, filepath.Join(filepath.Dir(o.Sources[0]), name+".go"))
}

var (
	namedKernel   = regexp.MustCompile(`^\s*(\w+)\s*=([^=].*|)$`)
	archFlag      = regexp.MustCompile(`^-+(arch|gpu-architecture)`)
	separateFlags = regexp.MustCompile(`^-+(dc|device-c|dlto|dlink-time-opt|optix-ir|(rdc|relocatable-device-code)[= ]true)$`)
)

// splitKernel parts an element of Kernels.
func splitKernel(kernel string) (name, expression string) {
	if parts := namedKernel.FindStringSubmatch(kernel); parts != nil {
		return parts[1], strings.TrimSpace(parts[2])
	}
	return "", strings.TrimSpace(kernel)
}

// Validate finds the mistakes that need neither the source nor a compiler.
func (o Options) Validate() error {
	if err := o.validateSources(); err != nil {
		return err
	}
	exported := map[string]string{"--name " + o.Name: o.Name, "--prefix " + o.Prefix: o.Prefix}
	for _, kernel := range o.Kernels {
		name, expression := splitKernel(kernel)
		if exported["--kernel "+kernel] = name; expression == "" {
			return fmt.Errorf("--kernel %q names no kernel; write it as 'scale<float>' or 'Scale=scale<float>'", kernel)
		}
	}
	for flag, name := range exported {
		if name != "" && (!token.IsIdentifier(name) || !token.IsExported(name)) {
			return fmt.Errorf("%s: %q is not a Go name that starts with a capital", flag, name)
		}
	}
	if o.Package != "" && !isPackageName(o.Package) {
		return fmt.Errorf("--package %q is not the name of a Go package", o.Package)
	}
	if filepath.Ext(o.OutputPath()) != ".go" {
		return fmt.Errorf("the output %q does not end in .go", o.Output)
	}
	for _, arch := range o.Archs {
		if !archName.MatchString(fullArch(arch)) {
			return fmt.Errorf("--arch %q is not an architecture such as sm_90 for a cubin, or compute_80 for PTX", arch)
		}
	}
	for _, flag := range o.Flags {
		if archFlag.MatchString(flag) {
			return fmt.Errorf("--flag %s: name architectures with --arch", flag)
		}
		if separateFlags.MatchString(flag) {
			return fmt.Errorf("--flag %s makes code that needs linking, which a program cannot load", flag)
		}
	}
	return nil
}

func (o Options) validateSources() error {
	switch several := len(o.Sources) > 1; {
	case len(o.Sources) == 0:
		return errors.New("FILE.cu is missing")
	case several && o.Output == "":
		return errors.New("several sources make one Go file; name it with -o, as in -o kernels_cu.go")
	case several && o.Name != "":
		return errors.New("--name is for one source; each of several is named after its file")
	}
	owners := map[string]string{}
	for _, source := range o.Sources {
		for _, name := range ownNames(o.moduleName(source)) {
			if other, taken := owners[name]; taken {
				return fmt.Errorf("%s and %s would both declare %s; list each file once, or rename one", other, source, name)
			}
			owners[name] = source
		}
	}
	return nil
}

func isPackageName(name string) bool { return token.IsIdentifier(name) && name != "_" }
