package conn_test

import (
	"context"
	"errors"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// These tests show that a peer holds up only the streams that were made to wait for it.

// overdue is longer than a release waits for an idle device.
const overdue = 1200 * time.Millisecond

// stalledPeer makes a new stream wait for a peer, which is this process's other end of a connection.
func stalledPeer(t *testing.T, e *h.Env) (waiting *core.Stream, resume func()) {
	a, b := loop(t)
	theirs, waiting := e.Stream(), e.Stream()
	resume = e.Hold(theirs)
	give(t, e, a, theirs, sharedPool(e), 1)
	require.NoError(t, h.Must(b.Recv(e.Ctx, waiting))(t).Close())
	return waiting, resume
}

// goesOn requires that work on S, which waits for nobody, can be queued and finishes.
func goesOn(t *testing.T, e *h.Env) {
	t.Helper()
	require.NoError(t, h.Returns(t, "a stream that waits for nobody", func() error {
		return errors.Join(e.K.Empty.Launch(e.S, core.Linear(1)), e.S.Sync(e.Ctx))
	}))
}

func TestClientsComeAndGoBesideAStalledPeer(t *testing.T) {
	for name, machine := range map[string][]h.Option{
		"shared shadows": nil, "relayed counters": {h.Machine(sim.Config{Without: sim.HostNUMA})},
	} {
		t.Run(name, func(t *testing.T) {
			if machine != nil && !h.Isolated(t, machine...) {
				return
			}
			e := begin(t)
			theirs, pool := e.Stream(), sharedPool(e)
			stalledPeer(t, e)
			var first sim.Counts
			for seed := range uint32(40) {
				client, server := loop(t)
				open := e.Hold(theirs)
				give(t, e, client, theirs, pool, seed)
				ring := h.Must(ipc.NewRing(theirs, pool, ipc.RingOptions{Slots: 1, SlotSize: size}))(t)
				require.NoError(t, ring.AddReader(e.Ctx, client))
				m, reader := take(t, e, server), h.Must(ipc.JoinRing(e.Ctx, server, e.S))(t)
				publish(t, e, theirs, ring, seed)
				open()
				e.Check(e.S, m.Buffer, seed, 0)
				read(t, e, e.S, reader, seed)
				require.NoError(t, errors.Join(m.Close(), reader.Close(), ring.Close(), client.Shutdown(e.Ctx), server.Shutdown(e.Ctx)))
				goesOn(t, e)
				if seed == 0 {
					first = sim.Live()
				}
			}
			h.Eventually(t, "no page is left of the clients", func() bool {
				now := sim.Live()
				return now.Registered == 0 && now.Mappings <= first.Mappings && now.Allocations <= first.Allocations
			})
		})
	}
}

func TestNothingThatWaitsForEveryStreamStartsBesideAStalledPeer(t *testing.T) {
	e := begin(t)
	me, healthy := meet(t, e)
	module := h.Must(e.Dev.LoadModule(kernels.PTX))(t)
	owned := []io.Closer{module, e.Alloc(memory.Pinned(), size), e.Alloc(memory.Managed(), size), e.Alloc(memory.Plain(), size)}
	healthy.do("send")
	me.do("receive", "check")
	_, resume := stalledPeer(t, e)

	me.do("close")
	for _, object := range owned {
		require.NoError(t, h.Returns(t, "a Close", object.Close))
	}
	healthy.do("shutdown") // it has lent plain memory, which cannot be unmapped now
	require.NoError(t, h.Returns(t, "the receiver's Shutdown", func() error { return me.c.Shutdown(e.Ctx) }))
	load := background(func() error {
		module, err := e.Dev.LoadModule(kernels.PTX)
		return errors.Join(err, module.Close())
	})
	many := background(func() (err error) {
		for range 130 { // more than the driver has room for
			s, failed := e.Dev.NewStream()
			err = errors.Join(err, failed)
			defer s.Close()
		}
		return err
	})
	for start := time.Now(); time.Since(start) < overdue; time.Sleep(moment) {
		goesOn(t, e)
	}
	require.Equal(t, 1, me.c.Stats().Imported)

	resume()
	require.NoError(t, errors.Join(load(), many()))
	awaitStats(t, me.c, ipc.Stats{})
}

func TestAWaitForAnIPCEventIsAWaitForAPeer(t *testing.T) {
	e := begin(t)
	me, p := meet(t, e)
	waiting, pinned := e.Stream(), e.Alloc(memory.Pinned(), size)
	p.do("hold", "send event")
	require.NoError(t, errors.Join(take(t, e, me.c).Events[0].WaitOn(waiting), pinned.Close()))
	time.Sleep(overdue)
	goesOn(t, e)
	p.do("open")
}

func TestManyStalledPeersLeaveTheGPUItsQueues(t *testing.T) {
	e := begin(t)
	me, p := meet(t, e)
	streams := make([]*core.Stream, 12)
	for i := range streams {
		streams[i] = e.Stream()
	}
	p.do("hold", "send", "send", "send", "send")
	var late []*core.Stream
	for _, s := range streams {
		ctx, cancel := context.WithTimeout(e.Ctx, 5*moment)
		m, err := me.c.Recv(ctx, s)
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			late = append(late, s)
			continue
		}
		me.messages = append(me.messages, h.Own(m, err)(t))
		me.wrong = append(me.wrong, e.Verify(s, m.Buffer, seedOf(m.Meta), 0))
	}
	goesOn(t, e)
	require.Len(t, late, 8)
	p.do("open")
	for range late {
		me.do("receive one") // none was lost
	}
	me.do("sync", "check")
}

