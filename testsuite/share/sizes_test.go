package share

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// machineWith reports whether to go on: on the simulator in a process whose device is large, and on
// hardware if so many bytes are free.
func machineWith(t *testing.T, bytes int) bool {
	t.Helper()
	if !h.OnGPU() {
		return h.Isolated(t, otherMachine(func(cfg *sim.Config) {
			cfg.Devices, cfg.Fabric = []sim.Device{{Memory: int64(bytes + h.GiB)}}, sim.FabricWorking
		}))
	}
	free, _, err := h.Must(core.OpenDevice(0))(t).Memory()
	if require.NoError(t, err); free < bytes+h.GiB {
		t.Skipf("needs %d GiB of free device memory, and has %d", bytes/h.GiB+1, free/h.GiB)
	}
	return true
}

// eachGiB visits b a gibibyte at a time, with a seed for each. The simulator keeps in host memory all that is
// touched, so there only the end of each is.
func eachGiB(t *testing.T, b *memory.Buffer, visit func(part *memory.Buffer, seed uint32)) {
	t.Helper()
	for start := 0; start < b.Size(); start += h.GiB {
		from, to := start, min(start+h.GiB, b.Size())
		if !h.OnGPU() {
			from = max(from, to-64*h.KiB)
		}
		part := h.Must(b.View(from, to-from))(t)
		visit(part, uint32(start/h.GiB))
		closeAll(t, part)
	}
}

// largeReceiver checks one message or frame of each size that it is told, and adds 1 to a message.
var largeReceiver = h.NewRole("large receiver", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	c := attach(t, parent)
	var want large
	parent.Recv(&want)
	check := func(part *memory.Buffer, seed uint32) { e.Check(e.S, part, seed, 0) }
	if want.Ring {
		frame := h.Must(h.Own(ipc.JoinRing(e.Ctx, c, e.S))(t).Next(e.Ctx))(t)
		require.Equal(t, want.Size, frame.Len)
		eachGiB(t, frame.Slot, check)
		require.NoError(t, frame.Release())
		return
	}
	m := receive(t, e, c)
	require.Equal(t, want.Size, m.Buffer.Size())
	eachGiB(t, m.Buffer, check)
	eachGiB(t, m.Buffer, func(part *memory.Buffer, _ uint32) { e.Add(e.S, part, 1) })
	closeAll(t, m)
	require.NoError(t, c.Shutdown(e.Ctx))
	warmedUp(e)
})

type large struct {
	Size int
	Ring bool
}

func sendLarge(t *testing.T, e *h.Env, r memory.Resource, size int) {
	t.Helper()
	child, c := spawn(t, largeReceiver)
	child.Send(large{Size: size})
	b := e.Alloc(r, size)
	eachGiB(t, b, func(part *memory.Buffer, seed uint32) { e.Fill(e.S, part, seed) })
	require.NoError(t, errors.Join(c.Send(e.Ctx, e.S, b, nil), c.WaitReturned(e.Ctx, b)))
	eachGiB(t, b, func(part *memory.Buffer, seed uint32) { e.Check(e.S, part, seed, 1) })
	require.NoError(t, c.Shutdown(e.Ctx))
	child.Wait()
}

const (
	largest       = 32 * h.GiB
	largestOnHost = 5 * h.GiB // pinning takes almost half a second for each
)

func TestLargestBuffers(t *testing.T) {
	for name, resource := range map[string]func(*testing.T, *h.Env) memory.Resource{
		"arena": func(t *testing.T, e *h.Env) memory.Resource {
			return h.Own(memory.NewArena(e.Dev, memory.ArenaOptions{}))(t)
		},
		"legacy": func(*testing.T, *h.Env) memory.Resource { return memory.Plain() },
		"fd":     func(t *testing.T, e *h.Env) memory.Resource { return virtual(t, e, memory.VirtualOptions{}) },
		"fabric": func(t *testing.T, e *h.Env) memory.Resource {
			if h.OnGPU() {
				withFabric(t)
			}
			return virtual(t, e, byFabric)
		},
		"host memory by fd": func(t *testing.T, e *h.Env) memory.Resource {
			h.NeedHostPools(t)
			var host unix.Sysinfo_t
			if require.NoError(t, unix.Sysinfo(&host)); h.OnGPU() && host.Freeram*uint64(host.Unit) < 2*largestOnHost {
				t.Skip("needs 10 GiB of free host memory")
			}
			return virtual(t, e, memory.VirtualOptions{Location: memory.OnNode(0)})
		},
	} {
		t.Run(name, func(t *testing.T) {
			if machineWith(t, largest) {
				e, size := begin(t), largest
				if strings.HasPrefix(name, "host") {
					size = largestOnHost
				}
				sendLarge(t, e, resource(t, e), size)
			}
		})
	}
}

