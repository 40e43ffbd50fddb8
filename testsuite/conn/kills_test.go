package conn_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// runner plays one side at random, until its peer is lost. The victim and the survivor both run this code.
type runner struct {
	*actor
	random     *rand.Rand
	whole, cut int // transfers that were checked, and that were reported as not whole
}

var sides = map[string]func(*runner) error{
	"sender": (*runner).sender, "receiver": (*runner).receiver, "writer": (*runner).writer, "reader": (*runner).follower,
}

// dawdle keeps the stream busy, so that a kill often finds work unfinished.
func (r *runner) dawdle() {
	if r.random.IntN(2) == 0 {
		r.ok(r.e.K.Spin.Launch(r.e.S, core.Linear(1), r.random.Uint64N(400_000)))
	}
}

// sender closes most buffers at once. It keeps some, to see that the receiver's addition has been made.
func (r *runner) sender() error {
	e := r.e
	cache := h.Must(memory.NewCache(r.pool, h.MiB))(r.t)
	arena := h.Must(memory.NewArena(e.Dev, memory.ArenaOptions{}))(r.t)
	defer func() { r.ok(errors.Join(cache.Close(), arena.Close())) }()
	from := append([]memory.Resource{arena, arena, arena, r.pool, r.pool, cache, cache}, r.resources...)
	r.ok(r.c.SetLimits(ipc.Limits{Leases: 1 + r.random.IntN(8)}))
	for {
		b, seed := h.Must(memory.Make[uint32](e.S, from[r.random.IntN(len(from))], 1+r.random.IntN(size/4)))(r.t), r.random.Uint32()
		r.dawdle()
		e.Fill(e.S, b, seed)
		err := r.c.Send(e.Ctx, e.S, b, label(seed))
		if err == nil && r.random.IntN(6) == 0 {
			if err = r.c.WaitReturned(e.Ctx, b); err == nil {
				e.Check(e.S, b, seed, 1)
				r.whole++
			} else {
				r.cut++
			}
		}
		if r.ok(b.Close()); err != nil {
			return err
		}
	}
}

// transfer is a message or a frame whose check is queued.
type transfer struct {
	wait  func(context.Context) error
	wrong func() int
}

// audit waits for the stream. What is called whole must be right, and the wait must fail if any is not.
func (r *runner) audit(batch []transfer) {
	synced := r.e.S.Sync(r.e.Ctx)
	if synced != nil {
		isLost(r.t, synced)
	}
	for _, transfer := range batch {
		if err := transfer.wait(r.e.Ctx); err != nil {
			isLost(r.t, err)
			isLost(r.t, synced)
			r.cut++
			continue
		}
		require.Zero(r.t, transfer.wrong(), "wrong words in a transfer that was passed as whole")
		r.whole++
	}
}

// audited calls next until it fails, with an audit now and then.
func (r *runner) audited(next func() (transfer, error)) error {
	var batch []transfer
	for {
		transfer, err := next()
		if err == nil {
			batch = append(batch, transfer)
		}
		if err != nil || r.random.IntN(8) == 0 {
			r.audit(batch)
			batch = nil
		}
		if err != nil {
			return err
		}
	}
}

func (r *runner) receiver() error {
	return r.audited(func() (transfer, error) {
		m, err := r.c.Recv(r.e.Ctx, r.e.S)
		if err != nil {
			return transfer{}, err
		}
		r.dawdle()
		wrong := r.e.Verify(r.e.S, m.Buffer, seedOf(m.Meta), 0)
		r.e.Add(r.e.S, m.Buffer, 1)
		return transfer{m.Wait, wrong}, m.Close()
	})
}

// writer has a second reader in this process, which must get every frame whatever happens to the first.
func (r *runner) writer() error {
	e := r.e
	arena := h.Must(memory.NewArena(e.Dev, memory.ArenaOptions{}))(r.t)
	from := append([]memory.Resource{arena}, r.resources...)
	ring := h.Must(ipc.NewRing(e.S, from[r.random.IntN(len(from))], ipc.RingOptions{Slots: 1 + r.random.IntN(8), SlotSize: size}))(r.t)
	r.ok(arena.Close())
	a, b := loop(r.t)
	s := h.Must(e.Dev.NewStream())(r.t)
	r.ok(ring.AddReader(e.Ctx, a))
	witness := h.Must(ipc.JoinRing(e.Ctx, b, s))(r.t)
	defer func() {
		r.ok(errors.Join(witness.Close(), ring.Close(), s.Close(), a.Shutdown(e.Ctx), b.Shutdown(e.Ctx)))
	}()
	if err := ring.AddReader(e.Ctx, r.c); err != nil {
		return err
	}
	var wrong []func() int
	for after := 0; after < 10; {
		seed := r.random.Uint32()
		r.dawdle()
		publish(r.t, e, e.S, ring, seed)
		frame := h.Must(witness.Next(e.Ctx))(r.t)
		wrong = append(wrong, e.Verify(s, frame.Slot, seed, 0))
		if r.ok(frame.Release()); ring.Readers() == 1 {
			after++
		}
		if after == 10 || r.random.IntN(16) == 0 {
			r.ok(s.Sync(e.Ctx))
			for _, wrong := range wrong {
				require.Zero(r.t, wrong(), "wrong words in a frame")
			}
			r.whole, wrong = r.whole+len(wrong), nil
		}
	}
	return r.c.Err()
}

