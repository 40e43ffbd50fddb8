package faults

import (
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// oneSlot makes the writer wait for the reader at each frame.
var oneSlot = ipc.RingOptions{Slots: 1, SlotSize: size}

func (r *rig) ring() *ipc.Ring { return h.Own(ipc.NewRing(r.S, r.pool(), oneSlot))(r.t) }

// reader adds one to ring, on a connection of its own.
func (r *rig) reader(ring *ipc.Ring) (*ipc.RingReader, *core.Stream) {
	l := r.link()
	r.Sync() // so the invitation needs no counter
	require.NoError(r.t, ring.AddReader(r.Ctx, l.sender))
	return h.Own(ipc.JoinRing(r.Ctx, l.receiver, l.in))(r.t), l.in
}

func (r *rig) acquire(ring *ipc.Ring) *memory.Buffer { return h.Must(ring.Acquire(r.Ctx))(r.t) }

func (r *rig) publish(ring *ipc.Ring) {
	require.NoError(r.t, errors.Join(r.fill(r.S, r.acquire(ring)), ring.Publish(size, nil)))
}

func (r *rig) next(reader *ipc.RingReader) ipc.Frame { return h.Must(reader.Next(r.Ctx))(r.t) }

// flows checks that a frame gets from the writer to the reader.
func (r *rig) flows(ring *ipc.Ring, reader *ipc.RingReader, s *core.Stream) {
	r.publish(ring)
	frame := r.next(reader)
	r.Check(s, frame.Slot, seed, 0)
	require.NoError(r.t, frame.Release())
}

// unmapped waits for the shadows of counter pages, which goroutines of the library give back.
func (r *rig) unmapped() {
	h.Eventually(r.t, "no shadow is mapped", func() bool { live := sim.Live(); return live.Reservations+live.Handles == 0 })
}

var ringScenarios = scenarios{
	"ipc.NewRing": func(r *rig) operation {
		return func() error { return r.made(ipc.NewRing(r.S, memory.Plain(), oneSlot)) }
	},
	"ipc.Ring.AddReader": func(r *rig) operation {
		l, ring := r.link(), r.ring()
		r.hold(r.S)
		r.shadows = true
		r.then(func() {
			require.Equal(r.t, 1, ring.Readers())
			r.flows(ring, h.Own(ipc.JoinRing(r.Ctx, l.receiver, l.in))(r.t), l.in)
		})
		r.unchanged = func() { require.Zero(r.t, ring.Readers()) }
		return func() error { return ring.AddReader(r.Ctx, l.sender) }
	},
	"ipc.JoinRing": func(r *rig) operation {
		l, ring := r.link(), r.ring()
		require.NoError(r.t, ring.AddReader(r.Ctx, l.sender))
		r.unchanged = func() {
			h.Eventually(r.t, "the ring has dropped the reader", func() bool { return ring.Readers() == 0 })
			require.NoError(r.t, ring.AddReader(r.Ctx, l.sender))
		}
		r.waits = true // a shadow that cannot be mapped is a warning
		var reader *ipc.RingReader
		r.then(func() { r.flows(ring, reader, l.in) })
		return func() (err error) {
			reader, err = ipc.JoinRing(r.Ctx, l.receiver, l.in)
			return r.made(reader, err)
		}
	},
	"ipc.Ring.Acquire": func(r *rig) operation {
		ring := r.ring()
		reader, s := r.reader(ring)
		r.publish(ring)
		frame := r.next(reader)
		r.touch(s, frame.Slot)
		require.NoError(r.t, frame.Release())
		r.then(func() { r.flows(ring, reader, s) })
		return func() error { return h.Err(ring.Acquire(r.Ctx)) }
	},
	"ipc.Ring.TryAcquire on a wrapped stream": func(r *rig) operation {
		return get(h.Own(ipc.NewRing(r.wrapped(), r.pool(), oneSlot))(r.t).TryAcquire)
	},
	"ipc.Ring.Publish to two readers": func(r *rig) operation {
		ring := r.ring()
		first, firstStream := r.reader(ring)
		second, secondStream := r.reader(ring)
		slot, other := r.acquire(ring), r.Stream()
		require.NoError(r.t, errors.Join(other.WaitStream(r.S), r.fill(other, slot)))
		r.then(func() {
			r.Check(firstStream, r.next(first).Slot, seed, 0)
			r.Check(secondStream, r.next(second).Slot, seed, 0)
		})
		return func() error { return ring.Publish(size, nil) }
	},
	"ipc.RingReader.Next": func(r *rig) operation {
		ring := r.ring()
		reader, s := r.reader(ring)
		r.hold(r.S)
		r.publish(ring)
		var frame ipc.Frame
		r.then(func() { r.Check(s, frame.Slot, seed, 0) })
		return func() (err error) {
			frame, err = reader.Next(r.Ctx)
			return err
		}
	},
	"ipc.RingReader.NextWhole on a wrapped stream": func(r *rig) operation {
		l, ring := r.link(), r.ring()
		require.NoError(r.t, ring.AddReader(r.Ctx, l.sender))
		reader := h.Own(ipc.JoinRing(r.Ctx, l.receiver, r.wrapped()))(r.t)
		r.publish(ring)
		return func() error { return h.Err(reader.NextWhole(r.Ctx)) }
	},
	"ipc.Ring.DropReader": func(r *rig) operation {
		l, ring := r.link(), r.ring()
		require.NoError(r.t, ring.AddReader(r.Ctx, l.sender))
		r.publish(ring)
		r.hold(r.S)
		r.then(func() { r.publish(ring) })
		return func() error { return ring.DropReader(l.sender) }
	},
	"ipc.Frame.Release": func(r *rig) operation {
		ring := r.ring()
		reader, s := r.reader(ring)
		r.publish(ring)
		r.Sync()
		frame, other := r.next(reader), r.Stream()
		require.NoError(r.t, errors.Join(other.WaitStream(s), frame.Slot.Use(other)))
		r.then(func() { r.flows(ring, reader, s) })
		return frame.Release
	},
	"ipc.RingReader.Close with a frame": func(r *rig) operation {
		ring := r.ring()
		reader, _ := r.reader(ring)
		r.publish(ring)
		r.Sync()
		r.next(reader)
		r.waits = true
		r.then(func() { r.publish(ring); r.publish(ring) }) // nobody holds the writer up
		return func() error { defer r.unmapped(); return reader.Close() }
	},
	"ipc.Ring.Close": func(r *rig) operation {
		ring := r.ring()
		r.publish(ring)
		return ring.Close
	},
}
