package core

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/compiler"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// Kernel is a function of a [Module]. It can be used until its module is closed.
type Kernel struct {
	module  *gpu.Module
	handle  bindings.Function
	name    string
	params  []Param
	blocks  sync.Pool
	entries int // of a stream's queue that a launch takes
	shared  *gpu.SharedLimit

	launched atomic.Bool
	shortcut atomic.Pointer[gpu.Shortcut] // for the types of the first launch's arguments
}

// Kernel finds a kernel by its symbol, which is its name if it is extern "C", or by a C++ name
// such as "fill<float>" that was among the Kernels of [CompileOptions].
func (m *Module) Kernel(name string) (*Kernel, error) { return m.findKernel(name, name) }

// findKernel looks up key, which is a symbol or a compiled C++ name, and calls the kernel name.
func (m *Module) findKernel(name, key string) (*Kernel, error) {
	module := m.impl()
	if err := module.Enter(); err != nil {
		return nil, err
	}
	defer module.Leave()
	for _, text := range []string{name, key} {
		if text == "" || strings.ContainsRune(text, 0) {
			return nil, errs.Invalid("%q is not a kernel's name", text)
		}
	}
	dev := module.Life().Device()
	symbol := cmp.Or(module.Symbols()[compiler.Canonical(key)], key)
	handle, err := dev.Driver().ModuleGetFunction(module.Handle(), symbol)
	if errors.Is(err, bindings.ErrNotFound) {
		return nil, m.noKernel(name, err)
	}
	if err == nil {
		// Left to the first launch, loading could wait for streams that wait for us.
		err = dev.Driver().FuncLoad(handle)
	}
	if err != nil {
		return nil, dev.Wrap("find kernel "+name, err)
	}
	k := &Kernel{module: module, handle: handle, name: name, shared: module.SharedLimit(handle)}
	for parameterBytes := 0; ; {
		_, size, err := dev.Driver().FuncGetParamInfo(handle, uint64(len(k.params)))
		if errors.Is(err, bindings.ErrInvalidValue) {
			k.entries = gpu.LaunchEntries(parameterBytes)
			return k, nil // past the last one
		}
		if err != nil {
			return nil, dev.Wrap("read the parameters of kernel "+name, err)
		}
		k.params, parameterBytes = append(k.params, Param{Size: int(size)}), parameterBytes+int(size)
	}
}

func (m *Module) noKernel(name string, cause error) error {
	err := errs.Invalid("the module has no kernel %q (%w)", name, cause)
	if len(m.impl().Symbols()) > 0 {
		err = errs.Hint(err, "it was compiled with %q", slices.Sorted(maps.Keys(m.impl().Symbols())))
	}
	if strings.ContainsAny(name, "<:") {
		return errs.Hint(err, "list the name in CompileOptions.Kernels")
	}
	return errs.Hint(err, `a C++ kernel needs extern "C" to keep its name, or a place in CompileOptions.Kernels`)
}

// enter keeps the kernel's module loaded until its Leave.
func (k *Kernel) enter() (*gpu.Device, error) {
	if k == nil || k.module == nil {
		return nil, errs.Missing("kernel")
	}
	return k.module.Life().Device(), k.module.Enter()
}

// Name returns the name that was given to [Module.Kernel], or for a generated kernel the name in its source.
func (k *Kernel) Name() string { return gpu.OrZero(k).name }

// Handle returns the CUfunction, or 0 after the module's Close.
func (k *Kernel) Handle() bindings.Function {
	if k == nil || k.module == nil || k.module.IsClosed() {
		return 0
	}
	return k.handle
}

// Attribute reads one of the kernel's properties (cuFuncGetAttribute).
func (k *Kernel) Attribute(attr bindings.FunctionAttribute) (int, error) {
	dev, err := k.enter()
	if err != nil {
		return 0, err
	}
	defer k.module.Leave()
	v, err := dev.Driver().FuncGetAttribute(attr, k.handle)
	return int(v), dev.Wrap("read "+attr.String(), err)
}

// SetAttribute changes one of the kernel's properties (cuFuncSetAttribute).
func (k *Kernel) SetAttribute(attr bindings.FunctionAttribute, value int) error {
	dev, err := k.enter()
	if err != nil {
		return err
	}
	defer k.module.Leave()
	if value != int(int32(value)) {
		return errs.Invalid("%d is out of range for %v", value, attr)
	}
	if err := dev.Driver().FuncSetAttribute(k.handle, attr, int32(value)); err != nil {
		return dev.Wrap("set "+attr.String(), err)
	}
	if attr == bindings.FuncAttributeMaxDynamicSharedSizeBytes {
		k.shared.Allowed.Store(int64(value))
	}
	return nil
}

// allowShared opts in to more dynamic shared memory than the driver's default limit.
func (k *Kernel) allowShared(bytes int) error {
	if bytes < 0 {
		return errs.Invalid("%d is not a size of shared memory", bytes)
	}
	if int64(bytes) <= k.shared.Allowed.Load() {
		return nil
	}
	k.shared.Lock()
	defer k.shared.Unlock()
	limit, err := k.Attribute(bindings.FuncAttributeMaxDynamicSharedSizeBytes)
	if err != nil {
		return err
	}
	if k.shared.Allowed.Store(int64(limit)); bytes <= limit {
		return nil
	}
	err = k.SetAttribute(bindings.FuncAttributeMaxDynamicSharedSizeBytes, bytes)
	if errors.Is(err, bindings.ErrInvalidValue) || bytes > math.MaxInt32 {
		return k.explainShared(bytes)
	}
	return err
}

// Occupancy returns how many blocks of the kernel one multiprocessor can run at once
// (cuOccupancyMaxActiveBlocksPerMultiprocessor).
func (k *Kernel) Occupancy(blockSize, sharedBytes int) (int, error) {
	dev, err := k.enter()
	if err != nil {
		return 0, err
	}
	defer k.module.Leave()
	if blockSize <= 0 || blockSize > maxDim {
		return 0, errs.Invalid("%d is not a block size", blockSize)
	}
	if err := k.allowShared(sharedBytes); err != nil {
		return 0, err
	}
	blocks, err := dev.Driver().OccupancyMaxActiveBlocksPerMultiprocessor(k.handle, int32(blockSize), uint64(sharedBytes))
	return int(blocks), dev.Wrap("work out occupancy", err)
}

// FullOccupancy returns the smallest one-dimensional launch that fills the device
// (cuOccupancyMaxPotentialBlockSize).
func (k *Kernel) FullOccupancy(sharedBytes int) (LaunchConfig, error) {
	dev, err := k.enter()
	if err != nil {
		return LaunchConfig{}, err
	}
	defer k.module.Leave()
	if err := k.allowShared(sharedBytes); err != nil {
		return LaunchConfig{}, err
	}
	grid, block, err := dev.Driver().OccupancyMaxPotentialBlockSize(k.handle, 0, uint64(sharedBytes), 0)
	if err != nil {
		return LaunchConfig{}, dev.Wrap("work out occupancy", err)
	}
	return LaunchConfig{Grid: Dim{X: int(grid)}, Block: Dim{X: int(block)}, SharedBytes: sharedBytes}, nil
}
