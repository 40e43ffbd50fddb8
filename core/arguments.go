package core

import (
	"reflect"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// argBlock holds a launch's arguments as the driver reads them. The driver gets
// addresses as integers, which is sound because the block is on the heap, holds no Go
// pointer where the driver looks, and is kept until the call has returned.
type argBlock struct {
	values    [][]byte  // one for each parameter
	addresses []uintptr // of values
	attrs     []bindings.LaunchAttribute
	entered   []*gpu.Buffer
}

func (k *Kernel) block() *argBlock {
	if b, ok := k.blocks.Get().(*argBlock); ok {
		return b
	}
	b := new(argBlock)
	for _, size := range k.params {
		value := make([]byte, size, (size+16)&^15) // whole 16-byte units are aligned for any scalar
		b.values = append(b.values, value)
		b.addresses = append(b.addresses, uintptr(unsafe.Pointer(unsafe.SliceData(value))))
	}
	return b
}

func (k *Kernel) recycle(b *argBlock) {
	for i, buffer := range b.entered {
		buffer.Leave()
		b.entered[i] = nil
	}
	b.entered = b.entered[:0]
	k.blocks.Put(b)
}

func (b *argBlock) table() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b.addresses))) }

func (b *argBlock) attributes(cfg LaunchConfig) []bindings.LaunchAttribute {
	b.attrs = b.attrs[:0]
	if cfg.Cluster != (Dim{}) {
		b.attrs = append(b.attrs, bindings.LaunchAttribute{ID: bindings.LaunchAttributeClusterDimension})
		dim := b.attrs[0].Value.ClusterDim()
		dim.X, dim.Y, dim.Z = cfg.Cluster.extents()
	}
	if cfg.Cooperative {
		b.attrs = append(b.attrs, bindings.LaunchAttribute{ID: bindings.LaunchAttributeCooperative})
		*b.attrs[len(b.attrs)-1].Value.Cooperative() = 1
	}
	return b.attrs
}

// dataOf returns an interface's second word: the pointer that it holds, or the address
// of any other value. Package reflect would move every argument to the heap.
func dataOf(arg *any) unsafe.Pointer { return (*[2]unsafe.Pointer)(unsafe.Pointer(arg))[1] }

// packNumber is a short cut for the commonest types, when they fit.
func packNumber(value []byte, arg *any) bool {
	switch (*arg).(type) {
	case int32, uint32, float32:
		if len(value) == 4 {
			*(*[4]byte)(value) = *(*[4]byte)(dataOf(arg))
			return true
		}
	case int64, uint64, float64:
		if len(value) == 8 {
			*(*[8]byte)(value) = *(*[8]byte)(dataOf(arg))
			return true
		}
	}
	return false
}

func (k *Kernel) pack(b *argBlock, s *gpu.Stream, args []any) error {
	if len(args) != len(k.params) {
		return errs.Invalid("launch %s: it takes %d arguments, not %d", k.name, len(k.params), len(args))
	}
	for i := range args {
		value := b.values[i]
		if packNumber(value, &args[i]) {
			continue
		}
		switch t := reflect.TypeOf(args[i]); {
		case t == nil:
			return errs.Invalid("launch %s: argument %d is nil; pass uintptr(0) for a null pointer", k.name, i+1)
		case t == gpu.BufferType:
			if len(value) != 8 {
				return errs.Invalid("launch %s: argument %d is a buffer, but the parameter has %d bytes and so is no pointer", k.name, i+1, len(value))
			}
			if given := (*gpu.Buffer)(dataOf(&args[i])); given == nil || given.Alloc() == nil {
				return errs.Invalid("launch %s: argument %d is a nil or zero buffer", k.name, i+1)
			}
			// Going through an integer hides the pointer from escape analysis. Any buffer but
			// a zero one is on the heap.
			buffer := (*gpu.Buffer)(gpu.Pointer(uintptr(dataOf(&args[i]))))
			if err := buffer.EnterOn(s); err != nil {
				return errs.Hint(err, "it is argument %d of kernel %s", i+1, k.name)
			}
			b.entered = append(b.entered, buffer)
			*(*bindings.DevicePtr)(unsafe.Pointer(&value[0])) = buffer.Ptr()
		case !gpu.PlainData(t):
			return errs.Invalid("launch %s: argument %d is a %v, which holds Go pointers; upload it to a buffer", k.name, i+1, t)
		case int(t.Size()) != len(value):
			return errs.Invalid("launch %s: argument %d has type %v, of %d bytes, but the parameter has %d", k.name, i+1, t, t.Size(), len(value))
		default:
			copy(value, unsafe.Slice((*byte)(dataOf(&args[i])), len(value)))
		}
	}
	return nil
}
