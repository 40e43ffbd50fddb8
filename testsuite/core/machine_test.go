package core_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestDevicesAreFoundByUUID(t *testing.T) {
	devices := []sim.Device{{UUID: [16]byte{1}}, {UUID: [16]byte{2}}, {UUID: [16]byte{3}}}
	if !h.Isolated(t, h.Machine(sim.Config{Devices: devices, Visible: "2,0"})) {
		return
	}
	assert.Equal(t, 2, h.Must(core.DeviceCount())(t))
	assert.Equal(t, 1, h.Must(core.OpenDeviceByUUID(core.UUID{1}))(t).Ordinal())
	assert.Equal(t, core.UUID{3}, h.Must(core.OpenDevice(0))(t).UUID())
	refused(t, h.Err(core.OpenDeviceByUUID(core.UUID{2})), core.ErrNoDevice, core.UUID{2}.String(), "CUDA_VISIBLE_DEVICES")
}

func TestNoDevice(t *testing.T) {
	if !h.Isolated(t, h.Machine(sim.Config{Visible: "-1"})) {
		return
	}
	refused(t, h.Err(core.OpenDevice(0)), core.ErrNoDevice)
}

func TestObjectsOfTwoDevicesDoNotMix(t *testing.T) {
	if !h.Isolated(t, twoDevices) {
		return
	}
	e := h.New(t)
	w, second := newWorld(t, e), e.Devs[1]
	s, k := h.Own(second.NewStream())(t), e.Kernels(second)
	event := h.Own(second.NewTimingEvent())(t)
	require.NoError(t, errors.Join(event.Record(s), w.event.Record(e.S)))
	graph := h.Own(second.Capture(func(*core.Stream) error { return nil }))(t)
	plain := e.Alloc(memory.Plain(), h.KiB)
	e.Fill(e.S, plain, 1)
	cycle(t, w.cache, e.S, 8)
	e.Sync()
	for i, err := range []error{
		h.Err(w.pool.Alloc(s, 8)), h.Err(w.cache.Alloc(s, 8)), h.Err(newVirtual(t, e, memory.VirtualOptions{}).Alloc(s, 8)),
		h.Err(h.Must(memory.NewGraphMemory(e.Dev))(t).Alloc(s, 8)), h.Err(memory.Wrap(second, plain.Ptr(), 8, nil)),
		h.Err(memory.NewVirtual(e.Dev, memory.VirtualOptions{Location: memory.OnDevice(second)})), h.Err(second.WrapStream(e.S.Handle())),
		e.K.Empty.Launch(s, one), k.AddWords.Launch(s, one, plain, uint64(1), uint32(1)), k.AddWords.Launch(s, one, w.buffer, uint64(1), uint32(1)),
		memory.Fill(s, plain, uint8(0)), memory.Upload(e.Ctx, s, plain, make([]byte, h.KiB)), plain.Use(s),
		w.event.Record(s), h.Err(event.Since(w.event)), w.exec.Launch(s), w.exec.Update(graph),
	} {
		assert.ErrorIs(t, err, core.ErrWrongDevice, "call %d", i)
	}
	e.Check(e.S, plain, 1, 0)
}

func TestCopyAndOrderAcrossDevices(t *testing.T) {
	if !h.Isolated(t, twoDevices) {
		return
	}
	e := h.New(t)
	pool, s := newPool(e), h.Own(e.Devs[1].NewStream())(t)
	here, there := e.Alloc(pool, h.KiB), h.Own(memory.Plain().Alloc(s, h.KiB))(t)
	assert.Same(t, e.Devs[1], there.Device())
	e.Fill(e.S, here, 1)
	open := e.Hold(s)
	require.NoError(t, errors.Join(s.WaitStream(e.S), memory.Copy(s, there, here), here.Close()))
	assert.Equal(t, h.KiB, e.Used(pool))
	open()
	e.Check(s, there, 1, 0)

	kinds := []memory.Resource{memory.Pinned(), memory.Managed()}
	if h.DriverVersion(t) >= 12060 {
		kinds = append(kinds, e.Watch(memory.NewPinnedPool(e.Dev, memory.PinnedPoolOptions{MaxSize: 32 * h.MiB})))
	}
	for _, r := range kinds {
		b := e.Alloc(r, h.KiB)
		e.Sync()
		e.Fill(s, b, 2)
		e.Check(s, b, 2, 0)
	}
}

