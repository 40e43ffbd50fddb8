package main

import (
	"context"
	"errors"
	"hash/crc32"
	"os"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
)

var errNoMessage = errors.New("no message is open")

func (p *peer) adopt(_ context.Context, r *request) (_ reply, err error) {
	if len(r.fds) != 1 {
		return nil, errors.New("adopt takes one file descriptor")
	}
	p.conn, err = ipc.FileConn(os.NewFile(uintptr(r.fds[0]), "socket"))
	return nil, err
}

func (p *peer) dial(ctx context.Context, r *request) (_ reply, err error) {
	p.conn, err = ipc.Dial(ctx, r.Path)
	return nil, err
}

func (p *peer) listen(_ context.Context, r *request) (_ reply, err error) {
	p.listener, err = ipc.Listen(r.Path, ipc.ListenOptions{})
	return nil, err
}

func (p *peer) accept(ctx context.Context, _ *request) (_ reply, err error) {
	p.conn, err = p.listener.Accept(ctx)
	return nil, err
}

func (p *peer) send(ctx context.Context, r *request) (_ reply, err error) {
	out := ipc.Outgoing{ReadOnly: r.ReadOnly, Meta: append(r.Meta, make([]byte, r.MetaSize)...)}
	var made []*memory.Buffer
	defer func() {
		if r.Keep {
			p.kept = append(p.kept, made...)
		} else {
			err = errors.Join(err, closeAll(made))
		}
	}()
	for _, wanted := range r.Buffers {
		b, err := p.makeBuffer(ctx, wanted)
		if err != nil {
			return nil, err
		}
		made, out.Tensors = append(made, b), append(out.Tensors, wanted.Tensor)
	}
	if out.Buffers = made; r.Again {
		out.Buffers = p.kept
	}
	if r.Extras {
		event, pool, err := p.eventAndPool()
		if err != nil {
			return nil, err
		}
		out.Events, out.Descriptors = []*ipc.Event{event}, []ipc.Descriptor{pool}
	}
	return nil, p.conn.SendMessage(ctx, p.s, out)
}

// returned waits until the kept buffers are back, and reads them.
func (p *peer) returned(ctx context.Context, _ *request) (reply, error) {
	for _, b := range p.kept {
		if err := p.conn.WaitReturned(ctx, b); err != nil {
			return nil, err
		}
	}
	return p.checksums(ctx, p.kept...)
}

// invite asks the other side to read a ring.
func (p *peer) invite(ctx context.Context, _ *request) (reply, error) {
	ring, err := ipc.NewRing(p.s, p.pool, ipc.RingOptions{Slots: 2, SlotSize: 1024})
	if err != nil {
		return nil, err
	}
	p.others = append(p.others, ring)
	return nil, ring.AddReader(ctx, p.conn)
}

func (p *peer) recv(ctx context.Context, _ *request) (reply, error) {
	m, err := p.conn.Recv(ctx, p.s)
	if err != nil {
		return nil, err
	}
	p.messages = append(p.messages, m)
	tensors := []reply{}
	for i, t := range m.Tensors {
		tensors = append(tensors, reply{"dtype": t.Type.String(), "shape": t.Shape, "strides": t.Strides, "size": m.Buffers[i].Size()})
	}
	return reply{"meta": crc32.ChecksumIEEE(m.Meta), "tensors": tensors}, nil
}

// read reads the oldest open message.
func (p *peer) read(ctx context.Context, _ *request) (reply, error) {
	if len(p.messages) == 0 {
		return nil, errNoMessage
	}
	return p.checksums(ctx, p.messages[0].Buffers...)
}

// release closes the oldest open message.
func (p *peer) release(context.Context, *request) (reply, error) {
	if len(p.messages) == 0 {
		return nil, errNoMessage
	}
	m := p.messages[0]
	p.messages = p.messages[1:]
	return nil, m.Close()
}

func (p *peer) close(context.Context, *request) (reply, error) { return nil, p.conn.Close() }

func (p *peer) shutdown(ctx context.Context, _ *request) (reply, error) {
	return nil, p.conn.Shutdown(ctx)
}
