package share

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

var legacyImporter = h.NewRole("legacy importer", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	var names struct{ Whole, View, Foreign ipc.LegacyDescriptor }
	parent.Recv(&names)
	closeAll(t, h.Must(names.Whole.Import())(t))
	warmedUp(e)
	importsAreCounted(t, e, names.View.Import, 1, viewAt)

	d := names.Whole
	if made := calls(func() { closeAll(t, h.Must(d.Import())(t), h.Must(names.View.Import())(t)); e.Sync() }); made != nil {
		require.Equal(t, []int{1, 1}, []int{made["cuIpcOpenMemHandle"], made["cuIpcCloseMemHandle"]})
	}
	for _, wrong := range []ipc.LegacyDescriptor{
		{Device: d.Device, Handle: d.Handle, Size: d.Size + 1},
		{Device: d.Device, Handle: d.Handle, Offset: 1, Size: d.Size},
		{Device: d.Device, Handle: d.Handle, Offset: 1 << 52},
		{Device: d.Device, Handle: d.Handle, Offset: -1, Size: 1},
	} {
		refused(t, h.Err(wrong.Import()), core.ErrInvalid, "bytes at offset")
	}
	require.ErrorContains(t, h.Err(ipc.LegacyDescriptor{Device: d.Device, Handle: garbage(), Size: 1}.Import()), "damaged")

	whole := h.Own(ipc.LegacyDescriptor{Device: d.Device, Handle: d.Handle, Offset: d.Offset, Size: d.Size}.Import())(t)
	require.Equal(t, ipc.ViaLegacy, h.Must(ipc.TransportOf(whole))(t))
	refused(t, h.Err(ipc.ExportLegacy(whole)), core.ErrInvalid, "pass on the descriptor")
	e.Add(e.S, whole, 4)

	// The handle is the driver's own, which other code opens.
	base := h.Must(e.Driver().IPCOpenMemHandle(names.Foreign.Handle, uint32(bindings.IPCMemLazyEnablePeerAccess)))(t)
	raw := h.Own(memory.Wrap(e.Dev, base+bindings.DevicePtr(names.Foreign.Offset), names.Foreign.Size, nil))(t)
	e.Check(e.S, raw, 2, 0)
	closeAll(t, raw)
	require.NoError(t, e.Driver().IPCCloseMemHandle(base))

	e.Check(e.S, h.Own(names.Foreign.Import())(t), 2, 0)
	e.Add(e.S, receive(t, e, attach(t, parent)).Buffer, 6)
})

func TestLegacyHandlesCross(t *testing.T) {
	e := begin(t)
	b := filled(e, memory.Plain(), h.MiB, 1)
	base := h.Must(e.Driver().MemAlloc(4 * h.MiB))(t)
	foreign := h.Own(memory.Wrap(e.Dev, base+8*h.KiB, h.MiB, nil))(t)
	e.Fill(e.S, foreign, 2)
	e.Sync()

	names := map[string]ipc.LegacyDescriptor{}
	for name, b := range map[string]*memory.Buffer{"Whole": b, "View": h.Own(b.View(viewAt, viewSize))(t), "Foreign": foreign} {
		require.Equal(t, ipc.ViaLegacy, h.Must(ipc.TransportOf(b))(t))
		names[name] = h.Must(ipc.ExportLegacy(b))(t)
	}
	warmedUp(e)
	require.Equal(t, ipc.LegacyDescriptor{Device: e.Dev.UUID(), Handle: names["Whole"].Handle, Offset: viewAt, Size: viewSize}, names["View"])
	require.Equal(t, 8*h.KiB, names["Foreign"].Offset)

	child, c := spawn(t, legacyImporter)
	child.Send(names)
	require.NoError(t, c.Send(e.Ctx, e.S, foreign, nil))
	child.Wait()
	require.NoError(t, c.Shutdown(e.Ctx))
	e.Check(e.S, b, 1, 4)
	e.Check(e.S, foreign, 2, 6)
	closeAll(t, foreign)
	e.Sync()
	require.NoError(t, e.Driver().MemFree(base), "cugo must not have freed it")
}

