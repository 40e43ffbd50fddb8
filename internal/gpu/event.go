package gpu

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// Event is a point in a stream.
type Event struct {
	gate   Gate
	dev    *Device
	handle bindings.Event
	timing bool
	last   atomic.Pointer[recording] // nil before the first Record
	stream atomic.Pointer[Stream]    // the first plain stream that it was recorded on

	destroyed func() // set for an event of another process
}

// recording is what an event knows of the stream that it was recorded on.
type recording struct {
	capture *Capture
	deps    *[]Dependency
}

var plainRecording recording

// NewEvent makes an event with the driver's flags.
func (d *Device) NewEvent(flags bindings.EventFlags) (*Event, error) {
	if err := d.Check(); err != nil {
		return nil, err
	}
	handle, err := d.relaxed.EventCreate(uint32(flags))
	if err != nil {
		return nil, d.Wrap("make an event", err)
	}
	return &Event{dev: d, handle: handle, timing: flags&bindings.EventDisableTiming == 0}, nil
}

// AdoptEvent takes over an event that another process has recorded. It calls destroyed once the exporter
// may destroy the event too. That can be after Close, since the last query of a cancelled Sync may still run.
func (d *Device) AdoptEvent(handle bindings.Event, destroyed func()) *Event {
	e := &Event{dev: d, handle: handle, destroyed: destroyed}
	e.last.Store(&plainRecording)
	return e
}

// Device is the event's device.
func (e *Event) Device() *Device { return e.dev }

// Handle is zero after Close.
func (e *Event) Handle() bindings.Event {
	if e.gate.IsClosed() {
		return 0
	}
	return e.handle
}

// ExposeHandle is Handle for other code, which may record the event.
func (e *Event) ExposeHandle() bindings.Event {
	e.last.CompareAndSwap(nil, &plainRecording)
	return e.Handle()
}

func (e *Event) enter() error {
	if e == nil || e.dev == nil {
		return errs.Missing("event")
	}
	if !e.gate.Enter() {
		return errs.Closed("event")
	}
	return nil
}

func (e *Event) leave() {
	if e.gate.Leave() {
		e.dev.Later(e.dispose)
	}
}

func (e *Event) destroy() error {
	if e.destroyed != nil {
		defer e.destroyed()
	}
	return e.dev.DestroyEvent(e.handle)
}

func (e *Event) dispose() error {
	s := e.stream.Load()
	if s == nil || !s.gate.isRecording() {
		return e.destroy()
	}
	// That may be a Record which found the event open.
	e.dev.poller.add(e, &watch{
		poll: func() (bool, error) { return !s.gate.isRecording(), nil },
		done: func(error) { e.dev.Later(e.destroy) },
	})
	return nil
}

// Close gives the event back. Waits that are queued or under way still end.
func (e *Event) Close() error {
	if e == nil || e.dev == nil || !e.gate.Close() {
		return nil
	}
	return e.dev.Soon(e.dispose)
}

// Record moves the event to the end of s.
//
// Two gates would cost a quarter of the driver's own time. So on its first stream, the event is kept by
// that stream's gate alone: either Record sees the event closed, or dispose sees Record inside.
func (e *Event) Record(s *Stream) error {
	if e == nil || s == nil || e.stream.Load() != s || !s.gate.enterToRecord() {
		return e.record(s)
	}
	plain := !e.gate.IsClosed() && e.last.Load() == &plainRecording && s.deps.Load() == nil && e.dev.lost.Load() == nil
	var status error
	if plain {
		status = e.dev.noContext.EventRecord(e.handle, s.handle)
	}
	if s.gate.leaveRecord() {
		s.dev.Later(s.dispose)
	}
	switch {
	case !plain:
		return e.record(s)
	case status != nil:
		return e.dev.Wrap("record an event", status)
	}
	return nil
}

