package bindings

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/cugo/cugo/internal/loader"
)

// ErrNoDriver means that no CUDA driver could be opened.
var ErrNoDriver = errors.New("no CUDA driver")

// MissingFunctionError means that the driver lacks a function.
type MissingFunctionError struct {
	Symbol string // the exact C name, such as "cuCtxCreate_v4"
	Since  int    // the oldest CUDA known to have it, as 12090 for 12.9
}

// Error names the function and a CUDA release that has it.
func (e *MissingFunctionError) Error() string {
	return "the CUDA driver lacks " + e.Symbol + "; install a driver for CUDA " + loader.Release(e.Since) + " or later"
}

// Driver is an open CUDA driver, with the context and capture mode that its
// calls run under. It is a small value, and safe for concurrent use. Calls on
// the zero Driver return [ErrNoDriver].
type Driver struct {
	table *table
	scope uintptr // a cugo_scope in C memory
	ctx   Context
}

// table holds the addresses of one driver's functions.
type table struct {
	entries [len(functions)]uintptr
	scopes  unsafe.Pointer // two of cugo_scope: plain, then relaxed
}

func (t *table) entry(i int) uintptr {
	if t == nil {
		return 0
	}
	return t.entries[i]
}

func (t *table) missing(i int) error {
	if t == nil {
		return ErrNoDriver
	}
	return &functions[i]
}

func (t *table) lookup(symbol string) uintptr {
	i, ok := slices.BinarySearchFunc(functions[:], symbol, func(f MissingFunctionError, s string) int {
		return strings.Compare(f.Symbol, s)
	})
	if !ok {
		return 0
	}
	return t.entry(i)
}

var loaded struct {
	sync.Mutex
	library   Driver
	installed Driver
	source    *loader.Lookup // of installed
}

// Load opens libcuda.so.1, or the file that the environment variable
// CUGO_LIBCUDA names. Once it has succeeded it returns the same driver again.
// It does not call [Driver.Init].
//
// The error matches [ErrNoDriver] when no driver loads, and [ErrStubLibrary]
// when the library is the toolkit's stub for linking.
func Load() (Driver, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if source := loader.Installed(); source != nil {
		if source != loaded.source {
			loaded.installed, loaded.source = bind(*source), source
		}
		return loaded.installed, nil
	}
	if loaded.library.table != nil {
		return loaded.library, nil
	}
	d, err := open(cmp.Or(os.Getenv("CUGO_LIBCUDA"), "libcuda.so.1"))
	loaded.library = d
	return d, err
}

func open(name string) (Driver, error) {
	if err := loader.Supported(); err != nil {
		return Driver{}, fmt.Errorf("%w: %w", ErrNoDriver, err)
	}
	lookup, err := loader.Open(name)
	if err != nil {
		return Driver{}, fmt.Errorf("%w: %w; install the NVIDIA driver, give the container a GPU, or set CUGO_LIBCUDA", ErrNoDriver, err)
	}
	if lookup("cuInit") == nil {
		return Driver{}, fmt.Errorf("%w: %s has no cuInit; set CUGO_LIBCUDA to the driver's libcuda.so.1", ErrNoDriver, name)
	}
	d := bind(lookup)
	if _, err := d.DriverGetVersion(); errors.Is(err, ErrStubLibrary) {
		freeScopes(d.table.scopes)
		return Driver{}, fmt.Errorf("%s is the CUDA toolkit's stub, not a driver (%w); "+
			"take the stubs folder out of LD_LIBRARY_PATH, or install the NVIDIA driver", name, err)
	}
	return d, nil
}

func bind(lookup loader.Lookup) Driver {
	t := new(table)
	for i := range functions {
		t.entries[i] = uintptr(lookup(functions[i].Symbol))
	}
	t.scopes = newScopes(t)
	return Driver{table: t, scope: uintptr(t.scopes)}
}

// In returns a Driver whose calls run with ctx current, from any goroutine.
// A call pushes ctx over a different context of its thread, and pops it
// afterwards. On a thread that had none, ctx stays, and may be destroyed
// later with no harm to such calls. With ctx 0, calls use whatever is current.
func (d Driver) In(ctx Context) Driver {
	d.ctx = ctx
	return d
}

// Relaxed returns a Driver whose calls run in [StreamCaptureModeRelaxed], so
// that they neither fail nor break a capture that is under way elsewhere. A
// call puts its thread's mode back afterwards.
func (d Driver) Relaxed() Driver {
	if d.table != nil {
		d.scope = uintptr(d.table.scopes) + scopeSize
	}
	return d
}

// Has reports whether the driver has the function with this exact symbol,
// such as "cuEventElapsedTime_v2", and this package binds it.
func (d Driver) Has(symbol string) bool { return d.table.lookup(symbol) != 0 }
