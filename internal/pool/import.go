package pool

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/vmm"
)

// The driver gives all imports of a pool one handle, and all imports of a pointer one
// address that the first free unmaps. These tables count them instead. They are
// guarded by sharing.
var (
	poolsByID     = map[ID]*Pool{}
	poolsByHandle = map[bindings.MemoryPool]*Pool{}
)

// poolLocationSince is the first driver that says where a pool's memory is.
const poolLocationSince = 13020

// Origin is what travels beside a pool's fd.
type Origin struct {
	ID     ID
	Device gpu.UUID
	Host   bool
	Node   int // of a host pool, or -1 if unknown
}

// Origin describes the pool to another process.
func (p *Pool) Origin() Origin {
	origin := Origin{ID: p.id, Device: p.dev.UUID(), Host: mem.OnHost(p.location), Node: -1}
	if origin.Host {
		origin.Node = int(p.location.ID)
	}
	return origin
}

// Import opens the pool behind fd, which stays the caller's. Drop must follow.
func Import(fd int, origin Origin) (*Pool, error) {
	d, err := gpu.OpenUUID(origin.Device)
	if origin.Host && errors.Is(err, errs.ErrNoDevice) {
		d, err = gpu.Open(0) // host memory serves any device
	}
	if err != nil {
		return nil, err
	}
	if err := d.Check(); err != nil {
		return nil, err
	}
	location, traits := mem.DeviceLocation(d.Ordinal()), gpu.Imported
	if origin.Host {
		location, traits = bindings.MemLocation{Type: bindings.MemLocationTypeHostNUMA, ID: int32(origin.Node)}, gpu.Imported|gpu.Host
	}
	sharing.Lock()
	defer sharing.Unlock()
	if p := poolsByID[origin.ID]; p != nil {
		return p.reuse(location, origin.ID)
	}
	own, err := sys.Dup(fd)
	if err != nil {
		return nil, err
	}
	var handle bindings.MemoryPool
	err = gpu.WithoutSynchronize(func() (err error) {
		// The driver keeps a duplicate that survives an exec, and with it all of the pool's memory.
		sys.DupsCloseOnExec(own, func() {
			handle, err = d.Driver().MemPoolImportFromShareableHandle(uintptr(own), bindings.MemHandleTypePosixFileDescriptor, 0)
		})
		return err
	})
	if err != nil {
		sys.Close(own)
		return nil, mem.ImportFailed(d, "import a pool", err, fmt.Sprint("the file descriptor must be that of a pool on device ", origin.Device))
	}
	if p := poolsByHandle[handle]; p != nil {
		sys.Close(own)
		p.owned++ // a destroy would fail now if it has buffers
		return p.reuse(location, origin.ID)
	}
	p := newPool(d, handle, location, traits, 1)
	p.fd, p.id, p.users, p.blocks = own, origin.ID, 1, map[bindings.DevicePtr]struct{}{}
	p.byData, p.byPtr = map[bindings.MemPoolPtrExportData]*ImportedPointer{}, map[bindings.DevicePtr]*ImportedPointer{}
	if err = p.learnLocation(); err == nil {
		err = p.freer.open(d)
	}
	if err == nil && origin.Host {
		err = p.grantAll()
	}
	if err != nil {
		return nil, errors.Join(err, p.destroyLocked())
	}
	if poolsByHandle[handle] = p; p.id != (ID{}) {
		poolsByID[p.id] = p
	}
	return p, nil
}

func (p *Pool) reuse(claimed bindings.MemLocation, id ID) (*Pool, error) {
	if err := agree(claimed, p.location); err != nil {
		return nil, err
	}
	if id != (ID{}) && id != p.id {
		if p.id != (ID{}) {
			return nil, errs.Invalid("the pool is imported already as %x, so it cannot also be %x", p.id, id)
		}
		p.id, poolsByID[id] = id, p
	}
	p.users++
	return p, nil
}

func agree(claimed, real bindings.MemLocation) error {
	switch {
	case mem.OnHost(claimed) != mem.OnHost(real):
		return errs.Invalid("the descriptor says that the pool is in %v memory, but it is in %v memory", claimed.Type, real.Type)
	case claimed.ID == real.ID || claimed.ID < 0 || real.ID < 0:
		return nil
	case mem.OnHost(real):
		return errs.Invalid("the descriptor says that the pool is on NUMA node %d, but it is on node %d", claimed.ID, real.ID)
	}
	return errs.Errorf(errs.ErrWrongDevice, "the descriptor says that the pool is on device %d, but it is on device %d", claimed.ID, real.ID)
}

func (p *Pool) learnLocation() error {
	if p.dev.Version() < poolLocationSince {
		return nil
	}
	real := new(bindings.MemLocation)
	err := p.dev.Driver().MemPoolGetAttribute(p.handle, bindings.MemPoolAttrLocationType, unsafe.Pointer(&real.Type))
	if err == nil {
		err = p.dev.Driver().MemPoolGetAttribute(p.handle, bindings.MemPoolAttrLocationID, unsafe.Pointer(&real.ID))
	}
	if err != nil {
		return p.dev.Wrap("read an imported pool's location", err)
	}
	if err = agree(p.location, *real); err == nil {
		p.location = *real
	}
	return err
}

// SharedOrigin is Origin for an imported pool, which may learn its name late.
func (p *Pool) SharedOrigin() Origin {
	sharing.Lock()
	defer sharing.Unlock()
	return p.Origin()
}

