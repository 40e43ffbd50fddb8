package core_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestDeviceIdentity(t *testing.T) {
	e := h.New(t)
	count := h.Must(core.DeviceCount())(t)
	assert.Same(t, e.Dev, h.Must(core.OpenDevice(0))(t))
	assert.Same(t, e.Dev, h.Must(core.OpenDeviceByUUID(e.Dev.UUID()))(t))
	assert.Same(t, e.Dev, e.S.Device())
	assert.Equal(t, h.Must(e.Driver().DeviceGetName(e.Dev.Handle()))(t), e.Dev.Name())
	assert.Equal(t, "device 0 ("+e.Dev.Name()+")", e.Dev.String())
	assert.Equal(t, 32, h.Must(e.Dev.Attribute(bindings.DeviceAttributeWarpSize))(t))
	assert.True(t, h.Must(e.Dev.CanAccess(e.Dev))(t))
	assert.NoError(t, e.Dev.Err())
	major, _, err := e.Dev.ComputeCapability()
	require.NoError(t, err)
	assert.GreaterOrEqual(t, major, 7)

	for _, ordinal := range []int{-1, count, math.MaxInt, 1 << 32} {
		refused(t, h.Err(core.OpenDevice(ordinal)), core.ErrNoDevice, fmt.Sprint(ordinal))
	}
	refused(t, h.Err(core.OpenDeviceByUUID(core.UUID{1})), core.ErrNoDevice, core.UUID{1}.String())
	refused(t, h.Err(e.Dev.Attribute(1<<20)), bindings.ErrInvalidValue)
}

func TestFreeMemoryFollowsAllocations(t *testing.T) {
	e := h.New(t)
	before, total, err := e.Dev.Memory()
	require.NoError(t, err)
	assert.LessOrEqual(t, before, total)
	e.Alloc(memory.Plain(), 256*h.MiB)
	after, _, err := e.Dev.Memory()
	require.NoError(t, err)
	assert.InDelta(t, 256*h.MiB, before-after, 32*h.MiB)
}

func TestDoLendsTheContext(t *testing.T) {
	e := h.New(t)
	driver := h.Must(bindings.Load())(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, driver.CtxSetCurrent(0))
	failure := errors.New("from the function")
	err := e.Dev.Do(func() error {
		runtime.Gosched()
		assert.Equal(t, e.Dev.Context(), h.Must(driver.CtxGetCurrent())(t))
		require.NoError(t, driver.MemFree(h.Must(driver.MemAlloc(h.KiB))(t)))
		return failure
	})
	assert.ErrorIs(t, err, failure)
	assert.Zero(t, h.Must(driver.CtxGetCurrent())(t))
	assert.Panics(t, func() { _ = e.Dev.Do(func() error { panic("in the function") }) })
	assert.Zero(t, h.Must(driver.CtxGetCurrent())(t))
}

func TestAnotherContextStaysCurrent(t *testing.T) {
	e := h.New(t)
	driver := h.Must(bindings.Load())(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, driver.CtxSetCurrent(0))
	other := h.Must(driver.CtxCreateV2(0, e.Dev.Handle()))(t)
	defer func() { assert.NoError(t, driver.CtxDestroy(other)) }()

	s := e.Stream()
	for _, r := range []memory.Resource{newPool(e), memory.Plain(), newVirtual(t, e, memory.VirtualOptions{})} {
		b := h.Must(r.Alloc(s, h.KiB))(t)
		e.Fill(s, b, 1)
		e.Check(s, b, 1, 0)
		require.NoError(t, b.Close())
	}
	require.NoError(t, h.Own(e.Dev.NewEvent())(t).Record(s))
	require.NoError(t, e.Dev.Do(func() error { return nil }))
	assert.Equal(t, other, h.Must(driver.CtxGetCurrent())(t))

	theirs := h.Must(driver.StreamCreate(0))(t)
	refused(t, h.Err(e.Dev.WrapStream(theirs)), core.ErrWrongDevice, "primary context")
	require.NoError(t, driver.StreamDestroy(theirs))
}

func TestALaunchNeedsNoCurrentContext(t *testing.T) {
	e := h.New(t)
	driver, b := h.Must(bindings.Load())(t), e.Alloc(newPool(e), h.KiB)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, s := range []*core.Stream{e.S, h.Own(e.Dev.WrapStream(0))(t)} {
		for seed := range uint32(3) { // a kernel's first launch takes another way
			require.NoError(t, driver.CtxSetCurrent(0))
			e.Fill(s, b, seed)
			e.Check(s, b, seed, 0)
		}
	}
}

