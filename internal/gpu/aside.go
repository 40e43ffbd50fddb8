package gpu

import (
	"context"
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
		return true, calls()
	}
	outcome := make(chan error, 1)
	go func() { outcome <- calls() }()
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
