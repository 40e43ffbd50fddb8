package driver

import (
	"math"
	"slices"
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/sim/internal/machine"
	"github.com/cugo/cugo/sim/internal/space"
)

// pointerData is an exported pool pointer. As on hardware, it names a place and
// not an allocation: a later allocation of the same place exports the same bytes.
type pointerData struct {
	Pool         machine.ID
	Block        int64
	Offset, Size uint64
}

func (d *Driver) makeShareable(p *pool) {
	meta := p.meta(machine.Pool)
	meta.Channel = d.Channel
	p.record = d.newRecord(meta)
	if p.handleTypes&byFD != 0 {
		undoing(p.record.release, func() {
			var err error
			p.fd, err = p.record.extent.Export()
			check(err, cu.ErrOperatingSystem)
		})
	}
}

// exportFabric writes a fabric handle, and leaves its padding as it was.
func (d *Driver) exportFabric(out unsafe.Pointer, e *machine.Extent) {
	need(d.FabricWorks, cu.ErrNotPermitted)
	machine.Seal((*[64]byte)(out), e.Ticket())
}

// importShared attaches what an fd or a fabric handle names.
func (d *Driver) importShared(handle uintptr, by cu.MemAllocationHandleType, kind machine.Kind) *store {
	if by == byFD {
		need(handle <= math.MaxInt32, cu.ErrUnknown)
		extent, err := d.machine.Import(int(handle), kind)
		check(err, cu.ErrUnknown)
		return d.newStore(extent)
	}
	valid(by == byFabric && handle != 0)
	ticket, intact := machine.Unseal[machine.Ticket]((*[64]byte)(space.Pointer(uint64(handle))))
	need(d.FabricReported && intact, cu.ErrNotSupported)
	need(d.FabricWorks, cu.ErrNotPermitted)
	extent, err := d.machine.Redeem(ticket, kind)
	check(err, cu.ErrInvalidHandle)
	if extent.Channel != d.Channel {
		extent.Release()
		refuse(cu.ErrNotPermitted)
	}
	return d.newStore(extent)
}

// locationIn returns where imported memory lives, in this process's ordinals.
func (d *Driver) locationIn(meta machine.Meta) cu.MemLocation {
	l := cu.MemLocation{Type: cu.MemLocationType(meta.Location), ID: meta.Node}
	if l.Type == cu.MemLocationTypeDevice {
		l.ID = int32(d.deviceByUUID(meta.Device).ordinal)
	}
	return l
}

func (c call) memPoolExport(out unsafe.Pointer, h cu.MemoryPool, by cu.MemAllocationHandleType, flags uint64) {
	p := c.pool(h)
	valid(out != nil && flags == 0 && !p.imported && (by == byFD || by == byFabric) && p.handleTypes&by != 0)
	if by == byFabric {
		c.exportFabric(out, p.record.extent)
	} else {
		fd, err := sys.DupInheritable(p.fd) // the hardware's is not close-on-exec either
		check(err, cu.ErrOperatingSystem)
		*(*int32)(out) = int32(fd)
	}
	p.exported = true
}

func (c call) memPoolImport(out *cu.MemoryPool, handle uintptr, by cu.MemAllocationHandleType, flags uint64) {
	need(c.poolHandleTypes() != 0, cu.ErrNotSupported)
	given(out)
	valid(flags == 0)
	record := c.importShared(handle, by, machine.Pool)
	defer record.release()
	id := record.extent.ID()
	p := c.importedPools[id]
	if p == nil {
		p = c.newPool(place{location: c.locationIn(record.extent.Meta)})
		if by == byFD {
			var err error
			p.fd, err = sys.DupInheritable(int(handle)) // as on hardware
			check(err, cu.ErrOperatingSystem)
		}
		p.imported, p.record = true, record.retain()
		p.strays, p.seen = map[*device]int{}, map[int64]bool{}
		p.handleTypes = cu.MemAllocationHandleType(record.extent.HandleTypes)
		c.importedPools[id] = p
		c.addPool(p)
		defer c.exposeImport()
	}
	p.owners++
	*out = p.handle
}

func (c call) memPoolExportPointer(out *cu.MemPoolPtrExportData, ptr cu.DevicePtr) {
	r := c.base(uint64(ptr), pooled)
	given(out)
	valid(r.pool.exported)
	r.exported, r.block.exports[r.offset], *out = true, r, cu.MemPoolPtrExportData{}
	machine.Seal((*[64]byte)(out), pointerData{r.pool.record.extent.ID(), r.store.extent.Offset, r.offset, r.size})
}

// endExport reports whether r was still the latest export at its offset.
func (b *block) endExport(r *region) bool {
	latest := b.exports[r.offset] == r
	if latest {
		delete(b.exports, r.offset)
	}
	return latest
}

// mapBlock returns an imported pool's block, which stays mapped while it has an import.
func (d *Driver) mapBlock(p *pool, offset int64) *block {
	if i := slices.IndexFunc(p.blocks, func(b *block) bool { return b.store.extent.Offset == offset }); i >= 0 {
		return p.blocks[i]
	}
	extent, err := p.record.extent.Sibling(offset, machine.Block)
	check(err, cu.ErrInvalidValue)
	s := d.newStore(extent)
	b := &block{store: s, addr: s.locate(p.device)}
	p.blocks = append(p.blocks, b)
	for _, dev := range d.devices {
		if p.device == nil && !p.seen[offset] && p.rights[dev.ordinal] != noAccess {
			p.strays[dev]++
		}
	}
	p.seen[offset] = true
	return b
}

// mostImportedBlocks is how many units of blockSize an imported buffer may lie in.
const mostImportedBlocks = 164

func (c call) memPoolImportPointer(out *cu.DevicePtr, h cu.MemoryPool, handle *cu.MemPoolPtrExportData) {
	p := c.pool(h)
	data, intact := machine.Unseal[pointerData]((*[64]byte)(given(handle)))
	given(out)
	valid(p.imported && intact && data.Pool == p.record.extent.ID())
	if data.Offset%blockSize+data.Size > mostImportedBlocks*blockSize {
		c.report(BadAccess, "the import of a pool buffer of %d bytes crashes the process on hardware", data.Size)
		refuse(cu.ErrUnknown)
	}
	b := c.mapBlock(p, data.Block)
	at := span{b.addr + data.Offset, data.Size}
	if c.regions.overlaps(at) {
		// Imports are not counted: this one is the same as the first.
		r := c.live(at.start)
		need(r != nil && r.span == at && p.device != nil, cu.ErrAlreadyMapped)
		*out = cu.DevicePtr(at.start)
		return
	}
	r := p.regionIn(b, poolImport, data.Offset, data.Size)
	p.imports++
	c.insert(r)
	undoing(func() { c.free(r) }, func() {
		var err error
		r.unmark, err = b.store.extent.Mark(data.Offset)
		check(err, cu.ErrOperatingSystem)
	})
	*out = cu.DevicePtr(at.start)
}
