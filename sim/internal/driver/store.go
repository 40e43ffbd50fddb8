package driver

import (
	"errors"
	"syscall"
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim/internal/machine"
	"github.com/cugo/cugo/sim/internal/space"
)

const (
	granularity = 2 << 20
	hostMemory  = 128 << 30
)

// A store is physical memory, with a count of what needs it in this process.
type store struct {
	driver *Driver
	extent *machine.Extent // nil for registered memory
	data   []byte
	addr   uint64 // device addresses that go with it, if any
	refs   int
}

func (d *Driver) newStore(e *machine.Extent) *store {
	return &store{driver: d, extent: e, data: e.Data, refs: 1}
}

func (s *store) retain() *store {
	s.refs++
	return s
}

func (s *store) release() {
	if s.refs--; s.refs > 0 {
		return
	}
	if s.addr != 0 {
		s.driver.space.Give(s.addr, uint64(len(s.data)))
	}
	if s.extent != nil {
		s.extent.Release()
	}
}

// locate gives a new store its address: one that the host cannot touch, if it is on a device.
func (s *store) locate(dev *device) uint64 {
	if dev == nil {
		return space.Address(unsafe.Pointer(&s.data[0]))
	}
	addr, ok := s.driver.space.Take(uint64(len(s.data)), machine.Granule)
	if !ok {
		s.release()
		refuse(cu.ErrOutOfMemory)
	}
	s.addr = addr
	return addr
}

func (d *Driver) takeAddresses(size uint64) uint64 {
	addr, ok := d.space.Take(size, granularity)
	need(ok, cu.ErrOutOfMemory)
	return addr
}

// check refuses a call because of an error of the machine: with status, unless a resource ran out.
func check(err error, status cu.Result) {
	need(!errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE), cu.ErrOperatingSystem)
	need(!errors.Is(err, syscall.ENOMEM), cu.ErrOutOfMemory)
	need(err == nil, status)
}

// allocate takes memory from a device, or from the host if dev is nil.
func (d *Driver) allocate(dev *device, size uint64, meta machine.Meta) *store {
	zone, capacity := machine.HostZone, int64(hostMemory)
	if dev != nil {
		zone, capacity, meta.Device = machine.DeviceZone(dev.Index), dev.Memory, dev.UUID
	}
	need(size <= uint64(capacity), cu.ErrOutOfMemory)
	meta.Length = size
	rounded := int64(roundUp(size, machine.Granule))
	extent, err := d.machine.Alloc(zone, rounded, capacity, meta)
	if errors.Is(err, machine.ErrFull) {
		for p := range d.pools {
			d.trim(p, 0, seenAll)
		}
		extent, err = d.machine.Alloc(zone, rounded, capacity, meta)
	}
	check(err, cu.ErrOutOfMemory)
	return d.newStore(extent)
}

// newRecord makes the shared record of an event or a pool.
func (d *Driver) newRecord(meta machine.Meta) *store {
	extent, err := d.machine.Alloc(machine.ControlZone, machine.Granule, hostMemory, meta)
	check(err, cu.ErrOutOfMemory)
	return d.newStore(extent)
}
