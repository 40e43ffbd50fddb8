package core_test

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func newArena(t *testing.T, e *h.Env, opts memory.ArenaOptions) *memory.Arena {
	return h.Own(memory.NewArena(e.Dev, opts))(t)
}

func TestArenaSplitsAndMerges(t *testing.T) {
	e := h.New(t)
	arena := newArena(t, e, memory.ArenaOptions{MaxSize: 2 * h.MiB})
	tiny, middle, last := e.Alloc(arena, 1), e.Alloc(arena, h.MiB), e.Alloc(arena, h.MiB-256)
	start := tiny.Ptr()
	assert.Equal(t, []int{1, 256, 256 + h.MiB}, []int{tiny.Size(), int(middle.Ptr() - start), int(last.Ptr() - start)})
	refused(t, h.Err(arena.Alloc(e.S, 1)), core.ErrOutOfMemory, "MaxSize of 2097152")
	refused(t, h.Err(arena.Alloc(e.S, 1<<50)), core.ErrOutOfMemory, "MaxSize")
	require.NoError(t, errors.Join(tiny.Close(), last.Close()))
	assert.Equal(t, memory.Stats{Used: h.MiB, Reserved: 2 * h.MiB, UsedPeak: 2 * h.MiB, ReservedPeak: 2 * h.MiB}, h.Must(arena.Stats())(t))
	require.NoError(t, arena.Trim(0))
	assert.Empty(t, record("cu", func() {
		require.NoError(t, middle.Close())
		whole := e.Alloc(arena, 2*h.MiB)
		assert.Equal(t, start, whole.Ptr())
		require.NoError(t, whole.Close())
	}))
	require.NoError(t, errors.Join(arena.Trim(0), arena.ResetPeaks()))
	assert.Zero(t, h.Must(arena.Stats())(t))
	refused(t, h.Err(memory.NewArena(e.Dev, memory.ArenaOptions{MaxSize: -1})), core.ErrInvalid)
}

func TestArenaGivesABusyBlockOnlyToItsOwnStream(t *testing.T) {
	e := h.New(t)
	arena, other := newArena(t, e, memory.ArenaOptions{MaxSize: 4 * h.MiB}), e.Stream()
	b := e.Alloc(arena, 2*h.MiB)
	busy := b.Ptr()
	e.Fill(e.S, b, 1)
	open := e.Hold(e.S)
	wrong := e.Verify(e.S, b, 1, 0)
	require.NoError(t, b.Close())

	fresh := h.Own(arena.Alloc(other, 2*h.MiB))(t)
	e.Fill(other, fresh, 2)
	e.Check(other, fresh, 2, 0)
	again := e.Alloc(arena, 2*h.MiB)
	assert.Equal(t, busy, again.Ptr())
	require.NoError(t, again.Close())

	// At the cap, the other stream's allocation waits for it on the host.
	time.AfterFunc(50*time.Millisecond, open)
	late := h.Own(arena.Alloc(other, 2*h.MiB))(t)
	assert.Equal(t, busy, late.Ptr())
	e.Fill(other, late, 3)
	e.Sync()
	assert.Zero(t, wrong())
}

func TestClosedArenaOutlivesItsBuffersAndTheirWork(t *testing.T) {
	e := h.New(t)
	arena := newArena(t, e, memory.ArenaOptions{})
	kept, closed := e.Alloc(arena, h.KiB), e.Alloc(arena, 4*h.MiB)
	open := e.Hold(e.S)
	e.Fill(e.S, closed, 1)
	wrong := e.Verify(e.S, closed, 1, 0)
	require.NoError(t, errors.Join(closed.Close(), arena.Close()))
	refused(t, h.Err(arena.Alloc(e.S, 1)), core.ErrClosed)
	open()
	e.Fill(e.S, kept, 2)
	e.Check(e.S, kept, 2, 0)
	assert.Zero(t, wrong())
}

func TestArenaUnderManyStreams(t *testing.T) {
	e := h.New(t)
	arena := newArena(t, e, memory.ArenaOptions{})
	streams, wrong := []*core.Stream{e.S, e.Stream(), e.Stream(), e.Stream()}, e.Alloc(memory.Pinned(), 8)
	count := h.Must(memory.Slice[uint64](wrong))(t)
	count[0] = 0
	h.Together(t, len(streams), func(i int) (err error) {
		s, random := streams[i], rand.New(rand.NewPCG(1, uint64(i)))
		live := make([]*memory.Buffer, 30)
		for step := 0; step < 600+len(live) && err == nil; step++ {
			at := step - 600
			if at < 0 {
				at = random.IntN(len(live))
			}
			b, seed := live[at], uint32(100*i+at)
			if live[at] = nil; b != nil {
				n := b.Size() / 4
				err = errors.Join(e.K.CountMismatches.Launch(s, kernels.Over(n), b, uint64(n), seed, uint32(0), wrong), b.Close())
			}
			if n := 1 + random.IntN(1<<random.IntN(17)); step < 600 && err == nil {
				if live[at], err = arena.Alloc(s, 4*n); err == nil {
					err = e.K.FillPattern.Launch(s, kernels.Over(n), live[at], uint64(n), seed)
				}
			}
			if step%100 == 99 {
				err = errors.Join(err, arena.Trim(0))
			}
		}
		return err
	})
	e.Sync()
	assert.Zero(t, count[0], "wrong words")
	require.NoError(t, arena.Trim(0))
	stats := h.Must(arena.Stats())(t)
	assert.Equal(t, []int{0, 0}, []int{stats.Used, stats.Reserved})
}

func TestArenaTakesMostOfTheDeviceAndGivesWay(t *testing.T) {
	if !h.OnGPU() && !h.Isolated(t) {
		return
	}
	e := h.New(t)
	arena, most := newArena(t, e, memory.ArenaOptions{}), e.FreeMemory()/10*8
	for _, size := range []int{most / 8, most / 2, most} { // each replaces the chunk before it
		b := e.Alloc(arena, size)
		end := h.Must(b.View(size&^3-h.KiB, h.KiB))(t)
		e.Fill(e.S, end, 1)
		e.Check(e.S, end, 1, 0)
		require.NoError(t, errors.Join(end.Close(), b.Close()))
	}
	assert.InDelta(t, most, h.Must(arena.Stats())(t).ReservedPeak, 2*h.MiB)
	e.Alloc(memory.Plain(), most)
	assert.Zero(t, h.Must(arena.Stats())(t).Reserved)
}

func TestArenaPeers(t *testing.T) {
	if !h.Isolated(t, h.Machine(sim.Config{Devices: make([]sim.Device, 3)})) {
		return
	}
	e := h.New(t)
	arena, s := newArena(t, e, memory.ArenaOptions{}), h.Own(e.Devs[1].NewStream())(t)
	old := e.Alloc(arena, h.KiB)
	refused(t, old.Use(s), core.ErrWrongDevice)
	refused(t, h.Err(arena.Alloc(s, 1)), core.ErrWrongDevice)
	require.NoError(t, arena.SetPeers(e.Devs[2], e.Devs[1], e.Dev))
	assert.Equal(t, e.Devs[1:], h.Must(arena.Peers())(t))
	both := []*memory.Buffer{old, e.Alloc(arena, 2*h.MiB)}
	for _, b := range both {
		e.Fill(s, b, 1)
		e.Check(s, b, 1, 0)
	}
	require.NoError(t, arena.SetPeers(e.Devs[2]))
	for _, b := range append(both, e.Alloc(arena, 4*h.MiB)) {
		refused(t, b.Use(s), core.ErrWrongDevice)
	}
}
