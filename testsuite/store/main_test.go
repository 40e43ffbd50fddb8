package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/sim"
	"github.com/cugo/cugo/store"
	"github.com/cugo/cugo/store/safetensors"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestMain(m *testing.M) { h.MainWithout(m, sim.CheckRaces) }

// moment is for what must not happen.
const moment = 150 * time.Millisecond

func socketPath(t *testing.T) string {
	folder := h.Must(os.MkdirTemp("", "store"))(t) // short enough for a socket's path
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(folder)) })
	return filepath.Join(folder, "s")
}

// rig is a scenario with a server in this process.
type rig struct {
	*h.Env
	t      *testing.T
	path   string
	server *store.Server
	st     *store.Client
}

func begin(t *testing.T) *rig {
	r := &rig{Env: h.New(t), t: t, path: socketPath(t)}
	r.serve(store.ListenOptions{})
	r.st = h.Must(store.Dial(r.Ctx, r.path))(t)
	return r
}

func (r *rig) serve(opts store.ListenOptions) {
	r.server = h.Own(store.Listen(r.Ctx, r.path, opts))(r.t)
}

func (r *rig) brief() context.Context {
	ctx, cancel := context.WithTimeout(r.Ctx, moment)
	r.t.Cleanup(cancel)
	return ctx
}

// model is the layout of the entries that write makes.
func model() []store.Tensor {
	return []store.Tensor{
		{Name: "embed", DType: safetensors.U32, Shape: []int{48, 1024}}, {Name: "head", DType: safetensors.U32, Shape: []int{48, 1024}, TiedTo: "embed"},
		{Name: "norm", DType: safetensors.F32, Shape: []int{33}}, {Name: "scale", DType: safetensors.F32, Shape: []int{}},
	}
}

// write starts a version whose tensors all have a seed's pattern.
func write(t *testing.T, e *h.Env, st *store.Client, name string, seed uint32) *store.Writer {
	w := h.Must(st.Create(e.S, name, model(), map[string]string{"seed": string(rune('0' + seed))}))(t)
	for _, tensor := range model() {
		e.Fill(e.S, h.Must(w.Tensor(tensor.Name))(t).Buffer, seed)
	}
	return w
}

// verify requires that an entry has the pattern that its metadata names, and returns that seed.
func verify(t *testing.T, e *h.Env, entry *store.Entry) uint32 {
	t.Helper()
	seed := uint32([]rune(entry.Metadata()["seed"])[0] - '0')
	for _, tensor := range h.Must(entry.Tensors())(t) {
		e.Check(e.S, tensor.Buffer, seed, 0)
	}
	return seed
}

func (r *rig) commit(name string, seed uint32) {
	require.NoError(r.t, h.Must(write(r.t, r.Env, r.st, name, seed).Commit(r.Ctx))(r.t).Close())
}

func (r *rig) open(name string) *store.Entry { return h.Own(r.st.Open(r.Ctx, name, r.Dev))(r.t) }

func (r *rig) awaitReaders(want int) {
	r.t.Helper()
	h.Eventually(r.t, "the readers are counted", func() bool {
		entries := h.Must(r.st.List(r.Ctx))(r.t)
		return len(entries) == 1 && entries[0].Readers == want
	})
}

func timedOut(err error) bool { return errors.Is(err, context.DeadlineExceeded) }
