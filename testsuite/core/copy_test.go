package core_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// copySizes lie on both sides of each size at which a copy of a Go slice takes another way.
var copySizes = []int{
	1, 3, 4*h.KiB + 1, 64 * h.KiB, 64*h.KiB + 1, 256 * h.KiB, 256*h.KiB + 1, h.MiB - 1, h.MiB, h.MiB + 1,
	4*h.MiB - 1, 4 * h.MiB, 4*h.MiB + 1, 6 * h.MiB,
}

func TestSliceCopiesOfEverySize(t *testing.T) {
	e := h.New(t)
	const margin, filler = 13, 0xee
	// The last size is more than the pinned chunks of all the goroutines that share a copy.
	sizes := append(slices.Clone(copySizes), (4*min(runtime.GOMAXPROCS(0), 8)+3)*h.MiB+5)
	source := h.Pattern(1, slices.Max(sizes)+2*margin)
	guard := bytes.Repeat([]byte{filler}, margin)
	for _, r := range []memory.Resource{newPool(e), memory.Pinned()} {
		all := e.Alloc(r, len(source))
		for i, size := range sizes {
			if all.HostAccessible() && size > 2*h.MiB {
				break // the CPU copies any size the same way
			}
			whole := h.Own(all.View(0, size+2*margin))(t)
			part, want := h.Own(whole.View(margin, size))(t), source[i:i+size]
			require.NoError(t, memory.Fill(e.S, whole, uint8(filler)))
			require.NoError(t, memory.Upload(e.Ctx, e.S, part, want))
			require.NoError(t, h.Diff(slices.Concat(guard, want, guard), e.Read(e.S, whole)), "upload of %d", size)

			got := bytes.Repeat([]byte{filler}, size+2*margin)
			require.NoError(t, memory.Download(e.Ctx, e.S, got[margin:margin+size], part))
			require.NoError(t, h.Diff(slices.Concat(guard, want, guard), got), "download of %d", size)
		}
	}
}

// ways has one size for each way of copying.
var ways = []int{4 * h.KiB, 600 * h.KiB, 2 * h.MiB, 6 * h.MiB}

func TestSliceCopiesKeepStreamOrder(t *testing.T) {
	e := h.New(t)
	pool := newPool(e)
	for _, size := range ways {
		b, data := e.Alloc(pool, size), h.Pattern(2, size)
		time.AfterFunc(5*time.Millisecond, e.Hold(e.S))
		e.Fill(e.S, b, 1)
		wrong := e.Verify(e.S, b, 1, 0)
		require.NoError(t, memory.Upload(e.Ctx, e.S, b, data))
		clear(data) // the slice is the caller's again
		e.Check(e.S, b, 2, 0)
		assert.Zero(t, wrong(), "the upload of %d overtook a kernel", size)

		time.AfterFunc(5*time.Millisecond, e.Hold(e.S))
		e.Fill(e.S, b, 3)
		require.NoError(t, h.Diff(h.Pattern(3, size), e.Read(e.S, b)))
	}
}

func TestSmallUploadsQueueBehindAHeldStream(t *testing.T) {
	e := h.New(t)
	pool, other := newPool(e), e.Stream()
	open := e.Hold(e.S)
	var queued []*memory.Buffer
	for {
		b := e.Alloc(pool, h.KiB)
		ctx, cancel := context.WithTimeout(e.Ctx, 100*time.Millisecond)
		err := memory.Upload(ctx, e.S, b, h.Pattern(uint32(len(queued)), h.KiB))
		if cancel(); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			break
		}
		queued = append(queued, b)
		require.Less(t, len(queued), 500, "pinned memory for copies is bounded")
	}
	require.NotEmpty(t, queued)
	b := h.Own(pool.Alloc(other, h.KiB))(t)
	require.NoError(t, memory.Upload(e.Ctx, other, b, h.Pattern(999, h.KiB)), "another stream goes on")
	require.NoError(t, h.Diff(h.Pattern(999, h.KiB), e.Read(other, b)))
	open()
	for seed, b := range queued {
		e.Check(e.S, b, uint32(seed), 0)
	}
}

