// Package nulldriver is a CUDA driver that does nothing, so that a benchmark on it measures cugo alone.
// It has one device, whose work is always finished, and every kernel takes a pointer, a uint64 and a
// uint32. No memory is behind its device addresses.
package nulldriver

// #cgo CFLAGS: -O2 -Wall
// #include <stdlib.h>
// void *null_lookup(const char *symbol);
import "C"

import (
	"unsafe"

	"github.com/cugo/cugo/internal/loader"
)

// Install puts it in the place of the driver. It comes before cugo's first use.
func Install() {
	loader.Install(func(symbol string) unsafe.Pointer {
		name := C.CString(symbol)
		defer C.free(unsafe.Pointer(name))
		return C.null_lookup(name)
	})
}
