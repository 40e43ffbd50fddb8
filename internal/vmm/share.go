package vmm

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// Layout is where a buffer lies in its chunks. A shared handle does not tell its size.
type Layout struct {
	Device gpu.UUID // zero if unknown
	Sizes  []int
	Offset int
	Size   int
}

// HandleType is how the mapping's chunks can be shared, or were.
func (m *Mapping) HandleType() bindings.MemAllocationHandleType {
	if m.owner == nil {
		return m.cameBy
	}
	return m.owner.prop.RequestedHandleTypes
}

func notSharedBy(want bindings.MemAllocationHandleType) error {
	option := "memory.ShareFD"
	if want == bindings.MemHandleTypeFabric {
		option = "memory.ShareFabric"
	}
	return errs.Invalid("the buffer cannot be shared that way; allocate it from memory.NewVirtual with Sharing set to %s "+
		"(cuMemCreate with that handle type, in other code)", option)
}

// covering returns references to the chunks under size bytes at offset start, and where that is in the first.
func (m *Mapping) covering(start, size int) (chunks []*chunk, offset int) {
	at := 0
	for _, c := range m.chunks() {
		if size > 0 && at < start+size && at+c.size > start {
			if chunks == nil {
				offset = start - at
			}
			c.refs.Add(1)
			chunks = append(chunks, c)
		}
		at += c.size
	}
	return chunks, offset
}

// exportChunks calls export for each chunk under size bytes at ptr of the root record a.
func exportChunks(a *gpu.Alloc, ptr bindings.DevicePtr, size int, want bindings.MemAllocationHandleType, export func(op string, c *chunk) error) (layout Layout, err error) {
	d := a.Device()
	layout = Layout{Device: d.UUID(), Size: size}
	var chunks []*chunk
	m, mapped := a.Backing().(*Mapping)
	switch _, foreign := a.Backing().(mem.Foreign); {
	case a.Traits()&gpu.Imported != 0:
		err = mem.ErrReexport()
	case foreign:
		chunks, layout.Offset, err = foreignChunks(d, ptr, size, want)
	case mapped && m.HandleType() == want:
		chunks, layout.Offset = m.covering(int(ptr-a.Ptr()), size)
	default:
		err = notSharedBy(want)
	}
	if err == nil && len(chunks) > wire.MaxFDs {
		err = errs.Invalid("the buffer has more than the %d chunks that can be shared", wire.MaxFDs)
	}
	for i := 0; err == nil && i < len(chunks); i++ {
		layout.Sizes = append(layout.Sizes, chunks[i].size)
		err = export(fmt.Sprintf("export chunk %d of %d", i+1, len(chunks)), chunks[i])
	}
	return layout, errors.Join(err, releaseChunks(d, chunks...))
}

// ExportFDs opens an fd for each chunk under size bytes at ptr of the root record a.
func ExportFDs(a *gpu.Alloc, ptr bindings.DevicePtr, size int) (fds []int, layout Layout, err error) {
	const kind = bindings.MemHandleTypePosixFileDescriptor
	d := a.Device()
	layout, err = exportChunks(a, ptr, size, kind, func(op string, c *chunk) error {
		fd, err := mem.ExportFD(d, op, func(out unsafe.Pointer) error { return d.Driver().MemExportToShareableHandle(out, c.handle, kind, 0) })
		fds = append(fds, fd)
		return err
	})
	if err != nil {
		sys.Close(fds...)
		return nil, Layout{}, err
	}
	return fds, layout, nil
}

// ExportFabric is ExportFDs for fabric handles.
func ExportFabric(a *gpu.Alloc, ptr bindings.DevicePtr, size int) (handles [][64]byte, layout Layout, err error) {
	const kind = bindings.MemHandleTypeFabric
	d := a.Device()
	layout, err = exportChunks(a, ptr, size, kind, func(op string, c *chunk) error {
		handles = append(handles, [64]byte{}) // zeroed: the driver skips the padding
		err := d.Driver().MemExportToShareableHandle(unsafe.Pointer(&handles[len(handles)-1]), c.handle, kind, 0)
		return explainFabric(bindings.MemAllocationProp{RequestedHandleTypes: kind}, d.Wrap(op, err))
	})
	if err != nil {
		return nil, Layout{}, err
	}
	return handles, layout, nil
}

// ImportOptions say who gets access to imported virtual memory.
type ImportOptions struct {
	Device   *gpu.Device // where device memory must be, or which device host memory is for
	Fallback *gpu.Device // the device for host memory whose exporter's is hidden
	Peers    []*gpu.Device
	ReadOnly bool
	Hint     bindings.DevicePtr
}

// ImportFDs maps every chunk of a layout that adds up. The fds stay the caller's.
func ImportFDs(fds []int, layout Layout, opts ImportOptions) (*gpu.Alloc, error) {
	return importChunks(len(fds), layout, opts, bindings.MemHandleTypePosixFileDescriptor, func(i int) uintptr { return uintptr(fds[i]) },
		"the file descriptor must be that of virtual memory, on a device that this process sees")
}

// ImportFabric is ImportFDs for fabric handles.
func ImportFabric(handles [][64]byte, layout Layout, opts ImportOptions) (*gpu.Alloc, error) {
	handle := new([64]byte)
	var pinner runtime.Pinner
	pinner.Pin(handle)
	defer pinner.Unpin()
	return importChunks(len(handles), layout, opts, bindings.MemHandleTypeFabric,
		func(i int) uintptr { *handle = handles[i]; return uintptr(unsafe.Pointer(handle)) },
		"the fabric handle is stale (its exporter closed the buffer or exited), made up, or from another IMEX channel or none")
}

