// Command lib is the Go part of the simulator's libcuda.so.1. It is built as a
// shared library, which the shim in the folder below loads at cuInit.
package main

// #include <stdlib.h>
import "C"

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"unsafe"

	"github.com/cugo/cugo/sim"
	"github.com/cugo/cugo/sim/internal/entry"
)

func main() {}

// refresh gives Go a variable's present value. Its runtime knows only the environment that the process began with.
func refresh(name string) error {
	if value := C.getenv((*C.char)(unsafe.Pointer(entry.CString(name)))); value != nil {
		return os.Setenv(name, C.GoString(value))
	}
	return os.Unsetenv(name)
}

func start() error {
	for _, name := range []string{"CUGO_SIM", "CUGO_SIM_MACHINE", "CUGO_SIM_FABRIC", "CUDA_VISIBLE_DEVICES"} {
		if err := refresh(name); err != nil {
			return err
		}
	}
	cfg, _, err := sim.ConfigFromEnv()
	if err != nil {
		return err
	}
	switch fabric := os.Getenv("CUGO_SIM_FABRIC"); fabric {
	case "", "0":
	case "1":
		cfg.Fabric = sim.FabricWorking
	default:
		return fmt.Errorf("sim: CUGO_SIM_FABRIC is %q; set it to 0 or 1", fabric)
	}
	return sim.Enable(cfg)
}

//export cugoLibStart
func cugoLibStart() C.int {
	if err := start(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 0
	}
	return 1
}

//export cugoLibLookup
func cugoLibLookup(symbol *C.char) unsafe.Pointer { return entry.Lookup(C.GoString(symbol)) }

//export cugoLibLive
func cugoLibLive() (total C.int) {
	for _, count := range reflect.ValueOf(sim.Live()).Fields() {
		total += C.int(count.Int())
	}
	return total
}

//export cugoLibTakeViolations
func cugoLibTakeViolations(text *C.char, size C.size_t) C.int {
	var lines strings.Builder
	violations := sim.TakeViolations()
	for _, v := range violations {
		fmt.Fprintln(&lines, v)
	}
	if text != nil && size > 0 {
		out := unsafe.Slice((*byte)(unsafe.Pointer(text)), size)
		out[copy(out[:size-1], lines.String())] = 0
	}
	return C.int(len(violations))
}
