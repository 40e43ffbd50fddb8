package driver

import (
	"runtime"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/sim/internal/entry"
)

// stream resolves a handle. Only the default streams need a current context.
func (c call) stream(h cu.Stream) *stream {
	switch h {
	case 0, cu.StreamLegacy:
		return c.current().legacy
	case cu.StreamPerThread:
		ctx := c.current()
		if ctx.perThread[c.thread.ID] == nil {
			ctx.perThread[c.thread.ID] = c.newStream(ctx)
		}
		return ctx.perThread[c.thread.ID]
	}
	s := lookup[*stream](c.Driver, h, cu.ErrInvalidHandle)
	s.ctx.device.healthy()
	return s
}

// target resolves a stream that is about to be given an op. It may wait, so it comes before other look-ups.
func (c call) target(h cu.Stream, kind opKind) *stream {
	s := c.stream(h)
	for !s.faulted() {
		if s.ctx.stalls > 0 {
			s.ctx.changed.Wait()
		} else if kind == work && s.capture == nil && s.depth >= queueDepth {
			s.blockedCalls++
			s.progress.Wait()
			s.blockedCalls--
			s.progress.Broadcast()
		} else if kind != work && s.stuck() {
			s.progress.Wait()
		} else {
			break
		}
	}
	s.ctx.device.healthy()
	c.checkImplicit(s)
	need(s.capture == nil || !s.capture.invalid, cu.ErrStreamCaptureInvalidated)
	return s
}

func (c call) streamCreate(out *cu.Stream, flags uint32) { c.streamCreateWithPriority(out, flags, 0) }

func (c call) streamCreateWithPriority(out *cu.Stream, flags uint32, priority int32) {
	ctx := c.current()
	given(out)
	valid(flags&^uint32(cu.StreamNonBlocking) == 0)
	ctx.room.take(ctx.stall)
	c.addStream(out, ctx, &ctx.room, flags, priority)
}

func (d *Driver) addStream(out *cu.Stream, ctx *context, room *streamRoom, flags uint32, priority int32) *stream {
	s := d.newStream(ctx)
	s.room, s.flags, s.priority = room, flags, min(max(priority, greatestPriority), 0)
	s.handle = cu.Stream(d.add(s))
	*out = s.handle
	return s
}

func (c call) streamDestroy(h cu.Stream) {
	s := c.stream(h)
	need(s.handle != 0, cu.ErrInvalidHandle)
	c.destroyStream(s)
	c.waitedFor(s.tail()) // as far as it has got
}

func (d *Driver) destroyStream(s *stream) {
	if k := s.capture; k != nil && k.origin == s {
		d.endCapture(k)
		d.destroyGraph(k.graph)
	}
	s.room.used--
	delete(d.objects, uintptr(s.handle))
}

// observed resolves a stream whose progress the host asks about.
func (c call) observed(h cu.Stream) mark {
	s := c.stream(h)
	s.awaitCalls()
	c.checkImplicit(s)
	if s.capture != nil {
		s.capture.invalid = true
		refuse(cu.ErrStreamCaptureUnsupported)
	}
	c.unsafeInCapture()
	if s == s.ctx.legacy {
		c.joinImplicitly(s)
	}
	return s.tail()
}

func (c call) streamQuery(h cu.Stream) { need(c.observed(h).reached(), cu.ErrNotReady) }

func (c call) streamSynchronize(h cu.Stream) {
	m := c.observed(h)
	m.wait()
	m.stream.ctx.device.healthy()
	c.waitedFor(m)
	c.sweeps.ofStreams++
}

func (c call) streamGetCtx(h cu.Stream, out *cu.Context) { *given(out) = c.stream(h).ctx.handle }

func (c call) streamGetCtxV2(h cu.Stream, out *cu.Context, green *cu.GreenCtx) {
	optional(out, c.stream(h).ctx.handle)
	optional(green, c.stream(h).green)
}

func (c call) streamGetDevice(h cu.Stream, out *cu.Device) {
	*given(out) = cu.Device(c.stream(h).ctx.device.ordinal)
}

func (c call) streamGetFlags(h cu.Stream, out *uint32) { *given(out) = c.stream(h).flags }

func (c call) streamGetPriority(h cu.Stream, out *int32) { *given(out) = c.stream(h).priority }

func (c call) streamGetID(h cu.Stream, out *uint64) { *given(out) = c.stream(h).id }

func (c call) launchHostFunc(h cu.Stream, fn cu.HostFn, data uintptr) {
	s := c.target(h, waiting)
	valid(fn != 0)
	c.enqueue(s, cu.GraphNodeTypeHost, "", func(s *stream) op {
		return op{func() { c.callHost(s.ctx, func() { entry.CallHostFn(fn, data) }) }, waiting}
	})
}

func (c call) launchHostFuncV2(h cu.Stream, fn cu.HostFn, data uintptr, _ uint32) {
	c.launchHostFunc(h, fn, data)
}

func (d *Driver) callHost(ctx *context, f func()) {
	for ctx.inHostFunc {
		ctx.changed.Wait()
	}
	if ctx.device.fault != cu.Success {
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	tid := sys.ThreadID()
	ctx.inHostFunc, d.hostFuncTIDs[tid] = true, true
	d.unlocked(f)
	ctx.inHostFunc = false
	delete(d.hostFuncTIDs, tid)
	ctx.changed.Broadcast()
}