func TestCancelledCopyLeavesTheSliceAlone(t *testing.T) {
	e := h.New(t)
	pool := newPool(e)
	for _, size := range ways {
		b, data := e.Alloc(pool, size), make([]byte, size)
		e.Fill(e.S, b, 1)
		open := e.Hold(e.S)
		refused(t, memory.Download(soon(t), e.S, data, b), context.DeadlineExceeded)
		if size > h.MiB {
			refused(t, memory.Upload(soon(t), e.S, b, data), context.DeadlineExceeded)
		}
		open()
		e.Check(e.S, b, 1, 0)
		require.NoError(t, h.Diff(make([]byte, size), data))
	}
}

// countdown is a context that ends when it has been asked often enough.
type countdown struct {
	context.Context
	cancel func()
	left   atomic.Int32
}

func (c *countdown) Err() error {
	if c.left.Add(-1) < 0 {
		c.cancel()
	}
	return c.Context.Err()
}

func TestLargeCopyCancelledHalfWay(t *testing.T) {
	e := h.New(t)
	b := e.Alloc(newPool(e), 16*h.MiB)
	halfWay := func() context.Context {
		e.Sync()
		ctx := new(countdown)
		ctx.Context, ctx.cancel = context.WithCancel(e.Ctx)
		ctx.left.Store(4)
		return ctx
	}
	data := h.Pattern(1, b.Size())
	for range 9 { // more often than there are lanes, so that a lost one would show
		refused(t, memory.Upload(halfWay(), e.S, b, data), context.Canceled)
	}
	require.NoError(t, memory.Upload(e.Ctx, e.S, b, data))
	refused(t, memory.Download(halfWay(), e.S, data, b), context.Canceled)
	clear(data)
	e.Check(e.S, b, 1, 0)
	require.NoError(t, h.Diff(make([]byte, len(data)), data), "written after the call returned")
}

func TestSliceCopiesFromManyGoroutines(t *testing.T) {
	e := h.New(t)
	pool, source := newPool(e), h.Pattern(1, 7*h.MiB)
	h.Together(t, 40, func(i int) error {
		s := e.S
		if i%3 != 0 {
			own, err := e.Dev.NewStream()
			if s = own; err != nil {
				return err
			}
			defer own.Close()
		}
		size := ways[i%len(ways)]
		b, err := pool.Alloc(s, size)
		got := make([]byte, size)
		for round := 0; round < max(1, 8*ways[1]/max(size, ways[1])) && err == nil; round++ {
			want := source[100*i+round:][:size]
			err = errors.Join(memory.Upload(e.Ctx, s, b, want), memory.Download(e.Ctx, s, got, b), h.Diff(want, got))
		}
		return errors.Join(err, b.Close())
	})
}

func TestCopyBetweenEveryKind(t *testing.T) {
	eachResource(t, func(t *testing.T, e *h.Env, r memory.Resource, _ bool) {
		const n = 5000
		b := h.Own(memory.Make[uint32](e.S, r, n))(t)
		for i, kind := range []memory.Resource{r, memory.Plain(), memory.Pinned(), memory.Managed()} {
			other := h.Own(memory.Make[uint32](e.S, kind, n))(t)
			e.Fill(e.S, other, uint32(i))
			require.NoError(t, memory.Copy(e.S, b, other))
			e.Add(e.S, b, 1)
			require.NoError(t, memory.Copy(e.S, other, b))
			e.Check(e.S, other, uint32(i), 1)
		}
	})
}

func TestCopiesCheckSizesAndOverlap(t *testing.T) {
	e := h.New(t)
	b := e.Alloc(newPool(e), 64)
	view := func(offset, size int) *memory.Buffer { return h.Own(b.View(offset, size))(t) }
	e.Fill(e.S, b, 1)
	refused(t, memory.Copy(e.S, view(0, 8), view(32, 9)), core.ErrInvalid, "9 bytes", "View")
	refused(t, memory.Copy(e.S, view(0, 32), view(31, 32)), core.ErrInvalid, "overlap")
	refused(t, memory.Copy(e.S, view(31, 32), view(0, 32)), core.ErrInvalid, "overlap")
	refused(t, memory.Upload(e.Ctx, e.S, b, make([]uint32, 17)), core.ErrInvalid, "68 bytes")
	refused(t, memory.Download(e.Ctx, e.S, make([]byte, 63), b), core.ErrInvalid, "63 bytes")
	e.Check(e.S, b, 1, 0)
	require.NoError(t, memory.Copy(e.S, view(32, 32), view(0, 32)))
	assert.Equal(t, bytes.Repeat(h.Pattern(1, 32), 2), e.Read(e.S, b))
}

