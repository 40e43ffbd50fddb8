package conn_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/ipc"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

var follower = peer("follower", func(t *testing.T, e *h.Env, c *ipc.Conn, parent *h.Parent) {
	r := h.Own(ipc.JoinRing(e.Ctx, c, e.S))(t)
	n := 0
	for {
		f, err := r.Next(e.Ctx)
		if errors.Is(err, ipc.ErrPeerClosed) {
			break
		}
		require.NoError(t, err)
		e.Check(e.S, f.Buffer, seedOf(f.Meta), 0)
		require.NoError(t, f.Release())
		n++
	}
	parent.Send(n)
})

func TestRing(t *testing.T) {
	e := h.New(t)
	c, child := start(t, follower)
	ring := h.Own(ipc.NewRing(e.S, sharedPool(e), ipc.RingOptions{Slots: 4, SlotSize: size}))(t)
	require.NoError(t, ring.AddReader(e.Ctx, c))
	for i := range uint32(100) {
		publish(t, e, e.S, ring, i)
	}
	require.NoError(t, ring.Close())
	var n int
	child.Recv(&n)
	require.Equal(t, 100, n)
}
