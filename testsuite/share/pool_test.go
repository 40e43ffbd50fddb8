package share

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func importOwn(t *testing.T, pool *memory.Pool) *ipc.ImportedPool {
	t.Helper()
	d := h.Must(ipc.ExportPool(pool))(t)
	defer closeAll(t, d)
	return h.Own(d.Import())(t)
}

// sendPooled sends the bare descriptors of a pool and of buffers in it.
func sendPooled(t *testing.T, e *h.Env, c *ipc.Conn, pool *memory.Pool, buffers ...*memory.Buffer) {
	t.Helper()
	d := h.Must(ipc.ExportPool(pool))(t)
	defer closeAll(t, d)
	all := []ipc.Descriptor{d}
	for _, b := range buffers {
		all = append(all, h.Must(ipc.ExportBuffer(b))(t))
	}
	sendBare(t, e, c, all...)
}

func receivePooled(t *testing.T, e *h.Env, c *ipc.Conn) (pool *ipc.ImportedPool, buffers []ipc.BufferDescriptor) {
	t.Helper()
	m := receive(t, e, c)
	defer closeAll(t, m)
	for _, d := range m.Descriptors[1:] {
		buffers = append(buffers, d.(ipc.BufferDescriptor))
	}
	return h.Own(m.Descriptors[0].(*ipc.PoolDescriptor).Import())(t), buffers
}

// importsAreCounted opens one buffer many times, and has the last import read it.
func importsAreCounted(t *testing.T, e *h.Env, open func() (*memory.Buffer, error), seed uint32, offset int) {
	t.Helper()
	first, second := h.Own(open())(t), h.Own(open())(t)
	require.Equal(t, first.Ptr(), second.Ptr())
	require.True(t, first.Imported())
	closeAll(t, first)
	e.Sync()
	holds(t, e, second, seed, offset)
	closeAll(t, second)

	// With no import left open, some of these meet the last free.
	want := h.Pattern(seed, offset+68)[offset:][:64]
	h.Together(t, 32, func(int) error {
		for range 4 {
			b, err := open()
			if err != nil {
				return err
			}
			head, err := b.View(0, len(want))
			got := make([]byte, len(want))
			if err = errors.Join(err, memory.Download(e.Ctx, e.S, got, head), h.Diff(want, got), head.Close(), b.Close()); err != nil {
				return err
			}
		}
		return nil
	})
	e.Sync()
}

const viewAt, viewSize = 4099, 70001

var poolImporter = h.NewRole("pool importer", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	pool, buffers := receivePooled(t, e, attach(t, parent))
	require.Equal(t, pool.Info().ID, buffers[0].Pool)
	require.Equal(t, e.Dev, pool.Device())
	importsAreCounted(t, e, func() (*memory.Buffer, error) { return pool.Import(buffers[0]) }, 1, 0)

	whole, view := h.Own(pool.Import(buffers[0]))(t), h.Own(pool.Import(buffers[1]))(t)
	require.Equal(t, whole.Ptr()+viewAt, view.Ptr())
	require.Equal(t, viewSize, view.Size())
	require.Equal(t, ipc.ViaPool, h.Must(ipc.TransportOf(view))(t))
	holds(t, e, view, 1, viewAt)
	empty := h.Own(pool.Import(buffers[2]))(t)
	require.Equal(t, ipc.ViaPool, h.Must(ipc.TransportOf(empty))(t))
	require.Zero(t, h.Must(ipc.ExportBuffer(empty))(t).Size)

	third, c := spawn(t, poolThird)
	sendBare(t, e, c, h.Own(pool.Export())(t), h.Must(ipc.ExportBuffer(whole))(t), h.Must(ipc.ExportBuffer(view))(t))
	third.Expect("added")
	closeAll(t, pool)
	require.Zero(t, pool.Handle())
	refused(t, h.Err(pool.Import(buffers[0])), core.ErrClosed)
	e.Add(e.S, whole, 20) // a buffer outlives its pool's Close
	closeAll(t, whole, view)
	e.Sync()
	parent.Send("added")
})

var poolThird = h.NewRole("third process of a pool", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	pool, buffers := receivePooled(t, e, attach(t, parent))
	whole, view := h.Own(pool.Import(buffers[0]))(t), h.Own(pool.Import(buffers[1]))(t)
	holds(t, e, view, 1, viewAt)
	e.Add(e.S, whole, 3)
	closeAll(t, whole, view)
	e.Sync()
	parent.Send("added")
})

func TestPoolBuffersCrossAndArePassedOn(t *testing.T) {
	e := begin(t)
	pool := e.Pool(shareable)
	filled(e, pool, 3*h.KiB, 9) // so that the buffer does not start its block
	b := filled(e, pool, h.MiB, 1)
	child, c := spawn(t, poolImporter)
	sendPooled(t, e, c, pool, b, h.Own(b.View(viewAt, viewSize))(t), e.Alloc(pool, 0))
	child.Expect("added")
	e.Check(e.S, b, 1, 23)
}

