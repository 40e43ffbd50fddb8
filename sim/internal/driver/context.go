package driver

import (
	"sync"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim/internal/entry"
)

type context struct {
	handle  cu.Context
	device  *device
	retains int // the context is active while this is above zero
	flags   uint32

	legacy    *stream
	perThread map[uint64]*stream
	busy      map[*stream]bool // streams with queued work, destroyed ones included
	room      streamRoom

	changed    sync.Cond
	stalls     int       // calls that wait for the device while they keep new work out
	valueWaits []*stream // those that are waiting for a value
	lastQueue  int       // the hardware queue that was last given a second stream
	inHostFunc bool      // host functions share one driver thread
}

func (d *Driver) newContext(dev *device) *context {
	ctx := &context{device: dev, perThread: map[uint64]*stream{}, busy: map[*stream]bool{}, room: streamRoom{size: firstStreams}}
	ctx.changed.L = &d.mu
	ctx.handle = cu.Context(d.add(ctx))
	ctx.legacy = d.newStream(ctx)
	entry.TrustContext(ctx.handle, true)
	return ctx
}

func (d *Driver) context(h cu.Context) *context { return lookup[*context](d, h, cu.ErrInvalidContext) }

func (c call) active(h cu.Context) *context {
	if h == 0 {
		h = c.thread.Context
	}
	need(h != 0, cu.ErrInvalidContext)
	ctx := lookup[*context](c.Driver, h, cu.ErrContextIsDestroyed)
	need(ctx.retains > 0, cu.ErrContextIsDestroyed)
	return ctx
}

// current returns the thread's context, which must be able to work.
func (c call) current() *context {
	ctx := c.active(0)
	ctx.device.healthy()
	return ctx
}

// drain waits for the work that a context has queued so far.
func (ctx *context) drain() {
	tails := make([]mark, 0, len(ctx.busy))
	for s := range ctx.busy {
		tails = append(tails, s.tail())
	}
	for _, m := range tails {
		m.wait()
	}
}

// stall drains a context, and meanwhile blocks other threads that would queue work in it.
func (ctx *context) stall() {
	ctx.stalls++
	ctx.drain()
	ctx.stalls--
	ctx.changed.Broadcast()
	ctx.device.healthy()
}

// awaitStalls is the start of a call that waits meanwhile, although it queues nothing.
func (ctx *context) awaitStalls() {
	for ctx.stalls > 0 && ctx.device.fault == cu.Success {
		ctx.changed.Wait()
	}
}

// reset destroys all that belongs to a context.
func (d *Driver) reset(ctx *context) {
	ctx.drain()
	for h, object := range d.objects {
		switch o := object.(type) {
		case *stream:
			if o.ctx == ctx {
				d.destroyStream(o)
			}
		case *event:
			if o.ctx == ctx {
				d.destroyEvent(h, o)
			}
		case *module:
			if o.ctx == ctx {
				d.unload(h, o)
			}
		}
	}
	for _, r := range append([]*region(nil), d.regions...) {
		if r.ctx == ctx {
			d.free(r)
		}
	}
}

func (c call) primaryRetain(out *cu.Context, ordinal cu.Device) {
	ctx := c.device(ordinal).primary
	*given(out) = ctx.handle
	ctx.retains++
}

func (c call) primaryRelease(ordinal cu.Device) {
	ctx := c.device(ordinal).primary
	need(ctx.retains > 0, cu.ErrInvalidContext)
	if ctx.retains--; ctx.retains == 0 {
		c.reset(ctx)
	}
}

func (c call) primaryReset(ordinal cu.Device) { c.reset(c.device(ordinal).primary) }

func (c call) primaryGetState(ordinal cu.Device, flags *uint32, active *int32) {
	ctx := c.device(ordinal).primary
	*given(flags), *given(active) = ctx.flags, flag(ctx.retains > 0)
}

func (c call) primarySetFlags(ordinal cu.Device, flags uint32) {
	valid(flags&^uint32(cu.CtxFlagsMask) == 0)
	c.device(ordinal).primary.flags = flags
}

