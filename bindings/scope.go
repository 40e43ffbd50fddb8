//go:build linux && cgo && (amd64 || arm64)

package bindings

// #include <stdlib.h>
// #include "scope.h"
//
// int32_t cugo_unsupported(void *arg) { return 801; } // CUDA_ERROR_NOT_SUPPORTED
import "C"

import (
	"cmp"
	"unsafe"
)

const scopeSize = C.sizeof_cugo_scope

// newScopes returns two of cugo_scope in C memory: a plain one, then a relaxed one.
func newScopes(t *table) unsafe.Pointer {
	// A function that the driver lacks is replaced by one that fails.
	function := func(symbol string) C.uintptr_t {
		return C.uintptr_t(cmp.Or(t.lookup(symbol), uintptr(C.cugo_unsupported)))
	}
	scope := C.cugo_scope{
		get_current:   function("cuCtxGetCurrent"),
		set_current:   function("cuCtxSetCurrent"),
		push_current:  function("cuCtxPushCurrent_v2"),
		pop_current:   function("cuCtxPopCurrent_v2"),
		exchange_mode: function("cuThreadExchangeStreamCaptureMode"),
		mode:          C.int32_t(StreamCaptureModeRelaxed),
	}
	scopes := (*[2]C.cugo_scope)(C.malloc(2 * scopeSize))
	scopes[0], scopes[1] = scope, scope
	scopes[1].relax = 1
	return unsafe.Pointer(scopes)
}

func freeScopes(scopes unsafe.Pointer) { C.free(scopes) }
