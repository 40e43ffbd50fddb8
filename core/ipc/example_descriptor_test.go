package ipc_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
)

// Bare descriptors leave ordering and lifetime to the user: an event orders each side after the other, and
// the owner keeps its buffer until the importer has let go.
func Example_poolAndEvent() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	owner, file, err := ipc.Pair()
	check(err)
	defer owner.Close()

	s := must(dev.NewStream())
	defer s.Close()
	pool := must(memory.NewPool(dev, memory.PoolOptions{Shareable: true}))
	defer pool.Close()
	buf := must(memory.Make[int32](s, pool, 4))
	defer buf.Close()
	check(memory.Fill(s, buf, int32(1)))
	ready, shared := must(ipc.RecordEvent(s)), must(ipc.ExportPool(pool))
	check(owner.SendMessage(ctx, nil, ipc.Outgoing{
		Descriptors: []ipc.Descriptor{shared, must(ipc.ExportBuffer(buf))},
		Events:      []*ipc.Event{ready},
	}), shared.Close(), ready.Close())

	// The importer:
	importer := must(ipc.FileConn(file))
	r := must(dev.NewStream())
	msg := must(importer.Recv(ctx, nil))
	imported := must(msg.Descriptors[0].(*ipc.PoolDescriptor).Import())
	theirs := must(imported.Import(msg.Descriptors[1].(ipc.BufferDescriptor)))
	half := must(theirs.View(8, 8))
	check(msg.Events[0].WaitOn(r), memory.Fill(r, half, int32(2)))
	done := must(ipc.RecordEvent(r))
	check(importer.SendMessage(ctx, nil, ipc.Outgoing{Events: []*ipc.Event{done}}))
	check(half.Close(), theirs.Close(), imported.Close(), done.Close(), msg.Close(), r.Close())
	check(dev.Sync(ctx), importer.Close())

	// The owner again:
	reply := must(owner.Recv(ctx, nil))
	got := make([]int32, 4)
	check(reply.Events[0].WaitOn(s), memory.Download(ctx, s, got, buf), reply.Close())
	fmt.Println(got)
	_, err = owner.Recv(ctx, nil)
	fmt.Println("may free:", errors.Is(err, ipc.ErrPeerClosed))
	// Output:
	// [1 1 2 2]
	// may free: true
}

// A transport of one's own carries the pool's file descriptor and its PoolInfo.
func ExamplePoolDescriptor() {
	dev := must(core.OpenDevice(0))
	pool := must(memory.NewPool(dev, memory.PoolOptions{Shareable: true}))
	defer pool.Close()
	exported := must(ipc.ExportPool(pool))
	defer exported.Close()
	fd, info := exported.FD(), exported.Info()

	// The importer:
	rebuilt := must(ipc.NewPoolDescriptor(fd, info))
	defer rebuilt.Close()
	imported := must(rebuilt.Import())
	defer imported.Close()
	fmt.Println(imported.Info() == info, imported.Device().UUID() == dev.UUID())
	// Output: true true
}

// Once its pool has crossed, a buffer or a view is plain data.
func ExampleBufferDescriptor() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	pool := must(memory.NewPool(dev, memory.PoolOptions{Shareable: true}))
	defer pool.Close()
	shared := must(ipc.ExportPool(pool))
	defer shared.Close()
	buf := must(pool.Alloc(s, 11))
	defer buf.Close()
	check(memory.Upload(ctx, s, buf, []byte("hello world")), s.Sync(ctx))
	word := must(buf.View(6, 5))
	defer word.Close()
	data := must(must(ipc.ExportBuffer(word)).MarshalBinary())

	// The importer:
	var d ipc.BufferDescriptor
	check(d.UnmarshalBinary(data))
	imported := must(shared.Import())
	defer imported.Close()
	theirs, got := must(imported.Import(d)), make([]byte, d.Size)
	check(memory.Download(ctx, s, got, theirs), theirs.Close(), dev.Sync(ctx))
	fmt.Println(d.Offset, string(got))
	// Output: 6 world
}

func ExampleEventDescriptor() {
	s := must(must(core.OpenDevice(0)).NewStream())
	defer s.Close()
	event := must(ipc.RecordEvent(s))
	defer event.Close() // not before the importer has finished waiting
	text := must(json.Marshal(event.Descriptor()))

	// The importer:
	var d ipc.EventDescriptor
	check(json.Unmarshal(text, &d))
	imported := must(d.Import())
	defer imported.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	check(imported.Sync(ctx))
	fmt.Println(must(imported.Finished()))
	// Output: true
}

// The descriptor keeps the memory after the exporter has let go.
func ExampleFDDescriptor() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	buf := must(must(memory.NewVirtual(dev, memory.VirtualOptions{})).Alloc(s, 4))
	head := must(buf.View(0, 4))
	check(memory.Fill(s, head, uint8(7)), s.Sync(ctx))
	exported := must(ipc.ExportFD(head))
	defer exported.Close()
	check(head.Close(), buf.Close())

	// The importer, which got the parts over a transport of its own:
	rebuilt := must(ipc.NewFDDescriptor(exported.FDs(), exported.Layout()))
	theirs := must(rebuilt.Import(ipc.ImportOptions{ReadOnly: true}))
	got := make([]int8, 4)
	check(rebuilt.Close(), memory.Download(ctx, s, got, theirs), theirs.Close())
	fmt.Println(got)
	// Output: [7 7 7 7]
}

// This needs an NVLink fabric and an IMEX channel, or the simulator with sim.FabricWorking.
func ExampleFabricDescriptor() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	buf := must(must(memory.NewVirtual(dev, memory.VirtualOptions{Sharing: memory.ShareFabric})).Alloc(s, 2<<20))
	defer buf.Close() // not before everyone has imported it
	check(memory.Fill(s, buf, uint8(7)), s.Sync(ctx))
	type request struct{ Weights ipc.FabricDescriptor }
	text := must(json.Marshal(request{must(ipc.ExportFabric(buf))}))

	// The importer, on any node of the fabric:
	var r request
	check(json.Unmarshal(text, &r))
	theirs := must(r.Weights.Import(ipc.ImportOptions{}))
	got := make([]int8, theirs.Size())
	check(memory.Download(ctx, s, got, theirs), theirs.Close())
	fmt.Println(r.Weights.Layout().Sizes, got[:4])
	// Output: [2097152] [7 7 7 7]
}

// Triton and PyTorch take the fields Handle, Offset and Size.
func ExampleLegacyDescriptor() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	buf := must(memory.Plain().Alloc(s, 11))
	defer buf.Close()
	check(memory.Upload(ctx, s, buf, []byte("hello world")), s.Sync(ctx))
	word := must(buf.View(6, 5))
	defer word.Close()
	d := must(ipc.ExportLegacy(word))

	// The importer:
	theirs, got := must(d.Import()), make([]byte, d.Size)
	check(memory.Download(ctx, s, got, theirs), theirs.Close(), dev.Sync(ctx))
	fmt.Println(d.Offset, string(got))
	// Output: 6 world
}
