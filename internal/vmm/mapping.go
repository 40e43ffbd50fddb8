package vmm

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
)

// chunk is one physical allocation. Each mapping of it has a reference.
type chunk struct {
	refs   atomic.Int32
	handle bindings.MemGenericAllocationHandle
	size   int
	access atomic.Pointer[[]bindings.MemAccessDesc] // what a new mapping of it grants
}

func newChunk(handle bindings.MemGenericAllocationHandle, size int, access []bindings.MemAccessDesc) *chunk {
	c := &chunk{handle: handle, size: size}
	c.access.Store(&access)
	c.refs.Store(1)
	return c
}

func releaseChunks(d *gpu.Device, chunks ...*chunk) (err error) {
	for _, c := range chunks {
		if c.refs.Add(-1) == 0 {
			err = errors.Join(err, d.Cleanup("release virtual memory", func() error { return d.Driver().MemRelease(c.handle) }))
		}
	}
	return err
}

func (c *chunk) accessAt(location bindings.MemLocation) bindings.MemAccessFlags {
	for _, desc := range *c.access.Load() {
		if desc.Location == location {
			return desc.Flags
		}
	}
	return bindings.MemAccessFlagsProtNone
}

// segment is one reservation of addresses, and the chunks mapped into it in order. A buffer
// that grew in place shares its first segments with the buffer that it grew from.
type segment struct {
	refs   atomic.Int32
	base   bindings.DevicePtr
	size   int
	chunks []*chunk
}

func reserve(d *gpu.Device, size, alignment int, hint bindings.DevicePtr) (*segment, error) {
	reserving.RLock()
	defer reserving.RUnlock()
	return reserveLocked(d, size, alignment, hint)
}

func reserveLocked(d *gpu.Device, size, alignment int, hint bindings.DevicePtr) (*segment, error) {
	base, err := d.Driver().MemAddressReserve(uint64(size), uint64(alignment), hint, 0)
	if err != nil {
		return nil, d.Wrap(fmt.Sprintf("reserve %d bytes of addresses", size), err)
	}
	s := &segment{base: base, size: size}
	s.refs.Store(1)
	return s, nil
}

// fill maps chunks over the whole segment. If that fails, it releases the segment.
func (s *segment) fill(d *gpu.Device, chunks []*chunk) error {
	if err := s.mapChunks(d, chunks); err != nil {
		return errors.Join(err, s.release(d))
	}
	return nil
}

// mapChunks maps from the segment's start. If it fails, unmap must follow.
func (s *segment) mapChunks(d *gpu.Device, chunks []*chunk) error {
	fail := func(op string, i int, err error) error {
		return d.Wrap(fmt.Sprintf("%s chunk %d of %d (%d bytes)", op, i+1, len(chunks), chunks[i].size), err)
	}
	at := s.base
	for i, c := range chunks {
		if err := d.Driver().MemMap(at, uint64(c.size), 0, c.handle, 0); err != nil {
			return fail("map", i, err)
		}
		c.refs.Add(1)
		s.chunks = append(s.chunks, c)
		at += bindings.DevicePtr(c.size)
	}
	at = s.base
	for i := 0; i < len(chunks); {
		first, run := i, 0
		for ; i < len(chunks) && slices.Equal(*chunks[i].access.Load(), *chunks[first].access.Load()); i++ {
			run += chunks[i].size
		}
		if access := *chunks[first].access.Load(); len(access) > 0 { // the driver refuses an empty list
			if err := RetryStaleMapping(func() error { return d.Driver().MemSetAccess(at, uint64(run), access) }); err != nil {
				return fail("grant access to", first, err)
			}
		}
		at += bindings.DevicePtr(run)
	}
	return nil
}

func (s *segment) release(d *gpu.Device) error {
	if s.refs.Add(-1) > 0 {
		return nil
	}
	return errors.Join(s.unmap(d), d.Cleanup("free addresses", func() error { return d.Driver().MemAddressFree(s.base, uint64(s.size)) }))
}

