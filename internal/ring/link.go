// Package ring is the engine of a ring of frames. A connection carries only its invitation; after that
// the two ends talk through a shared page. Here a frame is what ipc.Frame is, never one of package wire.
package ring

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/cugo/cugo/internal/conn"
	"github.com/cugo/cugo/internal/counter"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// The words of a ring's page, each on a cache line of its own.
const (
	wordWritten = 8 * iota
	wordDone
	wordPublished
	wordReleased
	wordWriterClosed
	wordReaderClosed
	wordWriterAsleep
	wordReaderAsleep
	wordFirst
	wordDropped // 1 more than the frames that the reader had finished when the writer dropped it
)

// A slot's record in the page is the frame's length, the count of user bytes, and those bytes.
const (
	recordSize   = 256
	recordHeader = 16
)

// MaxMeta is the most user bytes that a frame carries.
const MaxMeta = recordSize - recordHeader

func pageSize(slots int) int {
	return counter.Size + (slots*recordSize+counter.Size-1)/counter.Size*counter.Size
}

// link is one end of what a ring's writer and one of its readers share: a page, and an eventfd each to
// wake them. It lasts as long as the lease of the invitation.
type link struct {
	conn       *conn.Conn
	reader     bool
	invitation *wire.Ring
	shadow     int // the fd that goes with the invitation
	page       *counter.Page
	ours       *counter.Counter // the counter that this end's GPU writes
	theirs     *counter.Counter
	first      uint64
	taken      atomic.Uint64 // by a reader: 1 more than the number of its last frame
	holding    atomic.Bool   // this end's user has a slot
	losses     *losses       // of the writer; nil at a reader

	// gate keeps the page mapped and the eventfds open.
	gate       gpu.Gate
	wakeFD     *os.File // wakes this end
	peerWakeFD int
	woken      chan struct{}
	loss       atomic.Pointer[error]
	ended      chan struct{} // closed when the peer is lost, or the lease has ended
}

