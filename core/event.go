package core

import (
	"context"
	"time"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
)

// Event is a point in a stream, which other streams and the host can wait for.
type Event gpu.Event

func (e *Event) impl() *gpu.Event { return (*gpu.Event)(e) }

// NewEvent makes an event for ordering.
func (d *Device) NewEvent() (*Event, error) { return d.newEvent(bindings.EventDisableTiming) }

// NewTimingEvent makes an event that also notes the time, for [Event.Since]. It costs
// more to record.
func (d *Device) NewTimingEvent() (*Event, error) { return d.newEvent(bindings.EventDefault) }

func (d *Device) newEvent(flags bindings.EventFlags) (*Event, error) {
	e, err := d.impl().NewEvent(flags)
	if err == nil {
		leak.Track(e, "event")
	}
	return (*Event)(e), err
}

// Device returns the event's device.
func (e *Event) Device() *Device { return (*Device)(gpu.OrZero(e.impl()).Device()) }

// Handle returns the CUevent, or 0 after Close.
func (e *Event) Handle() bindings.Event { return gpu.OrZero(e.impl()).ExposeHandle() }

// Record moves the event to just after the work now queued on s (cuEventRecord).
// Waits that were queued earlier keep the earlier point.
func (e *Event) Record(s *Stream) error { return e.impl().Record(s.impl()) }

// Sync waits for the work before the event. When ctx ends first, the work goes on and
// no thread is left waiting.
func (e *Event) Sync(ctx context.Context) error { return e.impl().Sync(ctx) }

// Finished reports, without waiting, whether the work before the event has finished.
func (e *Event) Finished() (bool, error) { return e.impl().Finished() }

// Since returns the GPU time from start to e. Both are timing events whose work has
// finished.
func (e *Event) Since(start *Event) (time.Duration, error) { return e.impl().Since(start.impl()) }

// Close gives the event back. Waits that are queued or under way still end.
func (e *Event) Close() error {
	leak.Untrack(e.impl())
	return e.impl().Close()
}
