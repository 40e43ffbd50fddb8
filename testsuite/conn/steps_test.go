package conn_test

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// survive requires that the connection is lost, and that all comes back once the actor closes what it has.
func (a *actor) survive() {
	a.t.Helper()
	isLost(a.t, a.recv(a.e.Ctx))
	isLost(a.t, a.c.SendMessage(a.e.Ctx, nil, ipc.Outgoing{}))
	<-a.c.Done()
	isLost(a.t, a.c.Err())
	a.recover()
}

func (a *actor) recover() {
	a.t.Helper()
	a.do("close", "free")
	a.ok(errors.Join(a.ring.Close(), a.reader.Close()))
	awaitStats(a.t, a.c, ipc.Stats{})
	awaitUsed(a.t, a.e, a.pool, 0)
}

// notWhole requires that nothing passes the actor's messages as good, and that its stream then works.
func (a *actor) notWhole() {
	a.t.Helper()
	e := a.e
	isLost(a.t, e.S.Sync(e.Ctx))
	for _, m := range a.messages {
		isLost(a.t, m.Err())
		isLost(a.t, m.Wait(e.Ctx))
		isLost(a.t, memory.Download(e.Ctx, e.Stream(), make([]byte, size), m.Buffer))
	}
	own := filled(a.t, e, e.S, a.pool, 4)
	e.Check(e.S, own, 4, 0)
	a.ok(own.Close())
	if err := e.Dev.Sync(e.Ctx); err != nil { // the streams of the downloads
		isLost(a.t, err)
	}
}

// timed starts call, and logs how long after the given moment it returned.
func timed(t *testing.T, what string, call func() error) (wait func(since time.Time) error) {
	var end time.Time
	result := background(func() error {
		defer func() { end = time.Now() }()
		return call()
	})
	return func(since time.Time) error {
		t.Helper()
		err := result()
		t.Logf("%s after %v", what, end.Sub(since).Round(10*time.Microsecond))
		return err
	}
}

func TestSenderIsKilled(t *testing.T) {
	stage(t,
		scene{"after the greeting", func(_ *testing.T, me *actor, p *puppet) {
			p.kill()
			me.survive()
		}},
		scene{"with unfinished messages that have not been received", func(t *testing.T, me *actor, p *puppet) {
			p.do("hold", "send")
			p.kill()
			<-me.c.Done()
			me.survive()
		}},
		scene{"after the receiver has queued its wait", func(t *testing.T, me *actor, p *puppet) {
			p.do("hold", "send")
			me.do("receive")
			blocks(t, me.e.S.Sync)
			drained := make(chan struct{})
			require.NoError(t, me.e.S.Call(func() { close(drained) }))
			stream := timed(t, "the stream drained", func() error { <-drained; return nil })
			recv := timed(t, "Recv failed", func() error { return me.recv(me.e.Ctx) })
			killed := time.Now()
			p.kill()
			isLost(t, recv(killed))
			require.NoError(t, stream(killed))
			me.notWhole()
			me.survive()
		}},
		scene{"between finished and unfinished messages", func(t *testing.T, me *actor, p *puppet) {
			p.do("hold", "send")
			me.do("receive")
			p.do("open", "hold", "send")
			me.do("check")
			whole := me.messages
			me.messages = nil
			me.do("receive")
			p.kill()
			me.notWhole()
			for _, m := range whole {
				require.NoError(t, m.Wait(me.e.Ctx))
				me.e.Check(me.e.S, m.Buffer, seedOf(m.Meta), 0)
				require.NoError(t, m.Close())
			}
			me.survive()
		}},
		scene{"and its unfinished data is not passed on", func(t *testing.T, me *actor, p *puppet) {
			e := me.e
			onward, _ := loop(t)
			ring := newRing(t, e, sharedPool(e), 1)
			copied, other := h.Must(ring.Acquire(e.Ctx))(t), e.Stream()
			p.do("hold", "send")
			me.do("receive")
			require.NoError(t, errors.Join(memory.Copy(e.S, copied, me.messages[0].Buffer), other.WaitStream(e.S)))
			p.kill()
			<-me.c.Done()
			isLost(t, onward.Send(e.Ctx, e.S, copied, nil))
			isLost(t, ring.Publish(size, nil))
			isLost(t, memory.Download(e.Ctx, other, make([]byte, size), copied))
			require.NoError(t, onward.Err())
			me.notWhole()
			me.survive()
		}},
		scene{"before whole messages are imported", func(t *testing.T, me *actor, p *puppet) {
			p.do("send", "sync")
			p.kill()
			<-me.c.Done()
			for _, kind := range everywhere {
				m, err := me.c.Recv(me.e.Ctx, me.e.S)
				if t.Logf("%s: %v", kind, err); err != nil && kind != "fd" {
					isLost(t, err)
					continue
				}
				require.NoError(t, err)
				me.e.Check(me.e.S, m.Buffer, seedOf(m.Meta), 0)
				require.NoError(t, m.Close())
			}
			me.survive()
		}},
		scene{"with regions mapped and no lease", func(t *testing.T, me *actor, p *puppet) {
			p.do("lend")
			me.do("receive", "check", "close")
			p.do("wait returned")
			require.Equal(t, ipc.Stats{Imported: 3}, me.c.Stats())
			p.kill()
			me.survive()
		}},
		scene{"after its goodbye", func(t *testing.T, me *actor, p *puppet) {
			p.do("hold", "send", "send", "goodbye")
			me.do("receive")
			p.kill()
			me.notWhole()
			isLost(t, me.recv(me.e.Ctx))
			me.recover()
		}},
		scene{"while goroutines are in Close and in the driver", func(t *testing.T, me *actor, p *puppet) {
			e := me.e
			raw, own := h.Must(e.Driver().MemAlloc(size))(t), e.Alloc(memory.Plain(), size)
			p.do("hold", "send")
			me.do("receive")
			driver := e.Driver()
			free := timed(t, "cuMemFree returned", func() error { return driver.MemFree(raw) })
			time.Sleep(moment)
			closing := timed(t, "Shutdown returned", func() error {
				err := own.Close()
				for _, m := range me.messages {
					err = errors.Join(err, m.Close())
				}
				return errors.Join(err, me.c.Shutdown(e.Ctx))
			})
			time.Sleep(moment)
			killed := time.Now()
			p.kill()
			require.NoError(t, errors.Join(free(killed), closing(killed)))
			isLost(t, e.S.Sync(e.Ctx))
			isLost(t, me.messages[0].Err())
		}},
	)
}

