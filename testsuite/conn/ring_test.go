package conn_test

import (
	"context"
	"errors"
	"fmt"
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

func newRing(t testing.TB, e *h.Env, r memory.Resource, depth int) *ipc.Ring {
	return h.Own(ipc.NewRing(e.S, r, ipc.RingOptions{Slots: depth, SlotSize: size}))(t)
}

// addReader adds one in this process, with a stream of its own.
func addReader(t testing.TB, e *h.Env, ring *ipc.Ring) (*ipc.RingReader, *core.Stream) {
	a, b := loop(t)
	s := e.Stream()
	require.NoError(t, ring.AddReader(e.Ctx, a))
	return h.Own(ipc.JoinRing(e.Ctx, b, s))(t), s
}

// follower checks frames until the ring closes, with its GPU late by a given time, and never waits for it.
var follower = peer("follower", func(t *testing.T, e *h.Env, c *ipc.Conn, parent *h.Parent) {
	var delay time.Duration
	parent.Recv(&delay)
	r := h.Own(ipc.JoinRing(e.Ctx, c, e.S))(t)
	var wrong []func() int
	for {
		frame, err := r.Next(e.Ctx)
		if errors.Is(err, ipc.ErrPeerClosed) {
			break
		}
		require.NoError(t, err)
		require.EqualValues(t, []uint64{uint64(len(wrong)), frame.Number}, []uint64{frame.Number, uint64(seedOf(frame.Meta))})
		require.NoError(t, e.K.Spin.Launch(e.S, core.Linear(1), uint64(delay)))
		wrong = append(wrong, e.Verify(e.S, frame.Slot, uint32(frame.Number), 0))
		require.NoError(t, frame.Release())
	}
	e.Sync()
	for i := range wrong {
		require.Zero(t, wrong[i](), "wrong words in frame %d", i)
	}
	parent.Send(len(wrong))
})

func TestRingWithASlowAndAFastReader(t *testing.T) {
	e := begin(t)
	ring := newRing(t, e, sharedPool(e), 4)
	var children []*h.Child
	for _, delay := range []time.Duration{0, 200 * time.Microsecond} {
		c, child := start(t, follower)
		child.Send(delay)
		require.NoError(t, ring.AddReader(e.Ctx, c))
		children = append(children, child)
	}
	t.Cleanup(func() { _ = ring.Close() }) // before the connections
	for seed := range uint32(1000) {
		publish(t, e, e.S, ring, seed)
	}
	require.NoError(t, ring.Close())
	for _, child := range children {
		var frames int
		child.Recv(&frames)
		require.Equal(t, 1000, frames)
	}
}

func TestRingOrder(t *testing.T) {
	stage(t,
		scene{"the reader's stream waits for the writer's", func(t *testing.T, me *actor, p *puppet) {
			p.do("ring", "sync", "hold", "publish")
			me.do("join", "next", "release")
			blocks(t, me.e.S.Sync)
			blocks(t, me.frame.Wait)
			p.do("open")
			me.do("check")
			require.NoError(t, me.frame.Wait(me.e.Ctx))
		}},
		scene{"the writer's stream waits for the reader's", func(t *testing.T, me *actor, p *puppet) {
			me.do("ring", "publish", "publish")
			p.do("join", "hold", "next")
			blocks(t, me.acquire)
			p.do("release")
			require.Nil(t, h.Must(me.ring.TryAcquire())(t))
			me.do("publish")
			blocks(t, me.e.S.Sync)
			p.do("open", "next", "release", "next", "check", "leave")
			h.Eventually(t, "the reader has left", func() bool { return me.ring.Readers() == 0 })
			me.goesOn()
		}},
		scene{"over each transport", func(t *testing.T, me *actor, p *puppet) {
			for _, r := range me.resources {
				me.ring = newRing(t, me.e, r, 1)
				require.NoError(t, me.ring.AddReader(me.e.Ctx, me.c))
				p.do("join")
				for range 3 {
					me.do("publish")
					p.do("next", "release")
				}
				p.do("check", "leave")
			}
		}},
	)
}

func TestReadersJoinAndLeave(t *testing.T) {
	e := begin(t)
	ring := newRing(t, e, sharedPool(e), 3)
	for seed := range uint32(5) {
		publish(t, e, e.S, ring, seed)
	}
	first, s1 := addReader(t, e, ring)
	publish(t, e, e.S, ring, 5)
	second, s2 := addReader(t, e, ring)
	require.Equal(t, 2, ring.Readers())
	require.Equal(t, ipc.RingOptions{Slots: 3, SlotSize: size}, second.Options())
	publish(t, e, e.S, ring, 6)
	publish(t, e, e.S, ring, 7)
	read(t, e, s1, first, 5)
	read(t, e, s1, first, 6)
	publish(t, e, e.S, ring, 8)
	blocks(t, func(ctx context.Context) error { return h.Err(ring.Acquire(ctx)) })

	// It leaves with a frame taken, and its check of that frame still queued.
	open := e.Hold(s2)
	frame := h.Must(second.Next(e.Ctx))(t)
	require.EqualValues(t, 6, frame.Number)
	wrong := e.Verify(s2, frame.Slot, 6, 0)
	require.NoError(t, second.Close())
	publish(t, e, e.S, ring, 9)
	blocks(t, e.S.Sync)
	open()
	e.Sync()
	require.Zero(t, wrong())

	// One that closes its connection without joining is not waited for.
	a, b := loop(t)
	require.NoError(t, errors.Join(ring.AddReader(e.Ctx, a), b.Close()))
	for seed := uint32(7); seed < 20; seed++ {
		read(t, e, s1, first, seed)
		publish(t, e, e.S, ring, seed+3)
	}
	h.Eventually(t, "one reader is left", func() bool { return ring.Readers() == 1 })
	require.NoError(t, ring.Close())
	for seed := uint32(20); seed < 23; seed++ {
		read(t, e, s1, first, seed)
	}
	isClosed(t, h.Err(first.Next(e.Ctx)))
}

func TestTryAcquireDropsFrames(t *testing.T) {
	e := begin(t)
	ring := newRing(t, e, sharedPool(e), 1)
	reader, s := addReader(t, e, ring)
	slot := h.Must(ring.TryAcquire())(t)
	require.Same(t, slot, h.Must(ring.Acquire(e.Ctx))(t))
	require.NoError(t, ring.Publish(17, h.Pattern(1, ipc.MaxFrameMeta)))
	require.Nil(t, h.Must(ring.TryAcquire())(t))
	frame := h.Must(reader.Next(e.Ctx))(t)
	require.Equal(t, 17, frame.Len)
	require.Equal(t, h.Pattern(1, ipc.MaxFrameMeta), frame.Meta)
	require.Nil(t, h.Must(ring.TryAcquire())(t))
	require.NoError(t, errors.Join(frame.Release(), frame.Release(), s.Sync(e.Ctx)))
	require.Same(t, slot, h.Must(ring.TryAcquire())(t))
}

func TestRingWaitsForOtherStreamsThatUsedASlot(t *testing.T) {
	e := begin(t)
	ring := newRing(t, e, sharedPool(e), 1)
	reader, s := addReader(t, e, ring)
	filler, checker := e.Stream(), e.Stream()
	e.Sync()
	openFiller, openChecker := e.Hold(filler), e.Hold(checker)
	publish(t, e, filler, ring, 1)
	frame := h.Must(reader.Next(e.Ctx))(t)
	blocks(t, frame.Wait)
	require.NoError(t, checker.WaitStream(s))
	wrong := e.Verify(checker, frame.Slot, 1, 0)
	require.NoError(t, frame.Release())
	openFiller()
	publish(t, e, e.S, ring, 2)
	blocks(t, e.S.Sync)
	openChecker()
	read(t, e, s, reader, 2)
	require.Zero(t, wrong())
}

// The CPU does not follow stream order, so with pinned slots Acquire and Next wait for the GPU.
func TestPinnedSlots(t *testing.T) {
	e := begin(t)
	ring := newRing(t, e, pinnedPool(t, e), 1)
	acquire := func(ctx context.Context) error { return h.Err(ring.Acquire(ctx)) }
	e.Sync()
	open := e.Hold(e.S)
	publish(t, e, e.S, ring, 1)
	require.Nil(t, h.Must(ring.TryAcquire())(t), "the writer's own kernel has yet to fill the slot")
	blocks(t, acquire)
	open()
	e.Sync()

	reader, s := addReader(t, e, ring)
	open = e.Hold(e.S)
	publish(t, e, e.S, ring, 2)
	blocks(t, func(ctx context.Context) error { return h.Err(reader.Next(ctx)) })
	open()
	frame := h.Must(reader.Next(e.Ctx))(t)
	require.NoError(t, h.Diff(h.Pattern(2, size), h.Must(memory.Slice[byte](frame.Slot))(t)))

	open = e.Hold(s)
	require.NoError(t, frame.Release())
	blocks(t, acquire)
	open()
	copy(h.Must(memory.Slice[byte](h.Must(ring.Acquire(e.Ctx))(t)))(t), h.Pattern(3, size))
	require.NoError(t, ring.Publish(size, label(3)))

	open = e.Hold(s)
	require.NoError(t, h.Must(reader.Next(e.Ctx))(t).Release())
	blocked := background(func() error { return acquire(e.Ctx) })
	time.Sleep(moment)
	require.NoError(t, ring.Close())
	require.ErrorIs(t, blocked(), core.ErrClosed)
	open()
}

func TestRingMisuse(t *testing.T) {
	e := begin(t)
	pool := sharedPool(e)
	for _, opts := range []ipc.RingOptions{{}, {Slots: 1}, {Slots: 4097, SlotSize: 1}, {Slots: 4, SlotSize: 1 << 62}} {
		require.ErrorIs(t, h.Err(ipc.NewRing(e.S, pool, opts)), core.ErrInvalid)
	}
	require.ErrorContains(t, h.Err(ipc.NewRing(e.S, e.Pool(memory.PoolOptions{}), ipc.RingOptions{Slots: 1, SlotSize: 1})), "Shareable")
	ring := newRing(t, e, pool, 1)
	reader, s := addReader(t, e, ring)
	require.ErrorIs(t, ring.Publish(1, nil), core.ErrInvalid)
	require.NoError(t, h.Must(ring.Acquire(e.Ctx))(t).Close())
	for _, err := range []error{ring.Publish(-1, nil), ring.Publish(size+1, nil), ring.Publish(1, make([]byte, ipc.MaxFrameMeta+1))} {
		require.ErrorIs(t, err, core.ErrInvalid)
	}
	publish(t, e, e.S, ring, 1)
	frame := h.Must(reader.Next(e.Ctx))(t)
	a, _ := loop(t)
	for _, err := range []error{h.Err(reader.Next(e.Ctx)), memory.Fill(s, frame.Slot, uint8(0)), a.Send(e.Ctx, s, frame.Slot, nil)} {
		require.ErrorIs(t, err, core.ErrInvalid)
	}
	e.Check(s, frame.Slot, 1, 0)
	require.NoError(t, a.Close())
	require.ErrorIs(t, ring.AddReader(e.Ctx, a), core.ErrClosed)
	require.Equal(t, 1, ring.Readers())
}

func TestRingCloseRacesWithUse(t *testing.T) {
	e := begin(t)
	pool := sharedPool(e)
	for round := range 30 {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			ring := newRing(t, e, pool, 2)
			reader, s := addReader(t, e, ring)
			got := make([]byte, size)
			h.Together(t, 3, func(i int) (err error) {
				if i == 2 {
					time.Sleep(time.Duration(round) * 100 * time.Microsecond)
					return errors.Join([]func() error{ring.Close, reader.Close}[round%2](), ring.Close())
				}
				for n := 0; err == nil; n++ {
					var slot *memory.Buffer
					var frame ipc.Frame
					if i == 0 {
						if slot, err = ring.Acquire(e.Ctx); err == nil {
							err = errors.Join(memory.Fill(e.S, slot, uint8(n)), ring.Publish(size, nil))
						}
					} else if frame, err = reader.Next(e.Ctx); err == nil {
						err = errors.Join(memory.Download(e.Ctx, s, got, frame.Slot), frame.Release())
						if err == nil && round%2 == 0 && (got[0] != uint8(n) || got[size-1] != uint8(n)) {
							return fmt.Errorf("frame %d has bytes %d to %d", n, got[0], got[size-1])
						}
					}
				}
				if errors.Is(err, core.ErrClosed) || errors.Is(err, ipc.ErrPeerClosed) {
					return nil
				}
				return err
			})
		})
	}
}

// The first reader's counter is written before the second's fails, and so before the slot is filled anew.
func TestPublishFailsForOneReader(t *testing.T) {
	h.NeedSim(t, "a failing driver call")
	e := begin(t)
	ring := newRing(t, e, sharedPool(e), 1)
	reader, s := addReader(t, e, ring)
	addReader(t, e, ring)
	e.Fill(e.S, h.Must(ring.Acquire(e.Ctx))(t), 1)
	stop := sim.Inject(sim.Fault{Function: "cuStreamWriteValue64", Skip: 1, Status: bindings.ErrOutOfMemory})
	require.ErrorIs(t, ring.Publish(size, label(1)), core.ErrOutOfMemory)
	require.Len(t, stop(), 1)
	time.AfterFunc(moment, e.Hold(e.S))
	publish(t, e, e.S, ring, 2)
	read(t, e, s, reader, 2)
}
