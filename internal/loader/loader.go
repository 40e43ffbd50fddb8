//go:build linux && cgo && (amd64 || arm64)

package loader

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// dlerror belongs to the thread, so it is read in the same call.
static void *cugo_open(const char *name, char **why) {
	void *lib = dlopen(name, RTLD_NOW | RTLD_LOCAL);
	if (!lib) *why = strdup(dlerror());
	return lib;
}

static const char *cugo_chars(uintptr_t p) { return (const char *)p; }
*/
import "C"

import (
	"errors"
	"strings"
	"sync/atomic"
	"unsafe"
)

// Lookup returns the address of a C function, or nil if there is none.
type Lookup func(symbol string) unsafe.Pointer

// Open opens the first of the named libraries that loads, and never closes
// it. The error is the dynamic linker's reason for each.
func Open(names ...string) (Lookup, error) {
	var reasons []string
	for _, name := range names {
		var why *C.char
		cName := C.CString(name)
		lib := C.cugo_open(cName, &why)
		C.free(unsafe.Pointer(cName))
		if lib != nil {
			return func(symbol string) unsafe.Pointer {
				cSymbol := C.CString(symbol)
				defer C.free(unsafe.Pointer(cSymbol))
				return C.dlsym(lib, cSymbol)
			}, nil
		}
		reasons = append(reasons, C.GoString(why))
		C.free(unsafe.Pointer(why))
	}
	return nil, errors.New(strings.Join(reasons, "; "))
}

var installed atomic.Pointer[Lookup]

// Install puts a table of functions in the place of the CUDA driver, from the
// next load on. Nil goes back to the driver.
func Install(lookup Lookup) {
	if lookup == nil {
		installed.Store(nil)
		return
	}
	installed.Store(&lookup)
}

// Installed returns what [Install] was last given, or nil. Each installation
// has its own address.
func Installed() *Lookup { return installed.Load() }

// GoString copies the C string at address p.
func GoString(p uintptr) string { return C.GoString(C.cugo_chars(C.uintptr_t(p))) }
