package driver

import (
	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim/internal/machine"
	"github.com/cugo/cugo/sim/internal/space"
)

// newRegion allocates memory that has a store to itself.
func (d *Driver) newRegion(kind regionKind, ctx *context, dev *device, size uint64) *region {
	s := d.allocate(dev, size, machine.Meta{Kind: machine.Plain})
	r := &region{kind: kind, span: span{s.locate(dev), size}, device: dev, ctx: ctx, store: s}
	d.insert(r)
	return r
}

// allocating returns the context of a call that allocates or frees outside any stream.
func (c call) allocating() *context {
	ctx := c.current()
	c.unsafeInCapture()
	return ctx
}

func (c call) memAlloc(out *cu.DevicePtr, size uint64) {
	ctx := c.allocating()
	given(out)
	valid(size > 0)
	*out = cu.DevicePtr(c.newRegion(plain, ctx, ctx.device, size).start)
}

func (c call) memAllocPitch(out *cu.DevicePtr, pitch *uint64, width, height uint64, element uint32) {
	given(pitch)
	valid(element == 4 || element == 8 || element == 16)
	need(width <= maxPitch && height <= maxPitch, cu.ErrOutOfMemory)
	c.memAlloc(out, roundUp(width, alignment)*height)
	*pitch = roundUp(width, alignment)
}

// freeAfterAll frees memory that any of a context's queued work may be using.
func (c call) freeAfterAll(addr uint64, kinds ...regionKind) {
	c.base(addr, kinds...).ctx.stall()
	c.free(c.base(addr, kinds...))
}

func (c call) memFree(ptr cu.DevicePtr) {
	if c.allocating(); ptr == 0 {
		return
	}
	r := c.base(uint64(ptr), plain, managed, pooled, poolImport, graphed)
	if r.ctx != nil {
		c.freeAfterAll(r.start, plain, managed)
		return
	}
	if r.kind == pooled {
		c.recycle(r, mark{})
	}
	c.free(r)
	c.exposeFree(r, nil)
}

func (c call) memAllocHost(out *uintptr, size uint64) { c.memHostAlloc(out, size, 0) }

func (c call) memHostAlloc(out *uintptr, size uint64, flags uint32) {
	ctx := c.allocating()
	given(out)
	valid(flags&^(cu.MemHostAllocPortable|cu.MemHostAllocDeviceMap|cu.MemHostAllocWriteCombined) == 0)
	if *out = 0; size > 0 {
		r := c.newRegion(pinned, ctx, nil, size)
		r.flags, *out = flags, uintptr(r.start)
	}
}

func (c call) memFreeHost(addr uintptr) {
	if c.allocating(); addr != 0 {
		c.freeAfterAll(uint64(addr), pinned)
	}
}

func (c call) memHostRegister(addr uintptr, size uint64, flags uint32) {
	ctx, at := c.allocating(), span{uint64(addr), size}
	valid(flags&^(cu.MemHostRegisterPortable|cu.MemHostRegisterDeviceMap|cu.MemHostRegisterReadOnly) == 0)
	valid(addr != 0 && at.end() > at.start && !c.space.Contains(at.start))
	if r := c.live(at.start); r != nil {
		valid(r.kind == registered)
	}
	need(!c.regions.overlaps(at), cu.ErrHostMemoryAlreadyRegistered)
	valid(space.Mapped(at.start, size))
	c.insert(&region{kind: registered, span: at, ctx: ctx, flags: flags, store: &store{data: space.Bytes(at.start, size), refs: 1}})
}

func (c call) memHostUnregister(addr uintptr) {
	c.allocating()
	valid(addr != 0)
	need(c.live(uint64(addr)) != nil, cu.ErrHostMemoryNotRegistered)
	c.freeAfterAll(uint64(addr), registered)
}

func (c call) hostRegion(addr uintptr) *region {
	c.current()
	r := c.live(uint64(addr))
	valid(r != nil && r.device == nil)
	return r
}

func (c call) memHostGetDevicePointer(out *cu.DevicePtr, addr uintptr, flags uint32) {
	c.hostRegion(addr)
	valid(flags == 0)
	*given(out) = cu.DevicePtr(addr)
}

func (c call) memHostGetFlags(out *uint32, addr uintptr) {
	*given(out) = c.hostRegion(addr).flags | cu.MemHostAllocDeviceMap
}
