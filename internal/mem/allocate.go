package mem

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// Trimmer keeps memory that nobody uses, and can give it back.
type Trimmer interface{ Trim(keep int) error }

var trimmers = struct {
	sync.Mutex
	all map[Trimmer]struct{}
}{all: map[Trimmer]struct{}{}}

// RegisterTrimmer says whether h is to be trimmed when any allocation does not fit.
func RegisterTrimmer(h Trimmer, on bool) {
	trimmers.Lock()
	defer trimmers.Unlock()
	if on {
		trimmers.all[h] = struct{}{}
	} else {
		delete(trimmers.all, h)
	}
}

// Allocate calls the driver through call. If memory is short, it gives back what it
// can and calls again.
func Allocate[T any](d *gpu.Device, what string, size int, call func() (T, error)) (T, error) {
	v, err := call()
	if err == nil {
		return v, nil
	}
	if errors.Is(err, bindings.ErrOutOfMemory) {
		trimmers.Lock()
		all := slices.Collect(maps.Keys(trimmers.all))
		trimmers.Unlock()
		for _, h := range slices.Concat(all, all) { // twice, since one may give its memory to another
			if err := h.Trim(0); err != nil {
				go errs.Warn(err) // the caller may hold a lock
			}
		}
		if failed := d.RetryAllocation(func() bool {
			v, err = call()
			return !errors.Is(err, bindings.ErrOutOfMemory)
		}); failed != nil || err == nil {
			return v, failed
		}
	}
	return v, errs.Hint(d.Wrap("allocate "+what, err), "%d bytes were asked for on device %d", size, d.Ordinal())
}

// EnterToAllocate enters s for an allocation that a graph cannot record. If d is not
// nil, s must be one of its streams.
func EnterToAllocate(d *gpu.Device, s *gpu.Stream, size int) error {
	if err := gpu.CheckSize(size); err != nil {
		return err
	}
	if err := s.EnterLive(allocating); err != nil {
		return explainCapture(err)
	}
	if err := OnDevice(d, s); err != nil {
		s.Leave()
		return err
	}
	s.Device().Throttle()
	return nil
}

// CheckToAllocate is EnterToAllocate for an allocation that makes no call on s.
func CheckToAllocate(d *gpu.Device, s *gpu.Stream, size int) error {
	if err := gpu.CheckSize(size); err != nil {
		return err
	}
	if err := s.Check(allocating); err != nil {
		return explainCapture(err)
	}
	s.Device().Throttle()
	return OnDevice(d, s)
}

const allocating = "allocate from this resource"

func explainCapture(err error) error {
	if errors.Is(err, errs.ErrCapturing) {
		return errs.Hint(err, "in a capture, allocate from memory.GraphMemory")
	}
	return err
}

// OnDevice refuses a stream that is not d's, unless d is nil.
func OnDevice(d *gpu.Device, s *gpu.Stream) error {
	if d != nil && s.Device() != d {
		return errs.Errorf(errs.ErrWrongDevice, "the resource is on device %d and the stream on device %d", d.Ordinal(), s.Device().Ordinal())
	}
	return nil
}

// FreeOrdered frees stream-ordered memory, and then calls then.
func FreeOrdered(a *gpu.Alloc, then func() error) error {
	if done, err := a.FreeInOrder(); done {
		if failed := then(); failed != nil {
			return errors.Join(err, failed)
		}
		return err
	}
	return a.WhenIdle(func() error { return errors.Join(a.Device().FreeUnused(a.Ptr()), then()) })
}

// DeviceLocation is the driver's name for a device's memory.
func DeviceLocation(ordinal int) bindings.MemLocation {
	return bindings.MemLocation{Type: bindings.MemLocationTypeDevice, ID: int32(ordinal)}
}

// OnHost reports whether a location is host memory.
func OnHost(l bindings.MemLocation) bool {
	return l.Type == bindings.MemLocationTypeHost || l.Type == bindings.MemLocationTypeHostNUMA
}

// CheckPeers refuses devices that cannot be let into d's memory. It returns the ordinals
// of the others, once each and without d's.
func CheckPeers(d *gpu.Device, peers []*gpu.Device, host bool) ([]int, error) {
	var ordinals []int
	for _, peer := range peers {
		can, err := peer.CanAccess(d)
		if err != nil {
			return nil, err
		}
		if !can && !host {
			return nil, errs.Errorf(errs.ErrUnsupported, "device %d cannot access the memory of device %d", peer.Ordinal(), d.Ordinal())
		}
		if peer != d && !slices.Contains(ordinals, peer.Ordinal()) {
			ordinals = append(ordinals, peer.Ordinal())
		}
	}
	return ordinals, nil
}

// AccessFor grants a device some access.
func AccessFor(ordinal int, flags bindings.MemAccessFlags) bindings.MemAccessDesc {
	return bindings.MemAccessDesc{Location: DeviceLocation(ordinal), Flags: flags}
}

// NearestNode returns the host's NUMA node that is closest to d. On a host with no NUMA the driver says -1,
// and takes 0.
func NearestNode(d *gpu.Device) (int, error) {
	node, err := d.Attribute(bindings.DeviceAttributeHostNUMAID)
	return max(node, 0), err
}
