package ipc

import (
	"context"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/ipcevent"
	"github.com/cugo/cugo/internal/wire"
)

// Event is a point in a stream that other processes can wait for. It is recorded once, when it is made.
//
// IPC events need a /dev/shm that both processes share, and a stream that waits for one stays stuck for
// good if the exporter is killed first. [Conn.Send] orders work without them, and has neither fault.
type Event ipcevent.Event

func (e *Event) impl() *ipcevent.Event { return (*ipcevent.Event)(e) }

// RecordEvent makes an event after the work now queued on s (cuIpcGetEventHandle).
func RecordEvent(s *core.Stream) (*Event, error) {
	e, err := ipcevent.Record((*gpu.Stream)(s))
	return (*Event)(e), err
}

// Descriptor returns what another process needs to open the event. The event must stay open until that
// process has finished waiting for it; a [Conn] sees to that for the events in [Outgoing].
func (e *Event) Descriptor() EventDescriptor { return eventDescriptor(e.impl().Descriptor()) }

// Handle returns the CUevent, or 0 after Close.
func (e *Event) Handle() bindings.Event { return e.impl().Handle() }

// WaitOn makes later work on s wait for the event. The host does not wait.
func (e *Event) WaitOn(s *core.Stream) error { return e.impl().WaitOn((*gpu.Stream)(s)) }

// Sync waits for the event. When ctx ends first, no thread is left waiting.
func (e *Event) Sync(ctx context.Context) error { return e.impl().Sync(ctx) }

// Finished reports, without waiting, whether the work before the event has finished.
func (e *Event) Finished() (bool, error) { return e.impl().Finished() }

// Close gives the event up. It is destroyed once this process's streams, and the receivers that a
// [Conn] sent it to, are done with it.
func (e *Event) Close() error { return e.impl().Close() }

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
func (d EventDescriptor) Import() (*Event, error) {
	encoded, _ := d.encode() // any event descriptor is valid
	e, err := ipcevent.Open(encoded, func() {})
	return (*Event)(e), err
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
