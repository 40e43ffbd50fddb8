// Package pool is the engine of memory pools: the device's, this process's own, and imported ones.
package pool

import (
	"crypto/rand"
	"errors"
	"sync"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/sys"
)

// sharing is held around every call that makes, exports, imports or destroys a shared
// pool or its pointers, or that changes a pool's peers. Some drivers crash when threads do these at once, and an import
// must not overlap the last free of the same pointer.
var sharing sync.Mutex

// ID names a shareable pool in every process. The zero ID is no name.
type ID [16]byte

// Pool is a memory pool: the device's, our own, or an imported one.
type Pool struct {
	// gate is entered by calls and by each live allocation.
	gate gpu.Gate
	// life has one reference, for the gate. Connections are its importers, to learn of the pool's end. Its
	// streams are those that the pool's frees were queued on.
	life     gpu.Lifetime
	dev      *gpu.Device
	handle   bindings.MemoryPool
	location bindings.MemLocation
	traits   gpu.Traits
	owned    int // how many times the driver must be told to destroy it
	id       ID
	fd       int // -1 unless it can be shared
	leave    func() error

	granted []int // the devices that were let into a host pool

	// For an imported pool, under sharing:
	users    int
	verified bool
	freer    importFreer
	blocks   map[bindings.DevicePtr]struct{} // see noteBlocks
	byData   map[bindings.MemPoolPtrExportData]*ImportedPointer
	byPtr    map[bindings.DevicePtr]*ImportedPointer
}

func newPool(d *gpu.Device, handle bindings.MemoryPool, location bindings.MemLocation, traits gpu.Traits, owned int) *Pool {
	p := &Pool{dev: d, handle: handle, location: location, traits: traits, owned: owned, fd: -1}
	p.life.Init(d, p.end)
	p.leave = func() error {
		if p.gate.Leave() {
			return p.life.Release()
		}
		return nil
	}
	return p
}

// Borrow wraps a pool that is not ours to destroy.
func Borrow(d *gpu.Device, handle bindings.MemoryPool) *Pool {
	return newPool(d, handle, mem.DeviceLocation(d.Ordinal()), 0, 0)
}

// Create makes a pool, and exports it if props ask for a handle type.
func Create(d *gpu.Device, props bindings.MemPoolProps) (*Pool, error) {
	var traits gpu.Traits
	if props.AllocType == bindings.MemAllocationTypeManaged {
		traits = gpu.Managed
	} else if mem.OnHost(props.Location) {
		traits = gpu.Host
	}
	sharing.Lock()
	var handle bindings.MemoryPool
	err := gpu.WithoutSynchronize(func() (err error) { handle, err = d.Driver().MemPoolCreate(props); return err })
	if err != nil {
		sharing.Unlock()
		return nil, d.Wrap("make a pool", err)
	}
	p := newPool(d, handle, props.Location, traits, 1)
	if props.HandleTypes != bindings.MemHandleTypeNone {
		_, _ = rand.Read(p.id[:]) // never fails
		p.fd, err = mem.ExportFD(d, "export a pool", func(out unsafe.Pointer) error {
			return d.Driver().MemPoolExportToShareableHandle(out, handle, props.HandleTypes, 0)
		})
	}
	sharing.Unlock()
	if err == nil && traits == gpu.Host {
		err = p.grantAll()
	}
	if err != nil {
		return nil, errors.Join(err, p.destroy())
	}
	return p, nil
}

// end destroys the pool once the driver has seen its frees complete. cuda.h allows a destroy before
// that, but driver 580 then sometimes crashes in the call, or hangs in a later synchronize.
func (p *Pool) end() error {
	if p.owned == 0 {
		return nil
	}
	return p.dev.WhenObserved(p.life.Streams(), p.destroy)
}

func (p *Pool) destroy() error {
	sharing.Lock()
	defer sharing.Unlock()
	return p.destroyLocked()
}