func TestFill(t *testing.T) {
	e := h.New(t)
	b := e.Alloc(newPool(e), 12)
	require.NoError(t, memory.Fill(e.S, b, int8(-2)))
	assert.Equal(t, slices.Repeat([]int8{-2}, 12), download[int8](t, e, b))
	require.NoError(t, memory.Fill(e.S, b, uint16(0x1234)))
	assert.Equal(t, slices.Repeat([]uint16{0x1234}, 6), download[uint16](t, e, b))
	require.NoError(t, memory.Fill(e.S, b, float32(1.5)))
	refused(t, memory.Fill(e.S, h.Own(b.View(0, 6))(t), uint32(1)), core.ErrInvalid, "divide")
	refused(t, memory.Fill(e.S, h.Own(b.View(1, 4))(t), uint16(1)), core.ErrInvalid, "divide")
	assert.Equal(t, []float32{1.5, 1.5, 1.5}, download[float32](t, e, b))
}

func TestCopy2D(t *testing.T) {
	e := h.New(t)
	const width, height = 13, 5
	for _, r := range []memory.Resource{newPool(e), memory.Pinned()} {
		src := memory.Rows{Buffer: e.Alloc(r, 200), Offset: 7, Pitch: 40}
		dst := memory.Rows{Buffer: e.Alloc(memory.Plain(), 3+4*17+width), Offset: 3, Pitch: 17}
		e.Fill(e.S, src.Buffer, 1)
		require.NoError(t, memory.Fill(e.S, dst.Buffer, uint8(0)))
		require.NoError(t, memory.Copy2D(e.S, dst, src, width, height))
		for _, shape := range [][2]int{{width + 1, height}, {width, height + 1}, {18, 1}, {-1, 1}, {1, -1}, {1, math.MaxInt}, {math.MaxInt, 1}} {
			refused(t, memory.Copy2D(e.S, dst, src, shape[0], shape[1]), core.ErrInvalid)
		}
		for _, bad := range [][2]int{{-1, 40}, {math.MaxInt, 40}, {math.MinInt, 40}, {0, math.MaxInt}, {0, 0}, {0, -40}} {
			refused(t, memory.Copy2D(e.S, dst, memory.Rows{Buffer: src.Buffer, Offset: bad[0], Pitch: bad[1]}, width, height), core.ErrInvalid, "source")
		}
		require.NoError(t, memory.Copy2D(e.S, dst, src, 0, height))
		want := make([]byte, dst.Buffer.Size())
		for row := range height {
			copy(want[3+17*row:], h.Pattern(1, 200)[7+40*row:][:width])
		}
		assert.Equal(t, want, e.Read(e.S, dst.Buffer))
	}
}

// The driver waits for every stream when it makes a context's 36th.
func TestFirstLongCopyDoesNotWaitForOtherStreams(t *testing.T) {
	if !h.Isolated(t) {
		return
	}
	dev := h.Must(core.OpenDevice(0))(t)
	streams := make([]*core.Stream, 30)
	for i := range streams {
		streams[i] = h.Own(dev.NewStream())(t)
	}
	s, held := streams[0], streams[1]
	b := h.Own(memory.Plain().Alloc(s, 4*h.MiB))(t)
	copied, release := context.WithTimeout(t.Context(), h.Timeout/3)
	defer release()
	require.NoError(t, held.Call(func() { <-copied.Done() }))
	require.NoError(t, memory.Upload(t.Context(), s, b, make([]byte, 4*h.MiB)))
	require.NoError(t, copied.Err(), "the copy ended only when the other stream was let go")
}
