package core_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestOneFunctionRunsDirectlyOrCaptured(t *testing.T) {
	e := h.New(t)
	const size = 1000
	graphs := h.Must(memory.NewGraphMemory(e.Dev))(t)
	target := e.Alloc(graphs, size)
	work := func(s *core.Stream) {
		scratch := h.Must(graphs.Alloc(s, size))(t)
		add := func() error { return e.K.AddBytes.Launch(s, kernels.Over(size), scratch, uint64(size), uint8(1)) }
		require.NoError(t, errors.Join(memory.Fill(s, scratch, uint8(0)), add(), add(), memory.Copy(s, target, scratch), scratch.Close()))
		require.NoError(t, h.Must(graphs.Alloc(s, 0))(t).Close())
	}
	work(e.S)
	assert.Equal(t, bytes.Repeat([]byte{2}, size), e.Read(e.S, target))
	exec := instantiate(t, e, work)
	for range 3 {
		require.NoError(t, errors.Join(memory.Fill(e.S, target, uint8(9)), exec.Launch(e.S)))
		assert.Equal(t, bytes.Repeat([]byte{2}, size), e.Read(e.S, target))
	}
}

func TestCapturedFreeFollowsEveryFork(t *testing.T) {
	e := h.New(t)
	graphs := h.Must(memory.NewGraphMemory(e.Dev))(t)
	target := e.Alloc(graphs, h.KiB)
	exec := instantiate(t, e, func(s *core.Stream) {
		scratch := h.Must(graphs.Alloc(s, h.KiB))(t)
		e.Fill(s, scratch, 1)
		fork := h.Must(s.Fork())(t)
		require.NoError(t, errors.Join(e.K.Spin.Launch(fork, one, time.Millisecond), memory.Copy(fork, target, scratch), scratch.Close()))
		next := h.Must(graphs.Alloc(s, h.KiB))(t)
		e.Fill(s, next, 2)
		require.NoError(t, next.Close())
	})
	require.NoError(t, exec.Launch(e.S))
	e.Check(e.S, target, 1, 0)
}

// unfreed makes a graph that allocates and fills a buffer, and leaves it open.
func unfreed(t *testing.T, e *h.Env, opts core.InstantiateOptions) (exec *core.GraphExec, b *memory.Buffer) {
	graph := capture(t, e, func(s *core.Stream) {
		b = h.Own(h.Must(memory.NewGraphMemory(e.Dev))(t).Alloc(s, h.MiB))(t)
		e.Fill(s, b, 1)
	})
	defer func() { require.NoError(t, graph.Close()) }()
	return h.Own(graph.Instantiate(opts))(t), b
}

func TestOpenGraphBufferBlocksARelaunch(t *testing.T) {
	e := h.New(t)
	exec, b := unfreed(t, e, core.InstantiateOptions{})
	refused(t, memory.Fill(e.S, b, uint8(0)), core.ErrInvalid, "until its graph is launched")
	require.NoError(t, exec.Launch(e.S))
	refused(t, exec.Launch(e.S), core.ErrInvalid, "AutoFree")
	e.Check(e.S, b, 1, 0)
	require.NoError(t, errors.Join(b.Close(), exec.Launch(e.S), exec.Launch(e.S)))
	require.NoError(t, exec.Launch(e.Stream()))
}

func TestAutoFreeAllowsARelaunch(t *testing.T) {
	e := h.New(t)
	exec, b := unfreed(t, e, core.InstantiateOptions{AutoFree: true})
	for range 3 {
		require.NoError(t, exec.Launch(e.S))
		e.Add(e.S, b, 1)
		e.Check(e.S, b, 1, 1)
	}
	require.NoError(t, exec.Close())
	e.Sync()
	e.Check(e.S, b, 1, 1)
}

