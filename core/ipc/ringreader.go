package ipc

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// RingReader reads the frames of another process's [Ring], one at a time and in order. One goroutine takes
// and releases frames; Close may be called from any.
type RingReader struct {
	stream *gpu.Stream
	link   *ringLink
	slots  slots
	stop   chan struct{} // closed by Close

	mu     sync.Mutex
	closed bool
	next   uint64 // the frame that is held, or comes next
	held   bool
	meta   [MaxFrameMeta]byte
}

// Frame is one frame of a [Ring]. Slot and Meta may be used until it is released.
type Frame struct {
	Slot   *memory.Buffer // all of the slot, read-only; it needs no Close
	Len    int            // how many of its bytes are the frame
	Meta   []byte         // the writer's own bytes
	Number uint64         // counted from the ring's first frame

	reader *RingReader
}

// JoinRing waits for the peer's [Ring.AddReader], and maps that ring. All of the reader's work is ordered on
// s, which must stay open as long as the reader. Messages on c are left for [Conn.Recv].
func JoinRing(ctx context.Context, c *Conn, s *core.Stream) (*RingReader, error) {
	stream := (*gpu.Stream)(s)
	if err := errors.Join(c.checkWith(ctx), stream.Check("join a ring")); err != nil {
		return nil, err
	}
	lease, err := c.next(ctx, stream, &c.in.invitations)
	if err != nil {
		return nil, err
	}
	defer lease.partDone()
	m, err := lease.open(stream)
	if err != nil {
		return nil, c.explain(err)
	}
	r, err := join(lease, stream, (*gpu.Buffer)(m.Buffer))
	lease.refused = err != nil
	if failed := m.Close(); err != nil { // the slots keep the lease
		return nil, errors.Join(err, failed)
	}
	leak.Track(r, "ring reader")
	return r, nil
}

func join(lease *inLease, s *gpu.Stream, whole *gpu.Buffer) (*RingReader, error) {
	c, ring := lease.conn, lease.message.Ring
	link, err := joinLink(c, ring)
	if err != nil {
		sys.Close(ring.FDs...)
		return nil, errs.Errorf(ErrProtocol, "bad invitation to a ring: %w", err)
	}
	c.mu.Lock()
	lease.ring, c.rings[link] = link, struct{}{}
	if c.lost != nil {
		c.release(c.lost)
	}
	c.unlock()
	r := &RingReader{stream: s, link: link, next: link.first, stop: make(chan struct{})}
	r.slots, err = newSlots(s, whole, *ring, gpu.ReadOnly, gpu.Dep{Source: link})
	return r, err
}

// Options returns the writer's choices.
func (r *RingReader) Options() RingOptions {
	if r == nil || r.slots == nil {
		return RingOptions{}
	}
	return RingOptions{len(r.slots), r.slots[0].Size()}
}

