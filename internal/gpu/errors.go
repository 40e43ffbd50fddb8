package gpu

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cugo/cugo/bindings"
)

// The kinds of failure. Package core documents them.
var (
	ErrClosed      = errors.New("closed")
	ErrInvalid     = errors.New("invalid argument")
	ErrUnsupported = As(errors.ErrUnsupported, errors.New("not supported"))
	ErrOutOfMemory = errors.New("out of memory")
	ErrWrongDevice = errors.New("wrong device")
	ErrNoDevice    = errors.New("no such device")
	ErrCapturing   = errors.New("not allowed with graph capture")
	ErrContextLost = errors.New("context lost")
)

// failure is an error whose text is its own, and which matches its causes.
type failure struct {
	text   string
	causes []error
}

func (f *failure) Error() string   { return f.text }
func (f *failure) Unwrap() []error { return f.causes }

// Errorf makes an error that matches kind, without kind's text. The format may
// wrap further causes with %w.
func Errorf(kind error, format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	return &failure{"cugo: " + err.Error(), []error{kind, err}}
}

// Invalid makes an error that matches ErrInvalid.
func Invalid(format string, args ...any) error { return Errorf(ErrInvalid, format, args...) }

// Closed is the error for using an object after Close.
func Closed(what string) error { return Errorf(ErrClosed, "the %s is closed", what) }

// Missing is the error for a nil or zero object.
func Missing(what string) error { return Invalid("the %s is nil or was not made by cugo", what) }

// Hint adds a cause or a remedy to err.
func Hint(err error, format string, args ...any) error {
	return &failure{err.Error() + "; " + fmt.Sprintf(format, args...), []error{err}}
}

// As makes err match kind too.
func As(kind, err error) error { return &failure{err.Error(), []error{kind, err}} }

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
		return As(ErrUnsupported, wrapped)
	}
	status, _ := errors.AsType[bindings.Result](err)
	switch status {
	case bindings.ErrOutOfMemory:
		return As(ErrOutOfMemory, wrapped)
	case bindings.ErrNotSupported:
		return As(ErrUnsupported, wrapped)
	case bindings.ErrNoDevice, bindings.ErrInvalidDevice:
		return As(ErrNoDevice, wrapped)
	case bindings.ErrStreamCaptureUnsupported, bindings.ErrStreamCaptureInvalidated,
		bindings.ErrStreamCaptureIsolation, bindings.ErrCapturedEvent:
		return As(ErrCapturing, wrapped)
	}
	return wrapped
}

// Wrap is the package's Wrap for a call in d's context. It notices a lost context.
func (d *Device) Wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	if status, _ := errors.AsType[bindings.Result](err); sticky(status) {
		lost := Errorf(ErrContextLost, "%s: %w; a fault on device %d has lost its context, and the process must restart", op, err, d.ordinal)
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
		return Hint(err, "it is leaked")
	}
	return err
}

var warnings atomic.Pointer[func(error)]

// SetWarningHandler replaces the receiver of failures that have no caller.
func SetWarningHandler(handler func(error)) { warnings.Store(&handler) }

// Warn reports err, if any. No lock may be held.
func Warn(err error) {
	if err == nil {
		return
	}
	if handler := warnings.Load(); handler != nil && *handler != nil {
		(*handler)(err)
	}
}
