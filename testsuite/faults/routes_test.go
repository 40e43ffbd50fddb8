package faults

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// routeScenarios are of operations whose arguments lead them to other driver calls than usual.
var routeScenarios = scenarios{
	"memory.Copy between host buffers": func(r *rig) operation {
		src, dst := r.filled(memory.Pinned()), r.Alloc(memory.Pinned(), size)
		r.hold(r.S)
		r.expect(dst)
		return func() error { return memory.Copy(r.S, dst, src) }
	},
	"memory.Copy2D between host buffers": func(r *rig) operation {
		src, dst := r.filled(memory.Pinned()), r.Alloc(memory.Pinned(), size)
		r.hold(r.S)
		r.expect(dst)
		return func() error {
			return memory.Copy2D(r.S, memory.Rows{Buffer: dst, Pitch: words}, memory.Rows{Buffer: src, Pitch: words}, words, 4)
		}
	},
	"memory.Copy to another device's pool": func(r *rig) operation {
		s := h.Own(r.Devs[1].NewStream())(r.t)
		src, dst := r.filled(r.pool()), h.Own(h.Must(memory.Default(r.Devs[1]))(r.t).Alloc(s, size))(r.t)
		r.then(func() { r.Check(s, dst, seed, 0) })
		return func() error { return memory.Copy(r.S, dst, src) }
	},
	"memory.Arena.Alloc on the host": func(r *rig) operation {
		arena := h.Own(memory.NewArena(r.Dev, memory.ArenaOptions{Location: memory.OnHost()}))(r.t)
		return func() error { return r.made(arena.Alloc(r.S, size)) }
	},
	"memory.Arena.Alloc with a peer": func(r *rig) operation {
		arena := r.arena()
		require.NoError(r.t, arena.SetPeers(r.Devs[1]))
		return func() error { return r.made(arena.Alloc(r.S, size)) }
	},
	"ipc.Conn.TrySendMessage": func(r *rig) operation {
		l := r.link()
		m := ipc.Outgoing{Buffers: []*memory.Buffer{r.filled(r.pool()), r.filled(r.arena())}}
		r.unchanged = func() { require.Zero(r.t, l.sender.Stats()) }
		r.then(func() { require.Len(r.t, l.recv().Buffers, len(m.Buffers)) })
		return func() error { return h.Err(l.sender.TrySendMessage(r.S, m)) }
	},
}

func TestEachCallOfOtherRoutes(t *testing.T) { failEach(t, routeScenarios) }

// To name the limit that a launch has passed takes driver calls. If one fails, no wrong limit may be named.
func TestEachCallThatExplainsALaunch(t *testing.T) {
	h.NeedSim(t, "fault injection")
	r, cfg := newRig(t, lender{}), core.Linear(1)
	cfg.Cooperative, cfg.Grid.X = true, 1<<20
	launch := func() error { return r.K.Empty.Launch(r.S, cfg) }
	require.ErrorContains(t, launch(), "the limit for this Cooperative launch")
	stop := sim.Record()
	explained := launch()
	calls := callsIn(stop())
	require.Greater(t, len(calls), 1)
	for _, c := range calls {
		failed, err := under(sim.Fault{Function: c.name, Skip: c.skip}, launch)
		require.True(t, failed, c)
		if c.name == "cuLaunchKernelEx" {
			require.ErrorIs(t, err, bindings.ErrUnknown)
			continue
		}
		require.ErrorIs(t, err, core.ErrInvalid, c)
		require.ErrorContains(t, err, "against the limits of the device", c)
		require.EqualError(t, launch(), explained.Error(), c)
	}
	r.verify()
}
