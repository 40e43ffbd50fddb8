package vmm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/mem"
)

// Reservation is the engine of memory.Reservation, and the gpu.Site of its buffers.
type Reservation struct {
	life     gpu.Lifetime // the owner and each buffer have a reference
	gate     gpu.Gate
	segment  *segment
	changing chan struct{} // a lock that a context can give up on, held by Map and Unmap

	content  atomic.Pointer[content] // nil while it is empty
	emptying atomic.Bool
	inside   atomic.Int32 // calls that are queueing work

	whenEmpty, whenShared error // set by Reword
}

// Reword is for an owner that hides the reservation from its users, and gives them errors in its own words. It comes
// before the first view.
func (r *Reservation) Reword(whenEmpty, whenShared error) {
	r.whenEmpty, r.whenShared = whenEmpty, whenShared
}

// Unshareable is the error for sharing one of its buffers.
func (r *Reservation) Unshareable() error {
	return cmp.Or(r.whenShared, errs.Invalid("a reservation's buffer cannot be shared, since its memory changes; share the buffer that was mapped there"))
}

// content is what is mapped.
type content struct {
	source  *gpu.Alloc // referenced, so that an arena or a lender does not reuse the memory
	end     bindings.DevicePtr
	reached []int // the ordinals of the devices that have access
}

// Reserve takes addresses: those from at on, unless that is zero.
func Reserve(d *gpu.Device, size, alignment int, at bindings.DevicePtr) (*Reservation, error) {
	if err := errors.Join(d.Check(), gpu.CheckSize(size), checkAlignment(alignment)); err != nil {
		return nil, err
	}
	if size == 0 {
		return nil, errs.Invalid("a reservation cannot have no bytes")
	}
	if err := errors.Join(checkHint(at, alignment), d.Require(bindings.DeviceAttributeVirtualMemoryManagementSupported, "virtual memory")); err != nil {
		return nil, err
	}
	prop := bindings.MemAllocationProp{Type: bindings.MemAllocationTypePinned, Location: mem.DeviceLocation(d.Ordinal())}
	v, err := NewVirtual(d, VirtualConfig{Prop: prop, Granularity: bindings.MemAllocGranularityRecommended, Alignment: alignment})
	if err != nil {
		return nil, err
	}
	s, err := reserve(d, v.round(size), v.alignment, at)
	if err != nil {
		return nil, err
	}
	if at != 0 && s.base != at {
		return nil, errors.Join(errs.Errorf(errs.ErrOutOfMemory, "the driver did not grant %d bytes at %#x: they are in use, "+
			"or the address or the size is not a multiple of 32 MiB", s.size, uint64(at)), s.release(d))
	}
	r := &Reservation{segment: s, changing: make(chan struct{}, 1)}
	r.life.Init(d, func() error {
		return r.life.WhenIdle(func() error { return errors.Join(r.unmap(), s.release(d)) })
	})
	leak.Track(r, "reservation")
	return r, nil
}

func (r *Reservation) open() error {
	if r == nil || r.segment == nil {
		return errs.Missing("reservation")
	}
	if !r.gate.Enter() {
		return errs.Closed("reservation")
	}
	return nil
}

func (r *Reservation) done() {
	if r.gate.Leave() {
		r.life.ReleaseLater()
	}
}

// Range returns the addresses. The first is zero after Close.
func (r *Reservation) Range() (base bindings.DevicePtr, size int) {
	if r == nil || r.segment == nil {
		return 0, 0
	}
	if r.gate.IsClosed() {
		return 0, r.segment.size
	}
	return r.segment.base, r.segment.size
}

// View makes a buffer over some of the addresses.
func (r *Reservation) View(offset, size int) (*gpu.Buffer, error) {
	if err := r.open(); err != nil {
		return nil, err
	}
	defer r.done()
	if all := r.segment.size; offset < 0 || size < 0 || offset > all || size > all-offset {
		return nil, errs.Invalid("a view of %d bytes at offset %d is outside a reservation of %d", size, offset, all)
	}
	r.life.Retain()
	return gpu.NewBuffer(r.life.Device(), r.segment.base+bindings.DevicePtr(offset), size, gpu.Sited, r, nil), nil
}

