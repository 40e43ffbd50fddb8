package wire

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The limits are spelled out, because the format keeps them for good.
func TestEachLimitAndOnePast(t *testing.T) {
	lend := func(b Buffer) Frame { return (&Message{Buffers: []Buffer{b}}).Frame() }
	events := func(n int) []Descriptor { return slices.Repeat([]Descriptor{stored["event"]}, n) }
	ones := func(n int) []int { return slices.Repeat([]int{1}, n) }
	for name, c := range map[string]struct {
		limit int
		frame func(n int) Frame
	}{
		"user bytes":  {1 << 20, func(n int) Frame { return (&Message{Meta: make([]byte, n)}).Frame() }},
		"buffers":     {1024, func(n int) Frame { return (&Message{Buffers: make([]Buffer, n)}).Frame() }},
		"events":      {1024, func(n int) Frame { return (&Message{Events: events(n)}).Frame() }},
		"descriptors": {1024, func(n int) Frame { return (&Message{Descriptors: events(n)}).Frame() }},
		"dimensions":  {32, func(n int) Frame { return lend(Buffer{Size: 1, Tensor: Tensor{0, 8, ones(n), ones(n)}}) }},
		"size":        {1 << 53, func(n int) Frame { return lend(Buffer{Size: n}) }},
		"offset":      {1 << 53, func(n int) Frame { return lend(Buffer{Offset: n}) }},
		"extent":      {1 << 53, func(n int) Frame { return lend(Buffer{Size: 1, Tensor: Tensor{0, 8, []int{n}, []int{0}}}) }},
		"stride":      {1 << 53, func(n int) Frame { return lend(Buffer{Size: 1, Tensor: Tensor{0, 8, []int{1}, []int{n}}}) }},
		"lane":        {511, func(n int) Frame { return (&Message{Lane: n}).Frame() }},
		"value":       {1<<62 - 1, func(n int) Frame { return (&Message{Value: uint64(n)}).Frame() }},
		"fault text":  {1024, func(n int) Frame { return Frame{Type: TypeFault, Body: make([]byte, 1+n)} }},
		"chunks": {16384, func(n int) Frame {
			return (&Define{Descriptor: Descriptor{Kind: KindFabric, Sizes: ones(n), Handles: make([][64]byte, n)}}).Frame()
		}},
		"slots": {4096, func(n int) Frame {
			return (&Message{Buffers: []Buffer{{Size: n}}, Ring: &Ring{n, 1, 1, fakeFDs(3)}}).Frame()
		}},
	} {
		_, err := Decode(c.frame(c.limit))
		assert.NoError(t, err, name)
		_, err = Decode(c.frame(c.limit + 1))
		assert.ErrorContains(t, err, fmt.Sprint("above the limit of ", c.limit), name)
	}
	require.Len(t, Fault{Text: strings.Repeat("x", 2000)}.Frame().Body, 1+1024)
}

// feed gives a parser a frame as a socket would, and returns what came out.
func feed(f Frame, arrive func(fds []int) (kept []int, short bool)) (got Frame, err error) {
	parser := Parser{greeted: true}
	for _, segment := range Append(nil, f) {
		fds, short := arrive(segment.FDs)
		if err := parser.Feed(segment.Data, fds, short, func(f Frame) error { got = f; return nil }); err != nil {
			return Frame{}, err
		}
	}
	return got, nil
}

func TestLargestFrameAndOnePast(t *testing.T) {
	all := func(fds []int) ([]int, bool) { return fds, false }
	largest := Frame{TypeMessage, make([]byte, 4<<20), fakeFDs(16384)}
	got, err := feed(largest, all)
	require.NoError(t, err)
	require.Len(t, got.Body, len(largest.Body))
	require.Equal(t, largest.FDs, got.FDs)

	_, err = feed(Frame{TypeMessage, make([]byte, 4<<20+1), nil}, all)
	require.ErrorContains(t, err, "above the limit of 4194304")
	_, err = feed(Frame{TypeMessage, nil, fakeFDs(16385)}, all)
	require.ErrorContains(t, err, "too many file descriptors")
}

func TestLostFDsKeepTheirPlaces(t *testing.T) {
	fds := fakeFDs(256)
	got, err := feed(Frame{TypeMessage, nil, fds}, func(fds []int) ([]int, bool) { return fds[:2], true })
	require.NoError(t, err)
	require.Equal(t, slices.Concat(fds[:2], slices.Repeat([]int{-1}, 251), fds[253:255], []int{-1}), got.FDs)
}

func TestTensorFitsExactly(t *testing.T) {
	for size, tensor := range map[int]Tensor{
		0:  {2, 32, []int{3, 0}, []int{1, 1}},
		2:  {2, 16, nil, nil},
		4:  {2, 32, []int{1 << 40}, []int{0}},
		24: {2, 32, []int{2, 3}, []int{1, 2}},
		28: {2, 32, []int{2, 3}, []int{4, 1}},
	} {
		require.NoError(t, tensor.Check(size))
		if size > 0 {
			require.ErrorContains(t, tensor.Check(size-1), "does not fit")
		}
	}
}
