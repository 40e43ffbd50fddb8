// Ring streams frames from a writer process to a reader process, through a few slots of GPU memory
// that the reader maps once. With no GPU, run it with -sim.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
)

const (
	frames = 100
	pixels = 160 * 120 // of 4 bytes each
)

func main() {
	simulated := flag.Bool("sim", false, "use the simulator")
	socket := flag.String("read", "", "be the reader of the writer at this `socket`; the writer starts one")
	flag.Parse()
	if *simulated {
		check(sim.Enable(sim.Config{}))
	}
	s := must(must(core.OpenDevice(0)).NewStream())
	defer s.Close()
	if *socket != "" {
		read(context.Background(), s, *socket)
	} else {
		write(context.Background(), s)
	}
}

func write(ctx context.Context, s *core.Stream) {
	arena := must(memory.NewArena(s.Device(), memory.ArenaOptions{}))
	defer arena.Close()
	ring := must(ipc.NewRing(s, arena, ipc.RingOptions{Slots: 8, SlotSize: 4 * pixels}))

	socket := fmt.Sprint("@ring-", os.Getpid()) // with @ it has no file; between containers, use a path
	listener := must(ipc.Listen(socket, ipc.ListenOptions{}))
	defer listener.Close()

	reader := exec.Command(must(os.Executable()), append([]string{"-read", socket}, os.Args[1:]...)...)
	reader.Stdout, reader.Stderr = os.Stdout, os.Stderr
	check(reader.Start())
	exited := make(chan struct{})
	go func() { check(reader.Wait()); close(exited) }()

	conn := must(listener.Accept(ctx))
	check(ring.AddReader(ctx, conn))
	for i := range uint32(frames) {
		slot := must(ring.Acquire(ctx)) // waits while all the slots are in use
		color := 0xff000000 | i
		check(memory.Fill(s, slot, color)) // stands for a decoder or a kernel
		check(ring.Publish(slot.Size(), binary.LittleEndian.AppendUint32(nil, color)))
	}
	check(ring.Close())
	check(conn.Shutdown(ctx)) // waits until the reader has finished
	<-exited
}

func read(ctx context.Context, s *core.Stream, socket string) {
	conn := must(ipc.Dial(ctx, socket))
	reader := must(ipc.JoinRing(ctx, conn, s))
	image := make([]uint32, pixels)
	count := 0
	for ; ; count++ {
		frame, err := reader.Next(ctx) // s now waits for the writer's work on the frame
		if errors.Is(err, ipc.ErrPeerClosed) {
			break
		}
		check(err) // ipc.ErrPeerLost if the writer crashed
		color := binary.LittleEndian.Uint32(frame.Meta)
		check(memory.Download(ctx, s, image, frame.Slot)) // a kernel could read it in place
		check(frame.Release())
		for i, pixel := range image {
			if pixel != color {
				log.Fatalf("frame %d: pixel %d is %#x, and should be %#x", frame.Number, i, pixel, color)
			}
		}
	}
	check(reader.Close())
	check(conn.Shutdown(ctx))
	fmt.Printf("verified %d frames\n", count)
}

func must[T any](v T, err error) T { check(err); return v }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
