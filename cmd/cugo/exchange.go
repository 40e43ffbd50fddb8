package main

import (
	"context"
	"time"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
)

// transport is a value of --via.
type transport string

const (
	viaArena  transport = "arena"
	viaPool   transport = "pool"
	viaVMM    transport = "vmm"
	viaFabric transport = "fabric"
	viaLegacy transport = "legacy"
)

// transportNames describe how a buffer crosses.
var transportNames = map[ipc.Transport]string{
	ipc.ViaPool:   "a shareable pool",
	ipc.ViaFD:     "virtual memory, by file descriptor",
	ipc.ViaFabric: "virtual memory, by fabric handle",
	ipc.ViaLegacy: "plain memory, by legacy handle",
}

const receiverRole = "receiver"

// allocate returns size bytes of the kind of memory that crosses by t.
func (t transport) allocate(s *core.Stream, size int) (*memory.Buffer, error) {
	resource := memory.Plain()
	switch t {
	case viaArena:
		arena, err := memory.NewArena(s.Device(), memory.ArenaOptions{})
		if err != nil {
			return nil, err
		}
		defer arena.Close() // its chunk lasts as long as its buffer
		resource = arena
	case viaPool:
		// A cap spares the address space that the driver would reserve.
		pool, err := memory.NewPool(s.Device(), memory.PoolOptions{Shareable: true, MaxSize: size + 64<<20})
		if err != nil {
			return nil, err
		}
		defer pool.Close() // it lasts as long as its buffer
		resource = pool
	case viaVMM, viaFabric:
		sharing := memory.ShareFD
		if t == viaFabric {
			sharing = memory.ShareFabric
		}
		virtual, err := memory.NewVirtual(s.Device(), memory.VirtualOptions{Sharing: sharing})
		if err != nil {
			return nil, err
		}
		resource = virtual
	}
	return memory.Make[byte](s, resource, size)
}

// stopwatch reports how long each step took.
type stopwatch struct {
	last   time.Time
	report func(step string, took time.Duration)
}

func (w *stopwatch) lap(step string) {
	if w != nil {
		w.report(step, time.Since(w.last))
		w.last = time.Now()
	}
}

// exchange uploads data into buf, has this process and a second one each run a kernel on it, and checks
// the result. watch may be nil.
func (w *worker) exchange(ctx context.Context, d driver, buf *memory.Buffer, data []byte, watch *stopwatch) (err error) {
	p, err := startPeer(d, receiverRole)
	if err != nil {
		return err
	}
	defer func() { err = p.finish(ctx, err) }()
	ready, err := p.conn.Recv(ctx, nil)
	if err != nil {
		return err
	}
	ready.Close()
	watch.lap("start")

	if err := memory.Upload(ctx, w.s, buf, data); err != nil {
		return err
	}
	watch.lap("upload")

	if err := w.mix(buf, senderValue); err != nil {
		return err
	}
	if err := p.conn.Send(ctx, w.s, buf, nil); err != nil {
		return err
	}
	watch.lap("send")

	if err := p.conn.WaitReturned(ctx, buf); err != nil {
		return err
	}
	watch.lap("return")

	result := make([]byte, len(data))
	if err := memory.Download(ctx, w.s, result, buf); err != nil {
		return err
	}
	watch.lap("download")
	return compare(data, result, senderValue, receiverValue)
}

// receive is the second process of an exchange.
func receive(ctx context.Context) (none outcome, err error) {
	conn, err := connectToParent()
	if err != nil {
		return none, err
	}
	// After a failure nothing is closed: exiting tells the parent that the work was not done.
	w, err := newWorker()
	if err != nil {
		return none, err
	}
	if err := conn.SendMessage(ctx, nil, ipc.Outgoing{Meta: []byte("ready")}); err != nil {
		return none, err
	}
	msg, err := conn.Recv(ctx, w.s) // the stream now waits for the sender's kernel
	if err != nil {
		return none, err
	}
	if err := w.mix(msg.Buffer, receiverValue); err != nil {
		return none, err
	}
	if err := msg.Close(); err != nil { // tells the sender, after the kernel
		return none, err
	}
	if err := w.s.Sync(ctx); err != nil {
		return none, err
	}
	defer w.close()
	return none, conn.Shutdown(ctx)
}
