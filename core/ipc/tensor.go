package ipc

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/cugo/cugo/core/dtype"
	"github.com/cugo/cugo/internal/wire"
)

// ElementType is the type of a tensor's elements: DLPack's type code times 256, plus the bits.
type ElementType uint16

// The common element types. Any other of DLPack's that is whole bytes can be sent too.
const (
	Int8       ElementType = 0<<8 | 8
	Int16      ElementType = 0<<8 | 16
	Int32      ElementType = 0<<8 | 32
	Int64      ElementType = 0<<8 | 64
	Uint8      ElementType = 1<<8 | 8
	Uint16     ElementType = 1<<8 | 16
	Uint32     ElementType = 1<<8 | 32
	Uint64     ElementType = 1<<8 | 64
	Float16    ElementType = 2<<8 | 16
	Float32    ElementType = 2<<8 | 32
	Float64    ElementType = 2<<8 | 64
	BFloat16   ElementType = 4<<8 | 16
	Complex64  ElementType = 5<<8 | 64
	Complex128 ElementType = 5<<8 | 128
	Bool       ElementType = 6<<8 | 8
)

// The element types of 8 bits and fewer. An element is a byte, so a shape counts bytes: the FP6 types have one
// value in its low bits, and FP4 has two, the first in the low bits, as in PyTorch.
const (
	Float8E3M4        ElementType = 7<<8 | 8
	Float8E4M3        ElementType = 8<<8 | 8
	Float8E4M3B11FNUZ ElementType = 9<<8 | 8
	Float8E4M3FN      ElementType = 10<<8 | 8
	Float8E4M3FNUZ    ElementType = 11<<8 | 8
	Float8E5M2        ElementType = 12<<8 | 8
	Float8E5M2FNUZ    ElementType = 13<<8 | 8
	Float8E8M0FNU     ElementType = 14<<8 | 8
	Float6E2M3FN      ElementType = 15<<8 | 8
	Float6E3M2FN      ElementType = 16<<8 | 8
	Float4E2M1FNx2    ElementType = 17<<8 | 8
)

var typeNames = map[ElementType]string{
	Bool: "bool", Float8E3M4: "float8_e3m4", Float8E4M3: "float8_e4m3", Float8E4M3B11FNUZ: "float8_e4m3b11fnuz",
	Float8E4M3FN: "float8_e4m3fn", Float8E4M3FNUZ: "float8_e4m3fnuz", Float8E5M2: "float8_e5m2",
	Float8E5M2FNUZ: "float8_e5m2fnuz", Float8E8M0FNU: "float8_e8m0fnu", Float6E2M3FN: "float6_e2m3fn",
	Float6E3M2FN: "float6_e3m2fn", Float4E2M1FNx2: "float4_e2m1fn_x2",
}

var typeCodes = map[ElementType]string{0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}

// String gives the name that Python's libraries use, such as "float32".
func (t ElementType) String() string {
	if name, ok := typeCodes[t>>8]; ok && t != 0 {
		return fmt.Sprint(name, uint8(t))
	}
	if name, ok := typeNames[t]; ok {
		return name
	}
	return fmt.Sprintf("ElementType(%#x)", uint16(t))
}

// Tensor says how to read a buffer, so that a Python receiver gets an array of that type and shape. The
// zero Tensor says nothing.
type Tensor struct {
	Type    ElementType // of each element
	Shape   []int       // outermost first
	Strides []int       // in elements; nil means packed, row by row
}

// TensorOf describes packed elements of a Go type.
func TensorOf[T ~bool | ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64 | ~complex64 | ~complex128 | dtype.Float16 | dtype.BFloat16](shape ...int) Tensor {
	t := reflect.TypeFor[T]()
	family := Complex64
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[dtype.Float16]():
		family = Float16
	case t == reflect.TypeFor[dtype.BFloat16]():
		family = BFloat16
	case kind == reflect.Bool:
		family = Bool
	case kind <= reflect.Int64:
		family = Int8
	case kind <= reflect.Uint64:
		family = Uint8
	case kind <= reflect.Float64:
		family = Float32
	}
	return Tensor{Type: family&^0xff | ElementType(8*t.Size()), Shape: slices.Clone(shape)}
}

func (t Tensor) encode() wire.Tensor {
	strides := t.Strides
	if strides == nil {
		strides = make([]int, len(t.Shape))
		for i, stride := len(strides)-1, 1; i >= 0; i-- {
			strides[i] = stride
			if n := max(t.Shape[i], 1); stride <= wire.MaxSize/n {
				stride *= n
			} else {
				stride = wire.MaxSize // no buffer is that large, so it is refused
			}
		}
	}
	return wire.Tensor{Code: uint8(t.Type >> 8), Bits: uint8(t.Type), Shape: t.Shape, Strides: strides}
}

func tensorOf(t wire.Tensor) Tensor {
	return Tensor{ElementType(t.Code)<<8 | ElementType(t.Bits), t.Shape, t.Strides}
}
