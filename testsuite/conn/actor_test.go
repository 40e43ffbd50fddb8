package conn_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// slots is the depth of an actor's ring.
const slots = 2

// actor is one end of a connection, which takes named steps. A test is one, and directs a child that is
// another, so that the child can be stopped exactly between two steps.
type actor struct {
	t *testing.T
	e *h.Env
	c *ipc.Conn

	pool      *memory.Pool
	resources []memory.Resource // one of each kind that is everywhere
	seed      uint32
	gates     []func() // oldest first
	kept      []*memory.Buffer
	messages  []*ipc.Message
	wrong     []func() int
	ring      *ipc.Ring
	reader    *ipc.RingReader
	frame     ipc.Frame
}

func newActor(t *testing.T, e *h.Env) *actor {
	a := &actor{t: t, e: e, pool: sharedPool(e), seed: uint32(os.Getpid()) << 10}
	a.resources = []memory.Resource{a.pool, kinds["fd"](t, e), memory.Plain()}
	return a
}

var steps = map[string]func(*actor){
	"hold":     func(a *actor) { a.gates = append(a.gates, a.e.Hold(a.e.S)) },
	"open":     func(a *actor) { a.gates[0](); a.gates = a.gates[1:] },
	"sync":     func(a *actor) { a.e.Sync() },
	"goodbye":  func(a *actor) { a.ok(a.c.Close()) },
	"shutdown": func(a *actor) { a.ok(a.c.Shutdown(a.e.Ctx)) },
	"fault": func(a *actor) {
		a.e.ExpectFault()
		a.ok(a.e.K.Fault.Launch(a.e.S, core.Linear(1)))
	},
	"notice": func(a *actor) { require.ErrorIs(a.t, a.e.S.Sync(a.e.Ctx), core.ErrContextLost) },

	// A message for each resource.
	"send": func(a *actor) { a.do("lend", "free") },
	"lend": func(a *actor) {
		for _, r := range a.resources {
			a.seed++
			b := filled(a.t, a.e, a.e.S, r, a.seed)
			a.kept = append(a.kept, b)
			a.ok(a.c.Send(a.e.Ctx, a.e.S, b, label(a.seed)))
		}
	},
	"free": func(a *actor) {
		for _, b := range a.kept {
			a.ok(b.Close())
		}
		a.kept = nil
	},
	"wait returned": func(a *actor) {
		for _, b := range a.kept {
			a.ok(a.c.WaitReturned(a.e.Ctx, b))
		}
	},
	"send event": func(a *actor) {
		event := h.Must(ipc.RecordEvent(a.e.S))(a.t)
		a.ok(errors.Join(a.c.SendMessage(a.e.Ctx, nil, ipc.Outgoing{Events: []*ipc.Event{event}}), event.Close()))
	},
	"receive": func(a *actor) {
		for range a.resources {
			a.do("receive one")
		}
	},
	"receive one": func(a *actor) {
		m := take(a.t, a.e, a.c)
		a.messages, a.wrong = append(a.messages, m), append(a.wrong, a.e.Verify(a.e.S, m.Buffer, seedOf(m.Meta), 0))
	},
	"close": func(a *actor) {
		for _, m := range a.messages {
			a.ok(m.Close())
		}
	},
	// What has been received so far was right.
	"check": func(a *actor) {
		a.ok(a.e.S.Sync(a.e.Ctx))
		require.NotEmpty(a.t, a.wrong)
		for i, wrong := range a.wrong {
			require.Zero(a.t, wrong(), "wrong words in buffer %d", i)
		}
		a.wrong = nil
	},

	// For several seconds, kernels go on writing to the first message.
	"scribble": func(a *actor) {
		for range 400 {
			a.ok(a.e.K.Spin.Launch(a.e.S, core.Linear(1), uint64(10*time.Millisecond)))
			a.e.Add(a.e.S, a.messages[0].Buffer, 1)
		}
	},

	"ring": func(a *actor) {
		a.ring = h.Own(ipc.NewRing(a.e.S, a.pool, ipc.RingOptions{Slots: slots, SlotSize: size}))(a.t)
		a.ok(a.ring.AddReader(a.e.Ctx, a.c))
	},
	"acquire":    func(a *actor) { a.ok(h.Err(a.ring.Acquire(a.e.Ctx))) },
	"publish":    func(a *actor) { a.seed++; publish(a.t, a.e, a.e.S, a.ring, a.seed) },
	"close ring": func(a *actor) { a.ok(a.ring.Close()) },
	"join":       func(a *actor) { a.reader = h.Own(ipc.JoinRing(a.e.Ctx, a.c, a.e.S))(a.t) },
	"next": func(a *actor) {
		a.frame = h.Must(a.reader.Next(a.e.Ctx))(a.t)
		a.wrong = append(a.wrong, a.e.Verify(a.e.S, a.frame.Slot, seedOf(a.frame.Meta), 0))
	},
	"release": func(a *actor) { a.ok(a.frame.Release()) },
	"leave":   func(a *actor) { a.ok(a.reader.Close()) },
}

