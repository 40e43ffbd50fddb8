package kernelgen

import (
	"errors"
	"go/ast"
	"go/constant"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings/nvrtc"
)

// inProject moves the test to a new folder with some files, and skips it if there is no NVRTC.
func inProject(t *testing.T, files map[string]string) {
	t.Helper()
	_, err := nvrtc.Load()
	if errors.Is(err, nvrtc.ErrNoLibrary) && os.Getenv("CUGO_TEST_NEED_NVRTC") == "" {
		t.Skipf("needs NVRTC: %v", err)
	}
	require.NoError(t, err)
	t.Chdir(t.TempDir())
	write(t, map[string]string{"gpu/doc.go": "package kernels"})
	write(t, files)
}

func write(t *testing.T, files map[string]string) {
	t.Helper()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
	}
}

func generate(t *testing.T, o Options) string {
	t.Helper()
	code, _, err := Generate(o)
	require.NoError(t, err)
	formatted, err := format.Source(code)
	require.NoError(t, err)
	require.Equal(t, string(formatted), string(code))
	return string(code)
}

func refusal(o Options) error {
	_, _, err := Generate(o)
	return err
}

func TestGoNames(t *testing.T) {
	for text, want := range map[string]string{
		"rms_norm": "RMSNorm", "rmsNorm": "RMSNorm", "RMSNorm": "RMSNorm", "MODE_ADD": "ModeAdd", "__x": "X", "conv2d": "Conv2d", "x_2": "X2",
		"fill<const float *>": "FillConstFloatPtr", "tile<1,16>": "Tile1_16", "step<-1>": "StepMinus1", "3d": "X3d", "größe": "Größe", "核": "X核", "_": "X",
	} {
		assert.Equal(t, want, goName(text), text)
	}
}

func TestLiteralsKeepTheirBytes(t *testing.T) {
	for _, text := range []string{"a\nb", "`a``", "a\r\n", "\x00\xff", "\ufeff"} {
		value, err := types.Eval(token.NewFileSet(), nil, token.NoPos, literal(text))
		require.NoError(t, err)
		assert.Equal(t, text, constant.StringVal(value.Value))
	}
}

func TestPTXIsAlwaysEmbedded(t *testing.T) {
	for asked, want := range map[string]string{
		"": "compute_75", "sm_120": "compute_90 sm_120", "sm_100 sm_90a sm_100": "compute_90 sm_90a sm_100", "sm_80 compute_90": "sm_80 compute_90",
	} {
		assert.Equal(t, want, strings.Join(architectures(strings.Fields(asked)), " "))
	}
}

func TestCheckAndWrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a_cu.go")
	code := generatedMark + " from a.cu, with NVRTC 12.4. DO NOT EDIT.\npackage a\n"
	require.ErrorContains(t, Check(path, []byte(code)), "does not exist")
	require.NoError(t, Write(path, []byte(code)))
	require.NoError(t, Check(path, []byte(code)))
	require.ErrorContains(t, Check(path, []byte(code+"\n")), "stale")
	require.ErrorContains(t, Check(path, []byte(strings.Replace(code, "12.4", "13.0", 1))), "made with NVRTC 12.4, and this is NVRTC 13.0")
	write(t, map[string]string{path: strings.ReplaceAll(code, "\n", "\r\n")})
	require.NoError(t, Check(path, []byte(code)))

	write(t, map[string]string{path: "package mine"})
	require.ErrorContains(t, Write(path, []byte(code)), "left alone")
	kept, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "package mine", string(kept))
}

func TestGenGivesOneOutputForOneSource(t *testing.T) {
	// The anonymous namespace, assert and line information each invite the process's id or a path into the code.
	files := map[string]string{
		"gpu/k.cu":       "#include \"near.cuh\"\n#include <far.cuh>\nnamespace {\n__global__ void k(Pair *p) {\n  assert(p);\n  p->a = far(p->get()) + N;\n}\n}\n",
		"gpu/near.cuh":   "struct Pair {\n  int a, b;\n  __device__ int get() { assert(b); return b; }\n};\n",
		"common/far.cuh": "static __device__ int far(int x) {\n  assert(x);\n  return x;\n}\n",
	}
	inProject(t, files)
	write(t, map[string]string{"near.cuh": "#error this is not the header beside the source"})
	o := Options{Sources: []string{"gpu/k.cu"}, IncludeDirs: []string{"common"}, Defines: []string{"N=3"}, Archs: []string{"compute_80"}}
	want := generate(t, o)
	assert.Contains(t, want, "package kernels\n")

	saved := map[string]string{}
	for name, text := range files {
		saved[name] = "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
	}
	inProject(t, saved)
	t.Chdir("gpu")
	common, err := filepath.Abs("../common")
	require.NoError(t, err)
	o.Sources, o.IncludeDirs = []string{"k.cu"}, []string{common}
	assert.Equal(t, want, generate(t, o))
}

