package main

import (
	"math"
	"math/rand/v2"
)

// sizeBetween picks a multiple of 4, with each power of two as likely as any other.
func sizeBetween(random *rand.Rand, least, most int) int {
	return int(float64(least)*math.Pow(float64(most)/float64(least), random.Float64())) &^ 3
}

// A trace is a list of steps. A positive one allocates that many bytes, and -n frees the nth allocation.
type trace []int

// A workload picks the size of the buffer at some share of the way through, and for how many more
// allocations it lives.
type workload func(random *rand.Rand, progress float64) (size, lifetime int)

// mostlyBrief gives one buffer in ten a life that is a hundred times as long.
func mostlyBrief(random *rand.Rand, mean float64) int {
	if random.IntN(10) == 0 {
		mean *= 100
	}
	return int(mean * random.ExpFloat64())
}

var workloads = map[string]workload{
	"small": func(random *rand.Rand, _ float64) (int, int) {
		return sizeBetween(random, 256, mib), mostlyBrief(random, 100)
	},
	"mixed": func(random *rand.Rand, _ float64) (int, int) {
		return sizeBetween(random, 256, 256*mib), mostlyBrief(random, 10)
	},
	// As when batches or sequences get longer.
	"growing": func(random *rand.Rand, progress float64) (int, int) {
		most := int(4 * mib * math.Pow(32, progress))
		return sizeBetween(random, most/64, most), mostlyBrief(random, 5)
	},
}

// trace also returns the most bytes that are live at once. All are freed by the end.
func (w workload) trace(seed uint64, allocations int) (steps trace, peak int) {
	random, live := rand.New(rand.NewPCG(seed, 0)), 0
	sizes, ending := make([]int, allocations), make([][]int, allocations)
	for i := range allocations {
		size, lifetime := w(random, float64(i)/float64(allocations))
		steps, sizes[i], live = append(steps, size), size, live+size
		peak = max(peak, live)
		last := min(i+lifetime, allocations-1)
		ending[last] = append(ending[last], i)
		for _, done := range ending[i] {
			steps, live = append(steps, -1-done), live-sizes[done]
		}
	}
	return steps, peak
}
