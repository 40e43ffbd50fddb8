package driver

import (
	"slices"
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
)

const managedPage = 4 << 10

// advice is what the driver has been told about one page of managed memory.
type advice struct {
	preferred, prefetched cu.MemLocation
	accessedBy            uint32 // bit 0 is the host, and the devices follow
	readMostly            bool
}

func (c call) memAllocManaged(out *cu.DevicePtr, size uint64, flags uint32) {
	ctx := c.allocating()
	given(out)
	valid(size > 0 && (flags == uint32(cu.MemAttachGlobal) || flags == uint32(cu.MemAttachHost)))
	*out = cu.DevicePtr(c.newRegion(managed, ctx, nil, size).start)
}

func (d *Driver) pages(ptr cu.DevicePtr, size uint64) []advice {
	addr := uint64(ptr)
	r := d.live(addr)
	if r == nil {
		d.missing(addr)
	}
	valid(r.managed() && size > 0 && r.covers(addr, size))
	if r.advice == nil {
		r.advice = make([]advice, r.size/managedPage+2)
		if r.pool != nil {
			for i := range r.advice {
				r.advice[i].preferred = r.pool.location
			}
		}
	}
	first := r.start / managedPage
	return r.advice[addr/managedPage-first : (addr+size-1)/managedPage-first+1]
}

// processor checks a location that managed memory can move to.
func (d *Driver) processor(l cu.MemLocation) cu.MemLocation {
	switch l.Type {
	case cu.MemLocationTypeDevice:
		d.device(cu.Device(l.ID))
		need(d.ConcurrentManaged, cu.ErrInvalidDevice)
	case cu.MemLocationTypeHost:
		l.ID = 0
	case cu.MemLocationTypeHostNUMACurrent:
		l = cu.MemLocation{Type: cu.MemLocationTypeHostNUMA}
	default:
		valid(l.Type == cu.MemLocationTypeHostNUMA && l.ID == 0)
	}
	return l
}

func locationOf(dev cu.Device) cu.MemLocation {
	if dev == cu.DeviceCPU {
		return cu.MemLocation{Type: cu.MemLocationTypeHost}
	}
	return cu.MemLocation{Type: cu.MemLocationTypeDevice, ID: int32(dev)}
}

func deviceOf(l cu.MemLocation) int32 {
	switch l.Type {
	case cu.MemLocationTypeInvalid:
		return int32(cu.DeviceInvalid)
	case cu.MemLocationTypeDevice:
		return l.ID
	}
	return int32(cu.DeviceCPU)
}

func (c call) memAdviseV1(ptr cu.DevicePtr, size uint64, kind cu.MemAdvise, dev cu.Device) {
	c.memAdvise(ptr, size, kind, locationOf(dev))
}

func (c call) memAdvise(ptr cu.DevicePtr, size uint64, kind cu.MemAdvise, l cu.MemLocation) {
	c.current()
	pages := c.pages(ptr, size)
	var change func(*advice)
	switch kind {
	case cu.MemAdviseSetReadMostly, cu.MemAdviseUnsetReadMostly:
		change = func(a *advice) { a.readMostly = kind == cu.MemAdviseSetReadMostly }
	case cu.MemAdviseSetPreferredLocation:
		l = c.processor(l)
		change = func(a *advice) { a.preferred = l }
	case cu.MemAdviseUnsetPreferredLocation:
		change = func(a *advice) { a.preferred = cu.MemLocation{} }
	case cu.MemAdviseSetAccessedBy, cu.MemAdviseUnsetAccessedBy:
		valid(l.Type == cu.MemLocationTypeDevice || l.Type == cu.MemLocationTypeHost)
		bit := uint32(1) << (deviceOf(c.processor(l)) + 1)
		change = func(a *advice) {
			if a.accessedBy &^= bit; kind == cu.MemAdviseSetAccessedBy {
				a.accessedBy |= bit
			}
		}
	default:
		refuse(cu.ErrInvalidValue)
	}
	for i := range pages {
		change(&pages[i])
	}
}

