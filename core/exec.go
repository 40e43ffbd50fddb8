package core

import (
	"context"
	"errors"
	"sync"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
)

// GraphExec is a graph made ready to launch. Its launches run one after another.
type GraphExec struct {
	dev      *gpu.Device
	autoFree bool
	queuing  *sync.RWMutex // of the graph that it was instantiated from

	mu      sync.Mutex
	handle  bindings.GraphExec
	capture *gpu.Capture // of the graph that it last took its parameters from
}

// InstantiateOptions are the choices of [Graph.Instantiate].
type InstantiateOptions struct {
	// AutoFree frees, at each launch, what the last one allocated and left open. Without
	// it, such a buffer must be closed before the next launch.
	AutoFree bool
}

// Instantiate makes the graph ready to launch (cuGraphInstantiateWithFlags). A graph that
// allocates can have one GraphExec at a time.
func (g *Graph) Instantiate(opts InstantiateOptions) (*GraphExec, error) {
	dev, err := g.lock()
	if err != nil {
		return nil, err
	}
	defer g.mu.Unlock()
	var flags uint64
	if opts.AutoFree {
		flags = uint64(bindings.GraphInstantiateFlagAutoFreeOnLaunch)
	}
	var handle bindings.GraphExec
	err = dev.ChangeGraphs(func() (err error) {
		handle, err = dev.Driver().GraphInstantiateWithFlags(g.handle, flags)
		return err
	})
	if err != nil {
		return nil, dev.Wrap("instantiate a graph", err)
	}
	g.capture.Life().Retain()
	e := &GraphExec{dev: dev, autoFree: opts.AutoFree, queuing: g.queuing, handle: handle, capture: g.capture}
	leak.Track(e, "graph executable")
	return e, nil
}

func (e *GraphExec) lock() error {
	if e == nil || e.dev == nil {
		return errs.Missing("graph executable")
	}
	e.mu.Lock()
	if e.handle == 0 {
		e.mu.Unlock()
		return errs.Closed("graph executable")
	}
	return nil
}

// on calls queue with the executable locked and s entered.
func (e *GraphExec) on(s *gpu.Stream, op string, queue func() error) error {
	if err := s.EnterLive(op); err != nil {
		return err
	}
	defer s.Leave()
	if err := s.Reserve(context.Background(), 1); err != nil { // before the lock, which Close needs
		return err
	}
	if err := e.lock(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	if s.Device() != e.dev {
		return errs.Errorf(ErrWrongDevice, "the graph is on device %d and the stream on device %d", e.dev.Ordinal(), s.Device().Ordinal())
	}
	return queue()
}

// Handle returns the CUgraphExec, or 0 after Close.
func (e *GraphExec) Handle() bindings.GraphExec {
	if e.lock() != nil {
		return 0
	}
	defer e.mu.Unlock()
	return e.handle
}

// Launch queues the graph's work on s (cuGraphLaunch).
func (e *GraphExec) Launch(s *Stream) error {
	const op = "launch a graph"
	return e.on(s.impl(), op, func() error {
		return e.capture.Launch(s.impl(), e.autoFree, func() error {
			e.queuing.RLock()
			defer e.queuing.RUnlock()
			return e.dev.Wrap(op, e.dev.Driver().GraphLaunch(e.handle, s.impl().Handle()))
		})
	})
}

// Upload does the set-up of the first launch ahead of it (cuGraphUpload).
func (e *GraphExec) Upload(s *Stream) error {
	const op = "upload a graph"
	return e.on(s.impl(), op, func() error {
		e.queuing.RLock()
		defer e.queuing.RUnlock()
		return e.dev.Wrap(op, e.dev.Driver().GraphUpload(e.handle, s.impl().Handle()))
	})
}

// Update makes later launches do g's work, at less cost than instantiating g
// (cuGraphExecUpdate). g must have the same shape, and may differ in arguments, addresses
// and sizes. If it is refused, e is unchanged.
func (e *GraphExec) Update(g *Graph) error {
	old, err := e.update(g)
	if err != nil {
		return err
	}
	return old.Life().Release()
}

func (e *GraphExec) update(g *Graph) (old *gpu.Capture, err error) {
	if err := e.lock(); err != nil {
		return nil, err
	}
	defer e.mu.Unlock()
	dev, err := g.lock()
	if err != nil {
		return nil, err
	}
	defer g.mu.Unlock()
	if dev != e.dev {
		return nil, errs.Errorf(ErrWrongDevice, "a graph of device %d cannot update one of device %d", dev.Ordinal(), e.dev.Ordinal())
	}
	var info bindings.GraphExecUpdateResultInfo
	err = dev.ChangeGraphs(func() (err error) {
		info, err = dev.Driver().GraphExecUpdate(e.handle, g.handle)
		return err
	})
	if errors.Is(err, bindings.ErrGraphExecUpdateFailure) {
		return nil, errs.Errorf(ErrInvalid, "update a graph: %w: %v; instantiate the new graph instead", err, info.Result)
	}
	if err != nil {
		return nil, dev.Wrap("update a graph", err)
	}
	g.capture.Life().Retain()
	old, e.capture = e.capture, g.capture
	return old, nil
}

// Close gives the executable back. Queued launches still run.
func (e *GraphExec) Close() error {
	if e.lock() != nil {
		return nil
	}
	handle := e.handle
	e.handle = 0
	e.mu.Unlock()
	leak.Untrack(e)
	return e.dev.Soon(func() error {
		err := e.dev.ChangeGraphs(func() error {
			return e.dev.Cleanup("destroy a graph executable", func() error { return e.dev.Driver().GraphExecDestroy(handle) })
		})
		return errors.Join(err, e.capture.Life().Release())
	})
}
