package driver

import (
	"sync/atomic"
	"time"
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim/internal/machine"
)

type event struct {
	ctx   *context
	flags cu.EventFlags
	last  *record // nil until it is recorded

	shared   *store // an interprocess event's counters
	imported bool
}

// A record is one recording of an event, in a stream or in a capture.
type record struct {
	mark
	at      time.Time
	capture *capture
	leaves  []*node
}

// counters are what the processes that hold an interprocess event have in common.
type counters struct {
	recorded, completed atomic.Uint64
	destroyed           atomic.Bool
}

func (e *event) counters() *counters { return (*counters)(unsafe.Pointer(&e.shared.data[0])) }

func (c call) event(h cu.Event) *event {
	e := lookup[*event](c.Driver, h, cu.ErrInvalidHandle)
	e.ctx.device.healthy()
	if e.imported && e.counters().destroyed.Load() {
		c.report(UseAfterFree, "imported event %#x was used after its exporter destroyed it", uintptr(h))
	}
	return e
}

func (c call) eventCreate(out *cu.Event, flags uint32) {
	c.current().awaitCalls()
	e := &event{ctx: c.current(), flags: cu.EventFlags(flags)}
	given(out)
	valid(e.flags&^(cu.EventBlockingSync|cu.EventDisableTiming|cu.EventInterprocess) == 0)
	if e.flags&cu.EventInterprocess != 0 {
		valid(e.flags&cu.EventDisableTiming != 0)
		e.shared = c.newRecord(machine.Meta{Kind: machine.Event})
	}
	*out = cu.Event(c.add(e))
}

func (c call) eventDestroy(h cu.Event) {
	lookup[*event](c.Driver, h, cu.ErrInvalidHandle).ctx.awaitStalls()
	if e := lookup[*event](c.Driver, h, cu.ErrInvalidHandle); e.last != nil {
		e.last.stream.awaitCalls()
	}
	e := lookup[*event](c.Driver, h, cu.ErrInvalidHandle)
	e.ctx.device.healthy()
	c.destroyEvent(uintptr(h), e)
}

func (d *Driver) destroyEvent(h uintptr, e *event) {
	delete(d.objects, h)
	if e.shared != nil {
		if !e.imported {
			e.counters().destroyed.Store(true)
		}
		e.shared.release()
	}
}

func (c call) eventRecord(h cu.Event, on cu.Stream) { c.eventRecordWithFlags(h, on, 0) }

func (c call) eventRecordWithFlags(h cu.Event, on cu.Stream, flags uint32) {
	s, e := c.target(on, instant), c.event(h)
	need(flags != uint32(cu.EventRecordExternal), cu.ErrNotSupported)
	valid(flags == 0)
	need(e.ctx == s.ctx, cu.ErrInvalidHandle)
	r := &record{capture: s.capture, leaves: s.leaves}
	switch {
	case s.capture != nil:
		need(e.shared == nil, cu.ErrStreamCaptureUnsupported)
	case e.shared != nil:
		shared, n := e.shared.retain(), e.counters().recorded.Add(1)
		r.mark = c.submit(s, op{func() {
			if !s.faulted() {
				raise(&e.counters().completed, n)
				c.machine.Ring()
			}
			shared.release()
		}, release})
	default:
		r.mark = c.submit(s, op{func() { r.at = time.Now() }, instant})
	}
	e.last = r
}

func raise(counter *atomic.Uint64, to uint64) {
	for old := counter.Load(); old < to && !counter.CompareAndSwap(old, to); {
		old = counter.Load()
	}
}

// completion returns a test for the end of an interprocess event's latest recording.
func (e *event) completion() func() bool {
	shared := e.counters()
	n := shared.recorded.Load()
	return func() bool { return shared.completed.Load() >= n }
}

// mark returns the place that the host waits for, if the event is this process's alone.
func (e *event) mark() mark {
	if e.last == nil {
		return mark{}
	}
	if k := e.last.capture; k != nil {
		valid(!k.ended)
		k.invalid = true
		refuse(cu.ErrCapturedEvent)
	}
	return e.last.mark
}

func (c call) eventQuery(h cu.Event) {
	e := c.event(h)
	m := e.mark()
	c.unsafeInCapture()
	need(m.reached() && (e.shared == nil || e.completion()()), cu.ErrNotReady)
}

func (c call) eventSynchronize(h cu.Event) {
	e := c.event(h)
	m := e.mark()
	c.unsafeInCapture()
	if e.shared != nil {
		defer e.shared.retain().release()
		c.until(e.ctx.device, e.completion())
	}
	m.wait()
	e.ctx.device.healthy()
	c.waitedFor(m)
}

func (c call) eventElapsedTime(out *float32, from, to cu.Event) {
	start, end := c.event(from), c.event(to)
	given(out)
	need(start.last != nil && end.last != nil && start.ctx == end.ctx, cu.ErrInvalidHandle)
	need((start.flags|end.flags)&cu.EventDisableTiming == 0, cu.ErrInvalidHandle)
	need(start.mark().reached() && end.mark().reached(), cu.ErrNotReady)
	*out = float32(end.last.at.Sub(start.last.at).Seconds() * 1e3)
}

func (c call) streamWaitEvent(on cu.Stream, h cu.Event, flags uint32) {
	s, e := c.target(on, waiting), c.event(h)
	need(flags != uint32(cu.EventWaitExternal), cu.ErrNotSupported)
	valid(flags == 0)
	switch {
	case e.last != nil && e.last.capture != nil:
		c.join(s, e.last)
	case s.capture != nil:
		if e.last != nil || e.imported {
			s.capture.invalid = true
			refuse(cu.ErrStreamCaptureIsolation)
		}
	case e.shared != nil:
		if done := e.completion(); !done() {
			shared := e.shared.retain()
			c.submit(s, op{func() { c.until(s.ctx.device, done) }, waiting})
			c.push(s, op{shared.release, release})
		}
	default:
		c.follow(s, e.mark())
		c.link(s, e.mark())
	}
}

func (c call) ipcGetEventHandle(out *cu.IPCEventHandle, h cu.Event) {
	c.current()
	e := c.event(h)
	need(e.shared != nil && !e.imported, cu.ErrInvalidHandle)
	ticket := e.shared.extent.Ticket()
	ticket.Note = uint64(flag(c.SharedShm))
	*given(out) = cu.IPCEventHandle{}
	machine.Seal((*[64]byte)(out), ticket)
}

func (c call) ipcOpenEventHandle(out *cu.Event, handle cu.IPCEventHandle) {
	ctx := c.current()
	given(out)
	ticket, intact := machine.Unseal[machine.Ticket]((*[64]byte)(&handle))
	need(intact, cu.ErrMapFailed)
	need(!c.machine.Issued(ticket), cu.ErrInvalidContext)
	need(c.SharedShm && ticket.Note != 0, cu.ErrMapFailed)
	extent, err := c.machine.Redeem(ticket, machine.Event)
	if err != nil && c.machine.IssuerAlive(ticket) {
		c.report(UseAfterFree, "an event was opened after its exporter destroyed it")
	}
	check(err, cu.ErrMapFailed)
	*out = cu.Event(c.add(&event{
		ctx: ctx, flags: cu.EventInterprocess | cu.EventDisableTiming, shared: c.newStore(extent), imported: true,
	}))
}
