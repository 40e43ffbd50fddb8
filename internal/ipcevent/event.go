// Package ipcevent records and opens interprocess events.
package ipcevent

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/wire"
)

// Event is one owner's reference to an interprocess event. Connections hold references too.
type Event struct {
	gate   gpu.Gate
	life   *gpu.Lifetime
	event  *gpu.Event
	device gpu.UUID
	handle [64]byte
}

// recorded is an event of this process. The driver refuses to open its handle here, so an import shares it.
type recorded struct {
	event  *gpu.Event
	handle [64]byte
	owners int // under the lock of own
}

var own = struct {
	sync.Mutex
	all map[[64]byte]*recorded
}{all: map[[64]byte]*recorded{}}

func (r *recorded) release() error {
	own.Lock()
	r.owners--
	last := r.owners == 0
	if last {
		delete(own.all, r.handle)
	}
	own.Unlock()
	if last {
		return r.event.Close()
	}
	return nil
}

// adopt calls release once the Event is closed, and nothing uses it.
func adopt(event *gpu.Event, d wire.Descriptor, release func() error) *Event {
	e := &Event{life: gpu.NewLifetime(event.Device(), release), event: event, device: d.Device, handle: d.Handle}
	leak.Track(e, "IPC event")
	return e
}

// Record makes an event after the work now queued on s.
func Record(s *gpu.Stream) (*Event, error) {
	if err := s.EnterLive("record an IPC event"); err != nil {
		return nil, err
	}
	defer s.Leave()
	dev := s.Device()
	event, err := dev.NewEvent(bindings.EventInterprocess | bindings.EventDisableTiming)
	if err != nil {
		return nil, err
	}
	handle, err := dev.Driver().IPCGetEventHandle(event.Handle())
	if err = dev.Wrap("export an event", err); err == nil {
		err = event.Record(s)
	}
	if err != nil {
		return nil, errors.Join(err, event.Close())
	}
	r := &recorded{event: event, handle: handle, owners: 1}
	own.Lock()
	own.all[handle] = r
	own.Unlock()
	return adopt(event, wire.Descriptor{Kind: wire.KindEvent, Device: dev.UUID(), Handle: handle}, r.release), nil
}

// Open opens a descriptor's event. Unless it fails, it calls closed once the event is given back.
func Open(d wire.Descriptor, closed func()) (*Event, error) {
	own.Lock()
	r := own.all[d.Handle]
	if r != nil {
		r.owners++
	}
	own.Unlock()
	if r != nil {
		return adopt(r.event, d, func() error { defer closed(); return r.release() }), nil
	}
	dev, err := gpu.OpenUUID(d.Device)
	if err != nil {
		return nil, err
	}
	handle, err := dev.Driver().IPCOpenEventHandle(d.Handle)
	if err != nil {
		return nil, mem.ImportFailed(dev, "open an IPC event", err, "either the handle is damaged or stale, or the two processes do not "+
			"share /dev/shm; share it, or order work with Conn.Send, which does not need it")
	}
	event := dev.AdoptEvent(handle, closed)
	return adopt(event, d, event.Close), nil
}

func (e *Event) enter() error {
	if e == nil || e.life == nil {
		return errs.Missing("event")
	}
	if !e.gate.Enter() {
		return errs.Closed("event")
	}
	return nil
}

func (e *Event) leave() {
	if e.gate.Leave() {
		e.life.ReleaseLater()
	}
}

// Retain keeps the driver's event, even after Close, until the Lifetime is released.
func (e *Event) Retain() (*gpu.Lifetime, error) {
	if err := e.enter(); err != nil {
		return nil, err
	}
	defer e.leave()
	e.life.Retain()
	return e.life, nil
}

// Descriptor names the event.
func (e *Event) Descriptor() wire.Descriptor {
	e = gpu.OrZero(e)
	return wire.Descriptor{Kind: wire.KindEvent, Device: e.device, Handle: e.handle}
}

// Handle is zero after Close.
func (e *Event) Handle() bindings.Event {
	if e.enter() != nil {
		return 0
	}
	defer e.leave()
	return e.event.Handle()
}

// WaitOn makes later work on s wait for the event.
func (e *Event) WaitOn(s *gpu.Stream) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.leave()
	if err := s.EnterLive("wait for an IPC event"); err != nil {
		return err
	}
	defer s.Leave()
	e.life.AddStream(s)
	wait := new(streamWait)
	s.InsistOnPeerWait(gpu.Dependency{Counter: wait})
	err := s.WaitEvent(e.event)
	return errors.Join(err, s.After(func() { wait.Store(true) }))
}

// streamWait is set once a stream has passed its wait for an event. The event itself cannot be asked,
// since its exporter may destroy it from then on.
type streamWait struct{ atomic.Bool }

// Outcome implements gpu.Counter.
func (w *streamWait) Outcome(uint64) (bool, error) { return w.Load(), nil }

// Sync waits for the event.
func (e *Event) Sync(ctx context.Context) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.leave()
	return e.event.Sync(ctx)
}

// Finished reports whether the work before the event has finished.
func (e *Event) Finished() (bool, error) {
	if err := e.enter(); err != nil {
		return false, err
	}
	defer e.leave()
	return e.event.Finished()
}

// Close drops the owner's reference.
func (e *Event) Close() error {
	if e == nil || e.life == nil {
		return nil
	}
	leak.Untrack(e)
	if e.gate.Close() {
		return e.life.Release()
	}
	return nil
}
