package main

import (
	"bytes"
	"math/rand/v2"
	"time"

	"github.com/cugo/cugo/core/memory"
)

func copyRow(size int, upload bool) func(*trial) {
	return func(t *trial) {
		large := size > mib
		size := min(size, t.scaled(size, 8*mib))
		rounds, n := 61, t.scaled(min(100, 16*mib/size), 2)
		if large {
			rounds, n = 11, 1
		}
		buffer := own(t, must(t.pool(false).Alloc(t.s, size)))
		want, host := make([]byte, size), make([]byte, size)
		must(rand.NewChaCha8([32]byte{}).Read(want))
		copy(host, want)
		must(t.c.Copy(buffer.Ptr(), want, true, 1))
		sides := []side{{who: cugo, run: func(n int) time.Duration {
			start := time.Now()
			for range n {
				if upload {
					check(memory.Upload(t.ctx, t.s, buffer, host))
					t.sync() // a small upload returns before the bytes have arrived
				} else {
					check(memory.Download(t.ctx, t.s, host, buffer))
				}
			}
			return time.Since(start)
		}}, {who: plainC, run: func(n int) time.Duration { return must(t.c.Copy(buffer.Ptr(), host, upload, n)) }}}
		timed := sides
		if large {
			from, to := own(t, must(memory.Pinned().Alloc(t.s, size))), buffer
			if copy(must(memory.Slice[byte](from)), want); !upload {
				from, to = to, from
			}
			timed = append(timed, side{who: fromPinned, run: func(n int) time.Duration {
				start := time.Now()
				for range n {
					check(memory.Copy(t.s, to, from))
					t.sync()
				}
				return time.Since(start)
			}})
		}
		t.compare(rounds, n, timed...)

		for _, s := range sides {
			if upload {
				check(memory.Fill(t.s, buffer, uint8(0)))
				s.run(1)
				must(t.c.Copy(buffer.Ptr(), host, false, 1))
			} else {
				clear(host)
				s.run(1)
			}
			expect("whether "+s.who+" copied every byte", bytes.Equal(host, want), true)
		}
		if work := "download"; large {
			if upload {
				work = "upload"
			}
			t.comparePeers(5, peerWork{Work: work, Size: size, N: 1}, pyTorch)
		}
	}
}
