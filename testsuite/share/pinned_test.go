package share

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func pinnedPool(t *testing.T, e *h.Env) *memory.Pool {
	t.Helper()
	h.NeedHostPools(t)
	opts := memory.PinnedPoolOptions{Shareable: true, MaxSize: 64 * h.MiB, Location: memory.OnNode(0)}
	pool := e.Watch(memory.NewPinnedPool(e.Dev, opts))
	warmedUp(e)
	return pool
}

var pinnedImporter = h.NewRole("pinned importer", func(t *testing.T, parent *h.Parent) {
	var info ipc.PoolInfo
	var name ipc.BufferDescriptor
	parent.Recv(&info)
	parent.Recv(&name)
	d := h.Own(ipc.NewPoolDescriptor(int(parent.Files[0].Fd()), info))(t)
	closeAll(t, h.Must(d.Import())(t)) // the process's first use of the driver

	e := begin(t)
	for round := range uint32(2) {
		pool := h.Own(d.Import())(t)
		require.Equal(t, info, pool.Info())
		refused(t, pool.SetPeers(), core.ErrInvalid, "every device")
		b := h.Own(pool.Import(name))(t)
		require.True(t, b.HostAccessible())
		require.Equal(t, kernels.Word(6, 100)+round, h.Must(memory.Slice[uint32](b))(t)[100])
		if round == 0 {
			closeAll(t, b)
			importsAreCounted(t, e, func() (*memory.Buffer, error) { return pool.Import(name) }, 6, 0)
			b = h.Own(pool.Import(name))(t)
		}
		s := h.Own(e.Devs[len(e.Devs)-1].NewStream())(t)
		e.Add(s, b, 1)
		closeAll(t, b, pool)
		warmedUp(e)
	}

	// These take the addresses that the pool had, which fails if the driver has left them mapped.
	for i := range 64 {
		e.Alloc(memory.Plain(), (2+30*(i%2))*h.MiB)
	}
})

func sharePinnedPool(t *testing.T) {
	e := begin(t)
	pool := pinnedPool(t, e)
	b := filled(e, pool, 64*h.KiB, 6)
	d := h.Own(ipc.ExportPool(pool))(t)
	require.True(t, d.Info().Pinned)
	child := pinnedImporter.Start(t, h.Files(fileOf(t, d.FD())))
	child.Send(d.Info())
	child.Send(h.Must(ipc.ExportBuffer(b))(t))
	child.Wait()
	e.Check(h.Own(e.Devs[len(e.Devs)-1].NewStream())(t), b, 6, 2)
}

func TestPinnedPoolCrosses(t *testing.T) { sharePinnedPool(t) }

func TestPinnedPoolServesEveryDevice(t *testing.T) {
	if h.Isolated(t, twoDevices("")) {
		sharePinnedPool(t)
	}
}

// The driver leaves an imported pinned pool's blocks mapped, which fails the next mapping there.
func TestClosedPinnedPoolLeavesNothingMapped(t *testing.T) {
	const block = 32 * h.MiB
	e := begin(t)
	h.NeedHostPools(t)
	pool := e.Watch(memory.NewPinnedPool(e.Dev, memory.PinnedPoolOptions{Shareable: true, MaxSize: 4 * block, Location: memory.OnNode(0)}))
	names := []ipc.BufferDescriptor{
		h.Must(ipc.ExportBuffer(e.Alloc(pool, h.KiB)))(t), h.Must(ipc.ExportBuffer(e.Alloc(pool, 2*block)))(t),
	}
	imported := h.Own(h.Own(ipc.ExportPool(pool))(t).Import())(t)
	small, large := h.Own(imported.Import(names[0]))(t), h.Own(imported.Import(names[1]))(t)
	first := small.Ptr() &^ (block - 1)
	closeAll(t, large)
	e.Sync() // the driver now drops that buffer's blocks, and keeps the other's until the end
	if h.OnGPU() {
		closeAll(t, small, imported)
	} else { // the simulator leaves nothing mapped, so there the calls that clear the blocks are counted
		stop := sim.Record()
		closeAll(t, small, imported)
		calls := strings.Join(stop(), " ")
		_, after, _ := strings.Cut(calls, "cuMemPoolDestroy")
		require.GreaterOrEqual(t, strings.Count(after, "cuMemSetAccess"), 3, calls)
	}
	warmedUp(e)

	// These are raw calls, since cugo's own would get past a stray mapping.
	driver, device := e.Driver(), bindings.MemLocation{Type: bindings.MemLocationTypeDevice}
	chunk := h.Must(driver.MemCreate(block, bindings.MemAllocationProp{Type: bindings.MemAllocationTypePinned, Location: device}, 0))(t)
	for i := range bindings.DevicePtr(3) {
		at := h.Must(driver.MemAddressReserve(block, 0, first+i*block, 0))(t)
		require.NoError(t, errors.Join(driver.MemMap(at, block, 0, chunk, 0),
			driver.MemSetAccess(at, block, []bindings.MemAccessDesc{{Location: device, Flags: bindings.MemAccessFlagsProtReadWrite}}),
			driver.MemUnmap(at, block), driver.MemAddressFree(at, block)))
	}
	require.NoError(t, driver.MemRelease(chunk))
}

