package ipc

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/conn"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
)

// Message is what [Conn.Recv] returns. Its fields are those of the sender's [Outgoing].
type Message struct {
	Buffer      *memory.Buffer   // the first of Buffers, or nil
	Buffers     []*memory.Buffer // on loan until they, and their views, are closed
	Tensors     []Tensor         // one for each buffer; zero where the sender said nothing
	Events      []*Event         // already opened
	Descriptors []Descriptor     // closed with the message, so import them first
	Meta        []byte           // the receiver's to keep

	dep   gpu.Dependency
	owned []io.Closer
}

// Recv waits for the next message. Later work on s waits for the sender's work on the buffers, and the host
// does not. s may be nil if the message has no buffers.
//
// The host does wait, as in [Conn.RecvWhole], while s is full, or while four other streams of the device wait
// for peers: more would take up the GPU's hardware queues, and stop all streams.
//
// Messages that were whole when the peer closed or was lost are delivered before that error. One that
// cannot be imported is an error that leaves the connection usable, and the sender sees [ErrRefused].
func (c *Conn) Recv(ctx context.Context, s *core.Stream) (*Message, error) {
	if err := c.checkWith(ctx); err != nil {
		return nil, err
	}
	return newMessage(c.impl().Recv(ctx, (*gpu.Stream)(s), false))
}

// RecvWhole is [Conn.Recv] that returns a message only once the sender's work on it has finished. No stream
// is made to wait, so a stalled peer holds up nothing but this call. A server should use it for peers that it
// does not trust to keep up. If ctx ends first, the message stays next in line.
func (c *Conn) RecvWhole(ctx context.Context, s *core.Stream) (*Message, error) {
	if err := c.checkWith(ctx); err != nil {
		return nil, err
	}
	return newMessage(c.impl().Recv(ctx, (*gpu.Stream)(s), true))
}

// GrantAccess lets more of this process's devices use the memory of the messages and rings that it receives from
// now on. Without it, only the GPU that the memory is on can. A device that cannot reach that GPU is left out, and
// so is plain memory. The grant covers all of the chunk or the pool that a buffer is in.
func (c *Conn) GrantAccess(devices ...*core.Device) error {
	if err := c.impl().Check(); err != nil {
		return err
	}
	return c.impl().GrantAccess(retype[gpu.Device](devices))
}

func newMessage(got conn.Message, err error) (*Message, error) {
	if err != nil {
		return nil, err
	}
	m := &Message{Buffers: retype[memory.Buffer](got.Buffers), Events: retype[Event](got.Events), Meta: got.Encoded.Meta, dep: got.Dependency}
	for i, b := range m.Buffers {
		m.Buffer, m.Tensors, m.owned = m.Buffers[0], append(m.Tensors, tensorOf(got.Encoded.Buffers[i].Tensor)), append(m.owned, b)
	}
	for _, e := range m.Events {
		m.owned = append(m.owned, e)
	}
	for _, d := range got.Encoded.Descriptors {
		descriptor := decode(d)
		if closer, ok := descriptor.(io.Closer); ok {
			m.owned = append(m.owned, closer)
		}
		m.Descriptors = append(m.Descriptors, descriptor)
	}
	leak.Track(m, "message")
	return m, nil
}

// Err returns an error that matches [ErrPeerLost] if the sender was lost before it had finished writing the
// buffers. Until its work is done, that can still happen: [Message.Wait] gives the final answer.
func (m *Message) Err() error { return gpu.OrZero(m).dep.Err() }

// Wait waits until the buffers are whole, or never will be. It does not wait for the receiver's own work.
// Call it before the CPU reads pinned memory that was received.
func (m *Message) Wait(ctx context.Context) error { return gpu.OrZero(m).dep.Wait(ctx, nil) }

// Close closes the message's buffers, events and descriptors, and does not wait. The sender is told once
// the work queued on them is done, and their views are closed too.
func (m *Message) Close() (err error) {
	leak.Untrack(m)
	for _, closer := range slices.Backward(gpu.OrZero(m).owned) {
		err = errors.Join(err, closer.Close())
	}
	return err
}
