package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/dtype"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	"github.com/cugo/cugo/store"
	"github.com/cugo/cugo/store/safetensors"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestAnEntryIsNamedTypedAlignedAndReadOnly(t *testing.T) {
	r := begin(t)
	_, err := r.st.Open(r.Ctx, "m", r.Dev)
	require.ErrorIs(t, err, store.ErrNotFound)
	r.commit("m", 1)
	entry := r.open("m")
	require.EqualValues(t, 1, verify(t, r.Env, entry))
	tensors := h.Must(entry.Tensors())(t)
	require.Equal(t, tensors[0].Buffer.Ptr(), tensors[1].Buffer.Ptr())
	for i, tensor := range tensors {
		require.Zero(t, tensor.Buffer.Ptr()%256)
		require.ErrorIs(t, memory.Fill(r.S, tensor.Buffer, uint8(0)), core.ErrInvalid)
		tensors[i].Buffer = nil
	}
	require.Equal(t, model(), tensors)
	r.awaitReaders(1)
	want := store.Info{Name: "m", Version: 1, Device: r.Dev.UUID(), Size: 192*h.KiB + 136, TensorCount: 4, Readers: 1}
	require.Equal(t, store.Description{Info: want, Metadata: entry.Metadata(), Tensors: model()}, h.Must(r.st.Describe(r.Ctx, "m", r.Dev.UUID()))(t))

	require.ErrorIs(t, h.Err(entry.Tensor("bias")), store.ErrNotFound)
	require.ErrorContains(t, h.Err(r.st.Describe(r.Ctx, "m", core.UUID{1})), "it is on "+r.Dev.UUID().String())
	require.NoError(t, h.Must(entry.Tensor("norm"))(t).Buffer.Close())
	require.NoError(t, r.st.Remove(r.Ctx, "m"))
	require.ErrorIs(t, r.st.Remove(r.Ctx, "m"), store.ErrNotFound)
	verify(t, r.Env, entry)
	require.NoError(t, entry.Close())
	require.ErrorIs(t, h.Err(entry.Tensor("norm")), core.ErrClosed)
}

func TestPutKeepsTiesAndFollowsTheStream(t *testing.T) {
	r := begin(t)
	shared, other := r.Alloc(memory.Plain(), 1024), r.Alloc(memory.Plain(), 1024)
	open := r.Hold(r.S)
	r.Fill(r.S, shared, 1)
	r.Fill(r.S, other, 2)
	time.AfterFunc(moment, open)
	tensor := func(name string, b *memory.Buffer) store.Tensor {
		return store.Tensor{Name: name, DType: safetensors.I8, Shape: []int{b.Size()}, Buffer: b}
	}
	tensors := []store.Tensor{tensor("z", shared), tensor("b", other), tensor("a", h.Own(shared.View(0, 1024))(t)), tensor("none", nil)}
	entry := h.Own(r.st.Put(r.Ctx, r.S, "m", tensors, nil))(t)
	require.Equal(t, 2048, entry.Info().Size)
	require.Equal(t, "a", h.Must(entry.Tensor("z"))(t).TiedTo)
	for name, seed := range map[string]uint32{"a": 1, "b": 2, "z": 1} {
		r.Check(r.Stream(), h.Must(entry.Tensor(name))(t).Buffer, seed, 0)
	}
	tensors[0].TiedTo = "a"
	h.Own(r.st.Put(r.Ctx, r.S, "m", tensors, nil))(t)
	tensors[0].TiedTo = "b"
	require.ErrorContains(t, h.Err(r.st.Put(r.Ctx, r.S, "m", tensors, nil)), `"z" is tied to "b", and has other bytes`)
	tensors[0].Shape, tensors[0].TiedTo = []int{5}, ""
	require.ErrorContains(t, h.Err(r.st.Put(r.Ctx, r.S, "m", tensors, nil)), `"z" is I8[5], which takes 5 bytes`)
	require.Empty(t, h.Must(h.Own(r.st.Put(r.Ctx, r.S, "nothing", nil, nil))(t).Tensors())(t))
}

