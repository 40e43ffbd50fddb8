package memory

import (
	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
)

// Resource allocates buffers. To write one, see [Wrap] and [Buffer.View].
type Resource interface {
	// Alloc returns at least size bytes, with unspecified contents, that work queued on s from
	// now on may use. Another stream must first wait for s.
	Alloc(s *core.Stream, size int) (*Buffer, error)
}

// Default returns the device's current pool, or [Plain] where it has no pools. Neither needs
// closing.
func Default(dev *core.Device) (Resource, error) {
	pools, err := dev.Attribute(bindings.DeviceAttributeMemoryPoolsSupported)
	if err != nil {
		return nil, err
	}
	if pools == 0 {
		return Plain(), nil
	}
	current, err := CurrentPool(dev)
	if err != nil {
		return nil, err
	}
	return current, nil
}

// Plain returns the resource of plain memory on the stream's device (cuMemAlloc). It is a hundred
// times slower than a pool, and the only kind that has a legacy IPC handle.
func Plain() Resource { return direct(0) }

// Pinned returns the resource of page-locked host memory (cuMemHostAlloc), which the CPU and
// every device can address.
//
// The driver frees such memory only when the whole device is idle, and holds up other threads until it
// is. So the free waits in the background for that moment, or for a second if none comes, and for as long
// as a stream waits for another process. [NewPinnedPool] has no such cost, and is faster.
func Pinned() Resource { return direct(gpu.Host) }

// Managed returns the resource of memory that moves to the processor that touches it
// (cuMemAllocManaged). It is freed as that of [Pinned] is.
func Managed() Resource { return direct(gpu.Managed) }

// direct allocates memory with these traits, outside stream order.
type direct gpu.Traits

func (kind direct) Alloc(s *core.Stream, size int) (*Buffer, error) {
	stream, traits := (*gpu.Stream)(s), gpu.Traits(kind)
	if err := mem.EnterToAllocate(nil, stream, size); err != nil {
		return nil, err
	}
	defer stream.Leave()
	d := stream.Device()
	if size == 0 {
		return (*Buffer)(gpu.Empty(d, traits)), nil
	}
	what, backing := "device memory", gpu.Backing(mem.Plain{})
	call := func() (bindings.DevicePtr, error) { return d.Driver().MemAlloc(uint64(size)) }
	switch traits {
	case gpu.Host:
		what, backing = "pinned memory", mem.Pinned{}
		call = func() (bindings.DevicePtr, error) {
			address, err := d.Driver().MemHostAlloc(uint64(size), bindings.MemHostAllocPortable|bindings.MemHostAllocDeviceMap)
			return bindings.DevicePtr(address), err
		}
	case gpu.Managed:
		if err := checkManaged(d); err != nil {
			return nil, err
		}
		what = "managed memory"
		call = func() (bindings.DevicePtr, error) {
			return d.Driver().MemAllocManaged(uint64(size), uint32(bindings.MemAttachGlobal))
		}
	}
	ptr, err := mem.Allocate(d, what, size, call)
	if err != nil {
		return nil, err
	}
	return (*Buffer)(gpu.NewBuffer(d, ptr, size, traits, backing, stream)), nil
}
