package faults

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/collective"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// member is a rank of a communicator of this process's two devices. Its src has the pattern.
type member struct {
	*collective.Comm
	ctx      context.Context
	s        *core.Stream
	dst, src *memory.Buffer
}

func (r *rig) members() []*member {
	var all []*member
	for i, comm := range h.Must(collective.JoinAll(r.Ctx, r.Devs...))(r.t) {
		m := &member{Comm: comm, ctx: r.Ctx, s: h.Own(r.Devs[i].NewStream())(r.t)}
		pool := h.Must(memory.Default(r.Devs[i]))(r.t)
		m.dst, m.src = h.Own(pool.Alloc(m.s, size))(r.t), h.Own(pool.Alloc(m.s, size))(r.t)
		require.NoError(r.t, memory.Upload(r.Ctx, m.s, m.src, h.Pattern(seed, size)))
		all = append(all, m)
	}
	r.Sync()
	return all
}

// together has each member do its part, and shut down. One that fails aborts, so that the other does not wait for it.
func together(all []*member, part func(m *member) error) operation {
	return func() (err error) {
		outcomes := make(chan error)
		for _, m := range all {
			go func() {
				err := part(m)
				if err != nil {
					err = errors.Join(err, m.Abort())
				}
				if m.Comm != nil {
					err = errors.Join(err, m.Shutdown(m.ctx))
				}
				outcomes <- err
			}()
		}
		for range all {
			err = errors.Join(err, <-outcomes)
		}
		return err
	}
}

// delivering covers an operation that leaves the pattern in the buffer that it returns, if that is not nil.
func delivering(queue func(m *member) (*memory.Buffer, error)) func(*rig) operation {
	return func(r *rig) operation {
		return together(r.members(), func(m *member) error {
			result, err := queue(m)
			if err != nil || result == nil {
				return err
			}
			got := make([]byte, size)
			if err = memory.Download(m.ctx, m.s, got, result); err == nil {
				assert.NoError(r.t, h.Diff(h.Pattern(seed, size), got), "a wrong result passed as good")
			}
			return err
		})
	}
}

// half is the part of b that belongs to this rank.
func (m *member) half(b *memory.Buffer) (*memory.Buffer, error) {
	return b.View(m.Rank()*size/2, size/2)
}

// alone covers a way to join, for a communicator of one rank.
func alone(join func(r *rig, address string) (*collective.Comm, error)) func(*rig) operation {
	return func(r *rig) operation {
		spare := h.Must(net.Listen("tcp", "127.0.0.1:0"))(r.t)
		require.NoError(r.t, spare.Close())
		return func() error {
			comm, err := join(r, spare.Addr().String())
			if err != nil {
				return err
			}
			return comm.Shutdown(r.Ctx)
		}
	}
}

