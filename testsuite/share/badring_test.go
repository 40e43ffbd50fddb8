package share

import (
	"math"
	"os"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/wire"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// Where the fields of a ring's page are, in bytes.
const (
	atWritten   = 0
	atPublished = 128
	atFirst     = 512
	atRecords   = 4096
)

const ringSlots, ringSlot = 2, 512

// rawRing is the writer's side of a ring over real memory, for a test to spoil.
type rawRing struct {
	*rawPeer
	invitation wire.Ring
	page       []byte
}

func newRawRing(t *testing.T, e *h.Env) *rawRing {
	t.Helper()
	r := &rawRing{rawPeer: greeted(t), invitation: wire.Ring{Slots: ringSlots, SlotSize: ringSlot, Stride: ringSlot}}
	d := h.Own(ipc.ExportFD(chunked(t, e, virtual(t, e, memory.VirtualOptions{}), 1, 1)))(t)
	r.send(&wire.Define{ID: 1, Descriptor: wire.Descriptor{Kind: wire.KindFD, Sizes: d.Layout().Sizes, Size: d.Layout().Size, FDs: d.FDs()}})
	r.invitation.FDs = []int{memfd(t, 2*pageSize, sealed)}
	for range 2 {
		r.invitation.FDs = append(r.invitation.FDs, int(h.Own(os.NewFile(uintptr(h.Must(unix.Eventfd(0, unix.EFD_CLOEXEC))(t)), "bell"), nil)(t).Fd()))
	}
	r.page = h.Must(unix.Mmap(r.invitation.FDs[0], 0, 2*pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))(t)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(r.page)) })
	return r
}

func (r *rawRing) store(at int, value uint64) {
	atomic.StoreUint64((*uint64)(unsafe.Pointer(&r.page[at])), value)
}

func (r *rawRing) invite() {
	r.send(&wire.Message{Lease: 1, Buffers: []wire.Buffer{{Region: 1, Size: ringSlots * ringSlot}}, Ring: &r.invitation})
}

func TestBadInvitations(t *testing.T) {
	const outside = "do not lie in one buffer"
	for name, c := range map[string]struct {
		spoil func(*rawRing)
		says  string
	}{
		"no slots":          {func(r *rawRing) { r.invitation.Slots = 0 }, outside},
		"too many slots":    {func(r *rawRing) { r.invitation.Slots++ }, outside},
		"huge slots":        {func(r *rawRing) { r.invitation.Slots = math.MaxUint32 }, "above the limit of 4096"},
		"empty slots":       {func(r *rawRing) { r.invitation.SlotSize = 0 }, outside},
		"overlapping slots": {func(r *rawRing) { r.invitation.Stride-- }, outside},
		"huge stride":       {func(r *rawRing) { r.invitation.Stride = 1 << 53 }, outside},
		"two fds":           {func(r *rawRing) { r.invitation.FDs = r.invitation.FDs[:2] }, "1 more file descriptors"},
		"unsealed page":     {func(r *rawRing) { r.invitation.FDs[0] = memfd(r.t, 2*pageSize, 0) }, "sealed against shrinking"},
		"small page":        {func(r *rawRing) { r.invitation.FDs[0] = memfd(r.t, pageSize, sealed) }, "too small"},
		"eventfd as a page": {func(r *rawRing) { r.invitation.FDs[0] = r.invitation.FDs[1] }, "not a memfd"},
		"page as a bell":    {func(r *rawRing) { r.invitation.FDs[1] = r.invitation.FDs[0] }, "in place of an eventfd"},
		"huge first frame":  {func(r *rawRing) { r.store(atFirst, math.MaxUint64) }, "starts at frame"},
		"name with controls": {func(r *rawRing) {
			fd := h.Must(unix.MemfdCreate("\x1b[2J\n", unix.MFD_CLOEXEC))(r.t)
			r.invitation.FDs[2] = int(h.Own(os.NewFile(uintptr(fd), "named"), nil)(r.t).Fd())
		}, `\x1b[2J\n`},
	} {
		t.Run(name, func(t *testing.T) {
			e := begin(t)
			r := newRawRing(t, e)
			c.spoil(r)
			r.invite()
			refused(t, h.Err(ipc.JoinRing(e.Ctx, r.conn, e.S)), ipc.ErrProtocol, c.says)
		})
	}
}

func TestBadRingFrames(t *testing.T) {
	for name, c := range map[string]struct {
		first, length, meta uint64
		good                bool
	}{
		"largest frame":   {length: ringSlot, meta: ipc.MaxFrameMeta, good: true},
		"late start":      {first: 1 << 60, length: 1, good: true},
		"long frame":      {length: ringSlot + 1},
		"huge frame":      {length: math.MaxUint64},
		"long user bytes": {meta: ipc.MaxFrameMeta + 1},
		"huge user bytes": {meta: math.MaxUint64},
	} {
		t.Run(name, func(t *testing.T) {
			e := begin(t)
			r := newRawRing(t, e)
			for at, value := range map[int]uint64{atFirst: c.first, atWritten: c.first + 1, atPublished: c.first + 1, atRecords: c.length, atRecords + 8: c.meta} {
				r.store(at, value)
			}
			r.invite()
			reader := h.Own(ipc.JoinRing(e.Ctx, r.conn, e.S))(t)
			frame, err := reader.Next(e.Ctx)
			if !c.good {
				refused(t, err, ipc.ErrProtocol, "cannot hold")
				return
			}
			require.NoError(t, err)
			require.Equal(t, []uint64{c.first, c.length, c.meta}, []uint64{frame.Number, uint64(frame.Len), uint64(len(frame.Meta))})
			e.Check(e.S, frame.Slot, 1, 0)
		})
	}
}

func TestFrameThatIsNeverWrittenEndsWithItsWriter(t *testing.T) {
	e := begin(t)
	r := newRawRing(t, e)
	r.store(atPublished, math.MaxUint64)
	r.invite()
	reader := h.Own(ipc.JoinRing(e.Ctx, r.conn, e.S))(t)
	require.ErrorIs(t, unix.Ftruncate(r.invitation.FDs[0], 0), unix.EPERM)
	frame := h.Must(reader.Next(e.Ctx))(t)
	require.False(t, h.Must(e.S.Finished())(t))
	r.write(header(0, 99, 0))
	refused(t, frame.Wait(e.Ctx), ipc.ErrProtocol)
	refused(t, e.S.Sync(e.Ctx), ipc.ErrPeerLost)
}

// No seal stops a hole, and a GPU that had been given the page would go on watching the memory that was there.
func TestAbortReleasesAStreamAfterThePeerPunchedOutItsPage(t *testing.T) {
	e := begin(t)
	r := newRawRing(t, e)
	r.store(atPublished, 1)
	r.invite()
	h.Must(h.Own(ipc.JoinRing(e.Ctx, r.conn, e.S))(t).Next(e.Ctx))(t)
	require.Zero(t, sim.Live().Registered)
	require.NoError(t, unix.Fallocate(r.invitation.FDs[0], unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, pageSize))
	require.False(t, h.Must(e.S.Finished())(t))
	require.NoError(t, r.conn.Abort())
	refused(t, e.S.Sync(e.Ctx), ipc.ErrPeerLost)
}