// step finds one by name. It is set late, since steps refer to each other.
var step func(name string) func(*actor)

func init() { step = func(name string) func(*actor) { return steps[name] } }

func (a *actor) do(names ...string) {
	a.t.Helper()
	for _, name := range names {
		require.NotNil(a.t, step(name), "there is no step %q", name)
		step(name)(a)
	}
}

func (a *actor) ok(err error) {
	a.t.Helper()
	require.NoError(a.t, err)
}

func (a *actor) recv(ctx context.Context) error { return h.Err(a.c.Recv(ctx, a.e.S)) }

func (a *actor) next(ctx context.Context) error { return h.Err(a.reader.Next(ctx)) }

// isLost requires the error of a crash, which is not that of a clean close.
func isLost(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, ipc.ErrPeerLost)
	require.NotErrorIs(t, err, ipc.ErrPeerClosed)
}

// isClosed requires the error of a clean close.
func isClosed(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, ipc.ErrPeerClosed)
	require.NotErrorIs(t, err, ipc.ErrPeerLost)
}

var puppetRole = h.NewRole("puppet", func(t *testing.T, parent *h.Parent) {
	a := newActor(t, beginRole(t))
	for {
		parent.Send("ready")
		var name string
		switch parent.Recv(&name); name {
		case "connect":
			a.c = settled(t, h.Must(ipc.FileConn(parent.Files[0]))(t))
		case "fork":
			parent.Send(h.Fork(t, h.Timeout))
		case "exit":
			return
		default:
			a.do(name)
		}
	}
})

// puppet is a child that is an actor.
type puppet struct {
	*h.Child
	socket  *os.File // this process's end
	over    bool
	exiting bool
	report  *reporter
}

// reporter is the test that started a child, except that failures go to the subtest that now directs it.
type reporter struct {
	testing.TB
	director testing.TB
}

func (r *reporter) Errorf(format string, args ...any) { r.director.Errorf(format, args...) }

func (r *reporter) FailNow() { r.director.FailNow() }

// hire starts a role, and does not wait for it.
func hire(t *testing.T, role h.Role, opts ...h.Option) *puppet {
	ours, theirs := h.SocketPair(t, unix.SOCK_STREAM)
	report := &reporter{t, t}
	return &puppet{Child: role.Start(report, append(opts, h.Files(theirs))...), socket: ours, report: report}
}

// crew starts puppets side by side, because on hardware each takes about a second.
func crew(t *testing.T, n int, opts ...h.Option) []*puppet {
	all := make([]*puppet, n)
	for i := range all {
		all[i] = hire(t, puppetRole, opts...)
	}
	for _, p := range all {
		p.Expect("ready")
		t.Cleanup(func() {
			if !p.over { // its subtest was not run
				p.kill()
			}
		})
	}
	return all
}

func (p *puppet) do(names ...string) {
	for _, name := range names {
		p.Send(name)
		p.Expect("ready")
	}
}

func (p *puppet) kill() {
	p.over = true
	p.Kill()
}

// dial makes this process's end. A puppet that is still there when the test ends must exit in good order.
func (p *puppet) dial(t *testing.T) *ipc.Conn {
	c := h.Must(ipc.FileConn(p.socket))(t)
	p.report.director = t
	t.Cleanup(func() {
		defer func() { p.report.director = p.report.TB }()
		if p.over = true; t.Failed() {
			p.kill()
		} else if p.exiting {
			p.Wait()
		}
	})
	settled(t, c)
	t.Cleanup(func() {
		if p.exiting = !p.over && !t.Failed(); p.exiting {
			p.Send("exit")
		}
	})
	return c
}

// face returns an actor that is connected to p.
func (p *puppet) face(t *testing.T, e *h.Env) *actor {
	me := newActor(t, e)
	me.c = p.dial(t)
	p.do("connect")
	return me
}

func meet(t *testing.T, e *h.Env, opts ...h.Option) (*actor, *puppet) {
	p := crew(t, 1, opts...)[0]
	return p.face(t, e), p
}

// scene is a subtest with a puppet of its own.
type scene struct {
	name string
	play func(t *testing.T, me *actor, p *puppet)
}

// stage plays each scene, and checks the baseline after it.
func stage(t *testing.T, scenes ...scene) {
	begin(t)
	for i, p := range crew(t, len(scenes)) {
		t.Run(scenes[i].name, func(t *testing.T) { scenes[i].play(t, p.face(t, h.New(t)), p) })
	}
}
