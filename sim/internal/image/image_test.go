package image

import (
	"os"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/sim/internal/ptx"
)

func read(data []byte, architecture int) (*ptx.Module, error) {
	return Read(unsafe.Pointer(&append(data, 0)[0]), architecture)
}

func TestCubin(t *testing.T) {
	for _, name := range []string{"nvrtc-12.4.cubin", "nvrtc-13.2.cubin"} {
		data, err := os.ReadFile("testdata/" + name)
		require.NoError(t, err)
		m, err := read(data, 90)
		require.NoError(t, err, name)
		assert.Equal(t, []ptx.Kernel{{
			Name: "mixed", Shared: 256, MaxThreads: 128,
			Params: []ptx.Param{{Offset: 0, Size: 1}, {Offset: 8, Size: 8}, {Offset: 16, Size: 12}, {Offset: 28, Size: 2}},
		}}, m.Kernels, name)
		assert.ElementsMatch(t, []ptx.Variable{
			{Name: "table", Size: 12, Init: []byte{7, 0, 0, 0, 8, 0, 0, 0, 9, 0, 0, 0}},
			{Name: "zeros", Size: 20},
			{Name: "factor", Size: 4, Init: []byte{3, 0, 0, 0}},
		}, m.Variables, name)
		_, err = read(data, 80)
		assert.ErrorIs(t, err, ErrArchitecture)
	}
}

func fatbin(target uint32, flags uint64, text string) []byte {
	data := make([]byte, 16+entryHeader)
	copy(data, "\x50\xed\x55\xba\x01\x00\x10\x00")
	le.PutUint64(data[8:], uint64(entryHeader+len(text)))
	entry := data[16:]
	le.PutUint16(entry, entryPTX)
	le.PutUint32(entry[4:], entryHeader)
	le.PutUint64(entry[8:], uint64(len(text)))
	le.PutUint32(entry[28:], target)
	le.PutUint64(entry[40:], flags)
	return append(data, text...)
}

func TestFatbin(t *testing.T) {
	const text = ".version 8.0\n.target sm_70\n.entry k() { ret; }\x00\x00"
	m, err := read(fatbin(70, 0, text), 90)
	require.NoError(t, err)
	assert.Equal(t, []ptx.Kernel{{Name: "k", Empty: true}}, m.Kernels)
	_, err = read(fatbin(100, 0, text), 90)
	assert.ErrorIs(t, err, ErrArchitecture)
	_, err = read(fatbin(70, 0x8000, text), 90)
	assert.ErrorIs(t, err, ErrCompressed)

	long := fatbin(70, 0, text)
	long[16+9] = 1
	_, err = read(long, 90)
	assert.ErrorIs(t, err, ErrInvalid, "an entry that is longer than the image")
}
