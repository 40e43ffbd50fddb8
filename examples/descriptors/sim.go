package main

import "github.com/cugo/cugo/sim"

// simulate enables the simulator. It does not execute PTX, so it gets the kernel as a Go function.
func simulate() {
	check(sim.Enable(sim.Config{}))
	sim.RegisterKernel("affine", func(l *sim.Launch) {
		words := sim.Slice[uint32](l, sim.Arg[uint64](l, 0), int(sim.Arg[uint32](l, 1)))
		a, b := sim.Arg[uint32](l, 2), sim.Arg[uint32](l, 3)
		for i := range words {
			words[i] = words[i]*a + b
		}
	})
}