func (r *runner) follower() error {
	reader, err := ipc.JoinRing(r.e.Ctx, r.c, r.e.S)
	if err != nil {
		return err
	}
	defer func() { r.ok(reader.Close()) }()
	return r.audited(func() (transfer, error) {
		frame, err := reader.Next(r.e.Ctx)
		if err != nil {
			return transfer{}, err
		}
		r.dawdle()
		return transfer{frame.Wait, r.e.Verify(r.e.S, frame.Slot, seedOf(frame.Meta), 0)}, frame.Release()
	})
}

type orders struct {
	Side string
	Seed uint64
}

var victim = h.NewRole("victim", func(t *testing.T, parent *h.Parent) {
	a := newActor(t, beginRole(t))
	parent.Send("ready")
	var o orders
	parent.Recv(&o)
	a.c = h.Must(ipc.FileConn(parent.Files[0]))(t)
	t.Fatal(sides[o.Side](&runner{actor: a, random: rand.New(rand.NewPCG(o.Seed, 0))}))
})

func number(t *testing.T, variable string, otherwise uint64) uint64 {
	if text := os.Getenv(variable); text != "" {
		return h.Must(strconv.ParseUint(text, 10, 64))(t)
	}
	return otherwise
}

// killAtRandom kills one of two sides, again and again. The seed fixes each side's choices and the moment.
func killAtRandom(t *testing.T, pair ...string) {
	e := begin(t)
	seed, kills := number(t, "CUGO_TEST_SEED", rand.Uint64()), int(number(t, "CUGO_TEST_KILLS", 8))
	t.Logf("CUGO_TEST_SEED=%d", seed)
	r := &runner{actor: newActor(t, e)}
	ahead, within := 1, 30*time.Millisecond
	if h.OnGPU() {
		ahead, within = 8, 100*time.Millisecond // a child takes a second to start, and first imports are slow
	}
	var waiting []*puppet
	var delays []time.Duration
	for round := range kills {
		for len(waiting) < min(ahead, kills-round) {
			waiting = append(waiting, hire(t, victim))
		}
		r.random = rand.New(rand.NewPCG(seed, uint64(round)))
		delays = append(delays, r.outlive(waiting[0], pair[round%2], pair[1-round%2], within))
		waiting = waiting[1:]
	}
	if slices.Sort(delays); kills > 0 {
		t.Logf("%d kills; %d transfers checked and %d reported as not whole; the survivor had failed and drained after %v (median), at most %v",
			kills, r.whole, r.cut, delays[kills/2], delays[kills-1])
	}
}

// outlive plays a side until p is killed, and returns how long after that it had ended and its stream had drained.
func (r *runner) outlive(p *puppet, ours, theirs string, within time.Duration) time.Duration {
	t, e := r.t, r.e
	ctx, cancel := context.WithTimeoutCause(context.Background(), h.Timeout, fmt.Errorf("the %s hangs", ours))
	defer cancel()
	e.Ctx = ctx
	p.Expect("ready")
	files := len(h.FDs(t))
	r.c = h.Must(ipc.FileConn(p.socket))(t)
	p.Send(orders{theirs, r.random.Uint64()})
	killed := make(chan time.Time, 1)
	timer := time.AfterFunc(time.Duration(r.random.Float64()*r.random.Float64()*float64(2*within)), func() {
		killed <- time.Now()
		_ = syscall.Kill(p.PID(), syscall.SIGKILL) // a child that has failed is found below
	})
	defer timer.Stop()
	isLost(t, sides[ours](r))
	r.ok(e.S.Sync(ctx))
	ended := time.Now()
	p.Kill()
	require.NotErrorIs(t, r.c.Shutdown(ctx), context.DeadlineExceeded)
	r.recover()
	if !h.OnGPU() { // a real driver may open files of its own; the end of the test counts them all
		h.Eventually(t, "the connection's files are closed", func() bool { return len(h.FDs(t)) < files })
	}
	return ended.Sub(<-killed)
}

func TestRandomKillsOfAConn(t *testing.T) { killAtRandom(t, "sender", "receiver") }

func TestRandomKillsOfARing(t *testing.T) { killAtRandom(t, "writer", "reader") }
