package share

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// These tests run imports beside synchronizes. Where driver 580 would corrupt its heap or a lock, the
// simulator reports a violation, which fails the test.

// beside repeats each of others on a goroutine of its own, while fn runs 300 times.
func beside(t *testing.T, fn func(), others ...func() error) {
	var stop atomic.Bool
	var running sync.WaitGroup
	for _, other := range others {
		running.Go(func() {
			for !stop.Load() && assert.NoError(t, other()) {
			}
		})
	}
	defer running.Wait()
	defer stop.Store(true)
	for range 300 {
		fn()
	}
}

// churn keeps the driver's lock busy, which holds other calls up halfway.
func churn(t *testing.T, e *h.Env) func() error {
	v := virtual(t, e, memory.VirtualOptions{})
	return func() error {
		b, err := v.Alloc(e.S, 1)
		return errors.Join(err, b.Close())
	}
}

func TestImportsCloseBesideSynchronizesOfOtherCode(t *testing.T) {
	for _, kind := range []string{"stream", "context"} {
		t.Run(kind, func(t *testing.T) {
			e := begin(t)
			driver, other := e.Driver(), e.Stream()
			synchronize := func() error { return driver.StreamSynchronize(other.Handle()) }
			if kind == "context" {
				if !driver.Has("cuGreenCtxStreamCreate") {
					t.Skip("the driver lacks cuGreenCtxStreamCreate")
				}
				synchronize = driver.CtxSynchronize
			}
			pool := e.Pool(shareable)
			d, imported := h.Must(ipc.ExportBuffer(filled(e, pool, h.KiB, 1)))(t), importOwn(t, pool)
			beside(t, func() { closeAll(t, h.Must(imported.Import(d))(t)) }, synchronize, churn(t, e))
			holds(t, e, h.Own(imported.Import(d))(t), 1, 0)
		})
	}
}

func TestPoolsAreImportedBesideWaits(t *testing.T) {
	waits := map[string]func(e *h.Env) func() error{
		"Device.Sync": func(e *h.Env) func() error { return func() error { return e.Dev.Sync(e.Ctx) } },
		"Stream.Close": func(e *h.Env) func() error {
			return func() error {
				s, err := e.Dev.NewStream()
				return errors.Join(err, s.Close())
			}
		},
		"Download": func(e *h.Env) func() error {
			b, data := e.Alloc(memory.Plain(), h.MiB+1), make([]byte, h.MiB+1)
			return func() error { return memory.Download(e.Ctx, e.S, data, b) }
		},
	}
	for name, wait := range waits {
		t.Run(name, func(t *testing.T) {
			e := begin(t)
			pool := e.Pool(shareable)
			pd, d := h.Own(ipc.ExportPool(pool))(t), h.Must(ipc.ExportBuffer(filled(e, pool, h.KiB, 1)))(t)
			beside(t, func() {
				imported := h.Must(pd.Import())(t)
				closeAll(t, h.Must(imported.Import(d))(t), imported)
			}, wait(e))
			holds(t, e, h.Own(h.Own(pd.Import())(t).Import(d))(t), 1, 0)
		})
	}
}

func TestFirstPoolImportDoesNotWaitForStreams(t *testing.T) {
	if !h.Isolated(t) {
		return
	}
	e := h.New(t)
	pool := e.Pool(shareable)
	d := h.Must(ipc.ExportBuffer(filled(e, pool, h.KiB, 1)))(t)
	streams := []*core.Stream{e.S}
	for range 32 { // so that every hardware queue is held
		streams = append(streams, e.Stream())
	}
	var opens []func()
	for _, s := range streams {
		opens = append(opens, e.Hold(s))
	}
	imported := importOwn(t, pool)
	closeAll(t, h.Must(imported.Import(d))(t), imported)
	require.False(t, h.Must(e.S.Finished())(t))
	for _, open := range opens {
		open()
	}
	warmedUp(e)
}

// The driver waits for every stream when it makes a green context's 41st.
func TestManyPoolImportsDoNotWaitForStreams(t *testing.T) {
	e := begin(t)
	pools := make([]*memory.Pool, 45)
	for i := range pools {
		pools[i] = e.Pool(memory.PoolOptions{Shareable: true, MaxSize: 32 * h.MiB})
	}
	open := e.Hold(e.S)
	defer open()
	for _, pool := range pools {
		importOwn(t, pool)
	}
	require.False(t, h.Must(e.S.Finished())(t))
}

// The limit that the docs state, and the proof that the tests above can fail.
func TestSimulatorReportsRacesWithASynchronize(t *testing.T) {
	h.NeedSim(t, "a race that corrupts a real driver")
	e := begin(t)
	pool, driver, s := e.Pool(shareable), e.Driver(), e.Stream()
	pd, d := h.Own(ipc.ExportPool(pool))(t), h.Must(ipc.ExportBuffer(filled(e, pool, h.KiB, 1)))(t)
	ofStream := func() error { return driver.StreamSynchronize(s.Handle()) }
	reported := func(what string, fn func(), synchronize func() error) {
		h.Eventually(t, what, func() bool {
			beside(t, fn, synchronize)
			found := sim.TakeViolations()
			for _, v := range found {
				require.Equal(t, sim.RacedSynchronize, v.Kind, v)
			}
			return len(found) > 0
		})
	}
	reported("an import is reported", func() { closeAll(t, h.Must(pd.Import())(t)) }, ofStream)

	imported := h.Own(pd.Import())(t)
	open := func() bindings.DevicePtr { return h.Must(driver.MemPoolImportPointer(imported.Handle(), d.Data))(t) }
	reported("a free is reported", func() { require.NoError(t, driver.MemFree(open())) }, ofStream)
	reported("a free on a stream is reported", func() { require.NoError(t, driver.MemFreeAsync(open(), s.Handle())) }, driver.CtxSynchronize)
}
