package conn_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

var returner = peer("returner", func(t *testing.T, e *h.Env, c *ipc.Conn, _ *h.Parent) {
	for {
		m, err := c.Recv(context.Background(), e.S)
		if err != nil {
			isClosed(t, err)
			return
		}
		require.NoError(t, m.Close())
	}
})

// BenchmarkHandOver says which of the sender's calls the time of a transfer goes to.
func BenchmarkHandOver(b *testing.B) {
	for _, kind := range []string{"pool", "cache"} {
		b.Run(kind, func(b *testing.B) {
			e := h.New(b)
			c, _ := start(b, returner)
			from := memory.Resource(sharedPool(e))
			if kind == "cache" {
				from = h.Own(memory.NewCache(from, h.MiB))(b)
			}
			var buffer *memory.Buffer
			calls := []func() error{
				func() (err error) { buffer, err = from.Alloc(e.S, h.MiB); return err },
				func() error { return c.Send(e.Ctx, e.S, buffer, nil) },
				func() error { return c.WaitReturned(e.Ctx, buffer) },
				func() error { return buffer.Close() },
			}
			require.NoError(b, errors.Join(calls[0](), calls[1](), calls[2](), calls[3]()))
			var spent [4]time.Duration
			b.ReportAllocs()
			for b.Loop() {
				for i, call := range calls {
					start := time.Now()
					if err := call(); err != nil {
						b.Fatal(err)
					}
					spent[i] += time.Since(start)
				}
			}
			for i, name := range []string{"Alloc", "Send", "WaitReturned", "Close"} {
				b.ReportMetric(float64(spent[i])/float64(b.N), name+"-ns/op")
			}
		})
	}
}
