package conn_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// receiverWaits needs no host wait on either side: the sender's stream is shut until all calls have returned.
func receiverWaits(t *testing.T, me *actor, p *puppet) {
	p.do("hold", "send")
	me.do("receive")
	blocks(t, me.e.S.Sync)
	blocks(t, me.messages[0].Wait)
	require.NoError(t, me.messages[0].Err())
	p.do("open")
	me.do("check")
	require.NoError(t, me.messages[2].Wait(me.e.Ctx))
}

func TestOrderAndLease(t *testing.T) {
	stage(t,
		scene{"the receiver's stream waits for the sender's", receiverWaits},
		scene{"closed memory is not reused while the receiver's work is queued", func(t *testing.T, me *actor, p *puppet) {
			e := me.e
			me.resources = append(me.resources, h.Own(memory.NewCache(me.pool, 16*h.MiB))(t))
			me.do("send", "sync")
			p.do("hold", "receive", "receive one", "close")
			time.Sleep(moment) // for a lease that ends too soon to do so
			for _, r := range me.resources {
				for range 3 {
					filled(t, e, e.S, r, 0)
				}
			}
			me.do("sync")
			p.do("open", "check")
		}},
		scene{"a kept buffer returns after the receiver's work", func(t *testing.T, me *actor, p *puppet) {
			me.do("lend")
			returned := func(ctx context.Context) error { return me.c.WaitReturned(ctx, me.kept[0]) }
			blocks(t, returned)
			p.do("hold", "receive", "close")
			blocks(t, returned)
			p.do("open")
			me.do("wait returned")
			for _, b := range me.kept {
				me.e.Fill(me.e.S, b, 0)
			}
			p.do("check")
		}},
		scene{"streams finish out of order", func(t *testing.T, me *actor, p *puppet) {
			e := me.e
			late, early := e.Stream(), e.Stream()
			openLate, openEarly := e.Hold(late), e.Hold(early)
			give(t, e, me.c, late, me.pool, 1)
			give(t, e, me.c, early, me.pool, 2)
			p.do("receive one")
			openEarly()
			require.NoError(t, early.Sync(e.Ctx))
			time.Sleep(moment) // a shared counter would now let the first check run
			openLate()
			p.do("receive one", "check")
		}},
		scene{"an event outlives its sender's Close", func(t *testing.T, me *actor, p *puppet) {
			p.do("hold", "send event")
			event := take(t, me.e, me.c).Events[0]
			require.NoError(t, event.WaitOn(me.e.S))
			blocks(t, me.e.S.Sync)
			p.do("open")
			require.NoError(t, me.e.S.Sync(me.e.Ctx))
			require.True(t, h.Must(event.Finished())(t))
		}},
	)
}

func TestEachStreamWaitsOnlyForItsMessage(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	pool := sharedPool(e)
	const n = 4
	var opens [n]func()
	var streams [n]*core.Stream
	var wrong [n]func() int
	for i := range n {
		s := e.Stream()
		opens[i], streams[i] = e.Hold(s), e.Stream()
		give(t, e, a, s, pool, uint32(i))
		wrong[i] = e.Verify(streams[i], h.Own(b.Recv(e.Ctx, streams[i]))(t).Buffer, uint32(i), 0)
	}
	for i := n - 1; i >= 0; i-- {
		blocks(t, streams[i].Sync)
		opens[i]()
		require.NoError(t, streams[i].Sync(e.Ctx))
		require.Zero(t, wrong[i]())
	}
}

// There are 512 counters, so those of finished streams must be used again.
func TestMoreStreamsThanCounters(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	buffer := e.Alloc(sharedPool(e), 256)
	e.Sync()
	for i := range uint32(530) {
		s := e.Stream()
		open := e.Hold(s)
		e.Fill(s, buffer, i)
		require.NoError(t, a.Send(e.Ctx, s, buffer, nil))
		m := take(t, e, b)
		open()
		e.Check(e.S, m.Buffer, i, 0)
		require.NoError(t, errors.Join(m.Close(), s.Close(), a.WaitReturned(e.Ctx, buffer)))
	}
}

