package dtype

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestKnownValues(t *testing.T) {
	for bits, want := range map[uint16]float32{0x3c00: 1, 0xc100: -2.5, 0x7bff: 65504, 0x0400: 0x1p-14, 1: 0x1p-24, 0xfc00: float32(math.Inf(-1))} {
		require.Equal(t, want, Float16{bits}.Float32())
	}
	require.Equal(t, float32(-2.5), BFloat16{0xc020}.Float32())
	require.Equal(t, "[1.5 +Inf NaN NaN]", fmt.Sprint([]any{NewBFloat16(1.5), NewFloat16(1e9),
		NewFloat16(float32(math.NaN())), NewBFloat16(math.Float32frombits(0x7f800001))}))
}

// Each pair of neighbours is checked at both ends, at its middle, and on each side of that.
func TestRounding(t *testing.T) {
	for name, format := range map[string]struct {
		round    func(float32) uint16
		value    func(uint16) float32
		infinite uint16
	}{
		"half":     {func(f float32) uint16 { return NewFloat16(f).Bits }, func(b uint16) float32 { return Float16{b}.Float32() }, 0x7c00},
		"bfloat16": {func(f float32) uint16 { return NewBFloat16(f).Bits }, func(b uint16) float32 { return BFloat16{b}.Float32() }, 0x7f80},
	} {
		for bits := range format.infinite {
			low, high := format.value(bits), format.value(bits+1)
			middle := low + (high-low)/2
			if bits+1 == format.infinite {
				middle = low + (low-format.value(bits-1))/2
			}
			for _, c := range []struct {
				f    float32
				want uint16
			}{{low, bits}, {math.Nextafter32(middle, low), bits}, {middle, bits + bits&1}, {math.Nextafter32(middle, high), bits + 1}, {high, bits + 1}} {
				if format.round(c.f) != c.want || format.round(-c.f) != c.want|signBit {
					t.Fatalf("%g as %s is %#x, and should be %#x", c.f, name, format.round(c.f), c.want)
				}
			}
		}
	}
}

func TestVerbsForFloats(t *testing.T) {
	require.Equal(t, "0.10  1.5e+00 2", fmt.Sprintf("%.2f %8.1e %s", NewFloat16(0.1), NewBFloat16(1.5), NewFloat16(2)))
}