func TestVirtualMemoryGetsPastAStrayMapping(t *testing.T) {
	h.NeedSim(t, "injected failures")
	e := begin(t)
	stop := sim.Inject(sim.Fault{Function: "cuMemSetAccess", Status: bindings.ErrAlreadyMapped})
	b, err := virtual(t, e, memory.VirtualOptions{}).Alloc(e.S, 1)
	require.Len(t, stop(), 1)
	e.Fill(e.S, h.Own(b, err)(t), 1)
	e.Check(e.S, b, 1, 0)
}

func TestRefusedGrantIsRetriedOnce(t *testing.T) {
	h.NeedSim(t, "injected failures")
	e := begin(t)
	d := h.Own(ipc.ExportPool(pinnedPool(t, e)))(t)
	stop := sim.Inject(sim.Fault{Function: "cuMemPoolSetAccess", Times: -1, Status: bindings.ErrAlreadyMapped})
	err := h.Err(d.Import())
	require.Len(t, stop(), 2)
	refused(t, err, bindings.ErrAlreadyMapped)

	stop = sim.Inject(sim.Fault{Function: "cuMemPoolSetAccess", Status: bindings.ErrAlreadyMapped})
	pool, err := d.Import()
	require.Len(t, stop(), 1)
	h.Own(pool, err)(t)
}

// falseLocations imports pools under descriptors that misplace them.
func falseLocations(t *testing.T) {
	e := begin(t)
	driverKnows := h.DriverVersion(t) >= 13020
	for _, pool := range []*memory.Pool{pinnedPool(t, e), e.Pool(shareable)} {
		name := h.Must(ipc.ExportBuffer(filled(e, pool, h.KiB, 5)))(t)
		d := h.Own(ipc.ExportPool(pool))(t)
		info := d.Info()
		info.Pinned, info.Node = !info.Pinned, 0
		wrong := h.Own(ipc.NewPoolDescriptor(d.FD(), info))(t)

		// An older driver tells where the memory is only by its first pointer.
		imported, err := wrong.Import()
		if !driverKnows {
			err = h.Err(h.Own(imported, err)(t).Import(name))
			closeAll(t, imported)
		}
		refused(t, err, core.ErrInvalid, "the descriptor says")

		b := h.Own(h.Own(d.Import())(t).Import(name))(t)
		refused(t, h.Err(wrong.Import()), core.ErrInvalid, "the descriptor says")
		e.Check(e.S, b, 5, 0)
	}

	d := h.Own(ipc.ExportPool(pinnedPool(t, e)))(t)
	onNode := func(node int) (*ipc.PoolDescriptor, error) {
		info := d.Info()
		info.Node = node
		return ipc.NewPoolDescriptor(d.FD(), info)
	}
	refused(t, h.Err(onNode(-2)), core.ErrInvalid, "node -2")
	unknown := h.Own(h.Own(onNode(-1))(t).Import())(t)
	require.Equal(t, map[bool]int{true: 0, false: -1}[driverKnows], h.Own(unknown.Export())(t).Info().Node)
	closeAll(t, unknown)
	h.Own(d.Import())(t)
	refused(t, h.Err(h.Own(onNode(3))(t).Import()), core.ErrInvalid, "node 3", "node 0")
}

func TestPoolInAFalseLocationIsRefused(t *testing.T) {
	t.Run("this driver", falseLocations)
	t.Run("driver that knows", func(t *testing.T) {
		if h.Isolated(t, otherMachine(func(cfg *sim.Config) { cfg.DriverVersion = 13020 })) {
			falseLocations(t)
		}
	})
}