func TestALaunchThatWaitsForRoomHoldsUpNoOtherConnection(t *testing.T) {
	e := begin(t)
	pool, full := sharedPool(e), e.Stream()
	used, pinned := e.Alloc(kinds["fd"](t, e), size), e.Alloc(memory.Pinned(), size)
	a, b := loop(t)
	busy, lent := e.Stream(), filled(t, e, e.S, pool, 1)
	require.NoError(t, errors.Join(used.Use(full), a.Send(e.Ctx, e.S, lent, nil), take(t, e, b).Close(), e.S.Sync(e.Ctx)))
	passed := e.Hold(full)
	require.NoError(t, used.Close()) // its release needs the stream once that has passed this point
	waiting, open := stalledPeer(t, e)
	require.NoError(t, errors.Join(full.WaitStream(waiting), pinned.Close()))
	filling := background(func() (err error) {
		for range 1100 {
			err = errors.Join(err, e.K.Empty.Launch(full, core.Linear(1)))
		}
		return err
	})
	time.Sleep(3 * moment)
	passed()
	for range 5 {
		require.NoError(t, a.Send(e.Ctx, e.S, lent, nil))
		m := h.Must(b.Recv(e.Ctx, busy))(t)
		require.NoError(t, errors.Join(e.K.Spin.Launch(busy, core.Linear(1), uint64(2*time.Millisecond)), m.Close()))
		require.NoError(t, h.Returns(t, "a healthy lease", func() error { return a.WaitReturned(e.Ctx, lent) }))
	}
	open()
	require.NoError(t, errors.Join(filling(), full.Sync(e.Ctx)))
}

func TestRecvWholeMakesNoStreamWait(t *testing.T) {
	e := begin(t)
	me, p := meet(t, e)
	p.do("ring")
	me.do("join")
	p.do("hold", "send", "publish")
	blocks(t, func(ctx context.Context) error { return h.Err(me.c.RecvWhole(ctx, e.S)) })
	blocks(t, func(ctx context.Context) error { return h.Err(me.reader.NextWhole(ctx)) })
	goesOn(t, e)
	p.do("open")
	for range me.resources {
		m := h.Own(me.c.RecvWhole(e.Ctx, e.S))(t)
		e.Check(e.S, m.Buffer, seedOf(m.Meta), 0)
	}
	frame := h.Must(me.reader.NextWhole(e.Ctx))(t)
	e.Check(e.S, frame.Slot, seedOf(frame.Meta), 0)
	p.do("hold", "send")
	whole := background(func() error { return h.Err(me.c.RecvWhole(e.Ctx, e.S)) })
	p.kill()
	isLost(t, whole())
	goesOn(t, e)
}

