package conn

import (
	"slices"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/pool"
	"github.com/cugo/cugo/internal/vmm"
)

// GrantAccess adds devices that are let into the memory of later messages.
func (c *Conn) GrantAccess(devices []*gpu.Device) error {
	for _, d := range devices {
		if err := d.Check(); err != nil {
			return err
		}
		c.faults.use(d)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	all := slices.Clone(*gpu.OrZero(c.granted.Load()))
	for _, d := range devices {
		if !slices.Contains(all, d) {
			all = append(all, d)
			c.granted.Store(new(slices.Clone(all)))
		}
	}
	return nil
}

// grant lets those of some devices that can reach an imported region into it.
func (d *definition) grant(devices *[]*gpu.Device) (err error) {
	d.importing.Lock()
	defer d.importing.Unlock()
	if devices == nil || d.granted.Load() == devices {
		return nil
	}
	a := d.buffer.Alloc()
	var able []*gpu.Device
	for _, device := range *devices {
		can, err := device.CanAccess(a.Device())
		if err != nil {
			return err
		}
		if device != a.Device() && (can || a.Traits()&gpu.Host != 0) {
			able = append(able, device)
		}
	}
	switch backing := a.Backing().(type) {
	case *vmm.Mapping:
		flags := bindings.MemAccessFlagsProtReadWrite
		if d.ReadOnly {
			flags = bindings.MemAccessFlagsProtRead
		}
		var changes []bindings.MemAccessDesc
		for _, device := range able {
			changes = append(changes, mem.AccessFor(device.Ordinal(), flags))
		}
		err = backing.SetAccess(a.Device(), changes)
	case *pool.ImportedPointer:
		err = backing.Pool().AddPeers(able)
	}
	if err == nil {
		d.granted.Store(devices)
	}
	return err
}
