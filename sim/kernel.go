package sim

import (
	"math"
	"math/bits"
	"sync"
	"unsafe"

	"github.com/cugo/cugo/internal/compiler/mangled"
	"github.com/cugo/cugo/sim/internal/driver"
)

var kernels sync.Map // of func(*driver.Run), by the mangled.Key of a name or a symbol

// RegisterKernel makes body the code of every kernel with the given name, in
// place of any earlier one. A nil body removes it. The module that the program
// loads must still declare the kernel, and its signature gives the arguments.
//
// The name is the source's, with namespaces and template arguments and without
// parameters: "fill" or "ops::histogram<float>". The kernel's symbol serves too,
// and comes first, so it tells overloads apart.
//
// The function runs once for each launch, not for each thread, in stream order.
// It may block, which holds up its stream. A panic in it is a kernel fault.
//
// A kernel that has no function runs its PTX. If its image has none, or uses an
// instruction that the simulator lacks, the launch fails as not supported, prints
// the reason, and is an [UnknownKernel] violation.
func RegisterKernel(name string, body func(*Launch)) {
	if body == nil {
		kernels.Delete(mangled.Key(name))
		return
	}
	kernels.Store(mangled.Key(name), func(r *driver.Run) {
		body(&Launch{Grid: r.Grid, Block: r.Block, Cluster: r.Cluster, SharedBytes: r.Shared, Device: r.Device, run: r})
	})
}

func kernelNamed(name string) func(*driver.Run) {
	found, _ := kernels.Load(name)
	body, _ := found.(func(*driver.Run))
	return body
}

// Launch is one launch of a kernel. Use it only on the goroutine of the
// kernel's function, until that returns.
type Launch struct {
	Grid, Block, Cluster [3]int // as x, y and z; a launch without clusters has 1, 1, 1
	SharedBytes          int    // of dynamic shared memory
	Device               int    // the ordinal of the device that runs it

	run *driver.Run
}

// Threads returns the number of threads in the whole grid.
func (l *Launch) Threads() int {
	return l.Grid[0] * l.Grid[1] * l.Grid[2] * l.Block[0] * l.Block[1] * l.Block[2]
}

// Global returns the address of a variable of the kernel's module, by its symbol.
func (l *Launch) Global(name string) uint64 { return l.run.Global(name) }

// Trap ends the kernel with a fault, as the trap instruction does. Every later
// call that uses the device fails, and its queued work never runs.
func (l *Launch) Trap() { l.run.Trap() }

// Arg returns argument i. T must have the parameter's size, and hold no Go
// pointers; a device pointer is a uint64.
func Arg[T any](l *Launch, i int) (v T) {
	size := int(unsafe.Sizeof(v))
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&v)), size), l.run.Arg(i, size))
	return v
}

// Slice returns n elements of device memory at ptr, for reading and writing,
// until the kernel returns. T must hold no Go pointers.
//
// A range that is misaligned, leaves its allocation, or that the device may not
// write ends the kernel with a fault, and is a [BadAccess] violation.
func Slice[T any](l *Launch, ptr uint64, n int) []T { return slice[T](l, ptr, n, true) }

// ReadSlice is like [Slice] for memory that the kernel only reads.
func ReadSlice[T any](l *Launch, ptr uint64, n int) []T { return slice[T](l, ptr, n, false) }

func slice[T any](l *Launch, ptr uint64, n int, write bool) []T {
	if n == 0 {
		return nil
	}
	var element T
	overflow, size := bits.Mul64(uint64(n), uint64(unsafe.Sizeof(element)))
	if overflow != 0 {
		size = math.MaxUint64
	}
	b := l.run.Memory(ptr, size, uint64(unsafe.Alignof(element)), write)
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), n)
}