// lock returns with r.mu held, unless it fails.
func (r *RingReader) lock() error {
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

// Next waits until the next frame is published. Work on the reader's stream then waits for the writer's work
// on it, and the host does not, unless the slots are host memory. The last frame must have been released.
//
// After the frames that were whole, the error matches [ErrPeerClosed] if the writer closed the ring, and
// [ErrPeerLost] if it was lost.
func (r *RingReader) Next(ctx context.Context) (Frame, error) {
	if ctx == nil {
		return Frame{}, errs.Missing("context")
	}
	if err := r.lock(); err != nil {
		return Frame{}, err
	}
	number, held, link := r.next, r.held, r.link
	link.gate.Hold() // the slots keep the link open until Close
	r.mu.Unlock()
	defer link.leave()
	if held {
		return Frame{}, errs.Invalid("frame %d must be released before the next is taken", number)
	}
	if err := r.awaitWriter(ctx, number); err != nil {
		return Frame{}, err
	}
	if err := r.lock(); err != nil {
		return Frame{}, err
	}
	defer r.mu.Unlock()
	record := link.record(r.slots.index(number))
	length, count := binary.LittleEndian.Uint64(record), binary.LittleEndian.Uint64(record[8:])
	if length > uint64(r.slots[0].Size()) || count > MaxFrameMeta || number >= wire.MaxValue {
		return Frame{}, errs.As(ErrProtocol, errs.Errorf(ErrPeerLost, "frame %d claims %d bytes and %d user bytes, which its slot cannot hold", number, length, count))
	}
	if err := r.stream.EnterLive("take a frame"); err != nil {
		return Frame{}, err
	}
	defer r.stream.Leave()
	if err := link.theirs.Await(r.stream, number+1); err != nil {
		return Frame{}, err
	}
	if !r.stream.DependsOn(link) {
		r.stream.Depend(gpu.Dep{Source: link})
	}
	r.held = true
	link.hold(true)
	return Frame{r.slots.buffer(number), int(length), r.meta[:copy(r.meta[:count], record[recordHeader:]):count], number, r}, nil
}

func (r *RingReader) awaitWriter(ctx context.Context, number uint64) error {
	link := r.link
	if err := link.sleep(ctx, wordPublished, number+1, r.stop); err != nil {
		return err
	}
	closed := link.page.Word(wordWriterClosed).Load() != 0 // first, since it is stored last
	switch published := link.page.Word(wordPublished).Load() > number; {
	case published && r.slots.onHost():
		return waitWhole(ctx, gpu.Dep{Source: link.theirs, Seq: number + 1}, r.stop)
	case published:
		return nil
	case closed:
		return errs.Errorf(ErrPeerClosed, "the writer has closed the ring")
	case link.lost() != nil:
		return link.lost()
	}
	return errs.As(ErrProtocol, errs.Errorf(ErrPeerLost, "the writer took back frame %d", number))
}

// Release hands the slot back, after the work now queued on it. It does not wait, and does nothing the
// second time.
func (f Frame) Release() error {
	r := f.reader
	if r.lock() != nil {
		return nil
	}
	defer r.mu.Unlock()
	if !r.held || f.Number != r.next {
		return nil
	}
	return r.release()
}

func (r *RingReader) release() error {
	if err := r.stream.EnterLive("release a frame"); err != nil {
		return err
	}
	defer r.stream.Leave()
	if err := r.slots.of(r.next).Alloc().Gather(r.stream); err != nil {
		return err
	}
	if err := r.link.ours.Signal(r.stream, r.next+1); err != nil {
		return err
	}
	r.link.hold(false)
	r.next++
	r.held = false
	r.link.post(wordReleased, r.next)
	return nil
}

func (f Frame) dep() gpu.Dep {
	if f.reader == nil {
		return gpu.Dep{}
	}
	return gpu.Dep{Source: f.reader.link.theirs, Seq: f.Number + 1}
}

// Err returns an error that matches [ErrPeerLost] if the writer was lost before it had finished the frame.
// Until its work is done, that can still happen: [Frame.Wait] gives the final answer. Both may be called
// after Release.
func (f Frame) Err() error { return f.dep().Err() }

// Wait waits until the frame is whole, or never will be. It does not wait for the reader's own work.
func (f Frame) Wait(ctx context.Context) error { return waitWhole(ctx, f.dep(), nil) }

// Close releases the frame that is held, and leaves the ring. It does not wait.
func (r *RingReader) Close() (err error) {
	if r.lock() != nil {
		return nil
	}
	if r.held {
		if err = r.release(); errors.Is(err, core.ErrClosed) || errors.Is(err, core.ErrContextLost) {
			err = nil
		}
	}
	// If a frame is still held, the writer learns of the end from the lease, which waits for the work on it.
	if !r.held {
		r.link.post(wordReaderClosed, 1)
	}
	r.closed = true
	close(r.stop)
	r.mu.Unlock()
	leak.Untrack(r)
	return errors.Join(err, r.slots.drop())
}
