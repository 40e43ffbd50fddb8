// Package comm runs one rank of an NCCL communicator.
//
// The communicator is non-blocking, since only such a one may be aborted while a call is under way. So NCCL
// does each call's work on a thread of its own, and the caller polls for the outcome.
package comm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/bindings/nccl"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/roster"
)

// Comm is one rank.
type Comm struct {
	dev    *gpu.Device
	driver bindings.Driver
	lib    nccl.Library
	mesh   *roster.Mesh

	turn chan struct{} // held from a launch's start until NCCL has queued it

	calling sync.Mutex // NCCL takes one call at a time
	handle  nccl.Comm
	retired bool // the handle has been taken, to be aborted or destroyed

	// The stages of an ending. A failure passes them all, and a clean close only the first and the last.
	live     context.Context // ends with the cause
	stop     context.CancelCauseFunc
	judged   chan struct{} // it is settled which work counts as finished
	agreed   chan struct{} // the other ranks have settled that too
	quiet    chan struct{} // NCCL launches nothing more
	released chan struct{} // NCCL has given everything back

	finished atomic.Uint64 // the last launch known to be whole
	failure  atomic.Pointer[error]
	wake     chan struct{} // for watch
	querying sync.Mutex    // held while the pending events are in use

	mu       sync.Mutex
	closed   bool
	ending   bool
	launched uint64
	pending  []*launch // oldest first
	spare    []bindings.Event
	drained  bool // the events have been destroyed
	graphs   int  // captures that hold its work
	done     tally
	departed map[int]uint64 // the ranks that have closed, and their operations with this one
}

// Load opens NCCL, unless ctx ends first. The library is large, and may lie on a slow disk.
func Load(ctx context.Context) (nccl.Library, error) {
	if ctx == nil {
		return nccl.Library{}, errs.Missing("context")
	}
	if os.Getenv("NCCL_COMM_BLOCKING") == "1" {
		return nccl.Library{}, errs.Invalid("with NCCL_COMM_BLOCKING=1 no call to NCCL can be given up; unset it")
	}
	return aside(ctx, nccl.Load)
}

func aside[T any](ctx context.Context, call func() (T, error)) (value T, err error) {
	if ctx.Err() != nil {
		return value, errs.Cancelled(ctx)
	}
	var result T
	outcome := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		outcome <- err
	}()
	select {
	case err := <-outcome:
		return result, err
	case <-ctx.Done():
		return value, errs.Cancelled(ctx)
	}
}

// IDMaker returns a function that makes an id. NCCL then listens until every rank has joined by it.
func IDMaker(lib nccl.Library) func() ([]byte, error) {
	return func() ([]byte, error) {
		id, err := lib.GetUniqueID()
		return id[:], describe(lib, "make an id", err)
	}
}

const joining = "join"

// Join joins NCCL's communicator. It takes over mesh.
func Join(ctx context.Context, lib nccl.Library, dev *gpu.Device, mesh *roster.Mesh, id []byte) (*Comm, error) {
	driver, err := bindings.Load()
	if err == nil && len(id) != len(nccl.UniqueID{}) {
		err = errs.Protocol("the group's id for NCCL has %d bytes", len(id))
	}
	if err != nil {
		mesh.Close()
		return nil, err
	}
	c := &Comm{
		dev: dev, driver: driver, lib: lib, mesh: mesh, departed: map[int]uint64{},
		turn: make(chan struct{}, 1), wake: make(chan struct{}, 1),
		judged: make(chan struct{}), agreed: make(chan struct{}), quiet: make(chan struct{}), released: make(chan struct{}),
	}
	c.live, c.stop = context.WithCancelCause(context.Background())
	all.Store(c, nil)
	dev.OnLost(c, c.fail)
	mesh.Watch(func(loss roster.Loss) { c.fail(&lossError{loss}) }, c.noteDeparture)
	_, err = aside(ctx, func() (struct{}, error) {
		config := nccl.ConfigInitializer()
		config.Blocking = 0
		return struct{}{}, c.run(ctx, joining, func() (err error) {
			c.handle, err = lib.CommInitRankConfig(int32(mesh.Size), nccl.UniqueID(id), int32(mesh.Rank), &config)
			return err
		})
	})
	if err != nil {
		c.fail(err)
		c.Close()
		return nil, c.reportAfter(ctx, c.agreed, err) // so that the others learn the reason, even if the caller exits
	}
	go c.watch()
	leak.Track(c, "communicator")
	return c, nil
}

// Device is the rank's GPU.
func (c *Comm) Device() *gpu.Device { return c.dev }

// Mesh has the rank and the size.
func (c *Comm) Mesh() *roster.Mesh { return c.mesh }

// Check refuses a communicator that is nil or zero.
func (c *Comm) Check() error {
	if c == nil || c.dev == nil {
		return errs.Missing("communicator")
	}
	return nil
}

// Err says why no more work can be queued.
func (c *Comm) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusal()
}

func (c *Comm) refusal() error {
	if c.closed {
		return errs.Closed("communicator")
	}
	return context.Cause(c.live)
}

// jobSpin is well above the 0.1 ms that NCCL takes to start a thread and launch from it.
const jobSpin = time.Millisecond

// run makes calls that start a job of NCCL's, and waits for that job. Any failure ends the communicator,
// since NCCL cannot go on after one, nor cancel a single job.
func (c *Comm) run(ctx context.Context, op string, calls func() error) error {
	runtime.LockOSThread() // a spin that stays on the thread of the calls ends sooner
	err := c.inContext(calls)
	settled := func() (bool, error) {
		err = c.status()
		return err != error(nccl.ErrInProgress), nil //nolint:errorlint // a bare status, in a loop that spins
	}
	done := !errors.Is(err, nccl.ErrInProgress)
	if !done {
		done, _ = gpu.SpinFor(ctx, jobSpin, settled)
	}
	runtime.UnlockOSThread()
	if !done && gpu.Poll(ctx, settled) != nil {
		c.fail(errs.Errorf(ErrAborted, "the communicator was aborted, because a context ended while NCCL waited for the other ranks"))
		return errs.Hint(errs.Cancelled(ctx), "the other ranks did not %s in time, so the communicator is aborted", op)
	}
	if err != nil {
		c.failInNCCL(ctx, op, err)
		return context.Cause(c.live)
	}
	return nil
}

// inContext makes calls on one thread, which has the device's context. NCCL keeps a group in its thread.
func (c *Comm) inContext(calls func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := c.driver.CtxPushCurrent(c.dev.Context()); err != nil {
		return err
	}
	defer func() { _, _ = c.driver.CtxPopCurrent() }() // the calls have had their effect
	c.calling.Lock()
	defer c.calling.Unlock()
	if c.retired {
		return context.Cause(c.live)
	}
	return calls()
}

// status is that of the latest job, or the failure of a connection.
func (c *Comm) status() error {
	c.calling.Lock()
	defer c.calling.Unlock()
	if c.retired {
		return context.Cause(c.live)
	}
	status, err := c.lib.CommGetAsyncError(c.handle)
	if err == nil && status != nccl.Success {
		return status
	}
	return err
}

// retire takes the handle, which is zero if the join failed early. No other call is made on it afterwards.
func (c *Comm) retire() nccl.Comm {
	c.calling.Lock()
	defer c.calling.Unlock()
	c.retired = true
	return c.handle
}

// describe adds NCCL's last message to its status.
func describe(lib nccl.Library, op string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("cugo: %s: %w", op, err)
	if message, _ := lib.GetLastError(0); message != "" { // the status alone will do
		return errs.Hint(err, "NCCL last said: %s", message)
	}
	return err
}
