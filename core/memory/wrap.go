package memory

import (
	"errors"
	"strings"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
)

// Wrap makes a buffer of size bytes at ptr, which other code allocated for dev. cugo never frees
// that memory. It calls release, unless that is nil, once the buffer is closed and nothing
// uses it; if Wrap fails, it does not.
//
// release may run on another goroutine, where it must not wait for cugo. A [Resource] of one's
// own wraps what it allocates, and calls [Buffer.Use] with the allocating stream.
func Wrap(dev *core.Device, ptr bindings.DevicePtr, size int, release func() error) (*Buffer, error) {
	d := (*gpu.Device)(dev)
	if err := errors.Join(d.Check(), gpu.CheckSize(size)); err != nil {
		return nil, err
	}
	var traits gpu.Traits
	if size > 0 {
		var err error
		if traits, err = inspectRange(d, ptr, size); err != nil {
			return nil, err
		}
	}
	return (*Buffer)(gpu.NewBuffer(d, ptr, size, traits, mem.Foreign{Release: release}, nil)), nil
}

func inspectRange(d *gpu.Device, ptr bindings.DevicePtr, size int) (gpu.Traits, error) {
	first, err := mem.Inspect(d, ptr)
	if err != nil {
		return 0, err
	}
	last, err := mem.Inspect(d, ptr+bindings.DevicePtr(size-1))
	switch {
	case err != nil:
		return 0, err
	case first.Type == 0 || last.Type != first.Type:
		return 0, errs.Invalid("the %d bytes at %#x are not memory that the driver knows", size, uint64(ptr))
	case first.Managed:
		return gpu.Managed, nil
	case first.Type == bindings.MemoryTypeHost && first.HostPtr == uintptr(ptr):
		return gpu.Host, nil
	case first.Type == bindings.MemoryTypeDevice && first.Ordinal != d.Ordinal():
		return 0, errs.Errorf(core.ErrWrongDevice, "the pointer is on device %d, not on device %d", first.Ordinal, d.Ordinal())
	}
	return 0, nil
}

// Global returns a buffer over a __device__ or __constant__ variable of a module
// (cuModuleGetGlobal). It keeps the module loaded until it is closed.
func Global(m *core.Module, name string) (*Buffer, error) {
	module := (*gpu.Module)(m)
	if err := module.Enter(); err != nil {
		return nil, err
	}
	defer module.Leave()
	if name == "" || strings.ContainsRune(name, 0) {
		return nil, errs.Invalid("%q is not a variable's name", name)
	}
	life := module.Life()
	ptr, size, err := life.Device().Driver().ModuleGetGlobal(module.Handle(), name)
	if errors.Is(err, bindings.ErrNotFound) {
		return nil, errs.Errorf(core.ErrInvalid, "the module has no variable %q (%w)", name, err)
	}
	if err != nil {
		return nil, life.Device().Wrap("find variable "+name, err)
	}
	life.Retain()
	return (*Buffer)(gpu.NewBuffer(life.Device(), ptr, int(size), 0, gpu.FreeFunc(life.Release), nil)), nil
}
