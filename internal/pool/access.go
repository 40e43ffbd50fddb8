package pool

import (
	"errors"
	"slices"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/vmm"
)

// grantAll lets every device that has pools into a host pool.
func (p *Pool) grantAll() error {
	n, err := gpu.Count()
	if err != nil {
		return err
	}
	driver := p.dev.Driver()
	for ordinal := range n {
		capable, err := driver.DeviceGetAttribute(bindings.DeviceAttributeMemoryPoolsSupported, bindings.Device(ordinal))
		if err == nil && capable != 0 {
			grant := []bindings.MemAccessDesc{mem.AccessFor(ordinal, bindings.MemAccessFlagsProtReadWrite)}
			err = vmm.RetryStaleMapping(func() error { return driver.MemPoolSetAccess(p.handle, grant) })
			p.granted = append(p.granted, ordinal)
		}
		if err != nil {
			return p.dev.Wrap("let a device into a host pool", err)
		}
	}
	return nil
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
			return p.dev.Driver().MemPoolSetAccess(p.handle, []bindings.MemAccessDesc{mem.AccessFor(ordinal, bindings.MemAccessFlagsProtNone)})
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
		flags, err := p.dev.Driver().MemPoolGetAccess(p.handle, mem.DeviceLocation(ordinal))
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
		return errs.Invalid("every device has access to a pinned or managed pool, so it has no peers to set")
	}
	return p.changePeers(peers, true)
}

// AddPeers gives more devices access, where they need that.
func (p *Pool) AddPeers(peers []*gpu.Device) error {
	if p.traits&(gpu.Host|gpu.Managed) != 0 || len(peers) == 0 {
		return nil
	}
	return p.changePeers(peers, false)
}

func (p *Pool) changePeers(peers []*gpu.Device, exactly bool) error {
	want, err := mem.CheckPeers(p.dev, peers, false)
	if err != nil {
		return err
	}
	sharing.Lock()
	defer sharing.Unlock()
	have, err := p.peers()
	var changes []bindings.MemAccessDesc
	for _, ordinal := range want {
		if !slices.Contains(have, ordinal) {
			changes = append(changes, mem.AccessFor(ordinal, bindings.MemAccessFlagsProtReadWrite))
		}
	}
	for _, ordinal := range have {
		if exactly && !slices.Contains(want, ordinal) {
			changes = append(changes, mem.AccessFor(ordinal, bindings.MemAccessFlagsProtNone))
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
	flags, err := p.dev.Driver().MemPoolGetAccess(p.handle, mem.DeviceLocation(d.Ordinal()))
	return flags != bindings.MemAccessFlagsProtNone, p.dev.Wrap("read a pool's peers", err)
}