// importChunks is the one import loop.
func importChunks(n int, layout Layout, opts ImportOptions, kind bindings.MemAllocationHandleType, shared func(int) uintptr, why string) (a *gpu.Alloc, err error) {
	if err := checkHint(opts.Hint, 0); err != nil {
		return nil, err
	}
	d, hidden, err := importingDevice(layout, opts)
	if err != nil {
		return nil, err
	}
	prop := bindings.MemAllocationProp{Type: bindings.MemAllocationTypePinned, Location: mem.DeviceLocation(d.Ordinal())}
	granularity, err := d.Driver().MemGetAllocationGranularity(prop, bindings.MemAllocGranularityMinimum)
	if err != nil {
		return nil, d.Wrap("read the granularity of virtual memory", err)
	}
	total := 0
	for i, size := range layout.Sizes {
		if total += size; uint64(size)%granularity != 0 {
			return nil, errs.Invalid("chunk %d of %d has size %d, which is not a multiple of %d", i+1, n, size, granularity)
		}
	}
	var chunks []*chunk
	defer func() {
		// A segment has its own references, so only after a failure are these the last.
		if failed := releaseChunks(d, chunks...); failed != nil {
			err = errors.Join(err, failed)
		}
	}()
	location := prop.Location
	for i, size := range layout.Sizes {
		handle, err := d.Driver().MemImportFromShareableHandle(shared(i), kind)
		if err == nil {
			chunks = append(chunks, newChunk(handle, size, nil))
			prop, err = d.Driver().MemGetAllocationPropertiesFromHandle(handle)
		}
		if errors.Is(err, bindings.ErrInvalidDevice) {
			return nil, errors.Join(errs.Hint(d.Wrap(fmt.Sprintf("import chunk %d of %d", i+1, n), err), "%s", explainDevices(layout.Device)), hidden)
		}
		if err != nil {
			return nil, errors.Join(mem.ImportFailed(d, fmt.Sprintf("import chunk %d of %d", i+1, n), err, why), hidden)
		}
		if i == 0 {
			location = prop.Location
		} else if prop.Location != location {
			return nil, errs.Errorf(errs.ErrWrongDevice, "chunk %d of %d is in %s, and the first in %s", i+1, n, describe(prop.Location), describe(location))
		}
	}
	if at := mem.DeviceLocation(d.Ordinal()); !mem.OnHost(location) && location != at {
		if opts.Device != nil || layout.Device != (gpu.UUID{}) {
			return nil, errors.Join(errs.Errorf(errs.ErrWrongDevice, "the memory is in %s, not in %s; import it there, and name other devices as peers", describe(location), describe(at)), hidden)
		}
		owner, err := gpu.Open(int(location.ID))
		if err != nil {
			return nil, err
		}
		d = owner
	} else if !mem.OnHost(location) && hidden != nil && kind != bindings.MemHandleTypeFabric {
		return nil, hidden // only a fabric handle reaches a device that is not visible
	}
	return mapImported(d, &Mapping{cameBy: kind}, chunks, total, location, opts)
}

// importingDevice picks the device to import on. hidden says that the owner is not visible.
func importingDevice(layout Layout, opts ImportOptions) (d *gpu.Device, hidden, err error) {
	if layout.Device != (gpu.UUID{}) {
		if d, err = gpu.OpenUUID(layout.Device); errors.Is(err, errs.ErrNoDevice) {
			hidden = err
		} else if err != nil {
			return nil, nil, err
		}
	}
	switch {
	case opts.Device != nil:
		d = opts.Device
	case d == nil && opts.Fallback != nil:
		d = opts.Fallback
	case d == nil:
		if d, err = gpu.Open(0); err != nil {
			return nil, nil, err
		}
	}
	return d, hidden, d.Check()
}

// explainDevices is for memory that none of this process's devices can reach.
func explainDevices(exporter gpu.UUID) string {
	where := "a GPU that the descriptor does not name"
	if exporter != (gpu.UUID{}) {
		where = exporter.String()
	}
	var visible []string
	count, _ := gpu.Count() // the list is only a courtesy
	for ordinal := range count {
		if id, err := gpu.UUIDOf(ordinal); err == nil {
			visible = append(visible, id.String())
		}
	}
	return fmt.Sprintf("the memory is on %s, and this process sees %s; make the exporter's GPU visible here too", where, strings.Join(visible, ", "))
}

func describe(location bindings.MemLocation) string {
	if mem.OnHost(location) {
		return fmt.Sprintf("host memory of NUMA node %d", location.ID)
	}
	if id, err := gpu.UUIDOf(int(location.ID)); err == nil {
		return fmt.Sprintf("device %d (%v)", location.ID, id)
	}
	return "a device that this process does not see"
}

func mapImported(d *gpu.Device, m *Mapping, chunks []*chunk, total int, location bindings.MemLocation, opts ImportOptions) (*gpu.Alloc, error) {
	flags := bindings.MemAccessFlagsProtReadWrite
	if opts.ReadOnly {
		flags = bindings.MemAccessFlagsProtRead
	}
	access, err := Grants(d, location, flags, opts.Peers, flags)
	if err != nil {
		return nil, err
	}
	if total > 0 {
		for _, c := range chunks {
			c.access.Store(&access)
		}
		s, err := reserve(d, total, 0, opts.Hint)
		if err != nil {
			return nil, err
		}
		if err := s.fill(d, chunks); errors.Is(err, bindings.ErrNotSupported) {
			return nil, errs.As(errs.ErrInvalid, errs.Hint(err, "the descriptor's size for it is probably not the chunk's"))
		} else if err != nil {
			return nil, err
		}
		m.segments = []*segment{s}
	}
	return m.record(d, location, gpu.Imported, nil), nil
}
