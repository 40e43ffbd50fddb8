package conn_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

var tensors = []ipc.Tensor{
	{Type: ipc.Float32, Shape: []int{128, 128}, Strides: []int{128, 1}},
	{Type: ipc.BFloat16, Shape: []int{4, 8}, Strides: []int{1, 4}},
	{}, {}, {},
}

// sendMixed sends a buffer of each kind, an odd view, and an empty buffer; then those of each kind read-only.
func sendMixed(t *testing.T, e *h.Env, c *ipc.Conn) {
	var buffers []*memory.Buffer
	open := e.Hold(e.S)
	defer open()
	for i, kind := range everywhere {
		buffers = append(buffers, filled(t, e, e.S, kinds[kind](t, e), uint32(i)))
	}
	all := append(buffers[:3:3], h.Own(buffers[0].View(3, 1001))(t), e.Alloc(memory.Plain(), 0))
	described := append([]ipc.Tensor{ipc.TensorOf[float32](128, 128)}, tensors[1:]...)
	require.NoError(t, c.SendMessage(e.Ctx, e.S, ipc.Outgoing{Buffers: all, Tensors: described, Meta: h.Pattern(8, 100*h.KiB)}))
	require.NoError(t, c.SendMessage(e.Ctx, e.S, ipc.Outgoing{Buffers: buffers, ReadOnly: true}))
}

func receiveMixed(t *testing.T, e *h.Env, c *ipc.Conn) {
	m, guarded := take(t, e, c), take(t, e, c)
	require.Len(t, m.Buffers, 5)
	require.Same(t, m.Buffers[0], m.Buffer)
	require.Equal(t, tensors[:2], m.Tensors[:2])
	require.Zero(t, m.Tensors[2].Type)
	require.NoError(t, h.Diff(h.Pattern(8, 100*h.KiB), m.Meta))
	require.Equal(t, h.Pattern(0, size)[3:1004], e.Read(e.S, m.Buffers[3]))
	require.Zero(t, m.Buffers[4].Size())
	for i := range everywhere {
		e.Check(e.S, m.Buffers[i], uint32(i), 0)
		e.Check(e.S, guarded.Buffers[i], uint32(i), 0)
		require.True(t, guarded.Buffers[i].ReadOnly())
		require.ErrorIs(t, memory.Fill(e.S, guarded.Buffers[i], uint8(1)), core.ErrInvalid)
		require.NoError(t, memory.Fill(e.S, m.Buffers[i], uint8(1)))
	}
}

var mixer = peer("mixer", func(t *testing.T, e *h.Env, c *ipc.Conn, _ *h.Parent) {
	receiveMixed(t, e, c)
	sendMixed(t, e, c)
})

func TestMixedMessage(t *testing.T) {
	t.Run("two processes", func(t *testing.T) {
		e := begin(t)
		c, _ := start(t, mixer)
		sendMixed(t, e, c)
		receiveMixed(t, e, c)
	})
	t.Run("one process", func(t *testing.T) {
		e := begin(t)
		a, b := loop(t)
		sendMixed(t, e, a)
		receiveMixed(t, e, b)
	})
}

func TestMessageWithoutBuffers(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	require.NoError(t, a.SendMessage(e.Ctx, nil, ipc.Outgoing{Meta: h.Pattern(1, h.MiB)}))
	give(t, e, a, e.S, sharedPool(e), 2)
	m := h.Own(b.Recv(e.Ctx, nil))(t)
	require.Nil(t, m.Buffer)
	require.NoError(t, errors.Join(h.Diff(h.Pattern(1, h.MiB), m.Meta), m.Wait(e.Ctx)))
	require.ErrorIs(t, h.Err(b.Recv(e.Ctx, nil)), core.ErrInvalid)
	consume(t, e, b, 2)
}

func TestLargestMessage(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	whole, views := filled(t, e, e.S, sharedPool(e), 3), make([]*memory.Buffer, 1024)
	for i := range views {
		views[i] = h.Own(whole.View(64*i, 64))(t)
	}
	require.NoError(t, a.SendMessage(e.Ctx, e.S, ipc.Outgoing{Buffers: views}))
	require.Equal(t, h.Pattern(3, size)[size-64:], e.Read(e.S, take(t, e, b).Buffers[1023]))
	require.Equal(t, ipc.Stats{Lent: 1, LentBytes: size, Exported: 1}, a.Stats())
}

func TestPinnedMessageReachesTheCPU(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	pool := pinnedPool(t, e)
	require.NoError(t, e.Alloc(pool, size).Close())
	open := e.Hold(e.S)
	give(t, e, a, e.S, pool, 6)
	m := h.Own(b.Recv(e.Ctx, e.Stream()))(t)
	blocks(t, m.Wait)
	open()
	require.NoError(t, m.Wait(e.Ctx))
	require.NoError(t, h.Diff(h.Pattern(6, size), h.Must(memory.Slice[byte](m.Buffer))(t)))
}