func (p *Pool) destroyLocked() error {
	err := errors.Join(p.revokeAll(), p.freer.close(p.dev))
	for ; p.owned > 0; p.owned-- {
		err = errors.Join(err, p.dev.Cleanup("destroy a pool", func() error {
			return gpu.WithoutSynchronize(func() error { return p.dev.Driver().MemPoolDestroy(p.handle) })
		}))
	}
	sys.Close(p.fd)
	return err
}

// Device is the device that the pool was made for.
func (p *Pool) Device() *gpu.Device { return p.dev }

// Handle is valid between Enter and Leave.
func (p *Pool) Handle() bindings.MemoryPool { return p.handle }

// Location is where the memory is.
func (p *Pool) Location() bindings.MemLocation { return p.location }

// ID is zero unless the pool can be shared.
func (p *Pool) ID() ID { return p.id }

// FD is valid while the pool is entered or has an allocation, and is -1 unless it can be shared.
func (p *Pool) FD() int { return p.fd }

// Life can be given an importer while the pool is entered or has an allocation.
func (p *Pool) Life() *gpu.Lifetime { return &p.life }

// IsClosed reports whether Close has been called.
func (p *Pool) IsClosed() bool { return p.gate.IsClosed() }

// Enter keeps the handle valid until Leave.
func (p *Pool) Enter() error {
	if p == nil || p.dev == nil {
		return errs.Missing("pool")
	}
	if !p.gate.Enter() {
		return errs.Closed("pool")
	}
	return nil
}

// Leave ends an Enter.
func (p *Pool) Leave() { errs.Warn(p.leave()) }

// Close destroys the pool once its last allocation is freed.
func (p *Pool) Close() error {
	if p == nil || p.dev == nil {
		return nil
	}
	leak.Untrack(p)
	if p.gate.Close() {
		return p.life.Release()
	}
	return nil
}

// Alloc allocates in s's order.
func (p *Pool) Alloc(s *gpu.Stream, size int) (*gpu.Buffer, error) {
	if err := p.Enter(); err != nil {
		return nil, err
	}
	only := p.dev
	if p.traits != 0 {
		only = nil // host and managed memory serve every device
	}
	if err := mem.EnterToAllocate(only, s, size); err != nil {
		p.Leave()
		return nil, err
	}
	defer s.Leave()
	if size == 0 {
		return gpu.NewBuffer(p.dev, 0, 0, p.traits, p, nil), nil
	}
	d := s.Device()
	ptr, err := mem.Allocate(d, "from a pool", size, func() (bindings.DevicePtr, error) {
		return s.Ordered().MemAllocFromPoolAsync(uint64(size), p.handle, s.Handle())
	})
	if err != nil {
		p.Leave()
		return nil, err
	}
	return gpu.NewBuffer(p.dev, ptr, size, p.traits, p, s), nil
}

// Free implements gpu.Backing.
func (p *Pool) Free(a *gpu.Alloc) error {
	if a.Size() == 0 {
		return p.leave()
	}
	if s := a.SoleStream(); s != nil && s.Device() == p.dev && p.owned > 0 {
		p.life.AddStream(s)
	}
	return mem.FreeOrdered(a, p.leave)
}

// ExportPointer describes one of the pool's allocations, asking the driver only once.
func (p *Pool) ExportPointer(a *gpu.Alloc) (bindings.MemPoolPtrExportData, error) {
	if p.fd < 0 {
		return bindings.MemPoolPtrExportData{}, NotShareable()
	}
	if a.Size() == 0 {
		return bindings.MemPoolPtrExportData{}, nil
	}
	return gpu.CachedExport(a, func() (bindings.MemPoolPtrExportData, error) {
		sharing.Lock()
		defer sharing.Unlock()
		data, err := p.dev.Driver().MemPoolExportPointer(a.Ptr())
		if err != nil {
			return data, p.dev.Wrap("export a buffer", err)
		}
		return data, p.checkImportable(&data, a.Size())
	})
}

// NotShareable is the error for a pool that was made without a handle type.
func NotShareable() error {
	return errs.Invalid("the pool is not shareable; use memory.NewArena, or make the pool with memory.NewPool or memory.NewPinnedPool and the option Shareable")
}
