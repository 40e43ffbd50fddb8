package vmm

import (
	"errors"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/wire"
)

// ForeignHandleType returns how the virtual memory under a wrapped pointer can be shared. It is none for
// any other memory.
func ForeignHandleType(a *gpu.Alloc) (bindings.MemAllocationHandleType, error) {
	d := a.Device()
	c, _, types, err := retainAt(d, a.Ptr())
	if c == nil {
		return bindings.MemHandleTypeNone, err
	}
	err = releaseChunks(d, c)
	for _, kind := range []bindings.MemAllocationHandleType{bindings.MemHandleTypePosixFileDescriptor, bindings.MemHandleTypeFabric} {
		if types&kind != 0 {
			return kind, err
		}
	}
	return bindings.MemHandleTypeNone, err
}

// retainAt returns a reference to the chunk that is mapped at ptr, or nil if none is.
func retainAt(d *gpu.Device, ptr bindings.DevicePtr) (c *chunk, base bindings.DevicePtr, types bindings.MemAllocationHandleType, err error) {
	const op = "find the virtual memory under a pointer"
	handle, err := d.Driver().MemRetainAllocationHandle(uintptr(ptr))
	if errors.Is(err, bindings.ErrInvalidValue) || errors.Is(err, bindings.ErrNotSupported) {
		return nil, 0, 0, nil
	} else if err != nil {
		return nil, 0, 0, d.Wrap(op, err)
	}
	c = newChunk(handle, 0, nil)
	var size uint64
	prop, err := d.Driver().MemGetAllocationPropertiesFromHandle(handle)
	if err == nil {
		base, size, err = d.Driver().MemGetAddressRange(ptr)
	}
	if err != nil {
		return nil, 0, 0, errors.Join(d.Wrap(op, err), releaseChunks(d, c))
	}
	c.size = int(size)
	return c, base, prop.RequestedHandleTypes, nil
}

// foreignChunks is covering for a wrapped pointer. It returns its references also with an error.
func foreignChunks(d *gpu.Device, ptr bindings.DevicePtr, size int, want bindings.MemAllocationHandleType) (chunks []*chunk, offset int, err error) {
	for at := ptr; at < ptr+bindings.DevicePtr(size) && len(chunks) <= wire.MaxFDs; {
		c, base, types, err := retainAt(d, at)
		if c != nil {
			chunks = append(chunks, c)
		}
		switch {
		case err != nil:
			return chunks, 0, err
		case types&want == 0:
			return chunks, 0, notSharedBy(want)
		case at == ptr:
			offset = int(ptr - base)
		}
		at = base + bindings.DevicePtr(c.size)
	}
	return chunks, offset, nil
}
