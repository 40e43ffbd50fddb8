package mem

import (
	"errors"
	"sync"

	"github.com/cugo/cugo/bindings"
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
		return LegacyHandle{}, gpu.Invalid("the buffer has no legacy IPC handle; %s", remedy)
	}
	return gpu.Exported(a, func() (LegacyHandle, error) {
		d := a.Device()
		handle, err := d.Driver().IPCGetMemHandle(a.Ptr())
		if errors.Is(err, bindings.ErrInvalidValue) {
			return LegacyHandle{}, gpu.Errorf(gpu.ErrInvalid, "the wrapped pointer has no legacy IPC handle (%w), so it is pool or virtual memory; %s", err, remedy)
		}
		if err != nil {
			return LegacyHandle{}, d.Wrap("export a legacy handle", err)
		}
		base, size, err := d.Driver().MemGetAddressRange(a.Ptr())
		if err != nil {
			return LegacyHandle{}, d.Wrap("read an allocation's size", err)
		}
		if int(a.Ptr()-base)+a.Size() > int(size) {
			return LegacyHandle{}, gpu.Invalid("the wrapped range spans several allocations, and a legacy handle names one")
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

// LegacyImport is an opened handle. The driver counts the opens of a handle in a context,
// so each import has its own.
type LegacyImport struct {
	base   bindings.DevicePtr // zero for an empty buffer, or a handle of our own
	closed func()
}

// ImportLegacy opens a handle, and offers size bytes at its offset. closed
// is called once the import has been closed in the driver, or has failed.
func ImportLegacy(d *gpu.Device, h LegacyHandle, size int, closed func()) (*gpu.Alloc, error) {
	a := new(gpu.Alloc)
	var have int
	var err error
	if h == (LegacyHandle{}) && size == 0 {
		a.Init(d, 0, 0, gpu.Imported, LegacyImport{closed: closed}, nil)
	} else if own := ownLegacy(h.Handle); own != nil {
		have = own.size
		a.Init(d, own.base+bindings.DevicePtr(h.Offset), size, gpu.Imported, LegacyImport{closed: closed}, nil)
	} else {
		base, failed := d.Driver().IPCOpenMemHandle(h.Handle, uint32(bindings.IPCMemLazyEnablePeerAccess))
		if failed != nil {
			closed()
			return nil, ImportFailed(d, "open a legacy handle", failed, "the handle is damaged, or its exporter has freed the memory or exited")
		}
		a.Init(d, base+bindings.DevicePtr(h.Offset), size, gpu.Imported, LegacyImport{base, closed}, nil)
		have, err = bytesFrom(d, base)
	}
	if err == nil && h.Offset+size > have {
		err = gpu.Invalid("the descriptor claims %d bytes at offset %d of an allocation that has %d", size, h.Offset, have)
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
		if im.base == 0 {
			im.closed()
			return nil
		}
		return d.WhenQuiet(func() error {
			defer im.closed()
			return d.Cleanup("close a legacy handle", func() error { return d.Driver().IPCCloseMemHandle(im.base) })
		})
	})
}
