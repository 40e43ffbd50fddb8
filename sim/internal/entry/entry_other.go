//go:build !(linux && cgo && (amd64 || arm64))

package entry

import (
	"unsafe"

	"github.com/cugo/cugo/bindings"
)

// The simulator cannot be enabled on this platform, so these are never reached. entry.go documents them.

func Lookup(string) unsafe.Pointer                                                          { return nil }
func FastThreadCalls(bool)                                                                  {}
func TrustContext(bindings.Context, bool)                                                   {}
func CallHostFn(bindings.HostFn, uintptr)                                                   {}
func CallStreamCallback(bindings.StreamCallback, bindings.Stream, bindings.Result, uintptr) {}
func CString(string) *byte                                                                  { return nil }
func GoString(*byte) string                                                                 { return "" }
