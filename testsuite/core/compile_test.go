package core_test

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/bindings/nvrtc"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/gpu"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// kernelK is the source of a kernel k with a body, after some declarations.
func kernelK(before, body string) string {
	return before + "\nextern \"C\" __global__ void k(int *p) { " + body + " }\n"
}

// runK launches k in one block, and returns the number that it stores.
func runK(t *testing.T, e *h.Env, image []byte, threads int) int32 {
	t.Helper()
	k := h.Must(h.Own(e.Dev.LoadModule(image))(t).Kernel("k"))(t)
	b := e.Alloc(newPool(e), 4)
	require.NoError(t, k.Launch(e.S, core.LaunchConfig{Grid: one.Grid, Block: core.Dim{X: threads}}, b))
	return download[int32](t, e, b)[0]
}

func architecture(t *testing.T, e *h.Env) int {
	t.Helper()
	major, minor, err := e.Dev.ComputeCapability()
	require.NoError(t, err)
	return major*10 + minor
}

func flags(list ...string) core.CompileOptions { return core.CompileOptions{Flags: list} }

const templates = `
template <typename T> __global__ void fill(T *p, T value) { p[threadIdx.x] = value; }
namespace maths { template <typename T, int N> __global__ void times(T *p) { p[threadIdx.x] *= N; } }
__global__ void mangled(float *p) { p[threadIdx.x] += 1; }
`

func TestCompileInstantiatesTemplates(t *testing.T) {
	e := h.New(t)
	h.NeedNVRTC(t)
	names := []string{"fill<float>", "fill<unsigned char>", "&maths::times<float, 3>", "mangled", "fill<float>"}
	for _, list := range [][]string{nil, {"-G"}} {
		image := h.Must(e.Dev.Compile(templates, core.CompileOptions{Kernels: names, Flags: list}))(t)
		path := filepath.Join(t.TempDir(), "stored")
		require.NoError(t, os.WriteFile(path, image, 0o600))
		module := h.Own(e.Dev.LoadModuleFile(path))(t)
		kernel := func(name string) *core.Kernel { return h.Must(module.Kernel(name))(t) }

		b, four := e.Alloc(newPool(e), 16), core.LaunchConfig{Grid: one.Grid, Block: core.Dim{X: 4}}
		require.NoError(t, errors.Join(
			kernel("fill<float>").Launch(e.S, four, b, float32(2.5)),
			kernel("maths::times< float,3 >").Launch(e.S, four, b),
			kernel("mangled").Launch(e.S, four, b)))
		assert.Equal(t, []float32{8.5, 8.5, 8.5, 8.5}, download[float32](t, e, b))
		require.NoError(t, kernel("fill<unsigned char>").Launch(e.S, four, b, uint8(7)))
		assert.Equal(t, uint32(0x07070707), download[uint32](t, e, b)[0])
		assert.Equal(t, kernel("_Z4fillIfEvPT_S0_").Handle(), kernel("fill<float>").Handle())
		refused(t, kernel("fill<float>").Launch(e.S, four, b, 2.5), core.ErrInvalid, "fill<float>")

		err := h.Err(module.Kernel("fill<double>"))
		refused(t, err, bindings.ErrNotFound, `"fill<double>"`, `"fill<float>"`, "CompileOptions.Kernels")
		assert.NotContains(t, err.Error(), "extern")
	}
}

func TestCompileRefusesBadKernelNames(t *testing.T) {
	e := h.New(t)
	compile := func(name string) error {
		return h.Err(e.Dev.Compile(templates, core.CompileOptions{Kernels: []string{name}}))
	}
	for _, name := range []string{"", " ", "mangled\n#error", "mangled\x00"} {
		refused(t, compile(name), core.ErrInvalid)
	}
	h.NeedNVRTC(t)
	for _, name := range []string{"absent", "fill", "fill<absent>", "fill<float"} {
		refused(t, compile(name), nvrtc.ErrCompilation, name)
	}
}

func TestCompiledPTXKeepsItsNamesHoweverItWasSaved(t *testing.T) {
	e := h.New(t)
	h.NeedNVRTC(t)
	ptx := h.Must(e.Dev.Compile(templates, core.CompileOptions{Kernels: []string{"fill<int>"}, Flags: []string{"-arch", "compute_75"}}))(t)
	require.Contains(t, string(ptx), ".target sm_75")
	for name, text := range saved(string(ptx)) {
		module, err := e.Dev.LoadModule([]byte(text))
		if errors.Is(err, bindings.ErrUnsupportedPTXVersion) {
			t.Skip("needs a driver as new as NVRTC")
		}
		assert.NoError(t, h.Err(h.Own(module, err)(t).Kernel("fill<int>")), name)
	}
}

