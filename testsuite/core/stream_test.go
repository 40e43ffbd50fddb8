package core_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestStreamsAreOrderedOnlyOnRequest(t *testing.T) {
	for name, follow := range map[string]func(t *testing.T, e *h.Env) *core.Stream{
		"event": func(t *testing.T, e *h.Env) *core.Stream {
			s, event := e.Stream(), h.Must(e.Dev.NewEvent())(t)
			require.NoError(t, errors.Join(event.Record(e.S), s.WaitEvent(event), event.Close()))
			return s
		},
		"stream": func(t *testing.T, e *h.Env) *core.Stream {
			s := e.Stream()
			require.NoError(t, errors.Join(s.WaitStream(e.S), s.WaitStream(s)))
			return s
		},
		"fork": func(t *testing.T, e *h.Env) *core.Stream { return h.Own(e.S.Fork())(t) },
	} {
		t.Run(name, func(t *testing.T) {
			e := h.New(t)
			b, unrelated := e.Alloc(newPool(e), h.KiB), e.Stream()
			e.Fill(e.S, b, 1)
			e.Sync()
			open := e.Hold(e.S)
			e.Fill(e.S, b, 2)
			s := follow(t, e)
			wrong := e.Verify(s, b, 2, 0)
			e.Check(unrelated, b, 1, 0)
			refused(t, s.Sync(soon(t)), context.DeadlineExceeded)
			open()
			require.NoError(t, s.Sync(e.Ctx))
			assert.Zero(t, wrong())
		})
	}
}

func TestEventFollowsItsLatestRecording(t *testing.T) {
	e := h.New(t)
	event, idle, early := h.Own(e.Dev.NewEvent())(t), e.Stream(), e.Stream()
	assert.True(t, h.Must(event.Finished())(t), "an event that was never recorded")
	require.NoError(t, errors.Join(idle.WaitEvent(event), idle.Sync(e.Ctx)))

	open := e.Hold(e.S)
	require.NoError(t, errors.Join(event.Record(e.S), early.WaitEvent(event)))
	assert.False(t, h.Must(event.Finished())(t))
	require.NoError(t, errors.Join(event.Record(idle), event.Sync(e.Ctx)))
	assert.False(t, h.Must(early.Finished())(t), "an earlier wait keeps the earlier point")
	open()
	require.NoError(t, early.Sync(e.Ctx))
	assert.True(t, h.Must(early.Finished())(t))
}

func TestEventsMeasureTime(t *testing.T) {
	e := h.New(t)
	start, end, plain := h.Own(e.Dev.NewTimingEvent())(t), h.Own(e.Dev.NewTimingEvent())(t), h.Own(e.Dev.NewEvent())(t)
	refused(t, h.Err(end.Since(start)), core.ErrInvalid, "recorded")
	open := e.Hold(e.S)
	const spin = 5 * time.Millisecond
	require.NoError(t, errors.Join(start.Record(e.S), e.K.Spin.Launch(e.S, one, spin), end.Record(e.S), plain.Record(e.S)))
	refused(t, h.Err(end.Since(start)), bindings.ErrNotReady, "wait for both")
	began := time.Now()
	open()
	require.NoError(t, end.Sync(e.Ctx))
	elapsed := h.Must(end.Since(start))(t)
	assert.Greater(t, elapsed, spin*9/10)
	assert.Less(t, elapsed, 2*time.Since(began))
	refused(t, h.Err(plain.Since(start)), core.ErrInvalid, "NewTimingEvent")
}

func TestStreamPriorities(t *testing.T) {
	e := h.New(t)
	least, most, err := e.Dev.StreamPriorities()
	require.NoError(t, err)
	require.Less(t, most, least)
	for asked, want := range map[int]int{least: least, most: most, most - 100: most, least + 100: least} {
		s := h.Own(e.Dev.NewPriorityStream(asked))(t)
		assert.Equal(t, want, h.Must(s.Priority())(t))
		assert.Equal(t, want, h.Must(h.Own(s.Fork())(t).Priority())(t))
	}
	refused(t, h.Err(e.Dev.NewPriorityStream(1<<32)), core.ErrInvalid)
}

func TestGoFunctionsRunInStreamOrder(t *testing.T) {
	e := h.New(t)
	b := e.Alloc(memory.Pinned(), 4)
	word, seen := h.Must(memory.Slice[uint32](b))(t), make(chan uint32, 3)
	word[0] = 1
	open := e.Hold(e.S)
	for range cap(seen) {
		e.Add(e.S, b, 1)
		require.NoError(t, e.S.Call(func() { seen <- word[0]; word[0] *= 10 }))
	}
	assert.Empty(t, seen)
	open()
	require.NoError(t, e.S.Sync(e.Ctx))
	require.Len(t, seen, 3)
	assert.Equal(t, []uint32{2, 21, 211}, []uint32{<-seen, <-seen, <-seen})
}

