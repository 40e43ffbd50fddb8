package conn_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestTrySendSkipsOnlyTheSlowConsumer(t *testing.T) {
	e := begin(t)
	slow, slowEnd := loop(t)
	quick, quickEnd := loop(t)
	arena := newArena(t, e, memory.ArenaOptions{})
	require.NoError(t, errors.Join(slow.SetLimits(ipc.Limits{Leases: 2}), quick.SetLimits(ipc.Limits{Leases: 2})))
	for seed := range uint32(10) {
		b := filled(t, e, e.S, arena, seed)
		require.Equal(t, seed < 2, h.Must(slow.TrySend(e.S, b, label(seed)))(t))
		require.True(t, h.Must(quick.TrySend(e.S, b, label(seed)))(t))
		consume(t, e, quickEnd, seed)
		require.NoError(t, errors.Join(quick.WaitReturned(e.Ctx, b), b.Close()))
	}
	require.Equal(t, 2*size, h.Must(arena.Stats())(t).Used, "a skipped buffer is not kept")
	require.Equal(t, ipc.Totals{Sent: 2, SentBytes: 2 * size, Skipped: 8}, slow.Totals())
	require.Equal(t, ipc.Totals{Received: 10, ReceivedBytes: 10 * size}, quickEnd.Totals())

	// Nor does it wait behind a Send that is blocked.
	last := filled(t, e, e.S, arena, 2)
	blocked := background(func() error { return slow.Send(e.Ctx, e.S, last, label(2)) })
	time.Sleep(moment)
	require.NoError(t, h.Returns(t, "TrySend", func() error { return h.Err(slow.TrySend(e.S, last, nil)) }))
	for seed := range uint32(3) {
		consume(t, e, slowEnd, seed)
	}
	require.NoError(t, blocked())
	require.Equal(t, 9, slow.Totals().Skipped)
	require.Positive(t, slow.Totals().Blocked)
	require.NoError(t, slow.Close())
	require.ErrorIs(t, h.Err(slow.TrySend(e.S, last, nil)), core.ErrClosed)
}

func TestTrySendToAPeerThatDoesNotRead(t *testing.T) {
	me, p := meet(t, begin(t))
	p.Stop()
	defer p.Continue()
	require.NoError(t, h.Returns(t, "TrySendMessage", func() (err error) {
		for sent := true; sent; {
			sent, err = me.c.TrySendMessage(nil, ipc.Outgoing{Meta: make([]byte, h.MiB)})
		}
		return err
	}))
	require.Less(t, me.c.Totals().Sent, 10)
}

func TestTotalsCountRefusalsAndLosses(t *testing.T) {
	e := begin(t)
	me, p := meet(t, e)
	me.do("send", "ring", "publish", "publish")
	p.do("receive", "join", "hold", "send")
	require.Nil(t, h.Must(me.ring.TryAcquire())(t))
	blocks(t, func(ctx context.Context) error { return h.Err(me.ring.Acquire(ctx)) })
	p.kill()
	isLost(t, me.recv(e.Ctx))
	awaitStats(t, me.c, ipc.Stats{})
	totals := me.c.Totals()
	require.Equal(t, []int{4, 0, 4 + 3}, []int{totals.Sent, totals.Received, totals.Lost})

	a, b := loop(t)
	require.NoError(t, errors.Join(me.ring.AddReader(e.Ctx, a), a.SendMessage(e.Ctx, nil, ipc.Outgoing{}), b.Close(), a.Shutdown(e.Ctx)))
	require.Equal(t, 2, a.Totals().Refused)
	reader, s := addReader(t, e, me.ring)
	publish(t, e, e.S, me.ring, 9)
	read(t, e, s, reader, 9)
	require.Equal(t, ipc.Totals{Received: 1, ReceivedBytes: size}, reader.Totals())
	totals = me.ring.Totals()
	require.Positive(t, totals.Blocked)
	require.Equal(t, ipc.Totals{Sent: 3, SentBytes: 3 * size, Skipped: 1, Refused: 1, Lost: 1, Blocked: totals.Blocked}, totals)
}

var introducer = peer("introducer", func(t *testing.T, e *h.Env, c *ipc.Conn, parent *h.Parent) {
	require.Equal(t, ipc.Peer{PID: os.Getppid(), UID: os.Geteuid()}, h.Must(c.Peer(e.Ctx))(t))
	var path string
	parent.Recv(&path)
	settled(t, h.Must(ipc.Dial(e.Ctx, path))(t))
	parent.Expect("done")
})

