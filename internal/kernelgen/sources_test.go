package kernelgen

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const include = "#include \"shared.cuh\"\n"

func together(sources ...string) Options { return Options{Sources: sources, Output: "gpu/all_cu.go"} }

func TestGenDependsOnNeitherOrderNorHistory(t *testing.T) {
	inProject(t, map[string]string{
		"gpu/shared.cuh": "enum E { One }; struct P { E e; };",
		"gpu/a.cu":       include + "__global__ void k(P p) {}", "gpu/b.cu": include + "__global__ void k(P p) {}",
	})
	regenerate := func() string {
		code := generate(t, together("gpu/a.cu", "gpu/b.cu"))
		require.NoError(t, Write("gpu/all_cu.go", []byte(code)))
		for _, once := range []string{"type P struct", "type E int32", "EOne E = 0", "func LoadA(", "func LoadB("} {
			assert.Equal(t, 1, strings.Count(code, once), once)
		}
		return code
	}
	assert.Equal(t, regenerate(), generate(t, together("gpu/b.cu", "gpu/a.cu")))

	write(t, map[string]string{"gpu/shared.cuh": "enum E { One }; struct P { E e; int added; };"})
	assert.Contains(t, regenerate(), "Added int32")

	write(t, map[string]string{"gpu/a.cu": "__global__ void k() {}"})
	last := regenerate()
	require.NoError(t, os.Remove("gpu/all_cu.go"))
	assert.Equal(t, last, regenerate())
}

func TestGenTellsApartTypesOfOneName(t *testing.T) {
	inProject(t, map[string]string{
		"gpu/shared.cuh": "namespace x { struct P { int i; }; } namespace y { struct P { float f; }; }",
		"gpu/a.cu":       include + "struct Own { int i; }; __global__ void k(x::P p, y::P q, Own own) {}",
		"gpu/b.cu":       include + "struct Own { double d; }; __global__ void k(y::P q, Own own) {}",
	})
	code := generate(t, together("gpu/a.cu", "gpu/b.cu"))
	assert.Contains(t, code, "LaunchConfig, p P, q P_, own AOwn)")
	assert.Contains(t, code, "LaunchConfig, q P_, own BOwn)")
}

func TestGenRefusesANameThatThePackageHas(t *testing.T) {
	const source = "enum E { One }; struct P { E e; }; __global__ void k(P p) {}"
	inProject(t, map[string]string{"gpu/a.cu": source, "gpu/b.cu": source})
	a, b := Options{Sources: []string{"gpu/a.cu"}}, Options{Sources: []string{"gpu/b.cu"}}
	for code, name := range map[string]string{"type E int32": "E", "const EOne = 0": "EOne", "func LoadA() {}": "LoadA", "var errors int": "errors"} {
		write(t, map[string]string{"gpu/mine.go": "package kernels\n" + code})
		assert.Regexp(t, `^gpu/mine.go declares `+name+`\b.*rename it there`, refusal(a))
	}
	require.NoError(t, os.Remove("gpu/mine.go"))

	write(t, map[string]string{"gpu/a_cu.go": generate(t, a)})
	assert.Regexp(t, `^gpu/a_cu.go declares E already; remove that file, and list the sources in one command`, refusal(b))
	require.ErrorContains(t, refusal(together("gpu/a.cu", "gpu/b.cu")), "remove that file")
	b.Prefix = "B"
	assert.Contains(t, generate(t, b), "type BP struct")
}

func TestGenGivesEachSourceItsTemplates(t *testing.T) {
	inProject(t, map[string]string{
		"gpu/a.cu": "template <class T> __global__ void fill(T *p) { *p = 1; }",
		"gpu/b.cu": "namespace n { template <int N> __global__ void tile() {} }",
	})
	o := together("gpu/a.cu", "gpu/b.cu")
	o.Kernels = []string{"fill<unsigned char>", "Tile=n::tile< 2 >"}
	code := generate(t, o)
	assert.Contains(t, code, "*AModule) FillUnsignedChar(")
	assert.Contains(t, code, "*BModule) Tile(")
	assert.Contains(t, code, `DeclaredKernel("n::tile<2>", "_ZN1n4tileILi2EEEvv")`)
	for kernel, want := range map[string]string{"absent<int>": "no source has", "fill<1>": "no source has", "fill<const int>": "gpu/a.cu:1: error"} {
		o.Kernels = []string{kernel}
		assert.ErrorContains(t, refusal(o), want)
	}
}

func TestModulesAreNamedByTheWordsOfTheirFiles(t *testing.T) {
	for _, source := range []string{"layer-norm.cu", "layer.norm.cu", "a-b/layer norm.cu", "-layer--norm_.cu", "LAYER-NORM.cu"} {
		assert.Equal(t, "LayerNorm", Options{}.moduleName(source), source)
	}
}
