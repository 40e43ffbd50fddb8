package mem

import (
	"errors"
	"sync"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// LegacyHandle names a whole allocation of cuMemAlloc, and the place of a record in it.
type LegacyHandle struct {
	Handle bindings.IPCMemHandle
	Offset int
}

// legacyExport notes a handle of our own, which the driver would refuse to open, for as
// long as the record that was exported lives.
type legacyExport struct {
	alloc  *gpu.Alloc
	handle bindings.IPCMemHandle
	base   bindings.DevicePtr
	size   int
}

var legacyExports = struct {
	sync.Mutex
	all map[bindings.IPCMemHandle]map[*legacyExport]struct{}
}{all: map[bindings.IPCMemHandle]map[*legacyExport]struct{}{}}

// ExportLegacy returns the handle of a root record, asking the driver only once. That of an empty
// one is zero.
func ExportLegacy(a *gpu.Alloc) (LegacyHandle, error) {
	const remedy = "only plain device memory has one: allocate from memory.Plain (cuMemAlloc or cudaMalloc, in other code)"
	switch {
	case a.Traits()&gpu.Imported != 0:
		return LegacyHandle{}, errImported()
	case a.Size() == 0:
		return LegacyHandle{}, nil
	}
	_, foreign := a.Backing().(Foreign)
	_, plain := a.Backing().(Plain)
	if !foreign && !plain || a.Traits()&(gpu.Host|gpu.Managed) != 0 {
		return LegacyHandle{}, errs.Invalid("the buffer has no legacy IPC handle; %s", remedy)
	}
	return gpu.Exported(a, func() (LegacyHandle, error) {
		d := a.Device()
		handle, err := d.Driver().IPCGetMemHandle(a.Ptr())
		if errors.Is(err, bindings.ErrInvalidValue) {
			return LegacyHandle{}, errs.Errorf(errs.ErrInvalid, "the wrapped pointer has no legacy IPC handle (%w), so it is pool or virtual memory; %s", err, remedy)
		}
		if err != nil {
			return LegacyHandle{}, d.Wrap("export a legacy handle", err)
		}
		base, size, err := d.Driver().MemGetAddressRange(a.Ptr())
		if err != nil {
			return LegacyHandle{}, d.Wrap("read an allocation's size", err)
		}
		if int(a.Ptr()-base)+a.Size() > int(size) {
			return LegacyHandle{}, errs.Invalid("the wrapped range spans several allocations, and a legacy handle names one")
		}
		export := &legacyExport{a, handle, base, int(size)}
		legacyExports.Lock()
		if legacyExports.all[handle] == nil {
			legacyExports.all[handle] = map[*legacyExport]struct{}{}
		}
		legacyExports.all[handle][export] = struct{}{}
		legacyExports.Unlock()
		a.Pin(export)
		return LegacyHandle{handle, int(a.Ptr() - base)}, nil
	})
}

// Recall implements gpu.Pin.
func (e *legacyExport) Recall() error {
	legacyExports.Lock()
	if delete(legacyExports.all[e.handle], e); len(legacyExports.all[e.handle]) == 0 {
		delete(legacyExports.all, e.handle)
	}
	legacyExports.Unlock()
	return e.alloc.Unpin(e)
}

func ownLegacy(handle bindings.IPCMemHandle) *legacyExport {
	legacyExports.Lock()
	defer legacyExports.Unlock()
	for export := range legacyExports.all[handle] {
		return export
	}
	return nil
}

// legacyOpens has each handle that this process has opened, once for each device. Its lock is held
// around the driver's calls: an open that overlaps another open or a close can fail with ALREADY_MAPPED.
var legacyOpens = struct {
	sync.Mutex
	all map[legacyKey]*legacyOpen
}{all: map[legacyKey]*legacyOpen{}}

type legacyKey struct {
	dev    *gpu.Device
	handle bindings.IPCMemHandle
}

type legacyOpen struct {
	legacyKey
	base  bindings.DevicePtr
	size  int // 0 until the driver has told it
	users int
}

// openLegacy returns a reference also with an error, if there is a handle to close.
func openLegacy(key legacyKey) (open *legacyOpen, size int, err error) {
	legacyOpens.Lock()
	defer legacyOpens.Unlock()
	if open = legacyOpens.all[key]; open == nil {
		base, err := key.dev.Driver().IPCOpenMemHandle(key.handle, uint32(bindings.IPCMemLazyEnablePeerAccess))
		if err != nil {
			return nil, 0, ImportFailed(key.dev, "open a legacy handle", err, "the handle is damaged, or its exporter has freed the memory or exited")
		}
		open = &legacyOpen{legacyKey: key, base: base}
		legacyOpens.all[key] = open
	}
	if open.users++; open.size == 0 {
		open.size, err = bytesFrom(key.dev, open.base)
	}
	return open, open.size, err
}

// leave drops a reference, unless it is the last.
func (o *legacyOpen) leave() bool {
	legacyOpens.Lock()
	defer legacyOpens.Unlock()
	if o.users == 1 {
		return false
	}
	o.users--
	return true
}

// close drops a reference that was the last, unless another import has come since.
func (o *legacyOpen) close() error {
	legacyOpens.Lock()
	defer legacyOpens.Unlock()
	if o.users--; o.users > 0 {
		return nil
	}
	delete(legacyOpens.all, o.legacyKey)
	return o.dev.Cleanup("close a legacy handle", func() error { return o.dev.Driver().IPCCloseMemHandle(o.base) })
}

// LegacyImport is the Backing of one import of a handle.
type LegacyImport struct {
	open   *legacyOpen // nil for an empty buffer, or a handle of our own
	closed func()
}

// ImportLegacy opens a handle, and offers size bytes at its offset. closed is called once the import
// has failed, or no longer keeps the handle open.
func ImportLegacy(d *gpu.Device, h LegacyHandle, size int, closed func()) (*gpu.Alloc, error) {
	im := LegacyImport{closed: closed}
	var base bindings.DevicePtr
	var have int
	var err error
	if own := ownLegacy(h.Handle); own != nil {
		base, have = own.base, own.size
	} else if h != (LegacyHandle{}) || size > 0 {
		if im.open, have, err = openLegacy(legacyKey{d, h.Handle}); im.open != nil {
			base = im.open.base
		}
	}
	a := new(gpu.Alloc)
	a.Init(d, base+bindings.DevicePtr(h.Offset), size, gpu.Imported, im, nil)
	if err == nil && h.Offset+size > have {
		err = errs.Invalid("the descriptor claims %d bytes at offset %d of an allocation that has %d", size, h.Offset, have)
	}
	if err != nil {
		return nil, errors.Join(err, a.Release())
	}
	return a, nil
}

// Free implements gpu.Backing.
func (im LegacyImport) Free(a *gpu.Alloc) error {
	d := a.Device()
	return a.WhenIdle(func() error {
		if im.open == nil || im.open.leave() {
			im.closed()
			return nil
		}
		return d.WhenQuiet(func() error {
			defer im.closed()
			return im.open.close()
		})
	})
}
