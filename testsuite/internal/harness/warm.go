package harness

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/counter"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/testing/kernels"
)

// These are kept for good, because giving them back waits for the whole context.
var (
	loaded = map[*core.Device]*kernels.Set{}
	slab   *memory.Buffer // pinned words for gates and counts
)

// warmDevices has cugo, the driver and the Go runtime make what they make on first use and keep.
var warmDevices = sync.OnceValues(func() ([]*core.Device, error) {
	count, err := core.DeviceCount()
	if err != nil {
		return nil, err
	}
	if OnGPU() {
		count = 1
	}
	devs := make([]*core.Device, max(count, 1))
	for i := range devs {
		if devs[i], err = core.OpenDevice(i); err != nil {
			return nil, err
		}
		if loaded[devs[i]], err = kernels.Load(devs[i]); err != nil {
			return nil, err
		}
		if err := errors.Join(warm(devs[i]), devs[i].Sync(context.Background())); err != nil {
			return nil, err
		}
	}
	r, w, err := os.Pipe() // starts the runtime's poller
	if err != nil {
		return nil, err
	}
	return devs, errors.Join(r.Close(), w.Close())
})

func warm(dev *core.Device) (err error) {
	ctx := context.Background()
	s, err := dev.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if slab == nil {
		if slab, err = memory.Pinned().Alloc(s, 8*slabWords); err != nil {
			return err
		}
	}
	for _, size := range []int{KiB, 4 * MiB} {
		b, err := memory.Plain().Alloc(s, size)
		if err != nil {
			return err
		}
		if err := errors.Join(memory.Upload(ctx, s, b, make([]byte, size)), b.Close()); err != nil {
			return err
		}
	}
	if err := warmCounters(dev); err != nil {
		return err
	}
	if err := errors.Join(s.Call(func() {}), loaded[dev].Empty.Launch(s, core.Linear(1)), s.Sync(ctx)); err != nil || !OnGPU() {
		return err
	}
	return warmHardware(dev, s)
}

// warmCounters uses a page that comes with no shadow, as that of a peer of wire format 1 does.
func warmCounters(dev *core.Device) error {
	fd, err := sys.Memfd("warm-up", counter.Size, true)
	if err != nil {
		return err
	}
	defer sys.Close(fd)
	page, err := counter.Map(counter.FDs{Page: fd, Shadow: -1}, counter.Size)
	if err != nil {
		return err
	}
	return errors.Join(page.Prepare(context.Background(), (*gpu.Device)(dev)), page.Close())
}

// warmHardware touches each part of the driver that opens files on first use.
func warmHardware(dev *core.Device, s *core.Stream) error {
	var errs []error
	use := func(r memory.Resource, err error) {
		if err == nil {
			var b *memory.Buffer
			if b, err = r.Alloc(s, KiB); err == nil {
				err = errors.Join(memory.Fill(s, b, uint8(0)), s.Sync(context.Background()), b.Close())
			}
			if closer, ok := r.(io.Closer); ok {
				err = errors.Join(err, closer.Close())
			}
		}
		if !errors.Is(err, core.ErrUnsupported) {
			errs = append(errs, err)
		}
	}
	use(memory.Default(dev))
	use(memory.Managed(), nil)
	use(memory.NewPool(dev, memory.PoolOptions{Shareable: true, MaxSize: 32 * MiB}))
	use(memory.NewVirtual(dev, memory.VirtualOptions{}))
	driver, err := bindings.Load()
	driver = driver.In(dev.Context())
	event, failed := driver.EventCreate(uint32(bindings.EventDisableTiming | bindings.EventInterprocess))
	if failed == nil {
		failed = errors.Join(Err(driver.IPCGetEventHandle(event)), driver.EventDestroy(event))
	}
	return errors.Join(append(errs, err, failed)...)
}
