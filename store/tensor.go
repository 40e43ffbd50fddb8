package store

import (
	"slices"

	"github.com/cugo/cugo/core/dtype"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/store/safetensors"
)

// Tensor is a named array, packed row by row.
type Tensor struct {
	Name  string            `json:"name"`  // any UTF-8
	DType safetensors.DType `json:"dtype"` // of each element
	Shape []int             `json:"shape"` // at most 32 lengths, outermost first; none for a scalar
	// TiedTo, if not empty, names another tensor that has the very same bytes, and is not tied itself. In an
	// entry that is the first of their names, whichever way the writer tied them.
	TiedTo string `json:"tied_to,omitempty"`
	// Buffer has exactly its bytes, at a multiple of 256 in an entry.
	Buffer *memory.Buffer `json:"-"`
}

func tensorOf(t storewire.Tensor) Tensor {
	return Tensor{Name: t.Name, DType: t.DType, Shape: append([]int{}, t.Shape...), TiedTo: t.TiedTo}
}

func tensorsOf(m *storewire.Manifest) []Tensor {
	tensors := make([]Tensor, len(m.Tensors))
	for i, t := range m.Tensors {
		tensors[i] = tensorOf(t)
	}
	return tensors
}

var elementTypes = map[safetensors.DType]ipc.ElementType{
	safetensors.Bool: ipc.Bool, safetensors.C64: ipc.Complex64,
	safetensors.I8: ipc.Int8, safetensors.I16: ipc.Int16, safetensors.I32: ipc.Int32, safetensors.I64: ipc.Int64,
	safetensors.U8: ipc.Uint8, safetensors.U16: ipc.Uint16, safetensors.U32: ipc.Uint32, safetensors.U64: ipc.Uint64,
	safetensors.F16: ipc.Float16, safetensors.BF16: ipc.BFloat16, safetensors.F32: ipc.Float32, safetensors.F64: ipc.Float64,
	safetensors.F8E4M3: ipc.Float8E4M3FN, safetensors.F8E4M3FNUZ: ipc.Float8E4M3FNUZ, safetensors.F8E8M0: ipc.Float8E8M0FNU,
	safetensors.F8E5M2: ipc.Float8E5M2, safetensors.F8E5M2FNUZ: ipc.Float8E5M2FNUZ,
}

// IPC gives the type and the shape as packages ipc and collective name them, and as Python sees them. An F4 tensor whose
// last length is even comes as pairs. Other F4 tensors, and F6 ones, come as a row of bytes.
func (t Tensor) IPC() (ipc.Tensor, error) {
	size, err := t.DType.Size(t.Shape)
	if err != nil {
		return ipc.Tensor{}, errs.Invalid("tensor %.200q: %w", t.Name, err)
	}
	shape := slices.Clone(t.Shape)
	if element, ok := elementTypes[t.DType]; ok {
		return ipc.Tensor{Type: element, Shape: shape}, nil
	}
	if last := len(shape) - 1; t.DType == safetensors.F4 && shape[last]%2 == 0 { // Size has refused a scalar
		shape[last] /= 2
		return ipc.Tensor{Type: ipc.Float4E2M1FNx2, Shape: shape}, nil
	}
	return ipc.Tensor{Type: ipc.Uint8, Shape: []int{size}}, nil
}

// ArrayOf returns a tensor's buffer as an array, if T is the type of its elements. For a type that Go lacks, such as
// the 8-bit floats, use [memory.AsArray].
func ArrayOf[T ~bool | ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64 | ~complex64 | dtype.Float16 | dtype.BFloat16](t Tensor) (*memory.Array[T], error) {
	if want := ipc.TensorOf[T]().Type; elementTypes[t.DType] != want {
		return nil, errs.Invalid("tensor %.200q has elements of %s, not %v", t.Name, t.DType, want)
	}
	return memory.AsArray[T](t.Buffer)
}
