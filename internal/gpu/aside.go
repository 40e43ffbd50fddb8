package gpu

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/internal/errs"
)

// asideGrace is how long Aside waits after its context has ended. The calls normally take far less, so a
// caller that polls with short deadlines still gets on.
const asideGrace = 50 * time.Millisecond

// Aside makes driver calls that map or export memory. They cannot be cancelled, and take seconds when the
// memory is large or many processes are making them. So if ctx ends, Aside returns and leaves them to
// finish, and then calls abandoned, which may be nil, to undo them. It reports whether they finished in time.
func Aside(ctx context.Context, calls func() error, abandoned func()) (finished bool, err error) {
	if ctx.Done() == nil {
		return true, timed(calls)
	}
	outcome := make(chan error, 1)
	go func() {
		growStack(0)
		outcome <- timed(calls)
	}()
	select {
	case err := <-outcome:
		return true, err
	case <-ctx.Done():
	}
	select {
	case err := <-outcome:
		return true, err
	case <-time.After(asideGrace):
	}
	if abandoned != nil {
		go func() { <-outcome; abandoned() }()
	}
	return false, errs.Cancelled(ctx)
}

// promptFor is the longest that such calls take while the driver is not crowded.
const promptFor = 2 * time.Millisecond

var asides struct {
	running atomic.Int32
	slow    atomic.Bool // the last took longer than promptFor
}

func timed(calls func() error) error {
	asides.running.Add(1)
	defer asides.running.Add(-1)
	start := time.Now()
	err := calls()
	asides.slow.Store(time.Since(start) > promptFor)
	return err
}

// UnlessPrompt is the context for an Aside whose calls normally take microseconds, which another goroutine
// would double. It never ends if the driver has been answering promptly, and has no other such call to answer.
func (d *Device) UnlessPrompt(ctx context.Context) context.Context {
	if asides.running.Load() > 0 || asides.slow.Load() || d.Blocked() {
		return ctx
	}
	return context.Background()
}

// growStack grows a new goroutine's stack in one step, while there is little to copy.
//
//go:noinline
func growStack(i int) byte {
	var frame [12 << 10]byte
	return frame[i]
}
