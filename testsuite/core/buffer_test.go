package core_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestEveryResourceHoldsData(t *testing.T) {
	eachResource(t, func(t *testing.T, e *h.Env, r memory.Resource, host bool) {
		const size = 40_004
		b := h.Own(memory.Make[byte](e.S, r, size))(t)
		assert.Equal(t, size, b.Size())
		assert.Same(t, e.Dev, b.Device())
		assert.Equal(t, host, b.HostAccessible())
		assert.False(t, b.Imported() || b.ReadOnly())
		require.NoError(t, memory.Upload(e.Ctx, e.S, b, h.Pattern(1, size)))
		e.Check(e.S, b, 1, 0)
		e.Fill(e.S, b, 2)
		require.NoError(t, h.Diff(h.Pattern(2, size), e.Read(e.S, b)))

		data, err := memory.Slice[byte](b)
		if !host {
			refused(t, err, core.ErrInvalid, "memory.Download")
			return
		}
		require.NoError(t, errors.Join(err, h.Diff(h.Pattern(2, size), data)))
		copy(data, h.Pattern(3, size))
		e.Check(e.S, b, 3, 0)
	})
}

func TestEveryResourceChecksSizes(t *testing.T) {
	eachResource(t, func(t *testing.T, e *h.Env, r memory.Resource, host bool) {
		b := e.Alloc(r, h.KiB)
		e.Fill(e.S, b, 1)
		for _, size := range []int{-1, math.MinInt, math.MaxInt, math.MaxInt - 2*h.MiB} {
			refused(t, h.Err(r.Alloc(e.S, size)), core.ErrInvalid, fmt.Sprint(size))
		}
		if !host { // the host may overcommit
			refused(t, h.Err(r.Alloc(e.S, 1<<40)), core.ErrOutOfMemory)
		}
		refused(t, h.Err(r.Alloc(nil, h.KiB)), core.ErrInvalid, "stream")
		closed := e.Stream()
		require.NoError(t, closed.Close())
		refused(t, h.Err(r.Alloc(closed, h.KiB)), core.ErrClosed, "stream")
		e.Check(e.S, b, 1, 0)

		empty := e.Alloc(r, 0)
		assert.Zero(t, empty.Size())
		assert.Equal(t, host, empty.HostAccessible())
		require.NoError(t, errors.Join(
			memory.Fill(e.S, empty, uint32(1)), memory.Copy(e.S, empty, e.Alloc(r, 0)),
			memory.Upload[byte](e.Ctx, e.S, empty, nil), memory.Download[byte](e.Ctx, e.S, nil, empty),
			e.K.AddWords.Launch(e.S, one, empty, uint64(0), uint32(1))))
	})
}

func TestViews(t *testing.T) {
	e := h.New(t)
	pool := newPool(e)
	b := e.Alloc(pool, h.KiB)
	want := h.Pattern(1, h.KiB)
	e.Fill(e.S, b, 1)
	for _, bad := range [][2]int{{-1, 1}, {0, -1}, {0, h.KiB + 1}, {h.KiB, 1}, {h.KiB + 1, 0}, {1, math.MaxInt}, {math.MaxInt, math.MaxInt}} {
		refused(t, h.Err(b.View(bad[0], bad[1])), core.ErrInvalid, "outside")
	}
	assert.Zero(t, h.Own(b.View(h.KiB, 0))(t).Size())
	outer := h.Own(b.View(100, 200))(t)
	inner := h.Own(outer.View(11, 7))(t)
	assert.Equal(t, b.Ptr()+111, inner.Ptr())
	refused(t, h.Err(outer.View(150, 51)), core.ErrInvalid)
	require.NoError(t, memory.Fill(e.S, inner, uint8(9)))
	copy(want[111:], bytes.Repeat([]byte{9}, 7))
	assert.Equal(t, want, e.Read(e.S, b))

	require.NoError(t, errors.Join(b.Close(), outer.Close()))
	assert.Equal(t, h.KiB, e.Used(pool))
	assert.Equal(t, want[111:118], e.Read(e.S, inner))
}

func TestTypedAccess(t *testing.T) {
	e := h.New(t)
	type point struct {
		X, Y float32
		Tag  [2]uint16
	}
	points := []point{{1, 2, [2]uint16{3, 4}}, {5, 6, [2]uint16{7, 8}}}
	b := h.Own(memory.Make[point](e.S, memory.Pinned(), len(points)))(t)
	assert.Equal(t, 24, b.Size())
	require.NoError(t, memory.Upload(e.Ctx, e.S, b, points))
	assert.Equal(t, points, h.Must(memory.Slice[point](b))(t))
	assert.Equal(t, points, download[point](t, e, b))

	type nested struct{ Inner [1]struct{ P *int } }
	for _, err := range []error{
		h.Err(memory.Make[*int](e.S, memory.Pinned(), 1)), h.Err(memory.Slice[string](b)), h.Err(memory.Slice[nested](b)),
		memory.Upload(e.Ctx, e.S, b, make([][]byte, 1)), memory.Download(e.Ctx, e.S, make([]unsafe.Pointer, 3), b),
		h.Err(memory.Slice[any](b)), h.Err(memory.Slice[map[int]int](b)), h.Err(memory.Slice[func()](b)),
	} {
		refused(t, err, core.ErrInvalid, "Go pointers")
	}
	refused(t, h.Err(memory.Slice[struct{}](b)), core.ErrInvalid, "no size")
	refused(t, h.Err(memory.Slice[[5]byte](b)), core.ErrInvalid, "whole elements")
	refused(t, h.Err(memory.Slice[uint64](h.Own(b.View(4, 8))(t))), core.ErrInvalid, "aligned")
	for _, n := range []int{-1, 1 << 61, math.MaxInt} {
		refused(t, h.Err(memory.Make[uint64](e.S, memory.Pinned(), n)), core.ErrInvalid, "elements")
	}
}

