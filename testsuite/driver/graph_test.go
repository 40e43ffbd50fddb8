package driver

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"

	cu "github.com/cugo/cugo/bindings"
	dt "github.com/cugo/cugo/internal/testing/drivertest"
	"github.com/cugo/cugo/sim"
)

func captured(r *dt.Rig, work func()) cu.Graph {
	r.OK(r.StreamBeginCapture(r.S, cu.StreamCaptureModeRelaxed))
	work()
	g := dt.Must(r.StreamEndCapture(r.S))
	r.Later(func() error { return r.GraphDestroy(g) })
	return g
}

func instantiated(r *dt.Rig, g cu.Graph, flags cu.GraphInstantiateFlags) cu.GraphExec {
	x := dt.Must(r.GraphInstantiateWithFlags(g, uint64(flags)))
	r.Later(func() error { return r.GraphExecDestroy(x) })
	return x
}

// endCapture ends a capture whose graph is of no use.
func endCapture(d cu.Driver, s cu.Stream) error {
	g, err := d.StreamEndCapture(s)
	if err != nil {
		return err
	}
	return d.GraphDestroy(g)
}

func TestCaptureWithForkAndJoin(t *testing.T) {
	r := dt.New(t)
	add, p, side, e := r.Kernel("add"), r.Alloc(8), r.Stream(), r.Event(cu.EventDisableTiming)
	r.Poke(p, 100)
	g := captured(r, func() {
		r.OK(r.MemsetD32Async(p, 1, 2, r.S))
		r.OK(r.EventRecord(e, r.S))
		r.OK(r.StreamWaitEvent(side, e, 0))
		assert.Equal(t, cu.StreamCaptureStatusActive, dt.Must(r.StreamIsCapturing(side)))
		r.OK(r.Add(add, r.S, p, 1, 2))
		r.OK(r.Add(add, side, p+4, 1, 3))
		r.OK(r.EventRecord(e, side))
		r.OK(r.StreamWaitEvent(r.S, e, 0))
	})
	assert.Equal(t, cu.StreamCaptureStatusNone, dt.Must(r.StreamIsCapturing(side)))
	assert.EqualValues(t, 100, r.Peek(p), "capture runs nothing")
	assert.EqualValues(t, 3, dt.Must(r.GraphGetNodes(g, nil)))
	x := instantiated(r, g, 0)
	r.OK(r.GraphUpload(x, r.S))
	r.OK(r.GraphLaunch(x, r.S))
	assert.Equal(t, []uint32{3, 4}, []uint32{r.Peek(p), r.Peek(p + 4)})

	path := filepath.Join(t.TempDir(), "graph.dot")
	r.OK(r.GraphDebugDotPrint(g, path, 0))
	dot := string(dt.Must(os.ReadFile(path)))
	assert.Contains(t, dot, "add")
	assert.Equal(t, 2, strings.Count(dot, "->"))
}

func TestWhatBreaksACapture(t *testing.T) {
	type scene struct {
		*dt.Rig
		side cu.Stream
		e    cu.Event
		p    cu.DevicePtr
	}
	for name, c := range map[string]struct {
		call        func(scene) error
		status, end cu.Result
	}{
		"synchronize":         {func(s scene) error { return s.StreamSynchronize(s.S) }, cu.ErrStreamCaptureUnsupported, cu.ErrStreamCaptureInvalidated},
		"query":               {func(s scene) error { return s.StreamQuery(s.S) }, cu.ErrStreamCaptureUnsupported, cu.ErrStreamCaptureInvalidated},
		"synchronize context": {func(s scene) error { return s.CtxSynchronize() }, cu.ErrStreamCaptureUnsupported, cu.ErrStreamCaptureInvalidated},
		"synchronize another": {func(s scene) error { return s.StreamSynchronize(s.side) }, cu.Success, cu.Success},
		"begin again":         {func(s scene) error { return s.StreamBeginCapture(s.S, cu.StreamCaptureModeRelaxed) }, cu.ErrIllegalState, cu.Success},
		"interprocess event":  {func(s scene) error { return s.EventRecord(s.Event(ipcEvent), s.S) }, cu.ErrStreamCaptureUnsupported, cu.Success},
		"wait for outside":    {func(s scene) error { return s.StreamWaitEvent(s.S, s.e, 0) }, cu.ErrStreamCaptureIsolation, cu.ErrStreamCaptureInvalidated},
		"shareable pool": {func(s scene) error {
			return dt.Err(s.MemAllocFromPoolAsync(64, s.Pool(dt.PoolProps(dt.Device(0), dt.FD)), s.S))
		}, cu.ErrNotSupported, cu.Success},
		"query a captured event": {func(s scene) error {
			s.OK(s.EventRecord(s.e, s.S))
			return s.EventQuery(s.e)
		}, cu.ErrCapturedEvent, cu.ErrStreamCaptureInvalidated},
		"fork without a join": {func(s scene) error {
			s.OK(s.EventRecord(s.e, s.S))
			s.OK(s.StreamWaitEvent(s.side, s.e, 0))
			return s.MemsetD8Async(s.p, 0, 4, s.side)
		}, cu.Success, cu.ErrStreamCaptureUnjoined},
	} {
		t.Run(name, func(t *testing.T) {
			r := dt.New(t)
			s := scene{r, r.Stream(), r.Event(cu.EventDisableTiming), r.Alloc(4)}
			r.OK(r.MemsetD8Async(s.p, 0, 4, s.side))
			r.OK(r.EventRecord(s.e, s.side))
			r.OK(r.StreamBeginCapture(r.S, cu.StreamCaptureModeRelaxed))
			r.Is(c.status, c.call(s), "the call")
			r.Is(c.end, endCapture(r.Driver, r.S), "the end")
		})
	}
}

