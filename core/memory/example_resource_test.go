package memory_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
)

func ExampleNewPool() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	pool := must(memory.NewPool(dev, memory.PoolOptions{MaxSize: 64 << 20, Keep: memory.KeepAll}))
	defer pool.Close()
	report := func() {
		stats := must(pool.Stats())
		fmt.Println(stats.Used>>20, "MiB used,", stats.Reserved>>20, "reserved")
	}

	buf := must(pool.Alloc(s, 64<<20))
	_, err := pool.Alloc(s, 1)
	fmt.Println(errors.Is(err, core.ErrOutOfMemory))
	check(buf.Close(), s.Sync(ctx))
	report()
	check(pool.Trim(0))
	report()
	// Output:
	// true
	// 0 MiB used, 64 reserved
	// 0 MiB used, 0 reserved
}

func ExamplePool_SetPeers() {
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	pool := must(memory.NewPool(dev, memory.PoolOptions{MaxSize: 32 << 20}))
	defer pool.Close()
	buf := must(pool.Alloc(s, 1024))
	defer buf.Close()
	second := must(core.OpenDevice(1))
	there := must(second.NewStream())
	defer there.Close()
	check(there.WaitStream(s))

	fmt.Println(errors.Is(memory.Fill(there, buf, uint8(1)), core.ErrWrongDevice))
	check(pool.SetPeers(second))
	fmt.Println(memory.Fill(there, buf, uint8(1)))
	// Output:
	// true
	// <nil>
}

func ExampleNewPinnedPool() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	pool := must(memory.NewPinnedPool(dev, memory.PinnedPoolOptions{MaxSize: 32 << 20, Location: memory.OnNode(0)}))
	defer pool.Close()
	buf := must(pool.Alloc(s, 3))
	defer buf.Close()
	check(memory.Fill(s, buf, uint8(1)), s.Sync(ctx))
	fmt.Println(must(memory.Slice[int8](buf)), "on", pool.Location())
	// Output: [1 1 1] on NUMA node 0
}

func ExampleNewManagedPool() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	pool := must(memory.NewManagedPool(dev, memory.ManagedPoolOptions{Preferred: memory.OnDevice(dev)}))
	defer pool.Close()
	buf := must(pool.Alloc(s, 3))
	defer buf.Close()
	check(memory.Fill(s, buf, uint8(1)), s.Sync(ctx))
	fmt.Println(must(memory.Slice[int8](buf)), "prefers", pool.Location())
	// Output: [1 1 1] prefers device 0
}

func ExampleNewCache() {
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	cache := must(memory.NewCache(must(memory.Default(dev)), 64<<20))
	defer cache.Close()
	for range 100 {
		buf := must(cache.Alloc(s, 1<<20))
		check(memory.Fill(s, buf, uint8(0)), buf.Close())
	}
	fmt.Printf("%+v\n", cache.Stats())
	// Output: {Bytes:1048576 Hits:99 Misses:1}
}

func ExampleVirtual_Grow() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	virtual := must(memory.NewVirtual(dev, memory.VirtualOptions{}))
	small := must(virtual.Alloc(s, 1<<20))
	check(memory.Fill(s, small, uint8(7)))

	large := must(virtual.Grow(small, 5<<20))
	defer large.Close()
	check(small.Close())
	got := make([]int8, large.Size())
	check(memory.Download(ctx, s, got, large))
	fmt.Println(large.Size()>>20, "MiB that start with", got[:3])
	// Output: 6 MiB that start with [7 7 7]
}

// One function runs directly, and as a graph.
func ExampleGraphMemory() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	graphs := must(memory.NewGraphMemory(dev))
	target := must(graphs.Alloc(s, 2))
	defer target.Close()
	work := func(s *core.Stream) error {
		scratch, err := graphs.Alloc(s, 2)
		if err != nil {
			return err
		}
		return errors.Join(memory.Fill(s, scratch, uint8(3)), memory.Copy(s, target, scratch), scratch.Close())
	}
	got := make([]int8, 2)
	check(work(s), memory.Download(ctx, s, got, target))
	fmt.Println(got)

	graph := must(dev.Capture(work))
	defer graph.Close()
	exec := must(graph.Instantiate(core.InstantiateOptions{}))
	defer exec.Close()
	check(memory.Fill(s, target, uint8(0)), exec.Launch(s), memory.Download(ctx, s, got, target))
	fmt.Println(got)
	// Output:
	// [3 3]
	// [3 3]
}

// zeroed is a resource that clears what another allocates.
type zeroed struct{ memory.Resource }

func (z zeroed) Alloc(s *core.Stream, size int) (*memory.Buffer, error) {
	buf, err := z.Resource.Alloc(s, size)
	if err != nil {
		return nil, err
	}
	if err := memory.Fill(s, buf, uint8(0)); err != nil {
		return nil, errors.Join(err, buf.Close())
	}
	return buf, nil
}

func ExampleResource() {
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	buf := must(memory.Make[int32](s, zeroed{must(memory.Default(dev))}, 3))
	defer buf.Close()
	got := []int32{1, 2, 3}
	check(memory.Download(context.Background(), s, got, buf))
	fmt.Println(got)
	// Output: [0 0 0]
}
