package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	"github.com/cugo/cugo/store"
	"github.com/cugo/cugo/store/safetensors"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// countCalls shows a limit that only changes which driver calls an operation makes.
func countCalls(function string, do func()) int {
	stop := sim.Record()
	do()
	return len(slices.DeleteFunc(stop(), func(name string) bool { return name != function }))
}

func TestLargestBlockOfAnArena(t *testing.T) {
	h.NeedSim(t, "a record of driver calls")
	r, largest := newRig(t, lender{}), int64(1<<40-256<<20)
	arena := r.arena()
	for size, asksDriver := range map[int64]bool{largest: true, largest + 1: false} {
		calls := countCalls("cuMemCreate", func() { require.ErrorIs(t, h.Err(arena.Alloc(r.S, int(size))), core.ErrOutOfMemory) })
		require.Equal(t, asksDriver, calls > 0, size)
	}
}

func TestACopyBetweenHostBuffersTakesAtMost32MiB(t *testing.T) {
	h.NeedSim(t, "a record of driver calls")
	r := newRig(t, lender{})
	pool := h.Must(memory.CurrentPool(r.Dev))(t)
	for size, pieces := range map[int]int{32 * h.MiB: 1, 32*h.MiB + 1: 2} {
		dst, src := r.Alloc(memory.Pinned(), size), r.Alloc(memory.Pinned(), size)
		h.Must(memory.Slice[byte](src))(t)[size-1] = seed
		require.NoError(t, pool.ResetPeaks())
		used := r.Used(pool)
		require.Equal(t, 2*pieces, countCalls("cuMemcpyAsync", func() { require.NoError(t, memory.Copy(r.S, dst, src)) }))
		r.Sync()
		require.Equal(t, used+32*h.MiB, h.Must(pool.Stats())(t).UsedPeak)
		require.EqualValues(t, seed, h.Must(memory.Slice[byte](dst))(t)[size-1])
	}
}

// Each reader of a load takes 8 MiB, and the file would keep 17 busy.
func TestALoadTakesAtMost128MiBOfPinnedMemory(t *testing.T) {
	h.NeedSim(t, "a record of driver calls")
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(32))
	s := newRig(t, lender{}).shop()
	file := h.Own(os.Create(filepath.Join(t.TempDir(), "m")))(t)
	header := &safetensors.Header{Tensors: []safetensors.Tensor{{Name: "w", DType: safetensors.U8, Shape: []int{128 * h.MiB}}}}
	require.NoError(t, safetensors.WriteHeader(file, header))
	require.NoError(t, file.Truncate(header.Tensors[0].Offset+128*h.MiB))
	require.Equal(t, 16, countCalls("cuMemHostAlloc", func() { h.Own(s.Load(s.Ctx, "m", file.Name(), s.Dev, store.LoadOptions{}))(t) }))
}

func TestOnlyAValueAbove1024BytesGoesByItsAddress(t *testing.T) {
	r := newRig(t, lender{})
	launch := func(size int, arg any) error {
		text := fmt.Appendf(nil, ".version 8.4\n.target sm_75\n.address_size 64\n.visible .entry k(.param .b8 v[%d])\n{\nret;\n}\n", size)
		k := h.Must(h.Own(r.Dev.LoadModule(text))(t).Kernel("k"))(t)
		return k.Launch(r.S, core.Linear(1), arg)
	}
	require.NoError(t, launch(1025, new([1025]byte)))
	require.NoError(t, launch(1024, [1024]byte{}))
	require.ErrorIs(t, launch(1024, new([1024]byte)), core.ErrInvalid)
}
