package main

import (
	"errors"
	"time"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
)

// sendDescriptors sends bare descriptors to the other process.
func (t *trial) sendDescriptors(descriptors ...ipc.Descriptor) {
	check(t.partner.conn.SendMessage(t.ctx, nil, ipc.Outgoing{Descriptors: descriptors}))
}

// receive returns a message that lasts as long as the trial.
func (t *trial) receive() *ipc.Message { return own(t, must(t.partner.conn.Recv(t.ctx, t.s))) }

// startReceiver starts receiverRole, and returns the pool that C sends from.
func (t *trial) startReceiver() *memory.Pool {
	pool := t.pool(true)
	t.beside(request{Role: "receiver"}, func() { t.sendDescriptors(own(t, must(ipc.ExportPool(pool)))) })
	return pool
}

// awaitFreed waits until the receiver has unmapped all that was sent and closed, and it has been freed.
func (t *trial) awaitFreed() {
	for t.partner.conn.Stats().Exported > 0 {
		check(errors.Join(t.ctx.Err(), t.partner.conn.Err()))
	}
	check(t.dev.Sync(t.ctx))
}

// lend takes a new buffer to the receiver and back. It fills it with mark, unless that is zero.
func (t *trial) lend(from memory.Resource, size int, mark uint32) {
	b := must(from.Alloc(t.s, size))
	if mark != 0 {
		check(memory.Fill(t.s, b, mark))
	}
	check(t.partner.conn.Send(t.ctx, t.s, b, nil))
	check(t.partner.conn.WaitReturned(t.ctx, b))
	check(b.Close())
}

func sendRow(size int, cached bool) func(*trial) {
	return func(t *trial) {
		pool, poolOfC := t.pool(true), t.startReceiver()
		from := memory.Resource(pool)
		if cached {
			from = own(t, must(memory.NewCache(pool, 2*gib)))
		}
		var mark uint32 // if not zero, it is written to the buffer, and the receiver looks for it
		sides := []side{{who: cugo, run: func(n int) (took time.Duration) {
			t.beside(request{Step: cugo, N: n, Mark: mark}, func() {
				start := time.Now()
				for range n {
					t.lend(from, size, mark)
				}
				if !cached {
					t.awaitFreed() // the frees trail behind, and count too
				}
				took = time.Since(start)
			})
			return took
		}}, {who: plainC, run: func(n int) (took time.Duration) {
			t.beside(request{Step: plainC, N: n, Mark: mark}, func() { took = must(t.c.Send(poolOfC.Handle(), size, t.partner.socket, mark, n)) })
			return took
		}}}
		if !cached {
			sides = append(sides, side{who: exportOnly, run: func(n int) time.Duration {
				start := time.Now()
				for range n {
					b := must(pool.Alloc(t.s, size))
					must(ipc.ExportBuffer(b))
					check(b.Close())
				}
				return time.Since(start)
			}})
		}
		t.compare(15, t.scaled(100, 3), sides...)
		for _, s := range sides {
			mark += 0x01020304
			s.run(1)
		}
		if cache, ok := from.(*memory.Cache); ok {
			check(cache.Trim(0))
		}
		t.awaitFreed()
		t.ask(request{})
		t.expectUnused(pool)
		t.comparePeers(9, peerWork{Work: "send", Size: size, N: t.scaled(30, 3)}, cudaCore, pyTorch)
	}
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }

func receiverRole(t *trial, _ request) steps {
	conn, m := t.partner.conn, t.receive()
	poolOfC := must(t.c.ImportPool(m.Descriptors[0].(*ipc.PoolDescriptor).FD()))
	check(m.Close())
	own(t, closerFunc(func() error { return t.c.DestroyPool(poolOfC) }))
	return steps{
		cugo: func(r request) {
			for range r.N {
				m := must(conn.Recv(t.ctx, t.s))
				if r.Mark != 0 {
					expect("the received word", t.firstWord(t.s, m.Buffer), r.Mark)
				}
				check(m.Close())
			}
		},
		plainC: func(r request) { check(t.c.Receive(poolOfC, t.partner.socket, r.Mark, r.N)) },
		"hold": func(r request) {
			held := make([]*ipc.Message, r.N)
			for i := range held {
				held[i] = must(conn.Recv(t.ctx, t.s))
			}
			expect("the count of held messages", conn.Stats().Held, r.N)
			for _, m := range held {
				check(m.Close())
			}
		},
	}
}

const (
	virtualSize = 4 * mib
	virtualMark = uint32(0x5ca1ab1e)
)

func virtualRole(t *trial, _ request) steps {
	b := own(t, must(must(memory.NewVirtual(t.dev, memory.VirtualOptions{})).Alloc(t.s, virtualSize)))
	check(memory.Fill(t.s, b, virtualMark))
	t.sync()
	t.sendDescriptors(own(t, must(ipc.ExportFD(b))))
	return nil
}

func importRow(t *trial) {
	t.ask(request{Role: "virtual"})
	descriptor := t.receive().Descriptors[0].(*ipc.FDDescriptor)
	fd := descriptor.FDs()[0]
	t.compare(31, t.scaled(40, 3), side{who: cugo, run: func(n int) time.Duration {
		start := time.Now()
		for range n {
			check(must(descriptor.Import(ipc.ImportOptions{})).Close())
		}
		check(t.dev.Sync(t.ctx)) // an unmap that was put off counts too
		return time.Since(start)
	}}, side{who: plainC, run: func(n int) time.Duration { return must(t.c.Map(t.dev.Ordinal(), fd, virtualSize, nil, n)) }})
	var word uint32
	must(t.c.Map(t.dev.Ordinal(), fd, virtualSize, &word, 1))
	expect("the word that C mapped", word, virtualMark)
	expect("the word that cugo mapped", t.firstWord(t.s, own(t, must(descriptor.Import(ipc.ImportOptions{})))), virtualMark)
	t.ask(request{})
}
