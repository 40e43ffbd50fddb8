package core_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/dtype"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// fillsAndCopies sets all but the two ends of an array, directly and from a graph.
func fillsAndCopies[T any](t *testing.T, e *h.Env, value T) {
	for _, n := range []int{0, 1, 1000} {
		a, other := arrayOf(t, e, make([]T, n+2)...), arrayOf(t, e, make([]T, n+2)...)
		middle, want := h.Own(a.View(1, n))(t), slices.Concat(make([]T, 1), slices.Repeat([]T{value}, n), make([]T, 1))
		require.NoError(t, middle.Fill(e.S, value))
		require.NoError(t, other.CopyFrom(e.S, a))
		require.Equal(t, want, elements(t, e, other))

		require.NoError(t, a.Fill(e.S, *new(T)))
		require.Equal(t, make([]T, n+2), elements(t, e, a))
		graph := h.Own(e.Dev.Capture(func(s *core.Stream) error { return middle.Fill(s, value) }))(t)
		require.NoError(t, h.Own(graph.Instantiate(core.InstantiateOptions{}))(t).Launch(e.S))
		require.Equal(t, want, elements(t, e, a))
		refused(t, a.CopyFrom(e.S, middle), core.ErrInvalid)
		require.NoError(t, middle.Close())
		refused(t, middle.Fill(e.S, value), core.ErrClosed)
	}
}

func TestArraysOfAnyElementAreFilledAndCopied(t *testing.T) {
	e := h.New(t)
	fillsAndCopies(t, e, true)
	fillsAndCopies(t, e, dtype.NewFloat16(1))
	fillsAndCopies(t, e, float32(1))
	fillsAndCopies(t, e, uint64(1))
	fillsAndCopies(t, e, [3]byte{1, 2, 3})
	fillsAndCopies(t, e, [4]byte{1, 2, 3, 4})
	fillsAndCopies(t, e, dtype.Vec3[int16]{X: 7, Y: 7, Z: 7})
	fillsAndCopies(t, e, dtype.Vec4[float64]{X: 1, W: -1})
	refused(t, (*memory.Array[uint64])(nil).Fill(e.S, 1), core.ErrInvalid, "nil")
}