func TestPoolIsExportedOnce(t *testing.T) {
	e := begin(t)
	pool := e.Pool(shareable)
	b := filled(e, pool, h.KiB, 1)
	var first, second *ipc.PoolDescriptor
	made := calls(func() {
		first, second = h.Own(ipc.ExportPool(pool))(t), h.Own(ipc.ExportPool(pool))(t)
		require.Equal(t, h.Must(ipc.ExportBuffer(b))(t), h.Must(ipc.ExportBuffer(b))(t))
	})
	if made != nil {
		require.Equal(t, map[string]int{"cuMemPoolExportPointer": 1}, made)
	}
	require.Equal(t, ipc.PoolInfo{ID: second.Info().ID, Device: e.Dev.UUID(), Node: -1}, first.Info())
	require.NotZero(t, first.Info().ID)
	require.NotEqual(t, first.Info().ID, h.Own(ipc.ExportPool(e.Pool(shareable)))(t).Info().ID)
	closesOnExec(t, first.FD(), second.FD())

	imported := h.Own(first.Import())(t)
	closeAll(t, first, first)
	require.Equal(t, -1, first.FD())
	refused(t, h.Err(first.Import()), core.ErrClosed) // although its name is known
	require.Equal(t, imported.Handle(), h.Own(second.Import())(t).Handle())
	refused(t, h.Err(second.MarshalBinary()), core.ErrInvalid, "Conn")
	refused(t, h.Err(json.Marshal(second)), core.ErrInvalid, "Conn")
}

func TestOnlyShareablePoolsAreExported(t *testing.T) {
	e := begin(t)
	for _, pool := range []*memory.Pool{e.Pool(memory.PoolOptions{}), h.Must(memory.CurrentPool(e.Dev))(t)} {
		b := e.Alloc(pool, h.KiB)
		refused(t, h.Err(ipc.ExportPool(pool)), core.ErrInvalid, "Shareable")
		refused(t, h.Err(ipc.ExportBuffer(b)), core.ErrInvalid, "Shareable")
		refused(t, h.Err(ipc.TransportOf(b)), core.ErrInvalid, "Shareable")
	}
	refused(t, h.Err(ipc.ExportBuffer(e.Alloc(memory.Plain(), h.KiB))), core.ErrInvalid, "memory.NewPool")
	pool := e.Pool(shareable)
	b := e.Alloc(pool, h.KiB)
	closeAll(t, pool)
	refused(t, h.Err(ipc.ExportPool(pool)), core.ErrClosed)
	closeAll(t, b)
	refused(t, h.Err(ipc.ExportBuffer(b)), core.ErrClosed)
}

func TestPoolDescriptorsFromParts(t *testing.T) {
	e := begin(t)
	pool := e.Pool(shareable)
	b := h.Must(ipc.ExportBuffer(filled(e, pool, h.MiB, 4)))(t)
	original := h.Own(ipc.ExportPool(pool))(t)
	info := original.Info()
	nameless := h.Own(ipc.NewPoolDescriptor(original.FD(), ipc.PoolInfo{Device: info.Device}))(t)
	named := h.Own(ipc.NewPoolDescriptor(original.FD(), info))(t)
	renamed := h.Own(ipc.NewPoolDescriptor(original.FD(), ipc.PoolInfo{ID: ipc.PoolID{1}, Device: info.Device}))(t)
	closesOnExec(t, nameless.FD())
	closed := original.FD()
	closeAll(t, original)
	refused(t, h.Err(ipc.NewPoolDescriptor(closed, info)), core.ErrInvalid, "not open")
	refused(t, h.Err(ipc.NewPoolDescriptor(-1, info)), core.ErrInvalid, "-1")
	refused(t, h.Err(ipc.NewPoolDescriptor(1<<32|named.FD(), info)), core.ErrInvalid)

	first := h.Own(nameless.Import())(t)
	require.Zero(t, first.Info().ID)
	opened := h.Own(first.Import(ipc.BufferDescriptor{Data: b.Data, Offset: b.Offset, Size: b.Size}))(t)

	// The driver has one handle for them all, and wants a destroy for each, after the last buffer.
	again, second := h.Own(nameless.Import())(t), h.Own(named.Import())(t)
	require.Equal(t, first.Handle(), again.Handle())
	require.Equal(t, first.Handle(), second.Handle())
	require.Equal(t, info, first.Info())
	refused(t, h.Err(renamed.Import()), core.ErrInvalid, info.ID.String(), renamed.Info().ID.String())
	require.Equal(t, opened.Ptr(), h.Own(second.Import(b))(t).Ptr())
	closeAll(t, first, again, second)
	e.Check(e.S, opened, 4, 0)
}

func TestRacingImportsOfAPoolShareOneHandle(t *testing.T) {
	e := begin(t)
	d := h.Own(ipc.ExportPool(e.Pool(shareable)))(t)
	e.Rebase()
	imports := make([]*ipc.ImportedPool, 32)
	made := calls(func() {
		h.Together(t, len(imports), func(i int) (err error) { imports[i], err = d.Import(); return err })
	})
	if made != nil {
		require.Equal(t, 1, made["cuMemPoolImportFromShareableHandle"])
	}
	handle := imports[0].Handle()
	for _, pool := range imports {
		require.Equal(t, handle, pool.Handle())
		closeAll(t, pool)
	}
	e.CheckBaseline()
}

