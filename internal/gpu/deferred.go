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

// after gives job to w once the work now queued on streams is done.
func after(streams []*Stream, w *worker, job func() error) (err error) {
	var left atomic.Int32
	left.Store(int32(len(streams)))
	arrive := func() {
		if left.Add(-1) == 0 {
			w.add(job)
		}
	}
	for _, s := range streams {
		err = errors.Join(err, s.after(arrive))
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
	return errors.Join(err, after(streams, &d.releases, release))
}

// idleRounds is how often a release that waits for the whole context lets newer
// work go first.
const idleRounds = 8

// WhenDeviceIdle runs a release for which the driver waits for every stream, such as
// cuMemFree. While it waits, the driver also holds up other threads' launches, so
// the call is put off until no stream has work, if that moment comes.
func (d *Device) WhenDeviceIdle(release func() error) error {
	return d.whenDeviceIdle(release, idleRounds)
}

func (d *Device) whenDeviceIdle(release func() error, rounds int) error {
	streams, err := busy(d.allStreams())
	if len(streams) == 0 || rounds == 0 {
		return errors.Join(err, release())
	}
	return errors.Join(err, after(streams, &d.blockingReleases, func() error { return d.whenDeviceIdle(release, rounds-1) }))
}

// FreeUnused frees stream-ordered memory that no stream uses.
func (d *Device) FreeUnused(ptr bindings.DevicePtr) error {
	return d.Cleanup("free memory", func() error { return d.relaxed.MemFreeAsync(ptr, d.freeStream) })
}

// flushFor bounds how long a statistic, a trim or a failed allocation waits for
// releases that are under way.
const flushFor = 250 * time.Millisecond

// FlushReleases finishes the releases that the GPU no longer holds up.
func (d *Device) FlushReleases() {
	ctx, cancel := context.WithTimeout(context.Background(), flushFor)
	defer cancel()
	_ = d.flushReleases(ctx) // what is left shows as still in use
}

func (d *Device) flushReleases(ctx context.Context) error {
	for worked := true; worked; {
		worked = d.poller.pass()
		for _, w := range []*worker{&d.releases, &d.blockingReleases} {
			if done := w.flushed(); done != nil {
				worked = true
				select {
				case <-done:
				case <-ctx.Done():
					return errs.Cancelled(ctx)
				}
			}
		}
		if worked && ctx.Err() != nil {
			return errs.Cancelled(ctx)
		}
	}
	return nil
}

// Reclaim is FlushReleases that also gives peers a moment to unmap closed buffers, and
// lets the driver see the frees as complete.
func (d *Device) Reclaim() error {
	for start := time.Now(); d.recalled.Load() > 0 && time.Since(start) < flushFor; {
		Backoff(time.Since(start))
	}
	d.FlushReleases()
	return d.observeFrees(context.Background())
}

// Sync waits for the work now queued on every stream, and the releases behind it.
func (d *Device) Sync(ctx context.Context) error {
	if err := d.Check(); err != nil {
		return err
	}
	var broken error
	for _, s := range d.allStreams() {
		if err := s.Drain(ctx); err != nil {
			return err
		}
		broken = errors.Join(broken, s.takeIncomplete())
	}
	return errors.Join(broken, d.flushReleases(ctx), d.observeFrees(ctx))
}
