package core_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// waits holds e.S shut, and returns every way to wait for it.
func waits(t *testing.T, e *h.Env) (open func(), all map[string]func(context.Context) error) {
	event, b := h.Own(e.Dev.NewEvent())(t), e.Alloc(newPool(e), 64)
	open = e.Hold(e.S)
	require.NoError(t, event.Record(e.S))
	return open, map[string]func(context.Context) error{
		"stream": e.S.Sync, "event": event.Sync, "device": e.Dev.Sync,
		"download": func(ctx context.Context) error { return memory.Download(ctx, e.S, make([]byte, 64), b) },
	}
}

func TestWaitsEndWithTheirContext(t *testing.T) {
	e := h.New(t)
	open, all := waits(t, e)
	cause := errors.New("shutting down")
	cancelled, cancel := context.WithCancelCause(e.Ctx)
	cancel(cause)
	for _, wait := range all {
		refused(t, wait(soon(t)), context.DeadlineExceeded)
		refused(t, wait(cancelled), context.Canceled)
		refused(t, wait(cancelled), cause)
	}
	open()
	for name, wait := range all {
		assert.NoError(t, wait(e.Ctx), name)
	}
}

// waiting counts the goroutines that are blocked in one of cugo's waits.
func waiting(t *testing.T) int { return goroutinesIn(t, "(*poller).await") }

func goroutinesIn(t *testing.T, function string) (n int) {
	var text strings.Builder
	require.NoError(t, pprof.Lookup("goroutine").WriteTo(&text, 1))
	for stack := range strings.SplitSeq(text.String()[strings.Index(text.String(), "\n")+1:], "\n\n") {
		if strings.Contains(stack, function) {
			var count int
			h.Must(fmt.Sscan(stack, &count))(t)
			n += count
		}
	}
	return n
}

func TestThousandWaitersHoldFewThreads(t *testing.T) {
	if !h.Isolated(t, h.Setenv("GOMAXPROCS=4")) { // a process that has no spare threads yet
		return
	}
	e := h.New(t)
	open, all := waits(t, e)
	threads := func() int { return len(h.Must(os.ReadDir("/proc/self/task"))(t)) }
	before, kinds := threads(), slices.Collect(maps.Values(all))
	impatient, cancel := context.WithCancel(e.Ctx)
	defer cancel()
	const each = 500
	gaveUp, finished := make(chan error, each), make(chan error, each)
	for i := range each {
		go func() { gaveUp <- kinds[i%len(kinds)](impatient) }()
		go func() { finished <- kinds[i%len(kinds)](e.Ctx) }()
		if started := 2 * (i + 1); started%40 == 0 { // one that is inside a brief driver call holds a thread too
			h.Eventually(t, "all wait", func() bool { return waiting(t) == started })
		}
	}
	assert.Less(t, threads()-before, each/4)
	cancel()
	for range each {
		require.ErrorIs(t, <-gaveUp, context.Canceled)
	}
	assert.Empty(t, finished)
	open()
	for range each {
		require.NoError(t, <-finished)
	}
}

func TestAbandonedWaitsLeaveNothing(t *testing.T) {
	e := h.New(t)
	_, all := waits(t, e)
	var events int
	if !h.OnGPU() {
		events = sim.Live().Events
	}
	for _, wait := range all {
		h.Together(t, 20, func(int) error {
			if err := wait(soon(t)); !errors.Is(err, context.DeadlineExceeded) {
				return errors.Join(errors.New("the wait did not time out"), err)
			}
			return nil
		})
	}
	h.Eventually(t, "the goroutines and events are gone", func() bool {
		return goroutinesIn(t, "cugo/internal/gpu.") == 0 && (h.OnGPU() || sim.Live().Events == events)
	})
}

func TestWaitOutlastsClose(t *testing.T) {
	e := h.New(t)
	s, event := e.Stream(), h.Own(e.Dev.NewEvent())(t)
	open := e.Hold(s)
	require.NoError(t, event.Record(s))
	done := make(chan error, 2)
	go func() { done <- s.Sync(e.Ctx) }()
	go func() { done <- event.Sync(e.Ctx) }()
	h.Eventually(t, "both wait", func() bool { return waiting(t) == 2 })
	require.NoError(t, errors.Join(s.Close(), event.Close()))
	assert.Empty(t, done)
	open()
	assert.NoError(t, errors.Join(<-done, <-done))
}

func TestWaitIgnoresLaterWork(t *testing.T) {
	e := h.New(t)
	open := e.Hold(e.S)
	done := make(chan error, 1)
	go func() { done <- e.S.Sync(e.Ctx) }()
	h.Eventually(t, "it waits", func() bool { return waiting(t) == 1 })
	e.Hold(e.S)
	open()
	assert.NoError(t, <-done)
	assert.False(t, h.Must(e.S.Finished())(t))
}

// A copy waits for the stream that it has entered. A Close just before must not make it wait for itself.
func TestCallInsideAClosedStreamCanWaitForIt(t *testing.T) {
	e := h.New(t)
	s := e.Stream()
	inside, open := (*gpu.Stream)(s), e.Hold(s)
	require.NoError(t, errors.Join(inside.Enter(), s.Close()))
	defer inside.Leave()
	refused(t, inside.Drain(soon(t)), context.DeadlineExceeded)
	open()
	require.NoError(t, inside.Drain(e.Ctx))
	assert.True(t, h.Must(inside.Idle())(t))
}

// A free of plain memory waits for the held stream, and meanwhile blocks every thread that records an event.
func TestWaitersBehindABlockedDriverHoldFewThreads(t *testing.T) {
	h.NeedSim(t, "a driver that is known to block")
	if !h.Isolated(t, h.Setenv("GOMAXPROCS=4")) { // a process that has no spare threads yet
		return
	}
	e := h.New(t)
	driver, open := e.Driver(), e.Hold(e.S)
	ptr := h.Must(driver.MemAlloc(8))(t)
	const waiters = 200
	done := make(chan error, waiters+1)
	go func() { done <- driver.MemFree(ptr) }()
	h.Eventually(t, "the free waits", func() bool { return goroutinesIn(t, "call.memFree") == 1 })
	before := pprof.Lookup("threadcreate").Count()
	for range waiters {
		go func() { done <- e.S.Sync(e.Ctx) }()
	}
	h.Eventually(t, "all wait", func() bool { return goroutinesIn(t, "(*Stream).Drain") == waiters })
	assert.Less(t, pprof.Lookup("threadcreate").Count()-before, waiters/2)
	open()
	for range waiters + 1 {
		require.NoError(t, <-done)
	}
}