func (c call) ctxCreate(out *cu.Context, params *cu.CtxCreateParams, flags uint32, ordinal cu.Device) {
	need(params == nil || *params == cu.CtxCreateParams{}, cu.ErrNotSupported)
	c.ctxCreateV2(out, flags, ordinal)
}

func (c call) ctxCreateV2(out *cu.Context, flags uint32, ordinal cu.Device) {
	dev := c.device(ordinal)
	dev.healthy()
	given(out)
	valid(flags&^uint32(cu.CtxFlagsMask) == 0)
	need(int(c.thread.Depth) < len(c.thread.Stack), cu.ErrOutOfMemory)
	ctx := c.newContext(dev)
	ctx.retains, ctx.flags, *out = 1, flags, ctx.handle
	c.ctxPushCurrent(ctx.handle)
}

func (c call) ctxDestroy(h cu.Context) {
	valid(h != 0)
	ctx := c.context(h)
	need(ctx != ctx.device.primary, cu.ErrInvalidContext)
	c.reset(ctx)
	entry.TrustContext(h, false)
	delete(c.objects, uintptr(h))
	if c.thread.Context == h {
		c.ctxPopCurrent(nil)
	}
}

func (c call) ctxGetCurrent(out *cu.Context) { *given(out) = c.thread.Context }

func (c call) ctxSetCurrent(h cu.Context) {
	if h != 0 {
		c.thread.Context = c.context(h).handle
	} else if c.thread.Context != 0 {
		c.ctxPopCurrent(nil)
	}
}

func (c call) ctxPushCurrent(h cu.Context) {
	valid(h != 0)
	c.context(h)
	t := c.thread
	if t.Context != 0 {
		need(int(t.Depth) < len(t.Stack), cu.ErrOutOfMemory)
		t.Stack[t.Depth] = t.Context
		t.Depth++
	}
	t.Context = h
}

func (c call) ctxPopCurrent(out *cu.Context) {
	t := c.thread
	need(t.Context != 0, cu.ErrInvalidContext)
	optional(out, t.Context)
	if t.Context = 0; t.Depth > 0 {
		t.Depth--
		t.Context = t.Stack[t.Depth]
	}
}

func (c call) ctxGetDevice(out *cu.Device) { c.ctxGetDeviceV2(out, 0) }

func (c call) ctxGetDeviceV2(out *cu.Device, h cu.Context) {
	*given(out) = cu.Device(c.active(h).device.ordinal)
}

func (c call) ctxGetFlags(out *uint32) { *given(out) = c.active(0).flags }

func (c call) ctxGetID(h cu.Context, out *uint64) { *given(out) = uint64(c.active(h).handle) }

func (c call) ctxGetStreamPriorityRange(least, greatest *int32) {
	c.current()
	optional(least, 0)
	optional(greatest, greatestPriority)
}

func (c call) ctxSynchronize() { c.ctxSynchronizeV2(0) }

func (c call) ctxSynchronizeV2(h cu.Context) {
	ctx := c.active(h)
	c.forbid(cu.ErrStreamCaptureUnsupported, func(k *capture) bool { return k.origin.ctx == ctx })
	ctx.drain()
	ctx.device.healthy()
	c.synchronized(func(m mark) bool { return m.stream.ctx == ctx && m.stream.green == 0 })
	c.sweeps.ofContexts++
}

func (c call) ctxEnablePeerAccess(h cu.Context, flags uint32) {
	dev, peer := c.current().device, c.context(h).device
	valid(flags == 0)
	need(dev != peer && c.PeerAccess, cu.ErrPeerAccessUnsupported)
	need(dev.peers[peer.ordinal] == noAccess, cu.ErrPeerAccessAlreadyEnabled)
	dev.peers[peer.ordinal] = readWrite
}

func (c call) ctxDisablePeerAccess(h cu.Context) {
	dev, peer := c.current().device, c.context(h).device
	need(dev.peers[peer.ordinal] != noAccess, cu.ErrPeerAccessNotEnabled)
	dev.peers[peer.ordinal] = noAccess
}