func TestLeaseCoversViewsAndOtherStreams(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	buffer := filled(t, e, e.S, sharedPool(e), 5)
	returned := func(ctx context.Context) error { return a.WaitReturned(ctx, buffer) }
	require.NoError(t, a.Send(e.Ctx, e.S, buffer, nil))
	m := take(t, e, b)
	view := h.Own(m.Buffer.View(0, 1024))(t)
	require.NoError(t, m.Close())
	blocks(t, returned)

	other := e.Stream()
	require.NoError(t, other.WaitStream(e.S))
	open := e.Hold(other)
	e.Add(other, view, 3)
	require.NoError(t, view.Close())
	blocks(t, returned)
	open()
	require.NoError(t, returned(e.Ctx))
	e.Check(e.S, h.Own(buffer.View(0, 1024))(t), 5, 3)
}

func TestSeveralReceivers(t *testing.T) {
	e := begin(t)
	pool := sharedPool(e)
	puppets := crew(t, 3)
	b := filled(t, e, e.S, pool, 9)
	var conns []*ipc.Conn
	for _, p := range puppets {
		c := p.dial(t)
		conns = append(conns, c)
		require.NoError(t, c.Send(e.Ctx, e.S, b, label(9)))
	}
	require.NoError(t, b.Close())
	for i, p := range puppets {
		require.NoError(t, filled(t, e, e.S, pool, 0).Close())
		awaitUsed(t, e, pool, size)
		p.do("connect", "receive one", "check", "close")
		h.Eventually(t, "the lease has ended", func() bool { return conns[i].Stats().Lent == 0 })
	}
	awaitUsed(t, e, pool, 0)
}

const goroutines, rounds = 8, 40

// chatter sends and receives on many goroutines at once, and requires that each message arrives once.
func chatter(t *testing.T, e *h.Env, c *ipc.Conn) {
	pool := sharedPool(e)
	from := []memory.Resource{pool, h.Own(memory.NewCache(pool, h.MiB))(t)}
	var seeds [goroutines][rounds]uint32
	h.Together(t, 2*goroutines, func(i int) error {
		s, err := e.Dev.NewStream()
		if err != nil {
			return err
		}
		for round := 0; round < rounds && err == nil; round++ {
			if i < goroutines {
				seeds[i][round], err = receivePattern(e.Ctx, c, s)
			} else {
				err = sendPattern(e.Ctx, c, s, from[i%2], uint32((i-goroutines)*rounds+round))
			}
		}
		return errors.Join(err, s.Close())
	})
	distinct := map[uint32]bool{}
	for _, list := range seeds {
		for _, seed := range list {
			distinct[seed] = true
		}
	}
	require.Len(t, distinct, goroutines*rounds)
}

func sendPattern(ctx context.Context, c *ipc.Conn, s *core.Stream, r memory.Resource, seed uint32) error {
	b, err := r.Alloc(s, 4*h.KiB)
	if err != nil {
		return err
	}
	return errors.Join(memory.Upload(ctx, s, b, h.Pattern(seed, b.Size())), c.Send(ctx, s, b, label(seed)), b.Close())
}

func receivePattern(ctx context.Context, c *ipc.Conn, s *core.Stream) (uint32, error) {
	m, err := c.Recv(ctx, s)
	if err != nil {
		return 0, err
	}
	got, seed := make([]byte, m.Buffer.Size()), seedOf(m.Meta)
	if err := errors.Join(memory.Download(ctx, s, got, m.Buffer), m.Close(), h.Diff(h.Pattern(seed, len(got)), got)); err != nil {
		return 0, fmt.Errorf("message %d: %w", seed, err)
	}
	return seed, nil
}

var chatterer = peer("chatterer", func(t *testing.T, e *h.Env, c *ipc.Conn, _ *h.Parent) { chatter(t, e, c) })

func TestManyGoroutinesBothWays(t *testing.T) {
	e := begin(t)
	c, _ := start(t, chatterer)
	chatter(t, e, c)
}
