package chaos

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// A request is the user's bytes of a client's message.
type request struct {
	Op      string // push, pull, relay or ring
	Kind    string // of memory
	Seed    uint32
	Size    int
	Client  int
	Checked string // the operation before, if the client has checked all its bytes
}

// largest is the size limit of a buffer.
func largest() int {
	if h.OnGPU() {
		return 8 * h.MiB
	}
	return 64 * h.KiB
}

// ringKinds are the kinds of memory that the server has a ring of.
var ringKinds = []string{"pool", "arena"}

// kindsOfMemory leaves out what the machine lacks.
func kindsOfMemory(t *testing.T, e *h.Env) map[string]memory.Resource {
	pool := e.Pool(memory.PoolOptions{Shareable: true, MaxSize: 4 * h.GiB})
	kinds := map[string]memory.Resource{
		"pool": pool, "cache": h.Own(memory.NewCache(pool, 4*largest()))(t), "legacy": memory.Plain(),
	}
	for name, opts := range map[string]memory.VirtualOptions{
		"fd": {}, "fabric": {Sharing: memory.ShareFabric}, "host": {Location: memory.OnNode(0)},
	} {
		if v, err := memory.NewVirtual(e.Dev, opts); !errors.Is(err, core.ErrUnsupported) {
			kinds[name] = h.Must(v, err)(t)
		}
	}
	for name, location := range map[string]memory.Location{"arena": {}, "host arena": memory.OnHost()} {
		if arena, err := memory.NewArena(e.Dev, memory.ArenaOptions{Location: location}); !errors.Is(err, core.ErrUnsupported) {
			kinds[name] = h.Own(arena, err)(t)
		}
	}
	if h.DriverVersion(t) >= 12060 {
		pinned, err := memory.NewPinnedPool(e.Dev, memory.PinnedPoolOptions{Shareable: true, MaxSize: 2 * h.GiB})
		if !errors.Is(err, core.ErrUnsupported) {
			kinds["pinned"] = e.Watch(pinned, err)
		}
	}
	return kinds
}

// worker is a stream that writes and checks patterns, for one goroutine at a time.
type worker struct {
	s     *core.Stream
	k     *kernels.Set
	wrong *memory.Buffer // a pinned count of wrong words
}

func newWorker(t *testing.T, e *h.Env) *worker {
	w := &worker{e.Stream(), e.K, e.Alloc(memory.Pinned(), 8)}
	w.takeWrong(t)
	return w
}

// filled returns a new buffer whose pattern is queued.
func (w *worker) filled(r memory.Resource, size int, seed uint32) (*memory.Buffer, error) {
	b, err := memory.Make[byte](w.s, r, size)
	if err == nil {
		err = w.fill(b, seed)
	}
	return b, err
}

func (w *worker) fill(b *memory.Buffer, seed uint32) error {
	n := b.Size() / 4
	return w.k.FillPattern.Launch(w.s, kernels.Over(n), b, uint64(n), seed)
}

func (w *worker) increment(b *memory.Buffer) error {
	n := b.Size() / 4
	return w.k.AddWords.Launch(w.s, kernels.Over(n), b, uint64(n), uint32(1))
}

// verify queues a count of the words of b that are not the pattern's plus added.
func (w *worker) verify(b *memory.Buffer, seed, added uint32) error {
	n := b.Size() / 4
	return w.k.CountMismatches.Launch(w.s, kernels.Over(n), b, uint64(n), seed, added, w.wrong)
}

// takeWrong returns that count, and zeroes it. The stream is idle.
func (w *worker) takeWrong(t *testing.T) uint64 { return atomic.SwapUint64(word(t, w.wrong), 0) }

func word(t *testing.T, pinned *memory.Buffer) *uint64 {
	return &h.Must(memory.Slice[uint64](pinned))(t)[0]
}

func peerGone(err error) bool {
	return errors.Is(err, ipc.ErrPeerLost) || errors.Is(err, ipc.ErrPeerClosed)
}