// The collective's own suite covers JoinAll, graphs, and a Group of reductions and broadcasts.
var collectiveScenarios = scenarios{
	"NewID and Join": alone(func(r *rig, _ string) (*collective.Comm, error) {
		id, err := collective.NewID(r.Ctx, 1)
		if err != nil {
			return nil, err
		}
		return collective.Join(r.Ctx, r.Dev, id, 0)
	}),
	"NewID for an external rank and WrapID": alone(func(r *rig, _ string) (*collective.Comm, error) {
		ctx, cancel := context.WithCancel(r.Ctx)
		defer cancel()
		id, err := collective.NewID(ctx, 1, 0)
		if err != nil {
			return nil, err
		}
		return collective.Join(r.Ctx, r.Dev, h.Must(collective.WrapID(h.Must(id.NCCL())(r.t), 1))(r.t), 0)
	}),
	"JoinAt": alone(func(r *rig, address string) (*collective.Comm, error) {
		return collective.JoinAt(r.Ctx, r.Dev, address, 0, 1)
	}),
	"JoinEnv": alone(func(r *rig, address string) (*collective.Comm, error) {
		host, port, _ := strings.Cut(address, ":")
		for name, value := range map[string]string{
			"RANK": "0", "LOCAL_RANK": "1", "WORLD_SIZE": "1", "MASTER_ADDR": host, "MASTER_PORT": port, "TORCHELASTIC_USE_AGENT_STORE": "",
		} {
			r.t.Setenv(name, value)
		}
		return collective.JoinEnv(r.Ctx, nil)
	}),
	"Comm.Broadcast": delivering(func(m *member) (*memory.Buffer, error) {
		buf := []*memory.Buffer{m.src, m.dst}[m.Rank()]
		return buf, m.Broadcast(m.ctx, m.s, buf, 0)
	}),
	"Comm.Reduce": delivering(func(m *member) (*memory.Buffer, error) {
		return []*memory.Buffer{m.dst, nil}[m.Rank()], m.Reduce(m.ctx, m.s, m.dst, m.src, ipc.Uint32, collective.Max, 0)
	}),
	"Comm.AllReduce": delivering(func(m *member) (*memory.Buffer, error) {
		return m.dst, m.AllReduce(m.ctx, m.s, m.dst, m.src, ipc.Uint32, collective.Max)
	}),
	"Comm.ReduceScatter and AllGather": delivering(func(m *member) (*memory.Buffer, error) {
		part, err := m.half(m.dst)
		if err != nil {
			return nil, err
		}
		defer part.Close()
		if err := m.ReduceScatter(m.ctx, m.s, part, m.src, ipc.Uint32, collective.Max); err != nil {
			return nil, err
		}
		return m.dst, m.AllGather(m.ctx, m.s, m.dst, part)
	}),
	"Comm.Send and Recv": delivering(func(m *member) (*memory.Buffer, error) {
		if m.Rank() == 0 {
			return nil, m.Send(m.ctx, m.s, m.src, 1)
		}
		return m.dst, m.Recv(m.ctx, m.s, m.dst, 0)
	}),
	"Group.Queue of sends": delivering(func(m *member) (*memory.Buffer, error) {
		var g collective.Group
		g.Send(m.Comm, m.s, m.src, 1-m.Rank())
		g.Recv(m.Comm, m.s, m.dst, 1-m.Rank())
		return m.dst, g.Queue(m.ctx)
	}),
	"Comm.Shrink": func(r *rig) operation {
		return together(r.members(), func(m *member) (err error) {
			m.Comm, _, err = m.Shrink(m.ctx)
			return err
		})
	},
	"Comm.Abort": func(r *rig) operation {
		all := r.members()
		return func() error {
			err := errors.Join(all[0].Abort(), all[1].Abort())
			for _, m := range all {
				assert.Error(r.t, m.Shutdown(r.Ctx))
			}
			return err
		}
	},
}

// A failure ends a communicator, so there is no second try. It must be reported, and leave no hang, no leak and no
// wrong result.
func TestEachCallOfACommunicator(t *testing.T) {
	h.NeedSim(t, "fault injection")
	t.Setenv("NCCL_SOCKET_IFNAME", "lo")
	run := func(t *testing.T, name string, watch func() (stop func() []string)) (seen []string, err error) {
		r := newRig(t, lender{})
		op := collectiveScenarios[name](r)
		stop := watch()
		err = op()
		h.Eventually(t, "the communicators are gone", func() bool { return sim.Live().Communicators == 0 })
		seen = stop()
		require.NoError(t, r.Ctx.Err(), "it hung")
		return seen, err
	}
	for _, name := range sortedKeys(collectiveScenarios) {
		t.Run(name, func(t *testing.T) {
			var calls []call
			t.Run("no fault", func(t *testing.T) {
				seen, err := run(t, name, sim.Record)
				require.NoError(t, err)
				calls = callsIn(seen)
				require.NotEmpty(t, calls)
			})
			for _, c := range calls {
				if c.skip >= mostPolls { // NCCL's status is asked for many times
					continue
				}
				t.Run(c.String(), func(t *testing.T) {
					failed, err := run(t, name, func() func() []string { return sim.Inject(sim.Fault{Function: c.name, Skip: c.skip}) })
					if len(failed) == 0 {
						require.NoError(t, err)
					} else if err == nil {
						require.Error(t, awaitWarning(), fmt.Sprint("nobody was told that ", c, " failed"))
					}
					h.TakeWarnings()
				})
			}
		})
	}
}
