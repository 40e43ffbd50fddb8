package driver

import (
	"runtime/debug"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	cu "github.com/cugo/cugo/bindings"
	dt "github.com/cugo/cugo/internal/testing/drivertest"
)

func TestPlainMemory(t *testing.T) {
	r := dt.New(t)
	r.Is(cu.ErrInvalidValue, dt.Err(r.MemAlloc(0)), "no bytes")
	r.Is(cu.ErrOutOfMemory, dt.Err(r.MemAlloc(1<<42)), "4 TiB")
	p := r.Alloc(1000)
	base, size, err := r.MemGetAddressRange(p + 8)
	r.OK(err)
	assert.Equal(t, p, base)
	assert.EqualValues(t, 1000, size)
	r.Is(cu.ErrInvalidValue, r.MemFree(p+8), "free the middle")
	r.Is(cu.Success, r.MemFree(0), "free null")
	r.Is(cu.ErrInvalidValue, r.MemsetD8Async(p, 0, 4*dt.MiB, r.S), "fill past the end")
	r.Is(cu.ErrInvalidValue, r.MemsetD32Async(p+2, 0, 1, r.S), "a misaligned fill")
}

func TestHostCannotTouchDeviceMemory(t *testing.T) {
	p := dt.New(t).Alloc(64)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	assert.Panics(t, func() { *dt.Host(p) = 1 })
}

func TestFillsAndCopies(t *testing.T) {
	r := dt.New(t)
	a, b := r.Alloc(16), r.Alloc(16)
	r.OK(r.MemsetD8Async(a, 1, 16, r.S))
	r.OK(r.MemsetD16Async(a+4, 0x0302, 2, r.S))
	r.OK(r.MemsetD32Async(a+8, 0x07060504, 1, r.S))
	r.OK(r.MemcpyDtoDAsync(b, a, 16, r.S))
	got := make([]byte, 16)
	r.OK(r.MemcpyDtoHAsync(unsafe.Pointer(&got[0]), b, 16, r.S))
	assert.Equal(t, []byte{1, 1, 1, 1, 2, 3, 2, 3, 4, 5, 6, 7, 1, 1, 1, 1}, got, "a copy to pageable memory has ended on return")

	r.OK(r.Memcpy2DAsync(cu.Memcpy2D{
		SrcMemoryType: cu.MemoryTypeDevice, SrcDevice: a, SrcPitch: 4, SrcXInBytes: 1, SrcY: 1,
		DstMemoryType: cu.MemoryTypeUnified, DstDevice: b, DstPitch: 2, WidthInBytes: 2, Height: 2,
	}, r.S))
	assert.EqualValues(t, 0x06050203, r.Peek(b))
	r.Is(cu.ErrInvalidValue, r.Memcpy2DAsync(cu.Memcpy2D{
		SrcMemoryType: cu.MemoryTypeDevice, SrcDevice: a, SrcPitch: 2,
		DstMemoryType: cu.MemoryTypeDevice, DstDevice: b, DstPitch: 2, WidthInBytes: 4, Height: 2,
	}, r.S), "rows wider than the pitch")
}

func TestPageableUploadIsStagedAndPinnedIsNot(t *testing.T) {
	r := dt.New(t)
	p, page := r.Alloc(8), r.Page(-1)
	open, pageable := r.Gate(r.S), uint32(1)
	page.Words[0].Store(1)
	r.OK(r.MemcpyHtoDAsync(p, unsafe.Pointer(&pageable), 4, r.S))
	r.OK(r.MemcpyAsync(p+4, page.Device, 4, r.S))
	pageable = 2
	page.Words[0].Store(2)
	open()
	assert.EqualValues(t, 1, r.Peek(p))
	assert.EqualValues(t, 2, r.Peek(p+4))
}

