// Package errs holds the kinds of failure that every engine reports, the ways to build an error
// of a kind, and the handler for failures that have no caller.
package errs

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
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

// The ways in which a peer ends an exchange. Package ipc documents them.
var (
	ErrPeerClosed = errors.New("peer closed")
	ErrPeerLost   = errors.New("peer lost")
	ErrProtocol   = errors.New("protocol violation")
	ErrRefused    = errors.New("refused by the peer")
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

// Protocol makes an error that matches both ErrProtocol and ErrPeerLost.
func Protocol(format string, args ...any) error {
	return As(ErrProtocol, Errorf(ErrPeerLost, format, args...))
}

// Cancelled is the error of a wait that ctx ended.
func Cancelled(ctx context.Context) error {
	return Errorf(ctx.Err(), "gave up waiting: %w", context.Cause(ctx))
}

// Hint adds a cause or a remedy to err.
func Hint(err error, format string, args ...any) error {
	return &failure{err.Error() + "; " + fmt.Sprintf(format, args...), []error{err}}
}

// As makes err match kind too.
func As(kind, err error) error { return &failure{err.Error(), []error{kind, err}} }

var warnings atomic.Pointer[func(error)]

// SetWarningHandler replaces the receiver of failures that have no caller.
func SetWarningHandler(handler func(error)) { warnings.Store(&handler) }

// Warn reports err, if any. The handler may call into cugo, so the caller must hold no lock.
func Warn(err error) {
	if err == nil {
		return
	}
	if handler := warnings.Load(); handler != nil && *handler != nil {
		(*handler)(err)
	}
}
