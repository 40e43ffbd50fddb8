package ring

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/cugo/cugo/internal/conn"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// Reader is the engine of ipc.RingReader.
type Reader struct {
	stream *gpu.Stream
	link   *link
	slots  slots
	stop   chan struct{} // closed by Close

	mu     sync.Mutex
	closed bool
	next   uint64 // the frame that is held, or comes next
	held   bool
	meta   [MaxMeta]byte
	totals conn.Totals
}

// Frame is a frame that the reader holds. ipc.Frame documents it.
type Frame struct {
	Slot   *gpu.Buffer
	Len    int
	Meta   []byte
	Number uint64
}

// Join waits for an invitation on c, and maps that ring.
func Join(ctx context.Context, c *conn.Conn, s *gpu.Stream) (*Reader, error) {
	r := &Reader{stream: s, stop: make(chan struct{})}
	err := c.RecvInvitation(ctx, s, func(geometry *wire.Ring, shadow int, whole *gpu.Buffer) (_ conn.Attachment, err error) {
		if r.link, err = joinLink(c, geometry, shadow); err != nil {
			sys.Close(geometry.FDs...)
			return nil, errs.Errorf(errs.ErrProtocol, "bad invitation to a ring: %w", err)
		}
		r.next = r.link.first
		// To give up now would lose the invitation.
		if err := r.link.page.Prepare(context.WithoutCancel(ctx), s.Device()); err != nil {
			return r.link, err
		}
		r.slots, err = newSlots(s, whole, *geometry, gpu.ReadOnly, gpu.Dependency{Counter: r.link})
		return r.link, err
	})
	if err != nil {
		return nil, err
	}
	leak.Track(r, "ring reader")
	return r, nil
}

// Slots returns how many slots there are, and the size of each.
func (r *Reader) Slots() (count, size int) {
	if r == nil || r.slots == nil {
		return 0, 0
	}
	return len(r.slots), r.slots[0].Size()
}

// lock returns with r.mu held, unless it fails.
func (r *Reader) lock() error {
	if r == nil || r.link == nil {
		return errs.Missing("ring reader")
	}
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return errs.Closed("ring")
	}
	return nil
}

// Next waits until the next frame is published, and orders the reader's stream after the writer's work on it.
// With whole, it waits for that work on the host.
func (r *Reader) Next(ctx context.Context, whole bool) (Frame, error) {
	if ctx == nil {
		return Frame{}, errs.Missing("context")
	}
	if err := r.lock(); err != nil {
		return Frame{}, err
	}
	number, held, l := r.next, r.held, r.link
	l.gate.Hold() // the slots keep the link open until Close
	r.mu.Unlock()
	defer l.leave()
	if held {
		return Frame{}, errs.Invalid("frame %d must be released before the next is taken", number)
	}
	if err := r.awaitWriter(ctx, number, whole || r.slots.onHost()); err != nil {
		return Frame{}, err
	}
	if err := r.stream.EnterLive("take a frame"); err != nil {
		return Frame{}, err
	}
	defer r.stream.Leave()
	if err := l.admit(ctx, r.stream, number+1, r.stop); err != nil {
		return Frame{}, err
	}
	if err := r.lock(); err != nil {
		return Frame{}, err
	}
	defer r.mu.Unlock()
	record := l.record(r.slots.index(number))
	length, count := binary.LittleEndian.Uint64(record), binary.LittleEndian.Uint64(record[8:])
	if l.page.Word(wordDropped).Load() != 0 { // after the record, which a drop spoils
		return Frame{}, errDropped()
	}
	if length > uint64(r.slots[0].Size()) || count > MaxMeta || number >= wire.MaxValue {
		return Frame{}, errs.Protocol("frame %d claims %d bytes and %d user bytes, which its slot cannot hold", number, length, count)
	}
	if err := l.theirs.Await(r.stream, number+1); err != nil {
		return Frame{}, err
	}
	l.taken.Store(number + 1)
	if !r.stream.DependsOn(l) {
		r.stream.Depend(gpu.Dependency{Counter: l})
	}
	r.held = true
	r.totals.Received++
	r.totals.ReceivedBytes += int(length)
	l.hold(true)
	return Frame{r.slots.of(number), int(length), r.meta[:copy(r.meta[:count], record[recordHeader:]):count], number}, nil
}

func (r *Reader) awaitWriter(ctx context.Context, number uint64, whole bool) error {
	l := r.link
	if err := l.awaitWord(ctx, wordPublished, number+1, r.stop); err != nil {
		return err
	}
	closed := l.page.Word(wordWriterClosed).Load() != 0 // first, since it is stored last
	switch published := l.page.Word(wordPublished).Load() > number; {
	case l.page.Word(wordDropped).Load() != 0:
		return errDropped()
	case published && whole:
		return r.Dependency(number).Wait(ctx, r.stop)
	case published:
		return nil
	case closed:
		return errs.Errorf(errs.ErrPeerClosed, "the writer has closed the ring")
	case l.endedBy() != nil:
		return l.endedBy()
	}
	return errs.Protocol("the writer took back frame %d", number)
}

// Release hands a frame's slot back, if that frame is the one that is held.
func (r *Reader) Release(number uint64) error {
	if r.lock() != nil {
		return nil
	}
	defer r.mu.Unlock()
	if !r.held || number != r.next {
		return nil
	}
	return r.release()
}

func (r *Reader) release() error {
	if err := r.stream.EnterLive("release a frame"); err != nil {
		return err
	}
	defer r.stream.Leave()
	if err := r.slots.of(r.next).Alloc().OrderAfterUsers(r.stream); err != nil {
		return err
	}
	if err := r.link.ours.Signal(r.stream, r.next+1); err != nil {
		return err
	}
	r.link.hold(false)
	r.next++
	r.held = false
	r.link.storeAndWake(wordReleased, r.next)
	return nil
}

// Dependency is the writer's work on a frame.
func (r *Reader) Dependency(number uint64) gpu.Dependency {
	if r == nil {
		return gpu.Dependency{}
	}
	return gpu.Dependency{Counter: frameCounter{r.link}, Value: number + 1}
}

// Close releases the frame that is held, and leaves the ring. It does not wait.
func (r *Reader) Close() (err error) {
	if r.lock() != nil {
		return nil
	}
	if r.held {
		if err = r.release(); errors.Is(err, errs.ErrClosed) || errors.Is(err, errs.ErrContextLost) {
			err = nil
		}
	}
	// If a frame is still held, the writer learns of the end from the lease, which waits for the work on it.
	if !r.held {
		r.link.storeAndWake(wordReaderClosed, 1)
	}
	r.closed = true
	close(r.stop)
	r.mu.Unlock()
	leak.Untrack(r)
	return errors.Join(err, r.slots.drop())
}

// Totals reads the reader's totals.
func (r *Reader) Totals() conn.Totals {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.totals
}
