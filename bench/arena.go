package main

import (
	"math/rand/v2"
	"time"

	"github.com/cugo/cugo/bench/internal/plainc"
	"github.com/cugo/cugo/bench/internal/report"
	"github.com/cugo/cugo/core/memory"
)

func (t *trial) arena() *memory.Arena {
	return own(t, must(memory.NewArena(t.dev, memory.ArenaOptions{})))
}

// replacing is a side that keeps some buffers live, and replaces one at random in each operation.
func (t *trial) replacing(who string, live int, replace func([]plainc.Replacement) time.Duration) side {
	random, steps := rand.New(rand.NewPCG(1, 0)), make([]plainc.Replacement, live)
	for i := range steps {
		steps[i] = plainc.Replacement{Slot: uint32(i), Size: uint32(sizeBetween(random, 256, 256*kib))}
	}
	replace(steps)
	for i := range steps {
		steps[i].Size = 0
	}
	own(t, closerFunc(func() error { return catch(func() { replace(steps) }) }))
	return side{who: who, run: func(n int) time.Duration {
		defer t.sync()
		steps := make([]plainc.Replacement, n)
		for i := range steps {
			steps[i] = plainc.Replacement{Slot: uint32(random.IntN(live)), Size: uint32(sizeBetween(random, 256, 256*kib))}
		}
		return replace(steps)
	}}
}

func allocateArenaRow(t *trial) {
	fromArena := func(who string, live int) side {
		arena, held := t.arena(), make([]*memory.Buffer, live)
		own(t, closerFunc(func() error {
			return catch(func() { expect("the arena's count of used bytes", must(arena.Stats()).Used, 0) })
		}))
		return t.replacing(who, live, func(steps []plainc.Replacement) time.Duration {
			start := time.Now()
			for _, step := range steps {
				if check(held[step.Slot].Close()); step.Size > 0 {
					held[step.Slot] = must(arena.Alloc(t.s, int(step.Size)))
				}
			}
			return time.Since(start)
		})
	}
	live := t.scaled(10000, 100)
	pool, held := t.pool(false), make([]uint64, live)
	t.compare(11, 5*live, fromArena(cugo, live), t.replacing(plainC, live, func(steps []plainc.Replacement) time.Duration {
		return must(t.c.Replace(pool.Handle(), held, steps))
	}), fromArena(fewLive, live/10))
}

func sendArenaRow(t *trial) {
	arena, random := t.arena(), rand.New(rand.NewPCG(1, 0))
	t.startReceiver()
	sizes := func(n int) (list []int) {
		for range n {
			list = append(list, sizeBetween(random, 4*kib, t.scaled(gib, mib)))
		}
		return list
	}
	var mark uint32
	sending := side{who: cugo, run: func(n int) (took time.Duration) {
		list := sizes(n)
		t.beside(request{Step: cugo, N: n, Mark: mark}, func() {
			start := time.Now()
			for _, size := range list {
				t.lend(arena, size, mark)
			}
			took = time.Since(start)
		})
		return took
	}}
	t.compare(31, t.scaled(100, 3), sending)
	mark = 0x01020304
	sending.run(1)
	t.sync()
	check(arena.Trim(0))
	t.awaitFreed()
	t.ask(request{})
	expect("the arena's count of reserved bytes", must(arena.Stats()).Reserved, 0)
	list := sizes(t.scaled(60, 3))
	t.comparePeers(7, peerWork{Work: "send_each", Sizes: list, N: len(list)}, cudaCore, pyTorch)
}

// peakReserved plays a trace on a new arena.
func (t *trial) peakReserved(steps trace) int {
	arena := must(memory.NewArena(t.dev, memory.ArenaOptions{}))
	defer func() { check(arena.Close()) }()
	var buffers []*memory.Buffer
	for _, step := range steps {
		if step > 0 {
			buffers = append(buffers, must(arena.Alloc(t.s, step)))
		} else {
			check(buffers[-1-step].Close())
		}
	}
	stats := must(arena.Stats())
	expect("the arena's count of used bytes", stats.Used, 0)
	return stats.ReservedPeak
}

func reservedRow(name string) func(*trial) {
	return func(t *trial) {
		var ours, theirs []float64
		for seed := range uint64(t.scaled(5, 1)) {
			steps, live := workloads[name].trace(seed, t.scaled(5000, 20))
			ours = append(ours, 100*float64(t.peakReserved(steps))/float64(live))
			torch := t.peers.children[pyTorch]
			if err := catch(func() {
				torch.tell(peerWork{Work: "peak_reserved", Sizes: steps})
				theirs = append(theirs, 100*float64(torch.hear(t.ctx).Bytes)/float64(live))
			}); err != nil && seed == 0 {
				t.notes = append(t.notes, pyTorch+": "+err.Error())
			}
		}
		if t.figures = append(t.figures, report.Percentages(cugo, ours)); len(theirs) == len(ours) {
			t.figures = append(t.figures, report.Percentages(pyTorch, theirs))
		}
	}
}
