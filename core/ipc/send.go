package ipc

import (
	"context"
	"errors"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/conn"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/ipcevent"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// Outgoing is a message to send. Each of its lists holds at most 1,024 items.
type Outgoing struct {
	// Buffers are lent to the peer. They are buffers or views of any shareable kind.
	Buffers []*memory.Buffer
	// Tensors, unless nil, has one element for each buffer.
	Tensors []Tensor
	// ReadOnly tells the peer not to write to the buffers. Its copies and fills are refused, and virtual
	// memory is mapped read-only. It guards against mistakes, not against the peer.
	ReadOnly bool
	// Events are kept alive until the peer has finished with them.
	Events []*Event
	// Descriptors travel bare, with no ordering and no lifetime. They stay the sender's to close.
	Descriptors []Descriptor
	// Meta is the user's own bytes, at most 1 MiB.
	Meta []byte
}

// Send lends b to the peer, with the user's own bytes. See [Conn.SendMessage].
func (c *Conn) Send(ctx context.Context, s *core.Stream, b *memory.Buffer, meta []byte) error {
	return c.SendMessage(ctx, s, Outgoing{Buffers: []*memory.Buffer{b}, Meta: meta})
}

// SendMessage sends a message. The peer's work on its buffers starts after the work now queued on s, which
// may be nil if there are none. It copies no GPU memory and does not wait for the GPU, but blocks at the
// connection's [Limits], and while the peer does not read. With an error, nothing was sent.
//
// The buffers may be closed at once: their memory is neither freed nor reused until the peer has finished.
// To write to one again, first call [Conn.WaitReturned].
//
// It fails if work on s rests on data that a lost peer left unfinished. A loss that comes after the call is
// not passed on, so a relay that must vouch for its results first calls [Message.Wait] on their inputs.
func (c *Conn) SendMessage(ctx context.Context, s *core.Stream, m Outgoing) error {
	if err := c.checkWith(ctx); err != nil {
		return err
	}
	out, err := m.encode()
	if err != nil {
		return err
	}
	return c.impl().Send(ctx, (*gpu.Stream)(s), &out)
}

// TrySend is [Conn.Send] that does not wait for the peer. See [Conn.TrySendMessage].
func (c *Conn) TrySend(s *core.Stream, b *memory.Buffer, meta []byte) (sent bool, err error) {
	return c.TrySendMessage(s, Outgoing{Buffers: []*memory.Buffer{b}, Meta: meta})
}

// TrySendMessage is [Conn.SendMessage] for a live source, which would rather skip a slow peer. Where that call
// would block, this one sends nothing and returns false. [Conn.SetLimits] sets how far the peer may fall behind.
func (c *Conn) TrySendMessage(s *core.Stream, m Outgoing) (sent bool, err error) {
	if err := c.impl().Check(); err != nil {
		return false, err
	}
	out, err := m.encode()
	if err != nil {
		return false, err
	}
	out.NoWait = true
	if err = c.impl().Send(context.Background(), (*gpu.Stream)(s), &out); errors.Is(err, conn.ErrNoRoom) {
		return false, nil
	}
	return err == nil, err
}

// WaitReturned waits until the peer has finished with every message in which this connection sent b, or
// another view of its allocation. The peer's GPU work on it is then done, so b may be read or overwritten
// on any stream.
//
// The memory is back also if the error matches [ErrPeerLost] or [ErrRefused], but what the peer was to
// write into it is not whole.
func (c *Conn) WaitReturned(ctx context.Context, b *memory.Buffer) error {
	if err := c.checkWith(ctx); err != nil {
		return err
	}
	return c.impl().WaitReturned(ctx, (*gpu.Buffer)(b))
}

// encode checks the message. The caller owns the fds of the result's descriptors.
func (m *Outgoing) encode() (out conn.Outgoing, err error) {
	switch {
	case max(len(m.Buffers), len(m.Events), len(m.Descriptors)) > wire.MaxItems:
		return out, errs.Invalid("a message holds at most %d each of buffers, events and descriptors", wire.MaxItems)
	case len(m.Meta) > wire.MaxMeta:
		return out, errs.Invalid("%d bytes of Meta are above the limit of %d", len(m.Meta), wire.MaxMeta)
	case m.Tensors != nil && len(m.Tensors) != len(m.Buffers):
		return out, errs.Invalid("the message has %d tensors for %d buffers", len(m.Tensors), len(m.Buffers))
	}
	out = conn.Outgoing{Buffers: retype[gpu.Buffer](m.Buffers), Events: retype[ipcevent.Event](m.Events), ReadOnly: m.ReadOnly, Meta: m.Meta}
	for _, t := range m.Tensors {
		out.Tensors = append(out.Tensors, t.encode())
	}
	for _, descriptor := range m.Descriptors {
		d, err := encodeAny(descriptor)
		if err != nil {
			sys.Close((&wire.Message{Descriptors: out.Descriptors}).FDs()...)
			return conn.Outgoing{}, err
		}
		out.Descriptors = append(out.Descriptors, d)
	}
	return out, nil
}
