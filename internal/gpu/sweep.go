package gpu

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// A stream's synchronize ends with a sweep: the driver goes through all pools of the process, and gives
// back the memory of frees that it has seen complete. It sees them only in a call that synchronizes; a
// query does not count. An event's synchronize sees frees, and makes no sweep.

// sweeps is held during a sweep, and during the calls that make or end what a sweep visits. Driver 580
// does not keep those apart, and the sweep then corrupts a lock, or waits for one that has been freed.
var sweeps sync.Mutex

// BetweenSweeps makes a driver call while no Synchronize is under way.
func BetweenSweeps(call func() error) error {
	sweeps.Lock()
	defer sweeps.Unlock()
	return call()
}

// Synchronize is the only way to call cuStreamSynchronize. The stream should be idle, since every
// other one waits for the call.
func (d *Device) Synchronize(stream bindings.Stream) error {
	return BetweenSweeps(func() error { return d.relaxed.StreamSynchronize(stream) })
}

const opObserve = "finish earlier frees"

// observeFrees has the driver see the frees on every idle stream, and then sweep.
func (d *Device) observeFrees(ctx context.Context) error {
	start := time.Now()
	for _, s := range d.allStreams() {
		if _, err := s.observe(ctx, start); err != nil {
			return err
		}
	}
	return d.sweep()
}

func (d *Device) sweep() error { return d.Wrap(opObserve, d.Synchronize(d.house)) }

// WhenObserved is WhenIdle for a release before which the driver must have seen every free on streams.
// That a stream was idle once is not enough: it may have new work, or be closed, by the next call.
func (d *Device) WhenObserved(streams []*Stream, release func() error) (err error) {
	unlessLost := func(err error) error {
		if errors.Is(err, errs.ErrContextLost) {
			return nil
		}
		return err
	}
	finish := func() error { return errors.Join(unlessLost(d.sweep()), release()) }
	var unseen []*Stream
	start := time.Now()
	for _, s := range streams {
		seen, failed := s.observe(context.Background(), start)
		if err = errors.Join(err, unlessLost(failed)); !seen && d.Lost() == nil {
			unseen = append(unseen, s)
		}
	}
	if len(unseen) == 0 {
		return errors.Join(err, finish())
	}
	return errors.Join(err, after(unseen, &d.quick, finish))
}

// observe reports whether the driver has seen all the frees on s, which it can only if s is idle.
// Synchronizing s could get stuck behind another goroutine's new work, so an event that has finished
// stands in for it.
func (s *Stream) observe(ctx context.Context, start time.Time) (bool, error) {
	d := s.dev
	event, err := s.recordIfIdle()
	if event == 0 {
		return s.isDrained(), err
	}
	for {
		done, err := d.ready(opObserve, d.relaxed.EventQuery(event))
		if done {
			err = d.Wrap(opObserve, d.relaxed.EventSynchronize(event))
		}
		if done || err != nil || ctx.Err() != nil || time.Since(start) > settleFor {
			return done && err == nil, errors.Join(err, d.DestroyEvent(event))
		}
		if waited := time.Since(start); waited > spinFor {
			Nap(waited)
		}
	}
}

// recordIfIdle returns no event for a stream that is busy or closed.
func (s *Stream) recordIfIdle() (bindings.Event, error) {
	if !s.gate.Enter() {
		return 0, nil
	}
	defer s.Leave()
	if idle, err := s.query(); !idle {
		return 0, err
	}
	return s.recordNew()
}
