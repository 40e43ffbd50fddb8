package memory

import (
	"context"
	"reflect"
	"unsafe"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/staging"
)

// elementSize refuses a type whose bytes mean nothing to a GPU.
func elementSize[T any]() (int, error) {
	t := reflect.TypeFor[T]()
	if !gpu.PlainData(t) {
		return 0, errs.Invalid("%v holds Go pointers, so it cannot be an element of GPU memory", t)
	}
	if t.Size() == 0 {
		return 0, errs.Invalid("%v has no size, so it cannot be an element of GPU memory", t)
	}
	return int(t.Size()), nil
}

// Make allocates a buffer of exactly n elements from r, even if r rounds sizes up.
func Make[T any](s *core.Stream, r Resource, n int) (*Buffer, error) {
	size, err := elementSize[T]()
	if err != nil {
		return nil, err
	}
	if r == nil {
		return nil, errs.Missing("resource")
	}
	if n < 0 || n > gpu.MaxSize/size {
		return nil, errs.Invalid("no buffer holds %d elements of %d bytes", n, size)
	}
	b, err := r.Alloc(s, n*size)
	if err != nil || b.Size() == n*size {
		return b, err
	}
	defer func() { errs.Warn(b.Close()) }()
	return b.View(0, n*size)
}

// Slice returns pinned or managed memory as a slice, with no copy. The slice must not be touched
// after the buffer is closed, nor while GPU work uses the memory, nor be written if the buffer is
// read-only.
func Slice[T any](b *Buffer) ([]T, error) {
	size, err := elementSize[T]()
	if err != nil {
		return nil, err
	}
	if err := b.impl().Enter(); err != nil {
		return nil, err
	}
	defer b.impl().Leave()
	address := uintptr(b.impl().Ptr())
	switch align := reflect.TypeFor[T]().Align(); {
	case !b.HostAccessible():
		return nil, errs.Invalid("the CPU cannot address this buffer; use memory.Download, or pinned or managed memory")
	case b.Size()%size != 0:
		return nil, errs.Invalid("a buffer of %d bytes does not hold whole elements of %d", b.Size(), size)
	case address%uintptr(align) != 0:
		return nil, errs.Invalid("the buffer is not aligned to %d bytes, as its elements need", align)
	case b.Size() == 0:
		return nil, nil
	}
	if err := b.record().Dependency().Err(); err != nil {
		return nil, err
	}
	return unsafe.Slice((*T)(gpu.Pointer(address)), b.Size()/size), nil
}

// Upload copies src into dst, which has the same number of bytes, in the order of s. It is done with
// src when it returns. Up to 1 MiB is usually just queued; more waits for the stream. To copy with
// no wait, use [Copy] from pinned memory.
//
// If ctx ends first, a part of dst may have been written.
func Upload[T any](ctx context.Context, s *core.Stream, dst *Buffer, src []T) error {
	return transfer(ctx, (*gpu.Stream)(s), dst.impl(), src, true)
}

// Download waits for the work queued on s, and copies src into dst, which has the same number of
// bytes. It fails if src, or work on s, rests on data that another process did not finish. Nothing
// writes to dst after it returns, even when ctx ends first.
func Download[T any](ctx context.Context, s *core.Stream, dst []T, src *Buffer) error {
	return transfer(ctx, (*gpu.Stream)(s), src.impl(), dst, false)
}

func transfer[T any](ctx context.Context, s *gpu.Stream, b *gpu.Buffer, elements []T, upload bool) error {
	size, err := elementSize[T]()
	if err != nil {
		return err
	}
	if ctx == nil {
		return errs.Missing("context")
	}
	if ctx.Err() != nil {
		return errs.Cancelled(ctx)
	}
	if err := s.EnterLive("copy a Go slice"); err != nil {
		return err
	}
	defer s.Leave()
	if err := b.Enter(); err != nil {
		return err
	}
	defer b.Leave()
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(elements))), len(elements)*size)
	if len(data) != b.Size() {
		return errs.Invalid("the slice has %d bytes and the buffer %d; take a Buffer.View to copy a part", len(data), b.Size())
	}
	if upload {
		err = b.Writable()
	}
	if err == nil {
		err = b.Alloc().Reach(s.Device())
	}
	if err == nil {
		err = b.Alloc().UseOn(s)
	}
	if err == nil {
		err = staging.Transfer(ctx, s, b, data, upload)
	}
	if err == nil && !upload {
		err = b.Alloc().Dependency().Err()
	}
	return err
}