func TestPoolPeers(t *testing.T) {
	if !h.Isolated(t, h.Machine(sim.Config{Devices: make([]sim.Device, 3)})) {
		return
	}
	e := h.New(t)
	pool, s := newPool(e), h.Own(e.Devs[1].NewStream())(t)
	b := e.Alloc(pool, h.KiB)
	e.Sync()
	set := func(pool *memory.Pool, peers ...*core.Device) (requests int) {
		return len(record("cuMemPoolSetAccess", func() { require.NoError(t, pool.SetPeers(peers...)) }))
	}
	assert.Empty(t, h.Must(pool.Peers())(t))
	assert.Equal(t, 1, set(pool, e.Devs[0], e.Devs[1], e.Devs[1]))
	assert.Equal(t, e.Devs[1:2], h.Must(pool.Peers())(t))
	assert.Zero(t, set(pool, e.Devs[1]))
	e.Fill(s, b, 1)
	e.Check(s, b, 1, 0)
	assert.Equal(t, 1, set(pool, e.Devs[2]))
	assert.Equal(t, e.Devs[2:], h.Must(pool.Peers())(t))
	refused(t, memory.Fill(s, b, uint8(0)), core.ErrWrongDevice, "peer")

	set(pool, e.Devs...)
	revocations := record("cuMemPoolSetAccess", func() { require.NoError(t, errors.Join(b.Close(), pool.Close())); e.Sync() })
	assert.Len(t, revocations, 2)
	assert.Empty(t, h.Must(newPool(e).Peers())(t), "a new pool inherits no access")

	current := h.Must(memory.CurrentPool(e.Dev))(t)
	set(current, e.Devs[2])
	assert.Equal(t, e.Devs[2:], h.Must(h.Must(memory.CurrentPool(e.Dev))(t).Peers())(t))
}

func TestVirtualPeers(t *testing.T) {
	if !h.Isolated(t, twoDevices) {
		return
	}
	e := h.New(t)
	s := h.Own(e.Devs[1].NewStream())(t)
	refused(t, e.Alloc(newVirtual(t, e, memory.VirtualOptions{}), 1).Use(s), core.ErrWrongDevice)
	b := e.Alloc(newVirtual(t, e, memory.VirtualOptions{Grant: memory.Grant{Peers: e.Devs, PeerAccess: memory.ReadOnly}}), 1)
	e.Fill(e.S, b, 1)
	e.Sync()
	e.Check(s, b, 1, 0)
	flags := h.Must(e.Driver().MemGetAccess(bindings.MemLocation{Type: bindings.MemLocationTypeDevice, ID: 1}, b.Ptr()))(t)
	assert.EqualValues(t, bindings.MemAccessFlagsProtRead, flags)
}

