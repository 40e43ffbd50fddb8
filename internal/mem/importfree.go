package mem

import (
	"errors"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
)

// A synchronize drops an imported pool's block once it has seen the last free in it complete. If that
// free's call has not yet returned, driver 580 goes on to use the dropped block, and corrupts the heap.
// Other code synchronizes when it likes, so no lock helps. Instead the free is queued where nobody else
// sees it complete: on a stream of the pool's own, in a green context, whose frees even cuCtxSynchronize
// leaves pending. No work reaches the GPU.

// importFreer frees the pointers of one imported pool. It is guarded by sharing.
type importFreer struct {
	stream bindings.Stream
	event  bindings.Event
}

// greenContext is made on first use and kept, like the primary context. It is guarded by sharing.
type greenContext struct{ handle bindings.GreenCtx }

// greenStreamsSince is the first driver that has cuGreenCtxStreamCreate.
const greenStreamsSince = 12050

func (g *greenContext) open(d *gpu.Device) error {
	driver := d.Driver()
	all, err := driver.DeviceGetDevResource(d.Handle(), bindings.DevResourceTypeSm)
	if err != nil {
		return err
	}
	desc, err := driver.DevResourceGenerateDesc([]bindings.DevResource{all})
	if err != nil {
		return err
	}
	g.handle, err = driver.GreenCtxCreate(desc, d.Handle(), uint32(bindings.GreenCtxDefaultStream))
	return err
}

// greenStream returns no stream where green contexts cannot be had.
func greenStream(d *gpu.Device) (bindings.Stream, error) {
	if d.Version() < greenStreamsSince {
		return 0, nil
	}
	g := gpu.Local[greenContext](d)
	if g.handle == 0 {
		if err := d.Wrap("make a green context", g.open(d)); err != nil {
			if !errors.Is(err, gpu.ErrUnsupported) && d.Lost() == nil {
				go gpu.Warn(gpu.Hint(err, "closing this pool's buffers is not safe beside another thread's cudaDeviceSynchronize"))
			}
			return 0, nil
		}
	}
	stream, err := d.Driver().GreenCtxStreamCreate(g.handle, uint32(bindings.StreamNonBlocking), 0)
	if err = d.Wrap("make a stream", err); errors.Is(err, gpu.ErrUnsupported) {
		return 0, nil
	}
	return stream, err
}

// open needs a close, even if it fails.
func (f *importFreer) open(d *gpu.Device) (err error) {
	if f.stream, err = greenStream(d); err != nil {
		return err
	}
	if f.stream == 0 {
		if f.stream, err = d.Driver().StreamCreate(uint32(bindings.StreamNonBlocking)); err != nil {
			return d.Wrap("make a stream", err)
		}
	}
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

func (f *importFreer) close(d *gpu.Device) (err error) {
	if f.event != 0 {
		err = d.Cleanup("destroy an event", func() error { return d.Driver().EventDestroy(f.event) })
	}
	if f.stream != 0 {
		err = errors.Join(err, d.Cleanup("destroy a stream", func() error { return d.Driver().StreamDestroy(f.stream) }))
	}
	return err
}
