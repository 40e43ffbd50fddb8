package memory

import (
	"errors"
	"math"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/pool"
)

// KeepAll, as a pool's Keep, has it give memory back only when it is trimmed.
const KeepAll = math.MaxInt

// Driver versions that pools depend on.
const (
	numaPoolAttributeSince = 12090
	typedPoolsSince        = 13000 // managed pools, and host pools with no node
)

// PoolOptions are the choices of [NewPool].
type PoolOptions struct {
	// Shareable lets the pool's buffers go to other processes. Whoever receives one of them can
	// reach the whole pool.
	Shareable bool
	// MaxSize caps the pool, in bytes that the driver rounds up. Zero leaves it to the driver,
	// which then reserves a great deal of address space.
	MaxSize int
	// Keep is how many bytes the pool holds on to when the driver synchronizes, as it does in
	// [core.Device.Sync]. With zero it gives unused memory back each time, which makes the next
	// allocation slow; see [KeepAll].
	Keep int
}

// PinnedPoolOptions are the choices of [NewPinnedPool]. Shareable, MaxSize and Keep are as in
// [PoolOptions].
type PinnedPoolOptions struct {
	Shareable bool
	MaxSize   int
	Keep      int
	// Location is [OnNode] or [OnHost]. By default the system chooses, except that a shareable
	// pool, or any before CUDA 13, is on the node nearest to the device.
	Location Location
}

// ManagedPoolOptions are the choices of [NewManagedPool]. Keep is as in [PoolOptions].
type ManagedPoolOptions struct {
	Keep int
	// Preferred is where the memory should stay when it can.
	Preferred Location
}

// CurrentPool returns the pool that the device's stream-ordered allocations come from
// (cuDeviceGetMemPool). Close does not destroy it, and may be left out. If the pool's Keep is
// zero, it is set to [KeepAll].
func CurrentPool(dev *core.Device) (*Pool, error) {
	d := (*gpu.Device)(dev)
	if err := requirePools(d); err != nil {
		return nil, err
	}
	handle, err := d.Driver().DeviceGetMemPool(d.Handle())
	if err != nil {
		return nil, d.Wrap("find the current pool", err)
	}
	keep := new(uint64)
	err = d.Driver().MemPoolGetAttribute(handle, bindings.MemPoolAttrReleaseThreshold, unsafe.Pointer(keep))
	if err == nil && *keep == 0 {
		*keep = math.MaxUint64
		err = d.Driver().MemPoolSetAttribute(handle, bindings.MemPoolAttrReleaseThreshold, unsafe.Pointer(keep))
	}
	if err != nil {
		return nil, d.Wrap("have the current pool keep its memory", err)
	}
	return (*Pool)(pool.Borrow(d, handle)), nil
}

func requirePools(d *gpu.Device) error {
	if err := d.Check(); err != nil {
		return err
	}
	err := d.Require(bindings.DeviceAttributeMemoryPoolsSupported, "memory pools")
	if errors.Is(err, core.ErrUnsupported) {
		return errs.Hint(err, "use memory.Plain, memory.Pinned or memory.Managed")
	}
	return err
}

// NewPool makes a pool of device memory (cuMemPoolCreate).
func NewPool(dev *core.Device, opts PoolOptions) (*Pool, error) {
	d := (*gpu.Device)(dev)
	if err := requirePools(d); err != nil {
		return nil, err
	}
	return createPool(d, bindings.MemAllocationTypePinned, OnDevice(dev), opts)
}

// NewPinnedPool makes a pool of page-locked host memory, which the CPU and every device can
// address.
func NewPinnedPool(dev *core.Device, opts PinnedPoolOptions) (*Pool, error) {
	d := (*gpu.Device)(dev)
	if err := requirePools(d); err != nil {
		return nil, err
	}
	location, err := placePinned(d, opts)
	if err != nil {
		return nil, err
	}
	if err := requireHostPools(d, location); errors.Is(err, core.ErrUnsupported) {
		return nil, errs.Hint(err, "use memory.Pinned")
	} else if err != nil {
		return nil, err
	}
	return createPool(d, bindings.MemAllocationTypePinned, location, PoolOptions{opts.Shareable, opts.MaxSize, opts.Keep})
}

