package ipc

import (
	"context"
	"errors"
	"sync"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/wire"
)

// Event is a point in a stream that other processes can wait for. It is recorded once, when it is made.
//
// IPC events need a /dev/shm that both processes share, and a stream that waits for one stays stuck for
// good if the exporter is killed first. [Conn.Send] orders work without them, and has neither fault.
type Event struct {
	ref    *gpu.Buffer // this owner's reference to shared.life
	shared *sharedEvent
}

// sharedEvent is a driver's event, and counts its owners and leases.
type sharedEvent struct {
	life       gpu.Alloc
	event      *gpu.Event
	descriptor EventDescriptor
	owners     int // of one in ownEvents, under its lock
}

// ownEvents are those that this process recorded. The driver refuses to open them here.
var ownEvents = struct {
	sync.Mutex
	all map[[64]byte]*sharedEvent
}{all: map[[64]byte]*sharedEvent{}}

func (s *sharedEvent) owner() *Event {
	e := &Event{ref: s.life.Borrowed(0, 0), shared: s}
	leak.Track(e, "IPC event")
	return e
}

// adoptEvent makes the first owner of a record that calls release when it ends.
func adoptEvent(event *gpu.Event, d EventDescriptor, release func() error) *Event {
	s := &sharedEvent{event: event, descriptor: d}
	s.life.Init(event.Device(), 0, 0, 0, gpu.FreeFunc(release), nil)
	return s.owner()
}

func (s *sharedEvent) disown() error {
	ownEvents.Lock()
	s.owners--
	last := s.owners == 0
	if last {
		delete(ownEvents.all, s.descriptor.Handle)
	}
	ownEvents.Unlock()
	if last {
		return s.event.Close()
	}
	return nil
}

// RecordEvent makes an event after the work now queued on s (cuIpcGetEventHandle).
func RecordEvent(s *core.Stream) (*Event, error) {
	stream := (*gpu.Stream)(s)
	if err := stream.EnterLive("record an IPC event"); err != nil {
		return nil, err
	}
	defer stream.Leave()
	dev := stream.Device()
	event, err := dev.NewEvent(bindings.EventInterprocess | bindings.EventDisableTiming)
	if err != nil {
		return nil, err
	}
	handle, err := dev.Driver().IPCGetEventHandle(event.Handle())
	if err = dev.Wrap("export an event", err); err == nil {
		err = event.Record(stream)
	}
	if err != nil {
		return nil, errors.Join(err, event.Close())
	}
	own := &sharedEvent{event: event, descriptor: EventDescriptor{core.UUID(dev.UUID()), handle}, owners: 1}
	ownEvents.Lock()
	ownEvents.all[handle] = own
	ownEvents.Unlock()
	return adoptEvent(event, own.descriptor, own.disown), nil
}

func (e *Event) enter() error {
	if e == nil || e.ref == nil {
		return errs.Missing("event")
	}
	if e.ref.Enter() != nil {
		return errs.Closed("event")
	}
	return nil
}

// Descriptor returns what another process needs to open the event. The event must stay open until that
// process has finished waiting for it; a [Conn] sees to that for the events in [Outgoing].
func (e *Event) Descriptor() EventDescriptor { return gpu.OrZero(gpu.OrZero(e).shared).descriptor }

// Handle returns the CUevent, or 0 after Close.
func (e *Event) Handle() bindings.Event {
	if e.enter() != nil {
		return 0
	}
	defer e.ref.Leave()
	return e.shared.event.Handle()
}

// WaitOn makes later work on s wait for the event. The host does not wait.
func (e *Event) WaitOn(s *core.Stream) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.ref.Leave()
	stream := (*gpu.Stream)(s)
	if err := stream.EnterLive("wait for an IPC event"); err != nil {
		return err
	}
	defer stream.Leave()
	if err := e.shared.life.UseOn(stream); err != nil {
		return err
	}
	return stream.WaitEvent(e.shared.event)
}

// Sync waits for the event. When ctx ends first, no thread is left waiting.
func (e *Event) Sync(ctx context.Context) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.ref.Leave()
	return e.shared.event.Sync(ctx)
}

// Finished reports, without waiting, whether the work before the event has finished.
func (e *Event) Finished() (bool, error) {
	if err := e.enter(); err != nil {
		return false, err
	}
	defer e.ref.Leave()
	return e.shared.event.Finished()
}

// Close gives the event up. It is destroyed once this process's streams, and the receivers that a
// [Conn] sent it to, are done with it.
func (e *Event) Close() error {
	if e == nil || e.ref == nil {
		return nil
	}
	leak.Untrack(e)
	return e.ref.Drop()
}

// EventDescriptor names an [Event]. It keeps nothing alive.
type EventDescriptor struct {
	Device core.UUID // where it was recorded
	Handle [64]byte  // the CUipcEventHandle
}

func eventDescriptor(d wire.Descriptor) EventDescriptor { return EventDescriptor{d.Device, d.Handle} }

func (d EventDescriptor) encode() (wire.Descriptor, error) {
	return wire.Descriptor{Kind: wire.KindEvent, Device: d.Device, Handle: d.Handle}, nil
}

// Import opens the event (cuIpcOpenEventHandle).
func (d EventDescriptor) Import() (*Event, error) { return d.open(func() {}) }

// open calls closed when the event has been closed, unless it fails.
func (d EventDescriptor) open(closed func()) (*Event, error) {
	ownEvents.Lock()
	own := ownEvents.all[d.Handle]
	if own != nil {
		own.owners++
	}
	ownEvents.Unlock()
	if own != nil {
		return adoptEvent(own.event, d, func() error { defer closed(); return own.disown() }), nil
	}
	dev, err := gpu.OpenUUID(gpu.UUID(d.Device))
	if err != nil {
		return nil, err
	}
	handle, err := dev.Driver().IPCOpenEventHandle(d.Handle)
	if err != nil {
		return nil, mem.ImportFailed(dev, "open an IPC event", err, "either the handle is damaged or stale, or the two processes do not "+
			"share /dev/shm; share it, or order work with Conn.Send, which does not need it")
	}
	event := dev.AdoptEvent(handle)
	return adoptEvent(event, d, func() error { defer closed(); return event.Close() }), nil
}

// MarshalBinary gives the descriptor as bytes.
func (d EventDescriptor) MarshalBinary() ([]byte, error) {
	return marshal(d, (*wire.Descriptor).Marshal)
}

// UnmarshalBinary reads what MarshalBinary gave.
func (d *EventDescriptor) UnmarshalBinary(data []byte) error {
	return unmarshal(d, data, wire.KindEvent, wire.Unmarshal)
}

// MarshalJSON gives the descriptor as JSON.
func (d EventDescriptor) MarshalJSON() ([]byte, error) { return marshal(d, (*wire.Descriptor).JSON) }

// UnmarshalJSON reads what MarshalJSON gave.
func (d *EventDescriptor) UnmarshalJSON(data []byte) error {
	return unmarshal(d, data, wire.KindEvent, wire.FromJSON)
}
