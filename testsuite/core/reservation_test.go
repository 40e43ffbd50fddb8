package core_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func newReservation(t *testing.T, e *h.Env, size int) *memory.Reservation {
	return h.Own(memory.NewReservation(e.Dev, size, memory.ReservationOptions{}))(t)
}

// refill maps new memory that holds a pattern.
func refill(t *testing.T, e *h.Env, r *memory.Reservation, size int, seed uint32) {
	t.Helper()
	b := e.Alloc(newVirtual(t, e, memory.VirtualOptions{}), size)
	e.Fill(e.S, b, seed)
	require.NoError(t, errors.Join(r.Map(b), b.Close()))
}

func TestGraphOutlivesTheMemoryOfAReservation(t *testing.T) {
	e := h.New(t)
	const size = 4 * h.MiB
	r, out := newReservation(t, e, size), e.Alloc(newPool(e), size)
	b := h.Own(r.View(0, size))(t)
	refill(t, e, r, size, 0)
	graph := h.Own(e.Dev.Capture(func(s *core.Stream) error {
		e.Add(s, b, 1)
		return memory.Copy(s, out, b)
	}))(t)
	exec := h.Own(graph.Instantiate(core.InstantiateOptions{}))(t)
	for seed := range uint32(4) {
		require.NoError(t, errors.Join(exec.Launch(e.S), r.Unmap(e.Ctx), r.Unmap(e.Ctx)))
		e.Check(e.S, out, seed, 1)
		view := h.Own(b.View(4, 4))(t)
		for _, err := range []error{
			exec.Launch(e.S), memory.Fill(e.S, view, uint8(0)), memory.Copy(e.S, out, b), b.Use(e.S),
			memory.Download(e.Ctx, e.S, make([]byte, 4), view), e.K.AddWords.Launch(e.S, core.Linear(1), b, uint64(1), uint32(1)),
		} {
			refused(t, err, core.ErrInvalid, "reservation is empty")
		}
		refill(t, e, r, size, seed+1)
		assert.Equal(t, r.Ptr(), b.Ptr())
	}
}

func TestEmptyWaitsForQueuedWork(t *testing.T) {
	e := h.New(t)
	r, s := newReservation(t, e, h.MiB), e.Stream()
	b := h.Own(r.View(0, h.MiB))(t)
	refill(t, e, r, h.MiB, 1)
	e.Sync()
	open := e.Hold(s)
	wrong := e.Verify(s, b, 1, 0)
	require.ErrorIs(t, r.Unmap(soon(t)), context.DeadlineExceeded)
	e.Check(e.S, b, 1, 0)
	require.NoError(t, errors.Join(b.Close(), r.Close()))
	open()
	e.Sync()
	assert.Zero(t, wrong())
	refused(t, r.Unmap(e.Ctx), core.ErrClosed)
}

func TestWorkThatRacesWithEmptyIsDoneOrRefused(t *testing.T) {
	e := h.New(t)
	r, source := newReservation(t, e, h.KiB), e.Alloc(newVirtual(t, e, memory.VirtualOptions{}), h.KiB)
	b, streams := h.Own(r.View(0, 4))(t), []*core.Stream{e.Stream(), e.Stream()}
	require.NoError(t, errors.Join(memory.Fill(e.S, source, uint32(0)), e.S.Sync(e.Ctx)))
	var launched atomic.Int32
	h.Together(t, 2, func(i int) (err error) {
		for launched.Load() < 2000 && err == nil {
			if i == 0 {
				err = r.Map(source)
				time.Sleep(100 * time.Microsecond)
				err = errors.Join(err, r.Unmap(e.Ctx))
			} else if err = e.K.AddWords.Launch(streams[i], core.Linear(1), b, uint64(1), uint32(1)); err == nil {
				launched.Add(1)
			} else if errors.Is(err, core.ErrInvalid) {
				err = nil
			}
		}
		return err
	})
	e.Sync()
	assert.EqualValues(t, launched.Load(), download[uint32](t, e, source)[0])
}

func TestWhatAReservationRefuses(t *testing.T) {
	e := h.New(t)
	r, v, arena := newReservation(t, e, 4*h.MiB), newVirtual(t, e, memory.VirtualOptions{}), newArena(t, e, memory.ArenaOptions{})
	e.Alloc(arena, 1)
	refused(t, r.Map(e.Alloc(arena, 1)), core.ErrInvalid, "256 bytes into a chunk")
	refused(t, r.Map(e.Alloc(newPool(e), 1)), core.ErrInvalid, "only virtual memory")
	refused(t, r.Map(e.Alloc(v, 6*h.MiB)), core.ErrInvalid, "6291456 bytes")
	refused(t, h.Err(r.View(1, 4*h.MiB)), core.ErrInvalid, "outside")
	refill(t, e, r, 2*h.MiB, 1)
	refused(t, r.Map(e.Alloc(v, 1)), core.ErrInvalid, "not empty")
	e.Check(e.S, h.Own(r.View(0, 2*h.MiB))(t), 1, 0)
	refused(t, h.Own(r.View(0, 2*h.MiB+1))(t).Use(e.S), core.ErrInvalid, "past the 2097152 bytes")
	for _, size := range []int{0, -1} {
		refused(t, h.Err(memory.NewReservation(e.Dev, size, memory.ReservationOptions{})), core.ErrInvalid)
	}
}

func TestAddressIsGrantedOrRefused(t *testing.T) {
	e := h.New(t)
	const size = 64 * h.MiB
	first := h.Own(memory.NewReservation(e.Dev, size, memory.ReservationOptions{Alignment: size}))(t)
	at := memory.ReservationOptions{Address: first.Ptr()}
	assert.Zero(t, at.Address%size)
	refused(t, h.Err(memory.NewReservation(e.Dev, size, at)), core.ErrOutOfMemory, "did not grant")
	require.NoError(t, first.Close())
	second := h.Own(memory.NewReservation(e.Dev, size, at))(t)
	assert.Equal(t, at.Address, second.Ptr())
}