func TestAReaderThatClosedWithItsWorkStalledCanBeDropped(t *testing.T) {
	e := begin(t)
	ring, hungStream := newRing(t, e, sharedPool(e), 1), e.Stream()
	toHung, atHung := loop(t)
	require.NoError(t, ring.AddReader(e.Ctx, toHung))
	hung := h.Own(ipc.JoinRing(e.Ctx, atHung, hungStream))(t)
	publish(t, e, e.S, ring, 0)
	h.Must(hung.Next(e.Ctx))(t)
	wake := e.Hold(hungStream)
	require.NoError(t, hung.Close())
	publish(t, e, e.S, ring, 1)
	blocks(t, e.S.Sync)
	require.Equal(t, []*ipc.Conn{toHung}, ring.SlowReaders())
	require.NoError(t, errors.Join(ring.DropReader(toHung), e.S.Sync(e.Ctx)))
	wake()
	isLost(t, hungStream.Sync(e.Ctx))
}

func TestDroppedReaderLearnsThatItsFramesAreNotWhole(t *testing.T) {
	e := begin(t)
	ring := newRing(t, e, sharedPool(e), 2)
	healthy, healthyStream := addReader(t, e, ring)
	toHung, atHung := loop(t)
	hungStream := e.Stream()
	require.NoError(t, ring.AddReader(e.Ctx, toHung))
	hung := h.Own(ipc.JoinRing(e.Ctx, atHung, hungStream))(t)
	flow := func(seed uint32) {
		publish(t, e, e.S, ring, seed)
		read(t, e, healthyStream, healthy, seed)
		require.NoError(t, healthyStream.Sync(e.Ctx))
	}
	next := func() ipc.Frame {
		frame := h.Must(hung.Next(e.Ctx))(t)
		require.NoError(t, frame.Release())
		return frame
	}
	flow(0)
	finished := next()
	require.NoError(t, hungStream.Sync(e.Ctx))
	wake := e.Hold(hungStream)
	flow(1)
	unfinished := next()
	require.Empty(t, ring.SlowReaders())
	flow(2)
	require.Equal(t, []*ipc.Conn{toHung}, ring.SlowReaders())
	publish(t, e, e.S, ring, 3) // the stream waits for frame 1
	blocks(t, e.S.Sync)
	blocks(t, func(ctx context.Context) error { return h.Err(ring.Acquire(ctx)) })

	require.NoError(t, ring.DropReader(toHung))
	read(t, e, healthyStream, healthy, 3)
	for seed := uint32(4); seed < 10; seed++ {
		flow(seed)
	}
	require.Equal(t, 1, ring.Readers())
	wake()
	require.NoError(t, finished.Err())
	isLost(t, unfinished.Err())
	isLost(t, hungStream.Sync(e.Ctx))
	require.ErrorContains(t, h.Err(hung.Next(e.Ctx)), "dropped this reader")
	require.NoError(t, errors.Join(ring.DropReader(toHung), toHung.Err(), hung.Close()))
	flow(10)
}

func TestKilledPeersChildKeepsWhatWasLent(t *testing.T) {
	e := begin(t)
	me, p := meet(t, e)
	me.do("lend")
	p.do("receive", "scribble")
	var child int
	p.Send("fork")
	p.Recv(&child)
	p.Expect("ready")
	defer func() { _ = syscall.Kill(child, syscall.SIGKILL) }() // unless it is gone already
	p.kill()
	isLost(t, me.recv(e.Ctx))
	b := me.kept[0]
	ctx, cancel := context.WithTimeout(e.Ctx, time.Second) // twice the time that a dead peer's GPU is given
	defer cancel()
	require.ErrorIs(t, me.c.WaitReturned(ctx, b), context.DeadlineExceeded)
	require.Equal(t, len(me.kept), me.c.Stats().Lent)

	require.NoError(t, syscall.Kill(child, syscall.SIGKILL))
	isLost(t, me.c.WaitReturned(e.Ctx, b))
	e.Fill(e.S, b, 9)
	time.Sleep(3 * moment)
	e.Check(e.S, b, 9, 0)
	me.survive()
}
