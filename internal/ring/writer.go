package ring

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cugo/cugo/internal/conn"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/share"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// slotAlignment suits any kernel, and video engines' pitches.
const slotAlignment = 512

// Writer is the engine of ipc.Ring.
type Writer struct {
	stream   *gpu.Stream
	whole    *gpu.Buffer
	geometry wire.Ring
	slots    slots
	marks    []gpu.Mark    // where each slot was last published
	stop     chan struct{} // closed by Close

	mu             sync.Mutex
	closed         bool
	next           uint64 // the frame that is being written, or will be
	acquired       bool
	signalledEarly bool    // a failed Publish has queued the frame's write for some readers
	links          []*link // copied on write
	totals         conn.Totals
	losses         losses
}

// Geometry lays out slots of a size.
func Geometry(slots, slotSize int) wire.Ring {
	return wire.Ring{Slots: slots, SlotSize: slotSize, Stride: (slotSize + slotAlignment - 1) &^ (slotAlignment - 1)}
}

// NewWriter takes over whole, which holds the slots, also if it fails.
func NewWriter(s *gpu.Stream, whole *gpu.Buffer, geometry wire.Ring) (*Writer, error) {
	w := &Writer{stream: s, whole: whole, geometry: geometry, marks: make([]gpu.Mark, geometry.Slots), stop: make(chan struct{})}
	_, err := share.ProbeTransport(whole.Alloc().Root())
	if err == nil {
		w.slots, err = newSlots(s, whole, geometry, 0, gpu.Dependency{})
	}
	if err != nil {
		return nil, errors.Join(err, whole.Close())
	}
	leak.Untrack(whole)
	leak.Track(w, "ring")
	return w, nil
}

// lock returns with w.mu held, unless it fails.
func (w *Writer) lock() error {
	if w == nil || w.stream == nil {
		return errs.Missing("ring")
	}
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		return errs.Closed("ring")
	}
	return nil
}

// AddReader sends an invitation to the peer of c.
func (w *Writer) AddReader(ctx context.Context, c *conn.Conn) error {
	if err := w.lock(); err != nil {
		return err
	}
	w.mu.Unlock() // frames go on while the driver makes the reader's counters
	l, err := inviteLink(ctx, c, w.stream.Device(), w.geometry)
	if err != nil {
		return err
	}
	if err := w.lock(); err != nil {
		sys.Close(append(l.invitation.FDs, l.shadow)...)
		l.Detach(nil)
		return err
	}
	l.startAt(w.next)
	l.losses = &w.losses
	w.links = append(w.liveLinks(), l)
	w.mu.Unlock()
	if err = c.Send(ctx, w.stream, &conn.Outgoing{Buffers: []*gpu.Buffer{w.whole}, Ring: l.invitation, Shadow: l.shadow, Attachment: l}); err != nil {
		l.Detach(nil)
	}
	return err
}

// liveLinks returns a copy of the links that have not ended.
func (w *Writer) liveLinks() []*link {
	return slices.DeleteFunc(slices.Clone(w.links), func(l *link) bool { return l.endedBy() != nil })
}

// Readers returns how many readers the ring waits for.
func (w *Writer) Readers() int {
	if w.lock() != nil {
		return 0
	}
	defer w.mu.Unlock()
	return len(w.liveLinks())
}

// Acquire returns the next slot, once it is free. Unless wait is set, it returns nil in place of waiting.
func (w *Writer) Acquire(ctx context.Context, wait bool) (*gpu.Buffer, error) {
	if err := w.lock(); err != nil {
		return nil, err
	}
	frame, links, acquired := w.next, w.links, w.acquired
	w.mu.Unlock()
	if err := w.stream.EnterLive("acquire a slot"); err != nil {
		return nil, err
	}
	defer w.stream.Leave()
	// A reader that is added during this call starts at a later frame, so it is not waited for.
	if need := w.framesBeforeReuse(frame); !acquired && need > 0 {
		if free, err := w.awaitSlot(ctx, links, need, wait); !free {
			return nil, err
		}
	}
	if err := w.lock(); err != nil {
		return nil, err
	}
	defer w.mu.Unlock()
	w.acquired = true
	for _, l := range w.links {
		l.hold(true)
	}
	return w.slots.of(frame), nil
}

func (w *Writer) awaitSlot(ctx context.Context, links []*link, need uint64, wait bool) (free bool, err error) {
	var behind time.Time // when a reader was first found not to have released the slot
	defer func() {
		if skipped := !wait && !free && err == nil; skipped || !behind.IsZero() {
			w.mu.Lock()
			defer w.mu.Unlock()
			if skipped {
				w.totals.Skipped++
			} else {
				w.totals.Blocked += time.Since(behind)
			}
		}
	}()
	for _, l := range links {
		if wait && behind.IsZero() && need > l.first && l.page.Load(wordReleased) < need && l.endedBy() == nil {
			behind = time.Now()
		}
		if free, err := w.awaitReader(ctx, l, need, wait); !free {
			return false, err
		}
	}
	return w.awaitOwnWork(ctx, links, need, wait)
}

// Totals reads the writer's totals.
func (w *Writer) Totals() conn.Totals {
	w.mu.Lock()
	defer w.mu.Unlock()
	totals := w.totals
	totals.Refused, totals.Lost = int(w.losses.refused.Load()), int(w.losses.lost.Load())
	return totals
}

