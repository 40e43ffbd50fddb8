package gpu

import (
	"errors"
	"fmt"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// sticky reports whether a status means that the context is unusable for good.
func sticky(status bindings.Result) bool {
	switch status {
	case bindings.ErrIllegalAddress, bindings.ErrLaunchFailed, bindings.ErrLaunchTimeout,
		bindings.ErrAssert, bindings.ErrHardwareStackError, bindings.ErrIllegalInstruction,
		bindings.ErrMisalignedAddress, bindings.ErrInvalidAddressSpace, bindings.ErrInvalidPc,
		bindings.ErrEccUncorrectable, bindings.ErrContained, bindings.ErrTensorMemoryLeak,
		bindings.ErrExternalDevice, bindings.ErrMpsClientTerminated:
		return true
	}
	return false
}

// Wrap names the operation that a driver error came from, and gives it its kind.
func Wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	wrapped := fmt.Errorf("cugo: %s: %w", op, err)
	if _, ok := errors.AsType[*bindings.MissingFunctionError](err); ok {
		return errs.As(errs.ErrUnsupported, wrapped)
	}
	status, _ := errors.AsType[bindings.Result](err)
	switch status {
	case bindings.ErrOutOfMemory:
		return errs.As(errs.ErrOutOfMemory, wrapped)
	case bindings.ErrNotSupported:
		return errs.As(errs.ErrUnsupported, wrapped)
	case bindings.ErrNoDevice, bindings.ErrInvalidDevice:
		return errs.As(errs.ErrNoDevice, wrapped)
	case bindings.ErrStreamCaptureUnsupported, bindings.ErrStreamCaptureInvalidated,
		bindings.ErrStreamCaptureIsolation, bindings.ErrCapturedEvent:
		return errs.As(errs.ErrCapturing, wrapped)
	}
	return wrapped
}

// Wrap is the package's Wrap for a call in d's context. It notices a lost context.
func (d *Device) Wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	if status, _ := errors.AsType[bindings.Result](err); sticky(status) {
		lost := errs.Errorf(errs.ErrContextLost, "%s: %w; a fault on device %d has lost its context, and the process must restart", op, err, d.ordinal)
		d.markLost(lost)
		return lost
	}
	return Wrap(op, err)
}

// Cleanup makes a call that gives something back. Nobody else will try again, so
// a failure is retried once; it is reported either way. A lost or shut-down
// driver has nothing left to give back, which is no failure.
func (d *Device) Cleanup(op string, call func() error) error {
	return d.retryCleanup(op, call(), call)
}

// retryCleanup is Cleanup after the first call, which gave err.
func (d *Device) retryCleanup(op string, err error, call func() error) error {
	if err == nil || errors.Is(err, bindings.ErrDeinitialized) {
		return nil
	}
	if err = d.Wrap(op, err); d.Lost() != nil {
		return nil
	}
	if call() != nil {
		return errs.Hint(err, "it is leaked")
	}
	return err
}
