package ipc

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/sys"
)

// Message is what [Conn.Recv] returns. Its fields are those of the sender's [Outgoing].
type Message struct {
	Buffer      *memory.Buffer   // the first of Buffers, or nil
	Buffers     []*memory.Buffer // on loan until they, and their views, are closed
	Tensors     []Tensor         // one for each buffer; zero where the sender said nothing
	Events      []*Event         // already opened
	Descriptors []Descriptor     // closed with the message, so import them first
	Meta        []byte           // the receiver's to keep

	dep   gpu.Dep
	owned []io.Closer
}

// Recv waits for the next message. Later work on s waits for the sender's work on the buffers, and the host
// does not. s may be nil if the message has no buffers.
//
// Messages that were whole when the peer closed or was lost are delivered before that error. One that
// cannot be imported is an error that leaves the connection usable, and the sender sees [ErrRefused].
func (c *Conn) Recv(ctx context.Context, s *core.Stream) (*Message, error) {
	stream := (*gpu.Stream)(s)
	if err := c.checkWith(ctx); err != nil {
		return nil, err
	}
	l, err := c.next(ctx, stream, &c.in.messages)
	if err != nil {
		return nil, err
	}
	defer l.partDone()
	m, err := l.open(stream)
	if err != nil {
		return nil, c.explain(err)
	}
	if m.Buffer != nil {
		c.health.arm()
	}
	leak.Track(m, "message")
	return m, nil
}

// next takes the first lease off a queue. The caller has one of its parts.
func (c *Conn) next(ctx context.Context, s *gpu.Stream, queue *[]*inLease) (*inLease, error) {
	if s != nil {
		if err := s.Check("receive"); err != nil {
			return nil, err
		}
		c.health.use(s.Device())
	}
	if ctx.Err() != nil {
		return nil, errs.Cancelled(ctx)
	}
	if err := c.await(ctx, func() bool { return len(*queue) > 0 || c.err != nil }); err != nil {
		return nil, err
	}
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return nil, errs.Closed("connection")
	case len(*queue) == 0 && c.in.cutShort != nil:
		return nil, c.in.cutShort
	case len(*queue) == 0:
		return nil, c.err
	}
	l := (*queue)[0]
	if s == nil && len(l.regions) > 0 {
		return nil, errs.Invalid("the next message has buffers, so receiving it needs a stream")
	}
	if s != nil && s.IsClosed() {
		return nil, errs.Closed("stream")
	}
	(*queue)[0], *queue = nil, (*queue)[1:]
	l.parts.Store(1)
	return l, nil
}

// exitLag is how long a failed import waits to learn that the reason was the peer's death.
const exitLag = 100 * time.Millisecond

// explain adds the peer's loss to a failure that it may have caused.
func (c *Conn) explain(err error) error {
	if errors.Is(err, ErrPeerLost) {
		return err
	}
	select {
	case <-c.ended:
	case <-time.After(exitLag):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Join(err, c.out.loss)
}

// open imports a lease. If that fails, the lease is refused.
func (l *inLease) open(s *gpu.Stream) (*Message, error) {
	encoded := l.message
	m := &Message{Meta: encoded.Meta, dep: l.dep}
	err := l.openBuffers(s, m)
	for i := 0; err == nil && i < len(encoded.Events); i++ {
		var e *Event
		if e, err = eventDescriptor(encoded.Events[i]).open(l.partDone); err == nil {
			l.parts.Add(1)
			m.Events, m.owned = append(m.Events, e), append(m.owned, e)
		}
	}
	if err != nil {
		l.refused = true
		sys.Close(encoded.FDs()...)
		return nil, errors.Join(err, m.Close())
	}
	for _, d := range encoded.Descriptors {
		descriptor := decode(d)
		if closer, ok := descriptor.(io.Closer); ok {
			m.owned = append(m.owned, closer)
		}
		m.Descriptors = append(m.Descriptors, descriptor)
	}
	return m, nil
}

func (l *inLease) openBuffers(s *gpu.Stream, m *Message) error {
	if err := arrived(l.message.FDs()); err != nil || len(l.regions) == 0 {
		return err
	}
	if l.unordered {
		return errs.Hint(arrived([]int{-1}), "they included the connection's counters, so connect again")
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
			if err := region.open(s.Device()); err != nil {
				return err
			}
			traits := gpu.Leased
			if region.ReadOnly {
				traits |= gpu.ReadOnly
			}
			a.InitOver(region.buffer, traits, l, s)
			l.conn.noteMemory(a)
		}
		a.SetDep(l.dep)
		l.parts.Add(1)
		b := (*memory.Buffer)(a.Buffer(encoded.Offset, encoded.Size))
		m.Buffers, m.Tensors, m.owned = append(m.Buffers, b), append(m.Tensors, tensorOf(encoded.Tensor)), append(m.owned, b)
	}
	m.Buffer = m.Buffers[0]
	if l.lane == nil {
		return nil
	}
	if err := l.lane.Await(s, l.dep.Seq); err != nil {
		return err
	}
	s.Depend(l.dep)
	return nil
}

// noteMemory remembers what could go on touching the peer's memory after a kernel fault.
func (c *Conn) noteMemory(a *gpu.Alloc) {
	c.health.use(a.Device())
	if a.Traits()&gpu.Host != 0 {
		c.mu.Lock()
		c.in.hostMemory = true
		c.mu.Unlock()
	}
}

// Err returns an error that matches [ErrPeerLost] if the sender was lost before it had finished writing the
// buffers. Until its work is done, that can still happen: [Message.Wait] gives the final answer.
func (m *Message) Err() error { return gpu.OrZero(m).dep.Err() }

// Wait waits until the buffers are whole, or never will be. It does not wait for the receiver's own work.
// Call it before the CPU reads pinned memory that was received.
func (m *Message) Wait(ctx context.Context) error { return waitWhole(ctx, gpu.OrZero(m).dep, nil) }

// waitWhole waits for the outcome of dep, or until a ring closes stop.
func waitWhole(ctx context.Context, dep gpu.Dep, stop <-chan struct{}) error {
	if ctx == nil {
		return errs.Missing("context")
	}
	for start := time.Now(); dep.Source != nil; gpu.Nap(time.Since(start)) {
		if finished, err := dep.Source.Outcome(dep.Seq); finished || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return errs.Cancelled(ctx)
		case <-stop:
			return errs.Closed("ring")
		default:
		}
	}
	return nil
}

// Close closes the message's buffers, events and descriptors, and does not wait. The sender is told once
// the work queued on them is done, and their views are closed too.
func (m *Message) Close() (err error) {
	leak.Untrack(m)
	for _, closer := range slices.Backward(gpu.OrZero(m).owned) {
		err = errors.Join(err, closer.Close())
	}
	return err
}
