package conn_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// adder checks each buffer, adds 1 to its words, and answers with the way that it came.
var adder = peer("adder", func(t *testing.T, e *h.Env, c *ipc.Conn, _ *h.Parent) {
	for {
		m, err := c.Recv(e.Ctx, e.S)
		if errors.Is(err, ipc.ErrPeerClosed) {
			return
		}
		require.NoError(t, err)
		require.True(t, m.Buffer.Imported())
		e.Check(e.S, m.Buffer, seedOf(m.Meta), 0)
		e.Add(e.S, m.Buffer, 1)
		require.NoError(t, c.SendMessage(e.Ctx, nil, ipc.Outgoing{Meta: []byte(h.Must(ipc.TransportOf(m.Buffer))(t))}))
		require.NoError(t, m.Close())
	}
})

// roundTrip has an adder change b. This process sees that only if no copy was made.
func roundTrip(t *testing.T, e *h.Env, c *ipc.Conn, b *memory.Buffer, seed uint32, via ipc.Transport) {
	t.Helper()
	require.Equal(t, via, h.Must(ipc.TransportOf(b))(t))
	e.Fill(e.S, b, seed)
	require.NoError(t, c.Send(e.Ctx, e.S, b, label(seed)))
	answer := take(t, e, c)
	require.EqualValues(t, via, answer.Meta)
	require.NoError(t, errors.Join(answer.Close(), c.WaitReturned(e.Ctx, b)))
	e.Check(e.S, b, seed, 1)
}

func exercise(t *testing.T, c *ipc.Conn, kind string, via ipc.Transport) {
	e := h.New(t)
	r := kinds[kind](t, e)
	cache := h.Own(memory.NewCache(r, 16*h.MiB))(t)
	for i, from := range []memory.Resource{r, r, cache, cache, cache} {
		b := e.Alloc(from, size)
		view := h.Own(b.View(4100, 1000))(t)
		roundTrip(t, e, c, b, uint32(i), via)
		roundTrip(t, e, c, view, 77, via)
		require.NoError(t, errors.Join(view.Close(), b.Close()))
		e.Sync()
	}
	require.Positive(t, cache.Stats().Hits)
	require.NoError(t, cache.Close())
	awaitStats(t, c, ipc.Stats{})
}

// The transport in use can be asked for at both ends, and none is a hidden copy.
func TestEveryTransport(t *testing.T) {
	e := begin(t)
	c, _ := start(t, adder)
	warmUp(t, e, c)
	for kind, via := range map[string]ipc.Transport{"pool": ipc.ViaPool, "pinned pool": ipc.ViaPool, "fd": ipc.ViaFD, "legacy": ipc.ViaLegacy} {
		t.Run(kind, func(t *testing.T) { exercise(t, c, kind, via) })
	}
}

// warmUp has both ends make their counter page, which they keep.
func warmUp(t *testing.T, e *h.Env, c *ipc.Conn) {
	open := e.Hold(e.S)
	give(t, e, c, e.S, memory.Plain(), 1)
	open()
	require.NoError(t, take(t, e, c).Close())
	awaitStats(t, c, ipc.Stats{})
	e.Sync()
}

func TestFabricTransport(t *testing.T) {
	if !h.Isolated(t, h.Machine(sim.Config{Fabric: sim.FabricWorking})) {
		return
	}
	e := begin(t)
	c, _ := start(t, adder)
	warmUp(t, e, c)
	t.Run("fabric", func(t *testing.T) { exercise(t, c, "fabric", ipc.ViaFabric) })
}