func TestLesserMachines(t *testing.T) {
	pinnedPool := func(e *h.Env, where memory.Location) (*memory.Pool, error) {
		return memory.NewPinnedPool(e.Dev, memory.PinnedPoolOptions{MaxSize: 32 * h.MiB, Location: where})
	}
	for name, test := range map[string]struct {
		machine sim.Config
		check   func(t *testing.T, e *h.Env)
	}{
		"no pools": {sim.Config{Without: sim.Pools}, func(t *testing.T, e *h.Env) {
			assert.Equal(t, memory.Plain(), h.Must(memory.Default(e.Dev))(t))
			for _, err := range []error{h.Err(memory.NewPool(e.Dev, memory.PoolOptions{})), h.Err(memory.CurrentPool(e.Dev)), h.Err(memory.NewGraphMemory(e.Dev))} {
				refused(t, err, core.ErrUnsupported, "memory.Plain")
			}
		}},
		"no pool sharing": {sim.Config{Without: sim.PoolSharing}, func(t *testing.T, e *h.Env) {
			refused(t, h.Err(memory.NewPool(e.Dev, memory.PoolOptions{Shareable: true})), core.ErrUnsupported, "cannot share pools")
			e.Alloc(newPool(e), h.KiB)
		}},
		"no virtual memory": {sim.Config{Without: sim.VirtualMemory}, func(t *testing.T, e *h.Env) {
			refused(t, h.Err(memory.NewVirtual(e.Dev, memory.VirtualOptions{})), core.ErrUnsupported, "virtual memory")
		}},
		"no RDMA": {sim.Config{Without: sim.RDMA}, func(t *testing.T, e *h.Env) {
			refused(t, h.Err(memory.NewVirtual(e.Dev, memory.VirtualOptions{RDMA: true})), core.ErrUnsupported, "RDMA")
		}},
		"no NUMA": {sim.Config{Without: sim.HostNUMA, DriverVersion: 13000}, func(t *testing.T, e *h.Env) {
			refused(t, h.Err(pinnedPool(e, memory.OnNode(0))), core.ErrUnsupported, "memory.Pinned")
			refused(t, h.Err(memory.NewPinnedPool(e.Dev, memory.PinnedPoolOptions{Shareable: true})), core.ErrUnsupported, "NUMA")
			refused(t, h.Err(memory.NewVirtual(e.Dev, memory.VirtualOptions{Location: memory.OnNode(0)})), core.ErrUnsupported, "NUMA")
		}},
		"no peer access": {sim.Config{Without: sim.PeerAccess, Devices: make([]sim.Device, 2)}, func(t *testing.T, e *h.Env) {
			assert.False(t, h.Must(e.Devs[1].CanAccess(e.Dev))(t))
			refused(t, newPool(e).SetPeers(e.Devs[1]), core.ErrUnsupported, "device 1")
			refused(t, h.Err(memory.NewVirtual(e.Dev, memory.VirtualOptions{Grant: memory.Grant{Peers: e.Devs}})), core.ErrUnsupported, "device 1")
		}},
		"no concurrent managed access": {sim.Config{Without: sim.ConcurrentManaged}, func(t *testing.T, e *h.Env) {
			e.Alloc(memory.Managed(), h.KiB)
			b := e.Alloc(memory.Managed(), h.KiB)
			warnings := h.TakeWarnings()
			require.Len(t, warnings, 1)
			assert.ErrorContains(t, warnings[0], "must not touch")
			refused(t, memory.Prefetch(e.S, b, memory.OnDevice(e.Dev)), core.ErrUnsupported, "concurrent")
			refused(t, memory.SetPreferred(b, memory.OnDevice(e.Dev)), core.ErrUnsupported, "concurrent")
		}},
		"working fabric": {sim.Config{Fabric: sim.FabricWorking}, func(t *testing.T, e *h.Env) {
			assert.Equal(t, memory.ShareFabric, newVirtual(t, e, memory.VirtualOptions{Sharing: memory.ShareAuto}).Sharing())
		}},
		"no fabric": {sim.Config{Fabric: sim.FabricAbsent}, func(t *testing.T, e *h.Env) {
			refused(t, h.Err(memory.NewVirtual(e.Dev, memory.VirtualOptions{Sharing: memory.ShareFabric})), core.ErrUnsupported, "NVLink", "IMEX")
			assert.Equal(t, memory.ShareFD, newVirtual(t, e, memory.VirtualOptions{Sharing: memory.ShareAuto}).Sharing())
		}},
		"driver 12.4": {sim.Config{DriverVersion: 12040}, func(t *testing.T, e *h.Env) {
			refused(t, h.Err(memory.NewManagedPool(e.Dev, memory.ManagedPoolOptions{})), core.ErrUnsupported, "13.0", "memory.Managed")
			refused(t, memory.Discard(e.S, e.Alloc(memory.Managed(), h.KiB)), core.ErrUnsupported, "13.0")
			refused(t, h.Err(pinnedPool(e, memory.OnHost())), core.ErrUnsupported, "13.0")
		}},
		"driver 12.6": {sim.Config{DriverVersion: 12060}, func(t *testing.T, e *h.Env) {
			pool := e.Watch(pinnedPool(e, memory.Location{}))
			assert.Equal(t, memory.OnNode(0), pool.Location())
			e.Alloc(pool, h.KiB)
		}},
		"little memory": {sim.Config{Devices: []sim.Device{{Memory: 256 * h.MiB}}}, func(t *testing.T, e *h.Env) {
			size := e.FreeMemory() * 3 / 4
			cache := h.Own(memory.NewCache(memory.Plain(), h.GiB))(t)
			for _, r := range []memory.Resource{memory.Plain(), newVirtual(t, e, memory.VirtualOptions{})} {
				cycle(t, cache, e.S, size)
				b := e.Alloc(r, size)
				refused(t, h.Err(cache.Alloc(e.S, size)), core.ErrOutOfMemory)
				require.NoError(t, b.Close())
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			if h.Isolated(t, h.Machine(test.machine)) {
				test.check(t, h.New(t))
			}
		})
	}
}
