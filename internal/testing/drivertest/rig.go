// Package drivertest sets up tests that call the driver through the bindings.
// They run on the simulator, or on a GPU when CUGO_TEST_DRIVER is "gpu".
package drivertest

/*
#include <stdint.h>
static void increment(void *word) { __atomic_fetch_add((uint32_t *)word, 1, __ATOMIC_SEQ_CST); }
static uintptr_t increment_address(void) { return (uintptr_t)increment; }
*/
import "C"

import (
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim"
)

// MiB is the unit of the tests' sizes.
const MiB = 1 << 20

// Increment is a host function that adds one to the uint32 at its argument.
var Increment = cu.HostFn(C.increment_address())

// Main runs a package's tests on the chosen driver.
func Main(m *testing.M) {
	if err := enable(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	m.Run()
}

func enable() error {
	switch name := os.Getenv("CUGO_TEST_DRIVER"); name {
	case "gpu":
		return nil
	case "", "sim":
	default:
		return fmt.Errorf("CUGO_TEST_DRIVER is %q; set it to sim or gpu", name)
	}
	cfg, _, err := sim.ConfigFromEnv()
	if err != nil {
		return err
	}
	return sim.Enable(cfg)
}

// Must returns the result of a call that a test is not about.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Err returns only the error of a call.
func Err[T any](_ T, err error) error { return err }

// A Rig is the driver, in device 0's primary context, with a stream.
type Rig struct {
	cu.Driver
	T      *testing.T
	Ctx    cu.Context
	S      cu.Stream
	expect []sim.ViolationKind
	lost   bool
	gates  []func()
}

// New returns a rig. On the simulator the test fails if it leaks an object or commits a violation.
func New(t *testing.T) *Rig {
	d, err := cu.Load()
	require.NoError(t, err)
	require.NoError(t, d.Init(0))
	r := &Rig{T: t, Ctx: Must(d.DevicePrimaryCtxRetain(0))}
	r.Driver = d.In(r.Ctx)
	before := sim.Live()
	t.Cleanup(func() {
		if !r.lost {
			assert.NoError(t, r.CtxSynchronize())
			assert.Equal(t, before, sim.Live(), "live objects")
		}
		if found := sim.TakeViolations(); sim.Enabled() {
			var kinds []sim.ViolationKind
			for _, v := range found {
				kinds = append(kinds, v.Kind)
			}
			assert.Equal(t, r.expect, kinds, "violations: %v", found)
		}
	})
	r.S = r.Stream()
	return r
}

// Expect declares violations that the test commits on purpose, in order.
func (r *Rig) Expect(kinds ...sim.ViolationKind) { r.expect = append(r.expect, kinds...) }

// Lose declares that the context cannot be cleaned up. It is for child processes.
func (r *Rig) Lose() { r.lost = true }

// OK ends the test on an error.
func (r *Rig) OK(err error) {
	r.T.Helper()
	require.NoError(r.T, err)
}

// Is checks a call's status, and lets the test go on.
func (r *Rig) Is(want cu.Result, err error, what string) {
	r.T.Helper()
	if err == nil {
		err = cu.Success
	}
	assert.Equal(r.T, want.Error(), err.Error(), what)
}

// Later undoes something when the test ends, with every gate open.
func (r *Rig) Later(undo func() error) {
	r.T.Cleanup(func() {
		for _, open := range r.gates {
			open()
		}
		r.gates = nil
		if !r.lost {
			assert.NoError(r.T, undo(), "cleaning up")
		}
	})
}

// Stream returns a non-blocking stream.
func (r *Rig) Stream() cu.Stream {
	s := Must(r.StreamCreate(uint32(cu.StreamNonBlocking)))
	r.Later(func() error { return r.StreamDestroy(s) })
	return s
}

// Event returns an event.
func (r *Rig) Event(flags cu.EventFlags) cu.Event {
	e := Must(r.EventCreate(uint32(flags)))
	r.Later(func() error { return r.EventDestroy(e) })
	return e
}

// Alloc returns plain device memory.
func (r *Rig) Alloc(size uint64) cu.DevicePtr {
	p := Must(r.MemAlloc(size))
	r.Later(func() error { return r.MemFree(p) })
	return p
}

// A Page is registered host memory, seen from both sides.
type Page struct {
	Words  []atomic.Uint64
	Device cu.DevicePtr
}

// Page registers the first page of a file, or a new page if fd is negative.
func (r *Rig) Page(fd int) Page {
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags |= unix.MAP_ANONYMOUS
	}
	b := Must(unix.Mmap(fd, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, flags))
	addr := uintptr(unsafe.Pointer(&b[0]))
	r.OK(r.MemHostRegister(addr, 4096, cu.MemHostRegisterDeviceMap))
	r.Later(func() error {
		defer func() { _ = unix.Munmap(b) }()
		return r.MemHostUnregister(addr)
	})
	return Page{unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(&b[0])), 512), Must(r.MemHostGetDevicePointer(addr, 0))}
}

// Gate holds a stream shut until open is called.
func (r *Rig) Gate(s cu.Stream) (open func()) {
	page := r.Page(-1)
	r.OK(r.StreamWaitValue64(s, page.Device, 1, uint32(cu.StreamWaitValueGeq)))
	open = func() { page.Words[0].Store(1) }
	r.gates = append(r.gates, open)
	return open
}

// Blocks reports whether f is still running after a while. It then calls open, and waits for f.
func (r *Rig) Blocks(open func(), f func() error) (blocked bool) {
	r.T.Helper()
	done := make(chan error, 1)
	go func() { done <- f() }()
	var err error
	select {
	case err = <-done:
		open()
	case <-time.After(100 * time.Millisecond):
		open()
		blocked, err = true, <-done
	}
	assert.NoError(r.T, err)
	return blocked
}

// Poke writes a word, and waits for it.
func (r *Rig) Poke(p cu.DevicePtr, v uint32) {
	r.T.Helper()
	r.OK(r.MemsetD32Async(p, v, 1, r.S))
	r.OK(r.StreamSynchronize(r.S))
}

// Peek reads a word, after the work of the rig's stream.
func (r *Rig) Peek(p cu.DevicePtr) (v uint32) {
	r.T.Helper()
	r.OK(r.MemcpyDtoHAsync(unsafe.Pointer(&v), p, 4, r.S))
	r.OK(r.StreamSynchronize(r.S))
	return v
}

// Free returns the device's free memory.
func (r *Rig) Free() uint64 {
	free, _, err := r.MemGetInfo()
	r.OK(err)
	return free
}

// OnThread runs f on a thread of its own, with no current context. The thread then ends.
func OnThread(f func(d cu.Driver)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		d := Must(cu.Load())
		for Must(d.CtxGetCurrent()) != 0 {
			Must(d.CtxPopCurrent())
		}
		f(d)
	}()
	<-done
}
