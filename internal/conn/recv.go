package conn

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/ipcevent"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// Message is a lease that has been opened. Closing all its buffers and events returns it.
type Message struct {
	Encoded    *wire.Message // the caller owns the fds in it
	Buffers    []*gpu.Buffer
	Events     []*ipcevent.Event
	Dependency gpu.Dependency // the sender's work on the buffers
}

func (m *Message) close() (err error) {
	for _, e := range m.Events {
		err = errors.Join(err, e.Close())
	}
	for _, b := range m.Buffers {
		err = errors.Join(err, b.Close())
	}
	return err
}

// Recv waits for the next message, and orders s after the sender's work on it. With whole, it
// waits for that work on the host.
func (c *Conn) Recv(ctx context.Context, s *gpu.Stream, whole bool) (Message, error) {
	l, err := c.take(ctx, s, &c.in.messages, whole)
	if err != nil {
		return Message{}, err
	}
	defer l.release()
	m, err := l.open(ctx, s)
	if len(m.Buffers) > 0 {
		c.faults.arm()
	}
	return m, err
}

// RecvInvitation waits for the next invitation to a ring, and calls join with its one buffer. The lease
// lasts as long as the views that join takes of it. join owns the ring's fds and the shadow's, and its attachment counts even
// with an error.
func (c *Conn) RecvInvitation(ctx context.Context, s *gpu.Stream, join func(ring *wire.Ring, shadow int, whole *gpu.Buffer) (Attachment, error)) error {
	l, err := c.take(ctx, s, &c.in.invitations, false)
	if err != nil {
		return err
	}
	defer l.release()
	m, err := l.open(ctx, s)
	if err != nil {
		return err
	}
	attachment, err := join(m.Encoded.Ring, l.shadow, m.Buffers[0])
	l.shadow = -1
	if l.refused = err != nil; attachment != nil {
		c.update(func() {
			l.attachment, c.attachments[attachment] = attachment, struct{}{}
			if c.in.attached++; c.state.loss != nil {
				c.releaseStreams()
			}
		})
	}
	if failed := m.close(); err != nil {
		return errors.Join(err, failed)
	}
	return nil
}

// take waits for the first lease of a queue, and removes it. The caller must release it. A lease stays in
// the queue until nothing more has to be waited for, so a call that gives up loses none.
func (c *Conn) take(ctx context.Context, s *gpu.Stream, queue *[]*borrowedLease, whole bool) (*borrowedLease, error) {
	if s != nil {
		if err := s.Check("receive"); err != nil {
			return nil, err
		}
		c.faults.use(s.Device())
	}
	var ready *borrowedLease // the one that s has been found fit to receive
	for start := time.Now(); ctx.Err() == nil; {
		var first *borrowedLease
		var refusal error
		taken := false
		err := c.await(ctx, func() bool {
			first, refusal = c.peek(s, *queue)
			if taken = first != nil && (first == ready || first.counter == nil && first.mapped() && (s == nil || !s.Device().Blocked())); taken {
				(*queue)[0], *queue = nil, (*queue)[1:]
				first.refs.Store(1)
				c.totals.Received++
				c.totals.ReceivedBytes += first.bytes
			}
			return first != nil || refusal != nil
		})
		if err = cmp.Or(err, refusal); err != nil || taken {
			return first, err
		}
		if ok, err := c.admit(ctx, s, first, whole); err != nil {
			return nil, err
		} else if ok {
			ready = first
		} else {
			gpu.Backoff(time.Since(start))
		}
	}
	return nil, errs.Cancelled(ctx)
}

// peek returns the first lease. It returns neither a lease nor an error if the caller should wait.
func (c *Conn) peek(s *gpu.Stream, queue []*borrowedLease) (*borrowedLease, error) {
	switch {
	case c.state.closedByUser:
		return nil, errs.Closed("connection")
	case len(queue) == 0 && c.in.droppedIncomplete:
		return nil, c.state.loss
	case len(queue) == 0:
		return nil, c.state.err
	case s == nil && len(queue[0].regions) > 0:
		return nil, errs.Invalid("the next message has buffers, so receiving it needs a stream")
	case s != nil && s.IsClosed():
		return nil, errs.Closed("stream")
	}
	return queue[0], nil
}

// admit reports whether l can be opened on s with no call that could be held up.
func (c *Conn) admit(ctx context.Context, s *gpu.Stream, l *borrowedLease, whole bool) (bool, error) {
	if s.Device().Blocked() {
		return false, nil
	}
	if err := c.mapRegions(ctx, s.Device(), l); err != nil || l.counter == nil {
		return err == nil, err
	}
	if err := s.EnterLive("receive"); err != nil {
		return false, err
	}
	defer s.Leave()
	if err := l.counter.Page().Prepare(ctx, s.Device()); errors.Is(err, errs.ErrClosed) {
		return false, nil // the connection has finished, and l is no longer queued
	} else if err != nil {
		return false, err
	}
	finished, err := l.counter.Outcome(l.dependency.Value)
	switch {
	case err != nil:
		c.update(c.dropIncomplete)
		return false, nil
	case finished || whole:
		return finished, nil
	}
	return s.AdmitPeerWait(l.dependency)
}

