package mem

import (
	"runtime"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
)

// PointerInfo is what the driver knows of an address. Type is zero if it knows nothing.
type PointerInfo struct {
	Type    bindings.MemoryType
	Ordinal int
	Managed bool
	HostPtr uintptr
}

// Inspect asks the driver about an address.
func Inspect(d *gpu.Device, ptr bindings.DevicePtr) (PointerInfo, error) {
	out := new([4]uint64) // little-endian, so narrower answers read the same
	var pinner runtime.Pinner
	pinner.Pin(out)
	defer pinner.Unpin()
	addresses := make([]uintptr, len(out))
	for i := range out {
		addresses[i] = uintptr(unsafe.Pointer(&out[i]))
	}
	err := d.Driver().PointerGetAttributes([]bindings.PointerAttribute{
		bindings.PointerAttributeMemoryType, bindings.PointerAttributeDeviceOrdinal,
		bindings.PointerAttributeIsManaged, bindings.PointerAttributeHostPointer,
	}, addresses, ptr)
	return PointerInfo{bindings.MemoryType(out[0]), int(int32(out[1])), out[2] != 0, uintptr(out[3])}, d.Wrap("ask about a pointer", err)
}

// BytesFrom returns the size of the allocation that ptr is in, from ptr on.
func BytesFrom(d *gpu.Device, ptr bindings.DevicePtr) (int, error) {
	base, size, err := d.Driver().MemGetAddressRange(ptr)
	if err != nil {
		return 0, d.Wrap("read an allocation's size", err)
	}
	return int(size) - int(ptr-base), nil
}

// Foreign is the Backing of a pointer that other code allocated. Release may be nil.
type Foreign struct{ Release func() error }

// Free implements gpu.Backing.
func (f Foreign) Free(a *gpu.Alloc) error {
	if f.Release == nil {
		return nil
	}
	return a.WhenIdle(f.Release)
}

// Reaches implements gpu.PeerBacking: its owner decides who has access.
func (Foreign) Reaches(*gpu.Alloc, *gpu.Device) (bool, error) { return true, nil }

// Plain is the Backing of memory from cuMemAlloc and cuMemAllocManaged.
type Plain struct{}

// Free implements gpu.Backing.
func (Plain) Free(a *gpu.Alloc) error {
	if a.Traits()&gpu.Managed == 0 {
		return a.WhenIdle(func() error { return a.Device().FreePlain(a.Ptr()) })
	}
	return freeWhenDeviceIdle(a, "free memory", func() error { return a.Device().Driver().MemFree(a.Ptr()) })
}

// Pinned is the Backing of memory from cuMemHostAlloc.
type Pinned struct{}

// Free implements gpu.Backing.
func (Pinned) Free(a *gpu.Alloc) error {
	return freeWhenDeviceIdle(a, "free pinned memory", func() error { return a.Device().Driver().MemFreeHost(uintptr(a.Ptr())) })
}

// freeWhenDeviceIdle makes a call for which the driver waits for the whole context. The streams
// that used a come first, because they may be another device's.
func freeWhenDeviceIdle(a *gpu.Alloc, op string, free func() error) error {
	d := a.Device()
	return a.WhenIdle(func() error {
		d.WhenDeviceIdle(nil, func() error { return d.Cleanup(op, free) })
		return nil
	})
}