func TestRegistration(t *testing.T) {
	r := dt.New(t)
	addr := uintptr(unsafe.Pointer(&r.Page(-1).Words[0]))
	r.Is(cu.ErrHostMemoryAlreadyRegistered, r.MemHostRegister(addr, 4096, 0), "register twice")
	plain := dt.Must(unix.Mmap(-1, 0, 4096, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	addr = uintptr(unsafe.Pointer(&plain[0]))
	r.Is(cu.ErrHostMemoryNotRegistered, r.MemHostUnregister(addr), "unregister other memory")
	r.Is(cu.ErrInvalidValue, dt.Err(r.MemHostGetDevicePointer(addr, 0)), "the device pointer of other memory")
	r.OK(unix.Munmap(plain))
}

func TestPointerAttributes(t *testing.T) {
	r := dt.New(t)
	pool := r.Pool(dt.PoolProps(dt.Device(0), dt.FD))
	plain, pooled := r.Alloc(64), dt.Must(r.MemAllocFromPoolAsync(64, pool, r.S))
	mapped := r.Map(2*dt.MiB, r.Chunk(2*dt.MiB, dt.ChunkProps(dt.Device(0), dt.FD)))
	attribute := func(a cu.PointerAttribute, p cu.DevicePtr) (v uint64) {
		r.Is(cu.Success, r.PointerGetAttribute(unsafe.Pointer(&v), a, p), a.String())
		return v
	}
	assert.EqualValues(t, cu.MemoryTypeDevice, attribute(cu.PointerAttributeMemoryType, plain))
	assert.EqualValues(t, cu.MemoryTypeHost, attribute(cu.PointerAttributeMemoryType, r.Page(-1).Device))
	assert.EqualValues(t, r.Ctx, attribute(cu.PointerAttributeContext, plain))
	assert.EqualValues(t, plain, attribute(cu.PointerAttributeRangeStartAddr, plain+8))
	assert.EqualValues(t, pool, attribute(cu.PointerAttributeMemPoolHandle, pooled))
	assert.Zero(t, attribute(cu.PointerAttributeMemPoolHandle, plain))
	assert.EqualValues(t, dt.FD, attribute(cu.PointerAttributeAllowedHandleTypes, mapped))
	assert.EqualValues(t, 1, attribute(cu.PointerAttributeIsLegacyCudaIPCCapable, plain))
	for _, p := range []cu.DevicePtr{pooled, mapped} {
		assert.Zero(t, attribute(cu.PointerAttributeIsLegacyCudaIPCCapable, p))
		r.Is(cu.ErrInvalidValue, dt.Err(r.IPCGetMemHandle(p)), "a legacy handle")
	}
	var v uint64
	r.Is(cu.ErrInvalidValue, r.PointerGetAttribute(unsafe.Pointer(&v), cu.PointerAttributeMemoryType, 4096), "an unknown pointer")
	_, _, err := r.MemGetAddressRange(4096)
	r.Is(cu.ErrNotFound, err, "the range of an unknown pointer")
	r.OK(r.MemFreeAsync(pooled, r.S))
}

func TestManagedMemory(t *testing.T) {
	r := dt.New(t)
	const size = 128 << 10
	add, p := r.Kernel("add"), dt.Must(r.MemAllocManaged(size, uint32(cu.MemAttachGlobal)))
	r.Later(func() error { return r.MemFree(p) })
	*dt.Host(p) = 40
	r.OK(r.Add(add, r.S, p, 1, 2))
	r.OK(r.StreamSynchronize(r.S))
	assert.EqualValues(t, 42, *dt.Host(p))

	attribute := func(a cu.MemRangeAttribute, n uint64) (v int32) {
		r.OK(r.MemRangeGetAttribute(unsafe.Pointer(&v), 4, a, p, n))
		return v
	}
	assert.EqualValues(t, cu.DeviceInvalid, attribute(cu.MemRangeAttributeLastPrefetchLocation, size))
	r.OK(r.MemPrefetchAsync(p, size, dt.Device(0), 0, r.S))
	r.OK(r.StreamSynchronize(r.S))
	assert.Zero(t, attribute(cu.MemRangeAttributeLastPrefetchLocation, size))
	r.OK(r.MemAdvise(p, size/2, cu.MemAdviseSetReadMostly, dt.Device(0)))
	assert.EqualValues(t, 1, attribute(cu.MemRangeAttributeReadMostly, size/2))
	assert.Zero(t, attribute(cu.MemRangeAttributeReadMostly, size))
	r.OK(r.MemAdvise(p, size, cu.MemAdviseSetPreferredLocation, cu.MemLocation{Type: cu.MemLocationTypeHost}))
	assert.EqualValues(t, cu.DeviceCPU, attribute(cu.MemRangeAttributePreferredLocation, size))
	r.OK(r.MemAdvise(p, size, cu.MemAdviseSetAccessedBy, dt.Device(0)))
	assert.Zero(t, attribute(cu.MemRangeAttributeAccessedBy, size))
	r.Is(cu.ErrInvalidValue, r.MemAdvise(r.Alloc(64), 64, cu.MemAdviseSetReadMostly, dt.Device(0)), "advice on plain memory")
}

func TestVirtualMemoryRules(t *testing.T) {
	r := dt.New(t)
	const size = 4 * dt.MiB
	props := dt.ChunkProps(dt.Device(0), 0)
	assert.EqualValues(t, 2*dt.MiB, dt.Must(r.MemGetAllocationGranularity(props, cu.MemAllocGranularityMinimum)))
	r.Is(cu.ErrInvalidValue, dt.Err(r.MemCreate(dt.MiB, props, 0)), "less than the granularity")
	r.Is(cu.ErrOutOfMemory, dt.Err(r.MemCreate(1<<40, props, 0)), "1 TiB")
	h, p := dt.Must(r.MemCreate(size, props, 0)), r.Reserve(2*size)
	var fd int32
	r.Is(cu.ErrInvalidValue, r.MemExportToShareableHandle(unsafe.Pointer(&fd), h, dt.FD, 0), "export without a handle type")
	r.Is(cu.ErrNotSupported, r.MemMap(p, size/2, 0, h, 0), "map part of a chunk")
	r.OK(r.MemMap(p, size, 0, h, 0))
	r.OK(r.MemRelease(h))
	r.Is(cu.ErrInvalidValue, r.MemsetD8Async(p, 0, 4, r.S), "fill before any access")
	r.Is(cu.ErrInvalidValue, r.MemSetAccess(p, 2*size, dt.ReadWrite(dt.Device(0))), "access to unmapped addresses")
	r.OK(r.MemSetAccess(p, size, dt.ReadWrite(dt.Device(0))))
	r.Poke(p, 11)
	r.Is(cu.ErrInvalidValue, r.MemUnmap(p, size/2), "unmap part of a mapping")
	r.Is(cu.ErrInvalidValue, r.MemAddressFree(p, 2*size), "free mapped addresses")

	again := dt.Must(r.MemRetainAllocationHandle(uintptr(p)))
	assert.Equal(t, h, again)
	assert.Equal(t, dt.Device(0), dt.Must(r.MemGetAllocationPropertiesFromHandle(again)).Location)
	assert.EqualValues(t, 11, r.Peek(r.Map(size, again)), "an alias")
	r.OK(r.MemRelease(again))
	r.OK(r.MemUnmap(p, size))
}

func TestReservationHints(t *testing.T) {
	r := dt.New(t)
	const size = 64 * dt.MiB
	p := dt.Must(r.MemAddressReserve(2*size, 0, 0, 0))
	r.Is(cu.ErrInvalidValue, r.MemAddressFree(p, size), "free part of a reservation")
	r.Is(cu.ErrInvalidValue, dt.Err(r.MemAddressReserve(size, 0, p+4096, 0)), "a misaligned hint")
	r.Is(cu.ErrInvalidValue, dt.Err(r.MemAddressReserve(size, 3*dt.MiB, 0, 0)), "an alignment that is no power of two")
	elsewhere := dt.Must(r.MemAddressReserve(size, 0, p, 0))
	assert.NotEqual(t, p, elsewhere, "a hint at taken addresses is ignored")
	r.OK(r.MemAddressFree(elsewhere, size))
	r.OK(r.MemAddressFree(p, 2*size))
}

func TestOnlyLargeReservationsFollowHints(t *testing.T) {
	r := dt.New(t)
	for size, granted := range map[uint64]bool{2 * dt.MiB: false, 32 * dt.MiB: true, 64 * dt.MiB: true} {
		room := dt.Must(r.MemAddressReserve(1<<30, 0, 0, 0))
		r.OK(r.MemAddressFree(room, 1<<30))
		hint := room + 512*dt.MiB
		p := dt.Must(r.MemAddressReserve(size, 0, hint, 0))
		assert.Equal(t, granted, p == hint, "%d bytes", size)
		r.OK(r.MemAddressFree(p, size))
	}
}

func TestReadOnlyMapping(t *testing.T) {
	r := dt.New(t)
	p := r.Map(2*dt.MiB, r.Chunk(2*dt.MiB, dt.ChunkProps(dt.Device(0), 0)))
	r.Poke(p, 3)
	r.OK(r.MemSetAccess(p, 2*dt.MiB, []cu.MemAccessDesc{{Location: dt.Device(0), Flags: cu.MemAccessFlagsProtRead}}))
	assert.EqualValues(t, cu.MemAccessFlagsProtRead, dt.Must(r.MemGetAccess(dt.Device(0), p)))
	assert.EqualValues(t, 3, r.Peek(p))
}

func TestWorkSpansAdjacentMappings(t *testing.T) {
	r := dt.New(t)
	const size = 2 * dt.MiB
	props := dt.ChunkProps(dt.Device(0), 0)
	add, seam := r.Kernel("add"), r.Map(size, r.Chunk(size, props), r.Chunk(size, props))+size
	r.OK(r.MemsetD32Async(seam-4, 3, 2, r.S))
	r.OK(r.Add(add, r.S, seam-4, 2, 4))
	assert.Equal(t, []uint32{7, 7}, []uint32{r.Peek(seam - 4), r.Peek(seam)})
}

func TestHostVirtualMemory(t *testing.T) {
	r := dt.New(t)
	p := r.Map(2*dt.MiB, r.Chunk(2*dt.MiB, dt.ChunkProps(dt.NUMA, dt.FD)))
	r.OK(r.MemSetAccess(p, 2*dt.MiB, dt.ReadWrite(dt.NUMA)))
	r.Poke(p, 12)
	assert.EqualValues(t, 12, *dt.Host(p))
}
