package driver

import (
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
)

func (c call) memGetAddressRange(base *cu.DevicePtr, size *uint64, ptr cu.DevicePtr) {
	c.current()
	r := c.live(uint64(ptr))
	need(r != nil, cu.ErrNotFound)
	optional(base, cu.DevicePtr(r.start))
	optional(size, r.size)
}

func (c call) pointerGetAttribute(data unsafe.Pointer, attribute cu.PointerAttribute, ptr cu.DevicePtr) {
	r := c.live(uint64(ptr))
	valid(r != nil && (attribute != cu.PointerAttributeHostPointer || r.device == nil))
	c.pointerGetAttributes(1, &attribute, (*uintptr)(unsafe.Pointer(&data)), ptr)
}

func (c call) pointerGetAttributes(count uint32, attributes *cu.PointerAttribute, data *uintptr, ptr cu.DevicePtr) {
	valid(count > 0)
	r := c.live(uint64(ptr))
	outs := unsafe.Slice((*unsafe.Pointer)(unsafe.Pointer(given(data))), count)
	for i, attribute := range unsafe.Slice(given(attributes), count) {
		valid(outs[i] != nil && attribute >= cu.PointerAttributeContext && attribute <= cu.PointerAttributeMemoryBlockID)
		var value uint64
		if r != nil {
			value = c.describe(r, attribute, uint64(ptr))
		} else if attribute == cu.PointerAttributeDeviceOrdinal {
			value = uint64(deviceOf(cu.MemLocation{}))
		}
		switch attribute {
		case cu.PointerAttributeMemoryType, cu.PointerAttributeSyncMemops, cu.PointerAttributeIsManaged,
			cu.PointerAttributeDeviceOrdinal, cu.PointerAttributeIsLegacyCudaIPCCapable, cu.PointerAttributeMapped,
			cu.PointerAttributeIsGPUDirectRDMACapable, cu.PointerAttributeAccessFlagsValue:
			*(*uint32)(outs[i]) = uint32(value)
		default:
			*(*uint64)(outs[i]) = value
		}
	}
}

func (c call) describe(r *region, attribute cu.PointerAttribute, addr uint64) uint64 {
	whole := r.span
	if reserved, ok := c.reservations.at(addr); ok {
		whole = reserved.span
	}
	switch attribute {
	case cu.PointerAttributeContext:
		if r.ctx != nil {
			return uint64(r.ctx.handle)
		}
	case cu.PointerAttributeMemoryType:
		if r.device == nil && !r.managed() {
			return uint64(cu.MemoryTypeHost)
		}
		return uint64(cu.MemoryTypeDevice)
	case cu.PointerAttributeDevicePointer:
		return addr
	case cu.PointerAttributeHostPointer:
		if r.device == nil {
			return addr
		}
	case cu.PointerAttributeSyncMemops:
	case cu.PointerAttributeBufferID, cu.PointerAttributeMemoryBlockID:
		return r.id
	case cu.PointerAttributeIsManaged:
		return uint64(flag(r.managed()))
	case cu.PointerAttributeDeviceOrdinal:
		if r.device != nil {
			return uint64(r.device.ordinal)
		} else if r.ctx != nil {
			return uint64(r.ctx.device.ordinal)
		}
	case cu.PointerAttributeIsLegacyCudaIPCCapable:
		return uint64(flag(r.kind == plain))
	case cu.PointerAttributeRangeStartAddr:
		return whole.start
	case cu.PointerAttributeRangeSize:
		return whole.size
	case cu.PointerAttributeMappingBaseAddr:
		return r.start
	case cu.PointerAttributeMappingSize:
		return r.size
	case cu.PointerAttributeMapped:
		return 1
	case cu.PointerAttributeAllowedHandleTypes:
		if r.kind == pooled || r.kind == mapping {
			return uint64(r.store.extent.HandleTypes)
		}
	case cu.PointerAttributeIsGPUDirectRDMACapable:
		return uint64(flag(c.RDMA && r.kind == plain || r.kind == mapping && r.store.extent.RDMA))
	case cu.PointerAttributeAccessFlagsValue:
		return uint64(r.access(c.current().device))
	case cu.PointerAttributeMemPoolHandle:
		if r.pool != nil {
			return uint64(r.pool.handle)
		}
	default:
		refuse(cu.ErrNotSupported)
	}
	return 0
}
