package share

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

var byFabric = memory.VirtualOptions{Sharing: memory.ShareFabric}

// withFabric reports whether to go on: on the simulator in a process with a working fabric, and on
// hardware if it has one.
func withFabric(t *testing.T) bool {
	t.Helper()
	if !h.OnGPU() {
		return h.Isolated(t, otherMachine(func(cfg *sim.Config) { cfg.Fabric = sim.FabricWorking }))
	}
	_, err := memory.NewVirtual(h.Must(core.OpenDevice(0))(t), byFabric)
	if errors.Is(err, core.ErrUnsupported) {
		t.Skipf("needs fabric memory: %v", err)
	}
	require.NoError(t, err)
	return true
}

func TestFiveChunksByFabric(t *testing.T) {
	if withFabric(t) {
		shareFiveChunks(t, memory.VirtualOptions{Sharing: memory.ShareAuto}, ipc.ViaFabric)
	}
}

func TestWrappedVirtualMemoryByFabric(t *testing.T) {
	if withFabric(t) {
		shareWrapped(t, byFabric, ipc.ViaFabric)
	}
}

func TestFailureAtAnyFabricChunkUndoesEverything(t *testing.T) {
	if h.NeedSim(t, "injected failures"); withFabric(t) {
		failAtEveryChunk(t, byFabric)
	}
}

func TestFabricDescriptorIsPlainData(t *testing.T) {
	if !withFabric(t) {
		return
	}
	e := begin(t)
	v := virtual(t, e, byFabric)
	b := chunked(t, e, v, 4, 1, 2)
	before := len(h.FDs(t))
	d, again := h.Must(ipc.ExportFabric(b))(t), h.Must(ipc.ExportFabric(b))(t)
	require.Len(t, h.FDs(t), before)
	require.True(t, d == again)
	require.Equal(t, h.Must(d.MarshalBinary())(t), h.Must(again.MarshalBinary())(t))
	require.False(t, d.Equal(h.Must(ipc.ExportFabric(h.Own(b.View(1, b.Size()-1))(t)))(t)))
	require.False(t, d.Equal(h.Must(ipc.ExportFabric(grown(t, e, v, 1, 2)))(t)))
	refused(t, h.Err(ipc.ExportFD(b)), core.ErrInvalid, "memory.ShareFD")

	var parsed ipc.FabricDescriptor
	require.NoError(t, json.Unmarshal(h.Must(json.Marshal(d))(t), &parsed))
	require.True(t, d == parsed)
	layout := d.Layout()
	require.True(t, d == h.Must(ipc.NewFabricDescriptor(d.Handles(), layout))(t))
	layout.Device = core.UUID{}
	rebuilt := h.Must(ipc.NewFabricDescriptor(d.Handles(), layout))(t)
	require.True(t, rebuilt.Equal(d))
	e.Check(e.S, h.Own(rebuilt.Import(ipc.ImportOptions{}))(t), 4, 0)
}

func TestStaleAndMadeUpFabricHandles(t *testing.T) {
	if !withFabric(t) {
		return
	}
	e := begin(t)
	b := chunked(t, e, virtual(t, e, byFabric), 4, 1, 1)
	d := h.Must(ipc.ExportFabric(b))(t)
	madeUp := h.Must(ipc.NewFabricDescriptor([][64]byte{d.Handles()[0], garbage()}, d.Layout()))(t)
	explained(t, h.Err(madeUp.Import(ipc.ImportOptions{})), "chunk 2 of 2")
	closeAll(t, b)
	e.Sync()
	explained(t, h.Err(d.Import(ipc.ImportOptions{})), "chunk 1 of 2")
}

func explained(t *testing.T, err error, where string) {
	t.Helper()
	require.ErrorAs(t, err, new(bindings.Result))
	for _, part := range []string{where, "stale", "made up", "IMEX channel"} {
		require.ErrorContains(t, err, part)
	}
}