func TestPeerIsNamed(t *testing.T) {
	e := begin(t)
	path := fmt.Sprint("@cugo-peer-", os.Getpid())
	listener := h.Own(ipc.Listen(path, ipc.ListenOptions{}))(t)
	c, child := start(t, introducer)
	child.Send(path)
	for _, c := range []*ipc.Conn{c, settled(t, h.Must(listener.Accept(e.Ctx))(t))} {
		require.Equal(t, ipc.Peer{PID: child.PID(), UID: os.Geteuid()}, h.Must(c.Peer(e.Ctx))(t))
	}
	child.Send("done")
}

func TestForwardingAnImportNamesItsDescriptor(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	d := h.Own(ipc.ExportFD(filled(t, e, e.S, newArena(t, e, memory.ArenaOptions{}), 5)))(t)
	err := a.Send(e.Ctx, e.S, h.Own(d.Import(ipc.ImportOptions{}))(t), nil)
	require.ErrorContains(t, err, "Outgoing.Descriptors")
	require.NotContains(t, err.Error(), "lease")
	require.NoError(t, a.SendMessage(e.Ctx, nil, ipc.Outgoing{Descriptors: []ipc.Descriptor{d}}))
	e.Check(e.S, h.Own(take(t, e, b).Descriptors[0].(*ipc.FDDescriptor).Import(ipc.ImportOptions{}))(t), 5, 0)
}

func TestGrantAccessLetsAnotherGPUUseWhatIsReceived(t *testing.T) {
	if !h.Isolated(t, h.Machine(sim.Config{Devices: make([]sim.Device, 2)})) {
		return
	}
	e := h.New(t)
	me, p := meet(t, e)
	other := h.Own(e.Devs[1].NewStream())(t)
	local := h.Own(e.Watch(memory.NewPool(e.Devs[1], memory.PoolOptions{})).Alloc(other, size))(t)
	p.do("lend")
	for range me.resources {
		m := h.Own(me.c.Recv(e.Ctx, other))(t)
		require.ErrorContains(t, m.Buffer.Use(other), "Conn.GrantAccess")
		if h.Must(ipc.TransportOf(m.Buffer))(t) == ipc.ViaPool {
			require.ErrorIs(t, e.Driver().In(e.Devs[1].Context()).MemcpyAsync(local.Ptr(), m.Buffer.Ptr(), size, other.Handle()), bindings.ErrInvalidValue)
			require.ErrorIs(t, memory.Copy(other, e.Alloc(memory.Pinned(), size), m.Buffer), core.ErrWrongDevice)
		}
		require.NoError(t, memory.Copy(other, local, m.Buffer))
		e.Check(other, local, seedOf(m.Meta), 0)
	}
	require.NoError(t, me.c.GrantAccess(e.Devs...))
	p.do("send")
	for range me.resources {
		if m := h.Own(me.c.Recv(e.Ctx, other))(t); h.Must(ipc.TransportOf(m.Buffer))(t) == ipc.ViaLegacy {
			require.ErrorIs(t, m.Buffer.Use(other), core.ErrWrongDevice)
		} else {
			e.Check(other, m.Buffer, seedOf(m.Meta), 0)
		}
	}

	// A chunk that is mapped already gets the grant too.
	a, b := loop(t)
	arena := newArena(t, e, memory.ArenaOptions{})
	give(t, e, a, e.S, arena, 1)
	consume(t, e, b, 1)
	require.NoError(t, b.GrantAccess(e.Devs[1]))
	give(t, e, a, e.S, arena, 2)
	e.Check(other, h.Own(b.Recv(e.Ctx, other))(t).Buffer, 2, 0)
}

func TestReservationKeepsAReceivedBuffersLease(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	r := h.Own(memory.NewReservation(e.Dev, size, memory.ReservationOptions{}))(t)
	view := h.Own(r.View(0, size))(t)
	for seed := range uint32(2) {
		sent := filled(t, e, e.S, kinds["fd"](t, e), seed)
		require.NoError(t, a.SendMessage(e.Ctx, e.S, ipc.Outgoing{Buffers: []*memory.Buffer{sent}, ReadOnly: true}))
		m := take(t, e, b)
		require.NoError(t, errors.Join(r.Map(m.Buffer), m.Close()))
		e.Check(e.S, view, seed, 0)
		require.True(t, view.ReadOnly())
		require.ErrorContains(t, memory.Fill(e.S, view, uint8(0)), "read-only")
		require.ErrorContains(t, b.Send(e.Ctx, e.S, view, nil), "share the buffer that was mapped")
		blocks(t, func(ctx context.Context) error { return a.WaitReturned(ctx, sent) })
		require.NoError(t, errors.Join(r.Unmap(e.Ctx), a.WaitReturned(e.Ctx, sent)))
	}
}
