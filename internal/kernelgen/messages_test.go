package kernelgen

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGenWarnsOfTemplatesThatAreNeverInstantiated(t *testing.T) {
	inProject(t, map[string]string{
		"gpu/shared.cuh": "template <class T> __global__ void for_b(T) {}\ntemplate <class T> __global__ void for_none(T) {}",
		"gpu/b.cu":       include + "template __global__ void for_b<int>(int);",
		"gpu/a.cu": include + `template <class T>
			__global__ void __launch_bounds__(32) // ;
			forgotten(T *p) {}
			template <class T> __global__ void used(T);
			__global__ void plain();
			template <class T> __global__
			void used(T) {}
			__global__ void plain() {}
			#define DEFINE(name) __global__ void name() {}
			DEFINE(made)
			#if 0
			template <class T> __global__ void off(T) {}
			#endif`,
	})
	o := together("gpu/a.cu", "gpu/b.cu")
	o.Kernels = []string{"used<int>"}
	_, warnings, err := Generate(o)
	require.NoError(t, err)
	assert.Regexp(t, `^gpu/shared.cuh:2: warning: the template kernel for_none .*--kernel.*\ngpu/a.cu:3: warning: the template kernel forgotten .*$`, warnings)
}

func TestGenAdvisesItsOwnFlagsAndShowsNoSymbols(t *testing.T) {
	for source, want := range map[string]string{
		`#include "common.cuh"`: "put common.cuh beside the source, or name its folder with -I",
		`__global__ void k(int *p) { asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(*p)); }`: "--arch compute_90 ",
		`__global__ void k() { asm("wgmma.fence.sync.aligned;"); }`:                       "--arch compute_90a",
		"__global__ void k() { __unknown(); }":                                            "the flag --arch",
		"__device__ void absent(int); __global__ void k() { absent(1); }":                 "must define absent\n",
	} {
		inProject(t, map[string]string{"gpu/k.cu": source})
		err := refusal(Options{Sources: []string{"gpu/k.cu"}})
		require.ErrorContains(t, err, want)
		assert.NotRegexp(t, ` -arch|as a header|\b_Z`, err.Error())
	}
}

func TestGenGivesLinesAndNoPaths(t *testing.T) {
	inProject(t, map[string]string{
		"gpu/shared.cuh": "namespace { template <class T> __device__ T ab(T x) { return x * x; } }",
		"gpu/k.cu":       include + "#include <cooperative_groups.h>\n__global__ void k(int *p) {\n*p = ab(*p);\ncooperative_groups::this_thread_block().sync();\n}",
	})
	o := Options{Sources: []string{"gpu/k.cu"}, Archs: []string{"80"}}
	code := generate(t, o)
	for _, want := range []string{`{Arch: "sm_80"`, ".file\t1 \"k.cu\"", `"shared.cuh"`, "inlined_at 1 4 ", fmt.Sprintf(":\n.b8 %d,%d,0\n", 'a', 'b')} {
		assert.Contains(t, code, want)
	}
	assert.NotRegexp(t, `\.file.*/`, code)
	here, err := os.Getwd()
	require.NoError(t, err)
	assert.False(t, strings.Contains(code, here), "the output has this folder's path")

	o.Archs, o.Flags = nil, []string{"-lineinfo"}
	assert.Contains(t, generate(t, o), "inlined_at 1 4 ")
}
