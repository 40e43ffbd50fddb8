package image

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzCubin(f *testing.F) {
	for _, name := range []string{"nvrtc-12.4.cubin", "nvrtc-13.2.cubin"} {
		f.Add(sample(f, name))
	}
	cubin := sample(f, "nvrtc-12.4.cubin")
	record := bytes.Index(cubin, []byte{formatSized, infoMaxThreads, 12, 0})
	require.Positive(f, record)
	copy(cubin[record+4:], bytes.Repeat([]byte{0xff}, 8)) // their product overflows
	f.Add(cubin)
	f.Fuzz(checkCubin)
}

// The driver allocates and copies by the sizes of a module that has been read, so those must hold.
func checkCubin(t *testing.T, data []byte) {
	before := slices.Clone(data)
	m, err := readCubin(data, 90)
	require.True(t, slices.Equal(before, data), "the caller's image is only read")
	if err != nil {
		require.Contains(t, []error{ErrInvalid, ErrArchitecture}, err)
		return
	}
	for _, v := range m.Variables {
		require.True(t, len(v.Init) <= v.Size && int64(v.Size) <= maxImage, v.Name)
	}
	for _, k := range m.Kernels {
		require.True(t, k.Shared >= 0 && k.MaxThreads >= 0, "%s: %d, %d", k.Name, k.Shared, k.MaxThreads)
		for _, p := range k.Params {
			require.LessOrEqual(t, p.Offset+p.Size, k.ParamBytes(), k.Name)
		}
	}
}

// An entry that claims no more than the limit is expanded, and found to be shorter.
func TestLargestExpansion(t *testing.T) {
	for size, want := range map[uint64]string{256 << 20: "and not 268435456", 256<<20 + 1: "above the limit of 256 MiB"} {
		for _, name := range []string{"lz4.fatbin", "cubin.fatbin"} {
			data := sample(t, name)
			le.PutUint64(data[16+56:], size)
			_, err := read(data, 90)
			require.ErrorContains(t, err, want, name)
		}
	}
}

// A fuzzer seldom hits the few bytes of a cubin that are sizes.
func TestEachByteOfACubinIsDamaged(t *testing.T) {
	data := sample(t, "nvrtc-12.4.cubin")
	for i := range data {
		data[i] ^= 0x88
		checkCubin(t, data)
		data[i] ^= 0x88
	}
}
