package share

import (
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/legacy"
	"github.com/cugo/cugo/internal/pool"
	"github.com/cugo/cugo/internal/vmm"
	"github.com/cugo/cugo/internal/wire"
)

// ImportPool opens a pool. The fd stays the caller's.
func ImportPool(d wire.Descriptor) (*pool.Pool, error) {
	return pool.Import(d.FDs[0], pool.Origin{ID: d.Pool, Device: d.Device, Host: d.Host, Node: d.Node})
}

// ImportVirtual maps every chunk of a descriptor. The fds stay the caller's.
func ImportVirtual(d wire.Descriptor, opts vmm.ImportOptions) (*gpu.Alloc, error) {
	layout := vmm.Layout{Device: d.Device, Sizes: d.Sizes, Offset: d.Offset, Size: d.Size}
	if d.Kind == wire.KindFD {
		return vmm.ImportFDs(d.FDs, layout, opts)
	}
	return vmm.ImportFabric(d.Handles, layout, opts)
}

// ImportLegacy opens a handle. The record starts at the descriptor's offset.
func ImportLegacy(d wire.Descriptor, closing legacy.Closing) (*gpu.Alloc, error) {
	dev, err := gpu.OpenUUID(d.Device)
	if err != nil {
		closing.Closed()
		return nil, err
	}
	return legacy.Import(dev, legacy.Handle{Handle: d.Handle, Offset: d.Offset}, d.Size, closing)
}
