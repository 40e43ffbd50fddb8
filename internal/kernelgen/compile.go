package kernelgen

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cugo/cugo/internal/compiler"
	"github.com/cugo/cugo/internal/compiler/mangled"
)

// defaultArch is the oldest that NVRTC 13 builds for.
const defaultArch = "compute_75"

// simulatorArch is the newest whose instructions the simulator executes.
const simulatorArch = 90

var archName = regexp.MustCompile(`^(sm|compute)_([1-9][0-9]{1,2})[af]?$`)

// image is code that the output embeds.
type image struct{ Arch, Code string }

// architectures returns those to embed, the oldest first. Unless one is PTX, it adds PTX for the oldest,
// or for the simulator if that is older.
func architectures(asked []string) []string {
	if len(asked) == 0 {
		return []string{defaultArch}
	}
	number := func(arch string) int {
		n, _ := strconv.Atoi(archName.FindStringSubmatch(arch)[2]) // it is three digits at most
		return n
	}
	order := func(a, b string) int { return cmp.Or(cmp.Compare(number(a), number(b)), cmp.Compare(a, b)) }
	all := slices.Compact(slices.SortedFunc(slices.Values(asked), order))
	if !slices.ContainsFunc(all, isPTX) {
		all = slices.Insert(all, 0, fmt.Sprint("compute_", min(number(all[0]), simulatorArch)))
	}
	return all
}

// fullArch reads a bare number as a cubin's architecture: 90 is sm_90.
func fullArch(arch string) string {
	if archName.MatchString("sm_" + arch) {
		return "sm_" + arch
	}
	return arch
}

func fullArchs(archs []string) (full []string) {
	for _, arch := range archs {
		full = append(full, fullArch(arch))
	}
	return full
}

func isPTX(arch string) bool { return strings.HasPrefix(arch, "compute_") }

// assembled returns the architecture of the cubin that PTX becomes.
func assembled(arch string) string { return strings.Replace(arch, "compute_", "sm_", 1) }

// advice has the command's own flags. It names PTX, since that is always embedded and so must compile.
var advice = compiler.Advice{ArchFlag: "--arch", Arch: "--arch compute_", Header: "put %s beside the source, or name its folder with -I"}

// anchor is a function with external linkage. In a source with none, NVRTC puts its process's id into the names
// of anonymous namespaces and static variables.
const anchor = "\nextern \"C\" __device__ void cugo_anchor() {}\n"

// image compiles the code to embed. The assembler checks PTX too, so that what is embedded can load.
// Only PTX gets line information, since the paths in a cubin's cannot be taken out.
func (b *build) image(arch string) (image, *compiler.Output, error) {
	var flags []string
	if isPTX(arch) {
		flags = []string{"--generate-line-info"}
	}
	out, err := b.compile(b.Source, arch, flags...)
	if err != nil {
		return image{}, nil, err
	}
	if ptx := string(out.PTX); !strings.HasSuffix(b.Source, anchor) && (strings.Contains(ptx, "_GLOBAL__N_") || strings.Contains(ptx, "_INTERNAL_")) {
		b.Source += anchor
		return b.image(arch)
	}
	if isPTX(arch) {
		return image{arch, tidyPTX(string(out.PTX))}, out, nil
	}
	return image{arch, string(out.Cubin)}, out, nil
}

// describe compiles again with debugging information, and returns the kernels that it describes, and the
// places that define one.
func (b *build) describe(arch string) ([]*node, []site, error) {
	flags := []string{"--device-debug", "--disable-warnings"}
	out, err := b.compile(markKernels+b.Source, arch, flags...)
	if err != nil { // the marks may be the cause, and would clutter the log
		out, err = b.compile(b.Source, arch, flags...)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("with -G, which gives the kernels' types: %w", err)
	}
	kernels, err := readKernels(out.Cubin, b.dir)
	if err != nil {
		return nil, nil, fmt.Errorf("read the kernels' types: %w", err)
	}
	return kernels, b.readSites(out.Log), nil
}

func (b *build) compile(source, arch string, flags ...string) (*compiler.Output, error) {
	in := b.Input
	in.Source, in.Arch, in.Flags = source, assembled(arch), slices.Clone(in.Flags)
	for _, flag := range flags {
		if !slices.Contains(in.Flags, flag) && !slices.Contains(in.Flags, shortFlags[flag]) {
			in.Flags = append(in.Flags, flag)
		}
	}
	out, err := compiler.Compile(in)
	if refusal, ok := errors.AsType[*compiler.Error](err); ok {
		return nil, fmt.Errorf("%s does not compile for %s: %s\n%s", b.path(), arch,
			mangled.Text(strings.TrimPrefix(refusal.Err.Error(), "cugo: compile: ")), b.messages(refusal.Log))
	}
	if err == nil && (len(out.PTX) == 0 || len(out.Cubin) == 0) {
		err = errors.New("with these flags NVRTC makes nothing that a driver loads")
	}
	return out, err
}

// shortFlags has the other spelling of the flags that a build adds, since NVRTC refuses a repeated one.
var shortFlags = map[string]string{"--device-debug": "-G", "--disable-warnings": "-w", "--generate-line-info": "-lineinfo"}

var messageStart = regexp.MustCompile(`(?m)^(\S.*?)\((\d+)\): `)

// messages gives NVRTC's log the form FILE:LINE, which editors follow, with paths from the user's folder and
// the source's names for symbols.
func (b *build) messages(log string) string {
	return strings.TrimSpace(messageStart.ReplaceAllStringFunc(mangled.Text(log), func(start string) string {
		parts := messageStart.FindStringSubmatch(start)
		if !filepath.IsAbs(parts[1]) && !strings.HasPrefix(parts[1], "__nv_") {
			parts[1] = filepath.Join(b.dir, parts[1])
		}
		return parts[1] + ":" + parts[2] + ": "
	}))
}

var ptxEntry = regexp.MustCompile(`(?m)^(?:\.\w+ )*\.entry ([^\s(]+)`)

// sameKernels refuses a source whose kernels depend on whether it is compiled for debugging.
func sameKernels(ptx []byte, described []*node) error {
	odd := map[string]bool{}
	for _, entry := range ptxEntry.FindAllSubmatch(ptx, -1) {
		odd[string(entry[1])] = true
	}
	for _, kernel := range described {
		if symbol := kernel.text(attrLinkageName); odd[symbol] {
			delete(odd, symbol)
		} else {
			odd[symbol] = true
		}
	}
	if len(odd) > 0 {
		return fmt.Errorf("the kernels must be the same with -G, which gives their types, and these are not: %s",
			mangled.Text(strings.Join(slices.Sorted(maps.Keys(odd)), ", ")))
	}
	return nil
}
