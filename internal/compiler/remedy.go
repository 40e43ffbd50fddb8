package compiler

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cugo/cugo/bindings/nvrtc"
)

// Advice is how a remedy names the settings that the user has.
type Advice struct {
	ArchFlag string // the flag that names an architecture
	Arch     string // that flag and its value, up to the number
	Header   string // what to do about a header that was not found, as a format for its name
}

func (a Advice) orDefault() Advice {
	return cmp.Or(a, Advice{ArchFlag: "-arch", Arch: "-arch=sm_", Header: "pass %s as a header, or its folder with the flag -I"})
}

// remedies are tried in order. A remedy may refer to its pattern's groups, and to the fields of an [Advice].
var remedies = []struct {
	message *regexp.Regexp
	remedy  string
}{
	{regexp.MustCompile(`requires \.target sm_(\d+[af]?)`), "the code needs the flag {arch}$1 or a later one, and such a GPU"},
	{regexp.MustCompile(`'(?:wgmma|setmaxnreg)[^']*' not supported on \.target`), "the code needs the flag {arch}90a, and a GPU of compute capability 9.0"},
	{regexp.MustCompile(`'\.?tcgen05[^']*' not supported on \.target`), "the code needs the flag {arch}100a, and a GPU of compute capability 10.0"},
	{regexp.MustCompile(`not supported on \.target '(\w+)'`), "the code needs another architecture than $1: name it with the flag {flag}"},
	{regexp.MustCompile(`__cluster_dims__ is not supported`), "clusters need the flag {arch}90 or a later one, and such a GPU"},
	{regexp.MustCompile(`identifier "(__\w+)" is undefined`), "if $1 is CUDA's, it needs its header, or a later architecture in the flag {flag}"},
	{regexp.MustCompile(`too much shared data`), "a kernel may declare 48 KiB of shared memory; for more, declare it extern and set LaunchConfig.SharedBytes"},
	{regexp.MustCompile(`too much global constant data`), "a module may have 64 KiB of __constant__ memory; make larger variables __device__"},
	{regexp.MustCompile(`parameter space overflowed.*max (\d+) bytes`), "a kernel's parameters may take $1 bytes; pass larger values in a buffer"},
	{regexp.MustCompile(`Unresolved extern function '([^']+)'`), "nothing is linked, so the source or its headers must define $1"},
	{
		regexp.MustCompile(`/(?:cub|thrust)/.*(?:not allowed in JIT mode|open source file "[a-z_]+")`),
		"NVRTC compiles only CUB's device code, from CUDA 12.6 on: include headers of cub/block and cub/warp, and not cub/cub.cuh",
	},
}

// Remedy says how to mend what a log of NVRTC or of the driver's compiler reports, or returns "".
func Remedy(log string) string { return Advice{}.orDefault().remedy(log) }

func (a Advice) remedy(log string) string {
	for _, r := range remedies {
		if groups := r.message.FindStringSubmatchIndex(log); groups != nil {
			worded := strings.NewReplacer("{flag}", a.ArchFlag, "{arch}", a.Arch).Replace(r.remedy)
			return string(r.message.ExpandString(nil, worded, log, groups))
		}
	}
	return ""
}

var missingHeader = regexp.MustCompile(`(?:cannot|could not) open source file "([^"]+)"`)

// explain is Remedy with the remedies that depend on the installation.
func (a Advice) explain(library nvrtc.Library, log string) string {
	a = a.orDefault()
	major, minor, err := library.Version()
	if remedy := a.remedy(log); remedy != "" || err != nil {
		return remedy
	}
	if found := missingHeader.FindStringSubmatch(log); found != nil {
		return a.headerRemedy(found[1], library.Path(), major)
	}
	if known, err := library.GetSupportedArchs(); err == nil && strings.Contains(log, "invalid value for --gpu-architecture") {
		return fmt.Sprintf("NVRTC %d.%d takes %sN for N in %v; another GPU needs another release of NVRTC", major, minor, a.Arch, known)
	}
	return ""
}

// headerPackages are the packages that hold CUDA's headers, by how the headers' names start.
var headerPackages = []struct {
	prefixes          []string
	conda, pip, pip12 string
}{
	{[]string{"cub/", "cuda/", "nv/", "thrust/"}, "cuda-cccl", "nvidia-cuda-cccl", "nvidia-cuda-cccl-cu12"},
	{[]string{"crt/"}, "cuda-nvcc-impl", "nvidia-cuda-crt", "nvidia-cuda-nvcc-cu12"},
	{[]string{"curand"}, "libcurand-dev", "nvidia-curand", "nvidia-curand-cu12"},
	{
		[]string{"cuda_", "cuda.h", "cooperative_groups", "mma.h", "cuComplex.h", "vector_types.h", "vector_functions.h", "math_constants.h", "device_launch_parameters.h"},
		"cuda-cudart-dev", "nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12",
	},
}

var standardHeader = regexp.MustCompile(`^(?:[a-z_]+|(?:std\w+|math|float|limits|assert|string|inttypes)\.h)$`)

func (a Advice) headerRemedy(header, library string, major int32) string {
	for _, p := range headerPackages {
		if slices.ContainsFunc(p.prefixes, func(prefix string) bool { return strings.HasPrefix(header, prefix) }) {
			if major == 12 {
				p.pip = p.pip12
			}
			return fmt.Sprintf("%s was not found beside %s: install conda's %s or pip's %s there, or set CUGO_LIBNVRTC to the NVRTC of a whole toolkit",
				header, library, p.conda, p.pip)
		}
	}
	if standardHeader.MatchString(header) {
		return "NVRTC has no C or C++ library, so no " + header + ": printf, assert and the math functions need no header, " +
			"and the rest is in headers such as <cuda/std/cstdint>"
	}
	return fmt.Sprintf(a.Header, header)
}
