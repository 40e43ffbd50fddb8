package harness

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
)

const slabWords = 1 << 13

var wordsTaken atomic.Uint64

// word returns a zeroed word that both the host and the devices can address.
func (e *Env) word() (*uint64, bindings.DevicePtr) {
	i := wordsTaken.Add(1) % slabWords
	word := &Must(memory.Slice[uint64](slab))(e.t)[i]
	atomic.StoreUint64(word, 0)
	return word, slab.Ptr() + bindings.DevicePtr(8*i)
}

// Hold keeps later work on s from starting until open is called, from any goroutine, or the test
// ends. Meanwhile, loading a module blocks, as do raw frees of plain and pinned memory, and making many streams.
func (e *Env) Hold(s *core.Stream) (open func()) {
	e.t.Helper()
	return e.hold(s.Device(), s.Handle())
}

// HoldHandle is [Env.Hold] for a stream of Dev that cugo does not know.
func (e *Env) HoldHandle(stream bindings.Stream) (open func()) {
	e.t.Helper()
	return e.hold(e.Dev, stream)
}

func (e *Env) hold(dev *core.Device, stream bindings.Stream) (open func()) {
	e.t.Helper()
	word, ptr := e.word()
	open = func() { atomic.StoreUint64(word, 1) }
	limit := Timeout
	if OnGPU() {
		limit /= 3
	}
	watchdog := time.AfterFunc(limit, func() {
		if atomic.LoadUint64(word) == 0 {
			stacks := make([]byte, 16*KiB)
			e.t.Errorf("a stream was held for %v, so something waits behind it:\n%s", limit, stacks[:runtime.Stack(stacks, true)])
			open()
		}
	})
	e.t.Cleanup(func() { watchdog.Stop(); open() })
	require.NoError(e.t, e.Driver().In(dev.Context()).StreamWaitValue64(stream, ptr, 1, uint32(bindings.StreamWaitValueGeq)))
	return open
}
