package driver

import (
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	cu "github.com/cugo/cugo/bindings"
	dt "github.com/cugo/cugo/internal/testing/drivertest"
	"github.com/cugo/cugo/sim"
)

const ipcEvent = cu.EventInterprocess | cu.EventDisableTiming

// exportWord sends a pool, and one allocation from it that holds 1.
func exportWord(r *dt.Rig, peer *dt.Peer, at cu.MemLocation) (cu.MemoryPool, cu.DevicePtr) {
	pool := r.Pool(dt.PoolProps(at, dt.FD))
	r.OK(r.MemPoolSetAccess(pool, dt.ReadWrite(dt.Device(0))))
	fd, p := r.ExportPool(pool), dt.Must(r.MemAllocFromPoolAsync(512, pool, r.S))
	r.Poke(p, 1)
	peer.Send(dt.Must(r.MemPoolExportPointer(p)), fd)
	return pool, p
}

func exporter(t *testing.T, at cu.MemLocation) *dt.Peer {
	return dt.Child(t, sim.Config{}, func(r *dt.Rig, peer *dt.Peer) {
		_, p := exportWord(r, peer, at)
		peer.Await()
		r.OK(r.MemFreeAsync(p, r.S))
	})
}

func TestPoolImportRules(t *testing.T) {
	peer := exporter(t, dt.Device(0))
	r := dt.New(t)
	var data cu.MemPoolPtrExportData
	fd := uintptr(peer.Recv(&data)[0])
	pool := dt.Must(r.MemPoolImportFromShareableHandle(fd, dt.FD, 0))
	assert.Equal(t, pool, dt.Must(r.MemPoolImportFromShareableHandle(fd, dt.FD, 0)), "two imports share a handle")
	r.Is(cu.ErrInvalidValue, dt.Err(r.MemAllocFromPoolAsync(64, pool, r.S)), "allocate")
	r.Is(cu.ErrInvalidValue, dt.Err(r.MemPoolImportPointer(pool, cu.MemPoolPtrExportData{})), "zeroed data")
	r.Is(cu.ErrInvalidValue, dt.Err(r.MemPoolImportPointer(r.Pool(dt.PoolProps(dt.Device(0), dt.FD)), data)), "the wrong pool")
	assert.Error(t, r.MemPoolTrimTo(pool, 0))

	p := dt.Must(r.MemPoolImportPointer(pool, data))
	assert.EqualValues(t, 1, r.Peek(p))
	assert.Equal(t, p, dt.Must(r.MemPoolImportPointer(pool, data)), "two imports share a pointer")
	r.Is(cu.ErrInvalidValue, dt.Err(r.MemPoolExportPointer(p)), "export an import")
	require.Error(t, r.MemPoolDestroy(pool), "destroy with a live import")
	r.OK(r.MemFreeAsync(p, r.S))
	r.OK(r.StreamSynchronize(r.S))
	r.Is(cu.ErrInvalidValue, r.MemFreeAsync(p, r.S), "the first free ended both")
	r.Expect(sim.UseAfterFree)
	r.OK(r.MemPoolDestroy(pool))
	r.OK(r.MemPoolDestroy(pool))
	peer.Signal()
}

func TestHostPoolImport(t *testing.T) {
	peer := exporter(t, dt.NUMA)
	r := dt.New(t)
	var data cu.MemPoolPtrExportData
	pool := dt.Must(r.MemPoolImportFromShareableHandle(uintptr(peer.Recv(&data)[0]), dt.FD, 0))
	assert.Equal(t, cu.MemAccessFlagsProtNone, dt.Must(r.MemPoolGetAccess(pool, dt.Device(0))), "grants do not travel")
	p := dt.Must(r.MemPoolImportPointer(pool, data))
	assert.EqualValues(t, 1, *dt.Host(p))
	r.Is(cu.ErrAlreadyMapped, dt.Err(r.MemPoolImportPointer(pool, data)), "a second import")
	r.OK(r.MemFree(p))
	r.OK(r.MemPoolDestroy(pool))
	peer.Signal()
}

