package gpu

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// The driver learns that a stream-ordered free is complete only in a call that synchronizes; a query does
// not count. cuStreamSynchronize then also visits every pool of the process, and gives back the memory of
// such frees. cuEventSynchronize learns of frees, and visits no pool.

// synchronizing is held during cuStreamSynchronize, and during calls that make or destroy a pool or
// destroy a stream. Driver 580 does not keep those apart, and then corrupts one of its own locks.
var synchronizing sync.Mutex

// WithoutSynchronize makes a driver call while no Synchronize is under way.
func WithoutSynchronize(call func() error) error {
	synchronizing.Lock()
	defer synchronizing.Unlock()
	return call()
}

// Synchronize is the only way to call cuStreamSynchronize. The stream should be idle, since every
// other one waits for the call.
func (d *Device) Synchronize(stream bindings.Stream) error {
	return WithoutSynchronize(func() error { return d.relaxed.StreamSynchronize(stream) })
}

const opObserve = "finish earlier frees"

// observeFrees has the driver see the frees on every idle stream, and give their memory back.
func (d *Device) observeFrees(ctx context.Context) error {
	if err := d.AwaitUnblocked(ctx); err != nil {
		return err
	}
	start := time.Now()
	for _, s := range d.allStreams() {
		if _, err := s.observe(ctx, start); err != nil {
			return err
		}
	}
	return d.releasePoolMemory()
}

func (d *Device) releasePoolMemory() error { return d.Wrap(opObserve, d.Synchronize(d.freeStream)) }

// WhenObserved is WhenIdle for a release before which the driver must have seen every free on streams.
// That a stream was idle once is not enough: it may have new work, or be closed, by the next call.
func (d *Device) WhenObserved(streams []*Stream, release func() error) (err error) {
	unlessLost := func(err error) error {
		if errors.Is(err, errs.ErrContextLost) {
			return nil
		}
		return err
	}
	finish := func() error { return errors.Join(unlessLost(d.releasePoolMemory()), release()) }
	var unobserved []*Stream
	start := time.Now()
	for _, s := range streams {
		seen, failed := s.observe(context.Background(), start)
		if err = errors.Join(err, unlessLost(failed)); !seen && d.Lost() == nil {
			unobserved = append(unobserved, s)
		}
	}
	if len(unobserved) == 0 {
		return errors.Join(err, finish())
	}
	return errors.Join(err, d.after(unobserved, finish))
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
		if done || err != nil || ctx.Err() != nil || time.Since(start) > flushFor {
			return done && err == nil, errors.Join(err, d.DestroyEvent(event))
		}
		if waited := time.Since(start); waited > spinFor {
			Backoff(waited)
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
