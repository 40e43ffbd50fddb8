package conn_test

import (
	"errors"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/wire"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// tap passes frames on between a socket and a new one, and lists them.
type tap struct {
	offers map[offer]bool // under mu
	mu     sync.Mutex
	frames []string
	cutAt  string // from this frame on, nothing from the far end arrives
	cut    bool
}

// newTap takes over far, and returns the end that stands for it.
func newTap(t *testing.T, far *os.File, cutAt string) (*tap, *os.File) {
	near, end := h.SocketPair(t, unix.SOCK_STREAM)
	p := &tap{cutAt: cutAt, offers: map[offer]bool{}}
	var sockets [2]*wire.Socket
	for i, file := range []*os.File{far, near} {
		sockets[i] = h.Must(wire.NewSocket(h.Unix(t, file), func(f wire.Frame) error {
			if !p.note(f, i == 0) {
				for _, fd := range f.FDs {
					_ = unix.Close(fd)
				}
				return nil
			}
			sockets[1-i].Queue(f)
			if flushed := sockets[1-i].Flush(); flushed != nil {
				<-flushed
			}
			return nil
		}))(t)
	}
	var running sync.WaitGroup
	for i := range sockets {
		running.Go(func() {
			_ = sockets[i].Run() // however it ends, so does the other
			sockets[1-i].Close()
		})
	}
	t.Cleanup(func() { sockets[0].Close(); sockets[1].Close(); running.Wait() })
	return p, end
}

type offer struct {
	id      uint64
	fromFar bool
}

func (p *tap) note(f wire.Frame, fromFar bool) (pass bool) {
	name := f.Type.String()
	payload, _ := wire.Decode(f) // its receiver judges it
	if define, ok := payload.(*wire.Define); ok {
		name = map[bool]string{true: "DEFINE of a pool", false: "DEFINE of a region"}[define.Descriptor.Kind == wire.KindPool]
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// The frames that offer a shadow have names of their own. Ids count from 1 in each direction.
	switch frame := payload.(type) {
	case *wire.Define:
		if string(frame.Descriptor.Device[:]) == "cugo counters v1" {
			p.offers[offer{frame.ID, fromFar}], name = true, "offer"
		}
	case wire.Recall:
		name = map[bool]string{true: "offer's end", false: name}[p.offers[offer{frame.ID, fromFar}]]
	case wire.Dropped:
		name = map[bool]string{true: "offer's answer", false: name}[p.offers[offer{frame.ID, !fromFar}]]
	}
	p.frames = append(p.frames, name)
	p.cut = p.cut || fromFar && name == p.cutAt
	return !p.cut || !fromFar
}

func (p *tap) list() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.frames)
}

func (p *tap) count(name string) int {
	return len(slices.DeleteFunc(p.list(), func(other string) bool { return other != name }))
}

func meetTapped(t *testing.T, e *h.Env, p *puppet, cutAt string) (*actor, *tap) {
	var line *tap
	line, p.socket = newTap(t, p.socket, cutAt)
	return p.face(t, e), line
}

func TestHandlesCrossOnce(t *testing.T) {
	e := begin(t)
	p := crew(t, 1)[0]
	me, line := meetTapped(t, e, p, "")
	pool := h.Own(memory.NewPool(e.Dev, memory.PoolOptions{Shareable: true, MaxSize: 2 * big, Keep: memory.KeepAll}))(t)
	cache := h.Own(memory.NewCache(pool, h.MiB))(t)
	for seed := range uint32(20) {
		give(t, e, me.c, e.S, []memory.Resource{pool, cache}[seed/10], seed)
		p.do("receive one", "check", "close")
		h.Eventually(t, "the lease has ended", func() bool { return me.c.Stats().Lent == 0 })
		e.Sync()
	}
	require.Equal(t, 1, line.count("DEFINE of a pool"))
	require.Equal(t, 10+1, line.count("DEFINE of a region"), "a cached buffer stays mapped")

	// The peer's import of the pool would keep its memory.
	before := e.FreeMemory()
	whole := e.Alloc(pool, big/2)
	part := h.Own(whole.View(0, size))(t)
	e.Fill(e.S, part, 1)
	require.NoError(t, me.c.Send(e.Ctx, e.S, part, label(1)))
	p.do("receive one", "check", "close")
	require.Greater(t, before-e.FreeMemory(), big/4)
	require.NoError(t, errors.Join(part.Close(), whole.Close(), cache.Close(), pool.Close()))
	h.Eventually(t, "the pool's memory is back", func() bool { e.Sync(); return before-e.FreeMemory() < big/8 })
	require.NoError(t, me.c.Err())
}

func TestRingSendsNoSocketMessage(t *testing.T) {
	e := begin(t)
	ours, theirs := h.SocketPair(t, unix.SOCK_STREAM)
	line, ours := newTap(t, ours, "")
	writer, reader := newActor(t, e), newActor(t, e)
	writer.c, reader.c = settled(t, h.Must(ipc.FileConn(ours))(t)), settled(t, h.Must(ipc.FileConn(theirs))(t))
	writer.do("ring")
	reader.do("join")
	h.Eventually(t, "both have greeted", func() bool { return line.count("HELLO") == 2 && line.count("offer's answer") == line.count("offer") })
	before := line.list()
	require.Contains(t, before, "MESSAGE")
	for range 200 {
		writer.do("publish")
		reader.do("next", "release", "check")
	}
	require.Equal(t, before, line.list())
}

// The peer dies having sent everything before one frame of an exchange in both directions.
func TestPeerIsKilledBeforeEachFrame(t *testing.T) {
	begin(t)
	names := []string{"offer", "offer's end", "PAGE", "DEFINE of a pool", "DEFINE of a region", "MESSAGE", "DONE", "RECALL", "DROPPED"}
	for i, p := range crew(t, len(names)) {
		t.Run(names[i], func(t *testing.T) {
			me, line := meetTapped(t, h.New(t), p, names[i])
			me.do("send")
			p.do("hold", "send", "open", "receive", "check", "close")
			if i > slices.Index(names, "MESSAGE") {
				me.do("receive", "check", "close")
			}
			h.Eventually(t, "the frame was sent", func() bool {
				line.mu.Lock()
				defer line.mu.Unlock()
				return line.cut
			})
			p.kill()
			me.survive()
		})
	}
}