func TestClosedStreamFinishesItsWork(t *testing.T) {
	e := h.New(t)
	s := e.Stream()
	b := h.Own(newPool(e).Alloc(s, h.KiB))(t)
	open := e.Hold(s)
	e.Fill(s, b, 3)
	require.NoError(t, s.Close())
	refused(t, e.Dev.Sync(soon(t)), context.DeadlineExceeded)
	open()
	e.Sync()
	e.Check(e.S, b, 3, 0)
}

func TestWrappedStreamIsBorrowed(t *testing.T) {
	e := h.New(t)
	pool, driver := newPool(e), e.Driver()
	theirs := h.Must(driver.StreamCreate(uint32(bindings.StreamNonBlocking)))(t)
	for _, handle := range []bindings.Stream{theirs, 0, bindings.StreamLegacy} {
		s := h.Must(e.Dev.WrapStream(handle))(t)
		assert.Equal(t, handle, s.Handle())
		b := h.Must(pool.Alloc(s, h.KiB))(t)
		e.Fill(s, b, 4)
		require.NoError(t, h.Own(e.Dev.NewEvent())(t).Record(s))
		e.Check(s, b, 4, 0)
		require.NoError(t, errors.Join(s.Close(), b.Close()))
		require.NoError(t, driver.StreamSynchronize(handle))
	}
	require.NoError(t, driver.StreamDestroy(theirs))
	refused(t, h.Err(e.Dev.WrapStream(bindings.StreamPerThread)), core.ErrInvalid, "goroutines change threads")
}

func TestWrappedStreamMayBeDestroyedWithWorkQueued(t *testing.T) {
	e := h.New(t)
	pool, driver := newPool(e), e.Driver()
	theirs := h.Must(driver.StreamCreate(uint32(bindings.StreamNonBlocking)))(t)
	s := h.Must(e.Dev.WrapStream(theirs))(t)
	b := h.Must(pool.Alloc(s, h.KiB))(t)
	open := e.Hold(s)
	e.Fill(s, b, 1)
	wrong := e.Verify(s, b, 2, 0)
	require.NoError(t, errors.Join(s.Close(), driver.StreamDestroy(theirs), b.Close()))
	assert.Equal(t, h.KiB, e.Used(pool))
	open()
	e.Sync()
	assert.Equal(t, h.KiB/4, wrong())
	assert.Zero(t, e.Used(pool))
}

func TestWrappedStreamIsLeftAloneOnceCloseReturns(t *testing.T) {
	e := h.New(t)
	driver := e.Driver()
	theirs := h.Must(driver.StreamCreate(uint32(bindings.StreamNonBlocking)))(t)
	s := h.Must(e.Dev.WrapStream(theirs))(t)
	b, got := h.Own(newPool(e).Alloc(s, h.KiB))(t), make([]byte, h.KiB)
	open := e.Hold(s)
	e.Fill(s, b, 1)
	done := make(chan error, 1)
	go func() { done <- memory.Download(e.Ctx, s, got, b) }()
	h.Eventually(t, "the download waits", func() bool { return waiting(t) == 1 })
	time.AfterFunc(5*time.Millisecond, open)
	require.NoError(t, errors.Join(s.Close(), driver.StreamDestroy(theirs)))
	require.NoError(t, errors.Join(<-done, h.Diff(h.Pattern(1, h.KiB), got)))
}

// Streams share eight hardware queues. When more are busy, the driver puts some behind one that waits.
func TestAWaitingStreamHoldsUpOthersOnlyWhenManyAreBusy(t *testing.T) {
	for busy, holdsUp := range map[int]bool{4: false, 32: true} {
		t.Run(strconv.Itoa(busy), func(t *testing.T) {
			e := h.New(t)
			streams := make([]*core.Stream, busy)
			for i := range streams {
				streams[i] = e.Stream()
			}
			open := e.Hold(e.S)
			require.NoError(t, e.K.Empty.Launch(e.S, one))
			time.Sleep(50 * time.Millisecond)
			for range 10 {
				for _, s := range streams {
					require.NoError(t, errors.Join(e.K.Spin.Launch(s, one, uint64(3*time.Millisecond)), e.K.Empty.Launch(s, one)))
				}
			}
			ctx, cancel := context.WithTimeout(e.Ctx, time.Second)
			defer cancel()
			if !holdsUp {
				ctx = e.Ctx
			}
			require.Equal(t, holdsUp, slices.ContainsFunc(streams, func(s *core.Stream) bool { return s.Sync(ctx) != nil }))
			open()
		})
	}
}