func TestRelaunchWaitsForReadersOfTheLastLaunch(t *testing.T) {
	for _, autoFree := range []bool{false, true} {
		t.Run(fmt.Sprint("AutoFree ", autoFree), func(t *testing.T) {
			e := h.New(t)
			exec, b := unfreed(t, e, core.InstantiateOptions{AutoFree: autoFree})
			reader := e.Stream()
			require.NoError(t, exec.Launch(e.S))
			e.Add(e.S, b, 1)
			e.Sync()
			open := e.Hold(reader)
			wrong := e.Verify(reader, b, 1, 1)
			if !autoFree {
				require.NoError(t, b.Close())
			}
			require.NoError(t, exec.Launch(e.S))
			refused(t, e.S.Sync(soon(t)), context.DeadlineExceeded)
			open()
			e.Sync()
			assert.Zero(t, wrong())
		})
	}
}

func TestGraphMemoryStatsAndTrim(t *testing.T) {
	e := h.New(t)
	graphs := h.Must(memory.NewGraphMemory(e.Dev))(t)
	stats := func() memory.Stats { return h.Must(graphs.Stats())(t) }
	require.NoError(t, graphs.ResetPeaks())
	exec, b := unfreed(t, e, core.InstantiateOptions{})
	require.NoError(t, errors.Join(exec.Launch(e.S), e.S.Sync(e.Ctx), graphs.Trim()))
	e.Check(e.S, b, 1, 0)
	live := stats()
	assert.GreaterOrEqual(t, min(live.Used, live.Reserved, live.UsedPeak, live.ReservedPeak), b.Size())
	require.NoError(t, errors.Join(b.Close(), exec.Close()))
	e.Sync()
	assert.Positive(t, stats().Reserved)
	require.NoError(t, graphs.Trim())
	assert.Equal(t, memory.Stats{UsedPeak: live.UsedPeak, ReservedPeak: live.ReservedPeak}, stats())
	require.NoError(t, graphs.ResetPeaks())
	assert.Zero(t, stats())
}

// A graph has the same memory at each launch, so the next launch must wait for whatever still reads the last one's.
func TestLaunchWaitsForTheReadersOfItsLastMemory(t *testing.T) {
	for _, closeStream := range []bool{false, true} {
		t.Run(fmt.Sprint("reader closed: ", closeStream), func(t *testing.T) {
			e := h.New(t)
			graphs := h.Must(memory.NewGraphMemory(e.Dev))(t)
			var b *memory.Buffer
			g := h.Own(e.Dev.Capture(func(s *core.Stream) error {
				b = h.Own(graphs.Alloc(s, h.KiB))(t)
				e.Fill(s, b, 1)
				return nil
			}))(t)
			exec, reader := h.Own(g.Instantiate(core.InstantiateOptions{}))(t), e.Stream()
			require.NoError(t, exec.Launch(reader))
			e.Add(reader, b, 5)
			require.NoError(t, reader.Sync(e.Ctx))
			open := e.Hold(reader)
			wrong := e.Verify(reader, b, 1, 5)
			require.NoError(t, b.Close())
			if closeStream {
				require.NoError(t, reader.Close())
			}
			defer time.AfterFunc(20*time.Millisecond, open).Stop()
			require.NoError(t, exec.Launch(e.S))
			e.Sync()
			assert.Zero(t, wrong())
		})
	}
}

func TestLaunchAfterOneOnAStreamThatIsClosed(t *testing.T) {
	e := h.New(t)
	graphs := h.Must(memory.NewGraphMemory(e.Dev))(t)
	var b *memory.Buffer
	g := h.Own(e.Dev.Capture(func(s *core.Stream) error {
		b = h.Own(graphs.Alloc(s, h.KiB))(t)
		e.Fill(s, b, 1)
		return nil
	}))(t)
	exec, first := h.Own(g.Instantiate(core.InstantiateOptions{AutoFree: true}))(t), e.Stream()
	open := e.Hold(first)
	require.NoError(t, errors.Join(exec.Launch(first), e.S.WaitStream(first), first.Close()))
	defer time.AfterFunc(20*time.Millisecond, open).Stop()
	require.NoError(t, exec.Launch(e.S))
	e.Check(e.S, b, 1, 0)
}
