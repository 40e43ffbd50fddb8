//go:build sim

package main

import "github.com/cugo/cugo/sim"

// The simulator does not execute PTX, so it gets the kernel as a Go function.
func init() {
	check(sim.Enable(sim.Config{}))
	sim.RegisterKernel("scale", func(l *sim.Launch) {
		values := sim.Slice[float32](l, sim.Arg[uint64](l, 0), int(sim.Arg[int32](l, 1)))
		for i := range values {
			values[i] *= sim.Arg[float32](l, 2)
		}
	})
}
