package core_test

import (
	"bytes"
	"fmt"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/dtype"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
	"github.com/cugo/cugo/testsuite/internal/typed"
)

func arrayOf[T any](t *testing.T, e *h.Env, values ...T) *memory.Array[T] {
	t.Helper()
	a := h.Own(memory.NewArray[T](e.S, h.Must(memory.Default(e.Dev))(t), len(values)))(t)
	require.NoError(t, a.Upload(e.Ctx, e.S, values))
	return a
}

func elements[T any](t *testing.T, e *h.Env, a *memory.Array[T]) []T {
	t.Helper()
	values := make([]T, a.Len())
	require.NoError(t, a.Download(e.Ctx, e.S, values))
	return values
}

// A kernel's first launch checks the types of its arguments, and later ones take a shorter way, so each test of
// a typed kernel launches it twice.
func TestTypedParameters(t *testing.T) {
	e := h.New(t)
	k := h.Own(typed.LoadForms(e.Dev))(t)
	for range 2 {
		doubles := arrayOf(t, e, make([]float64, 10)...)
		require.NoError(t, k.Numbers(e.S, one, doubles, true, 'a', -3, 60000, -5, 1<<40, 0.5, -0.25, typed.ModeBack))
		assert.Equal(t, []float64{1, 'a', -3, 60000, -5, 1 << 40, 0.5, -0.25, -1, 1000}, elements(t, e, doubles))

		floats, rounded := arrayOf(t, e, make([]float32, 4)...), arrayOf(t, e, dtype.Float16{})
		pairs := arrayOf(t, e, dtype.Vec2[dtype.BFloat16]{}, dtype.Vec2[dtype.BFloat16]{X: dtype.NewBFloat16(4)})
		require.NoError(t, k.Halves(e.S, one, floats, dtype.NewFloat16(1.5), dtype.NewBFloat16(-2), dtype.Vec2[dtype.Float16]{Y: dtype.NewFloat16(3)}, pairs, rounded))
		assert.Equal(t, []float32{1.5, -2, 3, 4}, elements(t, e, floats))
		assert.Equal(t, []dtype.Float16{dtype.NewFloat16(0.1)}, elements(t, e, rounded))

		vector := h.Must(memory.AsArray[dtype.Vec4[float32]](floats.Buffer()))(t)
		require.NoError(t, k.Vectors(e.S, one, vector, dtype.Vec2[int8]{Y: -1}, dtype.Vec3[float32]{Z: 2}, dtype.Vec3[uint32]{Y: 3}, dtype.Vec2[float64]{Y: 4}))
		assert.Equal(t, []float32{-1, 2, 3, 4}, elements(t, e, floats))

		require.NoError(t, k.FillFloat2(e.S, one, floats, 9))
		assert.Equal(t, []float32{9, 9, 3, 4}, elements(t, e, floats))
		shorts := arrayOf[int16](t, e, 0, 0, 0, 0)
		require.NoError(t, k.FillShorts(e.S, one, shorts, -7))
		assert.Equal(t, []int16{-7, -7, -7, 0}, elements(t, e, shorts))
		require.NoError(t, k.CloseKernel(e.S, one))
	}
}

func TestTypedStructs(t *testing.T) {
	e := h.New(t)
	k := h.Own(typed.LoadForms(e.Dev))(t)
	for range 2 {
		p := typed.Particle{ID: 10, Kind: typed.KindRock, Position: dtype.Vec4[float32]{W: 2.5}, Range: typed.ParticleRange{High: 300}}
		p.History[1][2] = 7
		out := arrayOf(t, e, make([]typed.Particle, 2)...)
		require.NoError(t, k.CopyParticle(e.S, one, out, 1, p, -100))
		p.ID, p.Alive, p.Range.High = 11, true, 200
		assert.Equal(t, []typed.Particle{{}, p}, elements(t, e, out))

		last := arrayOf[int32](t, e, 0)
		require.NoError(t, k.LastEntry(e.S, one, last, typed.Table{Entries: [500]int32{499: 42}}))
		assert.Equal(t, []int32{42}, elements(t, e, last))
	}
}

func TestTypedPointers(t *testing.T) {
	e := h.New(t)
	k := h.Own(typed.LoadForms(e.Dev))(t)
	sum, numbers, rows := arrayOf[int32](t, e, 0), arrayOf[int32](t, e, 1, 20, 300), arrayOf(t, e, [2]int32{}, [2]int32{4000})
	second := h.Own(numbers.View(1, 1))(t)
	indirect, span := arrayOf(t, e, second.Buffer().Ptr()), typed.Span{Start: numbers.Buffer().Ptr(), Count: 3}
	for range 2 {
		for optional, want := range map[*memory.Array[int32]]int32{second: 4341, memory.Null[int32](): 4320} {
			require.NoError(t, k.Pointers(e.S, one, sum.Buffer(), numbers, indirect, span, rows, memory.Null[byte]().Buffer(), optional))
			assert.Equal(t, []int32{want}, elements(t, e, sum))
		}
	}
	refused(t, k.Pointers(e.S, one, sum.Buffer(), numbers, indirect, span, rows, sum.Buffer(), nil), core.ErrInvalid, "argument 7 (optional)", "memory.Null")
}

