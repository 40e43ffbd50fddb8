package wire

import (
	"errors"
	"fmt"
	"slices"
)

// Tensor says how to read a buffer. With Bits zero it says nothing.
type Tensor struct {
	Code, Bits     uint8 // as in DLPack
	Shape, Strides []int
}

// Check refuses a tensor that reaches past size bytes.
func (t *Tensor) Check(size int) error {
	switch {
	case t.Bits == 0 && t.Code == 0 && len(t.Shape)+len(t.Strides) == 0:
		return nil
	case t.Bits == 0 || t.Bits%8 != 0:
		return errors.New("the tensor's element type is missing, or is not whole bytes")
	case len(t.Shape) > MaxDims:
		return fmt.Errorf("the tensor has %d dimensions, above the limit of %d", len(t.Shape), MaxDims)
	case len(t.Strides) != len(t.Shape):
		return fmt.Errorf("the tensor has %d dimensions and %d strides", len(t.Shape), len(t.Strides))
	case slices.ContainsFunc(slices.Concat(t.Shape, t.Strides), func(n int) bool { return n < 0 || n > MaxSize }):
		return fmt.Errorf("shape %v with strides %v has a number outside 0 to %d", t.Shape, t.Strides, MaxSize)
	case slices.Contains(t.Shape, 0):
		return nil
	}
	room := size/int(t.Bits/8) - 1 // the highest index
	for i, n := range t.Shape {
		if room < 0 || t.Strides[i] > 0 && n-1 > room/t.Strides[i] {
			room = -1
			break
		}
		room -= (n - 1) * t.Strides[i]
	}
	if room < 0 {
		return fmt.Errorf("shape %v with strides %v of %d-bit elements does not fit in %d bytes", t.Shape, t.Strides, t.Bits, size)
	}
	return nil
}

func (t *Tensor) append(b []byte) []byte {
	return appendSizes(appendSizes(append(b, t.Code, t.Bits, byte(len(t.Shape))), t.Shape...), t.Strides...)
}

func (r *reader) tensor(size int) (t Tensor) {
	t.Code, t.Bits = r.u8(), r.u8()
	dims := r.count("dimensions", uint64(r.u8()), MaxDims, 16)
	for range dims {
		t.Shape = append(t.Shape, r.size("a dimension"))
	}
	for range dims {
		t.Strides = append(t.Strides, r.size("a stride"))
	}
	if r.err == nil {
		r.err = t.Check(size)
	}
	return t
}