func TestHostPoolLeavesABlockMapped(t *testing.T) {
	const block = 32 * dt.MiB
	peer := exporter(t, dt.NUMA)
	r := dt.New(t)
	var data cu.MemPoolPtrExportData
	fd, grant := uintptr(peer.Recv(&data)[0]), dt.ReadWrite(dt.Device(0))
	chunk := r.Chunk(block, dt.ChunkProps(dt.Device(0), 0))
	for _, regrant := range []bool{true, false} {
		pool := dt.Must(r.MemPoolImportFromShareableHandle(fd, dt.FD, 0))
		r.OK(r.MemPoolSetAccess(pool, grant))
		p := dt.Must(r.MemPoolImportPointer(pool, data))
		r.OK(r.MemFree(p))
		if regrant {
			r.OK(r.MemPoolSetAccess(pool, []cu.MemAccessDesc{{Location: dt.Device(0)}}))
			r.Is(cu.ErrAlreadyMapped, r.MemPoolSetAccess(pool, grant), "a grant that meets the block")
			r.OK(r.MemPoolSetAccess(pool, grant))
		}
		r.OK(r.MemPoolDestroy(pool))

		at := dt.Must(r.MemAddressReserve(block, 0, p&^(block-1), 0))
		r.OK(r.MemMap(at, block, 0, chunk, 0))
		if !regrant && at == p { // the simulator never gives a reservation the addresses of host memory
			r.Is(cu.ErrAlreadyMapped, r.MemSetAccess(at, block, grant), "the next mapping at its address")
		}
		r.OK(r.MemSetAccess(at, block, grant))
		r.OK(r.MemUnmap(at, block))
		r.OK(r.MemAddressFree(at, block))
	}
	peer.Signal()
}

func TestExporterReusesImportedMemory(t *testing.T) {
	peer := dt.Child(t, sim.Config{}, func(r *dt.Rig, peer *dt.Peer) {
		pool, p := exportWord(r, peer, dt.Device(0))
		peer.Await()
		r.OK(r.MemFreeAsync(p, r.S))
		r.Poke(dt.Must(r.MemAllocFromPoolAsync(512, pool, r.S)), 99)
		peer.Send(sim.TakeViolations())
		peer.Await()
	})
	r := dt.New(t)
	var data cu.MemPoolPtrExportData
	pool := dt.Must(r.MemPoolImportFromShareableHandle(uintptr(peer.Recv(&data)[0]), dt.FD, 0))
	p := dt.Must(r.MemPoolImportPointer(pool, data))
	peer.Signal()
	var violations []sim.Violation
	if peer.Recv(&violations); sim.Enabled() {
		require.Len(t, violations, 1)
		assert.Equal(t, sim.FreedWhileImported, violations[0].Kind)
	}
	assert.EqualValues(t, 99, r.Peek(p))
	peer.Kill()
	assert.EqualValues(t, 99, r.Peek(p), "the memory outlives its exporter")
	r.OK(r.MemFree(p))
	r.OK(r.MemPoolDestroy(pool))
}

func TestChunkOutlivesItsExporter(t *testing.T) {
	const size = 4 * dt.MiB
	peer := dt.Child(t, sim.Config{}, func(r *dt.Rig, peer *dt.Peer) {
		h := r.Chunk(size, dt.ChunkProps(dt.Device(0), dt.FD))
		r.Poke(r.Map(size, h), 7)
		peer.Send(nil, r.ExportChunk(h))
		peer.Await()
	})
	r := dt.New(t)
	fd := peer.Recv(nil)[0]
	peer.Kill()
	h := dt.Must(r.MemImportFromShareableHandle(uintptr(fd), dt.FD))
	assert.Equal(t, dt.Device(0), dt.Must(r.MemGetAllocationPropertiesFromHandle(h)).Location)
	r.Is(cu.ErrNotSupported, r.MemMap(r.Reserve(2*size), 2*size, 0, h, 0), "map more than there is")
	assert.EqualValues(t, 7, r.Peek(r.Map(size, h)))
	var out int32
	r.Is(cu.ErrInvalidValue, r.MemExportToShareableHandle(unsafe.Pointer(&out), h, dt.FD, 0), "export an import")
	r.OK(r.MemRelease(h))

	other := dt.Must(unix.MemfdCreate("other", unix.MFD_CLOEXEC))
	defer unix.Close(other)
	r.Is(cu.ErrUnknown, dt.Err(r.MemImportFromShareableHandle(uintptr(other), dt.FD)), "a chunk from another kind of fd")
	r.Is(cu.ErrUnknown, dt.Err(r.MemPoolImportFromShareableHandle(uintptr(other), dt.FD, 0)), "a pool from another kind of fd")
}

