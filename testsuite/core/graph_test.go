package core_test

import (
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/testing/kernels"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func capture(t *testing.T, e *h.Env, record func(s *core.Stream)) *core.Graph {
	t.Helper()
	return h.Own(e.Dev.Capture(func(s *core.Stream) error { record(s); return nil }))(t)
}

func instantiate(t *testing.T, e *h.Env, record func(s *core.Stream)) *core.GraphExec {
	t.Helper()
	graph := capture(t, e, record)
	defer func() { require.NoError(t, graph.Close()) }()
	return h.Own(graph.Instantiate(core.InstantiateOptions{}))(t)
}

func TestGraphRunsOnlyWhenLaunched(t *testing.T) {
	e := h.New(t)
	b := e.Alloc(newPool(e), h.KiB)
	e.Fill(e.S, b, 1)
	var calls atomic.Int32
	var inner *core.Stream
	exec := instantiate(t, e, func(s *core.Stream) {
		inner = s
		assert.True(t, s.Capturing())
		e.Add(s, b, 5)
		require.NoError(t, s.Call(func() { calls.Add(1) }))
	})
	assert.False(t, e.S.Capturing())
	refused(t, e.K.Empty.Launch(inner, one), core.ErrClosed)
	require.NoError(t, exec.Upload(e.S))
	for launches := range uint32(3) {
		e.Check(e.S, b, 1, 5*launches)
		assert.EqualValues(t, launches, calls.Load())
		runtime.GC()
		require.NoError(t, exec.Launch(e.S))
	}
}

func TestGraphForksAndJoins(t *testing.T) {
	e := h.New(t)
	pool, event := newPool(e), h.Own(e.Dev.NewEvent())(t)
	a, b, c, d := e.Alloc(pool, h.KiB), e.Alloc(pool, h.KiB), e.Alloc(pool, h.KiB), e.Alloc(pool, h.KiB)
	graph := capture(t, e, func(s *core.Stream) {
		e.Fill(s, a, 1)
		left, right, unjoined := h.Must(s.Fork())(t), h.Must(s.Fork())(t), h.Must(s.Fork())(t)
		require.NoError(t, errors.Join(memory.Copy(left, b, a), memory.Copy(right, c, a)))
		e.Fill(unjoined, d, 2)
		require.NoError(t, errors.Join(s.WaitStream(left), left.Close(), event.Record(right), s.WaitEvent(event)))
		e.Add(s, a, 1)
	})
	var dot strings.Builder
	require.NoError(t, graph.WriteDOT(&dot))
	assert.Regexp(t, `(?s)^digraph.*fill_pattern`, dot.String())
	assert.GreaterOrEqual(t, strings.Count(dot.String(), " -> "), 5)
	assert.EqualValues(t, 5, h.Must(e.Driver().GraphGetNodes(graph.Handle(), nil))(t))
	require.NoError(t, h.Own(graph.Instantiate(core.InstantiateOptions{}))(t).Launch(e.S))
	e.Check(e.S, a, 1, 1)
	e.Check(e.S, b, 1, 0)
	e.Check(e.S, c, 1, 0)
	e.Check(e.S, d, 2, 0)
}

func TestGraphKeepsWhatItCaptured(t *testing.T) {
	e := h.New(t)
	pool, k := newPool(e), h.Must(kernels.Load(e.Dev))(t)
	source, target := e.Alloc(pool, h.KiB), e.Alloc(pool, h.KiB)
	e.Fill(e.S, source, 1)
	exec := instantiate(t, e, func(s *core.Stream) {
		require.NoError(t, errors.Join(k.AddWords.Launch(s, one, source, uint64(h.KiB/4), uint32(1)), memory.Copy(s, target, source), source.Close()))
	})
	require.NoError(t, k.Module.Close())
	e.Fill(e.S, e.Alloc(pool, h.KiB), 2)
	require.NoError(t, exec.Launch(e.S))
	e.Check(e.S, target, 1, 1)

	open := e.Hold(e.S)
	require.NoError(t, errors.Join(exec.Launch(e.S), exec.Close()))
	assert.Equal(t, 3*h.KiB, e.Used(pool), "a launch is still queued")
	open()
	e.Sync()
	e.Check(e.S, target, 1, 2)
	assert.Equal(t, 2*h.KiB, e.Used(pool))
}

func TestGraphUpdate(t *testing.T) {
	e := h.New(t)
	pool := newPool(e)
	first, second := e.Alloc(pool, h.KiB), e.Alloc(pool, 2*h.KiB)
	exec := instantiate(t, e, func(s *core.Stream) { e.Fill(s, first, 1) })
	require.NoError(t, exec.Launch(e.S))
	longer := capture(t, e, func(s *core.Stream) { e.Fill(s, second, 2); e.Add(s, second, 1) })
	refused(t, exec.Update(longer), core.ErrInvalid, "instantiate")
	e.Fill(e.S, first, 9)
	require.NoError(t, exec.Launch(e.S))
	e.Check(e.S, first, 1, 0)

	same := capture(t, e, func(s *core.Stream) { e.Fill(s, second, 2) })
	require.NoError(t, errors.Join(exec.Update(same), same.Close(), longer.Close(), first.Close(), exec.Launch(e.S)))
	e.Check(e.S, second, 2, 0)
	require.NoError(t, second.Close())
	e.Sync()
	assert.Equal(t, 2*h.KiB, e.Used(pool), "the executable keeps the new buffer and not the old")
}

