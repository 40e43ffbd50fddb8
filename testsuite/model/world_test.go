package model

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// source is a resource, which any goroutine may replace and close while the others use it.
type source struct {
	memory.Resource
	pool    *memory.Pool // under it, if it has one
	arena   *memory.Arena
	cache   *memory.Cache
	virtual *memory.Virtual
	shared  bool
}

func (s *source) Close() error { return errors.Join(s.pool.Close(), s.arena.Close(), s.cache.Close()) }

func pooled(pool *memory.Pool, err error) (*source, error) {
	return &source{Resource: pool, pool: pool, shared: pool.Shareable()}, err
}

func virtual(dev *core.Device, sharing memory.Sharing) (*source, error) {
	v, err := memory.NewVirtual(dev, memory.VirtualOptions{Sharing: sharing})
	return &source{Resource: v, virtual: v, shared: true}, err
}

func arena(dev *core.Device, opts memory.ArenaOptions) (*source, error) {
	a, err := memory.NewArena(dev, opts)
	return &source{Resource: a, arena: a, shared: true}, err
}

func cached(s *source, err error) (*source, error) {
	if err == nil {
		s.cache, err = memory.NewCache(s.Resource, 4*h.MiB)
		s.Resource = s.cache
	}
	return s, err
}

func devicePool(dev *core.Device) (*source, error) {
	return pooled(memory.NewPool(dev, memory.PoolOptions{Shareable: true, MaxSize: 64 * h.MiB, Keep: memory.KeepAll}))
}

func pinnedPool(dev *core.Device) (*source, error) {
	if version, err := core.DriverVersion(); version < 12060 {
		return nil, errors.Join(err, core.ErrUnsupported)
	}
	return pooled(memory.NewPinnedPool(dev, memory.PinnedPoolOptions{Shareable: true, MaxSize: 64 * h.MiB}))
}

func plain(*core.Device) (*source, error) {
	return &source{Resource: memory.Plain(), shared: true}, nil
}

// resources that the machine lacks are replaced by plain memory.
var resources = [...]func(*core.Device) (*source, error){
	devicePool,
	func(dev *core.Device) (*source, error) { return arena(dev, memory.ArenaOptions{}) },
	func(dev *core.Device) (*source, error) {
		return arena(dev, memory.ArenaOptions{Location: memory.OnHost()})
	},
	func(dev *core.Device) (*source, error) {
		return cached(arena(dev, memory.ArenaOptions{Sharing: memory.ShareAuto}))
	},
	func(dev *core.Device) (*source, error) { return cached(devicePool(dev)) },
	func(dev *core.Device) (*source, error) { return virtual(dev, memory.ShareFD) },
	plain,
	pinnedPool,
	func(dev *core.Device) (*source, error) { return virtual(dev, memory.ShareFabric) },
	func(dev *core.Device) (*source, error) { return cached(virtual(dev, memory.ShareFD)) },
	func(dev *core.Device) (*source, error) { return cached(plain(dev)) },
	func(dev *core.Device) (*source, error) { return cached(pinnedPool(dev)) },
	func(dev *core.Device) (*source, error) { return pooled(memory.CurrentPool(dev)) },
	func(dev *core.Device) (*source, error) {
		return pooled(memory.NewManagedPool(dev, memory.ManagedPoolOptions{}))
	},
	func(dev *core.Device) (*source, error) {
		graphs, err := memory.NewGraphMemory(dev)
		return &source{Resource: graphs}, err
	},
	func(*core.Device) (*source, error) { return &source{Resource: memory.Pinned()}, nil },
	func(*core.Device) (*source, error) { return &source{Resource: memory.Managed()}, nil },
}

// world is what the goroutines of one program share.
type world struct {
	*h.Env
	other   *peer
	graphs  *memory.GraphMemory
	sources [len(resources)]atomic.Pointer[source]
	conns   [2]atomic.Pointer[ipc.Conn] // to this process, and to the other
	board   [3]atomic.Pointer[notice]
	passed  chan *family // on their way from one goroutine to another
	seeds   atomic.Uint32
	local   receivers

	mu     sync.Mutex
	opened []*ipc.Conn
	sent   [2]verdict // what the receivers of each of conns must have seen
	done   map[string]int
}

// renew replaces a source.
func (w *world) renew(i int) error {
	s, err := resources[i](w.Dev)
	if errors.Is(err, core.ErrUnsupported) {
		s, err = plain(w.Dev)
	}
	if err != nil {
		return err
	}
	if old := w.sources[i].Swap(s); old != nil {
		return old.Close()
	}
	return nil
}

// reconnect replaces a connection. What was sent on the old one is still delivered.
func (w *world) reconnect(i int) error {
	c, err := w.connect(i)
	if err != nil {
		return err
	}
	w.mu.Lock()
	w.opened = append(w.opened, c)
	w.sent[i].Conns++
	w.mu.Unlock()
	return w.conns[i].Swap(c).Close()
}

func (w *world) connect(i int) (*ipc.Conn, error) {
	if i == 1 {
		return ipc.Dial(w.Ctx, w.other.path)
	}
	c, file, err := ipc.Pair()
	if err != nil {
		return nil, err
	}
	theirs, err := ipc.FileConn(file)
	if err == nil {
		w.local.serve(w.Ctx, w.Env, theirs)
	}
	return c, err
}

// run runs a program, and returns how often each action had an effect.
func run(t testing.TB, e *h.Env, other *peer, p program) map[string]int {
	env := *e
	ctx, cancel := context.WithTimeout(context.Background(), 2*h.Timeout/3)
	defer cancel()
	env.Ctx = ctx
	w := &world{Env: &env, other: other, passed: make(chan *family, 4), done: map[string]int{}}
	w.graphs = h.Must(memory.NewGraphMemory(e.Dev))(t)
	for i := range w.sources {
		require.NoError(t, w.renew(i))
	}
	for i := range w.conns {
		require.NoError(t, w.reconnect(i))
	}
	var actors sync.WaitGroup
	errs := make([]error, len(p))
	for i, steps := range p {
		actors.Go(func() {
			if err := w.act(steps); err != nil {
				errs[i] = fmt.Errorf("goroutine %d: %w", i, err)
			}
		})
	}
	actors.Wait()
	assert.NoError(t, errors.Join(errors.Join(errs...), w.close()))
	assert.Equal(t, w.sent[0], w.local.wait(), "what this process received")
	assert.Equal(t, w.sent[1], other.verdict(w.sent[1].Conns), "what the other process received")
	return w.done
}

func (w *world) close() (err error) {
	var open []io.Closer
	for i := range w.sources {
		open = append(open, w.sources[i].Load())
	}
	for i := range w.board {
		open = append(open, w.board[i].Load())
	}
	for len(w.passed) > 0 {
		open = append(open, <-w.passed)
	}
	err = closeAll(open)
	for _, c := range w.opened {
		err = errors.Join(err, c.Shutdown(w.Ctx))
	}
	return err
}

func closeAll[T io.Closer](list []T) (err error) {
	for _, object := range list {
		err = errors.Join(err, object.Close())
	}
	return err
}
