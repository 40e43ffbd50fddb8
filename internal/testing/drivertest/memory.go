package drivertest

import (
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
)

// The handle types that can be shared.
const (
	FD     = cu.MemHandleTypePosixFileDescriptor
	Fabric = cu.MemHandleTypeFabric
)

// Device returns a device's location.
func Device(ordinal int32) cu.MemLocation {
	return cu.MemLocation{Type: cu.MemLocationTypeDevice, ID: ordinal}
}

// NUMA is the location of the host's first node.
var NUMA = cu.MemLocation{Type: cu.MemLocationTypeHostNUMA}

// ReadWrite returns a grant of full access.
func ReadWrite(to cu.MemLocation) []cu.MemAccessDesc {
	return []cu.MemAccessDesc{{Location: to, Flags: cu.MemAccessFlagsProtReadWrite}}
}

// PoolProps describes a pool of at most 256 MiB.
func PoolProps(at cu.MemLocation, types cu.MemAllocationHandleType) cu.MemPoolProps {
	return cu.MemPoolProps{AllocType: cu.MemAllocationTypePinned, Location: at, HandleTypes: types, MaxSize: 256 * MiB}
}

// Pool returns a pool.
func (r *Rig) Pool(props cu.MemPoolProps) cu.MemoryPool {
	p := Must(r.MemPoolCreate(props))
	r.Later(func() error { return r.MemPoolDestroy(p) })
	return p
}

// PoolBytes reads one of a pool's sizes.
func (r *Rig) PoolBytes(p cu.MemoryPool, attribute cu.MemPoolAttribute) (n uint64) {
	r.OK(r.MemPoolGetAttribute(p, attribute, unsafe.Pointer(&n)))
	return n
}

// ExportPool returns a pool's fd.
func (r *Rig) ExportPool(p cu.MemoryPool) int {
	var fd int32
	r.OK(r.MemPoolExportToShareableHandle(unsafe.Pointer(&fd), p, FD, 0))
	return int(fd)
}

// ChunkProps describes physical memory.
func ChunkProps(at cu.MemLocation, types cu.MemAllocationHandleType) cu.MemAllocationProp {
	return cu.MemAllocationProp{Type: cu.MemAllocationTypePinned, Location: at, RequestedHandleTypes: types}
}

// Chunk returns physical memory.
func (r *Rig) Chunk(size uint64, props cu.MemAllocationProp) cu.MemGenericAllocationHandle {
	h := Must(r.MemCreate(size, props, 0))
	r.Later(func() error { return r.MemRelease(h) })
	return h
}

// ExportChunk returns the fd of physical memory.
func (r *Rig) ExportChunk(h cu.MemGenericAllocationHandle) int {
	var fd int32
	r.OK(r.MemExportToShareableHandle(unsafe.Pointer(&fd), h, FD, 0))
	return int(fd)
}

// Reserve returns addresses.
func (r *Rig) Reserve(size uint64) cu.DevicePtr {
	p := Must(r.MemAddressReserve(size, 0, 0, 0))
	r.Later(func() error { return r.MemAddressFree(p, size) })
	return p
}

// Map maps chunks of one size side by side, for device 0 to read and write.
func (r *Rig) Map(size uint64, chunks ...cu.MemGenericAllocationHandle) cu.DevicePtr {
	total := size * uint64(len(chunks))
	p := r.Reserve(total)
	for i, h := range chunks {
		r.OK(r.MemMap(p+cu.DevicePtr(uint64(i)*size), size, 0, h, 0))
	}
	r.Later(func() error { return r.MemUnmap(p, total) })
	r.OK(r.MemSetAccess(p, total, ReadWrite(Device(0))))
	return p
}

// Host returns the word at an address that the host can reach.
func Host(p cu.DevicePtr) *uint32 { return *(**uint32)(unsafe.Pointer(&p)) }
