package core_test

import (
	"context"
	"fmt"
	"time"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
)

// A kernel doubles a slice. check and must stop the program on an error.
func Example() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	module := must(dev.LoadModule(kernels.PTX))
	defer module.Close()
	scale := must(module.Kernel("scale")) // (float *values, int n, float factor)

	values := []float32{1, 2, 3}
	buf := must(memory.Make[float32](s, must(memory.Default(dev)), len(values)))
	defer buf.Close()
	check(memory.Upload(ctx, s, buf, values))
	check(scale.Launch(s, core.Linear(len(values)), buf, int32(len(values)), float32(2)))
	check(memory.Download(ctx, s, values, buf))
	fmt.Println(values)
	// Output: [2 4 6]
}

func ExampleOpenDevice() {
	for ordinal := range must(core.DeviceCount()) {
		dev := must(core.OpenDevice(ordinal))
		_, total, err := dev.Memory()
		check(err)
		fmt.Printf("%v: %d GiB, warps of %d\n", dev, total>>30, must(dev.Attribute(bindings.DeviceAttributeWarpSize)))
		fmt.Println(dev == must(core.OpenDeviceByUUID(dev.UUID())))
	}
	// Output:
	// device 0 (Simulated GPU): 16 GiB, warps of 32
	// true
}

func ExampleDevice_Do() {
	dev := must(core.OpenDevice(0))
	check(dev.Do(func() error {
		// A C library called here finds the device's context current.
		current, err := must(bindings.Load()).CtxGetCurrent()
		fmt.Println(current == dev.Context())
		return err
	}))
	// Output: true
}

func ExampleDevice_NewPriorityStream() {
	dev := must(core.OpenDevice(0))
	_, most, err := dev.StreamPriorities()
	check(err)
	urgent := must(dev.NewPriorityStream(most))
	defer urgent.Close()
	fmt.Println(must(urgent.Priority()))
	// Output: -5
}

func ExampleDevice_WrapStream() {
	// Libraries that are given no stream work on the default one.
	s := must(must(core.OpenDevice(0)).WrapStream(bindings.StreamLegacy))
	defer s.Close()
	check(s.Call(func() { fmt.Println("after their work") }), s.Sync(context.Background()))
	// Output: after their work
}

func ExampleStream_Sync() {
	dev := must(core.OpenDevice(0))
	s, k := must(dev.NewStream()), must(kernels.Load(dev))
	defer s.Close()
	defer k.Module.Close()
	check(k.Spin.Launch(s, core.Linear(1), 300*time.Millisecond))

	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	fmt.Println(s.Sync(ctx))
	fmt.Println(s.Sync(context.Background())) // the kernel went on
	// Output:
	// cugo: gave up waiting: context deadline exceeded
	// <nil>
}

func ExampleStream_Call() {
	s := must(must(core.OpenDevice(0)).NewStream())
	defer s.Close()
	reached := make(chan string, 1)
	check(s.Call(func() { reached <- "earlier work is done" }))
	fmt.Println(<-reached)
	// Output: earlier work is done
}

func ExampleStream_WaitEvent() {
	dev := must(core.OpenDevice(0))
	producer, consumer, filled := must(dev.NewStream()), must(dev.NewStream()), must(dev.NewEvent())
	defer producer.Close()
	defer consumer.Close()
	defer filled.Close()
	buf := must(must(memory.Default(dev)).Alloc(producer, 4))
	defer buf.Close()

	check(memory.Fill(producer, buf, uint8(7)), filled.Record(producer))
	got := make([]int8, 4)
	check(consumer.WaitEvent(filled), memory.Download(context.Background(), consumer, got, buf))
	fmt.Println(got)
	// Output: [7 7 7 7]
}

func ExampleEvent_Since() {
	dev := must(core.OpenDevice(0))
	s, k := must(dev.NewStream()), must(kernels.Load(dev))
	defer s.Close()
	defer k.Module.Close()
	start, end := must(dev.NewTimingEvent()), must(dev.NewTimingEvent())
	defer start.Close()
	defer end.Close()

	check(start.Record(s), k.Spin.Launch(s, core.Linear(1), 2*time.Millisecond), end.Record(s))
	check(end.Sync(context.Background()))
	fmt.Println(must(end.Since(start)) > time.Millisecond)
	// Output: true
}

func ExampleCheckLeaks() {
	stop := core.CheckLeaks()
	s := must(must(core.OpenDevice(0)).NewStream())
	defer s.Close()
	for _, leak := range stop() {
		fmt.Println(leak.Kind) // leak.Stack says where it was made
	}
	// Output: stream
}
