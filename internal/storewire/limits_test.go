//go:build linux && (amd64 || arm64)

package storewire

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/sys"
)

func sealed(t *testing.T, data []byte) int {
	fd, err := sys.SealedFile("manifest", data)
	require.NoError(t, err)
	t.Cleanup(func() { sys.Close(fd) })
	return fd
}

func TestLongestPacket(t *testing.T) {
	packet := fmt.Appendf(nil, "%-8192s", Message{Op: Hello}.Encode())
	_, err := Decode(packet)
	require.NoError(t, err)
	_, err = Decode(append(packet, ' '))
	require.ErrorContains(t, err, "at most 8192 bytes")
}

func TestLimitsOfAnEntry(t *testing.T) {
	fd := sealed(t, []byte("{}"))
	for name, c := range map[string]struct {
		at, past int
		set      func(m *Message, n int)
	}{
		"longest name":   {255, 256, func(m *Message, n int) { m.Name = "é" + strings.Repeat("n", n-2) }},
		"shortest name":  {1, 0, func(m *Message, n int) { m.Name = strings.Repeat("n", n) }},
		"longest id":     {32, 33, func(m *Message, n int) { m.ID = strings.Repeat("i", n) }},
		"shortest id":    {16, 15, func(m *Message, n int) { m.ID = strings.Repeat("i", n) }},
		"most chunks":    {64, 65, func(m *Message, n int) { m.Chunks = slices.Repeat([]int{1}, n) }},
		"fewest chunks":  {1, 0, func(m *Message, n int) { m.Chunks = slices.Repeat([]int{1}, n) }},
		"largest chunk":  {128 << 40, 128<<40 + 1, func(m *Message, n int) { m.Chunks[0] = n }},
		"smallest chunk": {1, 0, func(m *Message, n int) { m.Chunks[0] = n }},
		"size":           {9, 10, func(m *Message, n int) { m.Size = n }},
		"tensors":        {1 << 20, 1<<20 + 1, func(m *Message, n int) { m.Tensors = n }},
		"version":        {1<<53 - 1, 1 << 53, func(m *Message, n int) { m.Version = n }},
	} {
		check := func(n int) error {
			m := Message{Name: "m", Device: "GPU-10111213-1415-1617-1819-1a1b1c1d1e1f", ID: "0123456789abcdef", Chunks: []int{9}}
			c.set(&m, n)
			m.FDs = slices.Repeat([]int{fd}, 1+len(m.Chunks))
			return m.CheckEntry()
		}
		assert.NoError(t, check(c.at), name)
		assert.ErrorIs(t, check(c.past), errs.ErrInvalid, name)
	}
}

func TestLargestEntry(t *testing.T) {
	pack := func(last int) error {
		_, err := (&Manifest{Tensors: []Tensor{{Name: "a", DType: "U8", Shape: []int{128<<40 - 256}}, {Name: "b", DType: "U8", Shape: []int{last}}}}).Pack()
		return err
	}
	require.NoError(t, pack(256))
	require.ErrorContains(t, pack(257), "more than 128 TiB")
}

func TestMostDimensions(t *testing.T) {
	parse := func(n int) error {
		_, err := ParseManifest(fmt.Appendf(nil, `{"tensors":[{"dtype":"U8","shape":[1%s]}]}`, strings.Repeat(",1", n-1)), 1)
		return err
	}
	require.NoError(t, parse(32))
	require.ErrorContains(t, parse(33), "33 dimensions")
}

// A list that is not too long gets as far as its first tensor, which has no type.
func TestMostTensors(t *testing.T) {
	for count, want := range map[int]string{1 << 20: "no type", 1<<20 + 1: "tensors"} {
		m := &Manifest{Tensors: make([]Tensor, count)}
		_, err := m.Pack()
		require.ErrorContains(t, err, want)
		_, err = ParseManifest([]byte(`{"tensors":[{}`+strings.Repeat(",{}", count-1)+"]}"), 0)
		require.ErrorContains(t, err, want)
	}
}

func TestLargestManifest(t *testing.T) {
	const most, rest = 128 << 20, len(`{"metadata":{"":""},"tensors":null}`)
	fd, err := (&Manifest{Metadata: map[string]string{"": strings.Repeat("x", most-rest)}}).Seal()
	require.NoError(t, err)
	sys.Close(fd)
	zeros := make([]byte, most+1)
	for size, want := range map[int]string{most: "invalid character", most + 1: "more than 134217728 bytes"} {
		_, err := ReadManifest(&Message{FDs: []int{sealed(t, zeros[:size])}})
		require.ErrorContains(t, err, want)
	}
}

func TestLongestSocketPath(t *testing.T) {
	longest := "/" + strings.Repeat("s", 106)
	path, err := SocketPath(longest, false)
	require.NoError(t, err)
	require.Equal(t, longest, path)
	for _, bad := range []string{longest + "s", "@abstract", "/a\x00b"} {
		_, err := SocketPath(bad, false)
		require.ErrorContains(t, err, "at most 107 bytes")
	}
}