func TestCommitComesAfterTheWorkOfEveryStream(t *testing.T) {
	r := begin(t)
	r.commit("m", 1)
	w, other := write(t, r.Env, r.st, "m", 2), r.Stream()
	norm := h.Must(w.Tensor("norm"))(t).Buffer
	r.Fill(r.S, norm, 9)
	r.Sync()
	open := r.Hold(other)
	r.Fill(other, norm, 2)
	require.True(t, timedOut(h.Err(w.Commit(r.brief()))))
	require.EqualValues(t, 1, verify(t, r.Env, r.open("m")))
	open()
	require.Equal(t, 2, h.Own(w.Commit(r.Ctx))(t).Info().Version)
	require.EqualValues(t, 2, verify(t, r.Env, r.open("m")))
	require.Error(t, memory.Fill(r.S, norm, uint8(0)))
	require.ErrorIs(t, h.Err(w.Commit(r.Ctx)), core.ErrClosed)
}

func TestAWriterThatFailsLeavesTheLastVersion(t *testing.T) {
	r := begin(t)
	r.commit("m", 1)
	require.NoError(t, write(t, r.Env, r.st, "m", 2).Close())
	huge := []store.Tensor{{Name: "w", DType: safetensors.U8, Shape: []int{1 << 42}}}
	require.ErrorIs(t, h.Err(r.st.Create(r.S, "m", huge, nil)), core.ErrOutOfMemory)
	require.EqualValues(t, 1, verify(t, r.Env, r.open("m")))
}

func TestAGraphGoesOnThroughAnUpdateAndASleep(t *testing.T) {
	r := begin(t)
	r.commit("m", 1)
	entry := r.open("m")
	embed := h.Must(entry.Tensor("embed"))(t).Buffer
	out := r.Alloc(memory.Plain(), embed.Size())
	graph := h.Own(r.Dev.Capture(func(s *core.Stream) error { return memory.Copy(s, out, embed) }))(t)
	exec := h.Own(graph.Instantiate(core.InstantiateOptions{}))(t)
	sees := func(seed uint32) {
		t.Helper()
		require.NoError(t, exec.Launch(r.S))
		r.Check(r.S, out, seed, 0)
	}
	require.True(t, timedOut(h.Err(entry.WaitNewer(r.brief()))))
	require.NoError(t, entry.Update(r.Ctx))
	r.commit("m", 2)
	require.Equal(t, 2, h.Must(entry.WaitNewer(r.Ctx))(t).Version)

	open := r.Hold(r.S)
	require.NoError(t, exec.Launch(r.S))
	require.True(t, timedOut(entry.Update(r.brief())))
	open()
	r.Check(r.S, out, 1, 0)
	sees(1)
	require.NoError(t, entry.Update(r.Ctx))
	sees(2)
	r.awaitReaders(1)

	require.NoError(t, entry.Sleep(r.Ctx))
	r.awaitReaders(0)
	require.ErrorIs(t, memory.Copy(r.S, out, embed), core.ErrInvalid)
	require.ErrorIs(t, exec.Launch(r.S), store.ErrAsleep)
	require.NoError(t, r.st.Remove(r.Ctx, "m"))
	require.ErrorIs(t, entry.Wake(r.Ctx), store.ErrNotFound)
	r.commit("m", 3)
	require.NoError(t, entry.Wake(r.Ctx))
	sees(3)
	require.Equal(t, []any{3, uint32(3)}, []any{entry.Info().Version, verify(t, r.Env, entry)})
}