func TestRefusedSends(t *testing.T) {
	e := begin(t)
	a, b := loop(t)
	pool := sharedPool(e)
	good, closed, closedStream := filled(t, e, e.S, pool, 1), e.Alloc(pool, size), e.Stream()
	require.NoError(t, errors.Join(closed.Close(), closedStream.Close(), a.Send(e.Ctx, e.S, good, nil)))
	received := take(t, e, b)
	with := func(b *memory.Buffer) ipc.Outgoing { return ipc.Outgoing{Buffers: []*memory.Buffer{good, b}} }
	unshared := h.Must(memory.NewVirtual(e.Dev, memory.VirtualOptions{Sharing: memory.ShareNone}))(t)
	for _, c := range []struct {
		m    ipc.Outgoing
		kind error
		text string
	}{
		{with(e.Alloc(e.Pool(memory.PoolOptions{}), size)), core.ErrInvalid, "the option Shareable"},
		{with(e.Alloc(memory.Pinned(), size)), core.ErrInvalid, "memory.NewPinnedPool"},
		{with(e.Alloc(memory.Managed(), size)), core.ErrInvalid, "memory.NewPool"},
		{with(e.Alloc(h.Must(memory.NewGraphMemory(e.Dev))(t), size)), core.ErrInvalid, "memory.NewPool"},
		{with(e.Alloc(unshared, size)), core.ErrInvalid, "memory.ShareNone"},
		{with(received.Buffer), core.ErrInvalid, "cannot be passed on"},
		{with(h.Own(received.Buffer.View(8, 8))(t)), core.ErrInvalid, "cannot be passed on"},
		{with(closed), core.ErrClosed, "buffer"},
		{with(nil), core.ErrInvalid, "buffer"},
		{ipc.Outgoing{Meta: make([]byte, h.MiB+1)}, core.ErrInvalid, "Meta"},
		{ipc.Outgoing{Buffers: make([]*memory.Buffer, 1025)}, core.ErrInvalid, "at most 1024"},
		{ipc.Outgoing{Buffers: []*memory.Buffer{good}, Tensors: tensors}, core.ErrInvalid, "5 tensors for 1 buffers"},
		{ipc.Outgoing{Buffers: []*memory.Buffer{good}, Tensors: []ipc.Tensor{ipc.TensorOf[int64](size)}}, core.ErrInvalid, "does not fit"},
		{ipc.Outgoing{Events: []*ipc.Event{nil}}, core.ErrInvalid, "event"},
		{ipc.Outgoing{Descriptors: []ipc.Descriptor{nil}}, core.ErrInvalid, "descriptor"},
		{ipc.Outgoing{Descriptors: []ipc.Descriptor{(*ipc.BufferDescriptor)(nil)}}, core.ErrInvalid, "descriptor"},
	} {
		err := a.SendMessage(e.Ctx, e.S, c.m)
		require.ErrorIs(t, err, c.kind)
		require.ErrorContains(t, err, c.text)
	}
	require.ErrorIs(t, a.Send(e.Ctx, nil, good, nil), core.ErrInvalid)
	require.ErrorIs(t, a.Send(e.Ctx, closedStream, good, nil), core.ErrClosed)
	require.Equal(t, ipc.Stats{Lent: 1, LentBytes: size, Exported: 1}, a.Stats())

	give(t, e, a, e.S, pool, 2)
	require.ErrorIs(t, h.Err(b.Recv(e.Ctx, closedStream)), core.ErrClosed)
	consume(t, e, b, 2)
}

func TestNilAndZeroValues(t *testing.T) {
	e := begin(t)
	for _, c := range []*ipc.Conn{nil, {}} {
		for _, err := range []error{
			c.SendMessage(e.Ctx, e.S, ipc.Outgoing{}), h.Err(c.Recv(e.Ctx, e.S)), c.WaitReturned(e.Ctx, nil), c.Err(),
			c.SetLimits(ipc.Limits{}), c.Shutdown(e.Ctx), h.Err(ipc.JoinRing(e.Ctx, c, e.S)),
		} {
			require.ErrorIs(t, err, core.ErrInvalid)
		}
		require.Zero(t, c.Stats())
		require.NoError(t, errors.Join(c.Abort(), c.Close()))
	}
	a, _ := loop(t)
	for _, r := range []*ipc.Ring{nil, {}} {
		for _, err := range []error{h.Err(r.Acquire(e.Ctx)), h.Err(r.TryAcquire()), r.Publish(0, nil), r.AddReader(e.Ctx, a)} {
			require.ErrorIs(t, err, core.ErrInvalid)
		}
		require.NoError(t, r.Close())
	}
	for _, r := range []*ipc.RingReader{nil, {}} {
		require.ErrorIs(t, h.Err(r.Next(e.Ctx)), core.ErrInvalid)
		require.Zero(t, r.Options())
		require.NoError(t, r.Close())
	}
	var none context.Context
	var m *ipc.Message
	for _, err := range []error{h.Err(a.Recv(none, e.S)), a.SendMessage(none, nil, ipc.Outgoing{}), h.Err(ipc.NewConn(nil)), h.Err(ipc.FileConn(nil))} {
		require.ErrorIs(t, err, core.ErrInvalid)
	}
	require.NoError(t, errors.Join(m.Err(), m.Wait(e.Ctx), m.Close(), ipc.Frame{}.Err(), ipc.Frame{}.Release()))
}
