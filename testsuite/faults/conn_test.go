package faults

import (
	"errors"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// link is both ends of a connection in this process, so the driver calls of both are failed.
type link struct {
	*rig
	sender, receiver *ipc.Conn
	in               *core.Stream // the receiver's
}

func (r *rig) link() *link {
	sender, file, err := ipc.Pair()
	require.NoError(r.t, err)
	l := &link{r, sender, h.Must(ipc.FileConn(file))(r.t), r.Stream()}
	r.t.Cleanup(func() {
		r.open()
		assert.NoError(r.t, l.shutdown())
	})
	return l
}

func (l *link) shutdown() error {
	return errors.Join(l.receiver.Close(), l.sender.Shutdown(l.Ctx), l.receiver.Shutdown(l.Ctx))
}

// unfinished is a buffer that gets the pattern only once the operation has returned.
func (r *rig) unfinished(from memory.Resource) *memory.Buffer {
	b := r.Alloc(from, size)
	r.hold(r.S)
	require.NoError(r.t, r.fill(r.S, b))
	return b
}

func (l *link) send(b *memory.Buffer) { require.NoError(l.t, l.sender.Send(l.Ctx, l.S, b, nil)) }

func (l *link) recv() *ipc.Message { return h.Own(l.receiver.Recv(l.Ctx, l.in))(l.t) }

// lendAndReturn leaves b mapped in the receiver, with no lease on it.
func (l *link) lendAndReturn(b *memory.Buffer) {
	l.send(b)
	require.NoError(l.t, l.recv().Close())
	l.open()
	require.NoError(l.t, l.sender.WaitReturned(l.Ctx, b))
	l.Sync()
}

// received is madeWhole for a message.
func (r *rig) received(m *ipc.Message, err error) error {
	if err == nil {
		r.expect(m.Buffer)
	}
	return r.made(m, err)
}

var shareable = map[string]func(r *rig) memory.Resource{
	"pool":   func(r *rig) memory.Resource { return r.pool() },
	"arena":  func(r *rig) memory.Resource { return r.arena() },
	"pinned": func(r *rig) memory.Resource { return r.pinnedPool() },
	"fd":     func(r *rig) memory.Resource { return r.virtual(memory.ShareFD) },
	"fabric": func(r *rig) memory.Resource { return r.virtual(memory.ShareFabric) },
	"legacy": func(*rig) memory.Resource { return memory.Plain() },
}

func connScenarios() scenarios {
	all := scenarios{
		"ipc.Conn.SendMessage": func(r *rig) operation {
			l := r.link()
			m := ipc.Outgoing{
				Buffers:     []*memory.Buffer{r.filled(r.pool()), r.twoChunks(memory.ShareFD), r.filled(memory.Plain())},
				Events:      []*ipc.Event{h.Own(ipc.RecordEvent(r.S))(r.t)},
				Descriptors: []ipc.Descriptor{h.Own(ipc.ExportPool(r.pool()))(r.t)},
			}
			r.unchanged = func() { require.Zero(r.t, l.sender.Stats()) }
			r.then(func() { require.Len(r.t, l.recv().Buffers, len(m.Buffers)) })
			return func() error { return l.sender.SendMessage(r.Ctx, r.S, m) }
		},
		"ipc.Conn.Recv from another process": func(r *rig) operation {
			c := r.dial()
			return func() error { return r.received(c.Recv(r.Ctx, r.S)) }
		},
		"ipc.Conn.TrySend": func(r *rig) operation {
			l := r.link()
			b := r.unfinished(r.arena())
			r.shadows = true
			r.then(func() { r.expect(l.recv().Buffer) })
			return func() error { return h.Err(l.sender.TrySend(r.S, b, nil)) }
		},
		"ipc.Conn.GrantAccess and a Recv": func(r *rig) operation {
			l, s := r.link(), h.Own(r.Devs[1].NewStream())(r.t)
			b := r.filled(r.arena())
			l.lendAndReturn(b)
			return func() error {
				if err := errors.Join(l.receiver.GrantAccess(r.Devs[1]), l.sender.Send(r.Ctx, r.S, b, nil)); err != nil {
					return err
				}
				m, err := l.receiver.Recv(r.Ctx, l.in)
				if err == nil {
					r.then(func() { r.Check(s, m.Buffer, seed, 0) })
				}
				return r.made(m, err)
			}
		},
		"ipc.Conn.RecvWhole": func(r *rig) operation {
			l := r.link()
			b := r.unfinished(r.pool())
			l.send(b)
			l.send(b) // for the second try
			r.open()
			r.Sync()
			return func() error { return r.received(l.receiver.RecvWhole(r.Ctx, l.in)) }
		},
		"ipc.Message.Close from another process": func(r *rig) operation {
			c := r.dial()
			m := h.Own(c.Recv(r.Ctx, r.S))(r.t)
			r.waits = true
			return func() error { return errors.Join(m.Close(), c.Shutdown(r.Ctx)) }
		},
		"ipc.Conn.Close": ending((*ipc.Conn).Close),
		"ipc.Conn.Abort": ending((*ipc.Conn).Abort),
	}
	for name, resource := range shareable {
		all["ipc.Conn.Send "+name] = func(r *rig) operation {
			l := r.link()
			b := r.unfinished(resource(r))
			r.shadows = true
			r.then(func() {
				m := l.recv()
				r.Check(l.in, h.Own(m.Buffer.View(0, size))(r.t), seed, 0)
			})
			r.unchanged = func() { require.Zero(r.t, l.sender.Stats()) }
			return func() error { return l.sender.Send(r.Ctx, r.S, b, nil) }
		}
		if name == "legacy" || name == "fabric" {
			continue // one is opened only from another process, and the other just as fds are
		}
		all["ipc.Conn.Recv "+name] = func(r *rig) operation {
			l := r.link()
			b := r.unfinished(resource(r))
			l.send(b)
			l.send(b) // for the second try: a message that cannot be opened is refused
			require.NoError(r.t, b.Close())
			return func() error { return r.received(l.receiver.Recv(r.Ctx, l.in)) }
		}
		all["ipc.Conn.Shutdown "+name] = func(r *rig) operation {
			l := r.link()
			l.lendAndReturn(r.unfinished(resource(r)))
			return l.shutdown
		}
		all["memory.Buffer.Close mapped in a peer, "+name] = func(r *rig) operation {
			l := r.link()
			from := resource(r)
			b := r.unfinished(from)
			l.lendAndReturn(b)
			if arena, ok := from.(*memory.Arena); ok { // or else it keeps the chunk
				require.NoError(r.t, arena.Close())
			}
			return func() error {
				defer h.Eventually(r.t, "the peer has unmapped it", func() bool { return l.sender.Stats().Exported == 0 })
				return b.Close()
			}
		}
	}
	all["ipc.Message.Close busy"] = func(r *rig) operation {
		l := r.link()
		b := r.filled(r.pool())
		l.send(b)
		m := l.recv()
		r.touch(l.in, m.Buffer)
		r.then(func() { require.NoError(r.t, l.sender.WaitReturned(r.Ctx, b)) })
		return m.Close
	}
	return all
}

// ending covers a call that leaves the unmapping of the peer's memory to the background.
func ending(end func(*ipc.Conn) error) func(*rig) operation {
	return func(r *rig) operation {
		l := r.link()
		l.lendAndReturn(r.unfinished(r.virtual(memory.ShareFD)))
		return func() error { return errors.Join(end(l.receiver), l.shutdown()) }
	}
}

// dial connects to the lender, and waits for both of its messages.
func (r *rig) dial() *ipc.Conn {
	c := h.Must(ipc.Dial(r.Ctx, r.lender.Path))(r.t)
	r.t.Cleanup(func() { assert.NoError(r.t, c.Shutdown(r.Ctx)) })
	h.Eventually(r.t, "the messages have arrived", func() bool { return c.Stats().Held == 2 })
	return c
}
