package sim

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim/internal/entry"
)

// Fault describes driver calls that [Inject] makes fail.
type Fault struct {
	// Function is a C name without a version suffix, such as "cuMemAlloc".
	//
	// Empty means any function but those that cugo calls around others:
	// cuCtxGetCurrent, cuCtxSetCurrent, cuCtxPushCurrent, cuCtxPopCurrent,
	// cuThreadExchangeStreamCaptureMode, cuGetErrorName and cuGetErrorString.
	Function string

	// Skip is the number of matching calls that go through first.
	Skip int

	// Times is the number of calls that fail. Zero means one, and a negative number all.
	Times int

	// Status is what the calls return. Zero means [bindings.ErrUnknown].
	Status bindings.Result
}

// Inject makes calls of this process fail, on any goroutine. A failed call has
// no effect. stop ends the fault, and returns the names of the calls that it failed.
func Inject(f Fault) (stop func() (failed []string)) {
	f.Function, f.Times, f.Status = baseName(f.Function), cmp.Or(f.Times, 1), cmp.Or(f.Status, bindings.ErrUnknown)
	return calls.add(&tap{Fault: f})
}

// Record notes the driver calls of this process. stop returns their names in
// order, in the form of [Fault.Function], and without those that an empty Function skips.
func Record() (stop func() []string) { return calls.add(&tap{Fault: Fault{Times: -1}}) }

// A tap sees calls. One without a status only notes them.
type tap struct {
	Fault
	seen []string
}

type taps struct {
	mu     sync.Mutex
	list   []*tap
	active atomic.Bool
	ready  bool // cuInit has succeeded
}

var calls taps

func baseName(symbol string) string {
	name, _, _ := strings.Cut(symbol, "_")
	return name
}

func incidental(name string) bool {
	switch name {
	case "cuCtxGetCurrent", "cuCtxSetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuThreadExchangeStreamCaptureMode", "cuGetErrorName", "cuGetErrorString":
		return true
	}
	return false
}

func (ts *taps) change(f func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	f()
	ts.active.Store(len(ts.list) > 0)
	entry.FastThreadCalls(ts.ready && !slices.ContainsFunc(ts.list, func(t *tap) bool { return incidental(t.Function) }))
}

func (ts *taps) initialized() { ts.change(func() { ts.ready = true }) }

func (ts *taps) add(t *tap) (stop func() []string) {
	ts.change(func() { ts.list = append(ts.list, t) })
	return func() []string {
		ts.change(func() { ts.list = slices.DeleteFunc(ts.list, func(other *tap) bool { return other == t }) })
		return t.seen
	}
}

func (ts *taps) before(symbol string) bindings.Result {
	if !ts.active.Load() {
		return bindings.Success
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	name, status := baseName(symbol), bindings.Success
	for _, t := range ts.list {
		switch matches := t.Function == name || t.Function == "" && !incidental(name); {
		case !matches, len(t.seen) == t.Times, status != bindings.Success && t.Status != bindings.Success:
		case t.Skip > 0:
			t.Skip--
		default:
			t.seen, status = append(t.seen, name), cmp.Or(status, t.Status)
		}
	}
	return status
}
