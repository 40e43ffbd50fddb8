package share

import (
	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/legacy"
	"github.com/cugo/cugo/internal/pool"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/vmm"
	"github.com/cugo/cugo/internal/wire"
)

// Checked returns d, unless its numbers do not add up.
func Checked(d wire.Descriptor) (wire.Descriptor, error) {
	if err := d.Check(); err != nil {
		return wire.Descriptor{}, BadDescriptor(d.Kind, err)
	}
	return d, nil
}

// BadDescriptor is the error for a descriptor that a user gave.
func BadDescriptor(kind wire.Kind, err error) error {
	return errs.Invalid("bad %v descriptor: %w", kind, err)
}

// Describe exports all of a root record, by whichever transport it has. The caller owns the fds.
func Describe(root *gpu.Alloc) (wire.Descriptor, error) {
	via, err := TransportOf(root)
	switch via {
	case ViaPool:
		return DescribePoolBuffer(root, 0, root.Size())
	case ViaFD:
		return DescribeVirtual(wire.KindFD, root, 0, root.Size())
	case ViaFabric:
		return DescribeVirtual(wire.KindFabric, root, 0, root.Size())
	case ViaLegacy:
		return DescribeLegacy(root, 0, root.Size())
	}
	return wire.Descriptor{}, err
}

// DescribePool duplicates the fd of a pool.
func DescribePool(fd int, origin pool.Origin) (wire.Descriptor, error) {
	d, err := Checked(wire.Descriptor{Kind: wire.KindPool, Device: origin.Device, Pool: origin.ID, Host: origin.Host, Node: origin.Node})
	if err == nil {
		d.FDs, err = sys.DupAll([]int{fd})
	}
	return d, err
}

// DescribePoolBuffer exports size bytes at offset of a pool's allocation.
func DescribePoolBuffer(root *gpu.Alloc, offset, size int) (wire.Descriptor, error) {
	d := wire.Descriptor{Kind: wire.KindPoolBuffer, Offset: offset, Size: size}
	switch backing := root.Backing().(type) {
	case *pool.Pool:
		data, err := backing.ExportPointer(root)
		if err != nil {
			return wire.Descriptor{}, err
		}
		d.Pool, d.Handle = backing.ID(), data
	case *pool.ImportedPointer:
		d.Pool, d.Handle = backing.Pool().SharedOrigin().ID, backing.Data()
	default:
		if _, empty := backing.(gpu.Nothing); !empty || root.Traits()&gpu.Imported == 0 { // an empty import has no pool
			return wire.Descriptor{}, errs.Invalid("the buffer is not from a pool; allocate it from memory.NewPool with the option Shareable")
		}
	}
	return d, nil
}

// DescribeVirtual exports the chunks under size bytes at offset. The caller owns the fds.
func DescribeVirtual(kind wire.Kind, root *gpu.Alloc, offset, size int) (d wire.Descriptor, err error) {
	var layout vmm.Layout
	if ptr := root.Ptr() + bindings.DevicePtr(offset); kind == wire.KindFD {
		d.FDs, layout, err = vmm.ExportFDs(root, ptr, size)
	} else {
		d.Handles, layout, err = vmm.ExportFabric(root, ptr, size)
	}
	d.Kind, d.Device, d.Sizes, d.Offset, d.Size = kind, layout.Device, layout.Sizes, layout.Offset, layout.Size
	return d, err
}

// DescribeLegacy exports size bytes at offset of plain memory.
func DescribeLegacy(root *gpu.Alloc, offset, size int) (wire.Descriptor, error) {
	h, err := legacy.Export(root)
	if err != nil {
		return wire.Descriptor{}, err
	}
	return wire.Descriptor{Kind: wire.KindLegacy, Device: root.Device().UUID(), Handle: h.Handle, Offset: h.Offset + offset, Size: size}, nil
}
