//go:build linux && cgo && (amd64 || arm64)

package hostfunc

/*
#include <stdint.h>
extern void cugoRunHostFunc(uintptr_t id);
*/
import "C"

import "github.com/cugo/cugo/bindings"

// Entry is the C function to give the driver, with an id from Add as its data.
func Entry() bindings.HostFn { return bindings.HostFn(uintptr(C.cugoRunHostFunc)) }

//export cugoRunHostFunc
func cugoRunHostFunc(id C.uintptr_t) { Run(uintptr(id)) }