// framesBeforeReuse is how many frames a reader must have finished before a frame's slot is free. The last
// of them is the one that the slot holds until then.
func (w *Writer) framesBeforeReuse(frame uint64) uint64 {
	return frame + 1 - min(frame+1, uint64(len(w.slots)))
}

func (w *Writer) awaitReader(ctx context.Context, l *link, need uint64, wait bool) (free bool, err error) {
	if need <= l.first || l.endedBy() != nil || !l.gate.Enter() {
		return true, nil
	}
	defer l.leave()
	if wait {
		if err := l.awaitWord(ctx, wordReleased, need, w.stop); err != nil {
			return false, err
		}
	}
	need = l.owed(need)
	switch done, lost := l.theirs.Outcome(need); {
	case done || lost != nil:
		return true, nil
	case !wait:
		return false, nil
	case w.slots.onHost():
		err = gpu.Dependency{Counter: l.theirs, Value: need}.Wait(ctx, w.stop)
	default:
		if err = l.admit(ctx, w.stream, need, w.stop); err == nil {
			err = l.theirs.Await(w.stream, need)
		}
	}
	if err != nil {
		if _, lost := l.theirs.Outcome(need); lost == nil {
			return false, err
		}
	}
	return true, nil
}

// awaitOwnWork keeps the CPU from a slot that the writer's GPU may still be filling with an earlier frame.
// A reader that has finished that frame proves that it is not.
func (w *Writer) awaitOwnWork(ctx context.Context, links []*link, need uint64, wait bool) (free bool, err error) {
	finished := func(l *link) bool {
		done, _ := l.theirs.Outcome(need) // a lost reader proves nothing
		return done && need > l.first
	}
	if !w.slots.onHost() || slices.ContainsFunc(links, finished) || w.marks[w.slots.index(need-1)].Passed(true) {
		return true, nil
	}
	if wait {
		err = w.stream.Drain(ctx)
	}
	return wait && err == nil, err
}

// Publish hands the acquired slot to the readers, after the work now queued on it.
func (w *Writer) Publish(n int, meta []byte) error {
	if err := w.lock(); err != nil {
		return err
	}
	if w.signalledEarly {
		// Those readers would not wait for work that was queued since.
		w.mu.Unlock()
		if err := errors.Join(w.orderAfterSlotUsers(), w.stream.Drain(context.Background())); err != nil {
			return err
		}
		if err := w.lock(); err != nil {
			return err
		}
	}
	defer w.mu.Unlock()
	switch {
	case !w.acquired:
		return errs.Invalid("no slot is acquired, so there is nothing to publish")
	case n < 0 || n > w.geometry.SlotSize:
		return errs.Invalid("a frame of %d bytes does not fit a slot of %d", n, w.geometry.SlotSize)
	case len(meta) > MaxMeta:
		return errs.Invalid("%d user bytes are above a frame's limit of %d", len(meta), MaxMeta)
	}
	if err := w.stream.EnterLive("publish a frame"); err != nil {
		return err
	}
	defer w.stream.Leave()
	if err := errors.Join(w.stream.Incomplete(), w.orderAfterSlotUsers()); err != nil {
		return err
	}
	// Every write is queued before any reader is told, so that a failure publishes to none.
	if err := w.eachLink(func(l *link) error {
		err := l.ours.Signal(w.stream, w.next+1)
		w.signalledEarly = w.signalledEarly || err == nil
		return err
	}); err != nil {
		return err
	}
	_ = w.eachLink(func(l *link) error { // has no error
		record := l.record(w.slots.index(w.next))
		binary.LittleEndian.PutUint64(record, uint64(n))
		binary.LittleEndian.PutUint64(record[8:], uint64(copy(record[recordHeader:], meta)))
		l.hold(false)
		l.storeAndWake(wordPublished, w.next+1)
		return nil
	})
	if w.slots.onHost() {
		w.marks[w.slots.index(w.next)] = w.stream.Mark()
	}
	w.next++
	w.totals.Sent++
	w.totals.SentBytes += n
	w.acquired, w.signalledEarly = false, false
	return nil
}

// orderAfterSlotUsers orders the ring's stream after the other streams that used the acquired slot.
func (w *Writer) orderAfterSlotUsers() error {
	return w.slots.of(w.next).Alloc().OrderAfterUsers(w.stream)
}

func (w *Writer) eachLink(fn func(*link) error) error {
	for _, l := range w.links {
		if l.endedBy() != nil || !l.gate.Enter() {
			continue
		}
		err := fn(l)
		if l.leave(); err != nil {
			return err
		}
	}
	return nil
}

// Close tells the readers that no frame will follow, and drops the writer's references to the slots.
func (w *Writer) Close() error {
	if w.lock() != nil {
		return nil
	}
	w.closed = true
	close(w.stop)
	_ = w.eachLink(func(l *link) error { // has no error
		l.hold(false)
		l.storeAndWake(wordWriterClosed, 1)
		return nil
	})
	w.mu.Unlock()
	leak.Untrack(w)
	return errors.Join(w.slots.drop(), w.whole.Close())
}
