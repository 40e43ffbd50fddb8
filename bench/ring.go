package main

import (
	"time"

	"github.com/cugo/cugo/bench/internal/plainc"
	"github.com/cugo/cugo/core/ipc"
)

const slotSize = 4 * kib

// ringRow has the writer's kernel put a word that depends on the frame's number in each slot, and the
// reader's kernel count the words that are wrong. A sample ends when both streams are idle.
func ringRow(slots int) func(*trial) {
	return func(t *trial) {
		conn, pool := t.partner.conn, t.pool(true)
		ring := own(t, must(ipc.NewRing(t.s, pool, ipc.RingOptions{Slots: slots, SlotSize: slotSize})))
		slotsOfC := own(t, must(pool.Alloc(t.s, slots*slotSize)))
		t.beside(request{Role: "reader", N: slots}, func() {
			check(conn.Send(t.ctx, t.s, slotsOfC, nil))
			check(ring.AddReader(t.ctx, conn))
		})
		timed := func(who string, write func(n int)) side {
			return side{who: who, run: func(n int) time.Duration {
				var start time.Time
				t.beside(request{Step: who, N: n}, func() {
					start = time.Now()
					write(n)
					t.sync()
				})
				return time.Since(start)
			}}
		}
		var number uint32
		t.compare(11, t.scaled(min(128*slots, 2048), 2*slots), timed(cugo, func(n int) {
			for range n {
				check(t.kernels.FillPattern.Launch(t.s, oneThread, must(ring.Acquire(t.ctx)), uint64(1), number))
				check(ring.Publish(4, nil))
				number++
			}
		}), timed(plainC, func(n int) {
			t.framesInC(plainc.Ring{Kernel: t.kernels.FillPattern.Handle(), Memory: slotsOfC.Ptr(), Slots: slots}, n)
		}))
		t.ask(request{Step: "check"})
		t.ask(request{})
	}
}

func (t *trial) framesInC(r plainc.Ring, n int) {
	r.Stride, r.Page, r.First = slotSize, t.partner.sharedPage(t.c), t.partner.frames
	check(t.c.Frames(r, n))
	t.partner.frames += n
}

func readerRole(t *trial, start request) steps {
	slotsOfC, wrong := t.receive().Buffer, t.counter()
	reader := own(t, must(ipc.JoinRing(t.ctx, t.partner.conn, t.s)))
	return steps{
		cugo: func(r request) {
			for range r.N {
				frame := must(reader.Next(t.ctx))
				check(t.kernels.CountMismatches.Launch(t.s, oneThread, frame.Slot, uint64(1), uint32(frame.Number), uint32(0), wrong))
				check(frame.Release())
			}
			t.sync()
		},
		plainC: func(r request) {
			t.framesInC(plainc.Ring{Kernel: t.kernels.CountMismatches.Handle(), Memory: slotsOfC.Ptr(), Slots: start.N, Wrong: wrong.Ptr()}, r.N)
			t.sync()
		},
		"check": func(request) { expect("the count of wrong frames", t.firstWord(t.s, wrong), 0) },
	}
}
