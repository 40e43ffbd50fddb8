package core

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/compiler"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// Module is GPU code loaded on one device.
type Module gpu.Module

func (m *Module) impl() *gpu.Module { return (*gpu.Module)(m) }

// BuildError is a failure to compile or load code, with what the compiler said.
type BuildError struct {
	Log string // the compiler's messages
	Err error  // the failure itself
}

// Error gives the failure and then the log.
func (e *BuildError) Error() string { return strings.TrimSpace(fmt.Sprint(e.Err, "\n", e.Log)) }

// Unwrap returns Err.
func (e *BuildError) Unwrap() error { return e.Err }

// jitLogSize is the room for the driver's messages about a module.
const jitLogSize = 64 << 10

// LoadModule loads PTX, a cubin or a fatbin (cuModuleLoadDataEx). A relocatable cubin is linked by itself first.
// If the driver refuses the image, the error is a [BuildError].
//
// The driver waits for all queued work on the device before it loads code, and holds up
// other threads meanwhile, so load modules when the program starts. While a stream waits for another
// process, LoadModule waits before it calls the driver.
func (d *Device) LoadModule(image []byte) (*Module, error) {
	dev := d.impl()
	if err := dev.Check(); err != nil {
		return nil, err
	}
	image, err := prepareImage(image)
	if err != nil {
		return nil, err
	}
	log := make([]byte, jitLogSize)
	var pinner runtime.Pinner
	pinner.Pin(&log[0])
	defer pinner.Unpin()
	var handle bindings.Module
	err = gpu.WithoutPeerWaits(func() (err error) {
		whole, err := linked(dev, image)
		if err != nil {
			return err
		}
		handle, err = dev.Driver().ModuleLoadDataEx(unsafe.Pointer(&whole[0]),
			[]bindings.JITOption{bindings.JITErrorLogBuffer, bindings.JITErrorLogBufferSizeBytes},
			[]uintptr{uintptr(unsafe.Pointer(&log[0])), jitLogSize})
		return err
	})
	if err != nil {
		text, _, _ := bytes.Cut(log, []byte{0})
		return nil, &BuildError{string(text), d.explainLoad(dev.Wrap("load a module", err), image, string(text))}
	}
	return (*Module)(dev.AdoptModule(handle, compiler.ReadSymbols(image))), nil
}

func (d *Device) explainLoad(err error, image []byte, log string) error {
	if errors.Is(err, bindings.ErrUnsupportedPTXVersion) {
		return errs.Hint(err, "the PTX is from a toolkit newer than the driver: build a cubin, or upgrade the driver")
	}
	architecture, unknown := d.architecture()
	if unknown != nil {
		return err
	}
	if suits, _ := compiler.RunsOn(image, architecture); errors.Is(err, bindings.ErrNoBinaryForGPU) || errors.Is(err, bindings.ErrInvalidPTX) && !suits {
		return errs.Hint(err, "the module was not built for this device's architecture: compile it with -arch=sm_%d", architecture)
	}
	if remedy := compiler.Remedy(log); remedy != "" {
		return errs.Hint(err, "%s", remedy)
	}
	return err
}

// LoadModuleFile is [Device.LoadModule] for the contents of a file.
func (d *Device) LoadModuleFile(path string) (*Module, error) {
	if err := d.impl().Check(); err != nil {
		return nil, err
	}
	image, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cugo: load a module: %w", err)
	}
	m, err := d.LoadModule(image)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Device returns the module's device.
func (m *Module) Device() *Device { return (*Device)(gpu.OrZero(m.impl()).Life().Device()) }

// Handle returns the CUmodule, or 0 after Close.
func (m *Module) Handle() bindings.Module {
	if m == nil || m.impl().IsClosed() {
		return 0
	}
	return m.impl().Handle()
}

// Close ends the use of the module and its kernels. The code is unloaded once queued
// launches have run, and graphs and buffers that use it are closed.
func (m *Module) Close() error { return m.impl().Close() }
