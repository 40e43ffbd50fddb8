package mem

import (
	"errors"
	"slices"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
)

func accessFor(ordinal int, flags bindings.MemAccessFlags) bindings.MemAccessDesc {
	return bindings.MemAccessDesc{Location: DeviceLocation(ordinal), Flags: flags}
}

// eachCapable calls change for every device that has pools, with a function that sets its access.
func (p *Pool) eachCapable(change func(set func(bindings.MemAccessFlags) error) error) error {
	driver := p.dev.Driver()
	n, err := driver.DeviceGetCount()
	for ordinal := 0; ordinal < int(n) && err == nil; ordinal++ {
		var capable int32
		capable, err = driver.DeviceGetAttribute(bindings.DeviceAttributeMemoryPoolsSupported, bindings.Device(ordinal))
		if err == nil && capable != 0 {
			err = change(func(flags bindings.MemAccessFlags) error {
				return driver.MemPoolSetAccess(p.handle, []bindings.MemAccessDesc{accessFor(ordinal, flags)})
			})
		}
	}
	return err
}

// grant gives access, and tries again up to retries times while the driver answers ALREADY_MAPPED.
func grant(set func(bindings.MemAccessFlags) error, retries int) error {
	err := set(bindings.MemAccessFlagsProtReadWrite)
	for ; retries > 0 && errors.Is(err, bindings.ErrAlreadyMapped); retries-- {
		err = set(bindings.MemAccessFlagsProtReadWrite)
	}
	return err
}

// grantAll lets every device that has pools into a host pool. The first try can meet a block that
// other code has left mapped; see reclaimBlocks.
func (p *Pool) grantAll() error {
	return p.dev.Wrap("let a device into a host pool", p.eachCapable(func(set func(bindings.MemAccessFlags) error) error {
		return grant(set, 1)
	}))
}

// mostBlocks is more 32 MiB blocks than a host has.
const mostBlocks = 1 << 16

// reclaimBlocks runs before an imported host pool is destroyed. Driver 580 loses track of each block
// that an import maps under an existing grant, and leaves it mapped after the destroy: the next
// allocation at its address, by any library, then fails with ALREADY_MAPPED. A new grant fails in the
// same way at the first such block, but unmaps it. So granting until it succeeds leaves none.
func (p *Pool) reclaimBlocks() error {
	return p.dev.Cleanup("unmap an imported host pool", func() error {
		return p.eachCapable(func(set func(bindings.MemAccessFlags) error) error {
			if err := set(bindings.MemAccessFlagsProtNone); err != nil {
				return err
			}
			return grant(set, mostBlocks)
		})
	})
}

// revokeAll runs before a destroy, because a pool that gets the same handle later
// inherits the access. Each device has its own request: one bad entry fails them all.
func (p *Pool) revokeAll() error {
	if p.traits&gpu.Managed != 0 {
		return nil
	}
	var peers []int
	err := p.dev.Cleanup("read a pool's peers", func() (err error) { peers, err = p.peers(); return err })
	for _, ordinal := range peers {
		err = errors.Join(err, p.dev.Cleanup("revoke a pool's peer", func() error {
			return p.dev.Driver().MemPoolSetAccess(p.handle, []bindings.MemAccessDesc{accessFor(ordinal, bindings.MemAccessFlagsProtNone)})
		}))
	}
	return err
}

// peers asks the driver which other devices have access.
func (p *Pool) peers() (ordinals []int, err error) {
	n, err := p.dev.Driver().DeviceGetCount()
	if err != nil {
		return nil, err
	}
	for ordinal := range int(n) {
		if ordinal == p.dev.Ordinal() {
			continue
		}
		flags, err := p.dev.Driver().MemPoolGetAccess(p.handle, DeviceLocation(ordinal))
		if err != nil {
			return nil, err
		}
		if flags != bindings.MemAccessFlagsProtNone {
			ordinals = append(ordinals, ordinal)
		}
	}
	return ordinals, nil
}

// Peers returns the other devices that have access. The pool is entered.
func (p *Pool) Peers() ([]*gpu.Device, error) {
	ordinals, err := p.peers()
	if err != nil {
		return nil, p.dev.Wrap("read a pool's peers", err)
	}
	peers := make([]*gpu.Device, len(ordinals))
	for i, ordinal := range ordinals {
		if peers[i], err = gpu.Open(ordinal); err != nil {
			return nil, err
		}
	}
	return peers, nil
}

// SetPeers makes peers the other devices that have access. The pool is entered.
func (p *Pool) SetPeers(peers []*gpu.Device) error {
	if p.traits&(gpu.Host|gpu.Managed) != 0 {
		return gpu.Invalid("every device has access to a pinned or managed pool, so it has no peers to set")
	}
	want, err := CheckPeers(p.dev, peers, false)
	if err != nil {
		return err
	}
	p.access.Lock()
	defer p.access.Unlock()
	have, err := p.peers()
	var changes []bindings.MemAccessDesc
	for _, ordinal := range want {
		if !slices.Contains(have, ordinal) {
			changes = append(changes, accessFor(ordinal, bindings.MemAccessFlagsProtReadWrite))
		}
	}
	for _, ordinal := range have {
		if !slices.Contains(want, ordinal) {
			changes = append(changes, accessFor(ordinal, bindings.MemAccessFlagsProtNone))
		}
	}
	if err == nil && len(changes) > 0 {
		err = p.dev.Driver().MemPoolSetAccess(p.handle, changes)
	}
	return p.dev.Wrap("set a pool's peers", err)
}

// Reaches implements gpu.PeerBacking.
func (p *Pool) Reaches(_ *gpu.Alloc, d *gpu.Device) (bool, error) {
	if p.traits&(gpu.Host|gpu.Managed) != 0 {
		return true, nil
	}
	flags, err := p.dev.Driver().MemPoolGetAccess(p.handle, DeviceLocation(d.Ordinal()))
	return flags != bindings.MemAccessFlagsProtNone, p.dev.Wrap("read a pool's peers", err)
}
