package soak

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// place tells a process where the sockets are, and which is its own.
type place struct {
	Dir   string
	Index int
}

// path is the socket of the process that is ahead places further round the circle.
func (p place) path(ahead int) string {
	return filepath.Join(p.Dir, fmt.Sprint((p.Index+ahead)%processes))
}

// tally counts buffers by their source, and frames and connections.
type tally map[string]int

func (t tally) add(more tally) {
	for kind, n := range more {
		t[kind] += n
	}
}

type report struct{ Sent, Checked tally }

// node is one of the processes. It serves whoever connects. It keeps a connection and a ring to the
// next process for the whole run, and makes short-lived ones to all the others in turn.
type node struct {
	place
	t    *testing.T
	e    *h.Env
	ctx  context.Context // ends at the first failure
	fail func(error)

	sources []source
	pools   []*memory.Pool
	cache   *memory.Cache
	virtual *memory.Virtual

	listener *ipc.Listener
	serving  sync.WaitGroup
	guests   atomic.Int32 // connections that are being served
	lasting  *ipc.Conn
	talker   *worker
	writer   *writer
	visits   int

	mu sync.Mutex
	report
}

var member = h.NewRole("member", func(t *testing.T, parent *h.Parent) {
	n := &node{t: t, e: h.New(t), report: report{tally{}, tally{}}}
	n.ctx, n.fail = context.WithCancelCause(context.Background())
	defer n.fail(nil)
	n.e.AllowDriverFiles(driverFiles)
	parent.Recv(&n.place)
	n.openSources()
	for {
		var o order
		parent.Recv(&o)
		answer := n.obey(o)
		require.NoError(t, context.Cause(n.ctx))
		if parent.Send(o.Step); answer != nil {
			parent.Send(answer)
		}
		if o.Step == "report" {
			return
		}
	}
})

func (n *node) obey(o order) (answer any) {
	t := n.t
	switch o.Step {
	case "listen":
		n.listener = h.Must(ipc.Listen(n.path(0), ipc.ListenOptions{}))(t)
		n.spawn(&n.serving, n.accept)
	case "connect":
		n.lasting = h.Must(n.dial(1))(t)
		n.talker = h.Must(n.newWorker())(t)
		n.writer = h.Must(n.newWriter(n.lasting, n.virtual))(t)
	case "work":
		n.work(time.Now().Add(o.For))
	case "rest":
		require.NoError(t, errors.Join(n.talker.check(), n.writer.check()))
		n.until("only the ring is lent", func() bool { return n.lasting.Stats().Lent == 1 })
		n.until("only the lasting connection is left", func() bool { return n.guests.Load() == 1 })
		n.until("only the ring is mapped", func() bool {
			require.NoError(t, errors.Join(n.e.Dev.Sync(n.ctx), n.cache.Trim(0)))
			return n.lasting.Stats().Exported == 1
		})
	case "trim":
		require.NoError(t, n.e.Dev.Sync(n.ctx))
		for _, pool := range n.pools {
			require.NoError(t, pool.Trim(0))
		}
	case "sample":
		return takeSample(t, n.e)
	case "disconnect":
		require.NoError(t, errors.Join(n.writer.Close(), n.talker.Close(), n.lasting.Shutdown(n.ctx)))
	case "stop":
		require.NoError(t, n.listener.Close())
		n.serving.Wait()
	case "rebase":
		n.e.Rebase()
	case "report":
		return n.report
	}
	return nil
}

func (n *node) until(what string, holds func() bool) {
	h.Eventually(n.t, what, func() bool { return n.ctx.Err() != nil || holds() })
}

func (n *node) spawn(group *sync.WaitGroup, task func() error) {
	group.Go(func() {
		if err := task(); err != nil {
			n.fail(err)
		}
	})
}

func (n *node) count(t tally, kind string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	t[kind]++
}

func (n *node) dial(ahead int) (*ipc.Conn, error) {
	n.count(n.Sent, "connection")
	return ipc.Dial(n.ctx, n.path(ahead))
}

func (n *node) accept() error {
	for {
		c, err := n.listener.Accept(n.ctx)
		if errors.Is(err, core.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		n.count(n.Checked, "connection")
		n.guests.Add(1)
		n.spawn(&n.serving, func() error {
			defer n.guests.Add(-1)
			return n.serve(c)
		})
	}
}

// work runs each kind of traffic side by side, at least once.
func (n *node) work(end time.Time) {
	hung := time.AfterFunc(time.Until(end)+h.Timeout/2, func() { n.fail(errors.New("the traffic has stopped moving")) })
	defer hung.Stop()
	var tasks sync.WaitGroup
	for _, round := range []func() error{
		func() error { return n.talker.talk(n.lasting) },
		func() error { return n.writer.publish(2 * ringSlots) },
		n.visit,
	} {
		n.spawn(&tasks, func() error {
			for {
				if err := round(); err != nil || time.Now().After(end) {
					return err
				}
			}
		})
	}
	tasks.Wait()
}

// visit is the whole life of a connection, and of a ring on it.
func (n *node) visit() error {
	n.visits++
	c, err := n.dial(1 + n.visits%(processes-1))
	if err != nil {
		return err
	}
	w, err := n.newWorker()
	if err != nil {
		return err
	}
	if err := errors.Join(w.talk(c), w.Close()); err != nil {
		return err
	}
	ring, err := n.newWriter(c, n.sources[n.visits%len(n.sources)].from)
	if err != nil {
		return err
	}
	if err := errors.Join(ring.publish(3*ringSlots), ring.Close()); err != nil {
		return err
	}
	if n.visits%2 == 0 {
		return c.Close()
	}
	return c.Shutdown(n.ctx)
}