func TestGenRefusals(t *testing.T) {
	const k = "\n__global__ void k"
	for source, want := range map[string]string{
		"\n" + k + "() { nothing; }":                                                        `(?m)^gpu/k.cu:3: error: identifier "nothing"`,
		`#include "broken.cuh"`:                                                             `(?m)^gpu/broken.cuh:2: error`,
		"union U { int i; float f; };" + k + "(int n,\nU u) {}":                             `^gpu/k.cu:3: parameter u of kernel k .*union`,
		"#include \"bits.cuh\"" + k + "(Bits *b) { b->low = 1; }":                           `^gpu/k.cu:2: parameter b .*member low at gpu/bits.cuh:2: .*bit-field`,
		"struct __attribute__((packed)) P { char c; int i; };" + k + "(P p) {}":             `^gpu/k.cu:2: .*member i .*packed at byte 1`,
		"struct __attribute__((packed)) P { int i; char c; };" + k + "(P p) {}":             `^gpu/k.cu:2: .*packed into 5 bytes`,
		"struct V { virtual __device__ void f() {} };" + k + "(V *v) { v->f(); }":           `^gpu/k.cu:2: .*virtual`,
		k + "(void (*)(int)) {}":                                                            `^gpu/k.cu:2: parameter arg1 .*function`,
		k + "(int &r) {}":                                                                   `^gpu/k.cu:2: .*reference`,
		k + "(__int128 wide) {}":                                                            `^gpu/k.cu:2: .*128 bits`,
		k + "(int) {}" + k + "(float) {}":                                                   `^gpu/k.cu:\d: kernel k would be K .*--kernel 'NAME=\(void \(\*\)\(\w+\)\)k'`,
		"template <class T>" + k + "(T) {}":                                                 `has no kernel.*--kernel`,
		k + `(int *p) { asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(*p)); }`:                `compute_75.*--arch compute_90`,
		"#ifdef __CUDACC_DEBUG__" + k + "() {}\n#endif\nextern \"C\" __global__ void l(){}": `same with -G.*: k$`,
		" \n": `gpu/k.cu is empty`,
	} {
		inProject(t, map[string]string{"gpu/k.cu": source, "gpu/broken.cuh": "\nint int;", "gpu/bits.cuh": "struct Bits {\n int low : 3;\n};"})
		err := refusal(Options{Sources: []string{"gpu/k.cu"}, Flags: []string{"--device-int128"}})
		if assert.Error(t, err, source) {
			assert.Regexp(t, want, err.Error())
		}
	}
}

func TestGenNamesKernels(t *testing.T) {
	inProject(t, map[string]string{"gpu/k.cu": `
		namespace a { struct P { int x; }; enum class E { One = 1 }; __global__ void k(P p, E e) {} }
		namespace b { struct P { float x, X; }; struct float2 { int own, fields; }; __global__ void k(P p, float2 f) {} }
		__global__ void over(int) {}
		__global__ void over(float) {}
		template <class... T> __global__ void pack(T... all) {}
		__device__ int variable;`})
	o := Options{Sources: []string{"gpu/k.cu"}, Kernels: []string{"A=a::k", "OverInt=(void (*)(int))over", "pack<int, char *>"}}
	code := generate(t, o)
	for _, want := range []string{
		") A(s *core.Stream, cfg core.LaunchConfig, p P, e E)", ") K(s *core.Stream, cfg core.LaunchConfig, p P_, f Float2)", "X_ float32", "EOne E = 1",
		") Over(s *core.Stream, cfg core.LaunchConfig, arg1 float32)", ") OverInt(s *core.Stream, cfg core.LaunchConfig, arg1 int32)",
		") PackIntCharPtr(s *core.Stream, cfg core.LaunchConfig, all int32, all_ *memory.Array[byte])",
	} {
		assert.Contains(t, code, want)
	}
	o.Kernels = []string{"&variable"}
	require.ErrorContains(t, refusal(o), "not a __global__ function")
	o.Kernels = []string{"absent<int>"}
	require.ErrorContains(t, refusal(o), "absent")
}

func TestGenForSeveralArchitectures(t *testing.T) {
	inProject(t, map[string]string{
		"gpu/k.cu":      "struct P { char bytes[__CUDA_ARCH__]; }; __global__ void k(P p) {}",
		"gpu/hopper.cu": `__global__ void k() { asm("wgmma.fence.sync.aligned;"); }`,
	})
	require.ErrorContains(t, refusal(Options{Sources: []string{"gpu/k.cu"}, Archs: []string{"sm_80", "sm_90"}}), "for sm_90 than for compute_80")
	require.ErrorContains(t, refusal(Options{Sources: []string{"gpu/hopper.cu"}, Archs: []string{"sm_90a"}}), "--arch compute_NN")
	assert.Contains(t, generate(t, Options{Sources: []string{"gpu/hopper.cu"}, Archs: []string{"sm_90a", "compute_90a"}}), `{Arch: "sm_90a", Code: "\x7fELF`)
}

func TestGenKeepsOddFileNamesInComments(t *testing.T) {
	const name = "gpu/_a\nfunc B() {}`.linux.cu"
	inProject(t, map[string]string{name: "__global__ void k() { int unused; }"})
	code, warnings, err := Generate(Options{Sources: []string{name}, Name: "Odd"})
	require.NoError(t, err)
	assert.Contains(t, warnings, "unused")
	file, err := parser.ParseFile(token.NewFileSet(), "", code, parser.ParseComments|parser.SkipObjectResolution)
	require.NoError(t, err)
	assert.True(t, ast.IsGenerated(file))
	assert.NotContains(t, declarations(file), "B")
	assert.Equal(t, "gpu/a_linux_cu.go", Options{Sources: []string{"gpu/_a.linux.cu"}}.OutputPath())
}
