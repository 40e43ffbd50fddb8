package pool

import (
	"errors"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
)

// A synchronize drops an imported pool's block once it has seen the last free in it complete. If that
// free's call has not yet returned, driver 580 goes on to use the dropped block, and corrupts the heap.
// Other code synchronizes when it likes, so no lock helps. Instead the free is queued where nobody else
// sees it complete, on the device's green stream. No work reaches the GPU.

// importFreer frees the pointers of one imported pool. It is guarded by sharing, as is the stream.
type importFreer struct {
	stream bindings.Stream
	event  bindings.Event
}

func (f *importFreer) open(d *gpu.Device) (err error) {
	f.stream = d.GreenStream()
	f.event, err = d.Driver().EventCreate(uint32(bindings.EventDisableTiming))
	return d.Wrap("make an event", err)
}

// free is complete when it returns, as it must be before the exporter's free.
func (f *importFreer) free(d *gpu.Device, ptr bindings.DevicePtr) error {
	const op = "free an import"
	driver := d.Driver()
	return errors.Join(
		d.Cleanup(op, func() error { return driver.MemFreeAsync(ptr, f.stream) }),
		d.Cleanup(op, func() error { return driver.EventRecord(f.event, f.stream) }),
		d.Cleanup(op, func() error { return driver.EventSynchronize(f.event) }),
	)
}

func (f *importFreer) close(d *gpu.Device) error {
	if f.event == 0 {
		return nil
	}
	return d.DestroyEvent(f.event)
}
