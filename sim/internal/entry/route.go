package entry

import (
	"sync/atomic"

	"github.com/cugo/cugo/bindings"
)

// Symbol is a driver function.
type Symbol struct {
	Name  string
	Since int // the oldest pinned CUDA that has it, as 12040 for 12.4
}

// Thread is the state of the calling OS thread. It lives in C thread-local
// storage, starts out zero, and is valid only during a handler.
type Thread struct {
	Context     bindings.Context
	CaptureMode bindings.StreamCaptureMode
	Depth       int32
	Stack       [32]bindings.Context
	Words       [4]uint64
	ID          uint64 // unique, and never 0
}

type target struct {
	handlers *Handlers
	before   func(symbol string) bindings.Result
}

var current atomic.Pointer[target]

// Set routes all entry points to h. If before is not nil it runs first, and a
// status other than success is returned in place of the call.
func Set(h *Handlers, before func(symbol string) bindings.Result) {
	current.Store(&target{h, before})
}