func TestCaptureSurvivesWhatItRefuses(t *testing.T) {
	e := h.New(t)
	pool := newPool(e)
	b, managed := e.Alloc(pool, h.KiB), e.Alloc(memory.Managed(), h.KiB)
	outside, inside := h.Own(e.Dev.NewEvent())(t), h.Own(e.Dev.NewEvent())(t)
	require.NoError(t, outside.Record(e.S))
	other := instantiate(t, e, func(s *core.Stream) { e.Add(s, b, 1) })
	cache := h.Own(memory.NewCache(pool, h.MiB))(t)
	cycle(t, cache, e.S, h.KiB)
	exec := instantiate(t, e, func(s *core.Stream) {
		e.Fill(s, b, 1)
		for _, r := range []memory.Resource{pool, cache, memory.Plain(), memory.Pinned(), memory.Managed(), newVirtual(t, e, memory.VirtualOptions{})} {
			refused(t, h.Err(r.Alloc(s, h.KiB)), core.ErrCapturing, "memory.GraphMemory")
		}
		require.NoError(t, inside.Record(s))
		data := make([]byte, h.KiB)
		for i, err := range []error{
			s.Sync(e.Ctx), h.Err(s.Finished()), inside.Sync(e.Ctx), h.Err(inside.Finished()), other.Launch(s), other.Upload(s),
			memory.Upload(e.Ctx, s, b, data), memory.Download(e.Ctx, s, data, b), memory.Prefetch(s, managed, memory.OnHost()),
			s.WaitEvent(outside), e.S.WaitEvent(inside), s.WaitStream(e.S), e.S.WaitStream(s),
		} {
			assert.ErrorIs(t, err, core.ErrCapturing, "call %d", i)
		}
		e.Add(s, b, 2)
	})
	require.NoError(t, exec.Launch(e.S))
	e.Check(e.S, b, 1, 2)
	require.NoError(t, errors.Join(inside.Record(e.S), inside.Sync(e.Ctx)))
}

func TestFailedCaptureLeavesNothing(t *testing.T) {
	e := h.New(t)
	pool, graphs, failure := newPool(e), h.Must(memory.NewGraphMemory(e.Dev))(t), errors.New("gave up")
	begin := func(s *core.Stream) {
		b, scratch := h.Must(pool.Alloc(e.S, h.KiB))(t), h.Own(graphs.Alloc(s, h.KiB))(t)
		require.NoError(t, errors.Join(memory.Copy(h.Must(s.Fork())(t), scratch, b), b.Close()))
	}
	assert.ErrorIs(t, h.Err(e.Dev.Capture(func(s *core.Stream) error { begin(s); return failure })), failure)
	assert.PanicsWithValue(t, failure, func() { _, _ = e.Dev.Capture(func(s *core.Stream) error { begin(s); panic(failure) }) })
	refused(t, h.Err(e.Dev.Capture(func(s *core.Stream) error {
		begin(s)
		assert.Error(t, e.Driver().StreamSynchronize(s.Handle()))
		refused(t, h.Err(pool.Alloc(s, 8)), core.ErrCapturing)
		refused(t, h.Err(graphs.Alloc(s, 8)), core.ErrCapturing)
		return nil
	})), bindings.ErrStreamCaptureInvalidated)
	e.Sync()
	assert.Zero(t, e.Used(pool))
}

// disturb does what would break a global capture if cugo did not take care.
func disturb(e *h.Env, pool *memory.Pool) error {
	s, err := e.Dev.NewStream()
	if err != nil {
		return err
	}
	virtual, err := memory.NewVirtual(e.Dev, memory.VirtualOptions{})
	for _, r := range []memory.Resource{pool, memory.Plain(), memory.Pinned(), virtual} {
		b, failed := memory.Make[byte](s, r, h.KiB)
		got := make([]byte, h.KiB)
		err = errors.Join(err, failed, memory.Upload(e.Ctx, s, b, h.Pattern(1, h.KiB)), memory.Download(e.Ctx, s, got, b),
			h.Diff(h.Pattern(1, h.KiB), got), b.Close())
	}
	return errors.Join(err, h.Err(pool.Stats()), h.Err(pool.Peers()), pool.SetPeers(), pool.ResetPeaks(), pool.Trim(0), s.Sync(e.Ctx), s.Close(), e.Dev.Err())
}

