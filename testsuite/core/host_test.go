package core_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestPinnedPoolPlacement(t *testing.T) {
	e := h.New(t)
	h.NeedHostPools(t)
	nearest := memory.OnNode(h.Must(e.Dev.Attribute(bindings.DeviceAttributeHostNUMAID))(t))
	byDefault := memory.OnHost()
	if h.DriverVersion(t) < 13000 {
		byDefault = nearest
	}
	for opts, want := range map[memory.PinnedPoolOptions]memory.Location{
		{}: byDefault, {Shareable: true}: nearest, {Location: memory.OnNode(0)}: memory.OnNode(0),
	} {
		opts.MaxSize = 32 * h.MiB
		pool := e.Watch(memory.NewPinnedPool(e.Dev, opts))
		assert.Equal(t, want, pool.Location())
		assert.Equal(t, opts.Shareable, pool.Shareable())
		b := e.Alloc(pool, h.KiB)
		e.Fill(e.S, b, 1)
		e.Sync()
		assert.Equal(t, h.Pattern(1, h.KiB), h.Must(memory.Slice[byte](b))(t))
		refused(t, pool.SetPeers(), core.ErrInvalid, "every device")
	}
	for _, opts := range []memory.PinnedPoolOptions{
		{Location: memory.OnNode(-1)}, {Location: memory.OnNode(1 << 32)}, {Location: memory.OnNode(999)},
		{Location: memory.OnDevice(e.Dev)}, {Location: memory.OnHost(), Shareable: true},
	} {
		opts.MaxSize = 32 * h.MiB
		refused(t, h.Err(memory.NewPinnedPool(e.Dev, opts)), core.ErrInvalid)
	}
}

func TestCopyFromPinnedMemoryDoesNotWait(t *testing.T) {
	e := h.New(t)
	const size = 4 * h.MiB
	in, out, b := e.Alloc(memory.Pinned(), size), e.Alloc(memory.Pinned(), size), e.Alloc(newPool(e), size)
	open := e.Hold(e.S)
	require.NoError(t, errors.Join(memory.Copy(e.S, b, in), memory.Copy(e.S, out, b)))
	copy(h.Must(memory.Slice[byte](in))(t), h.Pattern(1, size))
	require.NoError(t, in.Close())
	open()
	e.Sync()
	require.NoError(t, h.Diff(h.Pattern(1, size), h.Must(memory.Slice[byte](out))(t)))
}

func TestManagedAdvice(t *testing.T) {
	e := h.New(t)
	h.NeedAttribute(t, bindings.DeviceAttributeConcurrentManagedAccess)
	b, device := e.Alloc(memory.Managed(), 256*h.KiB), memory.OnDevice(e.Dev)
	placement := func() memory.Placement { return h.Must(memory.PlacementOf(b))(t) }
	assert.Zero(t, placement())
	require.NoError(t, errors.Join(memory.SetReadMostly(b, true), memory.SetPreferred(b, device), memory.SetAccessedBy(b, memory.OnHost(), true)))
	assert.Equal(t, memory.Placement{ReadMostly: true, Preferred: device, AccessedBy: []memory.Location{memory.OnHost()}}, placement())
	require.NoError(t, errors.Join(memory.SetPreferred(b, memory.OnHost()), memory.SetAccessedBy(b, device, true)))
	assert.Equal(t, memory.OnHost(), placement().Preferred)
	assert.ElementsMatch(t, []memory.Location{device, memory.OnHost()}, placement().AccessedBy)
	require.NoError(t, errors.Join(memory.SetReadMostly(b, false), memory.SetPreferred(b, memory.Location{}),
		memory.SetAccessedBy(b, device, false), memory.SetAccessedBy(b, memory.OnHost(), false)))
	assert.Zero(t, placement())

	e.Fill(e.S, b, 1)
	for _, to := range []memory.Location{memory.OnHost(), device} {
		require.NoError(t, memory.Prefetch(e.S, b, to))
		e.Check(e.S, b, 1, 0)
		assert.Equal(t, to, placement().LastPrefetch)
	}
	refused(t, memory.Prefetch(e.S, b, memory.Location{}), core.ErrInvalid)
	refused(t, memory.SetPreferred(b, memory.OnNode(-1)), core.ErrInvalid)
	refused(t, memory.SetAccessedBy(b, memory.OnNode(0), true), core.ErrInvalid)
	plain := e.Alloc(memory.Plain(), h.KiB)
	for _, err := range []error{memory.SetReadMostly(plain, true), memory.Prefetch(e.S, plain, device), memory.Discard(e.S, plain), h.Err(memory.PlacementOf(plain))} {
		refused(t, err, core.ErrInvalid, "not managed")
	}
}

func TestManagedDiscard(t *testing.T) {
	e := h.New(t)
	h.NeedDriver(t, 13000)
	h.NeedAttribute(t, bindings.DeviceAttributeConcurrentManagedAccess)
	b := e.Alloc(memory.Managed(), 2*h.MiB)
	e.Fill(e.S, b, 1)
	require.NoError(t, memory.Discard(e.S, b))
	if !h.OnGPU() { // hardware may keep the bytes
		assert.Error(t, h.Diff(h.Pattern(1, b.Size()), e.Read(e.S, b)))
	}
	e.Fill(e.S, b, 2)
	e.Check(e.S, b, 2, 0)
}

func TestManagedPoolPreferences(t *testing.T) {
	e := h.New(t)
	h.NeedDriver(t, 13000)
	for _, preferred := range []memory.Location{memory.OnDevice(e.Dev), memory.OnHost(), memory.OnNode(0)} {
		pool := e.Watch(memory.NewManagedPool(e.Dev, memory.ManagedPoolOptions{Preferred: preferred}))
		assert.Equal(t, preferred, pool.Location())
		b := e.Alloc(pool, 64*h.KiB)
		e.Fill(e.S, b, 1)
		e.Check(e.S, b, 1, 0)
		require.NoError(t, errors.Join(b.Close(), pool.Close()))
		e.Sync()
	}
	refused(t, h.Err(memory.NewManagedPool(e.Dev, memory.ManagedPoolOptions{Preferred: memory.OnNode(-2)})), core.ErrInvalid)
}
