package share

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func twoDevices(visible string) h.Option {
	return otherMachine(func(cfg *sim.Config) {
		cfg.Devices, cfg.Visible, cfg.Fabric = make([]sim.Device, 2), visible, sim.FabricWorking
	})
}

// sendEveryKind sends memory of device 0, bare and then leased, one message for each lease.
func sendEveryKind(t *testing.T, e *h.Env, c *ipc.Conn, pool *memory.Pool) []*memory.Buffer {
	t.Helper()
	all := []*memory.Buffer{
		filled(e, pool, h.KiB, 1), chunked(t, e, virtual(t, e, memory.VirtualOptions{}), 1, 1, 1),
		chunked(t, e, virtual(t, e, byFabric), 1, 1, 1), filled(e, memory.Plain(), h.KiB, 1),
	}
	sendBare(t, e, c, h.Own(ipc.ExportPool(pool))(t), h.Must(ipc.ExportBuffer(all[0]))(t), exportVirtual(t, all[1]), exportVirtual(t, all[2]),
		h.Must(ipc.ExportLegacy(all[3]))(t), h.Own(ipc.RecordEvent(e.S))(t).Descriptor())
	for _, b := range all {
		require.NoError(t, c.Send(e.Ctx, e.S, b, nil))
	}
	return all
}

var reversedImporter = h.NewRole("reversed importer", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	c := attach(t, parent)
	other, owner := e.Devs[0], e.Devs[1]
	s := h.Own(owner.NewStream())(t)
	d := receive(t, e, c).Descriptors
	require.Equal(t, owner.UUID(), d[0].(*ipc.PoolDescriptor).Info().Device)

	pool := h.Own(d[0].(*ipc.PoolDescriptor).Import())(t)
	require.Equal(t, owner, pool.Device())
	pooled := h.Own(pool.Import(d[1].(ipc.BufferDescriptor)))(t)
	require.NoError(t, h.Own(d[5].(ipc.EventDescriptor).Import())(t).WaitOn(s))
	all := []*memory.Buffer{pooled, h.Own(d[4].(ipc.LegacyDescriptor).Import())(t)}
	for _, d := range []mappable{d[2].(mappable), d[3].(mappable)} {
		refused(t, h.Err(d.Import(ipc.ImportOptions{Device: other})), core.ErrWrongDevice,
			fmt.Sprintf("device 1 (%v)", owner.UUID()), fmt.Sprintf("device 0 (%v)", other.UUID()))
		alone := h.Own(d.Import(ipc.ImportOptions{}))(t)
		refused(t, memory.Fill(e.S, alone, uint8(0)), core.ErrWrongDevice)
		e.Check(e.S, h.Own(d.Import(ipc.ImportOptions{Peers: []*core.Device{other}}))(t), 1, 0)
		all = append(all, alone)
	}
	for range 4 {
		all = append(all, h.Own(c.Recv(e.Ctx, s))(t).Buffer)
	}
	for _, b := range all {
		require.Equal(t, owner, b.Device())
		e.Check(s, b, 1, 0)
	}

	// With no device named, the chunks tell theirs.
	layout := d[2].(mappable).Layout()
	layout.Device = core.UUID{}
	fds := d[2].(*ipc.FDDescriptor).FDs()
	require.Equal(t, owner, h.Own(h.Own(ipc.NewFDDescriptor(fds, layout))(t).Import(ipc.ImportOptions{}))(t).Device())
	local := h.Own(ipc.ExportFD(e.Alloc(virtual(t, e, memory.VirtualOptions{}), 1)))(t)
	mixed := h.Own(ipc.NewFDDescriptor([]int{fds[0], local.FDs()[0]}, layout))(t)
	refused(t, h.Err(mixed.Import(ipc.ImportOptions{})), core.ErrWrongDevice, "chunk 2 of 2")

	// The exporter's grant to the other device did not travel, and this one does not travel back.
	require.Empty(t, h.Must(pool.Peers())(t))
	refused(t, memory.Fill(e.S, pooled, uint8(0)), core.ErrWrongDevice)
	require.NoError(t, pool.SetPeers(other))
	require.Equal(t, []*core.Device{other}, h.Must(h.Own(d[0].(*ipc.PoolDescriptor).Import())(t).Peers())(t))
	e.Check(e.S, pooled, 1, 0)
	parent.Send("granted")
	parent.Expect("revoked")
	e.Check(e.S, pooled, 1, 0)
})

func TestDevicesTravelByUUID(t *testing.T) {
	if !h.Isolated(t, twoDevices("")) {
		return
	}
	e := begin(t)
	pool := e.Pool(shareable)
	require.NoError(t, pool.SetPeers(e.Devs[1]))
	child, c := spawn(t, reversedImporter, twoDevices("1,0"))
	sendEveryKind(t, e, c, pool)
	child.Expect("granted")
	require.NoError(t, pool.SetPeers())
	child.Send("revoked")
	require.NoError(t, c.Shutdown(e.Ctx))
	child.Wait()
}

var blindImporter = h.NewRole("blind importer", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	c := attach(t, parent)
	d := receive(t, e, c).Descriptors
	hidden := d[0].(*ipc.PoolDescriptor).Info().Device
	errs := []error{
		h.Err(d[0].(*ipc.PoolDescriptor).Import()), h.Err(d[2].(mappable).Import(ipc.ImportOptions{})),
		h.Err(d[3].(mappable).Import(ipc.ImportOptions{})), h.Err(d[4].(ipc.LegacyDescriptor).Import()), h.Err(d[5].(ipc.EventDescriptor).Import()),
	}
	for range 4 {
		errs = append(errs, h.Err(c.Recv(e.Ctx, e.S)))
	}
	for _, err := range errs {
		refused(t, err, core.ErrNoDevice, hidden.String())
	}
	for range 2 {
		e.Check(e.S, receive(t, e, c).Buffer, 2, 0)
	}
})

func TestHiddenDeviceIsNamed(t *testing.T) {
	if !h.Isolated(t, twoDevices("")) {
		return
	}
	e := begin(t)
	onHost := []memory.Resource{pinnedPool(t, e), virtual(t, e, memory.VirtualOptions{Location: memory.OnNode(0)})}
	child, c := spawn(t, blindImporter, twoDevices("1"))
	sent := sendEveryKind(t, e, c, e.Pool(shareable))
	for _, r := range onHost { // host memory needs no particular device
		require.NoError(t, c.Send(e.Ctx, e.S, filled(e, r, h.KiB, 2), nil))
	}
	for _, b := range sent {
		refused(t, c.WaitReturned(e.Ctx, b), ipc.ErrRefused)
	}
	require.NoError(t, c.Shutdown(e.Ctx))
	child.Wait()
}

func TestPeersDoNotOutliveAnImportedPool(t *testing.T) {
	if !h.Isolated(t, twoDevices("")) {
		return
	}
	e := begin(t)
	first, second := e.Pool(shareable), e.Pool(shareable)
	imported := importOwn(t, first)
	require.NoError(t, imported.SetPeers(e.Devs...))
	require.Empty(t, h.Must(first.Peers())(t))
	closeAll(t, imported)
	require.Empty(t, h.Must(e.Pool(shareable).Peers())(t), "a new pool inherits the access of the last that was destroyed")
	importOwn(t, second)

	d := h.Own(ipc.ExportPool(second))(t)
	info := d.Info()
	info.Device = e.Devs[1].UUID()
	refused(t, h.Err(h.Own(ipc.NewPoolDescriptor(d.FD(), info))(t).Import()), core.ErrWrongDevice, "device 1", "device 0")
}
