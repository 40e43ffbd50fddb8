package faults

import (
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// foreign is a stream of other code, destroyed at the end.
func (r *rig) foreign() bindings.Stream {
	handle := h.Must(r.Driver().StreamCreate(uint32(bindings.StreamNonBlocking)))(r.t)
	r.t.Cleanup(func() { assert.NoError(r.t, r.Driver().StreamDestroy(handle)) })
	return handle
}

func (r *rig) wrapped() *core.Stream { return h.Own(r.Dev.WrapStream(r.foreign()))(r.t) }

func (r *rig) recorded() *core.Event {
	e := h.Own(r.Dev.NewTimingEvent())(r.t)
	require.NoError(r.t, e.Record(r.S))
	return e
}

// deviceScenarios cover devices, streams and events.
var deviceScenarios = scenarios{
	"core.DeviceCount": func(*rig) operation { return get(core.DeviceCount) },
	"core.OpenDevice":  func(*rig) operation { return func() error { return h.Err(core.OpenDevice(1)) } },
	"core.Device.Attribute": func(r *rig) operation {
		return func() error { return h.Err(r.Dev.Attribute(bindings.DeviceAttributeWarpSize)) }
	},
	"core.Device.ComputeCapability": func(r *rig) operation { return get2(r.Dev.ComputeCapability) },
	"core.Device.Memory":            func(r *rig) operation { return get2(r.Dev.Memory) },
	"core.Device.StreamPriorities":  func(r *rig) operation { return get2(r.Dev.StreamPriorities) },
	"core.Device.CanAccess":         func(r *rig) operation { return func() error { return h.Err(r.Dev.CanAccess(r.Devs[1])) } },
	"core.Device.Err":               func(r *rig) operation { return r.Dev.Err },
	"core.Device.Do": func(r *rig) operation {
		r.unrecorded = []string{"cuCtxPushCurrent", "cuCtxPopCurrent"}
		return func() error { return r.Dev.Do(func() error { return nil }) }
	},
	"core.Device.Sync": func(r *rig) operation { return func() error { return r.Dev.Sync(r.Ctx) } },
	"core.Device.Sync busy": func(r *rig) operation {
		return r.behind(r.S, func() error { return r.Dev.Sync(r.Ctx) })
	},

	"core.Device.NewStream":         func(r *rig) operation { return func() error { return r.made(r.Dev.NewStream()) } },
	"core.Device.NewPriorityStream": func(r *rig) operation { return func() error { return r.made(r.Dev.NewPriorityStream(-1)) } },
	"core.Device.WrapStream": func(r *rig) operation {
		handle := r.foreign()
		return func() error { return r.made(r.Dev.WrapStream(handle)) }
	},
	"core.Stream.Priority":         func(r *rig) operation { return get(r.S.Priority) },
	"core.Stream.Finished":         func(r *rig) operation { return get(r.S.Finished) },
	"core.Stream.Finished wrapped": func(r *rig) operation { return get(r.wrapped().Finished) },
	"core.Stream.Fork":             func(r *rig) operation { return func() error { return r.made(r.S.Fork()) } },
	"core.Stream.Sync": func(r *rig) operation {
		return r.behind(r.S, func() error { return r.S.Sync(r.Ctx) })
	},
	"core.Stream.Sync wrapped": func(r *rig) operation {
		s := r.wrapped()
		return r.behind(s, func() error { return s.Sync(r.Ctx) })
	},
	"core.Stream.WaitEvent": func(r *rig) operation {
		s, e := r.Stream(), r.recorded()
		return func() error { return s.WaitEvent(e) }
	},
	"core.Stream.WaitStream": func(r *rig) operation {
		s := r.Stream()
		return func() error { return s.WaitStream(r.S) }
	},
	"core.Stream.Call": func(r *rig) operation {
		var runs atomic.Int32
		r.then(func() { require.EqualValues(r.t, 1, runs.Load()) })
		return func() error { return r.S.Call(func() { runs.Add(1) }) }
	},
	"core.Stream.Close": func(r *rig) operation {
		r.waits = true
		return r.Stream().Close
	},
	"core.Stream.Close busy": func(r *rig) operation {
		s := r.Stream()
		r.touch(s, r.filled(r.pool()))
		return s.Close
	},
	"core.Stream.Close wrapped": func(r *rig) operation {
		r.waits = true
		return r.wrapped().Close
	},
	"core.Stream.Close wrapped and busy": func(r *rig) operation {
		s := r.wrapped()
		return r.behind(s, s.Close) // it waits if it cannot record an event
	},

	"core.Device.NewEvent":       func(r *rig) operation { return func() error { return r.made(r.Dev.NewEvent()) } },
	"core.Device.NewTimingEvent": func(r *rig) operation { return func() error { return r.made(r.Dev.NewTimingEvent()) } },
	"core.Event.Finished":        func(r *rig) operation { return get(r.recorded().Finished) },
	"core.Event.Close":           func(r *rig) operation { return r.recorded().Close },
	"core.Event.Record": func(r *rig) operation {
		e := r.recorded()
		return func() error { return e.Record(r.S) }
	},
	"core.Event.Sync": func(r *rig) operation {
		var e *core.Event
		op := r.behind(r.S, func() error { return e.Sync(r.Ctx) })
		e = r.recorded()
		return op
	},
	"core.Event.Since": func(r *rig) operation {
		start, end := r.recorded(), r.recorded()
		return func() error { return h.Err(end.Since(start)) }
	},
}