func placePinned(d *gpu.Device, opts PinnedPoolOptions) (Location, error) {
	switch {
	case opts.Location.kind == bindings.MemLocationTypeDevice:
		return Location{}, errs.Invalid("a pinned pool is in host memory, not on %v", opts.Location)
	case opts.Location == OnHost() && opts.Shareable:
		return Location{}, errs.Invalid("a shareable pinned pool needs a NUMA node: leave Location zero, or use memory.OnNode")
	case opts.Location != Location{}:
		return opts.Location, nil
	case !opts.Shareable && d.Version() >= typedPoolsSince:
		return OnHost(), nil
	}
	node, err := mem.NearestNode(d)
	return OnNode(node), err
}

func requireHostPools(d *gpu.Device, location Location) error {
	if location == OnHost() {
		if err := d.RequireVersion(typedPoolsSince, "a pinned pool with no NUMA node"); err != nil {
			return err
		}
		return d.Require(bindings.DeviceAttributeHostMemoryPoolsSupported, "pinned pools")
	}
	if d.Version() < numaPoolAttributeSince {
		return nil // such pools are older than their attribute, so the driver decides
	}
	return d.Require(bindings.DeviceAttributeHostNUMAMemoryPoolsSupported, "pinned pools on a NUMA node")
}

// NewManagedPool makes a pool of managed memory. It needs a driver for CUDA 13; [Managed] works
// on any.
func NewManagedPool(dev *core.Device, opts ManagedPoolOptions) (*Pool, error) {
	d := (*gpu.Device)(dev)
	if err := requirePools(d); err != nil {
		return nil, err
	}
	if err := d.RequireVersion(typedPoolsSince, "a managed pool"); err != nil {
		return nil, errs.Hint(err, "use memory.Managed")
	}
	if err := checkManaged(d); err != nil {
		return nil, err
	}
	return createPool(d, bindings.MemAllocationTypeManaged, opts.Preferred, PoolOptions{Keep: opts.Keep})
}

func createPool(d *gpu.Device, kind bindings.MemAllocationType, location Location, opts PoolOptions) (*Pool, error) {
	where, err := location.driver()
	if err = errors.Join(err, gpu.CheckSize(opts.MaxSize), checkKeep(opts.Keep)); err != nil {
		return nil, err
	}
	props := bindings.MemPoolProps{AllocType: kind, Location: where, MaxSize: uint64(opts.MaxSize)}
	if opts.Shareable {
		props.HandleTypes = bindings.MemHandleTypePosixFileDescriptor
		types, err := d.Attribute(bindings.DeviceAttributeMemPoolSupportedHandleTypes)
		if err != nil {
			return nil, err
		}
		if types&int(props.HandleTypes) == 0 {
			return nil, errs.Errorf(core.ErrUnsupported, "device %d cannot share pools here; share memory.NewVirtual or memory.Plain memory instead", d.Ordinal())
		}
	}
	created, err := pool.Create(d, props)
	if errors.Is(err, bindings.ErrInvalidValue) {
		return nil, errs.As(core.ErrInvalid, errs.Hint(err, "check its location (%v) and MaxSize (%d)", location, opts.MaxSize))
	} else if err != nil {
		return nil, err
	}
	p := (*Pool)(created)
	if opts.Keep != 0 {
		if err := p.set(bindings.MemPoolAttrReleaseThreshold, threshold(opts.Keep)); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	leak.Track(created, "pool")
	return p, nil
}

func checkKeep(keep int) error {
	if keep < 0 {
		return errs.Invalid("%d is not a number of bytes to keep", keep)
	}
	return nil
}

func threshold(keep int) uint64 {
	if keep == KeepAll {
		return math.MaxUint64
	}
	return uint64(keep)
}
