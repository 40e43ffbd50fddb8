package conn_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// A driver keeps some device memory after first use. That is paid once, and a leak is paid in every round.
func TestRepeatsTakeNoMoreMemory(t *testing.T) {
	for name, round := range map[string]func(*testing.T, *h.Env){
		"streams": func(t *testing.T, e *h.Env) {
			var streams []*core.Stream
			for range 240 {
				streams = append(streams, h.Must(e.Dev.NewStream())(t))
				require.NoError(t, e.K.Empty.Launch(streams[len(streams)-1], core.Linear(1)))
			}
			for _, s := range streams {
				require.NoError(t, s.Close())
			}
		},
		"connections and pools": func(t *testing.T, e *h.Env) {
			for range 20 {
				a, b := loop(t)
				pool := sharedPool(e)
				open := e.Hold(e.S)
				give(t, e, a, e.S, pool, 1)
				open()
				consume(t, e, b, 1)
				require.NoError(t, errors.Join(pool.Close(), a.Shutdown(e.Ctx), b.Shutdown(e.Ctx)))
				e.Sync()
			}
		},
		"killed receivers": func(t *testing.T, e *h.Env) {
			p := crew(t, 1)[0]
			me := p.face(t, e)
			for range 33 {
				me.do("send")
			}
			p.do("receive", "check")
			p.kill()
			me.survive()
			require.NoError(t, me.pool.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := begin(t)
			var taken []int
			for i := range 4 {
				before := e.FreeMemory()
				round(t, e)
				e.Sync()
				if taken = append(taken, (before-e.FreeMemory())/h.MiB); i == 0 {
					e.Rebase()
				}
			}
			t.Logf("MiB taken by each round: %v", taken)
		})
	}
}
