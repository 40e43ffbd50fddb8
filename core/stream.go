package core

import (
	"context"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/hostfunc"
)

// Stream is a queue of GPU work that runs in order. Work on different streams runs
// in any order unless an event or [Stream.WaitStream] orders it.
//
// The driver's queue holds about a thousand operations. A call that finds it full
// waits for room. Waits, closes and calls with a context are not held up by that, unless it was other
// code that filled the queue, through the stream's handle.
type Stream gpu.Stream

func (s *Stream) impl() *gpu.Stream { return (*gpu.Stream)(s) }

// NewStream makes a stream. It does not synchronize with the default stream of other
// code.
//
// The driver makes room for streams in batches, and waits for all the device's work
// when it adds one. So a program that needs more than 26 at once should make them
// at its start. While a stream waits for another process, such a call waits too.
func (d *Device) NewStream() (*Stream, error) { return d.NewPriorityStream(0) }

// NewPriorityStream makes a stream whose kernels go before those of streams with a
// higher number. The default is 0, and the driver clamps priority to
// [Device.StreamPriorities].
func (d *Device) NewPriorityStream(priority int) (*Stream, error) {
	s, err := d.impl().NewStream(priority)
	return (*Stream)(s), err
}

// StreamPriorities returns the numbers of the least and the most urgent priority,
// such as 0 and -5.
func (d *Device) StreamPriorities() (least, most int, err error) {
	if err := d.impl().Check(); err != nil {
		return 0, 0, err
	}
	l, m, err := d.impl().Driver().CtxGetStreamPriorityRange()
	return int(l), int(m), d.impl().Wrap("read stream priorities", err)
}

// WrapStream borrows a CUstream that other code made in the device's primary context,
// or the legacy default stream. The handle must stay valid until the wrapper's Close,
// which does not destroy it, and waits for calls that still use it. If other code
// captures on the stream, keeping what that graph uses open is the caller's duty.
func (d *Device) WrapStream(handle bindings.Stream) (*Stream, error) {
	s, err := d.impl().WrapStream(handle)
	return (*Stream)(s), err
}

// Device returns the stream's device.
func (s *Stream) Device() *Device { return (*Device)(gpu.OrZero(s.impl()).Device()) }

// Handle returns the CUstream, or 0 after Close.
func (s *Stream) Handle() bindings.Stream {
	if s == nil || s.impl().IsClosed() {
		return 0
	}
	return s.impl().Handle()
}

// Priority returns the stream's priority.
func (s *Stream) Priority() (int, error) { return s.impl().Priority() }

// Capturing reports whether the stream belongs to a [Device.Capture].
func (s *Stream) Capturing() bool { return gpu.OrZero(s.impl()).Capture() != nil }

// Sync waits for the work now queued. When ctx ends first, the work goes on and no
// thread is left waiting.
//
// If that work used a message or frame whose sender was lost before it finished
// writing, the next Sync, Finished or download on the stream fails, once.
func (s *Stream) Sync(ctx context.Context) error { return s.impl().Sync(ctx) }

// Finished reports, without waiting, whether all queued work has finished.
func (s *Stream) Finished() (bool, error) { return s.impl().Finished() }

// WaitEvent makes later work on s wait for the latest recording of e. An event that
// was never recorded holds nothing up. The host does not wait.
func (s *Stream) WaitEvent(e *Event) error { return s.impl().WaitEvent(e.impl()) }

// WaitStream makes later work on s wait for the work now queued on other. The host
// does not wait. In a capture, this joins a fork.
func (s *Stream) WaitStream(other *Stream) error { return s.impl().WaitStream(other.impl()) }

// Fork makes a stream whose work starts after the work now queued on s. The fork of a
// capturing stream records into the same graph, and the end of the capture joins and
// closes it.
func (s *Stream) Fork() (*Stream, error) {
	fork, err := s.impl().Fork()
	return (*Stream)(fork), err
}

// Call runs fn after the work now queued, and holds up later work until it returns
// (cuLaunchHostFunc). In a graph it runs at every launch.
//
// fn runs on a thread of the driver. It must be brief and must not call cugo or CUDA;
// have it send on a channel instead. After a kernel fault it does not run.
func (s *Stream) Call(fn func()) error {
	stream := s.impl()
	if fn == nil {
		return errs.Missing("function")
	}
	if stream == nil || stream.Capture() == nil {
		// A graph of other code would run it again after it has been forgotten.
		if err := stream.Check("call a Go function"); err != nil {
			return err
		}
	}
	if err := stream.Enter(); err != nil {
		return err
	}
	defer stream.Leave()
	dev, capture := stream.Device(), stream.Capture()
	id := hostfunc.Add(fn, capture == nil)
	if err := dev.Capturable().LaunchHostFunc(stream.Handle(), hostfunc.Entry(), id); err != nil {
		hostfunc.Remove(id)
		return dev.Wrap("queue a Go function", err)
	}
	if capture == nil {
		return nil
	}
	life := gpu.NewLifetime(dev, func() error { hostfunc.Remove(id); return nil })
	capture.Keep(life)
	return life.Release()
}

// Close gives the stream back once its queued work has finished. It does not wait.
func (s *Stream) Close() error { return s.impl().Close() }