func TestCompileReadsHeaderFilesHoweverTheyWereSaved(t *testing.T) {
	e := h.New(t)
	h.NeedNVRTC(t)
	files := map[string]string{
		"near.h":          "#pragma once\n#include <sub/far.h>\nstruct Once {};\n#define SUM 12000 + \\\n\tFAR\n",
		"inc/sub/far.h":   "#pragma once\n#include \"../../near.h\"\n#include \"near.h\"\n",
		"inc/sub/near.h":  "#define FAR 345\n",
		"inc/sub/wrong.h": "// A mistake.\n__device__ int x = unknown;\n",
	}
	dir := filepath.Join(t.TempDir(), "my kernels")
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "inc/sub"), 0o700))
	opts := core.CompileOptions{Name: filepath.Join(dir, "k.cu"), Flags: []string{"-I" + filepath.Join(dir, "inc")}}
	for _, how := range []string{"clean", "CRLF", "BOM", "all three", "no last newline", "UTF-16LE", "UTF-16BE"} {
		for name, text := range files {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(saved(text)[how]), 0o600))
		}
		image, err := e.Dev.Compile(kernelK(`#include "near.h"`, "*p = SUM;"), opts)
		require.NoError(t, err, how)
		assert.EqualValues(t, 12345, runK(t, e, image, 1), how)
		assert.ErrorContains(t, h.Err(e.Dev.Compile("#include <sub/wrong.h>", opts)), filepath.Join(dir, "inc/sub/wrong.h(2)"), how)
	}
}

func TestCompileRefusesWhatCannotLoad(t *testing.T) {
	e := h.New(t)
	h.NeedNVRTC(t)
	const foreign = `extern "C" __device__ int elsewhere();`
	for name, c := range map[string]struct {
		source, flag, words string
	}{
		"for a linker":    {kernelK("", "*p = 1;"), "-dlto", "leave out -dlto"},
		"for OptiX":       {kernelK("", "*p = 1;"), "--optix-ir", "--optix-ir"},
		"function":        {kernelK(foreign, "*p = elsewhere();"), "", "must define elsewhere"},
		"shared memory":   {kernelK("__shared__ int s[20000];", "s[*p] = 1; __syncthreads(); *p = s[p[1]];"), "", "48 KiB"},
		"constant memory": {kernelK("__constant__ int c[20000];", "*p = c[*p];"), "", "64 KiB"},
		"parameters":      {"struct B { int a[10000]; }; __global__ void k(int *p, B b) { *p = b.a[*p]; }", "", "may take 32764 bytes"},
		"no instruction":  {kernelK("", `asm volatile("nonsense;");`), "", "nonsense"},
	} {
		for _, arch := range []string{"", "-arch=compute_75"} {
			list := slices.DeleteFunc([]string{c.flag, arch}, func(flag string) bool { return flag == "" })
			image, err := e.Dev.Compile(c.source, flags(list...))
			assert.ErrorContains(t, err, c.words, "%s %s", name, arch)
			assert.Empty(t, image)
		}
	}
}

func TestCompileTakesRelocatableCodeThatIsWhole(t *testing.T) {
	e := h.New(t)
	h.NeedNVRTC(t)
	source := kernelK("extern __shared__ int dynamic[]; __device__ __noinline__ int twice(int n) { return 2 * n; }",
		`if (threadIdx.x == 9) { printf("%d", dynamic[0]); assert(*p); } *p = twice(21);`)
	assert.EqualValues(t, 42, runK(t, e, h.Must(e.Dev.Compile(source, flags("-rdc=true")))(t), 1))

	assert.EqualValues(t, 42, runK(t, e, h.Must(e.Dev.Compile(source, flags("-rdc=true", "-arch=compute_75")))(t), 1))
	assert.EqualValues(t, 42, runK(t, e, h.Must(e.Dev.Compile(source, flags("-Xptxas=-c")))(t), 1))
}