func TestOnlyWakeEndsASleepAndOnlyUpdateChangesAVersionInUse(t *testing.T) {
	r := begin(t)
	r.commit("m", 1)
	entry := r.open("m")
	r.commit("m", 2)
	require.NoError(t, entry.Wake(r.Ctx))
	require.EqualValues(t, 1, verify(t, r.Env, entry))

	require.NoError(t, errors.Join(entry.Sleep(r.Ctx), entry.Update(r.Ctx)))
	r.awaitReaders(0)
	require.ErrorIs(t, entry.Save(r.Ctx, io.Discard), store.ErrAsleep)
	require.True(t, timedOut(h.Err(entry.WaitNewer(r.brief()))), "a loop that follows versions must not spin")
	require.NoError(t, entry.Wake(r.Ctx))
	require.EqualValues(t, 2, verify(t, r.Env, entry))
	r.commit("m", 3)
	require.NoError(t, entry.Update(r.Ctx))
	require.EqualValues(t, 3, verify(t, r.Env, entry))
}

func TestCloseEndsTheWaitsOfAnEntry(t *testing.T) {
	r := begin(t)
	r.commit("m", 1)
	entry, ended := r.open("m"), make(chan error)
	go func() { ended <- h.Err(entry.WaitNewer(r.Ctx)) }()
	time.Sleep(moment)
	require.NoError(t, r.server.Close())
	go func() { ended <- entry.Update(r.Ctx) }()
	time.Sleep(moment)
	require.NoError(t, entry.Close())
	require.ErrorIs(t, <-ended, core.ErrClosed)
	require.ErrorIs(t, <-ended, core.ErrClosed)
	require.NoError(t, r.Ctx.Err())
}

func TestTensorsFitKernelsAndMessages(t *testing.T) {
	r := begin(t)
	r.commit("m", 1)
	norm := h.Must(r.open("m").Tensor("norm"))(t)
	require.Equal(t, 33, h.Must(store.ArrayOf[float32](norm))(t).Len())
	require.ErrorContains(t, h.Err(store.ArrayOf[int32](norm)), `"norm" has elements of F32, not int32`)
	require.ErrorContains(t, h.Err(ipc.TransportOf(norm.Buffer)), "have the peer open the entry")
	norm.DType, norm.Shape = safetensors.BF16, []int{66}
	require.Equal(t, 66, h.Must(store.ArrayOf[dtype.BFloat16](norm))(t).Len())
	require.ErrorIs(t, h.Err(store.ArrayOf[dtype.Float16](norm)), core.ErrInvalid)

	for _, c := range []struct {
		dtype safetensors.DType
		shape []int
		want  ipc.Tensor
	}{
		{safetensors.F16, []int{2, 3}, ipc.TensorOf[dtype.Float16](2, 3)},
		{safetensors.F8E4M3, []int{5}, ipc.Tensor{Type: ipc.Float8E4M3FN, Shape: []int{5}}},
		{safetensors.F4, []int{3, 4}, ipc.Tensor{Type: ipc.Float4E2M1FNx2, Shape: []int{3, 2}}},
		{safetensors.F4, []int{4, 3}, ipc.TensorOf[uint8](6)},
		{safetensors.F6E2M3, []int{4}, ipc.TensorOf[uint8](3)},
	} {
		require.Equal(t, c.want, h.Must(store.Tensor{DType: c.dtype, Shape: c.shape}.IPC())(t))
	}
	require.ErrorIs(t, h.Err(store.Tensor{DType: safetensors.F4}.IPC()), core.ErrInvalid)
	require.ErrorIs(t, h.Err(store.ArrayOf[int8](store.Tensor{})), core.ErrInvalid)
}

func TestAnotherLayoutIsAnErrorThatSaysWhatDiffers(t *testing.T) {
	r := begin(t)
	r.commit("m", 1)
	entry, tensors := r.open("m"), model()
	tensors[1].TiedTo, tensors[2].DType, tensors[3].Name = "", safetensors.F16, "bias"
	h.Own(h.Must(r.st.Create(r.S, "m", tensors, nil))(t).Commit(r.Ctx))(t)
	err := entry.Update(r.Ctx)
	require.ErrorIs(t, err, store.ErrLayout)
	require.ErrorContains(t, err, `"head" is not tied and was tied to "embed", "norm" is F16[33] and was F32[33], "scale" is gone, "bias" is new`)
	require.EqualValues(t, 1, verify(t, r.Env, entry))
}

