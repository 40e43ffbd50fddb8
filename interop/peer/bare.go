package main

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
)

// These operations use descriptors and no Conn, as a program does whose peer lacks the Python package.

func (p *peer) eventAndPool() (*ipc.Event, *ipc.PoolDescriptor, error) {
	event, err := ipc.RecordEvent(p.s)
	if err != nil {
		return nil, nil, err
	}
	p.others = append(p.others, event)
	pool, err := ipc.ExportPool(p.pool)
	if err != nil {
		return nil, nil, err
	}
	p.others = append(p.others, pool)
	return event, pool, nil
}

func (p *peer) keepOne(ctx context.Context, r *request) (*memory.Buffer, error) {
	if len(r.Buffers) != 1 {
		return nil, errors.New("an export takes one buffer")
	}
	b, err := p.makeBuffer(ctx, r.Buffers[0])
	if err == nil {
		p.kept = append(p.kept, b)
	}
	return b, err
}

// exportPool gives a pool's fd, one of its buffers, and an event that follows the buffer's filling.
func (p *peer) exportPool(ctx context.Context, r *request) (reply, error) {
	b, err := p.keepOne(ctx, r)
	if err != nil {
		return nil, err
	}
	event, pool, err := p.eventAndPool()
	if err != nil {
		return nil, err
	}
	buffer, err := ipc.ExportBuffer(b)
	return reply{"fds": []int{pool.FD()}, "buffer": buffer, "event": event.Descriptor()}, err
}

// exportLegacy gives the legacy descriptor of a buffer that has been filled.
func (p *peer) exportLegacy(ctx context.Context, r *request) (reply, error) {
	b, err := p.keepOne(ctx, r)
	if err != nil {
		return nil, err
	}
	buffer, err := ipc.ExportLegacy(b)
	return reply{"buffer": buffer}, errors.Join(err, p.s.Sync(ctx))
}

// importPool opens another library's pool, buffer and event from their parts. The buffer is kept,
// and s waits for the event.
func (p *peer) importPool(_ context.Context, r *request) (reply, error) {
	if len(r.fds) != 1 || len(r.Data) != 64 || len(r.Event) != 64 {
		return nil, errors.New("an import takes a file descriptor and two handles of 64 bytes")
	}
	descriptor, err := ipc.NewPoolDescriptor(r.fds[0], ipc.PoolInfo{Device: p.dev.UUID()})
	if err = errors.Join(err, unix.Close(r.fds[0])); err != nil {
		return nil, err
	}
	p.others = append(p.others, descriptor)
	pool, err := descriptor.Import()
	if err != nil {
		return nil, err
	}
	p.others = append(p.others, pool)
	b, err := pool.Import(ipc.BufferDescriptor{Data: [64]byte(r.Data), Size: r.Size})
	if err != nil {
		return nil, err
	}
	p.kept = append(p.kept, b)
	event, err := ipc.EventDescriptor{Device: p.dev.UUID(), Handle: [64]byte(r.Event)}.Import()
	if err != nil {
		return nil, err
	}
	p.others = append(p.others, event)
	return nil, event.WaitOn(p.s)
}

// readKept reads the kept buffers.
func (p *peer) readKept(ctx context.Context, _ *request) (reply, error) {
	return p.checksums(ctx, p.kept...)
}
