package conn_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// released makes a puppet of this suite as the last release built it. `make check-release` builds that.
func released(t *testing.T) h.Option {
	path := os.Getenv("CUGO_TEST_RELEASE")
	if path == "" {
		t.Skip("needs a peer built from the release, which CUGO_TEST_RELEASE names")
	}
	return h.Program(path)
}

type stepper interface{ do(...string) }

func TestExchangesWithTheRelease(t *testing.T) {
	peer := released(t)
	begin(t)
	for name, exchange := range map[string]func(from, to stepper){
		"messages": func(from, to stepper) {
			from.do("lend", "sync")
			to.do("receive", "check", "close")
			from.do("wait returned", "free", "hold", "send", "send")
			to.do("receive", "receive")
			from.do("open")
			to.do("check", "close")
		},
		"goodbye with open messages": func(from, to stepper) {
			from.do("hold", "send", "goodbye")
			to.do("receive")
			from.do("open")
			to.do("check", "close")
		},
		"ring": func(from, to stepper) {
			from.do("ring")
			to.do("join")
			for range 3 {
				from.do("hold", "publish", "publish")
				to.do("next", "release", "next", "release")
				from.do("open")
				to.do("check")
			}
		},
		"ring with a slow reader": func(from, to stepper) {
			from.do("ring", "publish", "publish")
			to.do("join", "hold", "next", "release", "next", "release")
			from.do("publish", "publish") // into the slots that the reader has yet to check
			time.Sleep(moment)
			to.do("open", "next", "release", "next", "release", "check")
		},
	} {
		t.Run(name+" to it", func(t *testing.T) { me, p := meet(t, h.New(t), peer); exchange(me, p) })
		t.Run(name+" from it", func(t *testing.T) { me, p := meet(t, h.New(t), peer); exchange(p, me) })
	}
}

func TestTheReleaseReceivesFromAnArena(t *testing.T) {
	peer := released(t)
	e := begin(t)
	me, p := meet(t, e, peer)
	arena := newArena(t, e, memory.ArenaOptions{})
	me.resources = []memory.Resource{arena, arena, arena}
	for range 3 {
		me.do("hold", "send")
		p.do("receive")
		me.do("open")
		p.do("check", "close")
	}
	awaitStats(t, me.c, ipc.Stats{Exported: 1})
	require.NoError(t, arena.Trim(0))
	awaitReserved(t, arena, 0)
}

func TestLossOfTheRelease(t *testing.T) {
	peer := released(t)
	e := begin(t)
	me, p := meet(t, e, peer)
	me.do("send")
	p.do("receive", "hold", "send", "ring", "publish")
	me.do("receive", "join", "next")
	p.kill()
	isLost(t, e.S.Sync(e.Ctx))
	isLost(t, me.frame.Err())
	isLost(t, me.messages[0].Err())
	awaitUsed(t, e, me.pool, 0)
}
