package compiler

import (
	"debug/elf"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/errs"
)

func FuzzUnlinked(f *testing.F) {
	for _, name := range []string{"nvrtc-12.4.cubin", "nvrtc-13.2.cubin"} {
		cubin, err := os.ReadFile("../../sim/internal/image/testdata/" + name)
		require.NoError(f, err)
		f.Add(slices.Clone(cubin))
		cubin[16] = byte(elf.ET_REL) // the file's type
		f.Add(cubin)
		f.Add(cubin[:100])
	}
	f.Fuzz(func(t *testing.T, cubin []byte) {
		before := slices.Clone(cubin)
		relocatable, undefined, _ := Unlinked(cubin)
		require.True(t, slices.Equal(before, cubin), "the caller's image is only read")
		require.True(t, relocatable || undefined == nil)
	})
}

// Whatever an image ends in, the records that are added to it are found.
func FuzzSymbols(f *testing.F) {
	f.Add([]byte("code\n// cugo kernel _Zb a::b<unsigned int>\n"), "fill< float >")
	f.Add([]byte("\n// cugo kernel _Z"), "& a ::\nb")
	f.Add([]byte("\n// cugo kernel "), "")
	f.Fuzz(func(t *testing.T, image []byte, name string) {
		require.LessOrEqual(t, len(ReadSymbols(image)), len(image)/len(symbolPrefix))
		marked := AppendSymbols(slices.Clone(image), map[string]string{name: "_Zf"})
		require.Equal(t, "_Zf", ReadSymbols(marked)[Canonical(name)])
	})
}

func FuzzRunsOn(f *testing.F) {
	for _, target := range []string{"sm_80, debug", "sm_90a", "sm_100f", "sm_99999999999999999999", "texmode_unified"} {
		f.Add([]byte(".version 8.4\n.target "+target+"\n"), uint8(90))
	}
	f.Fuzz(func(t *testing.T, text []byte, architecture uint8) {
		ptx, cubin := RunsOn(text, int(architecture))
		require.True(t, ptx || !cubin, "PTX runs wherever its cubin does")
	})
}

func FuzzCleanText(f *testing.F) {
	for _, seed := range []string{"a\r\nb\r\x00\x00", "\ufeffa\x1a", "\xff\xfea\x00\r\x00\n", "\xfe\xff\xd8\x00\x00a", "a\x00b", " \n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		text, err := CleanText("source", raw)
		if err != nil {
			require.ErrorIs(t, err, errs.ErrInvalid)
			return
		}
		require.True(t, len(text) > 1 && len(text) <= 2*len(raw) && strings.HasSuffix(text, "\n"), "%q", text)
		require.False(t, strings.ContainsAny(text, "\x00\r"), "%q", text)
	})
}