func TestTypedLaunchesRefuseWrongMemory(t *testing.T) {
	e := h.New(t)
	k := h.Own(typed.LoadForms(e.Dev))(t)
	floats := arrayOf(t, e, make([]float32, 8)...)
	aligned := h.Must(memory.AsArray[dtype.Vec4[float32]](floats.Buffer()))(t)
	shifted := h.Must(memory.AsArray[dtype.Vec4[float32]](h.Own(floats.View(1, 4))(t).Buffer()))(t)
	closed := h.Must(aligned.View(0, 1))(t)
	require.NoError(t, closed.Close())
	vectors := func(out *memory.Array[dtype.Vec4[float32]]) error {
		return k.Vectors(e.S, one, out, dtype.Vec2[int8]{}, dtype.Vec3[float32]{}, dtype.Vec3[uint32]{}, dtype.Vec2[float64]{})
	}
	for range 2 {
		refused(t, vectors(shifted), core.ErrInvalid, "argument 1 (out)", "aligned to 16")
		refused(t, vectors(closed), core.ErrClosed, "argument 1 (out)")
		require.NoError(t, vectors(aligned))
	}
	refused(t, k.Kernels.Vectors.Launch(e.S, one, aligned), core.ErrInvalid, "takes 5 arguments")
	require.NoError(t, k.Close())
	refused(t, vectors(aligned), core.ErrClosed, "module")
}

func TestOnlyConstPointersTakeReadOnlyMemory(t *testing.T) {
	e := h.New(t)
	k := h.Own(typed.LoadForms(e.Dev))(t)
	readOnly := e.Alloc(newVirtual(t, e, memory.VirtualOptions{Grant: memory.Grant{Own: memory.ReadOnly}}), 8)
	sum, numbers, rows := arrayOf[int32](t, e, 0), arrayOf[int32](t, e, 1), arrayOf(t, e, [2]int32{}, [2]int32{})
	indirect, span := arrayOf(t, e, numbers.Buffer().Ptr()), typed.Span{Start: numbers.Buffer().Ptr(), Count: 1}
	for range 3 {
		require.NoError(t, k.Pointers(e.S, one, sum.Buffer(), numbers, indirect, span, rows, readOnly, numbers))
		assert.Equal(t, []int32{4}, elements(t, e, sum))
		refused(t, k.Pointers(e.S, one, readOnly, numbers, indirect, span, rows, readOnly, numbers), core.ErrInvalid, "argument 1 (type)", "read-only")
	}
}

func TestLaunchTakesOtherTypesThanTheFirstTime(t *testing.T) {
	e := h.New(t)
	scale, floats := h.Must(h.Own(e.Dev.LoadModule(kernels.PTX))(t).Kernel("scale"))(t), arrayOf[float32](t, e, 1)
	for _, pointer := range []any{floats, floats, floats.Buffer(), floats.Buffer().Ptr(), floats} {
		require.NoError(t, scale.Launch(e.S, one, pointer, int32(1), float32(2)))
	}
	refused(t, scale.Launch(e.S, one, floats, int32(1), 2.0), core.ErrInvalid, "float64")
	refused(t, scale.Launch(e.S, one, new(float32), int32(1), float32(2)), core.ErrInvalid, "Go pointers")
	assert.Equal(t, []float32{32}, elements(t, e, floats))
}

func TestArrays(t *testing.T) {
	e := h.New(t)
	a := arrayOf[int16](t, e, 1, 2, 3, 4, 5)
	middle := h.Own(a.View(1, 3))(t)
	require.NoError(t, middle.Upload(e.Ctx, e.S, []int16{7, 8, 9}))
	assert.Equal(t, []int16{1, 7, 8, 9, 5}, elements(t, e, a))
	assert.Zero(t, h.Own(a.View(5, 0))(t).Len()+memory.Null[int16]().Len()+(*memory.Array[int16])(nil).Len())

	for _, bounds := range [][2]int{{-1, 1}, {2, -1}, {5, 1}, {0, 6}, {0, 1 << (8*unsafe.Sizeof(0) - 2)}} {
		refused(t, h.Err(a.View(bounds[0], bounds[1])), core.ErrInvalid, "5 elements")
	}
	refused(t, a.Upload(e.Ctx, e.S, make([]int16, 4)), core.ErrInvalid, "4 elements")
	refused(t, a.Download(e.Ctx, e.S, make([]int16, 6)), core.ErrInvalid, "6 elements")
	refused(t, h.Err(memory.AsArray[float32](a.Buffer())), core.ErrInvalid, "whole elements")
	refused(t, h.Err(memory.AsArray[float32](h.Own(a.View(1, 2))(t).Buffer())), core.ErrInvalid, "aligned to 4")
	refused(t, h.Err(memory.AsArray[*int](a.Buffer())), core.ErrInvalid, "Go pointers")
	refused(t, h.Err(memory.AsArray[byte](nil)), core.ErrInvalid, "nil")

	require.NoError(t, h.Must(memory.AsArray[byte](a.Buffer()))(t).Close())
	refused(t, h.Err(memory.AsArray[byte](a.Buffer())), core.ErrClosed)
	refused(t, h.Err(a.View(0, 1)), core.ErrClosed)
	assert.Equal(t, []int16{7, 8, 9}, elements(t, e, middle))
}