func TestLegacyHandles(t *testing.T) {
	peer := dt.Child(t, sim.Config{}, func(r *dt.Rig, peer *dt.Peer) {
		p := r.Alloc(1000)
		r.Poke(p, 5)
		handle := dt.Must(r.IPCGetMemHandle(p))
		assert.Equal(t, handle, dt.Must(r.IPCGetMemHandle(p+8)), "a handle names the whole allocation")
		peer.Send(handle)
		peer.Await()
		assert.EqualValues(t, 6, r.Peek(p))
	})
	r := dt.New(t)
	var handle cu.IPCMemHandle
	peer.Recv(&handle)
	add, p := r.Kernel("add"), dt.Must(r.IPCOpenMemHandle(handle, 1))
	assert.Equal(t, p, dt.Must(r.IPCOpenMemHandle(handle, 1)))
	r.OK(r.IPCCloseMemHandle(p))
	assert.EqualValues(t, 5, r.Peek(p), "opens are counted")
	open := r.Gate(r.S)
	r.OK(r.Add(add, r.S, p, 1, 1))
	assert.True(t, r.Blocks(open, func() error { return r.IPCCloseMemHandle(p) }))
	r.Is(cu.ErrInvalidValue, dt.Err(r.IPCOpenMemHandle(cu.IPCMemHandle{}, 1)), "a zeroed handle")
	peer.Signal()
}

func TestEventOfAKilledProcessNeverEnds(t *testing.T) {
	peer := dt.Child(t, sim.Config{}, func(r *dt.Rig, peer *dt.Peer) {
		e := r.Event(ipcEvent)
		peer.Send(dt.Must(r.IPCGetEventHandle(e)))
		for {
			peer.Await()
			open := r.Gate(r.S)
			r.OK(r.EventRecord(e, r.S))
			peer.Signal()
			peer.Await()
			open()
		}
	})
	r := dt.New(t)
	var handle cu.IPCEventHandle
	peer.Recv(&handle)
	e := dt.Must(r.IPCOpenEventHandle(handle))
	r.Is(cu.Success, r.EventQuery(e), "before any record")
	r.Is(cu.ErrInvalidHandle, dt.Err(r.IPCGetEventHandle(e)), "export an import")
	peer.Signal()
	peer.Await()
	r.OK(r.StreamWaitEvent(r.S, e, 0))
	assert.True(t, r.Blocks(peer.Signal, func() error { return r.StreamSynchronize(r.S) }))
	peer.Signal()
	peer.Await()
	peer.Kill()
	time.Sleep(100 * time.Millisecond)
	r.Is(cu.ErrNotReady, r.EventQuery(e), "after the exporter was killed")
	r.OK(r.EventDestroy(e))
}

func TestCounterOrdersTwoProcesses(t *testing.T) {
	const turns = 50
	play := func(r *dt.Rig, fd int, first uint64) dt.Page {
		page := r.Page(fd)
		for turn := first; turn < turns; turn += 2 {
			r.OK(r.StreamWaitValue64(r.S, page.Device, turn, uint32(cu.StreamWaitValueGeq)))
			r.OK(r.StreamWriteValue64(r.S, page.Device, turn+1, 0))
		}
		r.OK(r.StreamSynchronize(r.S))
		return page
	}
	peer := dt.Child(t, sim.Config{}, func(r *dt.Rig, peer *dt.Peer) { play(r, peer.Recv(nil)[0], 0) })
	r := dt.New(t)
	fd := dt.Must(unix.MemfdCreate("counter", unix.MFD_CLOEXEC))
	defer unix.Close(fd)
	r.OK(unix.Ftruncate(fd, 4096))
	peer.Send(nil, dt.Must(unix.Dup(fd)))
	assert.EqualValues(t, turns, play(r, fd, 1).Words[0].Load())
}

func TestMemoryOfAKilledProcessComesBack(t *testing.T) {
	const size = 1 << 30
	peer := dt.Child(t, sim.Config{}, func(r *dt.Rig, peer *dt.Peer) {
		r.Alloc(size)
		peer.Signal()
		peer.Await()
	})
	r := dt.New(t)
	peer.Await()
	during := r.Free()
	peer.Kill()
	assert.Eventually(t, func() bool { return r.Free() >= during+size }, 10*time.Second, 10*time.Millisecond)
}
