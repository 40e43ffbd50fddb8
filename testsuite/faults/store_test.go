package faults

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/sim"
	"github.com/cugo/cugo/store"
	"github.com/cugo/cugo/store/safetensors"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// unreported are the functions whose failure may reach neither the caller nor the warning handler, and so are not failed.
var unreported = map[string][]string{
	// The copy then names both contexts, which needs no access.
	"memory.Copy to another device's pool": {"cuMemPoolGetAccess"},
}

// failEach fails each driver call of each scenario in turn, as [TestEachCall] does.
func failEach(t *testing.T, set scenarios) {
	h.NeedSim(t, "fault injection")
	for _, name := range sortedKeys(set) {
		t.Run(name, func(t *testing.T) {
			prepare := func(t *testing.T) (*rig, operation) {
				r := newRig(t, lender{})
				return r, r.ready(set[name](r))
			}
			var calls []call
			t.Run("no fault", func(t *testing.T) {
				r, op := prepare(t)
				stop := sim.Record()
				err := op()
				calls = callsIn(stop())
				require.NoError(t, err)
				require.NotEmpty(t, calls, "the operation makes no driver call")
				r.verify()
			})
			for _, c := range calls {
				if slices.Contains(unreported[name], c.name) {
					continue
				}
				t.Run(c.String(), func(t *testing.T) { failOnce(t, c, prepare) })
				if slices.Contains(allocators, c.name) && strings.HasPrefix(name, "store.") {
					t.Run(c.String()+" short of memory", func(t *testing.T) { runShort(t, c, prepare) })
				}
			}
		})
	}
}

// shop is a store with a server in this process. Its entry "m" has one tensor, "w".
type shop struct {
	*rig
	*store.Client
}

func (r *rig) shop() shop {
	folder := h.Must(os.MkdirTemp("", "faults"))(r.t) // short enough for a socket's path
	r.t.Cleanup(func() { assert.NoError(r.t, os.RemoveAll(folder)) })
	path := filepath.Join(folder, "s")
	h.Own(store.Listen(r.Ctx, path, store.ListenOptions{}))(r.t)
	r.waits = true
	return shop{r, h.Must(store.Dial(r.Ctx, path))(r.t)}
}

func oneTensor() []store.Tensor {
	return []store.Tensor{{Name: "w", DType: safetensors.U32, Shape: []int{words}}}
}

// writer has a version that holds the pattern, or zeros.
func (s shop) writer(pattern bool) *store.Writer {
	w := h.Own(s.Create(s.S, "m", oneTensor(), nil))(s.t)
	if pattern {
		require.NoError(s.t, s.fill(s.S, h.Must(w.Tensor("w"))(s.t).Buffer))
	}
	s.Sync()
	return w
}

func (s shop) commit(pattern bool) *store.Entry {
	e := h.Own(s.writer(pattern).Commit(s.Ctx))(s.t)
	s.Sync()
	return e
}

// holds has verify check that an entry has the pattern.
func (s shop) holds(e *store.Entry) {
	s.then(func() { s.Check(s.S, h.Must(e.Tensor("w"))(s.t).Buffer, seed, 0) })
}

// opened is madeWhole for an entry.
func (s shop) opened(e *store.Entry, err error) error {
	if err == nil {
		s.holds(e)
	}
	return s.made(e, err)
}

// wholeOrAbsent has a failed write leave no version, or a whole one.
func (s shop) wholeOrAbsent() {
	s.unchanged = func() {
		if len(h.Must(s.List(s.Ctx))(s.t)) > 0 {
			require.NoError(s.t, s.opened(s.Open(s.Ctx, "m", s.Dev)))
		}
	}
}

// checkpoint is a safetensors file of that tensor, with the pattern.
func (s shop) checkpoint() []byte {
	var file bytes.Buffer
	header := &safetensors.Header{Tensors: []safetensors.Tensor{{Name: "w", DType: safetensors.U32, Shape: []int{words}}}}
	require.NoError(s.t, safetensors.WriteHeader(&file, header))
	return append(file.Bytes(), h.Pattern(seed, size)...)
}

