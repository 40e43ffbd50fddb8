package ipc_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
)

// A buffer is lent, changed by the receiver, and read again by its owner. Here one process has both ends;
// usually the file goes to a child. check and must stop the program on an error.
func ExampleConn() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	sender, file, err := ipc.Pair()
	check(err)
	defer sender.Close()

	s := must(dev.NewStream())
	defer s.Close()
	arena := must(memory.NewArena(dev, memory.ArenaOptions{}))
	defer arena.Close()
	buf := must(memory.Make[float32](s, arena, 3))
	defer buf.Close()
	check(memory.Fill(s, buf, float32(1)), sender.Send(ctx, s, buf, []byte("frame 1")))

	// The receiver:
	receiver := must(ipc.FileConn(file))
	defer receiver.Close()
	r := must(dev.NewStream())
	defer r.Close()
	msg := must(receiver.Recv(ctx, r)) // r now waits for the sender's fill
	got := make([]float32, 3)
	check(memory.Download(ctx, r, got, msg.Buffer))
	fmt.Println(string(msg.Meta), got)
	check(memory.Fill(r, msg.Buffer, float32(2)), msg.Close())

	// The sender again:
	check(sender.WaitReturned(ctx, buf), memory.Download(ctx, s, got, buf))
	fmt.Println(got)
	// Output:
	// frame 1 [1 1 1]
	// [2 2 2]
}

// Several buffers go in one message, with the types and shapes that a Python receiver needs.
func ExampleConn_SendMessage() {
	ctx := context.Background()
	s := must(must(core.OpenDevice(0)).NewStream())
	defer s.Close()
	sender, file, err := ipc.Pair()
	check(err)
	defer sender.Close()
	image, scores := must(memory.Make[uint8](s, memory.Plain(), 480*640)), must(memory.Make[float32](s, memory.Plain(), 10))
	check(sender.SendMessage(ctx, s, ipc.Outgoing{
		Buffers:  []*memory.Buffer{image, scores},
		Tensors:  []ipc.Tensor{ipc.TensorOf[uint8](480, 640), ipc.TensorOf[float32](10)},
		ReadOnly: true,
	}))
	check(image.Close(), scores.Close()) // freed once the receiver is done too

	// The receiver:
	receiver := must(ipc.FileConn(file))
	defer receiver.Close()
	msg := must(receiver.Recv(ctx, s))
	defer msg.Close()
	for i, tensor := range msg.Tensors {
		fmt.Println(tensor.Type, tensor.Shape, msg.Buffers[i].ReadOnly(), must(ipc.TransportOf(msg.Buffers[i])))
	}
	// Output:
	// uint8 [480 640] true legacy
	// float32 [10] true legacy
}

func ExampleListen() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "app"))
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "gpu.sock")
	listener := must(ipc.Listen(path, ipc.ListenOptions{}))
	defer listener.Close()

	go func() { // the client
		conn := must(ipc.Dial(ctx, path))
		check(conn.SendMessage(ctx, nil, ipc.Outgoing{Meta: []byte("hello")}), conn.Shutdown(ctx))
	}()

	conn := must(listener.Accept(ctx))
	defer conn.Close()
	for {
		msg, err := conn.Recv(ctx, nil)
		if errors.Is(err, ipc.ErrPeerClosed) {
			break
		}
		check(err)
		fmt.Println(string(msg.Meta))
		check(msg.Close())
	}
	// Output: hello
}

// Three frames go through two slots.
func ExampleRing() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	conn, file, err := ipc.Pair()
	check(err)

	go func() { // the writer
		s := must(dev.NewStream())
		arena := must(memory.NewArena(dev, memory.ArenaOptions{}))
		ring := must(ipc.NewRing(s, arena, ipc.RingOptions{Slots: 2, SlotSize: 4}))
		check(ring.AddReader(ctx, conn))
		for i := range uint8(3) {
			slot := must(ring.Acquire(ctx))
			check(memory.Fill(s, slot, i), ring.Publish(slot.Size(), nil))
		}
		check(ring.Close(), conn.Shutdown(ctx), arena.Close(), s.Close())
	}()

	s := must(dev.NewStream())
	defer s.Close()
	peer := must(ipc.FileConn(file))
	defer peer.Close()
	reader := must(ipc.JoinRing(ctx, peer, s))
	defer reader.Close()
	for {
		frame, err := reader.Next(ctx)
		if errors.Is(err, ipc.ErrPeerClosed) {
			break
		}
		got := make([]int8, frame.Len)
		check(err, memory.Download(ctx, s, got, frame.Slot), frame.Release())
		fmt.Println(frame.Number, got)
	}
	// Output:
	// 0 [0 0 0 0]
	// 1 [1 1 1 1]
	// 2 [2 2 2 2]
}
