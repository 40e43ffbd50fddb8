package memory_test

import (
	"context"
	"fmt"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
)

// A slice goes to the device and back. check and must stop the program on an error.
func Example() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	type point struct{ X, Y float32 }
	buf := must(memory.Make[point](s, must(memory.Default(dev)), 2))
	defer buf.Close()

	got := make([]point, 2)
	check(memory.Upload(ctx, s, buf, []point{{1, 2}, {3, 4}}), memory.Download(ctx, s, got, buf))
	fmt.Println(buf.Size(), got)
	// Output: 16 [{1 2} {3 4}]
}

func ExampleBuffer_View() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	buf := must(memory.Plain().Alloc(s, 6))
	defer buf.Close()
	middle := must(buf.View(2, 2))
	defer middle.Close()

	got := make([]int8, 6)
	check(memory.Fill(s, buf, uint8(0)), memory.Fill(s, middle, uint8(9)), memory.Download(ctx, s, got, buf))
	fmt.Println(got)
	// Output: [0 0 9 9 0 0]
}

// The lower right corner of a 3 by 3 image.
func ExampleCopy2D() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	image, corner := must(memory.Plain().Alloc(s, 9)), must(memory.Plain().Alloc(s, 4))
	defer image.Close()
	defer corner.Close()
	check(memory.Upload(ctx, s, image, []byte{1, 2, 3, 4, 5, 6, 7, 8, 9}))

	check(memory.Copy2D(s, memory.Rows{Buffer: corner, Pitch: 2}, memory.Rows{Buffer: image, Offset: 4, Pitch: 3}, 2, 2))
	got := make([]int8, 4)
	check(memory.Download(ctx, s, got, corner))
	fmt.Println(got)
	// Output: [5 6 8 9]
}

// Copies to and from pinned memory do not wait.
func ExamplePinned() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	host, device := must(memory.Make[int32](s, memory.Pinned(), 3)), must(memory.Make[int32](s, memory.Plain(), 3))
	defer host.Close()
	defer device.Close()

	check(memory.Fill(s, device, int32(5)), memory.Copy(s, host, device))
	check(s.Sync(ctx))
	fmt.Println(must(memory.Slice[int32](host)))
	// Output: [5 5 5]
}

func ExampleManaged() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	buf := must(memory.Make[float32](s, memory.Managed(), 1024))
	defer buf.Close()
	must(memory.Slice[float32](buf))[0] = 1

	check(memory.SetReadMostly(buf, true), memory.Prefetch(s, buf, memory.OnDevice(dev)), s.Sync(ctx))
	placement := must(memory.PlacementOf(buf))
	fmt.Println(placement.ReadMostly, placement.LastPrefetch)
	// Output: true device 0
}

func ExampleWrap() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	driver := must(bindings.Load()).In(dev.Context())
	ptr := must(driver.MemAlloc(64)) // as another library would

	buf := must(memory.Wrap(dev, ptr, 64, func() error {
		fmt.Println("released after the fill")
		return driver.MemFree(ptr)
	}))
	check(memory.Fill(s, buf, uint8(0)), buf.Close(), dev.Sync(ctx))
	// Output: released after the fill
}

func ExampleGlobal() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	module := must(dev.LoadModule(kernels.PTX)) // __device__ unsigned counter = 7;
	defer module.Close()
	counter := must(memory.Global(module, "counter"))
	defer counter.Close()

	got := make([]uint32, 1)
	check(memory.Download(ctx, s, got, counter))
	fmt.Println(got[0])
	// Output: 7
}