func TestCompileLeavesRelocatableCodeForTheCallerToLink(t *testing.T) {
	e := h.New(t)
	h.NeedNVRTC(t)
	user := h.Must(e.Dev.Compile(kernelK(`extern "C" __device__ int elsewhere(); extern __device__ int far;`, "*p = elsewhere() + far;"), flags("-rdc=true")))(t)
	assert.EqualValues(t, elf.ET_REL, binary.LittleEndian.Uint16(user[16:]))
	refused(t, h.Err(e.Dev.LoadModule(user)), core.ErrInvalid, "elsewhere")
	refused(t, h.Err(e.Dev.LoadModule(user)), core.ErrInvalid, "far")

	library := h.Must(e.Dev.Compile(`extern "C" __device__ int elsewhere() { return 40; } __device__ int far = 2;`, flags("-dc")))(t)
	driver := h.Must(bindings.Load())(t).In(e.Dev.Context())
	state := h.Must(driver.LinkCreate(0, 0, 0))(t)
	defer func() { assert.NoError(t, driver.LinkDestroy(state)) }()
	for _, part := range [][]byte{user, library} {
		err := driver.LinkAddData(state, bindings.JITInputCubin, unsafe.Pointer(&part[0]), uint64(len(part)), "part", nil, nil)
		if errors.Is(err, bindings.ErrNotSupported) && !h.OnGPU() {
			t.Skip("this driver's linker takes only one cubin")
		}
		require.NoError(t, err)
	}
	start, size, err := driver.LinkComplete(state)
	require.NoError(t, err)
	assert.EqualValues(t, 42, runK(t, e, unsafe.Slice((*byte)(gpu.Pointer(start)), size), 1))
}

func TestCompileNamesTheArchitectureThatIsNeeded(t *testing.T) {
	e := h.New(t)
	h.NeedNVRTC(t)
	for _, c := range []struct{ source, fails, needs string }{
		{kernelK("", `asm volatile("wgmma.fence.sync.aligned;");`), "-arch=sm_90", "-arch=sm_90a"},
		{kernelK("", `asm volatile("cp.async.commit_group;");`), "-arch=sm_75", "-arch=sm_80"},
		{"__global__ void __cluster_dims__(2, 1, 1) k() {}", "-arch=sm_80", "-arch=sm_90"},
	} {
		refused(t, h.Err(e.Dev.Compile(c.source, flags(c.fails))), nvrtc.ErrCompilation, c.needs)
		assert.NoError(t, h.Err(e.Dev.Compile(c.source, flags(c.needs))), "the remedy")
	}
	refused(t, h.Err(e.Dev.Compile(kernelK("", "*p = __reduce_add_sync(~0u, *p);"), flags("-arch=sm_75"))), nvrtc.ErrCompilation, "flag -arch")
	refused(t, h.Err(e.Dev.Compile(kernelK("", ""), flags("-arch=sm_999"))), nvrtc.ErrInvalidOption, "-arch=sm_N", " 80 ")
}

func TestCompiledForAnotherGPUNamesTheFlagAtLoad(t *testing.T) {
	e := h.New(t)
	h.NeedNVRTC(t)
	ours, other := architecture(t, e), "-arch=sm_75"
	if ours/10 == 7 {
		other = "-arch=sm_80"
	}
	image := h.Must(e.Dev.Compile(kernelK("", "*p = 5;"), flags(other)))(t)
	remedy := fmt.Sprint("-arch=sm_", ours)
	refused(t, h.Err(e.Dev.LoadModule(image)), bindings.ErrNoBinaryForGPU, remedy)
	assert.EqualValues(t, 5, runK(t, e, h.Must(e.Dev.Compile(kernelK("", "*p = 5;"), flags(remedy)))(t), 1))
}

func TestCompiledKernelsNameTheirLimits(t *testing.T) {
	e := h.New(t)
	h.NeedNVRTC(t)
	h.NeedGPU(t, "the simulator does not count registers or local memory")
	launch := func(source string, threads int, list ...string) error {
		image := h.Must(e.Dev.Compile(source, flags(list...)))(t)
		k := h.Must(h.Own(e.Dev.LoadModule(image))(t).Kernel("k"))(t)
		return k.Launch(e.S, core.LaunchConfig{Grid: one.Grid, Block: core.Dim{X: threads}}, e.Alloc(newPool(e), h.KiB))
	}
	hungry := kernelK("", `volatile int *v = p; int a[150];
		_Pragma("unroll") for (int i = 0; i < 150; i++) a[i] = v[i];
		_Pragma("unroll") for (int i = 0; i < 150; i++) v[i] = a[149 - i];`)
	refused(t, launch(hungry, 1024), core.ErrInvalid, "registers", "--maxrregcount")
	assert.NoError(t, launch(hungry, 1024, "--maxrregcount=64"), "the remedy")
	refused(t, launch(kernelK("", "volatile int a[200000]; a[*p & 0xffff] = 1; *p = a[p[1] & 0xffff];"), 1), core.ErrInvalid, "local memory", "524288")
}
