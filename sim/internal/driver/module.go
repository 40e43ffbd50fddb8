package driver

import (
	"errors"
	"fmt"
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/compiler/mangled"
	"github.com/cugo/cugo/sim/internal/entry"
	"github.com/cugo/cugo/sim/internal/exec"
	"github.com/cugo/cugo/sim/internal/image"
	"github.com/cugo/cugo/sim/internal/ptx"
	"github.com/cugo/cugo/sim/internal/space"
)

type module struct {
	ctx       *context
	version   int
	code      *ptx.Code // nil for a cubin
	functions map[string]*function
	variables map[string]*region
	unloaded  bool
}

type function struct {
	ptx.Kernel
	title, key string // its name in the source, and the mangled.Key of that; set by its first launch
	handle     cu.Function
	module     *module
	program    *exec.Program
	refusal    error // why there is none
	maxDynamic int
	hints      map[cu.FunctionAttribute]int32 // settable attributes that are only stored
}

// goFunction returns the Go function that stands in for a kernel, or nil. One for its symbol comes before one for
// its name, which overloads share.
func (d *Driver) goFunction(f *function) func(*Run) {
	if f.title == "" {
		f.title = mangled.Name(f.Name)
		f.key = mangled.Key(f.title)
	}
	if body := d.Kernel(f.Name); body != nil || f.key == f.Name {
		return body
	}
	return d.Kernel(f.key)
}

func (f *function) device() *device { return f.module.ctx.device }

// newestPTX returns the latest instruction set that a driver compiles.
func newestPTX(driver int) int {
	switch {
	case driver >= 13000:
		return 90 + driver%1000/10
	case driver >= 12080:
		return 87 + (driver-12080)/10
	case driver >= 12050:
		return 85
	}
	return 84
}

// compile reads an image. On failure it also returns the text for the error log.
func (d *Driver) compile(p unsafe.Pointer, architecture int) (*ptx.Module, cu.Result, string) {
	m, err := image.Read(p, architecture)
	var syntax *ptx.Error
	switch {
	case errors.As(err, &syntax):
		return nil, cu.ErrInvalidPTX, "ptxas application ptx input, " + err.Error()
	case errors.Is(err, image.ErrArchitecture):
		return nil, cu.ErrNoBinaryForGPU, err.Error()
	case err != nil:
		return nil, cu.ErrInvalidImage, err.Error()
	case m.Version > newestPTX(d.Version):
		return nil, cu.ErrUnsupportedPTXVersion, fmt.Sprintf("unsupported .version %d.%d", m.Version/10, m.Version%10)
	case m.Target > architecture || m.Specific && m.Target != architecture:
		return nil, cu.ErrInvalidPTX, fmt.Sprintf(".target sm_%d does not run on sm_%d", m.Target, architecture)
	}
	return m, cu.Success, ""
}

// writeLog fills the log that a pair of JIT options describes.
func writeLog(options []cu.JITOption, values []uintptr, buffer, size cu.JITOption, text string) {
	var addr uintptr
	var length *uintptr
	for i, option := range options {
		switch option {
		case buffer:
			addr = values[i]
		case size:
			length = &values[i]
		}
	}
	if addr != 0 && length != nil && uint32(*length) > 0 {
		*length = uintptr(putString((*byte)(space.Pointer(uint64(addr))), int(uint32(*length)), text))
	}
}

func (c call) moduleLoadData(out *cu.Module, data unsafe.Pointer) {
	c.moduleLoadDataEx(out, data, 0, nil, nil)
}

func (c call) moduleLoadDataEx(out *cu.Module, data unsafe.Pointer, count uint32, options *cu.JITOption, values *uintptr) {
	ctx := c.current()
	given(out)
	valid(data != nil && (count == 0 || options != nil && values != nil))
	parsed, status, log := c.compile(data, ctx.device.Architecture)
	keys, slots := unsafe.Slice(options, count), unsafe.Slice(values, count)
	writeLog(keys, slots, cu.JITInfoLogBuffer, cu.JITInfoLogBufferSizeBytes, "")
	writeLog(keys, slots, cu.JITErrorLogBuffer, cu.JITErrorLogBufferSizeBytes, log)
	need(status == cu.Success, status)
	ctx.stall()

	m := &module{ctx: ctx, version: parsed.Target, code: parsed.Code, functions: map[string]*function{}, variables: map[string]*region{}}
	h := c.add(m)
	undoing(func() { c.unload(h, m) }, func() { c.loadVariables(m, parsed.Variables) })
	for _, k := range parsed.Kernels {
		f := &function{Kernel: k, module: m, maxDynamic: defaultShared - k.Shared}
		f.hints = map[cu.FunctionAttribute]int32{cu.FuncAttributePreferredSharedMemoryCarveout: -1}
		f.handle, m.functions[k.Name] = cu.Function(c.add(f)), f
	}
	*out = cu.Module(h)
}

