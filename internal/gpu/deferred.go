package gpu

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// Later runs a release that may call the driver, away from the calling goroutine.
func (d *Device) Later(job func() error) { d.releases.add(job) }

// mostBacklog is how many releases may be ready to run before allocations are slowed.
const mostBacklog = 512

// Throttle pauses an allocation for up to a millisecond while releases are behind. Otherwise many goroutines
// could close buffers faster than one frees them, and the backlog would grow without bound.
func (d *Device) Throttle() {
	if backlog := d.releases.backlog.Load(); backlog > mostBacklog {
		Backoff(time.Duration(backlog) * time.Microsecond)
	}
}

// busy returns those of streams that may have work left.
func busy(streams []*Stream) (left []*Stream, err error) {
	for _, s := range streams {
		idle, failed := s.Idle()
		if errors.Is(failed, errs.ErrContextLost) {
			continue // its work has stopped for good
		}
		if err = errors.Join(err, failed); !idle {
			left = append(left, s)
		}
	}
	return left, err
}

// after runs job in the background, once the work now queued on streams is done.
func (d *Device) after(streams []*Stream, job func() error) (err error) {
	var left atomic.Int32
	left.Store(int32(len(streams)))
	d.deferred.Add(1)
	arrive := func() {
		if left.Add(-1) == 0 {
			d.releases.add(func() error {
				defer d.completed.Add(1)
				return job()
			})
		}
	}
	for _, s := range streams {
		err = errors.Join(err, s.After(arrive))
	}
	return err
}

// WhenIdle runs release once the work now queued on streams is done: at once if
// there is none, and else in the background.
func (d *Device) WhenIdle(streams []*Stream, release func() error) error {
	streams, err := busy(streams)
	if len(streams) == 0 {
		return errors.Join(err, release())
	}
	return errors.Join(err, d.after(streams, release))
}

// FreeUnused frees stream-ordered memory that no stream uses.
func (d *Device) FreeUnused(ptr bindings.DevicePtr) error {
	return d.Cleanup("free memory", func() error { return d.relaxed.MemFreeAsync(ptr, d.freeStream) })
}

// FreePlain frees memory of cuMemAlloc that no stream uses. cuMemFree would wait for every stream, and a
// stream-ordered free does not. The synchronize gives the memory back.
func (d *Device) FreePlain(ptr bindings.DevicePtr) error {
	if !d.hasPools {
		d.WhenDeviceIdle(nil, func() error { return d.Cleanup("free memory", func() error { return d.relaxed.MemFree(ptr) }) })
		return nil
	}
	return errors.Join(d.FreeUnused(ptr), d.Cleanup("free memory", func() error { return d.Synchronize(d.freeStream) }))
}

const (
	// flushFor bounds how long a statistic or a trim waits for releases that are under way.
	flushFor = 250 * time.Millisecond
	// flushRounds is the longest chain of releases in which each starts the next. Other goroutines may
	// start more all the time, so a flush cannot wait until there are none.
	flushRounds = 6
	// shortageFor bounds how long an allocation that does not fit waits for memory that has been closed.
	shortageFor = 2 * time.Second
)

// FlushReleases finishes the releases that the GPU no longer holds up.
func (d *Device) FlushReleases() { d.flushBriefly(false) }

func (d *Device) flushBriefly(hurry bool) {
	ctx, cancel := context.WithTimeout(context.Background(), flushFor)
	defer cancel()
	_ = d.flushReleases(ctx, hurry) // what is left shows as still in use
}

// flushReleases passes hurry to flushIdleReleases.
func (d *Device) flushReleases(ctx context.Context, hurry bool) error {
	for range flushRounds {
		worked := d.poller.pass(ctx)
		if done := d.releases.flushed(); done != nil {
			worked = true
			select {
			case <-done:
			case <-ctx.Done():
				return errs.Cancelled(ctx)
			}
		}
		if idled, err := d.flushIdleReleases(ctx, hurry); err != nil || !worked && !idled {
			return err
		}
		if ctx.Err() != nil {
			return errs.Cancelled(ctx)
		}
	}
	return nil
}

// Reclaim is FlushReleases that also gives peers a moment to unmap closed buffers, and
// lets the driver see the frees as complete.
func (d *Device) Reclaim() error { return d.reclaim(false) }

func (d *Device) reclaim(hurry bool) error {
	for start := time.Now(); d.recalled.Load() > 0 && time.Since(start) < flushFor; {
		Backoff(time.Since(start))
	}
	d.flushBriefly(hurry)
	if d.blocked.Load() {
		return nil
	}
	return d.observeFrees(context.Background())
}

// RetryAllocation reclaims memory and calls fits, and goes on doing so for a while if closed memory is
// waiting for its streams.
func (d *Device) RetryAllocation(fits func() bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), shortageFor)
	defer cancel()
	for {
		seen := d.completed.Load()
		if err := d.reclaim(true); err != nil || fits() || d.deferred.Load() == seen || ctx.Err() != nil {
			return err
		}
		if Poll(ctx, func() (bool, error) { return d.completed.Load() != seen, nil }) != nil {
			return nil
		}
	}
}

// Sync waits for the work now queued on every stream, and the releases behind it.
func (d *Device) Sync(ctx context.Context) error {
	if err := d.Check(); err != nil {
		return err
	}
	var incomplete error
	for _, s := range d.allStreams() {
		if err := s.Drain(ctx); err != nil {
			return err
		}
		incomplete = errors.Join(incomplete, s.takeIncomplete())
	}
	if err := d.flushReleases(ctx, true); err != nil {
		return errors.Join(incomplete, err)
	}
	return errors.Join(incomplete, d.observeFrees(ctx))
}
