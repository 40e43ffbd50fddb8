package share

import (
	"context"
	"errors"
	"runtime/pprof"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// openEvent excuses the files that a real driver keeps from the first event that it opens.
func openEvent(t *testing.T, e *h.Env, d ipc.EventDescriptor) *ipc.Event {
	t.Helper()
	event := h.Own(d.Import())(t)
	if h.OnGPU() {
		e.Rebase()
	}
	return event
}

var orderedReceiver = h.NewRole("ordered receiver", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	c := attach(t, parent)
	pool, names := receivePooled(t, e, c)
	b := h.Own(pool.Import(names[0]))(t)
	var d ipc.EventDescriptor
	parent.Recv(&d)
	ready := openEvent(t, e, d)
	require.Equal(t, d, ready.Descriptor())
	require.False(t, h.Must(ready.Finished())(t))

	require.NoError(t, ready.WaitOn(e.S))
	wrong := e.Verify(e.S, b, 2, 0)
	e.Add(e.S, b, 7)
	done := h.Own(ipc.RecordEvent(e.S))(t)

	// Work that does not wait for the sender has the time to run, and to find the old pattern.
	short, cancel := context.WithTimeout(e.Ctx, 100*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, done.Sync(short), context.DeadlineExceeded)
	require.NoError(t, c.SendMessage(e.Ctx, nil, ipc.Outgoing{Events: []*ipc.Event{done}}))

	require.NoError(t, done.Sync(e.Ctx))
	require.Zero(t, wrong(), "words that were read before the sender wrote them")
	require.True(t, h.Must(ready.Finished())(t))
	closeAll(t, done, ready, b) // the connection keeps the sent event
	e.Sync()
	parent.Send("closed")
})

func TestEventOrdersTheReceiverAfterTheSender(t *testing.T) {
	e := begin(t)
	pool := e.Pool(shareable)
	b := filled(e, pool, h.MiB, 1)
	child, c := spawn(t, orderedReceiver)
	sendPooled(t, e, c, pool, b)
	open := e.Hold(e.S)
	e.Fill(e.S, b, 2)
	ready := h.Own(ipc.RecordEvent(e.S))(t)
	child.Send(ready.Descriptor())

	m := receive(t, e, c) // the receiver has queued its work
	if h.OnGPU() {
		e.Rebase()
	}
	back := e.Stream()
	require.NoError(t, m.Events[0].WaitOn(back))
	wrong := e.Verify(back, b, 2, 7)
	require.False(t, h.Must(ready.Finished())(t))
	open()
	require.NoError(t, back.Sync(e.Ctx))
	require.Zero(t, wrong())
	child.Expect("closed")
	require.True(t, h.Must(m.Events[0].Finished())(t))
}

func TestEventInItsOwnProcess(t *testing.T) {
	e := begin(t)
	b := filled(e, e.Pool(shareable), h.KiB, 1)
	open := e.Hold(e.S)
	e.Fill(e.S, b, 2)
	event := h.Own(ipc.RecordEvent(e.S))(t)
	require.NotEqual(t, event.Descriptor(), h.Own(ipc.RecordEvent(e.S))(t).Descriptor())

	var stored []byte
	require.Empty(t, calls(func() { stored = h.Must(event.Descriptor().MarshalBinary())(t) }))
	var d ipc.EventDescriptor
	require.Empty(t, calls(func() { refused(t, d.UnmarshalBinary(stored[:len(stored)-1]), core.ErrInvalid, "cut short") }))
	require.NoError(t, d.UnmarshalBinary(stored))
	alias := h.Own(ipc.EventDescriptor{Device: d.Device, Handle: d.Handle}.Import())(t)
	require.NotZero(t, alias.Handle())

	closeAll(t, event, event)
	require.Zero(t, event.Handle())
	refused(t, event.WaitOn(e.S), core.ErrClosed)
	refused(t, event.Sync(e.Ctx), core.ErrClosed)
	refused(t, h.Err(event.Finished()), core.ErrClosed)

	s := e.Stream()
	require.NoError(t, alias.WaitOn(s))
	wrong := e.Verify(s, b, 2, 0)
	closeAll(t, alias)
	require.False(t, h.Must(s.Finished())(t))
	open()
	require.NoError(t, s.Sync(e.Ctx))
	require.Zero(t, wrong())
}