func (d *Driver) loadVariables(m *module, variables []ptx.Variable) {
	for _, v := range variables {
		dev := m.ctx.device
		if v.Managed {
			dev = nil
		}
		r := d.newRegion(variable, nil, dev, uint64(max(v.Size, 1)))
		copy(r.store.data, v.Init)
		m.variables[v.Name], r.constant = r, v.Constant
	}
	for _, v := range variables {
		for _, p := range v.Pointers {
			if addr, ok := m.address(p.Name); ok {
				p.Put(m.variables[v.Name].store.data, addr)
			}
		}
	}
}

// address returns that of a variable or of a device function.
func (m *module) address(name string) (uint64, bool) {
	if v := m.variables[name]; v != nil {
		return v.start, true
	}
	if m.code != nil {
		if s := m.code.Symbol(name); s != nil && s.Space == ptx.Routine {
			return exec.FunctionAddress(s), true
		}
	}
	return 0, false
}

func (d *Driver) module(h cu.Module) *module {
	m := lookup[*module](d, h, cu.ErrInvalidHandle)
	m.ctx.device.healthy()
	return m
}

func (c call) moduleUnload(h cu.Module) {
	c.current()
	c.module(h).ctx.drain()
	c.unload(uintptr(h), c.module(h))
}

func (d *Driver) unload(h uintptr, m *module) {
	for _, f := range m.functions {
		delete(d.objects, uintptr(f.handle))
	}
	for _, r := range m.variables {
		d.free(r)
	}
	m.unloaded = true
	delete(d.objects, h)
}

func (c call) moduleGetFunction(out *cu.Function, h cu.Module, name *byte) {
	f := c.module(h).functions[entry.GoString(given(name))]
	need(f != nil, cu.ErrNotFound)
	*given(out) = f.handle
}

func (c call) moduleGetGlobal(out *cu.DevicePtr, size *uint64, h cu.Module, name *byte) {
	c.current()
	r := c.module(h).variables[entry.GoString(given(name))]
	need(r != nil, cu.ErrNotFound)
	valid(out != nil || size != nil)
	optional(out, cu.DevicePtr(r.start))
	optional(size, r.size)
}

func (d *Driver) function(h cu.Function) *function {
	f := lookup[*function](d, h, cu.ErrInvalidHandle)
	f.module.ctx.device.healthy()
	return f
}

func (c call) funcLoad(h cu.Function) { c.function(h) }

func (c call) funcGetName(out **byte, h cu.Function) { *given(out) = entry.CString(c.function(h).Name) }

func (c call) funcGetParamInfo(h cu.Function, index uint64, offset, size *uint64) {
	f := c.function(h)
	valid(index < uint64(len(f.Params)))
	*given(offset) = uint64(f.Params[index].Offset)
	optional(size, uint64(f.Params[index].Size))
}

func (f *function) maxThreads() int {
	if n := max(f.MaxThreads, volume(f.Block)); n > 0 {
		return min(n, maxBlockThreads)
	}
	return maxBlockThreads
}

// registers is what every kernel is said to use: the most that never limits a launch.
const registers = 32

func (c call) funcGetAttribute(out *int32, attribute cu.FunctionAttribute, h cu.Function) {
	f := c.function(h)
	given(out)
	valid(attribute >= 0 && attribute <= cu.FuncAttributeClusterSchedulingPolicyPreference)
	switch attribute {
	case cu.FuncAttributeMaxThreadsPerBlock:
		*out = int32(f.maxThreads())
	case cu.FuncAttributeSharedSizeBytes:
		*out = int32(f.Shared)
	case cu.FuncAttributeNumRegs:
		*out = registers
	case cu.FuncAttributePTXVersion:
		*out = int32(f.module.version)
	case cu.FuncAttributeBinaryVersion:
		*out = int32(f.device().Architecture)
	case cu.FuncAttributeMaxDynamicSharedSizeBytes:
		*out = int32(f.maxDynamic)
	case cu.FuncAttributeRequiredClusterWidth, cu.FuncAttributeRequiredClusterHeight, cu.FuncAttributeRequiredClusterDepth:
		*out = int32(f.Cluster[attribute-cu.FuncAttributeRequiredClusterWidth])
	default:
		*out = f.hints[attribute]
	}
}

func (c call) funcSetAttribute(h cu.Function, attribute cu.FunctionAttribute, value int32) {
	f := c.function(h)
	switch attribute {
	case cu.FuncAttributeMaxDynamicSharedSizeBytes:
		valid(value >= 0 && int(value) <= f.device().limits.shared-f.Shared)
		f.maxDynamic = int(value)
	case cu.FuncAttributeRequiredClusterWidth, cu.FuncAttributeRequiredClusterHeight, cu.FuncAttributeRequiredClusterDepth:
		valid(value >= 0)
		f.Cluster[attribute-cu.FuncAttributeRequiredClusterWidth] = int(value)
	case cu.FuncAttributePreferredSharedMemoryCarveout, cu.FuncAttributeNonPortableClusterSizeAllowed,
		cu.FuncAttributeClusterSchedulingPolicyPreference:
		valid(value >= -1 && value <= 100)
		f.hints[attribute] = value
	default:
		refuse(cu.ErrInvalidValue)
	}
}
