package model

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/internal/testing/kernels"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// request is a message's meta: what its buffer holds, and what the receiver is to add to it.
type request struct {
	What  string
	Want  []int64
	Add   uint32
	Stall int // chooses how long the receiver's stream is busy first
}

// verdict is what receivers saw.
type verdict struct {
	Conns, Messages int
	Failures        []string
}

type receivers struct {
	serving sync.WaitGroup
	mu      sync.Mutex
	seen    verdict
}

// serve obeys the requests on c, in the background, until the sender closes it.
func (r *receivers) serve(ctx context.Context, e *h.Env, c *ipc.Conn) {
	r.serving.Go(func() {
		messages, err := receive(ctx, e, c)
		err = errors.Join(err, c.Shutdown(ctx))
		r.mu.Lock()
		defer r.mu.Unlock()
		r.seen.Conns++
		if r.seen.Messages += messages; err != nil {
			r.seen.Failures = append(r.seen.Failures, err.Error())
		}
	})
}

func (r *receivers) wait() verdict {
	r.serving.Wait()
	return r.seen
}

func receive(ctx context.Context, e *h.Env, c *ipc.Conn) (messages int, err error) {
	j, err := newJournal(ctx, e)
	if err != nil {
		return 0, err
	}
	for ; err == nil; messages++ {
		var m *ipc.Message
		if m, err = c.Recv(ctx, j.s); errors.Is(err, ipc.ErrPeerClosed) {
			return messages, j.Close()
		} else if err == nil {
			err = errors.Join(obey(e, j, m), m.Close())
		}
	}
	return messages, errors.Join(err, j.Close())
}

func obey(e *h.Env, j *journal, m *ipc.Message) error {
	var r request
	if err := json.Unmarshal(m.Meta, &r); err != nil {
		return err
	}
	err := errors.Join(stall(e.K, j.s, r.Stall), j.note(r.What, m.Buffer, r.Want))
	if n := len(r.Want); r.Add != 0 {
		err = errors.Join(err, e.K.AddWords.Launch(j.s, kernels.Over(n), m.Buffer, uint64(n), r.Add))
	}
	return err
}

// peer is the other process. It receives on every connection of every program.
type peer struct {
	*h.Child
	path string
}

var receiving = h.NewRole("receiver", func(t *testing.T, parent *h.Parent) {
	e := h.New(t)
	dir := h.Must(os.MkdirTemp("", "model"))(t) // short enough for a socket's path
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "receiver")
	listener := h.Own(ipc.Listen(path, ipc.ListenOptions{}))(t)
	parent.Send(path)
	accepted := make(chan *receivers)
	ctx, cancel := context.WithCancel(context.Background())
	var accepting sync.WaitGroup
	defer accepting.Wait()
	defer cancel()
	accepting.Go(func() {
		for {
			c, err := listener.Accept(ctx)
			if err != nil {
				return // at the end; the parent finds out if it was earlier
			}
			r := new(receivers)
			r.serve(ctx, e, c)
			go func() { accepted <- r }()
		}
	})
	for first := true; ; first = false {
		var conns int
		if parent.Recv(&conns); conns == 0 {
			return
		}
		var all verdict
		for range conns {
			seen := (<-accepted).wait()
			all = verdict{all.Conns + seen.Conns, all.Messages + seen.Messages, append(all.Failures, seen.Failures...)}
		}
		// The parent is about to count the machine's free memory.
		require.NoError(t, e.Dev.Sync(ctx))
		if e.FreeMemory(); first && h.OnGPU() {
			e.Rebase() // the driver keeps what it opened for the first import of each kind
		}
		parent.Send(all)
	}
})

func startPeer(t *testing.T) *peer {
	p := &peer{Child: receiving.Start(t)}
	p.Recv(&p.path)
	t.Cleanup(func() { p.Send(0) })
	return p
}

// verdict waits for the receivers of that many connections.
func (p *peer) verdict(conns int) (v verdict) {
	p.Send(conns)
	p.Recv(&v)
	return v
}