// migrating returns the stream of a call that moves managed memory, which cannot be captured.
func (c call) migrating(h cu.Stream) *stream {
	s := c.target(h, work)
	need(s.capture == nil, cu.ErrStreamCaptureUnsupported)
	need(c.ConcurrentManaged, cu.ErrInvalidDevice)
	return s
}

func (c call) memPrefetchAsyncV1(ptr cu.DevicePtr, size uint64, dev cu.Device, h cu.Stream) {
	c.memPrefetchAsync(ptr, size, locationOf(dev), 0, h)
}

func (c call) memPrefetchAsync(ptr cu.DevicePtr, size uint64, l cu.MemLocation, flags uint32, h cu.Stream) {
	s := c.migrating(h)
	valid(flags == 0)
	pages, l := c.pages(ptr, size), c.processor(l)
	for i := range pages {
		pages[i].prefetched = l
	}
	c.submit(s, op{run: func() {}})
}

// discarded is what discarded memory reads as, so that a program which relies on the old bytes fails.
const discarded = 0xdd

func (c call) memDiscardBatchAsync(ptrs *cu.DevicePtr, sizes *uint64, count, flags uint64, h cu.Stream) {
	s := c.migrating(h)
	given(ptrs)
	given(sizes)
	valid(count > 0 && flags == 0)
	var ops []op
	for i, ptr := range unsafe.Slice(ptrs, count) {
		size := unsafe.Slice(sizes, count)[i]
		c.pages(ptr, size)
		ops = append(ops, c.fill(s, uint64(ptr), size, []byte{discarded}))
	}
	for _, o := range ops {
		c.submit(s, o)
	}
}

// common returns what all pages agree on, or the zero value.
func common[T comparable](pages []advice, field func(advice) T) (v T) {
	if first := field(pages[0]); !slices.ContainsFunc(pages, func(a advice) bool { return field(a) != first }) {
		return first
	}
	return v
}

func (c call) memRangeGetAttribute(data unsafe.Pointer, dataSize uint64, attribute cu.MemRangeAttribute, ptr cu.DevicePtr, size uint64) {
	c.current()
	pages := c.pages(ptr, size)
	valid(dataSize == 4 || attribute == cu.MemRangeAttributeAccessedBy && dataSize > 0 && dataSize%4 == 0)
	out := unsafe.Slice(given((*int32)(data)), dataSize/4)
	preferred := common(pages, func(a advice) cu.MemLocation { return a.preferred })
	prefetched := common(pages, func(a advice) cu.MemLocation { return a.prefetched })
	switch attribute {
	case cu.MemRangeAttributeReadMostly:
		out[0] = flag(common(pages, func(a advice) bool { return a.readMostly }))
	case cu.MemRangeAttributePreferredLocation:
		out[0] = deviceOf(preferred)
	case cu.MemRangeAttributePreferredLocationType:
		out[0] = int32(preferred.Type)
	case cu.MemRangeAttributePreferredLocationID:
		out[0] = preferred.ID
	case cu.MemRangeAttributeLastPrefetchLocation:
		out[0] = deviceOf(prefetched)
	case cu.MemRangeAttributeLastPrefetchLocationType:
		out[0] = int32(prefetched.Type)
	case cu.MemRangeAttributeLastPrefetchLocationID:
		out[0] = prefetched.ID
	case cu.MemRangeAttributeAccessedBy:
		for dev := int32(cu.DeviceCPU); int(dev) < len(c.devices) && len(out) > 0; dev++ {
			if common(pages, func(a advice) bool { return a.accessedBy>>(dev+1)&1 != 0 }) {
				out[0], out = dev, out[1:]
			}
		}
		for i := range out {
			out[i] = int32(cu.DeviceInvalid)
		}
	default:
		refuse(cu.ErrInvalidValue)
	}
}
