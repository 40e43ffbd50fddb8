package core_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
)

func ExampleKernel_Launch() {
	dev := must(core.OpenDevice(0))
	s, module := must(dev.NewStream()), must(dev.LoadModule(kernels.PTX))
	defer s.Close()
	defer module.Close()
	scale := must(module.Kernel("scale")) // (float *values, int n, float factor)
	buf := must(memory.Make[float32](s, must(memory.Default(dev)), 1000))
	defer buf.Close()

	fmt.Println(scale.Launch(s, core.Linear(1000), buf, 1000, float32(2)))
	fmt.Println(scale.Launch(s, core.Linear(1000), buf, int32(1000), float32(2)))
	// Output:
	// cugo: launch scale: argument 2 has type int, of 8 bytes, but the parameter has 4
	// <nil>
}

func ExampleKernel_Launch_structArgument() {
	dev := must(core.OpenDevice(0))
	s, k := must(dev.NewStream()), must(kernels.Load(dev))
	defer s.Close()
	defer k.Module.Close()
	out := must(memory.Make[float64](s, must(memory.Default(dev)), 7))
	defer out.Close()

	// struct Mixed { unsigned char small; double real; short triple[3]; double *out; };
	type mixed struct {
		Small  uint8
		Real   float64
		Triple [3]int16
		Out    bindings.DevicePtr
	}
	check(out.Use(s)) // Launch cannot see a buffer's address inside a struct
	check(k.Unpack.Launch(s, core.Linear(1), int16(1), mixed{2, 3, [3]int16{4, 5, 6}, out.Ptr()}, float32(7)))
	got := make([]float64, 7)
	check(memory.Download(context.Background(), s, got, out))
	fmt.Println(got)
	// Output: [1 2 3 4 5 6 7]
}

func ExampleLaunchConfig_sharedMemory() {
	ctx, dev := context.Background(), must(core.OpenDevice(0))
	s, k := must(dev.NewStream()), must(kernels.Load(dev))
	defer s.Close()
	defer k.Module.Close()
	words := []uint32{1, 2, 3, 4}
	buf := must(memory.Make[uint32](s, must(memory.Default(dev)), len(words)))
	defer buf.Close()

	cfg := core.LaunchConfig{Grid: core.Dim{X: 1}, Block: core.Dim{X: 32}, SharedBytes: buf.Size()}
	check(memory.Upload(ctx, s, buf, words), k.Reverse.Launch(s, cfg, buf, uint32(len(words))), memory.Download(ctx, s, words, buf))
	fmt.Println(words)
	// Output: [4 3 2 1]
}

func ExampleLaunchConfig_cluster() {
	dev := must(core.OpenDevice(0))
	s, module := must(dev.NewStream()), must(dev.LoadModule(kernels.ClusterPTX))
	defer s.Close()
	defer module.Close()
	ranks := make([]uint32, 6)
	buf := must(memory.Make[uint32](s, must(memory.Default(dev)), len(ranks)))
	defer buf.Close()

	cfg := core.LaunchConfig{Grid: core.Dim{X: 6}, Block: core.Dim{X: 1}, Cluster: core.Dim{X: 2}}
	check(must(module.Kernel("cluster_rank")).Launch(s, cfg, buf), memory.Download(context.Background(), s, ranks, buf))
	fmt.Println(ranks)
	// Output: [0 1 0 1 0 1]
}

// A cooperative launch of as many blocks as the device can run at once.
func ExampleKernel_FullOccupancy() {
	dev := must(core.OpenDevice(0))
	s, k, pool := must(dev.NewStream()), must(kernels.Load(dev)), must(memory.Default(dev))
	defer s.Close()
	defer k.Module.Close()
	cfg := must(k.Meet.FullOccupancy(0))
	cfg.Cooperative = true

	arrived, seen := must(memory.Make[int32](s, pool, 1)), must(memory.Make[int32](s, pool, cfg.Grid.X))
	defer arrived.Close()
	defer seen.Close()
	counts := make([]int32, cfg.Grid.X)
	check(memory.Fill(s, arrived, int32(0)), k.Meet.Launch(s, cfg, arrived, seen), memory.Download(context.Background(), s, counts, seen))
	fmt.Println(counts[0], "blocks of", cfg.Block.X, "threads met")
	// Output: 264 blocks of 1024 threads met
}

func ExampleDevice_Compile() {
	dev := must(core.OpenDevice(0))
	image, err := dev.Compile(`extern "C" __global__ void answer(int *out) { *out = ANSWER; }`,
		core.CompileOptions{Name: "answer.cu", Flags: []string{"-DANSWER=42"}})
	if err != nil {
		fmt.Println(err) // the compiler's log, or what to install
		return
	}
	module := must(dev.LoadModule(image))
	defer module.Close()
	fmt.Println(must(module.Kernel("answer")).Name())
}

func ExampleBuildError() {
	_, err := must(core.OpenDevice(0)).LoadModule([]byte(".version 8.4\n.target sm_75\n.entry broken("))
	if failure, ok := errors.AsType[*core.BuildError](err); ok {
		fmt.Println(errors.Is(failure, bindings.ErrInvalidPTX), strings.Contains(failure.Log, "line 3"))
	}
	// Output: true true
}
