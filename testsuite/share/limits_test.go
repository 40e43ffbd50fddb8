package share

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/wire"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// The limits are spelled out, because the format keeps them for good.

func TestLimitsOfASender(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	buffer, event := filled(e, e.Pool(shareable), 4, 1), h.Own(ipc.RecordEvent(e.S))(t)
	fabric := func(chunks int) (ipc.Descriptor, error) {
		return ipc.NewFabricDescriptor(make([][64]byte, chunks), ipc.ChunkLayout{Sizes: slices.Repeat([]int{1}, chunks)})
	}
	largest := h.Must(fabric(16384))(t)
	refused(t, h.Err(fabric(16385)), core.ErrInvalid, "16384")

	for name, c := range map[string]struct {
		limit int
		says  string
		make  func(n int) ipc.Outgoing
	}{
		"user bytes": {1 << 20, "1048576", func(n int) ipc.Outgoing { return ipc.Outgoing{Meta: h.Pattern(1, n)} }},
		"buffers":    {1024, "1024", func(n int) ipc.Outgoing { return ipc.Outgoing{Buffers: slices.Repeat([]*memory.Buffer{buffer}, n)} }},
		"events":     {1024, "1024", func(n int) ipc.Outgoing { return ipc.Outgoing{Events: slices.Repeat([]*ipc.Event{event}, n)} }},
		"descriptors": {1024, "1024", func(n int) ipc.Outgoing {
			return ipc.Outgoing{Descriptors: slices.Repeat([]ipc.Descriptor{event.Descriptor()}, n)}
		}},
		"dimensions": {32, "32", func(n int) ipc.Outgoing {
			return ipc.Outgoing{Buffers: []*memory.Buffer{buffer}, Tensors: []ipc.Tensor{ipc.TensorOf[int32](slices.Repeat([]int{1}, n)...)}}
		}},
		"size": {1 << 53, "9007199254740992", func(n int) ipc.Outgoing {
			return ipc.Outgoing{Descriptors: []ipc.Descriptor{ipc.LegacyDescriptor{Size: n}}}
		}},
		"body": {4 << 20, "4194304", func(n int) ipc.Outgoing {
			const rest = 25 + 3*(37+16384*72)
			return ipc.Outgoing{Descriptors: []ipc.Descriptor{largest, largest, largest}, Meta: make([]byte, n-rest)}
		}},
	} {
		t.Log(name)
		refused(t, a.SendMessage(e.Ctx, e.S, c.make(c.limit+1)), core.ErrInvalid, c.says)
		out := c.make(c.limit)
		require.NoError(t, a.SendMessage(e.Ctx, e.S, out))
		m := receive(t, e, b)
		require.NoError(t, h.Diff(out.Meta, m.Meta))
		require.Len(t, m.Buffers, len(out.Buffers))
		require.Len(t, m.Events, len(out.Events))
		require.True(t, slices.Equal(out.Descriptors, m.Descriptors))
		for i, tensor := range out.Tensors {
			require.Equal(t, tensor.Shape, m.Tensors[i].Shape)
		}
		closeAll(t, m)
	}
	require.NoError(t, a.SetLimits(ipc.Limits{Leases: 65536}))
	refused(t, a.SetLimits(ipc.Limits{Leases: 65537}), core.ErrInvalid, "65536")
}

func TestLimitsOfARing(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	pool := e.Pool(shareable)
	refused(t, h.Err(ipc.NewRing(e.S, pool, ipc.RingOptions{Slots: 4097, SlotSize: 4})), core.ErrInvalid, "4096")
	ring := h.Own(ipc.NewRing(e.S, pool, ipc.RingOptions{Slots: 4096, SlotSize: 4}))(t)
	require.NoError(t, ring.AddReader(e.Ctx, a))
	reader := h.Own(ipc.JoinRing(e.Ctx, b, e.Stream()))(t)
	require.Equal(t, 4096, reader.Options().Slots)
	h.Must(ring.Acquire(e.Ctx))(t)
	refused(t, ring.Publish(4, h.Pattern(1, 241)), core.ErrInvalid, "240")
	require.NoError(t, ring.Publish(4, h.Pattern(1, 240)))
	require.Equal(t, h.Pattern(1, 240), h.Must(reader.Next(e.Ctx))(t).Meta)
}

// reachesAndPasses has fill write up to a limit, sees that the connection lives, and has one more end it.
func reachesAndPasses(t *testing.T, says string, fill func(add func(wire.Payload)), more wire.Payload) {
	h.New(t)
	p := greeted(t)
	p.send(legacyRegion(1, 0))
	var batch []byte
	fill(func(payload wire.Payload) {
		if batch = append(batch, frameBytes(payload.Frame())...); len(batch) > 64*h.KiB {
			p.write(batch)
			batch = batch[:0]
		}
	})
	p.write(batch)
	p.send(wire.Recall{ID: 1})
	hears[wire.Dropped](p)
	p.send(legacyRegion(1<<40, 0)) // in place of the recalled one
	p.send(more)
	p.dropped(says)
}

func TestLimitsOfAReceiver(t *testing.T) {
	t.Run("leases", func(t *testing.T) {
		reachesAndPasses(t, "more than 65536 messages", func(add func(wire.Payload)) {
			for i := range uint64(65536) {
				add(&wire.Message{Lease: i + 1})
			}
		}, &wire.Message{Lease: 1 << 40})
	})
	t.Run("bytes of leases", func(t *testing.T) {
		reachesAndPasses(t, "67108864 bytes", func(add func(wire.Payload)) {
			meta := make([]byte, h.MiB-25)
			for i := range uint64(64) {
				add(&wire.Message{Lease: i + 1, Meta: meta})
			}
		}, &wire.Message{Lease: 1 << 40})
	})
}

func TestLimitOfFilesInAFrame(t *testing.T) {
	needFiles(t, 17000)
	e := h.New(t)
	null := int(h.Own(os.Open(os.DevNull))(t).Fd())
	message := func(lease uint64, sizes ...int) *wire.Message {
		m := &wire.Message{Lease: lease}
		for _, n := range sizes {
			m.Descriptors = append(m.Descriptors, wire.Descriptor{Kind: wire.KindFD, Sizes: slices.Repeat([]int{1}, n), FDs: slices.Repeat([]int{null}, n)})
		}
		return m
	}
	p := greeted(t)
	p.send(message(1, 16384))
	m := receive(t, e, p.conn)
	require.Len(t, m.Descriptors[0].(*ipc.FDDescriptor).FDs(), 16384)
	closeAll(t, m)
	p.send(message(2, 16384, 1))
	p.dropped("too many file descriptors")

	c, _ := loop(t)
	part := h.Own(ipc.NewFDDescriptor(slices.Repeat([]int{null}, 145), ipc.ChunkLayout{Sizes: slices.Repeat([]int{1}, 145)}))(t)
	refused(t, c.SendMessage(e.Ctx, nil, ipc.Outgoing{Descriptors: slices.Repeat([]ipc.Descriptor{part}, 113)}), core.ErrInvalid, "16385 file descriptors")
}
