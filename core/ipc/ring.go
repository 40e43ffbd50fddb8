package ipc

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/wire"
)

// slotAlignment suits any kernel, and video engines' pitches.
const slotAlignment = 512

// RingOptions are the choices of [NewRing].
type RingOptions struct {
	// Slots is how many frames can be on their way, from 1 to 4,096. A GPU takes long to switch between two
	// processes, and more slots make it switch less often.
	Slots int
	// SlotSize is the most bytes that a frame holds.
	SlotSize int
}

// Ring is the writer of a stream of frames, which go through fixed slots that each reader maps once. Every
// reader gets every frame that is published after it was added, and no slot is reused before all of them
// have finished with it. A frame costs no socket message and no heap allocation.
//
// One goroutine acquires and publishes. The other methods may be called from any.
type Ring struct {
	stream   *gpu.Stream
	whole    *gpu.Buffer
	geometry wire.Ring
	slots    slots
	marks    []gpu.Mark    // where each slot was last published
	stop     chan struct{} // closed by Close

	mu       sync.Mutex
	closed   bool
	next     uint64 // the frame that is being written, or will be
	acquired bool
	early    bool        // a failed Publish has queued the frame's write for some readers
	links    []*ringLink // copied on write
}

// NewRing allocates the slots from r, whose memory must be shareable. All of the writer's work is ordered
// on s, which must stay open as long as the ring.
func NewRing(s *core.Stream, r memory.Resource, opts RingOptions) (ring *Ring, err error) {
	stream := (*gpu.Stream)(s)
	if err := stream.Check("make a ring"); err != nil {
		return nil, err
	}
	if opts.Slots < 1 || opts.Slots > wire.MaxSlots || opts.SlotSize < 1 || opts.SlotSize > gpu.MaxSize/2/opts.Slots {
		return nil, errs.Invalid("a ring has 1 to %d slots of a positive size that memory can hold, not %+v", wire.MaxSlots, opts)
	}
	geometry := wire.Ring{Slots: opts.Slots, SlotSize: opts.SlotSize, Stride: (opts.SlotSize + slotAlignment - 1) &^ (slotAlignment - 1)}
	whole, err := memory.Make[byte](s, r, geometry.Slots*geometry.Stride)
	if err != nil {
		return nil, err
	}
	ring = &Ring{stream: stream, whole: (*gpu.Buffer)(whole), geometry: geometry, marks: make([]gpu.Mark, opts.Slots), stop: make(chan struct{})}
	if _, err = TransportOf(whole); err == nil {
		ring.slots, err = newSlots(stream, ring.whole, geometry, 0, gpu.Dep{})
	}
	if err != nil {
		return nil, errors.Join(err, whole.Close())
	}
	leak.Untrack(ring.whole)
	leak.Track(ring, "ring")
	return ring, nil
}

// lock returns with r.mu held, unless it fails.
func (r *Ring) lock() error {
	if r == nil || r.stream == nil {
		return errs.Missing("ring")
	}
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return errs.Closed("ring")
	}
	return nil
}

// AddReader invites the peer of c, which calls [JoinRing]. From now on the ring waits for that reader, until
// it closes its [RingReader], closes c without joining, or is lost. None of these is an error for the ring.
func (r *Ring) AddReader(ctx context.Context, c *Conn) error {
	if err := c.checkWith(ctx); err != nil {
		return err
	}
	if err := r.lock(); err != nil {
		return err
	}
	link, err := inviteLink(c, r.geometry, r.next)
	if err == nil {
		r.links = append(r.living(), link)
	}
	r.mu.Unlock()
	if err != nil {
		return err
	}
	if err = c.send(ctx, r.stream, Outgoing{Buffers: []*memory.Buffer{(*memory.Buffer)(r.whole)}}, link); err != nil {
		link.close()
	}
	return err
}

// living returns a copy of the links that are not over.
func (r *Ring) living() []*ringLink {
	return slices.DeleteFunc(slices.Clone(r.links), func(l *ringLink) bool { return l.lost() != nil })
}

// Readers returns how many readers the ring waits for.
func (r *Ring) Readers() int {
	if r.lock() != nil {
		return 0
	}
	defer r.mu.Unlock()
	return len(r.living())
}

// Acquire waits until every reader has released the next slot, and returns it. Work on the ring's stream
// then waits for the readers' work on it, and the host does not, unless the slots are host memory.
//
// The buffer is the ring's, so it needs no Close, and may be used until [Ring.Publish]. Until then, Acquire
// returns it again.
func (r *Ring) Acquire(ctx context.Context) (*memory.Buffer, error) {
	if ctx == nil {
		return nil, errs.Missing("context")
	}
	return r.acquire(ctx, true)
}

// TryAcquire is [Ring.Acquire] for a live source that would rather drop a frame. It returns nil, and no
// error, unless every reader's GPU work on the next slot is done.
func (r *Ring) TryAcquire() (*memory.Buffer, error) { return r.acquire(context.Background(), false) }