// Drop ends an Import.
func (p *Pool) Drop() error {
	sharing.Lock()
	defer sharing.Unlock()
	return p.dropLocked()
}

func (p *Pool) dropLocked() error {
	if p.users--; p.users > 0 {
		return nil
	}
	delete(poolsByID, p.id)
	delete(poolsByHandle, p.handle)
	if len(p.blocks) > 0 {
		return vmm.ClearStaleMappings(p.dev, slices.Collect(maps.Keys(p.blocks)), blockSize, p.granted, p.destroyLocked)
	}
	return p.destroyLocked()
}

// ImportedPointer is an imported pointer. It is the Backing of each import of it.
type ImportedPointer struct {
	pool  *Pool
	keys  []bindings.MemPoolPtrExportData
	ptr   bindings.DevicePtr
	size  int
	users int
}

// ImportPointer maps an allocation of an imported pool, of which it offers size bytes.
func (p *Pool) ImportPointer(data bindings.MemPoolPtrExportData, size int) (*gpu.Alloc, error) {
	a := new(gpu.Alloc)
	if size == 0 {
		a.Init(p.dev, 0, 0, p.traits, gpu.Nothing{}, nil)
		return a, nil
	}
	if err := p.checkImportable(&data, size); err != nil {
		return nil, err
	}
	sharing.Lock()
	defer sharing.Unlock()
	im, err := p.importLocked(data)
	if err != nil {
		return nil, err
	}
	if size > im.size {
		return nil, errors.Join(errs.Invalid("the descriptor claims %d bytes of an allocation that has %d", size, im.size), im.dropLocked())
	}
	a.Init(p.dev, im.ptr, size, p.traits, im, nil)
	return a, nil
}

func (p *Pool) importLocked(data bindings.MemPoolPtrExportData) (*ImportedPointer, error) {
	if im := p.byData[data]; im != nil {
		im.users++
		return im, nil
	}
	ptr, err := p.dev.Driver().MemPoolImportPointer(p.handle, data)
	if errors.Is(err, bindings.ErrInvalidValue) {
		return nil, errDamaged(err)
	}
	if err != nil {
		return nil, mem.BlameFileLimit(p.dev.Wrap("import a buffer", err))
	}
	im := p.byPtr[ptr]
	if im == nil {
		im = &ImportedPointer{pool: p, ptr: ptr}
		p.byPtr[ptr] = im
		p.users++
		if err = im.measure(); mem.OnHost(p.location) {
			p.noteBlocks(ptr, max(im.size, 1))
		}
	}
	im.users++
	im.keys = append(im.keys, data)
	p.byData[data] = im
	if err != nil {
		return nil, errors.Join(err, im.dropLocked())
	}
	return im, nil
}

// blockSize is the unit, and the alignment, in which the driver maps a pool.
const blockSize = 32 << 20

// noteBlocks remembers the blocks under an import from a host pool, for vmm.ClearStaleMappings.
func (p *Pool) noteBlocks(ptr bindings.DevicePtr, size int) {
	for at := ptr &^ (blockSize - 1); at < ptr+bindings.DevicePtr(size); at += blockSize {
		p.blocks[at] = struct{}{}
	}
}

// measure learns the real size, and on the pool's first pointer checks its claimed location.
func (im *ImportedPointer) measure() (err error) {
	p := im.pool
	im.size, err = mem.BytesFrom(p.dev, im.ptr)
	if errors.Is(err, bindings.ErrNotFound) && !p.verified && !mem.OnHost(p.location) {
		// The driver does not know a pointer that the device has no access to.
		return errs.Invalid("the descriptor says that the pool is on device %d, which cannot reach its memory (%w); "+
			"it is a pinned pool, or another device's", p.dev.Ordinal(), err)
	}
	if err != nil || p.verified {
		return err
	}
	info, err := mem.Inspect(p.dev, im.ptr)
	if err != nil {
		return err
	}
	real := mem.DeviceLocation(info.Ordinal)
	if info.Type == bindings.MemoryTypeHost {
		real = bindings.MemLocation{Type: bindings.MemLocationTypeHostNUMA, ID: -1}
	}
	err = agree(p.location, real)
	p.verified = err == nil
	return err
}

// Pool is the pool that the pointer came through.
func (im *ImportedPointer) Pool() *Pool { return im.pool }

// Data is what the pointer was imported from.
func (im *ImportedPointer) Data() bindings.MemPoolPtrExportData {
	sharing.Lock()
	defer sharing.Unlock()
	return im.keys[0]
}

// Free implements gpu.Backing.
func (im *ImportedPointer) Free(a *gpu.Alloc) error {
	return a.WhenIdle(func() error {
		sharing.Lock()
		defer sharing.Unlock()
		return im.dropLocked()
	})
}

// Reaches implements gpu.PeerBacking.
func (im *ImportedPointer) Reaches(a *gpu.Alloc, d *gpu.Device) (bool, error) {
	return im.pool.Reaches(a, d)
}

func (im *ImportedPointer) dropLocked() error {
	if im.users--; im.users > 0 {
		return nil
	}
	p := im.pool
	delete(p.byPtr, im.ptr)
	for _, key := range im.keys {
		delete(p.byData, key)
	}
	err := p.freer.free(p.dev, im.ptr)
	return errors.Join(err, p.dropLocked())
}
