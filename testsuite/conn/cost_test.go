package conn_test

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// allocations counts, by their stacks, the heap allocations so far under package ipc. Those of the simulator,
// and the records that the runtime keeps for goroutines that block, are left out.
func allocations() map[string]int64 {
	runtime.GC()
	runtime.GC() // the profile lags by up to two cycles
	runtime.GC()
	n, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, 2*n+100)
	n, _ = runtime.MemProfile(records, true)
	counts := map[string]int64{}
	for _, record := range records[:n] {
		var stack string
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			stack += frame.Function + "\n"
		}
		if strings.Contains(stack, "/core/ipc.") && !strings.Contains(stack, "/sim/") && !strings.Contains(stack, "runtime.cgocallback") && !strings.Contains(stack, "Sudog") {
			counts[stack] += record.AllocObjects
		}
	}
	return counts
}

func TestRingFramesAllocateNothing(t *testing.T) {
	e := begin(t)
	ring := newRing(t, e, sharedPool(e), 2)
	reader, _ := addReader(t, e, ring)
	meta := label(1)
	run := func(frames int) {
		h.Together(t, 2, func(side int) (err error) {
			for i := 0; i < frames && err == nil; i++ {
				if i%20 == 10*side {
					time.Sleep(time.Millisecond) // so that the other side sleeps
				}
				if side == 0 {
					err = errors.Join(h.Err(ring.Acquire(e.Ctx)), ring.Publish(size, meta))
				} else {
					frame, failed := reader.Next(e.Ctx)
					err = errors.Join(failed, frame.Release())
				}
			}
			return err
		})
	}
	run(20)
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	const frames = 400
	before := allocations()
	run(frames)
	for stack, n := range allocations() {
		// A timer or a thread may be made now and then. What a frame or a sleep made would come 20 times.
		require.Less(t, n-before[stack], int64(frames/40), stack)
	}
	before = allocations()
	require.NoError(t, reader.Close())
	addReader(t, e, ring)
	require.NotEqual(t, before, allocations(), "the profile sees the allocations of joining")
}

// parked counts the goroutines in the library, and those of them that wait for a channel or a file.
func parked() (all, waiting int) {
	stacks := make([]byte, h.MiB)
	for stack := range bytes.SplitSeq(stacks[:runtime.Stack(stacks, true)], []byte("\n\n")) {
		if bytes.Contains(stack, []byte("/cugo/core/ipc.")) || bytes.Contains(stack, []byte("/cugo/internal/")) {
			all++
			if state, _, _ := bytes.Cut(stack, []byte("\n")); bytes.Contains(state, []byte("[select")) || bytes.Contains(state, []byte("[IO wait")) {
				waiting++
			}
		}
	}
	return all, waiting
}

// idle leaves a writer blocked on a full ring, a reader on an empty one, and a Recv, until stop is called.
func idle(t testing.TB, e *h.Env) (stop func()) {
	pool := sharedPool(e)
	full, empty := newRing(t, e, pool, 1), newRing(t, e, pool, 1)
	addReader(t, e, full)
	reader, _ := addReader(t, e, empty)
	_, c := loop(t)
	require.NoError(t, errors.Join(h.Err(full.Acquire(e.Ctx)), full.Publish(1, nil)))
	e.Sync()
	ctx, cancel := context.WithCancel(e.Ctx)
	waits := []func() error{
		background(func() error { return h.Err(full.Acquire(ctx)) }),
		background(func() error { return h.Err(reader.Next(ctx)) }),
		background(func() error { return h.Err(c.Recv(ctx, e.S)) }),
	}
	return func() {
		cancel()
		for _, wait := range waits {
			require.ErrorIs(t, wait(), context.Canceled)
		}
	}
}

func TestIdleSidesSleep(t *testing.T) {
	e := begin(t)
	defer idle(t, e)()
	// A goroutine that polls is in none of these states, and a timer that repeats starts goroutines.
	h.Eventually(t, "nothing has run for longer than the library's timers take", func() bool {
		started := goroutinesStarted()
		time.Sleep(250 * time.Millisecond)
		all, waiting := parked()
		return all >= 3 && waiting == all && goroutinesStarted() == started
	})
}

func BenchmarkIdle(b *testing.B) {
	defer idle(b, h.New(b))()
	time.Sleep(250 * time.Millisecond)
	var before, after unix.Rusage
	require.NoError(b, unix.Getrusage(unix.RUSAGE_SELF, &before))
	for b.Loop() {
		time.Sleep(time.Second)
	}
	require.NoError(b, unix.Getrusage(unix.RUSAGE_SELF, &after))
	used := after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano()
	b.ReportMetric(float64(used)/float64(b.N), "cpu-ns/s")
	b.ReportMetric(float64(after.Nvcsw-before.Nvcsw)/float64(b.N), "wake-ups/s")
}

func goroutinesStarted() uint64 {
	sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