func (s *segment) unmap(d *gpu.Device) (err error) {
	at := s.base
	for _, c := range s.chunks {
		err = errors.Join(err, d.Cleanup("unmap virtual memory", func() error { return d.Driver().MemUnmap(at, uint64(c.size)) }))
		at += bindings.DevicePtr(c.size)
	}
	err = errors.Join(err, releaseChunks(d, s.chunks...))
	s.chunks = nil
	return err
}

// Mapping is the Backing of virtual memory: adjacent segments, which never change.
type Mapping struct {
	owner    *Virtual                         // nil for an import
	cameBy   bindings.MemAllocationHandleType // of an import
	location bindings.MemLocation
	segments []*segment
	freed    func() // see OnFree
}

func (m *Mapping) chunks() (chunks []*chunk) {
	for _, s := range m.segments {
		chunks = append(chunks, s.chunks...)
	}
	return chunks
}

// record takes over the mapping's references to its segments.
func (m *Mapping) record(d *gpu.Device, location bindings.MemLocation, traits gpu.Traits, first *gpu.Stream) *gpu.Alloc {
	var base bindings.DevicePtr
	if m.location = location; len(m.segments) > 0 {
		base = m.segments[0].base
	}
	size, least := 0, bindings.MemAccessFlagsProtReadWrite
	for _, c := range m.chunks() {
		size += c.size
		least &= c.accessAt(location)
	}
	if least == bindings.MemAccessFlagsProtRead {
		traits |= gpu.ReadOnly
	}
	if least != bindings.MemAccessFlagsProtNone && mem.OnHost(location) {
		traits |= gpu.Host
	}
	a := new(gpu.Alloc)
	a.Init(d, base, size, traits, m, first)
	return a
}

// Free implements gpu.Backing. An unmap cannot be relied on to wait for work.
func (m *Mapping) Free(a *gpu.Alloc) error {
	return a.WhenIdle(func() (err error) {
		for _, s := range m.segments {
			err = errors.Join(err, s.release(a.Device()))
		}
		if m.freed != nil {
			m.freed()
		}
		return err
	})
}

// OnFree has freed called once the memory of b, a new buffer of a Virtual, is back with the driver.
func OnFree(b *gpu.Buffer, freed func()) { b.Alloc().Backing().(*Mapping).freed = freed }

// SetAccess changes what some devices may do with all of the mapping. Calls on one mapping must not overlap.
func (m *Mapping) SetAccess(d *gpu.Device, changes []bindings.MemAccessDesc) error {
	if len(changes) == 0 {
		return nil
	}
	for _, s := range m.segments {
		if err := RetryStaleMapping(func() error { return d.Driver().MemSetAccess(s.base, uint64(s.size), changes) }); err != nil {
			return d.Wrap("change the access to virtual memory", err)
		}
		for _, c := range s.chunks {
			c.access.Store(new(changed(*c.access.Load(), changes)))
		}
	}
	return nil
}

func changed(access, changes []bindings.MemAccessDesc) []bindings.MemAccessDesc {
	kept := slices.DeleteFunc(slices.Clone(access), func(old bindings.MemAccessDesc) bool {
		return slices.ContainsFunc(changes, func(change bindings.MemAccessDesc) bool { return change.Location == old.Location })
	})
	return slices.DeleteFunc(append(kept, changes...), func(a bindings.MemAccessDesc) bool { return a.Flags == bindings.MemAccessFlagsProtNone })
}

// Reaches implements gpu.PeerBacking.
func (m *Mapping) Reaches(_ *gpu.Alloc, d *gpu.Device) (bool, error) {
	return slices.ContainsFunc(m.chunks(), func(c *chunk) bool {
		return c.accessAt(mem.DeviceLocation(d.Ordinal())) != bindings.MemAccessFlagsProtNone
	}), nil
}

// Span returns how many of b's bytes from offset on one fill may cover. The driver refuses one that
// crosses from one chunk of host memory into the next.
func Span(b *gpu.Buffer, offset int) int {
	rest := b.Size() - offset
	if b.Traits()&gpu.Host == 0 {
		return rest
	}
	root := b.Alloc().Root()
	if m, ok := root.Backing().(*Mapping); ok {
		end := int(root.Ptr()) - int(b.Ptr())
		for _, c := range m.chunks() {
			if end += c.size; end > offset {
				return min(end-offset, rest)
			}
		}
	}
	return rest
}