func inShop(scenario func(s shop) operation) func(*rig) operation {
	return func(r *rig) operation { return scenario(r.shop()) }
}

var storeScenarios = scenarios{
	"store.Client.Create": inShop(func(s shop) operation {
		return func() error { return s.made(s.Create(s.S, "m", oneTensor(), nil)) }
	}),
	"store.Writer.Commit": inShop(func(s shop) operation {
		w := s.writer(true)
		s.wholeOrAbsent()
		check := s.unchanged
		s.unchanged = func() { check(); w = s.writer(true) } // the failure may have closed it
		return func() error { return s.opened(w.Commit(s.Ctx)) }
	}),
	"store.Writer.Close": inShop(func(s shop) operation { return s.writer(true).Close }),
	"store.Client.Put": inShop(func(s shop) operation {
		tensors := oneTensor()
		tensors[0].Buffer = s.filled(s.pool())
		s.wholeOrAbsent()
		return func() error { return s.opened(s.Put(s.Ctx, s.S, "m", tensors, nil)) }
	}),
	"store.Client.Load": inShop(func(s shop) operation {
		path := filepath.Join(s.t.TempDir(), "m.safetensors")
		require.NoError(s.t, os.WriteFile(path, s.checkpoint(), 0o600))
		s.wholeOrAbsent()
		return func() error { return s.opened(s.Load(s.Ctx, "m", path, s.Dev, store.LoadOptions{})) }
	}),
	"store.Client.Open": inShop(func(s shop) operation {
		s.holds(s.commit(true))
		return func() error { return s.opened(s.Open(s.Ctx, "m", s.Dev)) }
	}),
	"store.Client.OpenOrCreate that opens": inShop(func(s shop) operation {
		s.commit(true)
		create := func(context.Context) (*store.Entry, error) { return nil, assert.AnError }
		return func() error { return s.opened(s.OpenOrCreate(s.Ctx, "m", s.Dev, create)) }
	}),
	"store.Client.OpenOrCreate that creates": inShop(func(s shop) operation {
		w := s.writer(true)
		s.unchanged = func() { w = s.writer(true) }
		create := func(ctx context.Context) (*store.Entry, error) { return w.Commit(ctx) }
		return func() error { return s.opened(s.OpenOrCreate(s.Ctx, "m", s.Dev, create)) }
	}),
	"store.Entry.Save": inShop(func(s shop) operation {
		e, saved := s.commit(true), new(bytes.Buffer)
		s.then(func() { require.Equal(s.t, s.checkpoint(), saved.Bytes()) })
		return func() error { saved.Reset(); return e.Save(s.Ctx, saved) }
	}),
	"store.Entry.Update": inShop(func(s shop) operation {
		e := s.commit(false)
		s.commit(true)
		s.holds(e)
		return func() error { return e.Update(s.Ctx) }
	}),
	"store.Entry.Sleep": inShop(func(s shop) operation {
		e := s.commit(true)
		s.Check(s.S, h.Must(e.Tensor("w"))(s.t).Buffer, seed, 0)
		s.then(func() { require.NoError(s.t, e.Wake(s.Ctx)) })
		s.holds(e)
		return func() error { return e.Sleep(s.Ctx) }
	}),
	"store.Entry.Wake": inShop(func(s shop) operation {
		e := s.commit(true)
		require.NoError(s.t, e.Sleep(s.Ctx))
		s.Sync()
		s.holds(e)
		return func() error { return e.Wake(s.Ctx) }
	}),
	"store.Entry.Close": inShop(func(s shop) operation { return s.commit(true).Close }),
}

func TestEachCallOfTheStore(t *testing.T) { failEach(t, storeScenarios) }