func (e *Event) record(s *Stream) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.leave()
	if err := s.Enter(); err != nil {
		return err
	}
	defer s.Leave()
	if s.dev != e.dev {
		return errs.Errorf(errs.ErrWrongDevice, "an event of device %d cannot be recorded on a stream of device %d", e.dev.ordinal, s.dev.ordinal)
	}
	driver := &e.dev.noContext
	if s.foreign {
		driver = &e.dev.inContext // a default stream is that of the current context
	}
	if err := driver.EventRecord(e.handle, s.handle); err != nil {
		return e.dev.Wrap("record an event", err)
	}
	if s.capture == nil && !s.foreign && e.stream.Load() == nil {
		e.stream.CompareAndSwap(nil, s)
	}
	now := recording{s.capture, s.deps.Load()}
	if last := e.last.Load(); last == nil || *last != now {
		if now == plainRecording {
			e.last.Store(&plainRecording)
		} else {
			e.last.Store(&recording{now.capture, now.deps})
		}
	}
	return nil
}

// WaitEvent orders s after the event's latest recording.
func (s *Stream) WaitEvent(e *Event) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.leave()
	if err := s.Enter(); err != nil {
		return err
	}
	defer s.Leave()
	last := e.last.Load()
	if last == nil {
		return nil
	}
	if last.capture != s.capture {
		return errCrossesCapture()
	}
	if err := s.dev.inContext.StreamWaitEvent(s.handle, e.handle, 0); err != nil {
		return s.dev.Wrap("wait for an event", err)
	}
	s.inherit(last.deps)
	return nil
}

// enterLive is enter for a question that the host asks.
func (e *Event) enterLive() error {
	if err := e.enter(); err != nil {
		return err
	}
	if last := e.last.Load(); last != nil && last.capture != nil {
		e.leave()
		return errs.Errorf(errs.ErrCapturing, "the event was last recorded in a capture, so the host cannot observe it")
	}
	return nil
}

func (e *Event) query() (bool, error) {
	done, err := e.dev.ready("query an event", e.dev.relaxed.EventQuery(e.handle))
	if last := e.last.Load(); done && last != nil {
		OnProgress()
		err = firstIncomplete(last.deps)
	}
	return done && err == nil, err
}

// Finished reports whether the work before the event has finished.
func (e *Event) Finished() (bool, error) {
	if err := e.enterLive(); err != nil {
		return false, err
	}
	defer e.leave()
	return e.query()
}

// Sync waits for the work before the event.
func (e *Event) Sync(ctx context.Context) error {
	if ctx == nil {
		return errs.Missing("context")
	}
	if err := e.enterLive(); err != nil {
		return err
	}
	var done bool
	var err error
	if !crowded() {
		done, err = Spin(ctx, e.query)
	}
	if callers.Add(-1); done || err != nil {
		e.leave()
		return err
	}
	outcome := make(chan error, 1)
	w := &watch{poll: e.query, done: func(err error) { e.leave(); outcome <- err }}
	e.dev.poller.add(e, w)
	return e.dev.poller.await(ctx, w, outcome)
}

// Since returns the GPU time from start to e.
func (e *Event) Since(start *Event) (time.Duration, error) {
	for _, event := range []*Event{start, e} {
		if err := event.enterLive(); err != nil {
			return 0, err
		}
		defer event.leave()
		if !event.timing {
			return 0, errs.Invalid("only events from Device.NewTimingEvent measure time")
		}
		if event.last.Load() == nil {
			return 0, errs.Invalid("both events must be recorded before they measure time")
		}
	}
	if start.dev != e.dev {
		return 0, errs.Errorf(errs.ErrWrongDevice, "events of devices %d and %d have no common clock", start.dev.ordinal, e.dev.ordinal)
	}
	elapsed := e.dev.relaxed.EventElapsedTime
	if !e.dev.noContext.Has("cuEventElapsedTime_v2") {
		elapsed = e.dev.relaxed.EventElapsedTimeV1
	}
	ms, err := elapsed(start.handle, e.handle)
	if errors.Is(err, bindings.ErrNotReady) {
		return 0, errs.Hint(Wrap("measure time", err), "wait for both events first")
	}
	return time.Duration(float64(ms) * float64(time.Millisecond)), e.dev.Wrap("measure time", err)
}
