package ptx

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The driver allocates and copies by the sizes of a module that has been read, so those must hold.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`.global .f32 gains[] = {0f3F800000, -2.5}; .const .u64 where = generic(gains)+4; .global .u8 low[2] = {0xff(gains+1), 2};`,
		`.shared .b8 tile[128]; .entry k(.param .u8 a, .param .align 16 .b8 c[20]) .maxntid 64, 2 .reqnctapercluster 2 {
			.reg .pred %p<2>; again: { .shared .u32 own[4]; mov.u32 %r1, tile; } @!%p1 bra again; ld.v2.f32 {%f1, %f2}, [%rd1+8]; }`,
		`.file 1 "a.cu"` + "\n.func (.reg .b32 %y) f(.reg .b32 %x) { .loc 1 2 3\nl: .branchtargets l; ret; } .alias g, f; .section .debug { .b8 1 }",
		`.entry k() .maxntid 4294967296, 2147483648 { ret; }`,
	} {
		f.Add(header + seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := Parse(text)
		if err != nil {
			var refusal *Error
			require.ErrorAs(t, err, &refusal)
			require.True(t, refusal.Line >= 1 && refusal.Line <= 1+strings.Count(text, "\n"), err)
			return
		}
		for _, v := range m.Variables {
			require.True(t, len(v.Init) <= v.Size && v.Size <= maxVariable, v.Name)
			for _, p := range v.Pointers {
				p.Put(v.Init, 1)
			}
		}
		for _, k := range m.Kernels {
			end := 0
			for _, p := range k.Params {
				require.True(t, p.Offset >= end && p.Size >= 0, "%+v", k)
				end = p.Offset + p.Size
			}
			require.True(t, k.Shared >= 0 && k.MaxThreads >= 0, "%+v", k)
			if _, err := m.Code.Function(k.Name); err != nil {
				require.ErrorAs(t, err, new(*Error))
			}
		}
	})
}

func TestLimits(t *testing.T) {
	nested := func(n int) string { return strings.Repeat("{", n) + "1" + strings.Repeat("}", n) }
	for want, c := range map[string]struct{ at, past string }{
		"more than 256 deep": {".global .u8 v[] = " + nested(256) + ";", ".global .u8 v[] = " + nested(257) + ";"},
		"too large":          {".global .u16 v[549755813888];", ".global .u16 v[549755813889];"},
	} {
		_, err := Parse(header + c.at)
		require.NoError(t, err)
		_, err = Parse(header + c.past)
		require.ErrorContains(t, err, want)
	}
}