func TestBadBufferDescriptors(t *testing.T) {
	e := begin(t)
	pool, other := e.Pool(shareable), e.Pool(shareable)
	good := h.Must(ipc.ExportBuffer(filled(e, pool, 4*h.KiB, 2)))(t)
	foreign := h.Must(ipc.ExportBuffer(filled(e, other, 4*h.KiB, 3)))(t)
	imported := importOwn(t, pool)
	e.Rebase()
	for _, c := range []struct {
		d    ipc.BufferDescriptor
		says string
	}{
		{ipc.BufferDescriptor{Data: good.Data, Size: good.Size + 1}, "4097 bytes of an allocation that has 4096"},
		{ipc.BufferDescriptor{Data: good.Data, Offset: 1, Size: good.Size}, "has 4096"},
		{ipc.BufferDescriptor{Data: good.Data, Offset: good.Size + 1}, "has 4096"},
		{ipc.BufferDescriptor{Data: good.Data, Size: 1 << 32}, "has 4096"},
		{ipc.BufferDescriptor{Data: good.Data, Size: 1 << 53}, "9007199254740992 bytes"},
		{ipc.BufferDescriptor{Data: good.Data, Offset: math.MaxInt, Size: math.MaxInt}, "outside"},
		{ipc.BufferDescriptor{Data: good.Data, Offset: -8, Size: 8}, "outside"},
		{ipc.BufferDescriptor{Data: good.Data, Size: -1}, "outside"},
		{ipc.BufferDescriptor{Data: garbage(), Size: 8}, "damaged"},
		{ipc.BufferDescriptor{Size: 8}, "damaged"},
		{foreign, foreign.Pool.String()},
	} {
		refused(t, h.Err(imported.Import(c.d)), core.ErrInvalid, c.says)
	}
	refused(t, h.Err(imported.Import(foreign)), bindings.ErrInvalidValue)
	foreign.Pool = ipc.PoolID{}
	refused(t, h.Err(imported.Import(foreign)), bindings.ErrInvalidValue, "another pool")
	e.CheckBaseline()

	// A refusal does not unmap an import that is open.
	b := h.Own(imported.Import(good))(t)
	good.Size++
	refused(t, h.Err(imported.Import(good)), core.ErrInvalid)
	e.Check(e.S, b, 2, 0)
}

func TestFileOfTheWrongKindIsRefused(t *testing.T) {
	e := begin(t)
	v := virtual(t, e, memory.VirtualOptions{})
	chunk, pool := h.Own(ipc.ExportFD(e.Alloc(v, 1)))(t), h.Own(ipc.ExportPool(e.Pool(shareable)))(t)
	plain := memfd(t, v.Granularity(), 0)
	for _, fd := range []int{plain, chunk.FDs()[0]} {
		d := h.Own(ipc.NewPoolDescriptor(fd, ipc.PoolInfo{Device: e.Dev.UUID()}))(t)
		require.ErrorContains(t, h.Err(d.Import()), "must be that of a pool")
	}
	for _, fd := range []int{plain, pool.FD()} {
		d := h.Own(ipc.NewFDDescriptor([]int{fd}, chunk.Layout()))(t)
		require.ErrorContains(t, h.Err(d.Import(ipc.ImportOptions{})), "chunk 1 of 1")
	}
}

func TestPoolsAreMadeImportedAndDestroyedAtOnce(t *testing.T) {
	e := begin(t)
	round := func(s *core.Stream, value uint32) (err error) {
		var open []io.Closer
		keep := func(c io.Closer, failed error) { open, err = append(open, c), errors.Join(err, failed) }
		pool, failed := memory.NewPool(e.Dev, memory.PoolOptions{Shareable: true, MaxSize: 32 * h.MiB})
		keep(pool, failed)
		b, failed := pool.Alloc(s, 4)
		keep(b, errors.Join(failed, memory.Fill(s, b, value), s.Sync(e.Ctx)))
		d, failed := ipc.ExportPool(pool)
		keep(d, failed)
		imported, failed := d.Import()
		keep(imported, failed)
		name, unnamed := ipc.ExportBuffer(b)
		alias, failed := imported.Import(name)
		got := make([]uint32, 1)
		err = errors.Join(err, unnamed, failed, memory.Download(e.Ctx, s, got, alias), alias.Close(), e.Dev.Sync(e.Ctx))
		if got[0] != value {
			err = errors.Join(err, fmt.Errorf("read %d, not %d", got[0], value))
		}
		for _, c := range open {
			err = errors.Join(err, c.Close())
		}
		return err
	}
	streams := make([]*core.Stream, 8)
	for i := range streams {
		streams[i] = e.Stream()
	}
	h.Together(t, len(streams), func(i int) (err error) {
		for n := range 4 {
			err = errors.Join(err, round(streams[i], uint32(100*i+n+1)))
		}
		return err
	})
}
