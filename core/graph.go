package core

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
)

// Graph is recorded work. It keeps alive the buffers, kernels and Go functions that
// it recorded, so their owners may close them.
type Graph struct {
	mu      sync.Mutex // the driver's graphs are not safe for threads
	handle  bindings.Graph
	capture *gpu.Capture
	// queuing is shared by the launches and uploads of the executables that were instantiated from
	// it, since its destroy changes them.
	queuing *sync.RWMutex
}

// Capture records into a graph what record queues on the stream that it is given, and
// on that stream's forks. Nothing runs. The streams end with the call, so other work
// and other captures do not disturb it.
//
// What a graph cannot hold is refused with [ErrCapturing]: waits by the host, copies
// with Go slices, sends, and allocations from anything but memory.GraphMemory. If
// record fails or panics, the capture ends and leaves nothing behind.
func (d *Device) Capture(record func(s *Stream) error) (*Graph, error) {
	if record == nil {
		return nil, errs.Missing("function")
	}
	handle, capture, err := d.impl().Capture(func(s *gpu.Stream) error { return record((*Stream)(s)) })
	if err != nil {
		return nil, err
	}
	g := &Graph{handle: handle, capture: capture, queuing: new(sync.RWMutex)}
	leak.Track(g, "graph")
	return g, nil
}

// lock returns the device of an open graph, whose lock the caller then holds.
func (g *Graph) lock() (*gpu.Device, error) {
	if g == nil || g.capture == nil {
		return nil, errs.Missing("graph")
	}
	g.mu.Lock()
	if g.handle == 0 {
		g.mu.Unlock()
		return nil, errs.Closed("graph")
	}
	return g.capture.Life().Device(), nil
}

// Handle returns the CUgraph, or 0 after Close.
func (g *Graph) Handle() bindings.Graph {
	if _, err := g.lock(); err != nil {
		return 0
	}
	defer g.mu.Unlock()
	return g.handle
}

// WriteDOT draws the graph in Graphviz's language (cuGraphDebugDotPrint).
func (g *Graph) WriteDOT(w io.Writer) error {
	if w == nil {
		return errs.Missing("writer")
	}
	text, err := g.dot()
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

func (g *Graph) dot() ([]byte, error) {
	dev, err := g.lock()
	if err != nil {
		return nil, err
	}
	defer g.mu.Unlock()
	file, err := os.CreateTemp("", "cugo-*.dot") // the driver writes only to a path
	if err != nil {
		return nil, fmt.Errorf("cugo: draw a graph: %w", err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := dev.Driver().GraphDebugDotPrint(g.handle, file.Name(), uint32(bindings.GraphDebugDotFlagsVerbose)); err != nil {
		return nil, dev.Wrap("draw a graph", err)
	}
	return os.ReadFile(file.Name())
}

// Close gives the graph back. Executables made from it go on working.
// It waits for their Launch and Upload calls that are under way, but not for the work.
func (g *Graph) Close() error {
	dev, err := g.lock()
	if err != nil {
		return nil
	}
	handle := g.handle
	g.handle = 0
	g.mu.Unlock()
	leak.Untrack(g)
	return dev.Soon(func() error {
		g.queuing.Lock()
		err := dev.DestroyGraph(handle)
		g.queuing.Unlock()
		return errors.Join(err, g.capture.Life().Release())
	})
}
