package conn_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// surviveImporter is survive for a peer that faulted with imports. It can neither use nor free them, and the
// simulator counts them until it exits.
func (a *actor) surviveImporter() {
	a.t.Helper()
	a.survive()
	if !h.OnGPU() {
		for _, violation := range sim.TakeViolations() {
			require.Equal(a.t, sim.FreedWhileImported, violation.Kind, violation)
		}
	}
}

// In each scene the faulted process stays alive. It makes no call after "open", unless it takes "notice".
func TestKernelFault(t *testing.T) {
	stage(t,
		scene{"in a sender that makes no further call", func(t *testing.T, me *actor, p *puppet) {
			p.do("hold", "fault", "send")
			me.do("receive")
			recv := timed(t, "Recv failed", func() error { return me.recv(me.e.Ctx) })
			faulted := time.Now()
			p.do("open")
			err := recv(faulted)
			isLost(t, err)
			require.ErrorContains(t, err, "lost its context")
			me.notWhole()
			me.survive()
		}},
		scene{"in an idle peer that notices", func(_ *testing.T, me *actor, p *puppet) {
			p.do("lend")
			me.do("receive", "check")
			p.do("sync", "hold", "fault", "open", "notice")
			me.survive()
		}},
		scene{"in a receiver that has closed its messages", func(_ *testing.T, me *actor, p *puppet) {
			me.do("lend")
			p.do("receive", "hold", "fault", "close", "open")
			me.lostLeases()
			me.surviveImporter()
		}},
		scene{"in a receiver that holds its messages", func(_ *testing.T, me *actor, p *puppet) {
			me.do("lend")
			p.do("receive", "hold", "fault", "open")
			me.lostLeases()
			me.surviveImporter()
		}},
		scene{"in a receiver whose CPU can still reach the memory", func(t *testing.T, me *actor, p *puppet) {
			me.resources = []memory.Resource{pinnedPool(t, me.e)}
			me.do("lend")
			p.do("receive one", "hold", "fault", "open")
			isLost(t, me.recv(me.e.Ctx))
			blocks(t, func(ctx context.Context) error { return me.c.WaitReturned(ctx, me.kept[0]) })
			p.kill()
			me.lostLeases()
			me.survive()
		}},
		scene{"in a ring's writer that has published", func(_ *testing.T, me *actor, p *puppet) {
			p.do("ring", "sync", "hold", "fault", "publish")
			me.do("join", "next")
			p.do("open")
			me.frameNotWhole()
			me.survive()
		}},
		scene{"in a ring's writer that holds a slot", func(t *testing.T, me *actor, p *puppet) {
			p.do("ring", "sync", "acquire", "hold", "fault")
			me.do("join")
			p.do("open")
			isLost(t, me.next(me.e.Ctx))
			me.survive()
		}},
		scene{"in a ring's reader that has released", func(_ *testing.T, me *actor, p *puppet) {
			me.do("ring", "publish", "publish")
			p.do("join", "next", "hold", "fault", "release")
			me.do("publish")
			p.do("open")
			me.goesOn()
			me.surviveImporter()
		}},
		scene{"in a ring's reader that holds a frame", func(_ *testing.T, me *actor, p *puppet) {
			me.do("ring", "publish", "publish")
			p.do("join", "next", "hold", "fault", "open")
			me.goesOn()
			me.surviveImporter()
		}},
	)
}

// stall is longer than any timer after which a connection acts by itself.
const stall = 700 * time.Millisecond

func TestStalledPeer(t *testing.T) {
	stage(t,
		scene{"keeps its leases and its slots", func(t *testing.T, me *actor, p *puppet) {
			e := me.e
			require.NoError(t, me.c.SetLimits(ipc.Limits{Leases: 4}))
			me.do("lend", "ring", "publish", "publish")
			p.do("receive", "join")
			p.Stop()
			time.Sleep(stall)
			blocks(t, func(ctx context.Context) error { return me.c.Send(ctx, e.S, me.kept[0], nil) })
			blocks(t, func(ctx context.Context) error { return me.c.WaitReturned(ctx, me.kept[0]) })
			blocks(t, me.recv)
			blocks(t, me.acquire)
			require.NoError(t, me.c.Err())
			require.Equal(t, 4, me.c.Stats().Lent)
			p.Continue()
			p.do("next", "release", "check", "close")
			me.do("wait returned", "publish")
			p.do("next", "release", "next", "release", "check")
		}},
		scene{"that reads nothing costs Send only its deadline", func(t *testing.T, me *actor, p *puppet) {
			p.Stop()
			sent := 0
			blocks(t, func(ctx context.Context) (err error) {
				for ; err == nil; sent++ {
					err = me.c.SendMessage(ctx, nil, ipc.Outgoing{Meta: make([]byte, h.MiB)})
				}
				return err
			})
			require.Equal(t, sent-1, me.c.Stats().Lent)
			p.Continue()
			p.do("send")
			me.do("receive", "check")
		}},
		scene{"cannot hold a stream again with late writes after Abort", func(_ *testing.T, me *actor, p *puppet) {
			p.do("hold", "send", "hold", "send")
			me.do("hold", "receive", "receive")
			me.ok(me.c.Abort())
			p.do("open") // its GPU lowers the counter that Abort has raised
			time.Sleep(moment)
			me.do("open")
			me.notWhole()
			p.do("open")
		}},
		scene{"is left by Abort", func(t *testing.T, me *actor, p *puppet) {
			me.do("lend", "sync")
			p.do("receive", "check", "hold", "send")
			me.do("receive")
			p.Stop()
			require.NoError(t, me.c.Abort())
			me.notWhole()
			blocks(t, func(ctx context.Context) error { return me.c.WaitReturned(ctx, me.kept[0]) })
			p.Continue()
			p.do("open", "close")
			me.do("wait returned")
			for _, m := range me.messages {
				isLost(t, m.Err())
			}
		}},
	)
}
