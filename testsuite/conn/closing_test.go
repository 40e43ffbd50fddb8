package conn_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestLimits(t *testing.T) {
	for name, limits := range map[string]ipc.Limits{"leases": {Leases: 2}, "bytes": {Bytes: 3*size - 1}} {
		t.Run(name, func(t *testing.T) {
			e := begin(t)
			a, b := loop(t)
			buffer := filled(t, e, e.S, sharedPool(e), 1)
			send := func(ctx context.Context) error { return a.Send(ctx, e.S, buffer, label(1)) }
			require.NoError(t, errors.Join(a.SetLimits(limits), send(e.Ctx), send(e.Ctx)))
			blocks(t, send)
			require.Equal(t, ipc.Stats{Lent: 2, LentBytes: 2 * size, Exported: 1}, a.Stats())
			awaitStats(t, b, ipc.Stats{Held: 2, HeldBytes: 2 * size, Imported: 1})

			blocked := background(func() error { return send(e.Ctx) })
			consume(t, e, b, 1)
			require.NoError(t, blocked())
			blocked = background(func() error { return send(e.Ctx) })
			require.NoError(t, errors.Join(a.SetLimits(ipc.Limits{}), blocked()))
			for range 3 {
				consume(t, e, b, 1)
			}
			awaitStats(t, a, ipc.Stats{Exported: 1})

			require.NoError(t, errors.Join(a.SetLimits(ipc.Limits{Bytes: 1}), send(e.Ctx)), "a larger message goes alone")
			blocks(t, send)
			for _, bad := range []ipc.Limits{{Leases: -1}, {Leases: 65537}, {Bytes: -1}} {
				require.ErrorIs(t, a.SetLimits(bad), core.ErrInvalid)
			}
		})
	}
}

func TestLeasesAreBoundedByDefault(t *testing.T) {
	e := begin(t)
	a, _ := loop(t)
	send := func(ctx context.Context) error { return a.SendMessage(ctx, nil, ipc.Outgoing{}) }
	for range 1024 {
		require.NoError(t, send(e.Ctx))
	}
	blocks(t, send)
}

// Deadlines fall at every point of the calls. A message arrives if and only if its Send succeeded.
func TestCancelledCallsLoseNothing(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	require.NoError(t, a.SetLimits(ipc.Limits{Leases: 2}))
	buffer, other := filled(t, e, e.S, sharedPool(e), 1), e.Stream()
	retry := func(call func(context.Context) error) error {
		for wait := time.Duration(0); ; wait += 7 * time.Microsecond {
			ctx, cancel := context.WithTimeout(e.Ctx, wait)
			err := call(ctx)
			if cancel(); !errors.Is(err, context.DeadlineExceeded) || e.Ctx.Err() != nil {
				return err
			}
		}
	}
	h.Together(t, 2, func(side int) (err error) {
		for i := uint32(0); i < 300 && err == nil; i++ {
			err = retry(func(ctx context.Context) error {
				if side == 0 {
					return a.Send(ctx, e.S, buffer, label(i))
				}
				m, err := b.Recv(ctx, other)
				if err != nil {
					return err
				}
				return errors.Join(h.Diff(label(i), m.Meta), m.Close())
			})
		}
		return err
	})
	require.NoError(t, a.WaitReturned(e.Ctx, buffer))
	blocks(t, func(ctx context.Context) error { return h.Err(b.Recv(ctx, other)) })
}

func TestClosing(t *testing.T) {
	stage(t,
		scene{"the sender, with transfers in flight", func(t *testing.T, me *actor, p *puppet) {
			p.do("hold", "send", "goodbye")
			<-me.c.Done()
			isClosed(t, me.c.SendMessage(me.e.Ctx, nil, ipc.Outgoing{}))
			me.do("receive")
			isClosed(t, me.recv(me.e.Ctx))
			blocks(t, me.e.S.Sync)
			p.do("open")
			me.do("check", "close", "shutdown")
			p.do("shutdown")
			require.Zero(t, me.c.Stats())
			require.NoError(t, me.messages[0].Err())
		}},
		scene{"the receiver, with messages open and others waiting", func(t *testing.T, me *actor, p *puppet) {
			me.do("hold", "lend")
			p.do("receive one", "goodbye")
			for _, b := range me.kept[1:] {
				require.ErrorIs(t, me.c.WaitReturned(me.e.Ctx, b), ipc.ErrRefused)
			}
			isClosed(t, me.recv(me.e.Ctx))
			me.do("free", "open")
			blocks(t, me.c.Shutdown)
			awaitUsed(t, me.e, me.pool, size)
			p.do("check", "close")
			me.do("shutdown")
			awaitUsed(t, me.e, me.pool, 0)
		}},
		scene{"a receiver that discards 100 messages", func(t *testing.T, me *actor, p *puppet) {
			for i := range uint32(100) {
				give(t, me.e, me.c, me.e.S, me.resources[i%3], i)
			}
			p.do("shutdown")
			me.recover()
		}},
		scene{"a ring's connection", func(t *testing.T, me *actor, p *puppet) {
			p.do("ring", "goodbye")
			me.do("join", "goodbye")
			for range 2 * slots {
				p.do("publish")
				me.do("next", "check", "release")
			}
			p.do("close ring")
			isClosed(t, me.next(me.e.Ctx))
			me.do("leave", "shutdown")
		}},
	)
}

