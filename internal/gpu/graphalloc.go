package gpu

import (
	"errors"
	"slices"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// graphAlloc is memory that a graph allocates each time it runs. Its capture's
// lock guards it.
type graphAlloc struct {
	capture *Capture
	alloc   *Alloc
	users   []*Stream // the capture's streams that used it
	open    bool      // a buffer refers to it
	live    bool      // a launch has allocated it, and it has not been freed
}

// NewBuffer wraps memory whose allocation was just recorded on s.
func (c *Capture) NewBuffer(s *Stream, ptr bindings.DevicePtr, size int) *Buffer {
	g := &graphAlloc{capture: c, users: []*Stream{s}, open: true}
	b := NewBuffer(s.dev, ptr, size, captured, g, nil)
	g.alloc = b.alloc
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unfreed = append(c.unfreed, g)
	return b
}

// useOn deals with every use but that of live memory outside its capture.
func (g *graphAlloc) useOn(s *Stream) (handled bool, err error) {
	g.capture.mu.Lock()
	defer g.capture.mu.Unlock()
	if s.capture == g.capture {
		if !slices.Contains(g.users, s) {
			g.users = append(g.users, s)
		}
		return true, nil
	}
	if !g.live && s.capture == nil {
		return true, errs.Invalid("the buffer was allocated in a capture, and has no memory until its graph is launched")
	}
	return false, nil
}

// Free records the free in the graph, or after the capture frees what a launch allocated.
func (g *graphAlloc) Free(a *Alloc) (err error) {
	c := g.capture
	c.mu.Lock()
	defer c.mu.Unlock()
	g.open = false
	if c.ended && a.dev.Blocked() {
		a.dev.Later(g.lockAndFreeLive)
		return nil
	}
	if c.ended {
		return g.freeLive()
	}
	s := g.users[0]
	for _, user := range g.users[1:] {
		if err := s.follow(user); err != nil {
			return err // each launch's memory is then freed before the next
		}
	}
	if err := a.dev.inContext.MemFreeAsync(a.ptr, s.handle); err != nil {
		return a.dev.Wrap("record a free", err)
	}
	c.unfreed = slices.DeleteFunc(c.unfreed, func(other *graphAlloc) bool { return other == g })
	return nil
}

func (g *graphAlloc) freeLive() error {
	if !g.live {
		return nil
	}
	a := g.alloc
	if done, err := a.FreeInOrder(); done {
		g.live = false // its stream stays noted, because the next launch must come after the free
		return err
	}
	streams, err := busy(a.Streams())
	if len(streams) == 0 {
		g.live = false
		a.ForgetStreams()
		return errors.Join(err, a.dev.FreeUnused(a.ptr), a.dev.releasePoolMemory())
	}
	return errors.Join(err, a.dev.after(streams, g.lockAndFreeLive))
}

func (g *graphAlloc) lockAndFreeLive() error {
	g.capture.mu.Lock()
	defer g.capture.mu.Unlock()
	return g.freeLive()
}

// freeOn frees live memory on s, which comes after every stream that used it.
func (g *graphAlloc) freeOn(s *Stream) error {
	a := g.alloc
	if err := a.dev.relaxed.MemFreeAsync(a.ptr, s.handle); err != nil {
		return a.dev.Wrap("free memory", err)
	}
	g.live = false
	a.ForgetStreams()
	a.AddStream(s)
	return nil
}
