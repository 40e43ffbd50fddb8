package mem

import (
	"errors"
	"sync"

	"github.com/cugo/cugo/bindings"
)

// Driver 580 never forgets the device's mapping of a block of an imported host pool. Once the pool is
// destroyed, whatever gets those addresses next fails with ALREADY_MAPPED, be it a cudaMalloc of other
// code. A cuMemSetAccess that fails so does clear the addresses that it covers. So after the destroy,
// cugo takes each block's addresses and makes that call itself.

// poolBlock is the unit, and the alignment, in which the driver maps a pool.
const poolBlock = 32 << 20

// vacancy is held from the destroy until the addresses are ours, and is shared by other reservations.
var vacancy sync.RWMutex

// pastStray repeats a grant that has met, and so cleared, a stray mapping that other code has left.
func pastStray(grant func() error) error {
	err := grant()
	if errors.Is(err, bindings.ErrAlreadyMapped) {
		err = grant()
	}
	return err
}

// noteBlocks remembers the blocks under an import from a host pool.
func (p *Pool) noteBlocks(ptr bindings.DevicePtr, size int) {
	for at := ptr &^ (poolBlock - 1); at < ptr+bindings.DevicePtr(size); at += poolBlock {
		p.blocks[at] = struct{}{}
	}
}

// destroyAndClear is destroyLocked for an imported pool that has noted blocks.
func (p *Pool) destroyAndClear() error {
	var held []*segment
	vacancy.Lock()
	err := p.destroyLocked()
	for at := range p.blocks {
		s, failed := reserveLocked(p.dev, poolBlock, 0, at)
		if err = errors.Join(err, failed); failed == nil {
			held = append(held, s)
		}
	}
	vacancy.Unlock()
	for _, ordinal := range p.granted {
		err = errors.Join(err, p.clearFor(ordinal, held))
	}
	for _, s := range held {
		err = errors.Join(err, s.release(p.dev))
	}
	if p.dev.Lost() != nil {
		return nil
	}
	return err
}

// clearFor maps one chunk of a device over each of the segments in turn.
func (p *Pool) clearFor(ordinal int, segments []*segment) (err error) {
	const op = "clear the addresses of an imported host pool"
	d, driver := p.dev, p.dev.Driver()
	handle, err := driver.MemCreate(poolBlock, bindings.MemAllocationProp{Type: bindings.MemAllocationTypePinned, Location: DeviceLocation(ordinal)}, 0)
	if err != nil {
		return d.Wrap(op, err)
	}
	grant := []bindings.MemAccessDesc{accessFor(ordinal, bindings.MemAccessFlagsProtReadWrite)}
	for _, s := range segments {
		failed := driver.MemMap(s.base, poolBlock, 0, handle, 0)
		if failed == nil {
			if failed = driver.MemSetAccess(s.base, poolBlock, grant); errors.Is(failed, bindings.ErrAlreadyMapped) {
				failed = nil
			}
			err = errors.Join(err, d.Cleanup(op, func() error { return driver.MemUnmap(s.base, poolBlock) }))
		}
		err = errors.Join(err, d.Wrap(op, failed))
	}
	return errors.Join(err, d.Cleanup(op, func() error { return driver.MemRelease(handle) }))
}