func TestGoroutinesNeedNoLockedThread(t *testing.T) {
	e := h.New(t)
	kinds := []memory.Resource{newPool(e), h.Must(memory.Default(e.Dev))(t), memory.Plain(), newVirtual(t, e, memory.VirtualOptions{})}
	h.Together(t, 200, func(i int) error {
		var s *core.Stream
		var b *memory.Buffer
		want, got := h.Pattern(uint32(i), 4*h.KiB), make([]byte, 4*h.KiB)
		for _, step := range []func() error{
			func() (err error) { s, err = e.Dev.NewStream(); return err },
			func() (err error) { b, err = memory.Make[byte](s, kinds[i%len(kinds)], len(want)); return err },
			func() error { return memory.Upload(e.Ctx, s, b, want) },
			func() error { return memory.Download(e.Ctx, s, got, b) },
			func() error { return b.Close() },
			func() error { return s.Close() },
		} {
			if err := step(); err != nil {
				return err
			}
			time.Sleep(time.Microsecond)
		}
		return h.Diff(want, got)
	})
}

func TestCheckLeaksNamesWhatIsOpen(t *testing.T) {
	e := h.New(t)
	e.Stream()
	stop := core.CheckLeaks()
	pool := newPool(e)
	require.NoError(t, e.Alloc(pool, h.KiB).Close())
	e.Alloc(pool, h.KiB)
	e.Stream()
	h.Own(e.Dev.NewEvent())(t)
	h.Own(memory.NewCache(pool, h.MiB))(t)
	h.Own(e.Dev.LoadModule(kernels.PTX))(t)
	graph := capture(t, e, func(*core.Stream) {})
	h.Own(graph.Instantiate(core.InstantiateOptions{}))(t)
	var kinds []string
	for _, leak := range stop() {
		kinds = append(kinds, leak.Kind)
		assert.Contains(t, leak.String(), t.Name())
	}
	assert.Equal(t, []string{"pool", "buffer", "stream", "event", "cache", "module", "graph", "graph executable"}, kinds)
}

func TestGarbageCollectionFreesNothing(t *testing.T) {
	e := h.New(t)
	pool := newPool(e)
	b := e.Alloc(pool, h.KiB)
	e.Fill(e.S, b, 1)
	view := h.Own(b.View(0, h.KiB))(t)
	require.NoError(t, b.Close())
	runtime.GC()
	runtime.GC()
	assert.Equal(t, h.KiB, e.Used(pool))
	e.Check(e.S, view, 1, 0)
}

var careless = h.NewRole("careless", func(t *testing.T, _ *h.Parent) {
	dev := h.Must(core.OpenDevice(0))(t)
	s := h.Must(dev.NewStream())(t)
	pool := h.Must(memory.NewPool(dev, memory.PoolOptions{Shareable: true, MaxSize: 128 * h.MiB}))(t)
	require.NoError(t, memory.Fill(s, h.Must(pool.Alloc(s, 128*h.MiB))(t), uint8(1)))
})

func TestExitWithEverythingOpen(t *testing.T) {
	h.New(t)
	child := careless.Start(t)
	child.Wait()
	assert.Regexp(t, `^=== RUN .*\n--- PASS.*\nPASS\n(coverage: .*\n)?$`, child.Output())
}

func TestOpeningADeviceLeavesAnotherCaptureIntact(t *testing.T) {
	if !h.Isolated(t) {
		return
	}
	driver := h.Must(bindings.Load())(t)
	require.NoError(t, driver.Init(0))
	driver = driver.In(h.Must(driver.DevicePrimaryCtxRetain(0))(t))
	s := h.Must(driver.StreamCreate(uint32(bindings.StreamNonBlocking)))(t)
	runtime.LockOSThread() // a global capture ends on the thread that began it
	defer runtime.UnlockOSThread()
	require.NoError(t, driver.StreamBeginCapture(s, bindings.StreamCaptureModeGlobal))
	h.Must(core.OpenDevice(0))(t)
	require.NoError(t, driver.GraphDestroy(h.Must(driver.StreamEndCapture(s))(t)))
}
