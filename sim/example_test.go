package sim_test

import (
	"fmt"
	"log"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim"
)

func ExampleInject() {
	if err := sim.Enable(sim.Config{}); err != nil {
		log.Fatal(err)
	}
	driver, err := bindings.Load()
	if err != nil {
		log.Fatal(err)
	}
	stop := sim.Inject(sim.Fault{Function: "cuInit", Status: bindings.ErrNoDevice})
	fmt.Println(driver.Init(0))
	fmt.Println(driver.Init(0))
	fmt.Println(stop())
	// Output:
	// CUDA_ERROR_NO_DEVICE
	// <nil>
	// [cuInit]
}

func ExampleRegisterKernel() {
	// Stands in for: __global__ void scale(float *data, int n, float factor)
	sim.RegisterKernel("scale", func(l *sim.Launch) {
		n := min(int(sim.Arg[int32](l, 1)), l.Threads())
		data, factor := sim.Slice[float32](l, sim.Arg[uint64](l, 0), n), sim.Arg[float32](l, 2)
		for i := range data {
			data[i] *= factor
		}
	})
}
