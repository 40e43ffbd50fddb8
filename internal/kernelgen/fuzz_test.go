package kernelgen

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// sampleCubin returns a cubin, and the place of its entries of DWARF.
func sampleCubin(t testing.TB) (cubin []byte, start, size int) {
	cubin, err := os.ReadFile("testdata/types.cubin")
	require.NoError(t, err)
	binary.LittleEndian.PutUint32(cubin[20:], uint32(elf.EV_CURRENT))
	file, err := elf.NewFile(bytes.NewReader(cubin))
	require.NoError(t, err)
	info := file.Section(".debug_info")
	return cubin, int(info.Offset), int(info.Size)
}

func TestAStoredCubinIsTranslated(t *testing.T) {
	cubin, _, _ := sampleCubin(t)
	nodes, err := readKernels(cubin, ".")
	require.NoError(t, err)
	kernels, err := (&translator{names: scope{}, forms: map[*node]form{}}).translateKernels(nodes, nil)
	require.NoError(t, err)
	require.Len(t, kernels, 1)
	var sizes []int
	for _, p := range kernels[0].Params {
		sizes = append(sizes, p.Size)
	}
	require.Equal(t, []int{8, 48, 4}, sizes)
}

// The bytes take the place of a cubin's entries of DWARF. Its kernel is then described once, or the cubin is refused.
func FuzzDWARF(f *testing.F) {
	sample, start, size := sampleCubin(f)
	f.Add(sample[start:][:size])
	f.Add(make([]byte, size))
	f.Fuzz(func(t *testing.T, entries []byte) {
		cubin := slices.Clone(sample)
		copy(cubin[start:][:size], entries)
		if kernels, err := readKernels(cubin, "."); err == nil {
			require.Len(t, kernels, 1)
			require.Equal(t, "update", kernels[0].text(attrLinkageName))
		}
	})
}

func TestLargestSource(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.cu")
	require.NoError(t, os.WriteFile(path, []byte("int a;"), 0o600))
	require.NoError(t, os.Truncate(path, 64<<20)) // the zeros at its end are dropped
	source, err := readSource(path)
	require.NoError(t, err)
	require.Equal(t, "int a;\n", source)
	require.NoError(t, os.Truncate(path, 64<<20+1))
	_, err = readSource(path)
	require.ErrorContains(t, err, "larger than 64 MiB")
}