func TestCloseEndsBlockedCalls(t *testing.T) {
	e := begin(t)
	a, _ := loop(t)
	require.NoError(t, errors.Join(a.SetLimits(ipc.Limits{Leases: 1}), a.SendMessage(e.Ctx, nil, ipc.Outgoing{})))
	calls := []func() error{
		func() error { return a.SendMessage(e.Ctx, nil, ipc.Outgoing{}) },
		func() error { return a.SendMessage(e.Ctx, nil, ipc.Outgoing{}) },
		func() error { return h.Err(a.Recv(e.Ctx, e.S)) },
		func() error { return h.Err(ipc.JoinRing(e.Ctx, a, e.S)) },
	}
	var waits []func() error
	for _, call := range calls {
		waits = append(waits, background(call))
	}
	time.Sleep(moment)
	require.NoError(t, errors.Join(a.Close(), a.Close()))
	for _, call := range append(waits, calls...) {
		require.ErrorIs(t, call(), core.ErrClosed)
	}
}

// Whatever is closed at whatever moment, a call fails with the error of that, and no byte is wrong.
func TestCloseRacesWithUse(t *testing.T) {
	e := begin(t)
	for round := range 60 {
		a, b := loop(t)
		pool, streams := sharedPool(e), []*core.Stream{e.Stream(), e.Stream(), e.Stream(), e.Stream()}
		ends := []func() error{a.Close, b.Close, a.Abort, b.Abort, pool.Close, streams[0].Close, streams[2].Close}
		h.Together(t, 5, func(i int) (err error) {
			if i == 4 {
				time.Sleep(time.Duration(round) * 40 * time.Microsecond)
				return errors.Join(ends[round%len(ends)](), a.Close())
			}
			for seed := uint32(0); err == nil; seed++ {
				if i < 2 {
					err = sendPattern(e.Ctx, a, streams[i], pool, seed)
				} else {
					_, err = receivePattern(e.Ctx, b, streams[i])
				}
			}
			if errors.Is(err, core.ErrClosed) || errors.Is(err, ipc.ErrPeerClosed) || round%len(ends) == 3 && errors.Is(err, ipc.ErrPeerLost) {
				return nil
			}
			return err
		})
		require.NoError(t, errors.Join(b.Shutdown(e.Ctx), a.Shutdown(e.Ctx), pool.Close()))
		if err := e.Dev.Sync(e.Ctx); err != nil {
			isLost(t, err)
		}
		for _, s := range streams {
			require.NoError(t, s.Close())
		}
	}
}

// big is far above what a driver takes for itself.
const big = 1 * h.GiB

var hoarder = peer("hoarder", func(t *testing.T, e *h.Env, c *ipc.Conn, parent *h.Parent) {
	for {
		parent.Send("ready")
		var kind string
		parent.Recv(&kind)
		r := kinds[kind](t, e)
		if kind == "pool" {
			r = h.Own(memory.NewPool(e.Dev, memory.PoolOptions{Shareable: true, MaxSize: 2 * big, Keep: memory.KeepAll}))(t)
		}
		b := e.Alloc(r, big)
		e.Fill(e.S, h.Own(b.View(big-size, size))(t), 1)
		require.NoError(t, c.Send(e.Ctx, e.S, b, nil))
	}
})

func TestDeadExportersMemoryComesBack(t *testing.T) {
	e := begin(t)
	before := e.FreeMemory()
	c, child := start(t, hoarder)
	var messages []*ipc.Message
	for _, kind := range everywhere {
		child.Expect("ready")
		child.Send(kind)
		messages = append(messages, take(t, e, c))
	}
	e.Sync()
	require.GreaterOrEqual(t, before-e.FreeMemory(), 3*big)
	learn := timed(t, "Done was closed", func() error { <-c.Done(); return c.Err() })
	killed := time.Now()
	child.Kill()
	isLost(t, learn(killed))
	for _, m := range messages {
		tail := h.Must(m.Buffer.View(big-size, size))(t)
		e.Check(e.S, tail, 1, 0)
		require.NoError(t, errors.Join(tail.Close(), m.Err(), m.Close()))
	}
	h.Eventually(t, "the memory is back, with the connection still open", func() bool { return before-e.FreeMemory() < big/8 })
}