func TestOfManyWorkersOneCreates(t *testing.T) {
	r := begin(t)
	var calls atomic.Int32
	var workers sync.WaitGroup
	failure, failed := errors.New("the first fails"), make([]error, 20)
	w := write(t, r.Env, r.st, "m", 1)
	for i := range failed {
		workers.Go(func() {
			entry, err := r.st.OpenOrCreate(r.Ctx, "m", r.Dev, func(ctx context.Context) (*store.Entry, error) {
				if time.Sleep(moment); calls.Add(1) == 1 {
					return nil, failure
				}
				return w.Commit(ctx)
			})
			failed[i] = errors.Join(err, entry.Close())
		})
	}
	workers.Wait()
	failed = slices.DeleteFunc(failed, func(err error) bool { return err == nil })
	require.Equal(t, []int{2, 1}, []int{int(calls.Load()), len(failed)})
	require.ErrorIs(t, failed[0], failure)
	_, err := r.st.OpenOrCreate(r.Ctx, "other", r.Dev, func(ctx context.Context) (*store.Entry, error) { return r.st.Open(ctx, "m", r.Dev) })
	require.ErrorContains(t, err, `did not create entry "other"`)
}

func TestReadersRefillTheNextServerWithWhatIsCurrent(t *testing.T) {
	r := begin(t)
	var entries []*store.Entry
	for _, name := range []string{"kept", "removed", "replaced"} {
		r.commit(name, 1)
		entries = append(entries, r.open(name))
	}
	r.commit("replaced", 2)
	require.NoError(t, errors.Join(r.st.Remove(r.Ctx, "removed"), r.server.Close(), os.Remove(r.path+".state")))
	require.ErrorIs(t, h.Err(store.Dial(r.Ctx, r.path)), store.ErrNoServer)
	err := h.Err(r.st.List(r.brief()))
	require.True(t, timedOut(err) && errors.Is(err, store.ErrNoServer), err)
	r.serve(store.ListenOptions{})
	time.Sleep(2 * moment)
	r.awaitReaders(1)
	for _, entry := range append(entries, r.open("kept")) {
		require.EqualValues(t, 1, verify(t, r.Env, entry))
	}
}

func TestAReplacementLosesNoEntryAndRefusesNoClient(t *testing.T) {
	r := begin(t)
	r.commit("m", 1)
	ctx, stop := context.WithCancel(r.Ctx)
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for ctx.Err() == nil {
				st, err := store.Dial(r.Ctx, r.path)
				if assert.NoError(t, err) {
					assert.NoError(t, h.Err(st.Describe(r.Ctx, "m", r.Dev.UUID())))
				}
			}
		})
	}
	for range 20 {
		old := r.server
		r.serve(store.ListenOptions{Replace: true})
		<-old.Done()
	}
	stop()
	clients.Wait()
	require.EqualValues(t, 1, verify(t, r.Env, r.open("m")))
}

func TestMemoryIsFreeWhenTheLastHolderLetsGo(t *testing.T) {
	r := begin(t)
	const size = h.GiB
	before := r.FreeMemory()
	w := h.Must(r.st.Create(r.S, "m", []store.Tensor{{Name: "w", DType: safetensors.U8, Shape: []int{size}}}, nil))(t)
	entries := []*store.Entry{h.Own(w.Commit(r.Ctx))(t), r.open("m"), r.open("m")}
	require.NoError(t, errors.Join(r.st.Remove(r.Ctx, "m"), entries[0].Close(), entries[1].Sleep(r.Ctx)))
	require.InDelta(t, size, before-r.FreeMemory(), size/4)
	require.NoError(t, entries[2].Close())
	h.Eventually(t, "the memory is free", func() bool { return before-r.FreeMemory() < size/4 })
}

