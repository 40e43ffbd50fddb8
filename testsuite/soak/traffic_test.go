package soak

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/testing/kernels"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

const (
	ringSlots = 4
	slotWords = 4 * h.KiB
	mostWords = 16 * h.KiB
)

// label is a message's meta: its source, "descriptor" or "ring", and the pattern that it holds.
type label struct {
	Kind string
	Seed uint32
}

func (l label) bytes() []byte {
	text, _ := json.Marshal(l) // takes any string and number
	return text
}

// worker is a goroutine's stream. Its kernels count wrong words on the device, so that the host's
// waits do not supply an order that the library has missed.
type worker struct {
	*node
	s     *core.Stream
	wrong *memory.Buffer
}

func (n *node) newWorker() (w *worker, err error) {
	w = &worker{node: n}
	if w.s, err = n.e.Dev.NewStream(); err != nil {
		return nil, err
	}
	if w.wrong, err = n.pools[0].Alloc(w.s, 8); err != nil {
		return nil, err
	}
	return w, memory.Fill(w.s, w.wrong, uint8(0))
}

func (w *worker) fill(b *memory.Buffer, words int, seed uint32) error {
	return w.e.K.FillPattern.Launch(w.s, kernels.Over(words), b, uint64(words), seed)
}

func (w *worker) verify(b *memory.Buffer, words int, seed, added uint32) error {
	return w.e.K.CountMismatches.Launch(w.s, kernels.Over(words), b, uint64(words), seed, added, w.wrong)
}

// check waits for the stream, and fails if it has seen a wrong word.
func (w *worker) check() error {
	wrong := make([]uint64, 1)
	if err := memory.Download(w.ctx, w.s, wrong, w.wrong); err != nil || wrong[0] == 0 {
		return err
	}
	return fmt.Errorf("%d words were wrong", wrong[0])
}

func (w *worker) Close() error { return errors.Join(w.check(), w.wrong.Close(), w.s.Close()) }

// talk sends two buffers of each source. It closes one at once, and reads the peer's answer from the other.
func (w *worker) talk(c *ipc.Conn) error {
	for _, from := range w.sources {
		for _, answered := range []bool{false, true} {
			if err := w.lend(c, from, answered); err != nil {
				return fmt.Errorf("%s: %w", from.name, err)
			}
		}
	}
	return w.describe(c)
}

func (w *worker) lend(c *ipc.Conn, from source, answered bool) (err error) {
	words, seed := 1+rand.N(mostWords), rand.Uint32()
	b, err := memory.Make[uint32](w.s, from.from, words)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	w.count(w.Sent, from.name)
	if err := errors.Join(w.fill(b, words, seed), c.Send(w.ctx, w.s, b, label{from.name, seed}.bytes())); err != nil || !answered {
		return err
	}
	return errors.Join(c.WaitReturned(w.ctx, b), w.verify(b, words, seed, 1))
}

// describe sends memory as a bare descriptor, ordered by an IPC event.
func (w *worker) describe(c *ipc.Conn) error {
	b, err := memory.Make[uint32](w.s, w.virtual, mostWords)
	if err != nil {
		return err
	}
	seed := rand.Uint32()
	if err := w.fill(b, mostWords, seed); err != nil {
		return err
	}
	event, err := ipc.RecordEvent(w.s)
	if err != nil {
		return err
	}
	fds, err := ipc.ExportFD(b)
	if err != nil {
		return err
	}
	w.count(w.Sent, "descriptor")
	m := ipc.Outgoing{Events: []*ipc.Event{event}, Descriptors: []ipc.Descriptor{fds}, Meta: label{"descriptor", seed}.bytes()}
	return errors.Join(c.SendMessage(w.ctx, nil, m), fds.Close(), event.Close(), b.Close())
}

// serve checks all that arrives on c, until the peer closes it.
func (n *node) serve(c *ipc.Conn) error {
	w, err := n.newWorker()
	if err != nil {
		return err
	}
	for {
		m, err := c.Recv(n.ctx, w.s)
		if errors.Is(err, ipc.ErrPeerClosed) {
			return errors.Join(w.Close(), c.Shutdown(n.ctx))
		} else if err != nil {
			return err
		}
		var l label
		if err := json.Unmarshal(m.Meta, &l); err != nil {
			return err
		}
		if err := errors.Join(w.take(c, m, l), m.Close()); err != nil {
			return fmt.Errorf("%s: %w", l.Kind, err)
		}
	}
}

func (w *worker) take(c *ipc.Conn, m *ipc.Message, l label) error {
	if l.Kind == "ring" {
		return w.join(c)
	}
	w.count(w.Checked, l.Kind)
	if l.Kind == "descriptor" {
		b, err := m.Descriptors[0].(*ipc.FDDescriptor).Import(ipc.ImportOptions{})
		if err != nil {
			return err
		}
		return errors.Join(m.Events[0].WaitOn(w.s), w.verify(b, mostWords, l.Seed, 0), b.Close())
	}
	words := m.Buffer.Size() / 4
	return errors.Join(w.verify(m.Buffer, words, l.Seed, 0), w.e.K.AddWords.Launch(w.s, kernels.Over(words), m.Buffer, uint64(words), uint32(1)))
}

// writer is a ring with one reader.
type writer struct {
	*worker
	ring *ipc.Ring
}

func (n *node) newWriter(c *ipc.Conn, from memory.Resource) (*writer, error) {
	w, err := n.newWorker()
	if err != nil {
		return nil, err
	}
	ring, err := ipc.NewRing(w.s, from, ipc.RingOptions{Slots: ringSlots, SlotSize: 4 * slotWords})
	if err != nil {
		return nil, err
	}
	return &writer{w, ring}, errors.Join(ring.AddReader(n.ctx, c), c.SendMessage(n.ctx, nil, ipc.Outgoing{Meta: label{Kind: "ring"}.bytes()}))
}

func (w *writer) publish(frames int) error {
	for range frames {
		slot, err := w.ring.Acquire(w.ctx)
		if err != nil {
			return err
		}
		words, seed := 1+rand.N(slotWords), rand.Uint32()
		w.count(w.Sent, "frame")
		if err := errors.Join(w.fill(slot, words, seed), w.ring.Publish(4*words, binary.LittleEndian.AppendUint32(nil, seed))); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) Close() error { return errors.Join(w.ring.Close(), w.worker.Close()) }

// join reads a ring on a goroutine of its own, until its writer closes it.
func (n *node) join(c *ipc.Conn) error {
	w, err := n.newWorker()
	if err != nil {
		return err
	}
	reader, err := ipc.JoinRing(n.ctx, c, w.s)
	if err != nil {
		return err
	}
	n.spawn(&n.serving, func() error {
		for {
			frame, err := reader.Next(n.ctx)
			if errors.Is(err, ipc.ErrPeerClosed) {
				return errors.Join(reader.Close(), w.Close())
			} else if err != nil {
				return err
			}
			n.count(n.Checked, "frame")
			if err := errors.Join(w.verify(frame.Slot, frame.Len/4, binary.LittleEndian.Uint32(frame.Meta), 0), frame.Release()); err != nil {
				return err
			}
		}
	})
	return nil
}