func TestBadEventDescriptors(t *testing.T) {
	e := begin(t)
	err := h.Err(ipc.EventDescriptor{Device: e.Dev.UUID(), Handle: garbage()}.Import())
	require.ErrorContains(t, err, "damaged or stale")
	unknown := core.UUID{1, 2, 3}
	refused(t, h.Err(ipc.EventDescriptor{Device: unknown, Handle: garbage()}.Import()), core.ErrNoDevice, unknown.String())
}

var eventExporter = h.NewRole("event exporter", func(t *testing.T, parent *h.Parent) {
	e := h.New(t)
	e.Hold(e.S)
	closed, kept := h.Own(ipc.RecordEvent(e.S))(t), h.Own(ipc.RecordEvent(e.S))(t)
	parent.Send([]ipc.EventDescriptor{closed.Descriptor(), kept.Descriptor()})
	parent.Expect("opened")
	closeAll(t, closed)
	parent.Send("closed")
	parent.Expect("nothing: it is killed")
})

func TestWaitForAnAbandonedEventEndsWithItsContext(t *testing.T) {
	e := begin(t)
	child := eventExporter.Start(t)
	var names []ipc.EventDescriptor
	child.Recv(&names)
	closed, kept := openEvent(t, e, names[0]), openEvent(t, e, names[1])
	wait := func(event *ipc.Event) error {
		ctx, cancel := context.WithTimeout(e.Ctx, 50*time.Millisecond)
		defer cancel()
		return event.Sync(ctx)
	}
	child.Send("opened")
	child.Expect("closed")
	if err := wait(closed); err != nil { // the driver does not say whether a destroyed event is done
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
	if !h.OnGPU() {
		e.Sync() // for the last query of the cancelled wait
		require.NotEmpty(t, sim.TakeViolations(), "the simulator reports that use")
	}
	child.Kill()

	const waiters = 200
	threads := pprof.Lookup("threadcreate").Count()
	h.Together(t, waiters, func(int) error {
		if err := wait(kept); !errors.Is(err, context.DeadlineExceeded) {
			return errors.Join(errors.New("the wait did not end with its context"), err)
		}
		return nil
	})
	require.Less(t, pprof.Lookup("threadcreate").Count()-threads, waiters/2, "new threads")
}

var privateShm = h.NewRole("private shm", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	c := attach(t, parent)
	d := receive(t, e, c).Descriptors[0].(ipc.EventDescriptor)
	refused(t, h.Err(d.Import()), bindings.ErrMapFailed, "/dev/shm", "Conn.Send")
	refused(t, h.Err(c.Recv(e.Ctx, e.S)), bindings.ErrMapFailed, "/dev/shm")

	wrong := e.Verify(e.S, receive(t, e, c).Buffer, 2, 0)
	parent.Send("queued")
	e.Sync()
	require.Zero(t, wrong())
})

func TestEventsNeedSharedShmAndCountersDoNot(t *testing.T) {
	e := begin(t)
	child, c := spawn(t, privateShm, otherMachine(func(cfg *sim.Config) { cfg.Without |= sim.SharedShm }))
	b := filled(e, e.Pool(shareable), h.MiB, 1)
	open := e.Hold(e.S)
	e.Fill(e.S, b, 2)
	event := h.Own(ipc.RecordEvent(e.S))(t)
	sendBare(t, e, c, event.Descriptor())
	require.NoError(t, c.SendMessage(e.Ctx, nil, ipc.Outgoing{Events: []*ipc.Event{event}}))
	require.NoError(t, c.Send(e.Ctx, e.S, b, nil))
	child.Expect("queued")
	open()
}