func TestNilAndZeroValuesGiveErrors(t *testing.T) {
	r := begin(t)
	var none *store.Entry
	for i, err := range []error{
		h.Err(new(store.Client).List(r.Ctx)), h.Err(r.st.Open(r.Ctx, "m", nil)), h.Err(r.st.Open(r.Ctx, "", r.Dev)),
		h.Err(r.st.Create(nil, "m", nil, nil)), h.Err(r.st.OpenOrCreate(r.Ctx, "m", r.Dev, nil)), r.st.Remove(r.Ctx, "\xff"),
		none.Update(r.Ctx), h.Err(none.Tensors()), h.Err(new(store.Writer).Commit(r.Ctx)), h.Err(store.Dial(r.Ctx, "@abstract")),
	} {
		require.ErrorIs(t, err, core.ErrInvalid, i)
	}
	require.NoError(t, none.Close())
}

// Each driver call of a write, an open and an update fails in turn. The harness then finds any leak.
func TestEachDriverCallFails(t *testing.T) {
	h.NeedSim(t, "injected faults")
	for _, function := range []string{
		"cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess", "cuMemExportToShareableHandle",
		"cuMemImportFromShareableHandle", "cuMemHostAlloc", "cuStreamCreateWithPriority", "cuMemcpyAsync", "cuEventCreate",
	} {
		for n, fired := 1, true; fired; n++ {
			t.Run(fmt.Sprint(function, "/", n), func(t *testing.T) {
				fired = false
				r := begin(t)
				path, want := checkpoint(t, 1, 1000)
				entry := h.Own(r.st.Load(r.Ctx, "m", path, r.Dev, store.LoadOptions{}))(t)
				stop := sim.Inject(sim.Fault{Function: function, Skip: n - 1})
				next, err := r.st.Load(r.Ctx, "m", path, r.Dev, store.LoadOptions{})
				err = errors.Join(err, next.Close(), entry.Update(r.Ctx))
				fired = len(stop()) > 0
				require.Equal(t, fired, err != nil || h.TakeWarnings() != nil, err)
				require.NoError(t, entry.Update(r.Ctx))
				requireBytes(t, r.Env, entry, want)
			})
		}
	}
}

func TestANameHasAnEntryOnEachDevice(t *testing.T) {
	if !h.Isolated(t, h.Machine(sim.Config{Devices: make([]sim.Device, 2)})) {
		return
	}
	r := begin(t)
	r.commit("m", 1)
	r.commit("m", 2)
	other := r.Devs[1]
	err := h.Err(r.st.Open(r.Ctx, "m", other))
	require.ErrorIs(t, err, store.ErrNotFound)
	require.ErrorContains(t, err, "it is on "+r.Dev.UUID().String())

	s, got := h.Own(other.NewStream())(t), make([]uint32, 1)
	w := h.Must(r.st.Create(s, "m", model(), nil))(t)
	require.NoError(t, memory.Fill(s, h.Must(w.Tensor("scale"))(t).Buffer, uint32(7)))
	require.NoError(t, h.Must(w.Commit(r.Ctx))(t).Close())
	entry := h.Own(r.st.Open(r.Ctx, "m", other))(t)
	require.NoError(t, memory.Download(r.Ctx, s, got, h.Must(entry.Tensor("scale"))(t).Buffer))
	require.Equal(t, []any{1, uint32(7)}, []any{entry.Info().Version, got[0]})
	require.EqualValues(t, 2, verify(t, r.Env, r.open("m")))

	require.Len(t, h.Must(r.st.List(r.Ctx))(t), 2)
	require.NoError(t, r.st.Remove(r.Ctx, "m"))
	require.Empty(t, h.Must(r.st.List(r.Ctx))(t))
}
