// Package dtype has the Go forms of CUDA's 16-bit floats and vector types, as elements of arrays and
// arguments of kernels.
package dtype

import (
	"fmt"
	"math"
	"strconv"
)

// Vec2 is a vector type with the elements X and Y: Vec2[float32] is float2, and Vec2[Float16] is __half2.
type Vec2[T any] struct{ X, Y T }

// Vec3 is a vector type with the elements X, Y and Z: Vec3[uint32] is uint3 and dim3.
type Vec3[T any] struct{ X, Y, Z T }

// Vec4 is a vector type with the elements X, Y, Z and W: Vec4[float32] is float4.
type Vec4[T any] struct{ X, Y, Z, W T }

// Float16 is __half, the 16-bit float of IEEE 754. It is a struct so that a number cannot pass for its Bits.
type Float16 struct{ Bits uint16 }

// BFloat16 is __nv_bfloat16. Its Bits are the upper half of a float32.
type BFloat16 struct{ Bits uint16 }

const (
	signBit   = 1 << 15
	quietNaN  = 0x7fff // in both formats
	infinite  = 0x7c00 // as a Float16
	leastHalf = 0x1p-24
)

// NewFloat16 rounds f to the nearest Float16, and to the even one of two. From 65,520 on that is infinity.
func NewFloat16(f float32) Float16 {
	sign, size := uint16(math.Float32bits(f)>>16)&signBit, math.Abs(float64(f))
	switch {
	case math.IsNaN(size):
		return Float16{quietNaN}
	case size >= 65520:
		return Float16{sign | infinite}
	case size < 0x1p-14: // subnormal
		return Float16{sign | uint16(math.RoundToEven(size/leastHalf))}
	}
	const rebias = (127 - 15) << 23
	return Float16{sign | uint16(shiftRounding(math.Float32bits(float32(size))-rebias, 13))}
}

// NewBFloat16 rounds f to the nearest BFloat16, and to the even one of two.
func NewBFloat16(f float32) BFloat16 {
	if math.IsNaN(float64(f)) {
		return BFloat16{quietNaN}
	}
	return BFloat16{uint16(shiftRounding(math.Float32bits(f), 16))}
}

// shiftRounding drops n bits, and rounds to the nearest or even.
func shiftRounding(bits uint32, n int) uint32 { return (bits + 1<<(n-1) - 1 + bits>>n&1) >> n }

// Float32 returns h's value, which is exact.
func (h Float16) Float32() float32 {
	sign, size := uint32(h.Bits&signBit)<<16, uint32(h.Bits&^signBit)
	switch {
	case size >= infinite:
		size = 0xff<<23 | size<<13
	case size < 1<<10: // subnormal
		size = math.Float32bits(float32(size) * leastHalf)
	default:
		size = size<<13 + (127-15)<<23
	}
	return math.Float32frombits(sign | size)
}

// Float32 returns b's value, which is exact.
func (b BFloat16) Float32() float32 { return math.Float32frombits(uint32(b.Bits) << 16) }

// String gives the value in decimal.
func (h Float16) String() string { return strconv.FormatFloat(float64(h.Float32()), 'g', -1, 32) }

// String gives the value in decimal.
func (b BFloat16) String() string { return strconv.FormatFloat(float64(b.Float32()), 'g', -1, 32) }

// Format makes fmt's verbs for floats work.
func (h Float16) Format(f fmt.State, verb rune) { format(f, verb, h.Float32()) }

// Format makes fmt's verbs for floats work.
func (b BFloat16) Format(f fmt.State, verb rune) { format(f, verb, b.Float32()) }

func format(f fmt.State, verb rune, value float32) {
	if verb == 's' {
		verb = 'v'
	}
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), value) // fmt keeps its writer's error
}