func TestGlobalCaptureRestrictsOtherThreads(t *testing.T) {
	for name, call := range map[string]func(cu.Driver, cu.Stream, cu.MemoryPool) error{
		"synchronize": func(d cu.Driver, s cu.Stream, _ cu.MemoryPool) error { return d.StreamSynchronize(s) },
		"query":       func(d cu.Driver, s cu.Stream, _ cu.MemoryPool) error { return d.StreamQuery(s) },
		"trim":        func(d cu.Driver, _ cu.Stream, p cu.MemoryPool) error { return d.MemPoolTrimTo(p, 0) },
		"allocate": func(d cu.Driver, s cu.Stream, pool cu.MemoryPool) error {
			p, err := d.MemAllocFromPoolAsync(64, pool, s)
			if err != nil {
				return err
			}
			return d.MemFreeAsync(p, s)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := dt.New(t)
			other, pool := r.Stream(), r.Pool(dt.PoolProps(dt.Device(0), 0))
			dt.OnThread(func(d cu.Driver) {
				r.Is(cu.Success, d.StreamBeginCapture(r.S, cu.StreamCaptureModeGlobal), "begin")
				dt.OnThread(func(d cu.Driver) {
					r.Is(cu.Success, call(d.Relaxed(), other, pool), "in relaxed mode")
					assert.Equal(t, cu.StreamCaptureStatusActive, dt.Must(d.StreamIsCapturing(r.S)))
					r.Is(cu.ErrStreamCaptureUnsupported, call(d, other, pool), "in the default mode")
				})
				r.Is(cu.ErrStreamCaptureInvalidated, endCapture(d, r.S), "end")
			})
		})
	}
}

func TestOnlyARelaxedCaptureEndsOnAnotherThread(t *testing.T) {
	dt.Alone(t, sim.Config{}, func(r *dt.Rig) {
		r.Lose()
		dt.OnThread(func(d cu.Driver) {
			for mode, want := range map[cu.StreamCaptureMode]cu.Result{
				cu.StreamCaptureModeRelaxed: cu.Success, cu.StreamCaptureModeThreadLocal: cu.ErrStreamCaptureWrongThread,
			} {
				s := r.Stream()
				r.Is(cu.Success, d.StreamBeginCapture(s, mode), "begin")
				dt.OnThread(func(d cu.Driver) { r.Is(want, endCapture(d, s), mode.String()) })
			}
		})
	})
}

func graphBytes(r *dt.Rig, attribute cu.GraphMemAttribute) (n uint64) {
	r.OK(r.DeviceGetGraphMemAttribute(0, attribute, unsafe.Pointer(&n)))
	return n
}

func TestGraphThatFreesItsMemory(t *testing.T) {
	r := dt.New(t)
	add, target := r.Kernel("add"), r.Alloc(4)
	g := captured(r, func() {
		p := dt.Must(r.MemAllocAsync(dt.MiB, r.S))
		r.OK(r.MemsetD32Async(p, 1, 1, r.S))
		r.OK(r.Add(add, r.S, p, 1, 1))
		r.OK(r.MemcpyAsync(target, p, 4, r.S))
		r.OK(r.MemFreeAsync(p, r.S))
	})
	x := instantiated(r, g, 0)
	r.Is(cu.ErrNotSupported, dt.Err(r.GraphInstantiateWithFlags(g, 0)), "a second executable")
	for range 3 {
		r.Poke(target, 0)
		r.OK(r.GraphLaunch(x, r.S))
		assert.EqualValues(t, 2, r.Peek(target))
	}
	assert.NotZero(t, graphBytes(r, cu.GraphMemAttrUsedMemCurrent))
	r.OK(r.DeviceGraphMemTrim(0))
	assert.Zero(t, graphBytes(r, cu.GraphMemAttrReservedMemCurrent))
	assert.NotZero(t, graphBytes(r, cu.GraphMemAttrReservedMemHigh))
}

func TestGraphThatLeavesItsMemory(t *testing.T) {
	for flags, again := range map[cu.GraphInstantiateFlags]cu.Result{0: cu.ErrInvalidValue, cu.GraphInstantiateFlagAutoFreeOnLaunch: cu.Success} {
		t.Run(again.String(), func(t *testing.T) {
			r := dt.New(t)
			var p cu.DevicePtr
			x := instantiated(r, captured(r, func() {
				p = dt.Must(r.MemAllocAsync(dt.MiB, r.S))
				r.OK(r.MemsetD32Async(p, 6, 1, r.S))
			}), flags)
			r.OK(r.GraphLaunch(x, r.S))
			r.Is(again, r.GraphLaunch(x, r.S), "launch while the memory is live")
			assert.EqualValues(t, 6, r.Peek(p))
			r.OK(r.MemFreeAsync(p, r.S))
			r.OK(r.GraphLaunch(x, r.S))
			r.OK(r.MemFreeAsync(p, r.S))
		})
	}
}

func TestGraphUpdate(t *testing.T) {
	r := dt.New(t)
	add, p := r.Kernel("add"), r.Alloc(4)
	adding := func(steps ...uint32) cu.Graph {
		return captured(r, func() {
			for _, step := range steps {
				r.OK(r.Add(add, r.S, p, 1, step))
			}
		})
	}
	x := instantiated(r, adding(1), 0)
	r.OK(dt.Err(r.GraphExecUpdate(x, adding(10))))
	info, err := r.GraphExecUpdate(x, adding(1, 1))
	r.Is(cu.ErrGraphExecUpdateFailure, err, "another shape")
	assert.Equal(t, cu.GraphExecUpdateErrorTopologyChanged, info.Result)
	r.Poke(p, 0)
	r.OK(r.GraphLaunch(x, r.S))
	assert.EqualValues(t, 10, r.Peek(p))
}
