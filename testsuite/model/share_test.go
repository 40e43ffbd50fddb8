package model

import (
	"encoding/json"
	"errors"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
)

// reopen exports b as a bare descriptor, and imports that as one more alias.
func (a *actor) reopen(f *family, b handle) error {
	if !f.source.shared || b.Imported() {
		return errNothing
	}
	via, err := ipc.TransportOf(b.Buffer)
	if err != nil {
		return err
	}
	imported, err := importBy(via, f.source, b.Buffer)
	if err != nil {
		return err
	}
	f.handles = append(f.handles, handle{Buffer: imported, span: b.span})
	if f.source.virtual != nil && f.source.cache == nil {
		return nil // the import keeps the memory
	}
	keeper, err := b.View(0, 0)
	f.keepers = append(f.keepers, keeper)
	return err
}

func importBy(via ipc.Transport, from *source, b *memory.Buffer) (*memory.Buffer, error) {
	switch via {
	case ipc.ViaFD:
		d, err := ipc.ExportFD(b)
		if err != nil {
			return nil, err
		}
		imported, err := d.Import(ipc.ImportOptions{})
		return imported, errors.Join(err, d.Close())
	case ipc.ViaFabric:
		d, err := ipc.ExportFabric(b)
		if err != nil {
			return nil, err
		}
		return d.Import(ipc.ImportOptions{})
	case ipc.ViaLegacy:
		d, err := ipc.ExportLegacy(b)
		if err != nil {
			return nil, err
		}
		return d.Import()
	}
	d, err := ipc.ExportBuffer(b)
	if err != nil {
		return nil, err
	}
	handle, err := ipc.ExportPool(from.pool)
	if err != nil {
		return nil, lostRace(err)
	}
	pool, err := handle.Import()
	if err = errors.Join(err, handle.Close()); err != nil {
		return nil, err
	}
	imported, err := pool.Import(d)
	return imported, errors.Join(err, pool.Close())
}

// ask sends b on one of the connections, which another goroutine may be closing.
func (a *actor) ask(b *memory.Buffer, want []int64, add uint32) (*ipc.Conn, error) {
	i := a.B % len(a.conns)
	c := a.conns[i].Load()
	meta, err := json.Marshal(request{a.what, want, add, a.A})
	if err == nil {
		err = c.SendMessage(a.Ctx, a.s, ipc.Outgoing{Buffers: []*memory.Buffer{b}, Meta: meta, ReadOnly: add == 0})
	}
	if err != nil {
		return nil, lostRace(err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sent[i].Messages++
	return c, nil
}

// send has a receiver check b and add to it. Only a later use of the family waits for that.
func (a *actor) send(f *family, b handle) error {
	if !f.source.shared || b.Imported() {
		return errNothing
	}
	value := uint32(a.Stream / 3) // zero makes it read-only
	c, err := a.ask(b.Buffer, b.contents(), value)
	if err != nil {
		return err
	}
	b.add(value)
	view, err := b.View(0, 0)
	f.loans = append(f.loans, loan{view, c})
	return err
}

// notice is a buffer that is written once. Any goroutine may read it, and any may close it meanwhile.
type notice struct {
	buffer  *memory.Buffer
	written *core.Event
	want    []int64
	shared  bool
}

func (n *notice) Close() error {
	if n == nil {
		return nil
	}
	return errors.Join(n.buffer.Close(), n.written.Close())
}

func (a *actor) post() error {
	from, words := a.sources[a.Which%len(a.sources)].Load(), mostWords-a.A%mostWords
	buffer, err := memory.Make[uint32](a.s, from, words)
	if err != nil {
		return lostRace(err)
	}
	b := handle{Buffer: buffer, span: span{{cells{}, 0, words}}}
	written, err := a.Dev.NewEvent()
	if err = errors.Join(err, a.fill(nil, b), written.Record(a.s)); err != nil {
		return err
	}
	return a.board[a.B%len(a.board)].Swap(&notice{buffer, written, b.contents(), from.shared}).Close()
}

func (a *actor) peek() error {
	n := a.board[a.Which%len(a.board)].Load()
	if n == nil {
		return errNothing
	}
	err := a.s.WaitEvent(n.written)
	switch got := make([]uint32, len(n.want)); {
	case err != nil:
	case a.A%4 == 1 && n.shared:
		_, err = a.ask(n.buffer, n.want, 0)
	case a.A%8 == 2:
		if err = memory.Download(a.Ctx, a.s, got, n.buffer); err == nil {
			err = differ("download", n.want, got)
		}
	default:
		err = a.journal.note(a.what, n.buffer, n.want)
	}
	return lostRace(err)
}
