package memory

import (
	"reflect"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/gpu"
)

// Buffer is a range of memory that a GPU can address. It is safe for concurrent use.
type Buffer gpu.Buffer

func init() { gpu.BufferType = reflect.TypeFor[*Buffer]() }

func (b *Buffer) impl() *gpu.Buffer { return (*gpu.Buffer)(b) }

func public(b *gpu.Buffer, err error) (*Buffer, error) { return (*Buffer)(b), err }

func (b *Buffer) record() *gpu.Alloc { return gpu.OrZero(gpu.OrZero(b.impl()).Alloc()) }

// Size returns the number of bytes.
func (b *Buffer) Size() int { return gpu.OrZero(b.impl()).Size() }

// Ptr returns the CUdeviceptr, or 0 after Close. Code that is given it must work on the
// stream that allocated the buffer, or on one that [Buffer.Use] was told of.
func (b *Buffer) Ptr() bindings.DevicePtr {
	if !b.impl().Valid() {
		return 0
	}
	return b.impl().Ptr()
}

// Device returns the device that the memory is on. For host and managed memory, it is the
// device that it was allocated through.
func (b *Buffer) Device() *core.Device { return (*core.Device)(b.record().Device()) }

// HostAccessible reports whether the CPU may touch the memory, through [Slice].
func (b *Buffer) HostAccessible() bool { return b.record().Traits()&(gpu.Host|gpu.Managed) != 0 }

// Imported reports whether the buffer came from a descriptor, a message or a frame.
func (b *Buffer) Imported() bool { return b.record().Traits()&gpu.Imported != 0 }

// ReadOnly reports whether the buffer must not be written. Copies and fills into it are
// refused.
func (b *Buffer) ReadOnly() bool { return b.record().IsReadOnly() }

// View returns a buffer over size bytes at offset. It has its own Close, and keeps the whole
// allocation until then.
func (b *Buffer) View(offset, size int) (*Buffer, error) { return public(b.impl().View(offset, size)) }

// Use declares that other code has queued, or will queue before Close, work on s that
// touches the memory. The free then waits for that stream too, and a capture keeps the buffer.
func (b *Buffer) Use(s *core.Stream) error {
	stream := (*gpu.Stream)(s)
	if err := stream.Enter(); err != nil {
		return err
	}
	defer stream.Leave()
	if err := b.impl().EnterOn(stream); err != nil {
		return err
	}
	b.impl().Leave()
	return nil
}

// Close gives the buffer up. It does not wait: the memory is freed once its views are closed,
// the streams that used it have passed that work, and graphs and receivers are done with it.
func (b *Buffer) Close() error { return b.impl().Close() }
