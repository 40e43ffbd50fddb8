package counter

import (
	"sync/atomic"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
)

// Counter is one counter, as its writer or its reader sees it. It stays usable after its page is closed.
type Counter struct {
	page  *Page
	index int

	// Under the page's lock:
	word    *atomic.Uint64 // nil once the page is unmapped
	queued  uint64         // the last value that this process queued a write of
	awaited uint64         // the highest value that this process queued a wait for
	reached uint64         // the counter's own value when ended was set
	ended   error
}

// Signal queues a write of value on s, which has been entered.
func (c *Counter) Signal(s *gpu.Stream, value uint64) error {
	address, err := c.page.address(s, c.index)
	if err != nil {
		return err
	}
	if err := s.Device().Driver().StreamWriteValue64(s.Handle(), address, value, 0); err != nil {
		return s.Device().Wrap("queue a counter's write", err)
	}
	c.page.mu.Lock()
	defer c.page.mu.Unlock()
	c.queued = value
	return nil
}

// Queued returns the last value given to Signal, and whether its write has yet to land.
func (c *Counter) Queued() (value uint64, pending bool) {
	c.page.mu.Lock()
	defer c.page.mu.Unlock()
	return c.queued, c.word != nil && c.word.Load() < c.queued
}

// Await has s, which has been entered, wait until the counter is at least value. The peer must have
// queued that write: the driver cannot see the dependency, and may otherwise deadlock.
func (c *Counter) Await(s *gpu.Stream, value uint64) error {
	c.page.mu.Lock()
	finished, err := c.outcome(value)
	if !finished && err == nil {
		c.awaited = max(c.awaited, value)
	}
	c.page.mu.Unlock()
	if finished || err != nil {
		return err
	}
	address, err := c.page.address(s, c.index)
	if err != nil {
		return err
	}
	return s.Device().Wrap("queue a wait for a counter", s.Device().Driver().StreamWaitValue64(s.Handle(), address, value, uint32(bindings.StreamWaitValueGeq)))
}

// Outcome implements gpu.Counter.
func (c *Counter) Outcome(value uint64) (finished bool, err error) {
	c.page.mu.Lock()
	defer c.page.mu.Unlock()
	return c.outcome(value)
}

// Awaited is Outcome for the highest value that a stream was made to wait for.
func (c *Counter) Awaited() (finished bool, err error) {
	c.page.mu.Lock()
	defer c.page.mu.Unlock()
	return c.outcome(c.awaited)
}

func (c *Counter) outcome(value uint64) (bool, error) {
	switch {
	case c.ended == nil:
		return c.word.Load() >= value, nil
	case c.reached >= value:
		return true, nil
	}
	return false, c.ended
}

func (c *Counter) end(err error) {
	if c.ended == nil {
		c.ended, c.reached = err, c.word.Load()
	}
}

// releaseWaiters writes the awaited value, and not a larger one, because the GPU's comparison is cyclic.
func (c *Counter) releaseWaiters(err error) (again bool) {
	c.end(err)
	if c.word == nil || c.awaited == 0 {
		return false
	}
	if int64(c.word.Load()-c.awaited) < 0 {
		c.word.Store(c.awaited)
		return true
	}
	return c.reached < c.awaited
}

func (c *Counter) detach(err error) {
	c.end(err)
	c.word = nil
}
