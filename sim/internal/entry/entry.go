//go:build linux && cgo && (amd64 || arm64)

package entry

// #include "thread.h"
import "C"

import (
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/cugo/cugo/bindings"
)

// The build fails if Thread and cugo_thread differ in size.
var _ [C.sizeof_cugo_thread]byte = [unsafe.Sizeof(Thread{})]byte{}

//export cugoSimDispatch
//go:nocheckptr
func cugoSimDispatch(index C.int, thread, args unsafe.Pointer) C.int32_t {
	to := current.Load()
	if to == nil || to.handlers == nil {
		return C.int32_t(bindings.ErrNotInitialized)
	}
	if to.before != nil {
		if status := to.before(Symbols[index].Name); status != bindings.Success {
			return C.int32_t(status)
		}
	}
	return C.int32_t(to.handlers.call(int(index), (*Thread)(thread), (*[maxArgs]uint64)(args), (*[maxArgs]unsafe.Pointer)(args)))
}

// Lookup returns the entry point of a symbol, or nil if there is none.
func Lookup(symbol string) unsafe.Pointer {
	i, ok := slices.BinarySearchFunc(Symbols, symbol, func(s Symbol, name string) int { return strings.Compare(s.Name, name) })
	if !ok {
		return nil
	}
	return C.cugo_sim_entry(C.int(i))
}

// FastThreadCalls lets C answer three calls from [Thread], with no handler and
// no before function: cuCtxGetCurrent, cuThreadExchangeStreamCaptureMode, and
// cuCtxSetCurrent for a context that is current already or is trusted.
func FastThreadCalls(on bool) { C.cugo_sim_set_fast(flag(on)) }

// TrustContext says whether cuCtxSetCurrent may take the fast path for ctx.
func TrustContext(ctx bindings.Context, on bool) { C.cugo_sim_trust(C.uint64_t(ctx), flag(on)) }

func flag(on bool) C.int {
	if on {
		return 1
	}
	return 0
}

// CallHostFn calls the C function fn.
func CallHostFn(fn bindings.HostFn, userData uintptr) {
	C.cugo_sim_host_fn(C.uintptr_t(fn), C.uintptr_t(userData))
}

// CallStreamCallback calls the C function fn.
func CallStreamCallback(fn bindings.StreamCallback, stream bindings.Stream, status bindings.Result, userData uintptr) {
	C.cugo_sim_stream_callback(C.uintptr_t(fn), C.uintptr_t(stream), C.int32_t(status), C.uintptr_t(userData))
}

var interned struct {
	sync.Mutex
	strings map[string]*byte
}

// CString returns s in C memory that is never freed. Equal strings share it.
func CString(s string) *byte {
	interned.Lock()
	defer interned.Unlock()
	if interned.strings == nil {
		interned.strings = map[string]*byte{}
	}
	if interned.strings[s] == nil {
		interned.strings[s] = (*byte)(unsafe.Pointer(C.CString(s)))
	}
	return interned.strings[s]
}

// GoString copies a C string. Nil gives the empty string.
func GoString(p *byte) string { return C.GoString((*C.char)(unsafe.Pointer(p))) }
