package memory

import (
	"context"
	"reflect"
	"unsafe"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// Array is a [Buffer] that holds elements of type T, which has no Go pointers in it. The kernels that
// "cugo gen" wraps take one for each pointer. It is safe for concurrent use.
type Array[T any] gpu.Buffer

// NewArray allocates n elements from r, and leaves them unset.
func NewArray[T any](s *core.Stream, r Resource, n int) (*Array[T], error) {
	b, err := Make[T](s, r, n)
	return (*Array[T])(b), err
}

// AsArray returns b as an array, if it is aligned for T and holds whole elements. Both are one object, so
// closing either closes the other.
func AsArray[T any](b *Buffer) (*Array[T], error) {
	size, err := elementSize[T]()
	if err != nil {
		return nil, err
	}
	switch align := reflect.TypeFor[T]().Align(); {
	case b == nil || b.impl().Alloc() == nil:
		return nil, errs.Missing("buffer")
	case !b.impl().Valid():
		return nil, errs.Closed("buffer")
	case b.Size()%size != 0:
		return nil, errs.Invalid("a buffer of %d bytes does not hold whole elements of %d", b.Size(), size)
	case uintptr(b.Ptr())%uintptr(align) != 0:
		return nil, errs.Invalid("the buffer is not aligned to %d bytes, as its elements need", align)
	}
	return (*Array[T])(b), nil
}

// Null returns the array that a launch passes as a null pointer. It has no elements, and needs no Close.
func Null[T any]() *Array[T] { return (*Array[T])(gpu.Null) }

// Buffer returns a as a buffer. Both are one object, so closing either closes the other.
func (a *Array[T]) Buffer() *Buffer { return (*Buffer)(a) }

func (a *Array[T]) elementSize() int { return max(int(unsafe.Sizeof(*new(T))), 1) }

// Len returns the number of elements.
func (a *Array[T]) Len() int { return a.Buffer().Size() / a.elementSize() }

// View is [Buffer.View] in elements: n of them, from offset on. The result has its own Close, and keeps the
// whole allocation until then.
func (a *Array[T]) View(offset, n int) (*Array[T], error) {
	if a.Buffer().impl().Valid() && (offset < 0 || n < 0 || offset > a.Len() || n > a.Len()-offset) {
		return nil, errs.Invalid("a view of %d at offset %d is outside an array of %d elements", n, offset, a.Len())
	}
	view, err := a.Buffer().View(offset*a.elementSize(), n*a.elementSize())
	return (*Array[T])(view), err
}

// Upload is [Upload] from a slice of the array's length.
func (a *Array[T]) Upload(ctx context.Context, s *core.Stream, src []T) error {
	if err := a.checkLen(len(src)); err != nil {
		return err
	}
	return Upload(ctx, s, a.Buffer(), src)
}

// Download is [Download] into a slice of the array's length.
func (a *Array[T]) Download(ctx context.Context, s *core.Stream, dst []T) error {
	if err := a.checkLen(len(dst)); err != nil {
		return err
	}
	return Download(ctx, s, dst, a.Buffer())
}

func (a *Array[T]) checkLen(n int) error {
	if a.Buffer().impl().Valid() && n != a.Len() {
		return errs.Invalid("the slice has %d elements and the array %d; take an Array.View to copy a part", n, a.Len())
	}
	return nil
}

// CopyFrom is [Copy] from an array of the same length.
func (a *Array[T]) CopyFrom(s *core.Stream, src *Array[T]) error {
	return Copy(s, a.Buffer(), src.Buffer())
}

// Fill queues the setting of every element on s. A value that repeats every four bytes, as zero does, takes one
// operation. Another is written once, and then doubled by copies.
func (a *Array[T]) Fill(s *core.Stream, value T) error {
	size, err := elementSize[T]()
	if err != nil {
		return err
	}
	return fillWith(s, a.Buffer(), unsafe.Slice((*byte)(unsafe.Pointer(&value)), size))
}

// Close is [Buffer.Close].
func (a *Array[T]) Close() error { return a.Buffer().Close() }
