package faults

import (
	"errors"
	"io"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/testing/kernels"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

const (
	words = 256
	size  = 4 * words
	seed  = 7
)

// rig is one run of a scenario.
type rig struct {
	*h.Env
	t      *testing.T
	lender lender

	waits      bool     // the operation takes in the work that it leaves to the background
	shadows    bool     // it makes a counter page, which does without a shared shadow if there is no memory
	unrecorded []string // calls of its own that sim.Record leaves out
	gates      []func()
	checks     []func()
	unchanged  func() // if set, checks what a failed operation left
}

func newRig(t *testing.T, lender lender) *rig { return &rig{Env: h.New(t), t: t, lender: lender} }

// ready extends op to the end of its background work, if the scenario has any.
func (r *rig) ready(op operation) operation {
	if !r.waits {
		r.Sync()
		return op
	}
	return func() error {
		defer r.finishBackground()
		return op()
	}
}

// ownWait is the one driver call that the rig makes under a fault. The library never makes it.
const ownWait = "cuCtxSynchronize"

// finishBackground is Device.Sync without that method's own driver calls.
func (r *rig) finishBackground() {
	r.open()
	require.NoError(r.t, r.Driver().CtxSynchronize())
	h.Eventually(r.t, "the background is quiet", func() bool {
		start := time.Now()
		(*gpu.Device)(r.Dev).FlushReleases()
		return time.Since(start) < 100*time.Millisecond // so it did not give up
	})
}

// verify checks the scenario's own claims, and that the objects from before the fault still work.
func (r *rig) verify() {
	r.Sync()
	for _, check := range r.checks {
		check()
	}
	require.NoError(r.t, errors.Join(r.K.Empty.Launch(r.S, core.Linear(1)), r.S.Sync(r.Ctx)))
}

// then adds a check for when the operation has succeeded, at the first try or the second.
func (r *rig) then(check func()) { r.checks = append(r.checks, check) }

// made takes an operation's result. One that comes with an error is not closed, so it must not be open.
func (r *rig) made(object io.Closer, err error) error {
	if err == nil {
		r.t.Cleanup(func() { assert.NoError(r.t, object.Close()) })
	}
	return err
}

// madeWhole is made for a buffer that must hold the pattern.
func (r *rig) madeWhole(b *memory.Buffer, err error) error {
	if err == nil {
		r.expect(b)
	}
	return r.made(b, err)
}

// expect has verify check that b starts with the pattern, unless b has been closed.
func (r *rig) expect(b *memory.Buffer) {
	r.then(func() {
		if b.Ptr() != 0 {
			view := h.Must(b.View(0, size))(r.t)
			defer view.Close()
			r.Check(r.S, view, seed, 0)
		}
	})
}

// filled allocates a buffer that starts with the pattern, and must still do so at the end.
func (r *rig) filled(from memory.Resource) *memory.Buffer {
	b := r.Alloc(from, size)
	require.NoError(r.t, errors.Join(r.fill(r.S, b), r.S.Sync(r.Ctx)))
	r.expect(b)
	return b
}

func (r *rig) fill(s *core.Stream, b *memory.Buffer) error {
	return r.K.FillPattern.Launch(s, kernels.Over(words), b, uint64(words), uint32(seed))
}

// hold keeps s busy until the operation has returned.
func (r *rig) hold(s *core.Stream) {
	r.waits = true
	r.gates = append(r.gates, r.Hold(s))
}

// touch queues a kernel behind a hold. If b is freed too early, the simulator reports it.
func (r *rig) touch(s *core.Stream, b *memory.Buffer) {
	r.hold(s)
	require.NoError(r.t, r.K.AddWords.Launch(s, kernels.Over(words), b, uint64(words), uint32(0)))
}

func (r *rig) open() {
	for _, open := range r.gates {
		open()
	}
}

// behind has op, which blocks, find s busy for longer than a wait spins.
func (r *rig) behind(s *core.Stream, op operation) operation {
	r.hold(s)
	return func() error {
		defer time.AfterFunc(2*time.Millisecond, r.open).Stop()
		return op()
	}
}

func (r *rig) pool() *memory.Pool { return r.Pool(memory.PoolOptions{Shareable: true}) }

func (r *rig) pinnedPool() *memory.Pool {
	return r.Watch(memory.NewPinnedPool(r.Dev, memory.PinnedPoolOptions{Shareable: true}))
}

func (r *rig) virtual(sharing memory.Sharing) *memory.Virtual {
	return h.Must(memory.NewVirtual(r.Dev, memory.VirtualOptions{Sharing: sharing}))(r.t)
}

// twoChunks is a filled buffer of virtual memory that has grown once.
func (r *rig) twoChunks(sharing memory.Sharing) *memory.Buffer {
	v := r.virtual(sharing)
	first := r.filled(v)
	defer first.Close()
	b := h.Own(v.Grow(first, first.Size()+1))(r.t)
	r.expect(b)
	return b
}

func (r *rig) graphMemory() *memory.GraphMemory { return h.Must(memory.NewGraphMemory(r.Dev))(r.t) }

// get is the operation of a call with one result, which is dropped.
func get[T any](f func() (T, error)) operation { return func() error { return h.Err(f()) } }

// get2 is get for two results.
func get2[A, B any](f func() (A, B, error)) operation {
	return func() error { _, _, err := f(); return err }
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