func TestCapturesInManyGoroutines(t *testing.T) {
	e := h.New(t)
	pool, graphs := newPool(e), h.Must(memory.NewGraphMemory(e.Dev))(t)
	const n = 8
	var targets [n]*memory.Buffer
	var captured [n]*core.Graph
	for i := range targets {
		targets[i] = e.Alloc(pool, h.KiB)
	}
	h.Together(t, n+2, func(i int) (err error) {
		if i >= n {
			return disturb(e, pool)
		}
		captured[i], err = e.Dev.Capture(func(s *core.Stream) error {
			scratch, err := graphs.Alloc(s, h.KiB)
			err = errors.Join(err, e.K.FillPattern.Launch(s, one, scratch, uint64(h.KiB/4), uint32(i)))
			for range 10 {
				time.Sleep(100 * time.Microsecond) // the goroutine wakes on any thread
				err = errors.Join(err, e.K.AddWords.Launch(s, one, scratch, uint64(h.KiB/4), uint32(1)))
			}
			if i == 0 {
				err = errors.Join(err, disturb(e, pool), e.Dev.Sync(e.Ctx))
			}
			return errors.Join(err, memory.Copy(s, targets[i], scratch), scratch.Close())
		})
		return err
	})
	for i, graph := range captured {
		require.NoError(t, h.Own(h.Own(graph, nil)(t).Instantiate(core.InstantiateOptions{}))(t).Launch(e.S))
		e.Check(e.S, targets[i], uint32(i), 10)
	}
}

func TestCapturesOfOtherCodeAreLeftAlone(t *testing.T) {
	for _, mode := range []bindings.StreamCaptureMode{bindings.StreamCaptureModeGlobal, bindings.StreamCaptureModeThreadLocal} {
		t.Run(mode.String(), func(t *testing.T) {
			e := h.New(t)
			pool, driver := newPool(e), e.Driver()
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			theirs := h.Must(driver.StreamCreate(uint32(bindings.StreamNonBlocking)))(t)
			s := h.Must(e.Dev.WrapStream(theirs))(t)
			b, dropped := h.Own(pool.Alloc(s, h.KiB))(t), h.Own(pool.Alloc(s, h.KiB))(t)
			e.Sync()
			require.NoError(t, driver.StreamBeginCapture(theirs, mode))
			e.Fill(s, b, 1)
			assert.NoError(t, errors.Join(dropped.Close(), disturb(e, pool)))
			refused(t, h.Err(pool.Alloc(s, 8)), core.ErrCapturing)
			refused(t, s.Sync(e.Ctx), core.ErrCapturing)
			refused(t, s.Close(), core.ErrCapturing)
			graph := h.Must(driver.StreamEndCapture(theirs))(t)
			assert.EqualValues(t, 1, h.Must(driver.GraphGetNodes(graph, nil))(t))
			require.NoError(t, errors.Join(driver.GraphDestroy(graph), s.Close(), driver.StreamDestroy(theirs)))
		})
	}
}

// Where a real driver would use freed memory, the simulator reports a violation.
func TestGraphClosesBesideItsExecutables(t *testing.T) {
	for name, use := range map[string]func(*core.GraphExec, *core.Stream) error{
		"Close":  func(exec *core.GraphExec, _ *core.Stream) error { return exec.Close() },
		"Launch": (*core.GraphExec).Launch,
	} {
		t.Run(name, func(t *testing.T) {
			e := h.New(t)
			for range 500 {
				graph := capture(t, e, func(s *core.Stream) { require.NoError(t, e.K.Empty.Launch(s, one)) })
				execs := make([]*core.GraphExec, 4)
				for i := range execs {
					execs[i] = h.Must(graph.Instantiate(core.InstantiateOptions{}))(t)
				}
				h.Together(t, 1+len(execs), func(i int) error {
					if i == len(execs) {
						return graph.Close()
					}
					return use(execs[i], e.S)
				})
				for _, exec := range execs {
					require.NoError(t, exec.Close())
				}
			}
		})
	}
}

// Other closes are put off while a free waits inside the driver for a stream of other code.
func TestGraphMemoryCountsAsClosedWhileTheDriverIsBlocked(t *testing.T) {
	e := h.New(t)
	graphs, pinned := h.Must(memory.NewGraphMemory(e.Dev))(t), e.Alloc(memory.Pinned(), 8)
	var scratch *memory.Buffer
	graph := h.Own(e.Dev.Capture(func(s *core.Stream) (err error) { scratch, err = graphs.Alloc(s, 8); return err }))(t)
	exec := h.Own(graph.Instantiate(core.InstantiateOptions{}))(t)
	require.NoError(t, errors.Join(exec.Launch(e.S), e.S.Sync(e.Ctx)))
	foreign := h.Must(e.Driver().StreamCreate(uint32(bindings.StreamNonBlocking)))(t)
	open, dev := e.HoldHandle(foreign), (*gpu.Device)(e.Dev)
	require.NoError(t, errors.Join(e.Driver().StreamDestroy(foreign), pinned.Close()))
	h.Eventually(t, "the free has begun", dev.Blocked)
	launched := make(chan struct{})
	defer close(launched)
	dev.Later(func() error { <-launched; return nil }) // whatever is put off stays so
	require.NoError(t, h.Returns(t, "Close", scratch.Close))
	open()
	require.NoError(t, exec.Launch(e.S))
}
