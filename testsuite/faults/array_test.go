package faults

import (
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func (r *rig) array() *memory.Array[byte] {
	return h.Must(memory.AsArray[byte](r.filled(r.pool())))(r.t)
}

var arrayScenarios = scenarios{
	"memory.NewArray": func(r *rig) operation {
		pool := r.pool()
		return func() error { return r.made(memory.NewArray[uint32](r.S, pool, words)) }
	},
	"memory.Array.Upload": func(r *rig) operation {
		a, want := h.Own(memory.NewArray[byte](r.S, r.pool(), size))(r.t), h.Pattern(seed, size)
		r.expect(a.Buffer())
		return r.behind(r.S, func() error { return a.Upload(r.Ctx, r.S, want) })
	},
	"memory.Array.Download": func(r *rig) operation {
		a, got := r.array(), make([]byte, size)
		r.then(func() { require.NoError(r.t, h.Diff(h.Pattern(seed, size), got)) })
		return r.behind(r.S, func() error { return a.Download(r.Ctx, r.S, got) })
	},
	"memory.Array.Fill": func(r *rig) operation {
		a, got := h.Own(memory.NewArray[uint64](r.S, r.pool(), 3))(r.t), make([]uint64, 3)
		r.then(func() {
			require.NoError(r.t, a.Download(r.Ctx, r.S, got))
			require.Equal(r.t, []uint64{7, 7, 7}, got)
		})
		return func() error { return a.Fill(r.S, 7) }
	},
	"memory.Array.CopyFrom": func(r *rig) operation {
		src, dst := r.array(), h.Own(memory.NewArray[byte](r.S, r.pool(), size))(r.t)
		r.expect(dst.Buffer())
		return func() error { return dst.CopyFrom(r.S, src) }
	},
	"memory.Array.Close": func(r *rig) operation { return r.array().Close },
}

// arrays names its functions itself, since those of generic code have other names at run time.
func (q quiet) arrays() {
	a := q.array()
	q.as("memory.AsArray", func() error { return h.Err(memory.AsArray[uint32](a.Buffer())) })
	q.as("memory.Array.View", func() error { return q.made(a.View(0, 4)) })
	q.as("memory.Array.Buffer", func() error { require.Equal(q.t, size, a.Buffer().Size()); return nil })
	q.as("memory.Array.Len", func() error { require.Equal(q.t, size, a.Len()); return nil })
	q.as("memory.Null", func() error { require.Zero(q.t, memory.Null[byte]().Len()); return nil })
}
