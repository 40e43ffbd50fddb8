package ipc

import (
	"slices"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/share"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/vmm"
	"github.com/cugo/cugo/internal/wire"
)

// ChunkLayout is where a buffer of virtual memory lies in its chunks.
type ChunkLayout struct {
	Device core.UUID // the exporter's; if zero, the import finds it out
	Sizes  []int     // of the chunks, in address order
	Offset int       // of the buffer in the first chunk
	Size   int       // of the buffer
}

func layoutOf(d *wire.Descriptor) ChunkLayout {
	return ChunkLayout{d.Device, slices.Clone(d.Sizes), d.Offset, d.Size}
}

func (l ChunkLayout) describe(kind wire.Kind, fds []int, handles [][64]byte) (wire.Descriptor, error) {
	return share.Checked(wire.Descriptor{Kind: kind, Device: l.Device, Sizes: slices.Clone(l.Sizes), Offset: l.Offset, Size: l.Size, FDs: fds, Handles: handles})
}

// ImportOptions are the choices for importing virtual memory. Access comes from them alone.
type ImportOptions struct {
	// Device, if set, is where device memory must be, or which device gets access to host memory. By
	// default that is the exporter's device.
	Device *core.Device
	// Peers are other devices that get access.
	Peers []*core.Device
	// ReadOnly maps the memory so that a kernel that writes to it faults.
	ReadOnly bool
	// AddressHint asks for the first chunk's address, which the driver may ignore. It is a multiple of 2 MiB.
	// For an address that is certain, see [memory.Reservation].
	AddressHint bindings.DevicePtr
}

func exportVirtual(b *memory.Buffer, kind wire.Kind) (wire.Descriptor, error) {
	return export(b, func(root *gpu.Alloc, offset, size int) (wire.Descriptor, error) {
		return share.DescribeVirtual(kind, root, offset, size)
	})
}

func (opts ImportOptions) open(d wire.Descriptor) (*memory.Buffer, error) {
	a, err := share.ImportVirtual(d, vmm.ImportOptions{Device: (*gpu.Device)(opts.Device), Peers: retype[gpu.Device](opts.Peers), ReadOnly: opts.ReadOnly, Hint: opts.AddressHint})
	return opened(a, d.Offset, d.Size, err)
}

// FDDescriptor is virtual memory as one file descriptor for each chunk. It keeps the memory alive, even
// after the exporter has died.
type FDDescriptor struct{ owner owner }

func newFDDescriptor(d wire.Descriptor) *FDDescriptor {
	f := &FDDescriptor{owner{d: d}}
	leak.Track(&f.owner, "fd descriptor")
	return f
}

// ExportFD describes a buffer or view of a [memory.Virtual] or a [memory.Arena] with [memory.ShareFD]
// (cuMemExportToShareableHandle), or a wrapped pointer to such memory of other code. Each call opens new
// file descriptors, for the chunks under b alone.
func ExportFD(b *memory.Buffer) (*FDDescriptor, error) {
	d, err := exportVirtual(b, wire.KindFD)
	if err != nil {
		return nil, err
	}
	return newFDDescriptor(d), nil
}

// NewFDDescriptor rebuilds a descriptor from its parts. It duplicates fds, which stay the caller's.
func NewFDDescriptor(fds []int, layout ChunkLayout) (*FDDescriptor, error) {
	d, err := layout.describe(wire.KindFD, fds, nil)
	if err == nil {
		d.FDs, err = sys.DupAll(fds)
	}
	if err != nil {
		return nil, err
	}
	return newFDDescriptor(d), nil
}

func (f *FDDescriptor) encode() (wire.Descriptor, error) { return gpu.OrZero(f).owner.duplicate() }

// FDs returns the file descriptors, which stay the descriptor's, or nil after Close.
func (f *FDDescriptor) FDs() []int { return gpu.OrZero(f).owner.fds() }

// Layout returns the descriptor's other parts.
func (f *FDDescriptor) Layout() ChunkLayout { return layoutOf(&gpu.OrZero(f).owner.d) }

// Import maps the memory at a new address (cuMemImportFromShareableHandle). The buffer needs neither the
// descriptor nor the exporter afterwards. It orders no work.
func (f *FDDescriptor) Import(opts ImportOptions) (b *memory.Buffer, err error) {
	err = gpu.OrZero(f).owner.use(func(d wire.Descriptor) error {
		b, err = opts.open(d)
		return err
	})
	return b, err
}

// MarshalBinary refuses: a file descriptor means nothing as bytes.
func (f *FDDescriptor) MarshalBinary() ([]byte, error) { return refuseMarshal() }

// MarshalJSON refuses: a file descriptor means nothing as text.
func (f *FDDescriptor) MarshalJSON() ([]byte, error) { return refuseMarshal() }

// Close closes the file descriptors. Imports stay valid.
func (f *FDDescriptor) Close() error {
	gpu.OrZero(f).owner.close()
	return nil
}
