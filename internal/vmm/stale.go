package vmm

import (
	"errors"
	"sync"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
)

// Driver 580 never forgets the device's mapping of a block of an imported host pool. Once the pool is
// destroyed, whatever gets those addresses next fails with ALREADY_MAPPED, be it a cudaMalloc of other
// code. A cuMemSetAccess that fails so does clear the stale mapping. So after the destroy, cugo reserves
// each block's addresses and makes that call itself.

// reserving is shared by ordinary reservations. ClearStaleMappings holds it alone, so that none of them
// gets a block's addresses first.
var reserving sync.RWMutex

// RetryStaleMapping repeats a grant of access that has met, and so cleared, a stale mapping.
func RetryStaleMapping(grant func() error) error {
	err := grant()
	if errors.Is(err, bindings.ErrAlreadyMapped) {
		err = grant()
	}
	return err
}

// ClearStaleMappings calls destroy, and then clears the blocks of blockSize bytes that it leaves mapped
// on the devices with these ordinals.
func ClearStaleMappings(d *gpu.Device, blocks []bindings.DevicePtr, blockSize int, ordinals []int, destroy func() error) error {
	var held []*segment
	reserving.Lock()
	err := destroy()
	for _, at := range blocks {
		s, failed := reserveLocked(d, blockSize, 0, at)
		if err = errors.Join(err, failed); failed == nil {
			held = append(held, s)
		}
	}
	reserving.Unlock()
	for _, ordinal := range ordinals {
		err = errors.Join(err, clearOn(d, ordinal, held, uint64(blockSize)))
	}
	for _, s := range held {
		err = errors.Join(err, s.release(d))
	}
	if d.Lost() != nil {
		return nil
	}
	return err
}

// clearOn maps one chunk of a device over each of the segments in turn.
func clearOn(d *gpu.Device, ordinal int, segments []*segment, size uint64) (err error) {
	const op = "clear the addresses of an imported host pool"
	driver := d.Driver()
	handle, err := driver.MemCreate(size, bindings.MemAllocationProp{Type: bindings.MemAllocationTypePinned, Location: mem.DeviceLocation(ordinal)}, 0)
	if err != nil {
		return d.Wrap(op, err)
	}
	grant := []bindings.MemAccessDesc{mem.AccessFor(ordinal, bindings.MemAccessFlagsProtReadWrite)}
	for _, s := range segments {
		failed := driver.MemMap(s.base, size, 0, handle, 0)
		if failed == nil {
			if failed = driver.MemSetAccess(s.base, size, grant); errors.Is(failed, bindings.ErrAlreadyMapped) {
				failed = nil
			}
			err = errors.Join(err, d.Cleanup(op, func() error { return driver.MemUnmap(s.base, size) }))
		}
		err = errors.Join(err, d.Wrap(op, failed))
	}
	return errors.Join(err, d.Cleanup(op, func() error { return driver.MemRelease(handle) }))
}