func TestWrappedPointer(t *testing.T) {
	e := h.New(t)
	driver := e.Driver()
	ptr := h.Must(driver.MemAlloc(h.KiB))(t)
	defer func() { assert.NoError(t, driver.MemFree(ptr), "cugo must not have freed it") }()
	require.NoError(t, h.Must(memory.Wrap(e.Dev, ptr, h.KiB, nil))(t).Close())

	var released atomic.Int32
	release := func() error { released.Add(1); return nil }
	refused(t, h.Err(memory.Wrap(e.Dev, ptr, -1, release)), core.ErrInvalid)
	refused(t, h.Err(memory.Wrap(e.Dev, 0, 8, release)), core.ErrInvalid, "driver knows")
	refused(t, h.Err(memory.Wrap(e.Dev, ptr, 1<<45, release)), core.ErrInvalid, "driver knows")
	b := h.Must(memory.Wrap(e.Dev, ptr, h.KiB, release))(t)
	assert.False(t, b.HostAccessible())
	open := e.Hold(e.S)
	defer open()
	e.Fill(e.S, b, 1)
	require.NoError(t, errors.Join(b.Close(), b.Close()))
	e.FreeMemory()
	assert.Zero(t, released.Load(), "queued work still uses it")
	open()
	e.Sync()
	assert.EqualValues(t, 1, released.Load())

	for _, r := range []memory.Resource{memory.Pinned(), memory.Managed()} {
		owner := e.Alloc(r, h.KiB)
		assert.True(t, h.Own(memory.Wrap(e.Dev, owner.Ptr()+8, 8, nil))(t).HostAccessible())
	}
}

func TestFailedReleaseReachesCallerOrHandler(t *testing.T) {
	e := h.New(t)
	owner, failure := e.Alloc(newPool(e), h.KiB), errors.New("release failed")
	wrap := func() *memory.Buffer {
		return h.Must(memory.Wrap(e.Dev, owner.Ptr(), h.KiB, func() error { return failure }))(t)
	}
	assert.ErrorIs(t, wrap().Close(), failure)

	b, open := wrap(), e.Hold(e.S)
	require.NoError(t, errors.Join(b.Use(e.S), b.Close()))
	open()
	var warnings []error
	h.Eventually(t, "the handler is told", func() bool { warnings = h.TakeWarnings(); return warnings != nil })
	assert.Equal(t, []error{failure}, warnings)
}

func TestWarningHandlerMayCallCugo(t *testing.T) {
	if !h.Isolated(t) {
		return
	}
	e := h.New(t)
	pool, done := newPool(e), make(chan error, 1)
	core.SetWarningHandler(func(error) { done <- errors.Join(e.Dev.Sync(e.Ctx), pool.Trim(0)) })
	b := h.Must(memory.Wrap(e.Dev, e.Alloc(pool, 8).Ptr(), 8, func() error { return io.EOF }))(t)
	open := e.Hold(e.S)
	require.NoError(t, errors.Join(b.Use(e.S), b.Close()))
	open()
	assert.NoError(t, <-done)
}

// arena is a resource of a user's own: it hands out parts of one buffer.
type arena struct {
	base *memory.Buffer
	next int
	live atomic.Int32
}

func (a *arena) Alloc(s *core.Stream, size int) (*memory.Buffer, error) {
	b, err := memory.Wrap(s.Device(), a.base.Ptr()+bindings.DevicePtr(a.next), size, func() error { a.live.Add(-1); return nil })
	if err != nil {
		return nil, err
	}
	a.next += size
	a.live.Add(1)
	return b, b.Use(s)
}

func TestOwnResource(t *testing.T) {
	e := h.New(t)
	own := &arena{base: e.Alloc(newPool(e), h.MiB)}
	cache := h.Own(memory.NewCache(own, h.MiB))(t)
	for seed := range uint32(3) {
		b := h.Must(memory.Make[uint32](e.S, cache, 256))(t)
		e.Fill(e.S, b, seed)
		e.Check(e.S, b, seed, 0)
		require.NoError(t, b.Close())
	}
	assert.EqualValues(t, 1, own.live.Load())
	require.NoError(t, cache.Close())
	e.Sync()
	assert.Zero(t, own.live.Load())
}
