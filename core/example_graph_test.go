package core_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
)

func ExampleDevice_Capture() {
	dev := must(core.OpenDevice(0))
	s, k := must(dev.NewStream()), must(kernels.Load(dev))
	defer s.Close()
	defer k.Module.Close()
	buf := must(memory.Make[float32](s, must(memory.Default(dev)), 2))
	defer buf.Close()
	check(memory.Fill(s, buf, float32(1)))

	graph := must(dev.Capture(func(s *core.Stream) error {
		return k.Scale.Launch(s, core.Linear(2), buf, int32(2), float32(2))
	}))
	defer graph.Close()
	exec := must(graph.Instantiate(core.InstantiateOptions{}))
	defer exec.Close()
	check(exec.Upload(s))
	for range 3 {
		check(exec.Launch(s))
	}
	got := make([]float32, 2)
	check(memory.Download(context.Background(), s, got, buf))
	fmt.Println(got)
	// Output: [8 8]
}

// A fork and a join make a diamond.
func ExampleGraph_WriteDOT() {
	dev := must(core.OpenDevice(0))
	k := must(kernels.Load(dev))
	defer k.Module.Close()
	step := func(s *core.Stream) error { return k.Empty.Launch(s, core.Linear(1)) }
	graph := must(dev.Capture(func(s *core.Stream) error {
		check(step(s))
		side := must(s.Fork())
		return errors.Join(step(s), step(side), s.WaitStream(side), step(s))
	}))
	defer graph.Close()

	var dot strings.Builder
	check(graph.WriteDOT(&dot))
	fmt.Println(strings.Count(dot.String(), " -> "), "edges")
	// Output: 4 edges
}

func ExampleGraphExec_Update() {
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	buf := must(must(memory.Default(dev)).Alloc(s, 2))
	defer buf.Close()
	filling := func(value uint8) *core.Graph {
		return must(dev.Capture(func(s *core.Stream) error { return memory.Fill(s, buf, value) }))
	}
	ones, twos := filling(1), filling(2)
	defer ones.Close()
	defer twos.Close()

	exec := must(ones.Instantiate(core.InstantiateOptions{}))
	defer exec.Close()
	got := make([]int8, 2)
	check(exec.Update(twos), exec.Launch(s), memory.Download(context.Background(), s, got, buf))
	fmt.Println(got)
	// Output: [2 2]
}
