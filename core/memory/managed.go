package memory

import (
	"context"
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// Placement is what the driver has been told about a range of managed memory. A field is zero
// unless it holds for the whole range.
type Placement struct {
	ReadMostly   bool       // set by [SetReadMostly]
	Preferred    Location   // set by [SetPreferred]
	AccessedBy   []Location // set by [SetAccessedBy]
	LastPrefetch Location   // where [Prefetch] last sent it
}

var warnedOfManaged atomic.Bool

func checkManaged(d *gpu.Device) error {
	if err := d.Require(bindings.DeviceAttributeManagedMemory, "managed memory"); err != nil {
		return err
	}
	err := d.Require(bindings.DeviceAttributeConcurrentManagedAccess, "concurrent access to managed memory")
	if !errors.Is(err, core.ErrUnsupported) {
		return err
	}
	if !warnedOfManaged.Swap(true) {
		errs.Warn(errs.Hint(err, "the CPU must not touch managed memory while any kernel runs"))
	}
	return nil
}

// wrapManaged explains the status that the driver gives where memory cannot move on demand.
func wrapManaged(d *gpu.Device, op string, err error) error {
	if errors.Is(err, bindings.ErrInvalidDevice) {
		return errs.Errorf(core.ErrUnsupported, "%s: %w; it needs devices with concurrent access to managed memory", op, err)
	}
	return d.Wrap(op, err)
}

// enterManaged enters a buffer of managed memory.
func enterManaged(b *gpu.Buffer) error {
	if err := b.Enter(); err != nil {
		return err
	}
	if b.Traits()&gpu.Managed == 0 {
		b.Leave()
		return errs.Invalid("the buffer is not managed memory; allocate it from memory.Managed or memory.NewManagedPool")
	}
	return nil
}

func advise(b *Buffer, on bool, set, unset bindings.MemAdvise, location Location) error {
	where, err := location.driver()
	if err != nil {
		return err
	}
	if err := enterManaged(b.impl()); err != nil {
		return err
	}
	defer b.impl().Leave()
	if b.Size() == 0 {
		return nil
	}
	if !on {
		set = unset
	}
	d := b.record().Device()
	return wrapManaged(d, "advise "+set.String(), d.Driver().MemAdvise(b.impl().Ptr(), uint64(b.Size()), set, where))
}

// SetReadMostly says whether each processor that reads managed memory gets a copy of it (cuMemAdvise).
func SetReadMostly(b *Buffer, on bool) error {
	return advise(b, on, bindings.MemAdviseSetReadMostly, bindings.MemAdviseUnsetReadMostly, OnHost())
}

// SetPreferred says where managed memory should stay when it can. The zero Location undoes that.
func SetPreferred(b *Buffer, location Location) error {
	on := location != Location{}
	if !on {
		location = OnHost() // ignored, but it must be a place
	}
	return advise(b, on, bindings.MemAdviseSetPreferredLocation, bindings.MemAdviseUnsetPreferredLocation, location)
}

// SetAccessedBy says whether managed memory stays mapped for a device or the host, wherever it is.
func SetAccessedBy(b *Buffer, location Location, on bool) error {
	if location.kind != bindings.MemLocationTypeDevice && location != OnHost() {
		return errs.Invalid("managed memory is accessed by a device or by the host, not by %v", location)
	}
	return advise(b, on, bindings.MemAdviseSetAccessedBy, bindings.MemAdviseUnsetAccessedBy, location)
}

// queueManaged calls queue for a managed buffer that is not empty.
func queueManaged(s *core.Stream, b *Buffer, op string, queue func(d *gpu.Device, s bindings.Stream, b *gpu.Buffer) error) error {
	stream := (*gpu.Stream)(s)
	if err := stream.EnterLive(op); err != nil {
		return err
	}
	defer stream.Leave()
	if err := enterManaged(b.impl()); err != nil {
		return err
	}
	defer b.impl().Leave()
	if err := b.record().UseOn(stream); err != nil || b.Size() == 0 {
		return err
	}
	if err := stream.Reserve(context.Background(), 1); err != nil {
		return err
	}
	return queue(stream.Device(), stream.Handle(), b.impl())
}

// Prefetch moves managed memory to a location, in the order of s (cuMemPrefetchAsync).
func Prefetch(s *core.Stream, b *Buffer, to Location) error {
	where, err := to.driver()
	if err != nil {
		return err
	}
	if to == (Location{}) {
		return errs.Invalid("a prefetch needs a location")
	}
	return queueManaged(s, b, "prefetch", func(d *gpu.Device, s bindings.Stream, b *gpu.Buffer) error {
		return wrapManaged(d, "prefetch", d.Driver().MemPrefetchAsync(b.Ptr(), uint64(b.Size()), where, 0, s))
	})
}

// Discard says, in the order of s, that managed memory's contents are no longer needed, so that
// they are not moved (cuMemDiscardBatchAsync). It needs a driver for CUDA 13.
func Discard(s *core.Stream, b *Buffer) error {
	return queueManaged(s, b, "discard", func(d *gpu.Device, s bindings.Stream, b *gpu.Buffer) error {
		if err := d.RequireVersion(typedPoolsSince, "discarding managed memory"); err != nil {
			return err
		}
		return wrapManaged(d, "discard", d.Driver().MemDiscardBatchAsync([]bindings.DevicePtr{b.Ptr()}, []uint64{uint64(b.Size())}, 0, s))
	})
}

// PlacementOf reads the advice on managed memory (cuMemRangeGetAttribute).
func PlacementOf(b *Buffer) (Placement, error) {
	if err := enterManaged(b.impl()); err != nil {
		return Placement{}, err
	}
	defer b.impl().Leave()
	count, err := gpu.Count()
	if err != nil || b.Size() == 0 {
		return Placement{}, err
	}
	d := b.record().Device()
	read := func(attr bindings.MemRangeAttribute, n int) []int32 {
		values := make([]int32, n)
		if err == nil {
			err = d.Wrap("read "+attr.String(), d.Driver().MemRangeGetAttribute(unsafe.Pointer(&values[0]), uint64(4*n), attr, b.impl().Ptr(), uint64(b.Size())))
		}
		return values
	}
	locate := func(kind, id bindings.MemRangeAttribute) Location {
		return locationOf(bindings.MemLocation{Type: bindings.MemLocationType(read(kind, 1)[0]), ID: read(id, 1)[0]})
	}
	placement := Placement{
		ReadMostly:   read(bindings.MemRangeAttributeReadMostly, 1)[0] != 0,
		Preferred:    locate(bindings.MemRangeAttributePreferredLocationType, bindings.MemRangeAttributePreferredLocationID),
		LastPrefetch: locate(bindings.MemRangeAttributeLastPrefetchLocationType, bindings.MemRangeAttributeLastPrefetchLocationID),
	}
	for _, id := range read(bindings.MemRangeAttributeAccessedBy, count+1) {
		if id >= 0 {
			placement.AccessedBy = append(placement.AccessedBy, Location{bindings.MemLocationTypeDevice, int(id)})
		} else if bindings.Device(id) == bindings.DeviceCPU {
			placement.AccessedBy = append(placement.AccessedBy, OnHost())
		}
	}
	if err != nil {
		return Placement{}, err
	}
	return placement, nil
}
