package faults

import (
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// transferSizes take the three ways of a copy with Go memory.
var transferSizes = []int{size, 260 * h.KiB, h.MiB + size, 4 * h.MiB}

func fill[T uint8 | uint16 | uint32](value T) func(*rig) operation {
	return func(r *rig) operation {
		b := r.Alloc(r.pool(), size)
		r.then(func() { require.Equal(r.t, byte(value), r.Read(r.S, b)[size-4]) })
		return func() error { return memory.Fill(r.S, b, value) }
	}
}

func copying(op func(r *rig, dst, src *memory.Buffer) error) func(*rig) operation {
	return func(r *rig) operation {
		src, dst := r.filled(memory.Pinned()), r.Alloc(r.pool(), size)
		r.expect(dst)
		return func() error { return op(r, dst, src) }
	}
}

func managed(op func(r *rig, b *memory.Buffer) error) func(*rig) operation {
	return func(r *rig) operation {
		b := r.Alloc(memory.Managed(), size)
		return func() error { return op(r, b) }
	}
}

func copyScenarios() scenarios {
	all := scenarios{
		"memory.Fill 8":  fill(uint8(3)),
		"memory.Fill 16": fill(uint16(4)),
		"memory.Fill 32": fill(uint32(5)),
		"memory.Copy":    copying(func(r *rig, dst, src *memory.Buffer) error { return memory.Copy(r.S, dst, src) }),
		"memory.Copy2D": copying(func(r *rig, dst, src *memory.Buffer) error {
			return memory.Copy2D(r.S, memory.Rows{Buffer: dst, Pitch: words}, memory.Rows{Buffer: src, Pitch: words}, words, 4)
		}),
		"memory.SetReadMostly": managed(func(_ *rig, b *memory.Buffer) error { return memory.SetReadMostly(b, true) }),
		"memory.SetPreferred":  managed(func(_ *rig, b *memory.Buffer) error { return memory.SetPreferred(b, memory.OnHost()) }),
		"memory.SetAccessedBy": managed(func(_ *rig, b *memory.Buffer) error { return memory.SetAccessedBy(b, memory.OnHost(), true) }),
		"memory.PlacementOf":   managed(func(_ *rig, b *memory.Buffer) error { return h.Err(memory.PlacementOf(b)) }),
		"memory.Prefetch":      managed(func(r *rig, b *memory.Buffer) error { return memory.Prefetch(r.S, b, memory.OnHost()) }),
		"memory.Discard":       managed(func(r *rig, b *memory.Buffer) error { return memory.Discard(r.S, b) }),
		"memory.Download of pinned memory": func(r *rig) operation {
			b := r.filled(memory.Pinned())
			return r.behind(r.S, func() error { return memory.Download(r.Ctx, r.S, make([]byte, size), b) })
		},
	}
	for _, n := range transferSizes {
		want := h.Pattern(seed, n)
		all[fmt.Sprint("memory.Upload ", n)] = func(r *rig) operation {
			b := r.Alloc(r.pool(), n)
			r.then(func() { require.NoError(r.t, h.Diff(want, r.Read(r.S, b))) })
			return r.behind(r.S, func() error { return memory.Upload(r.Ctx, r.S, b, want) })
		}
		all[fmt.Sprint("memory.Download ", n)] = func(r *rig) operation {
			b, got := r.Alloc(r.pool(), n), make([]byte, n)
			require.NoError(r.t, memory.Upload(r.Ctx, r.S, b, want))
			r.then(func() { require.NoError(r.t, h.Diff(want, got)) })
			return r.behind(r.S, func() error { return memory.Download(r.Ctx, r.S, got, b) })
		}
	}
	return all
}