// lostLeases requires that the kept buffers come back, and are reported as a lost peer's.
func (a *actor) lostLeases() {
	a.t.Helper()
	require.NotEmpty(a.t, a.kept)
	for _, b := range a.kept {
		isLost(a.t, a.c.WaitReturned(a.e.Ctx, b))
		a.e.Fill(a.e.S, b, 6)
		a.e.Check(a.e.S, b, 6, 0)
	}
}

func TestReceiverIsKilled(t *testing.T) {
	stage(t,
		scene{"before it receives 100 messages", func(t *testing.T, me *actor, p *puppet) {
			for i := range uint32(100) {
				give(t, me.e, me.c, me.e.S, me.resources[i%3], i)
			}
			p.kill()
			me.survive()
		}},
		scene{"after it has queued its wait", func(_ *testing.T, me *actor, p *puppet) {
			me.do("hold", "lend")
			p.do("receive")
			p.kill()
			me.do("open")
			me.lostLeases()
			me.survive()
		}},
		scene{"while Send blocks at the limit", func(t *testing.T, me *actor, p *puppet) {
			require.NoError(t, me.c.SetLimits(ipc.Limits{Leases: 3}))
			me.do("lend")
			p.do("receive", "check")
			send := timed(t, "Send failed", func() error { return me.c.Send(me.e.Ctx, me.e.S, me.kept[0], nil) })
			back := timed(t, "the lease came back", func() error { return me.c.WaitReturned(me.e.Ctx, me.kept[0]) })
			time.Sleep(moment)
			killed := time.Now()
			p.kill()
			isLost(t, send(killed))
			isLost(t, back(killed))
			me.survive()
		}},
		scene{"after its Close, before its work ends", func(t *testing.T, me *actor, p *puppet) {
			me.do("lend")
			p.do("hold", "receive", "close")
			p.kill()
			me.lostLeases()
			me.survive()
			isLost(t, me.c.Shutdown(me.e.Ctx))
		}},
		scene{"between a recall and its answer", func(t *testing.T, me *actor, p *puppet) {
			me.do("lend")
			p.do("receive", "check", "close")
			me.do("wait returned")
			p.Stop()
			me.do("free", "sync")
			require.Equal(t, ipc.Stats{Exported: 3, RecalledBytes: 2*size + 2*h.MiB}, me.c.Stats())
			p.kill()
			me.survive()
		}},
		scene{"after its goodbye", func(t *testing.T, me *actor, p *puppet) {
			me.do("lend")
			p.do("receive", "goodbye")
			p.kill()
			me.lostLeases()
			isLost(t, me.c.Shutdown(me.e.Ctx))
			me.recover()
		}},
	)
}

