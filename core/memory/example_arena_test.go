package memory_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
)

func ExampleNewArena() {
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	arena := must(memory.NewArena(dev, memory.ArenaOptions{MaxSize: 1 << 30}))
	defer arena.Close()

	first, second := must(arena.Alloc(s, 1000)), must(arena.Alloc(s, 5000))
	stats := must(arena.Stats())
	fmt.Println(second.Ptr()-first.Ptr(), "bytes apart;", stats.Used, "used of", stats.Reserved)
	check(first.Close(), second.Close())
	// Output: 1024 bytes apart; 6144 used of 2097152
}

// A graph is captured once, and goes on working when the memory under it is replaced.
func ExampleReservation() {
	ctx, dev := context.Background(), must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	virtual := must(memory.NewVirtual(dev, memory.VirtualOptions{}))
	r := must(memory.NewReservation(dev, 8, memory.ReservationOptions{}))
	defer r.Close()
	buf := must(r.View(0, 8))
	defer buf.Close()
	refill := func() {
		fresh := must(virtual.Alloc(s, 8))
		check(r.Map(fresh), fresh.Close())
	}

	refill()
	graph := must(dev.Capture(func(s *core.Stream) error { return memory.Fill(s, buf, int32(7)) }))
	defer graph.Close()
	exec := must(graph.Instantiate(core.InstantiateOptions{}))
	defer exec.Close()

	check(r.Unmap(ctx))
	fmt.Println(errors.Is(exec.Launch(s), core.ErrInvalid))
	refill()
	got := make([]int32, 2)
	check(exec.Launch(s), memory.Download(ctx, s, got, buf))
	fmt.Println(got)
	// Output:
	// true
	// [7 7]
}
