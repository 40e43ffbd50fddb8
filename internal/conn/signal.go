package conn

import (
	"context"
	"slices"

	"github.com/cugo/cugo/internal/counter"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/wire"
)

// streamCounter is a counter, and the stream that last wrote it. Streams finish out of order, so a counter
// serves one at a time.
type streamCounter struct {
	*counter.Counter
	stream *gpu.Stream
}

// signal queues the write that tells the peer's GPU that the message is complete, unless it is already.
func (c *Conn) signal(ctx context.Context, s *gpu.Stream, p *pendingMessage) error {
	m := &p.message
	idle, err := s.Idle()
	if err == nil {
		err = s.Incomplete() // what rests on unfinished data must not go on as good
	}
	if idle || err != nil {
		return err
	}
	if c.out.page == nil { // only Send writes it
		page, fds, err := counter.New(ctx, s.Device(), counter.Size)
		if err != nil {
			return err
		}
		c.mu.Lock()
		c.out.page, c.out.pageFDs = page, fds
		c.mu.Unlock()
	}
	if !c.claimCounter(s, m) {
		if err := c.stall(p, func() error {
			return gpu.Poll(ctx, func() (bool, error) { return c.claimCounter(s, m), c.Err() })
		}); err != nil {
			return err
		}
	}
	defer c.faults.arm()
	return c.out.counters[m.Lane].Signal(s, m.Value)
}

func (c *Conn) claimCounter(s *gpu.Stream, m *wire.Message) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := &c.out
	i := slices.IndexFunc(o.counters, func(l streamCounter) bool { return l.stream == s })
	if i < 0 {
		i = slices.IndexFunc(o.counters, func(l streamCounter) bool { _, pending := l.Queued(); return !pending })
	}
	if i < 0 {
		if i = len(o.counters); i == counter.Usable {
			return false
		}
		o.counters = append(o.counters, streamCounter{Counter: o.page.Counter(i)})
	}
	last, _ := o.counters[i].Queued()
	o.counters[i].stream, m.Lane, m.Value = s, i, last+1
	return true
}