// mapRegions imports the regions of a lease that is still queued. Only the end of ctx is an error: a failure is
// kept, for open to refuse the lease with.
func (c *Conn) mapRegions(ctx context.Context, d *gpu.Device, l *borrowedLease) error {
	if l.mapped() {
		return nil
	}
	c.mu.Lock()
	wanted := !l.returned
	if wanted {
		l.useRegions()
	}
	c.mu.Unlock()
	if !wanted {
		return nil
	}
	if r := l.regions[0]; len(l.regions) == 1 && r.parent != nil && r.parent.imported.Load() {
		ctx = d.UnlessPrompt(ctx)
	}
	_, err := gpu.Aside(ctx, func() error {
		for _, region := range l.regions {
			if region == nil {
				continue
			}
			err := region.open(d)
			if err == nil {
				err = region.grant(c.granted.Load())
			}
			if err != nil {
				l.importFailure.Store(&err)
				break
			}
		}
		c.update(l.releaseRegions)
		return nil
	}, nil)
	return err
}

// mapped reports whether there is nothing left to import for l.
func (l *borrowedLease) mapped() bool {
	granted := l.conn.granted.Load()
	return l.importFailure.Load() != nil || !slices.ContainsFunc(l.regions, func(r *definition) bool {
		return r != nil && (!r.imported.Load() || r.granted.Load() != granted)
	})
}

// exitLag is how long a failed import waits to learn that the reason was the peer's death.
const exitLag = 100 * time.Millisecond

// blamePeer adds the peer's loss to a failure that it may have caused.
func (c *Conn) blamePeer(ctx context.Context, err error) error {
	if errors.Is(err, errs.ErrPeerLost) {
		return err
	}
	select {
	case <-c.ended:
	case <-ctx.Done():
	case <-time.After(exitLag):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Join(err, c.state.loss)
}

// open imports a lease. If that fails, the lease is refused.
func (l *borrowedLease) open(ctx context.Context, s *gpu.Stream) (Message, error) {
	m := Message{Encoded: l.message, Dependency: l.dependency}
	err := l.openBuffers(s, &m)
	for i := 0; err == nil && i < len(l.message.Events); i++ {
		var e *ipcevent.Event
		if e, err = ipcevent.Open(l.message.Events[i], l.release); err == nil {
			l.refs.Add(1)
			m.Events = append(m.Events, e)
		}
	}
	if err != nil {
		l.refused = true
		l.conn.update(func() { l.conn.totals.Received--; l.conn.totals.ReceivedBytes -= l.bytes; l.conn.totals.Refused++ })
		sys.Close(l.message.FDs()...)
		return Message{}, l.conn.blamePeer(ctx, errors.Join(err, m.close()))
	}
	return m, nil
}

func (l *borrowedLease) openBuffers(s *gpu.Stream, m *Message) error {
	if err := checkArrived(l.message.FDs()); err != nil || len(l.regions) == 0 {
		return err
	}
	if l.unordered {
		return errs.Hint(checkArrived([]int{-1}), "they included the connection's counters, so connect again")
	}
	if failure := l.importFailure.Load(); failure != nil {
		return *failure
	}
	if err := s.EnterLive("receive"); err != nil {
		return err
	}
	defer s.Leave()
	for i, region := range l.regions {
		a, encoded := new(gpu.Alloc), l.message.Buffers[i]
		if region == nil {
			a.Init(s.Device(), 0, 0, gpu.Imported|gpu.Leased, l, s)
		} else {
			traits := gpu.Leased
			if region.ReadOnly {
				traits |= gpu.ReadOnly
			}
			a.InitOver(region.buffer, traits, l, s)
			l.conn.noteMemory(a)
		}
		a.SetDependency(l.dependency)
		l.refs.Add(1)
		m.Buffers = append(m.Buffers, a.Buffer(encoded.Offset, encoded.Size))
	}
	if l.counter == nil {
		return nil
	}
	if err := l.counter.Await(s, l.dependency.Value); err != nil {
		return err
	}
	s.Depend(l.dependency)
	return nil
}

// noteMemory remembers what could go on touching the peer's memory after a kernel fault.
func (c *Conn) noteMemory(a *gpu.Alloc) {
	c.faults.use(a.Device())
	if a.Traits()&gpu.Host != 0 {
		c.mu.Lock()
		c.in.hostMemory = true
		c.mu.Unlock()
	}
}
