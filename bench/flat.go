package main

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/bench/internal/report"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
)

// The contenders of the rows about growth.
const (
	fewLive      = "1,000 live"
	manyLive     = "10,000 live"
	withConns    = "100 connections"
	withoutConns = "none"
)

const smallSize = 512

// growth returns the two sides of work that has n things alive at its peak.
func (t *trial) growth(prefix string, run func(n int) time.Duration) []side {
	return []side{{prefix + fewLive, run, t.scaled(1000, 10)}, {prefix + manyLive, run, t.scaled(10000, 100)}}
}

func closeAll(buffers []*memory.Buffer) {
	for _, b := range buffers {
		check(b.Close())
	}
}

func flatBuffersRow(t *trial) {
	pool := t.pool(false)
	t.compare(11, 0, slices.Concat(t.growth("", func(n int) time.Duration {
		defer t.sync()
		held, start := make([]*memory.Buffer, n), time.Now()
		for i := range held {
			held[i] = must(pool.Alloc(t.s, smallSize))
		}
		closeAll(held)
		return time.Since(start)
	}), t.growth("C, ", func(n int) time.Duration {
		defer t.sync()
		return must(t.c.Allocate(pool.Handle(), smallSize, n, n))
	}))...)
	t.expectUnused(pool)
}

func flatLeasesRow(t *trial) {
	conn, pool := t.partner.conn, t.pool(true)
	t.startReceiver()
	check(conn.SetLimits(ipc.Limits{Leases: 1 << 14}))
	t.compare(5, 0, t.growth("", func(n int) (took time.Duration) {
		t.beside(request{Step: "hold", N: n}, func() {
			start := time.Now()
			for range n {
				b := must(pool.Alloc(t.s, smallSize))
				check(conn.Send(t.ctx, t.s, b, nil))
				check(b.Close())
			}
			t.awaitFreed()
			took = time.Since(start)
		})
		return took
	})...)
	t.ask(request{})
	t.expectUnused(pool)
}

const descriptorsInMessage = 100

// exporterRole sends a pool, and then buffers of it. The last one holds their count.
func exporterRole(t *trial, r request) steps {
	pool := t.pool(true)
	var descriptors []ipc.Descriptor
	for i := range r.N {
		b := own(t, must(pool.Alloc(t.s, smallSize)))
		if descriptors = append(descriptors, must(ipc.ExportBuffer(b))); i == r.N-1 {
			check(memory.Fill(t.s, b, uint32(r.N)))
		}
	}
	t.sync()
	t.sendDescriptors(own(t, must(ipc.ExportPool(pool))))
	for some := range slices.Chunk(descriptors, descriptorsInMessage) {
		t.sendDescriptors(some...)
	}
	return nil
}

func flatImportsRow(t *trial) {
	var (
		pool        *ipc.ImportedPool
		descriptors []ipc.Descriptor
	)
	count := t.scaled(10000, 100)
	t.beside(request{Role: "exporter", N: count}, func() {
		pool = own(t, must(t.receive().Descriptors[0].(*ipc.PoolDescriptor).Import()))
		for len(descriptors) < count {
			descriptors = append(descriptors, t.receive().Descriptors...)
		}
	})
	open := func(i int) *memory.Buffer { return must(pool.Import(descriptors[i].(ipc.BufferDescriptor))) }
	t.compare(11, 0, t.growth("", func(n int) time.Duration {
		held, start := make([]*memory.Buffer, n), time.Now()
		for i := range held {
			held[i] = open(i)
		}
		closeAll(held)
		check(t.dev.Sync(t.ctx))
		return time.Since(start)
	})...)
	last := open(count - 1)
	expect("the word in the last buffer", int(t.firstWord(t.s, last)), count)
	check(last.Close())
	check(t.dev.Sync(t.ctx))
	t.ask(request{})
}

// idleRow has both ends of each connection in this process. Each has carried a message, and has a
// goroutine waiting for the next.
func idleRow(t *trial) {
	window := time.Duration(t.scaled(150, 5)) * time.Millisecond
	idle := func(who string) report.Figure {
		time.Sleep(window)
		samples := make([]float64, 3)
		for i := range samples {
			start, before := time.Now(), cpuTime()
			time.Sleep(window)
			samples[i] = float64(cpuTime()-before) / time.Since(start).Seconds()
		}
		return report.Summarize(who, samples)
	}
	without := idle(withoutConns)
	var conns []*ipc.Conn
	for range 50 {
		a, file, err := ipc.Pair()
		check(err)
		conns = append(conns, own(t, a), own(t, must(ipc.FileConn(file))))
	}
	for i, c := range conns {
		check(c.SendMessage(t.ctx, nil, ipc.Outgoing{}))
		check(must(conns[i^1].Recv(t.ctx, t.s)).Close())
		go func() { _, _ = conns[i^1].Recv(t.ctx, t.s) }() // ends when the connection is closed
	}
	t.figures = append(t.figures, idle(withConns), without)
	for _, c := range conns {
		check(c.Err())
	}
}

func cpuTime() time.Duration {
	var now unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
	return time.Duration(now.Nano())
}
