package gpu

import (
	"context"
	"errors"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// query asks the driver whether the stream is idle. The handle must be valid.
func (s *Stream) query() (bool, error) {
	if s.foreign {
		// A query would break the capture.
		if capturing, err := s.capturing(); capturing || err != nil {
			return false, err
		}
	}
	mark := s.marks.Load()
	idle, err := s.dev.ready("query a stream", s.dev.relaxed.StreamQuery(s.handle))
	if idle && s.reached.Load() < mark {
		s.reached.Store(mark) // racing with a later one only makes a Mark pass late
	}
	return idle, err
}

// Idle reports whether an open or closed stream has no work left.
func (s *Stream) Idle() (bool, error) {
	if !s.gate.join() {
		return s.isDrained(), nil
	}
	defer s.Leave()
	return s.query()
}

func (s *Stream) isDrained() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.drained
}

// recordNew records a new event. The handle must be valid.
func (s *Stream) recordNew() (bindings.Event, error) {
	event, err := s.dev.relaxed.EventCreate(uint32(bindings.EventDisableTiming))
	if err != nil {
		return 0, s.dev.Wrap("make an event", err)
	}
	if err := s.dev.inContext.EventRecord(event, s.handle); err != nil {
		return 0, errors.Join(s.dev.Wrap("record an event", err), s.dev.DestroyEvent(event))
	}
	return event, nil
}

// DestroyEvent gives an event's handle back.
func (d *Device) DestroyEvent(event bindings.Event) error {
	return d.Cleanup("destroy an event", func() error { return d.relaxed.EventDestroy(event) })
}

// fence makes w watch for the work now queued. The handle must be valid.
func (s *Stream) fence(w *watch) error {
	if capturing, err := s.capturing(); err != nil {
		return err
	} else if capturing {
		return errs.Errorf(errs.ErrCapturing, "cannot wait for a stream that is being captured")
	}
	event, err := s.recordNew()
	if err != nil {
		return err
	}
	d, done := s.dev, w.done
	w.poll = func() (bool, error) {
		ready, err := d.ready("wait for a stream", d.relaxed.EventQuery(event))
		if ready && w.guardsMemory { // so that the driver sees the frees before it
			return d.ready("wait for a stream", d.relaxed.EventSynchronize(event))
		}
		return ready, err
	}
	w.done = func(outcome error) {
		if err := d.DestroyEvent(event); err != nil {
			go errs.Warn(err)
		}
		done(outcome)
	}
	d.poller.add(s, w)
	return nil
}

// after calls arrive, which must not block, once the work now queued is done or
// will never be. It does so even when it returns an error.
func (s *Stream) after(arrive func()) error {
	if !s.gate.Enter() {
		s.mu.Lock()
		drained := s.drained
		if !drained {
			s.onDrain = append(s.onDrain, arrive)
		}
		s.mu.Unlock()
		if drained {
			arrive()
		}
		return nil
	}
	defer s.Leave()
	w := &watch{guardsMemory: true, done: func(error) { arrive() }}
	err := s.fence(w)
	if err != nil {
		w.poll = s.Idle
		s.dev.poller.add(w, w)
	}
	if errors.Is(err, errs.ErrCapturing) || errors.Is(err, errs.ErrContextLost) {
		return nil
	}
	return err
}

// Drain waits for the work now queued on an open or closed stream. The caller may have entered it.
func (s *Stream) Drain(ctx context.Context) error {
	if !s.gate.join() {
		done := make(chan struct{})
		_ = s.after(func() { close(done) }) // makes no driver call on a closed stream
		select {
		case <-done:
			return s.dev.Lost()
		case <-ctx.Done():
			return errs.Cancelled(ctx)
		}
	}
	waitsTurn := crowded()
	if waitsTurn {
		turns.Lock()
	} else if idle, err := Spin(ctx, s.query); idle || err != nil {
		callers.Add(-1)
		s.Leave()
		return err
	}
	outcome := make(chan error, 1)
	w := &watch{done: func(err error) { outcome <- err }}
	mark := s.marks.Load()
	err := s.fence(w)
	if callers.Add(-1); waitsTurn {
		turns.Unlock()
	}
	s.Leave()
	if err != nil {
		return err
	}
	if err = s.dev.poller.await(ctx, w, outcome); err == nil && s.reached.Load() < mark {
		s.reached.Store(mark)
	}
	return err
}

// Sync waits for the work now queued, and fails if it used a peer's unfinished data.
func (s *Stream) Sync(ctx context.Context) error {
	if err := s.Check("wait"); err != nil {
		return err
	}
	if ctx == nil {
		return errs.Missing("context")
	}
	if err := s.Drain(ctx); err != nil {
		return err
	}
	return s.takeIncomplete()
}

// Finished is Sync that does not wait.
func (s *Stream) Finished() (bool, error) {
	if err := s.EnterLive("ask for progress"); err != nil {
		return false, err
	}
	defer s.Leave()
	if idle, err := s.query(); !idle {
		return false, err
	}
	err := s.takeIncomplete()
	return err == nil, err
}

// Mark is a point in a stream that costs no driver call. It is known to be passed
// only once somebody has seen the stream idle, or waited for it.
type Mark struct {
	stream *Stream
	n      uint64
}

// Mark returns the point after the work now queued.
func (s *Stream) Mark() Mark { return Mark{s, s.marks.Add(1)} }

// Passed reports whether the work before m is known to be done. With ask, it
// queries the stream first. The zero Mark is passed.
func (m Mark) Passed(ask bool) bool {
	if m.stream == nil || m.stream.reached.Load() >= m.n {
		return true
	}
	if !ask {
		return false
	}
	idle, _ := m.stream.Idle() // a failure shows in the stream's own calls
	return idle
}