func TestPeerIsKilledBeforeItsGreeting(t *testing.T) {
	e := begin(t)
	p, me := crew(t, 1)[0], newActor(t, e)
	me.c = p.dial(t)
	me.do("lend")
	p.kill()
	me.lostLeases()
	me.survive()
}

// As when the peer has forked, its end of the socket stays open.
func TestPeerIsKilledWhileItsSocketLives(t *testing.T) {
	var copied net.Conn
	me, p := meet(t, begin(t), h.Command(func(cmd *exec.Cmd) {
		copied = h.Must(net.FileConn(cmd.ExtraFiles[len(cmd.ExtraFiles)-1]))(t)
	}))
	me.do("lend")
	p.do("hold", "send")
	me.do("receive")
	p.kill()
	me.notWhole()
	me.ok(copied.Close())
	me.lostLeases()
	me.survive()
}

// frameNotWhole is notWhole for the frame that the actor took last.
func (a *actor) frameNotWhole() {
	a.t.Helper()
	isLost(a.t, a.e.S.Sync(a.e.Ctx))
	isLost(a.t, a.frame.Err())
	isLost(a.t, a.frame.Wait(a.e.Ctx))
	isLost(a.t, memory.Download(a.e.Ctx, a.e.S, make([]byte, size), a.frame.Slot))
	a.do("release")
	isLost(a.t, a.next(a.e.Ctx))
}

func TestRingWriterIsKilled(t *testing.T) {
	stage(t,
		scene{"before the reader joins", func(t *testing.T, me *actor, p *puppet) {
			p.do("ring", "publish", "sync")
			p.kill()
			<-me.c.Done()
			var err error
			if me.reader, err = ipc.JoinRing(me.e.Ctx, me.c, me.e.S); err == nil { // it may not import any more
				me.do("next", "check", "release")
				err = me.next(me.e.Ctx)
			}
			isLost(t, err)
			me.survive()
		}},
		scene{"with a slot acquired, while the reader sleeps", func(t *testing.T, me *actor, p *puppet) {
			p.do("ring", "acquire")
			me.do("join")
			next := timed(t, "Next failed", func() error { return me.next(me.e.Ctx) })
			time.Sleep(moment)
			killed := time.Now()
			p.kill()
			isLost(t, next(killed))
			me.survive()
		}},
		scene{"with a whole and an unfinished frame not yet taken", func(t *testing.T, me *actor, p *puppet) {
			p.do("ring", "publish", "sync", "hold", "publish", "close ring")
			me.do("join")
			p.kill()
			<-me.c.Done()
			me.do("next", "check", "release")
			require.NoError(t, me.frame.Wait(me.e.Ctx))
			isLost(t, me.next(me.e.Ctx))
			me.survive()
		}},
		scene{"after the reader has queued its wait", func(t *testing.T, me *actor, p *puppet) {
			p.do("ring", "publish", "sync", "hold", "publish")
			me.do("join", "next", "check", "release")
			whole := me.frame
			me.do("next")
			blocks(t, me.e.S.Sync)
			p.kill()
			me.frameNotWhole()
			require.NoError(t, whole.Err())
			me.survive()
		}},
	)
}

// goesOn requires that the actor's ring runs without the reader that it had.
func (a *actor) goesOn() {
	a.t.Helper()
	for range 2 * slots {
		a.do("publish")
	}
	a.do("sync")
	require.Zero(a.t, a.ring.Readers())
}

func (a *actor) acquire(ctx context.Context) error { return h.Err(a.ring.Acquire(ctx)) }

func TestRingReaderIsKilled(t *testing.T) {
	stage(t,
		scene{"before it joins", func(t *testing.T, me *actor, p *puppet) {
			me.do("ring", "publish", "publish")
			blocks(t, me.acquire)
			p.kill()
			me.goesOn()
			me.survive()
		}},
		scene{"with a frame taken, while the writer sleeps", func(t *testing.T, me *actor, p *puppet) {
			me.do("ring", "publish", "publish")
			p.do("join", "next")
			acquire := timed(t, "Acquire returned", func() error { return me.acquire(me.e.Ctx) })
			time.Sleep(moment)
			killed := time.Now()
			p.kill()
			require.NoError(t, acquire(killed))
			me.goesOn()
			me.survive()
		}},
		scene{"after the writer has queued its wait", func(t *testing.T, me *actor, p *puppet) {
			me.do("ring", "publish", "publish")
			p.do("join", "hold", "next", "release")
			me.do("publish")
			blocks(t, me.e.S.Sync)
			p.kill()
			me.goesOn()
			me.survive()
		}},
	)
}