func TestLargestRing(t *testing.T) {
	if !machineWith(t, largest) {
		return
	}
	e := begin(t)
	child, c := spawn(t, largeReceiver)
	child.Send(large{Size: largest, Ring: true})
	ring := h.Own(ipc.NewRing(e.S, virtual(t, e, memory.VirtualOptions{}), ipc.RingOptions{Slots: 1, SlotSize: largest}))(t)
	require.NoError(t, ring.AddReader(e.Ctx, c))
	eachGiB(t, h.Must(ring.Acquire(e.Ctx))(t), func(part *memory.Buffer, seed uint32) { e.Fill(e.S, part, seed) })
	require.NoError(t, errors.Join(ring.Publish(largest, nil), ring.Close(), c.Shutdown(e.Ctx)))
	child.Wait()
}

// largestPooled is the most that the driver can import from a pool.
const largestPooled = 5248 * h.MiB

var largePools = map[string]func(*testing.T, *h.Env) *memory.Pool{
	"device": func(_ *testing.T, e *h.Env) *memory.Pool {
		return e.Pool(memory.PoolOptions{Shareable: true, MaxSize: 6 * h.GiB})
	},
	"pinned": func(t *testing.T, e *h.Env) *memory.Pool {
		h.NeedHostPools(t)
		return e.Watch(memory.NewPinnedPool(e.Dev, memory.PinnedPoolOptions{Shareable: true, MaxSize: 6 * h.GiB}))
	},
}

func TestLargestPoolBuffer(t *testing.T) {
	for name, pool := range largePools {
		t.Run(name, func(t *testing.T) {
			if machineWith(t, 6*h.GiB) {
				e := begin(t)
				sendLarge(t, e, pool(t, e), largestPooled)
			}
		})
	}
}

func TestPoolBufferThatWouldCrashItsImporterIsRefusedOnBothSides(t *testing.T) {
	for name, sizes := range map[string][]int{"too large": {largestPooled + 2*h.MiB}, "in one block too many": {2 * h.MiB, largestPooled}} {
		t.Run(name, func(t *testing.T) {
			if len(sizes) > 1 {
				h.NeedGPU(t, "a pool that starts a large buffer in the middle of a block")
			}
			if !machineWith(t, 6*h.GiB) {
				return
			}
			e := begin(t)
			pool := largePools["device"](t, e)
			imported, b := importOwn(t, pool), (*memory.Buffer)(nil)
			for _, size := range sizes {
				b = e.Alloc(pool, size)
			}
			if e.Sync(); len(sizes) > 1 && b.Ptr()%(32*h.MiB) == 0 {
				t.Skip("needs a driver that puts a large buffer in the middle of a block")
			}
			sender, _ := loop(t)
			view := h.Own(b.View(0, h.KiB))(t) // the importer would map all of it
			for _, err := range []error{sender.Send(e.Ctx, e.S, b, nil), sender.Send(e.Ctx, e.S, view, nil), h.Err(ipc.ExportBuffer(b))} {
				refused(t, err, core.ErrInvalid, "5248 MiB", "virtual memory")
			}

			// As an earlier cugo, or other code, would export it.
			d := ipc.BufferDescriptor{Data: h.Must(e.Driver().MemPoolExportPointer(b.Ptr()))(t), Size: b.Size()}
			if len(sizes) == 1 {
				refused(t, h.Err(imported.Import(d)), core.ErrInvalid, "virtual memory")
			}
			if version := h.DriverVersion(t); version != 13000 {
				t.Skipf("the rest needs the export data of driver 13000, and this is %d", version)
			}
			d.Size = h.KiB
			refused(t, h.Err(imported.Import(d)), core.ErrInvalid, "virtual memory")
		})
	}
}