var fabricOutsider = h.NewRole("fabric outsider", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	var d ipc.FabricDescriptor
	parent.Recv(&d)
	explained(t, h.Err(d.Import(ipc.ImportOptions{})), "chunk 1 of 1")
	explained(t, h.Err(attach(t, parent).Recv(e.Ctx, e.S)), "chunk 1 of 1")
})

func TestFabricNeedsTheSameChannel(t *testing.T) {
	if h.NeedSim(t, "a second IMEX channel"); !withFabric(t) {
		return
	}
	e := begin(t)
	b := chunked(t, e, virtual(t, e, byFabric), 4, 1)
	for _, change := range []func(*sim.Config){
		func(cfg *sim.Config) { cfg.IMEXChannel++ },
		func(cfg *sim.Config) { cfg.Fabric = sim.FabricRefused },
	} {
		child, c := spawn(t, fabricOutsider, otherMachine(change))
		child.Send(h.Must(ipc.ExportFabric(b))(t))
		require.NoError(t, c.Send(e.Ctx, e.S, b, nil))
		refused(t, c.WaitReturned(e.Ctx, b), ipc.ErrRefused)
	}
}

func withoutFabric(t *testing.T) {
	e := begin(t)
	_, err := memory.NewVirtual(e.Dev, byFabric)
	if h.OnGPU() && err == nil {
		t.Skip("needs a device that refuses fabric memory")
	}
	refused(t, err, core.ErrUnsupported, "NVLink", "IMEX")
	v := virtual(t, e, memory.VirtualOptions{Sharing: memory.ShareAuto})
	require.Equal(t, memory.ShareFD, v.Sharing())
	require.Equal(t, ipc.ViaFD, h.Must(ipc.TransportOf(e.Alloc(v, 1)))(t))

	madeUp := h.Must(ipc.NewFabricDescriptor([][64]byte{garbage()}, ipc.ChunkLayout{Sizes: []int{v.Granularity()}, Size: 1}))(t)
	explained(t, h.Err(madeUp.Import(ipc.ImportOptions{})), "chunk 1 of 1")
}

func TestMachineWithoutFabric(t *testing.T) {
	t.Run("reported and refused", withoutFabric)
	t.Run("not reported", func(t *testing.T) {
		if h.Isolated(t, otherMachine(func(cfg *sim.Config) { cfg.Fabric = sim.FabricAbsent })) {
			withoutFabric(t)
		}
	})
}

func TestOnlyARefusalIsBlamedOnTheFabric(t *testing.T) {
	h.NeedSim(t, "injected failures")
	e := begin(t)
	for status, blamed := range map[bindings.Result]bool{
		bindings.ErrNotPermitted: true, bindings.ErrNotSupported: true, bindings.ErrInvalidValue: true,
		bindings.ErrOutOfMemory: false, bindings.ErrUnknown: false,
	} {
		stop := sim.Inject(sim.Fault{Function: "cuMemCreate", Times: -1, Status: status})
		_, explicit := memory.NewVirtual(e.Dev, byFabric)
		_, auto := memory.NewVirtual(e.Dev, memory.VirtualOptions{Sharing: memory.ShareAuto})
		stop()
		refused(t, explicit, status)
		require.Equal(t, blamed, strings.Contains(explicit.Error(), "IMEX"), explicit)
		require.Equal(t, blamed, auto == nil, auto)
	}
}

var fabricNeighbour = h.NewRole("fabric neighbour", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	var d ipc.FabricDescriptor
	parent.Recv(&d)
	err := h.Err(d.Import(ipc.ImportOptions{}))
	refused(t, err, bindings.ErrInvalidDevice, d.Layout().Device.String(), e.Dev.UUID().String())
	require.NotContains(t, err.Error(), "stale")
	require.NotContains(t, err.Error(), "IMEX")
})

func TestFabricImportNamesTheGPUsOfBothContainers(t *testing.T) {
	if !h.Isolated(t, twoDevices("0")) {
		return
	}
	e := begin(t)
	child := fabricNeighbour.Start(t, twoDevices("1"))
	child.Send(h.Must(ipc.ExportFabric(chunked(t, e, virtual(t, e, byFabric), 4, 1)))(t))
	child.Wait()
}
