package core

import (
	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// The kinds of failure in core, memory and ipc, for errors.Is. An error that came
// from the driver also matches its [bindings.Result].
var (
	// ErrNoDriver means that the NVIDIA driver is not installed.
	ErrNoDriver error = bindings.ErrNoDriver
	// ErrNoDevice means that a device does not exist, or is hidden from this process.
	ErrNoDevice = errs.ErrNoDevice
	// ErrInvalid means that an argument was refused. Nothing has changed.
	ErrInvalid = errs.ErrInvalid
	// ErrClosed means that an object was used after its Close.
	ErrClosed = errs.ErrClosed
	// ErrUnsupported means that the device, the driver or the machine lacks a feature.
	// It also matches [errors.ErrUnsupported].
	ErrUnsupported = errs.ErrUnsupported
	// ErrOutOfMemory means that an allocation did not fit.
	ErrOutOfMemory = errs.ErrOutOfMemory
	// ErrWrongDevice means that objects of different devices were used together.
	ErrWrongDevice = errs.ErrWrongDevice
	// ErrCapturing means that a graph cannot record the operation. The capture goes on.
	ErrCapturing = errs.ErrCapturing
	// ErrContextLost means that a kernel has faulted. The driver refuses all further
	// work on that device until the process restarts. Close still returns.
	ErrContextLost = errs.ErrContextLost
)

// SetWarningHandler sets the function that learns of failures with no caller to
// return to, such as that of a free in the background. It may be called from
// several goroutines at once. By default, and with nil, such failures are dropped.
func SetWarningHandler(handler func(error)) { errs.SetWarningHandler(handler) }
