// Hello uploads numbers, doubles them with a kernel, and downloads them.
// With no GPU, run it with "go run -tags sim".
package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
)

//go:embed scale.ptx
var ptx []byte

func main() {
	ctx := context.Background()
	dev := must(core.OpenDevice(0))
	s := must(dev.NewStream())
	defer s.Close()
	module := must(dev.LoadModule(ptx))
	defer module.Close()
	scale := must(module.Kernel("scale"))

	values := []float32{1, 2, 3, 4}
	buf := must(memory.Make[float32](s, must(memory.Default(dev)), len(values)))
	defer buf.Close()
	check(memory.Upload(ctx, s, buf, values))
	check(scale.Launch(s, core.Linear(len(values)), buf, int32(len(values)), float32(2)))
	check(memory.Download(ctx, s, values, buf)) // waits for the kernel
	fmt.Println(values)                         // [2 4 6 8]
}

func must[T any](v T, err error) T { check(err); return v }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
