// Package share turns any kind of memory into a wire descriptor, and a descriptor into memory.
package share

import (
	"errors"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/legacy"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/pool"
	"github.com/cugo/cugo/internal/vmm"
)

// Transport is the way in which memory crosses between processes.
type Transport string

// The transports. Package ipc documents them.
const (
	ViaPool   Transport = "pool"
	ViaFD     Transport = "fd"
	ViaFabric Transport = "fabric"
	ViaLegacy Transport = "legacy"
)

var virtualTransports = map[bindings.MemAllocationHandleType]Transport{
	bindings.MemHandleTypePosixFileDescriptor: ViaFD, bindings.MemHandleTypeFabric: ViaFabric,
}

// TransportOf returns the way in which a root record came, or would be sent.
func TransportOf(root *gpu.Alloc) (Transport, error) {
	switch backing := root.Backing().(type) {
	case *pool.Pool:
		if backing.FD() < 0 {
			return "", pool.NotShareable()
		}
		if err := pool.CheckExport(root); err != nil {
			return "", err
		}
		return ViaPool, nil
	case *pool.ImportedPointer:
		return ViaPool, nil
	case *vmm.Mapping:
		if via, ok := virtualTransports[backing.HandleType()]; ok {
			return via, nil
		}
		return "", errs.Invalid("the virtual memory is not shareable; allocate it with a Sharing other than memory.ShareNone")
	case *vmm.Reservation:
		return "", backing.Unshareable()
	case legacy.Imported:
		return ViaLegacy, nil
	case mem.Foreign:
		if root.Traits()&(gpu.Host|gpu.Managed) == 0 {
			return foreignTransport(root)
		}
	case mem.Plain, gpu.Nothing: // the last is an empty buffer
		if root.Traits()&gpu.Imported != 0 {
			return ViaPool, nil
		}
		if root.Traits()&(gpu.Host|gpu.Managed) == 0 {
			return ViaLegacy, nil
		}
	}
	if root.Traits()&gpu.Host != 0 {
		return "", errs.Invalid("this host memory cannot be shared; allocate from memory.NewArena on the host, or memory.NewPinnedPool with the option Shareable")
	}
	return "", errs.Invalid("graph memory, managed memory and module variables cannot be shared; copy to a buffer of memory.NewArena, memory.NewPool with the option Shareable, memory.NewVirtual or memory.Plain")
}

// foreignTransport asks the driver what a wrapped pointer is.
func foreignTransport(root *gpu.Alloc) (Transport, error) {
	_, err := legacy.Export(root)
	if err == nil {
		return ViaLegacy, nil
	} else if !errors.Is(err, bindings.ErrInvalidValue) {
		return "", err
	}
	kind, failed := vmm.ForeignHandleType(root)
	if failed != nil {
		return "", failed
	}
	if via, ok := virtualTransports[kind]; ok {
		return via, nil
	}
	return "", errs.Hint(err, "wrapped virtual memory can be shared too, if cuMemCreate was given a handle type")
}

// ErrForwarded is the error for sending a buffer that is another process's.
func ErrForwarded(traits gpu.Traits) error {
	if traits&gpu.Leased == 0 {
		return errs.Invalid("an imported buffer cannot be sent, because the driver exports only a process's own memory; " +
			"forward the descriptor that it came from, in Outgoing.Descriptors, or copy it to a buffer of your own")
	}
	return errs.Invalid("a received buffer cannot be passed on, because its lease would end with this process; copy it to a buffer of your own, or have its owner send it")
}

// ProbeTransport is TransportOf that also asks for a legacy handle, which not every platform has.
func ProbeTransport(root *gpu.Alloc) (Transport, error) {
	via, err := TransportOf(root)
	if via == ViaLegacy && root.Traits()&gpu.Imported == 0 {
		if _, err := legacy.Export(root); err != nil {
			return "", err
		}
	}
	return via, err
}