func TestDeclaredKernelChecksTheDeclaration(t *testing.T) {
	module := h.Own(h.New(t).Dev.LoadModule(kernels.PTX))(t)
	refused(t, h.Err(module.DeclaredKernel("ops::bump", "bump")), core.ErrInvalid, "ops::bump has 1 parameters")
	refused(t, h.Err(module.DeclaredKernel("ops::bump", "bump", core.Param{Size: 8})), core.ErrInvalid, "has 4 bytes")
	refused(t, h.Err(module.DeclaredKernel("shape", "shape", core.Param{Size: 8, Align: 12})), core.ErrInvalid, "power of two")
	refused(t, h.Err(module.DeclaredKernel("bump", "_Z4bumpj")), core.ErrInvalid, `no symbol "_Z4bumpj", for kernel bump`)
	refused(t, h.Err(module.DeclaredKernel("", "bump")), core.ErrInvalid, "not a kernel's name")
}

func TestAGeneratedKernelHasTheNameOfItsSource(t *testing.T) {
	e := h.New(t)
	fill := h.Own(typed.LoadForms(e.Dev))(t).Kernels.FillShorts
	assert.Equal(t, "fill<short, 3>", fill.Name())
	refused(t, fill.Launch(e.S, one), core.ErrInvalid, "launch fill<short, 3>:")
}

func TestTypedModuleUsesItsCubinWhereItFits(t *testing.T) {
	e := h.New(t)
	want := int32(750)
	if major, _, _ := e.Dev.ComputeCapability(); major == 9 && h.OnGPU() {
		want = 900
	}
	out := arrayOf(t, e, typed.Particle{})
	require.NoError(t, h.Own(typed.LoadArchs(e.Dev))(t).Architecture(e.S, one, out))
	assert.Equal(t, want, elements(t, e, out)[0].ID)
}

func TestLoadBestLowersTheVersionOfPTX(t *testing.T) {
	e := h.New(t)
	future := bytes.Replace(kernels.PTX, []byte(".version 8.4"), []byte(".version 99.0"), 1)
	refused(t, h.Err(e.Dev.LoadModule(future)), bindings.ErrUnsupportedPTXVersion)
	major, minor, err := e.Dev.ComputeCapability()
	require.NoError(t, err)
	module := h.Own(e.Dev.LoadBest(
		core.Image{Arch: "compute_75", Code: string(future)},
		core.Image{Arch: fmt.Sprint("sm_", 10*major+minor), Code: "a cubin that the driver refuses"}))(t)
	floats := arrayOf[float32](t, e, 3)
	require.NoError(t, h.Must(module.Kernel("scale"))(t).Launch(e.S, one, floats, int32(1), float32(2)))
	assert.Equal(t, []float32{6}, elements(t, e, floats))
}

func TestLoadBestChoosesByArchitecture(t *testing.T) {
	if !h.Isolated(t, h.Machine(sim.Config{Devices: []sim.Device{{Architecture: 86}}})) {
		return
	}
	e := h.New(t)
	images := func(archs ...string) (images []core.Image) {
		for _, arch := range archs {
			images = append(images, core.Image{Arch: arch, Code: ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry " + arch + "() { ret; }"})
		}
		return images
	}
	module := h.Own(e.Dev.LoadBest(images("compute_75", "compute_80", "compute_80a", "compute_90", "sm_86")...))(t)
	h.Must(module.Kernel("compute_80"))(t)
	refused(t, h.Err(e.Dev.LoadBest(images("compute_90")...)), core.ErrUnsupported, "compute_90", "--arch compute_86")
	refused(t, h.Err(e.Dev.LoadBest(images("hopper")...)), core.ErrInvalid, "hopper")
	refused(t, h.Err(e.Dev.LoadBest()), core.ErrInvalid, "no image")
}
