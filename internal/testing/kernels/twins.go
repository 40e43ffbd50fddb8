package kernels

import (
	"slices"
	"time"

	"github.com/cugo/cugo/sim"
)

func init() {
	for name, twin := range map[string]func(*sim.Launch){
		"fill_pattern": fillPattern, "add_words": add[uint32], "add_bytes": add[uint8],
		"count_mismatches": countMismatches, "scale": scale, "fault": (*sim.Launch).Trap, "spin": spin,
		"unpack": unpack, "shape": shape, "reverse": reverse, "meet": meet, "bump": bump, "cluster_rank": clusterRank,
	} {
		sim.RegisterKernel(name, twin)
	}
}

// elements returns the n elements that argument i points to.
func elements[T any](l *sim.Launch, i, n int) []T { return sim.Slice[T](l, sim.Arg[uint64](l, i), n) }

//go:norace
func fillPattern(l *sim.Launch) {
	words, seed := elements[uint32](l, 0, sim.Arg[int](l, 1)), sim.Arg[uint32](l, 2)
	for i := range words {
		words[i] = Word(seed, i)
	}
}

//go:norace
func add[T uint8 | uint32](l *sim.Launch) {
	values, value := elements[T](l, 0, sim.Arg[int](l, 1)), sim.Arg[T](l, 2)
	for i := range values {
		values[i] += value
	}
}

//go:norace
func countMismatches(l *sim.Launch) {
	seed, added, wrong := sim.Arg[uint32](l, 2), sim.Arg[uint32](l, 3), uint64(0)
	for i, word := range sim.ReadSlice[uint32](l, sim.Arg[uint64](l, 0), sim.Arg[int](l, 1)) {
		if word != Word(seed, i)+added {
			wrong++
		}
	}
	if wrong != 0 {
		elements[uint64](l, 4, 1)[0] += wrong
	}
}

func scale(l *sim.Launch) {
	values, factor := elements[float32](l, 0, int(sim.Arg[int32](l, 1))), sim.Arg[float32](l, 2)
	for i := range values {
		values[i] *= factor
	}
}

func spin(l *sim.Launch) { time.Sleep(sim.Arg[time.Duration](l, 0)) }

func unpack(l *sim.Launch) {
	m := sim.Arg[Mixed](l, 1)
	copy(sim.Slice[float64](l, m.Out, 7), []float64{
		float64(sim.Arg[int16](l, 0)), float64(m.Small), m.Real,
		float64(m.Triple[0]), float64(m.Triple[1]), float64(m.Triple[2]), float64(sim.Arg[float32](l, 2)),
	})
}

func shape(l *sim.Launch) {
	out := elements[uint32](l, 0, 6)
	for i := range 3 {
		out[i], out[3+i] = uint32(l.Grid[i]), uint32(l.Block[i])
	}
}

func reverse(l *sim.Launch) {
	n := int(sim.Arg[uint32](l, 1))
	if l.SharedBytes < 4*n {
		l.Trap()
	}
	slices.Reverse(elements[uint32](l, 0, n))
}

func meet(l *sim.Launch) {
	arrived, seen := elements[uint32](l, 0, 1), elements[uint32](l, 1, l.Grid[0])
	arrived[0] += uint32(len(seen))
	for i := range seen {
		seen[i] = arrived[0]
	}
}

func bump(l *sim.Launch) {
	sim.Slice[uint32](l, l.Global("counter"), 1)[0] += uint32(l.Threads()) * sim.Arg[uint32](l, 0)
}

func clusterRank(l *sim.Launch) {
	ranks := elements[uint32](l, 0, l.Grid[0])
	for i := range ranks {
		ranks[i] = uint32(i % l.Cluster[0])
	}
}
