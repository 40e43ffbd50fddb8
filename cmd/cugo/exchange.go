package main

import (
	"context"
	"fmt"
	"time"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/kernels"
)

// transport is a value of --via.
type transport string

const (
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

// What each process's kernel adds to every byte.
const (
	senderAdds   uint8 = 3
	receiverAdds uint8 = 40
)

const receiverRole = "receiver"

// allocate returns size bytes of the kind of memory that crosses by t.
func (t transport) allocate(s *core.Stream, size int) (*memory.Buffer, error) {
	resource := memory.Plain()
	switch t {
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
	// An empty allocation has no memory to share, so an empty input is a view of one byte.
	whole, err := resource.Alloc(s, max(size, 1))
	if err != nil {
		return nil, err
	}
	defer whole.Close()
	return whole.View(0, size)
}

// worker is what a process needs to run kernels on the first device.
type worker struct {
	dev     *core.Device
	s       *core.Stream
	kernels *kernels.Set
}

func newWorker() (*worker, error) {
	dev, err := core.OpenDevice(0)
	if err != nil {
		return nil, err
	}
	w := &worker{dev: dev}
	if w.s, err = dev.NewStream(); err != nil {
		return nil, err
	}
	if w.kernels, err = kernels.Load(dev); err != nil {
		w.s.Close()
		return nil, err
	}
	return w, nil
}

func (w *worker) close() {
	w.kernels.Module.Close()
	w.s.Close()
}

// add queues a kernel that adds value to every byte of b.
func (w *worker) add(b *memory.Buffer, value uint8) error {
	return w.kernels.AddBytes.Launch(w.s, kernels.Over(b.Size()), b, uint64(b.Size()), value)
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

	if err := w.add(buf, senderAdds); err != nil {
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
	return compare(data, result, senderAdds+receiverAdds)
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
	if err := w.add(msg.Buffer, receiverAdds); err != nil {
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

// compare checks that each byte of result is that of data, plus added.
func compare(data, result []byte, added uint8) error {
	wrong, first := 0, 0
	for i, b := range data {
		if result[i] != b+added {
			if wrong++; wrong == 1 {
				first = i
			}
		}
	}
	if wrong == 0 {
		return nil
	}
	return &failure{
		Cause: fmt.Sprintf("wrong result: %d of %d bytes differ from the CPU's; the first, at offset %d, is %d and should be %d",
			wrong, len(data), first, result[first], data[first]+added),
		Remedy: "check the GPU's health (nvidia-smi -q -d ECC, and Xid errors in dmesg); if it is sound, report a bug in cugo",
	}
}