// Map puts b's memory at the start.
func (r *Reservation) Map(b *gpu.Buffer) error {
	if err := r.open(); err != nil {
		return err
	}
	defer r.done()
	if err := b.Enter(); err != nil {
		return err
	}
	defer b.Leave()
	d, root := r.life.Device(), b.Alloc().Root()
	m, virtual := root.Backing().(*Mapping)
	if !virtual || b.Size() == 0 || mem.OnHost(m.location) {
		return errs.Invalid("only virtual memory on a device can be mapped: a buffer of memory.NewVirtual, or an import of one")
	}
	if root.Device() != d {
		return errs.Errorf(errs.ErrWrongDevice, "the reservation is for device %d and the memory is on device %d", d.Ordinal(), root.Device().Ordinal())
	}
	select {
	case r.changing <- struct{}{}:
		defer func() { <-r.changing }()
	default:
		return errs.Invalid("another call is filling or emptying the reservation")
	}
	if r.content.Load() != nil {
		return errs.Invalid("the reservation is not empty; call Empty first")
	}
	chunks, offset := m.covering(int(b.Ptr()-root.Ptr()), b.Size())
	err := r.mapChunks(chunks, offset)
	if err == nil {
		b.Alloc().Retain()
		r.content.Store(&content{b.Alloc(), r.segment.base + bindings.DevicePtr(b.Size()), devicesOf(chunks)})
	}
	return errors.Join(err, releaseChunks(d, chunks...))
}

func (r *Reservation) mapChunks(chunks []*chunk, offset int) error {
	total := 0
	for _, c := range chunks {
		total += c.size
	}
	switch {
	case offset != 0:
		return errs.Invalid("the buffer starts %d bytes into a chunk, and only whole chunks can be mapped; allocate it from memory.NewVirtual", offset)
	case total > r.segment.size:
		return errs.Invalid("the buffer's chunks have %d bytes, and the reservation %d", total, r.segment.size)
	}
	if err := r.segment.mapChunks(r.life.Device(), chunks); err != nil {
		return errors.Join(err, r.segment.unmap(r.life.Device()))
	}
	return nil
}

func devicesOf(chunks []*chunk) (ordinals []int) {
	for _, c := range chunks {
		for _, access := range *c.access.Load() {
			ordinals = append(ordinals, int(access.Location.ID))
		}
	}
	return slices.Compact(ordinals)
}

// Unmap refuses new work, waits for that which is queued, and unmaps. If it fails to wait, nothing has changed.
func (r *Reservation) Unmap(ctx context.Context) error {
	if ctx == nil {
		return errs.Missing("context")
	}
	if err := r.open(); err != nil {
		return err
	}
	defer r.done()
	select {
	case r.changing <- struct{}{}:
		defer func() { <-r.changing }()
	case <-ctx.Done():
		return errs.Cancelled(ctx)
	}
	if r.content.Load() == nil {
		return nil
	}
	r.emptying.Store(true)
	defer r.emptying.Store(false)
	if err := gpu.Poll(ctx, func() (bool, error) { return r.inside.Load() == 0, nil }); err != nil {
		return err
	}
	for _, s := range r.life.Streams() {
		if err := s.Drain(ctx); err != nil {
			return err
		}
	}
	if err := r.life.Device().AwaitUnblocked(ctx); err != nil {
		return err
	}
	r.life.ForgetStreams()
	return r.unmap()
}

func (r *Reservation) unmap() error {
	if c := r.content.Swap(nil); c != nil {
		return errors.Join(r.segment.unmap(r.life.Device()), c.source.Release())
	}
	return nil
}

// Close drops the owner's reference.
func (r *Reservation) Close() error {
	if r == nil || r.segment == nil {
		return nil
	}
	if leak.Untrack(r); r.gate.Close() {
		return r.life.Release()
	}
	return nil
}

// Enter implements gpu.Site.
func (r *Reservation) Enter(a *gpu.Alloc) (err error) {
	r.inside.Add(1)
	emptying := r.emptying.Load() // first, since Unmap ends by clearing it
	switch c := r.content.Load(); {
	case c == nil || emptying:
		err = cmp.Or(r.whenEmpty, errs.Invalid("the buffer's reservation is empty; give it memory with Reservation.Map"))
	case a.Ptr()+bindings.DevicePtr(a.Size()) > c.end:
		err = errs.Invalid("the buffer reaches past the %d bytes that are mapped in its reservation", c.end-r.segment.base)
	default:
		return nil
	}
	r.Leave()
	return err
}

// Leave implements gpu.Site.
func (r *Reservation) Leave() { r.inside.Add(-1) }

// Use implements gpu.Site.
func (r *Reservation) Use(s *gpu.Stream) {
	if r.life.AddStream(s) {
		s.Depend(r.content.Load().source.Dependency())
	}
}

// ReadOnly implements gpu.Site.
func (r *Reservation) ReadOnly() bool {
	c := r.content.Load()
	return c != nil && c.source.IsReadOnly()
}

// Reaches implements gpu.PeerBacking.
func (r *Reservation) Reaches(_ *gpu.Alloc, d *gpu.Device) (bool, error) {
	c := r.content.Load()
	return c != nil && slices.Contains(c.reached, d.Ordinal()), nil
}

// Free implements gpu.Backing. The reservation knows the buffer's streams already.
func (r *Reservation) Free(*gpu.Alloc) error { return r.life.Release() }
