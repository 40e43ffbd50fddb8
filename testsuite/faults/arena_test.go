package faults

import (
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func (r *rig) arena() *memory.Arena { return h.Own(memory.NewArena(r.Dev, memory.ArenaOptions{}))(r.t) }

// unusedArena has one chunk, which S used last.
func (r *rig) unusedArena() *memory.Arena {
	arena := r.arena()
	require.NoError(r.t, r.filled(arena).Close())
	return arena
}

func (r *rig) reservation() *memory.Reservation {
	return h.Own(memory.NewReservation(r.Dev, 4*h.MiB, memory.ReservationOptions{}))(r.t)
}

// mapped has two chunks in it, which S has used.
func (r *rig) mapped() *memory.Reservation {
	reservation, source := r.reservation(), r.twoChunks(memory.ShareFD)
	view := h.Must(reservation.View(0, size))(r.t)
	require.NoError(r.t, errors.Join(reservation.Map(source), view.Use(r.S), view.Close(), source.Close()))
	return reservation
}

var arenaScenarios = scenarios{
	"memory.NewArena": func(r *rig) operation {
		return func() error { return r.made(memory.NewArena(r.Dev, memory.ArenaOptions{Location: memory.OnHost()})) }
	},
	"memory.Arena.Alloc": func(r *rig) operation {
		arena := r.arena()
		r.filled(arena)
		r.unchanged = func() { require.Equal(r.t, 2*h.MiB, h.Must(arena.Stats())(r.t).Reserved) }
		return func() error { return r.made(arena.Alloc(r.S, 4*h.MiB)) }
	},
	"memory.Arena.Alloc in place of a smaller chunk": func(r *rig) operation {
		arena := r.unusedArena()
		return func() error { return r.made(arena.Alloc(r.S, 4*h.MiB)) }
	},
	"memory.Buffer.Close busy, into an arena": func(r *rig) operation {
		b := r.filled(r.arena())
		r.touch(r.Stream(), b)
		return b.Close
	},
	"memory.Buffer.Close the last of a closed arena": func(r *rig) operation {
		arena := r.arena()
		b := r.filled(arena)
		require.NoError(r.t, arena.Close())
		r.touch(r.S, b)
		return b.Close
	},
	"memory.Arena.Trim": func(r *rig) operation {
		arena := r.unusedArena()
		r.then(func() { require.Zero(r.t, h.Must(arena.Stats())(r.t).Reserved) })
		return func() error { return arena.Trim(0) }
	},
	"memory.Arena.SetPeers": func(r *rig) operation {
		arena, s := r.arena(), h.Own(r.Devs[1].NewStream())(r.t)
		first := r.filled(arena)
		r.Alloc(arena, 2*h.MiB)
		r.unchanged = func() {
			require.Empty(r.t, h.Must(arena.Peers())(r.t))
			require.ErrorIs(r.t, first.Use(s), core.ErrWrongDevice)
		}
		r.then(func() { r.Check(s, first, seed, 0) })
		return func() error { return arena.SetPeers(r.Devs[1]) }
	},
	"memory.Arena.Close": func(r *rig) operation { return r.unusedArena().Close },

	"memory.NewReservation": func(r *rig) operation {
		return func() error { return r.made(memory.NewReservation(r.Dev, size, memory.ReservationOptions{})) }
	},
	"memory.Reservation.Map": func(r *rig) operation {
		reservation, source := r.reservation(), r.twoChunks(memory.ShareFD)
		view := h.Own(reservation.View(0, size))(r.t)
		r.unchanged = func() { require.ErrorContains(r.t, view.Use(r.S), "empty") }
		r.expect(view)
		return func() error { return reservation.Map(source) }
	},
	"memory.Reservation.Unmap": func(r *rig) operation {
		reservation := r.mapped()
		return func() error { return reservation.Unmap(r.Ctx) }
	},
	"memory.Reservation.Close": func(r *rig) operation {
		r.waits = true
		return r.mapped().Close
	},
}