// newLink takes over the page and the eventfds.
func newLink(c *conn.Conn, reader bool, page *counter.Page, wakeFD, peerWakeFD int) *link {
	l := &link{
		conn: c, reader: reader, page: page, ours: page.Counter(wordWritten), theirs: page.Counter(wordDone),
		wakeFD: os.NewFile(uintptr(wakeFD), "eventfd"), peerWakeFD: peerWakeFD, woken: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	if reader {
		l.ours, l.theirs = l.theirs, l.ours
	}
	go func() {
		for count := make([]byte, 8); ; {
			if _, err := l.wakeFD.Read(count); err != nil {
				return
			}
			select {
			case l.woken <- struct{}{}:
			default:
			}
		}
	}()
	return l
}

// losses count a writer's readers that never joined, and those that were lost or dropped.
type losses struct{ refused, lost atomic.Int64 }

// inviteLink makes the writer's end. startAt must follow.
func inviteLink(ctx context.Context, c *conn.Conn, d *gpu.Device, geometry wire.Ring) (*link, error) {
	page, fds, err := counter.New(ctx, d, pageSize(geometry.Slots))
	if err != nil {
		return nil, err
	}
	geometry.FDs = []int{fds.Page}
	for i := 0; err == nil && i < 2; i++ {
		var fd int
		if fd, err = sys.Eventfd(); err == nil {
			geometry.FDs = append(geometry.FDs, fd)
		}
	}
	var kept []int
	if err != nil {
		err = sys.Error("make an eventfd", err)
	} else {
		kept, err = sys.DupAll(geometry.FDs[1:])
	}
	if err != nil {
		sys.Close(append(geometry.FDs, fds.Shadow)...)
		return nil, errors.Join(err, page.Close())
	}
	l := newLink(c, false, page, kept[1], kept[0])
	l.invitation, l.shadow = &geometry, fds.Shadow
	return l, nil
}

// startAt sets the number of the reader's first frame.
func (l *link) startAt(first uint64) {
	for _, word := range []int{wordWritten, wordDone, wordPublished, wordReleased, wordFirst} {
		l.page.Word(word).Store(first)
	}
	l.first = first
}

// joinLink makes the reader's end. It takes over the shadow's fd, and the invitation's only if it succeeds.
func joinLink(c *conn.Conn, ring *wire.Ring, shadow int) (*link, error) {
	for _, fd := range ring.FDs[1:] {
		if err := sys.CheckEventfd(fd); err != nil {
			sys.Close(shadow)
			return nil, err
		}
	}
	page, err := counter.Map(counter.FDs{Page: ring.FDs[0], Shadow: shadow}, pageSize(ring.Slots))
	if err != nil {
		sys.Close(shadow)
		return nil, err
	}
	first := page.Word(wordFirst).Load()
	if first > wire.MaxValue/2 {
		return nil, errors.Join(fmt.Errorf("it starts at frame %d", first), page.Close())
	}
	sys.Close(ring.FDs[0])
	l := newLink(c, true, page, ring.FDs[1], ring.FDs[2])
	l.first = first
	return l, nil
}

func (l *link) record(slot int) []byte {
	return l.page.Bytes()[counter.Size+slot*recordSize:][:recordSize]
}

// owed is how many of so many frames the reader must finish. One that has closed never touched those that it did not release.
func (l *link) owed(frames uint64) uint64 {
	if l.page.Load(wordReaderClosed) != 0 {
		return min(frames, l.page.Load(wordReleased))
	}
	return frames
}

// hold notes that this end's user has taken a slot, or has given it up.
func (l *link) hold(holding bool) {
	l.holding.Store(holding)
	l.conn.ExpectPeerToWait()
}

// storeAndWake stores a word, and wakes the other end if it sleeps.
func (l *link) storeAndWake(word int, value uint64) {
	asleep := wordReaderAsleep
	if l.reader {
		asleep = wordWriterAsleep
	}
	l.page.Word(word).Store(value)
	if l.page.Word(asleep).Swap(0) != 0 {
		sys.SignalEventfd(l.peerWakeFD)
	}
}

// awaitWord waits until word is at least value, the other end has closed, the link has ended, or stop is closed.
func (l *link) awaitWord(ctx context.Context, word int, value uint64, stop <-chan struct{}) error {
	asleep, closed := wordWriterAsleep, wordReaderClosed
	if l.reader {
		asleep, closed = wordReaderAsleep, wordWriterClosed
	}
	ready := func() (bool, error) { return l.page.Word(word).Load() >= value || l.page.Word(closed).Load() != 0, nil }
	if ok, _ := gpu.Spin(ctx, ready); ok {
		return nil
	}
	for {
		l.page.Word(asleep).Store(1)
		if ok, _ := ready(); ok {
			return nil
		}
		select {
		case <-l.woken:
		case <-l.ended:
			return nil
		case <-stop:
			return errs.Closed("ring")
		case <-ctx.Done():
			return errs.Cancelled(ctx)
		}
	}
}

// admit waits on the host until s may wait for the other end's counter, or need not.
func (l *link) admit(ctx context.Context, s *gpu.Stream, value uint64, stop <-chan struct{}) error {
	return gpu.Poll(ctx, func() (bool, error) {
		select {
		case <-stop:
			return false, errs.Closed("ring")
		default:
			return l.theirs.Admit(s, value)
		}
	})
}

// ReleaseWaiters implements conn.Attachment. After an Abort a writer goes on waiting, because its reader
// may still be using the slots.
func (l *link) ReleaseWaiters(err error, aborted bool) (again bool) {
	if aborted && !l.reader {
		return false
	}
	again = l.page.ReleaseWaiters(err)
	if l.loss.CompareAndSwap(nil, &err) {
		if l.losses != nil && errors.Is(err, errs.ErrPeerLost) {
			l.losses.lost.Add(1)
		}
		close(l.ended)
	}
	return again
}

// PeerWaits implements conn.Attachment.
func (l *link) PeerWaits() bool {
	_, pending := l.ours.Queued()
	return pending || l.holding.Load()
}

// endedBy is nil until the link has ended.
func (l *link) endedBy() error { return *gpu.OrZero(l.loss.Load()) }

// Detach implements conn.Attachment.
func (l *link) Detach(failure error) {
	if l.losses != nil && errors.Is(failure, errs.ErrRefused) {
		l.losses.refused.Add(1)
	}
	l.ReleaseWaiters(errs.Closed("ring"), false) // nobody writes to the page any more
	if l.gate.Close() {
		go l.dispose()
	}
}

func (l *link) leave() {
	if l.gate.Leave() {
		go l.dispose()
	}
}

func (l *link) dispose() {
	sys.Close(l.peerWakeFD)
	errs.Warn(l.page.Close())
	_ = l.wakeFD.Close() // nothing was written through it
}

// wholeUpTo is Outcome for the reader's frames before a number.
func (l *link) wholeUpTo(frames uint64) (finished bool, err error) {
	if dropped := l.page.Load(wordDropped); dropped != 0 && frames >= dropped {
		return false, errDropped()
	}
	return l.theirs.Outcome(frames)
}

// frameCounter is a reader's link as the gpu.Counter of single frames.
type frameCounter struct{ *link }

// Outcome implements gpu.Counter.
func (f frameCounter) Outcome(frames uint64) (bool, error) { return f.wholeUpTo(frames) }

// Outcome implements gpu.Counter for every frame that the reader has taken, so that one Dependency serves
// them all. It is not finished while more can come.
func (l *link) Outcome(uint64) (finished bool, err error) {
	ended := l.endedBy() != nil
	finished, err = l.wholeUpTo(l.taken.Load())
	return finished && ended, err
}