func TestLegacyHandleInItsOwnProcess(t *testing.T) {
	e := begin(t)
	b := filled(e, memory.Plain(), h.MiB, 1)
	d := h.Must(ipc.ExportLegacy(h.Own(b.View(viewAt, viewSize))(t)))(t)
	warmedUp(e)
	alias := h.Own(d.Import())(t)
	holds(t, e, alias, 1, viewAt)
	closeAll(t, alias)
	d.Size = h.MiB
	refused(t, h.Err(d.Import()), core.ErrInvalid, "has 1048576")
	e.Check(e.S, b, 1, 0)
}

func TestOtherMemoryHasNoLegacyHandle(t *testing.T) {
	e := begin(t)
	for name, c := range map[string]struct {
		resource memory.Resource
		instead  string
	}{
		"pool":    {e.Pool(shareable), "memory.Plain"},
		"virtual": {virtual(t, e, memory.VirtualOptions{Sharing: memory.ShareNone}), "cuMemCreate was given a handle type"},
		"managed": {memory.Managed(), "memory.Plain"},
		"pinned":  {memory.Pinned(), "memory.NewPinnedPool"},
	} {
		t.Log(name)
		own := filled(e, c.resource, h.MiB, 7)
		foreign := h.Own(memory.Wrap(e.Dev, own.Ptr(), own.Size(), nil))(t)
		refused(t, h.Err(ipc.ExportLegacy(own)), core.ErrInvalid, "memory.Plain")
		refused(t, h.Err(ipc.ExportLegacy(foreign)), core.ErrInvalid, "memory.Plain")
		refused(t, h.Err(ipc.ExportFD(foreign)), core.ErrInvalid, "memory.NewVirtual")
		refused(t, h.Err(ipc.TransportOf(foreign)), core.ErrInvalid, c.instead)
		closeAll(t, foreign)
		e.Check(e.S, own, 7, 0)
	}
}

func TestEmptyPlainBufferIsShared(t *testing.T) {
	e := begin(t)
	b := e.Alloc(memory.Plain(), 0)
	require.Equal(t, ipc.ViaLegacy, h.Must(ipc.TransportOf(b))(t))
	require.Zero(t, h.Own(h.Must(ipc.ExportLegacy(b))(t).Import())(t).Size())
}

var churner = h.NewRole("churner", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	var names []ipc.LegacyDescriptor
	parent.Recv(&names)
	closeAll(t, h.Must(names[0].Import())(t))
	warmedUp(e)
	resources := []memory.Resource{memory.Plain(), e.Pool(memory.PoolOptions{}), virtual(t, e, memory.VirtualOptions{})}
	h.Together(t, 2*len(names)+len(resources), func(i int) error {
		next := func() (*memory.Buffer, error) { return resources[i].Alloc(e.S, 4*h.MiB) }
		if i >= len(resources) {
			next = names[i%len(names)].Import
		}
		for range 100 {
			b, err := next()
			if err = errors.Join(err, b.Close()); err != nil {
				return err
			}
		}
		return nil
	})
})

func TestLegacyImportsOverlapEachOtherAndAllocations(t *testing.T) {
	e := begin(t)
	var names []ipc.LegacyDescriptor
	for _, size := range []int{4 * h.MiB, 4 * h.MiB, h.KiB, h.KiB} {
		names = append(names, h.Must(ipc.ExportLegacy(filled(e, memory.Plain(), size, 1)))(t))
	}
	warmedUp(e)
	churner.Start(t).Send(names)
}

func TestLegacyExportOfAnInnerPointer(t *testing.T) {
	e := begin(t)
	b := filled(e, memory.Plain(), h.MiB, 1)
	inner := h.Own(memory.Wrap(e.Dev, b.Ptr()+viewAt, viewSize, nil))(t)
	d := h.Must(ipc.ExportLegacy(inner))(t)
	warmedUp(e)
	if !h.OnGPU() { // cuda.h wants the base, though driver 580 takes any pointer
		stop := sim.Record()
		h.Must(ipc.ExportLegacy(h.Own(memory.Wrap(e.Dev, b.Ptr()+1, 1, nil))(t)))(t)
		seen := stop()
		require.Contains(t, seen[:slices.Index(seen, "cuIpcGetMemHandle")], "cuMemGetAddressRange")
	}
	require.Equal(t, h.Must(ipc.ExportLegacy(h.Own(b.View(viewAt, viewSize))(t)))(t), d)
	holds(t, e, h.Own(d.Import())(t), 1, viewAt)
}