func (r *Ring) acquire(ctx context.Context, wait bool) (*memory.Buffer, error) {
	if err := r.lock(); err != nil {
		return nil, err
	}
	frame, links, acquired := r.next, r.links, r.acquired
	r.mu.Unlock()
	if err := r.stream.EnterLive("acquire a slot"); err != nil {
		return nil, err
	}
	defer r.stream.Leave()
	// The slot's last frame was this many frames in. A reader that is added meanwhile never saw it.
	if need := frame + 1 - min(frame+1, uint64(len(r.slots))); !acquired && need > 0 {
		for _, link := range links {
			if free, err := r.awaitReader(ctx, link, need, wait); !free {
				return nil, err
			}
		}
		if free, err := r.awaitOwnWork(ctx, links, need, wait); !free {
			return nil, err
		}
	}
	if err := r.lock(); err != nil {
		return nil, err
	}
	defer r.mu.Unlock()
	r.acquired = true
	for _, link := range r.links {
		link.hold(true)
	}
	return r.slots.buffer(frame), nil
}

func (r *Ring) awaitReader(ctx context.Context, link *ringLink, need uint64, wait bool) (free bool, err error) {
	if need <= link.first || link.lost() != nil || !link.gate.Enter() {
		return true, nil
	}
	defer link.leave()
	if wait {
		if err := link.sleep(ctx, wordReleased, need, r.stop); err != nil {
			return false, err
		}
	}
	if link.page.Word(wordReaderClosed).Load() != 0 {
		need = min(need, link.page.Word(wordReleased).Load()) // it never touched the others
	}
	switch done, lost := link.theirs.Outcome(need); {
	case done || lost != nil:
		return true, nil
	case !wait:
		return false, nil
	case r.slots.onHost():
		err = waitWhole(ctx, gpu.Dep{Source: link.theirs, Seq: need}, r.stop)
	default:
		err = link.theirs.Await(r.stream, need)
	}
	if err != nil {
		if _, lost := link.theirs.Outcome(need); lost == nil {
			return false, err
		}
	}
	return true, nil
}

// awaitOwnWork keeps the CPU from a slot that the writer's GPU may still be filling with an earlier frame.
// A reader that has finished that frame proves that it is not.
func (r *Ring) awaitOwnWork(ctx context.Context, links []*ringLink, need uint64, wait bool) (free bool, err error) {
	finished := func(link *ringLink) bool {
		done, _ := link.theirs.Outcome(need) // a lost reader proves nothing
		return done && need > link.first
	}
	if !r.slots.onHost() || slices.ContainsFunc(links, finished) || r.marks[r.slots.index(need-1)].Passed(true) {
		return true, nil
	}
	if wait {
		err = r.stream.Drain(ctx)
	}
	return wait && err == nil, err
}

// Publish hands the acquired slot to the readers, after the work now queued on it. The frame is its first n
// bytes, and meta is at most [MaxFrameMeta] bytes of the user's own. It does not wait.
//
// After an error the slot is still acquired. If the driver failed, the next Publish may wait for the stream.
func (r *Ring) Publish(n int, meta []byte) error {
	if err := r.lock(); err != nil {
		return err
	}
	if r.early {
		// Those readers would not wait for work that was queued since.
		r.mu.Unlock()
		if err := errors.Join(r.gather(), r.stream.Drain(context.Background())); err != nil {
			return err
		}
		if err := r.lock(); err != nil {
			return err
		}
	}
	defer r.mu.Unlock()
	switch {
	case !r.acquired:
		return errs.Invalid("no slot is acquired, so there is nothing to publish")
	case n < 0 || n > r.geometry.SlotSize:
		return errs.Invalid("a frame of %d bytes does not fit a slot of %d", n, r.geometry.SlotSize)
	case len(meta) > MaxFrameMeta:
		return errs.Invalid("%d user bytes are above a frame's limit of %d", len(meta), MaxFrameMeta)
	}
	if err := r.stream.EnterLive("publish a frame"); err != nil {
		return err
	}
	defer r.stream.Leave()
	if err := errors.Join(r.stream.Broken(), r.gather()); err != nil {
		return err
	}
	// Every write is queued before any reader is told, so that a failure publishes to none.
	if err := r.eachLink(func(link *ringLink) error {
		err := link.ours.Signal(r.stream, r.next+1)
		r.early = r.early || err == nil
		return err
	}); err != nil {
		return err
	}
	_ = r.eachLink(func(link *ringLink) error { // has no error
		record := link.record(r.slots.index(r.next))
		binary.LittleEndian.PutUint64(record, uint64(n))
		binary.LittleEndian.PutUint64(record[8:], uint64(copy(record[recordHeader:], meta)))
		link.hold(false)
		link.post(wordPublished, r.next+1)
		return nil
	})
	r.marks[r.slots.index(r.next)] = r.stream.Mark()
	r.next++
	r.acquired, r.early = false, false
	return nil
}

// gather orders the ring's stream after the other streams that used the acquired slot.
func (r *Ring) gather() error { return r.slots.of(r.next).Alloc().Gather(r.stream) }

func (r *Ring) eachLink(fn func(*ringLink) error) error {
	for _, link := range r.links {
		if link.lost() != nil || !link.gate.Enter() {
			continue
		}
		err := fn(link)
		if link.leave(); err != nil {
			return err
		}
	}
	return nil
}

// Close ends the ring, and does not wait. Readers get the frames that were published, and then
// [ErrPeerClosed]. The memory is freed when the last of them has closed.
func (r *Ring) Close() error {
	if r.lock() != nil {
		return nil
	}
	r.closed = true
	close(r.stop)
	_ = r.eachLink(func(link *ringLink) error { // has no error
		link.hold(false)
		link.post(wordWriterClosed, 1)
		return nil
	})
	r.mu.Unlock()
	leak.Untrack(r)
	return errors.Join(r.slots.drop(), r.whole.Close())
}
