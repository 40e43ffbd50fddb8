package ipc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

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
)

// A slot's record in the page is the frame's length, the count of user bytes, and those bytes.
const (
	recordSize   = 256
	recordHeader = 16
)

// MaxFrameMeta is the most user bytes that a frame of a [Ring] carries.
const MaxFrameMeta = recordSize - recordHeader

func ringPageSize(slots int) int {
	return counter.Size + (slots*recordSize+counter.Size-1)/counter.Size*counter.Size
}

// ringLink is one end of what a ring's writer and one of its readers share: a page, and an eventfd each to
// wake them. It lasts as long as the lease of the invitation.
type ringLink struct {
	conn       *Conn
	reader     bool
	invitation *wire.Ring
	page       *counter.Page
	ours       *counter.Lane // the counter that this end's GPU writes
	theirs     *counter.Lane
	first      uint64
	holding    atomic.Bool // this end's user has a slot

	// gate keeps the page mapped and the eventfds open.
	gate     gpu.Gate
	bell     *os.File // wakes this end
	peerBell int
	rung     chan struct{}
	loss     atomic.Pointer[error]
	over     chan struct{} // closed when the peer is lost, or the lease has ended
	once     sync.Once
}

// newRingLink takes over the page and the eventfds.
func newRingLink(c *Conn, reader bool, page *counter.Page, bell, peerBell int) *ringLink {
	l := &ringLink{
		conn: c, reader: reader, page: page, ours: page.Lane(wordWritten), theirs: page.Lane(wordDone),
		bell: os.NewFile(uintptr(bell), "eventfd"), peerBell: peerBell, rung: make(chan struct{}, 1), over: make(chan struct{}),
	}
	if reader {
		l.ours, l.theirs = l.theirs, l.ours
	}
	go func() {
		for count := make([]byte, 8); ; {
			if _, err := l.bell.Read(count); err != nil {
				return
			}
			select {
			case l.rung <- struct{}{}:
			default:
			}
		}
	}()
	return l
}

// inviteLink makes the writer's end, for a reader whose first frame is first.
func inviteLink(c *Conn, geometry wire.Ring, first uint64) (*ringLink, error) {
	page, fd, err := counter.New(ringPageSize(geometry.Slots))
	if err != nil {
		return nil, err
	}
	geometry.FDs = []int{fd}
	for i := 0; err == nil && i < 2; i++ {
		if fd, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err == nil {
			geometry.FDs = append(geometry.FDs, fd)
		}
	}
	var bells []int
	if err != nil {
		err = sys.Error("make an eventfd", err)
	} else {
		bells, err = sys.DupAll(geometry.FDs[1:])
	}
	if err != nil {
		sys.Close(geometry.FDs...)
		return nil, errors.Join(err, page.Close())
	}
	for _, word := range []int{wordWritten, wordDone, wordPublished, wordReleased, wordFirst} {
		page.Word(word).Store(first)
	}
	l := newRingLink(c, false, page, bells[1], bells[0])
	l.invitation, l.first = &geometry, first
	return l, nil
}

// joinLink makes the reader's end. It takes over the invitation's fds only if it succeeds.
func joinLink(c *Conn, ring *wire.Ring) (*ringLink, error) {
	for _, fd := range ring.FDs[1:] {
		if name, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); err == nil && name != "anon_inode:[eventfd]" {
			return nil, fmt.Errorf("it came with %q in place of an eventfd", name)
		}
		if err := unix.SetNonblock(fd, true); err != nil {
			return nil, err
		}
	}
	page, err := counter.Map(ring.FDs[0], ringPageSize(ring.Slots))
	if err != nil {
		return nil, err
	}
	first := page.Word(wordFirst).Load()
	if first > wire.MaxValue/2 {
		return nil, errors.Join(fmt.Errorf("it starts at frame %d", first), page.Close())
	}
	sys.Close(ring.FDs[0])
	l := newRingLink(c, true, page, ring.FDs[1], ring.FDs[2])
	l.first = first
	return l, nil
}

func (l *ringLink) record(slot int) []byte {
	return l.page.Bytes()[counter.Size+slot*recordSize:][:recordSize]
}

// hold notes that this end's user has taken a slot, or has given it up.
func (l *ringLink) hold(holding bool) {
	l.holding.Store(holding)
	l.conn.health.arm()
}

// post stores a word, and wakes the other end if it sleeps.
func (l *ringLink) post(word int, value uint64) {
	asleep := wordReaderAsleep
	if l.reader {
		asleep = wordWriterAsleep
	}
	l.page.Word(word).Store(value)
	if l.page.Word(asleep).Swap(0) != 0 {
		_, _ = unix.Write(l.peerBell, one) // fails only if it is rung already
	}
}

var one = binary.NativeEndian.AppendUint64(nil, 1)

// sleep waits until word is at least value, the other end has closed, the link is over, or stop is closed.
func (l *ringLink) sleep(ctx context.Context, word int, value uint64, stop <-chan struct{}) error {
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
		case <-l.rung:
		case <-l.over:
			return nil
		case <-stop:
			return errs.Closed("ring")
		case <-ctx.Done():
			return errs.Cancelled(ctx)
		}
	}
}

// force lets go of this end's streams. See counter.Page.Break.
func (l *ringLink) force(err error) (again bool) {
	again = l.page.Break(err)
	l.lose(err)
	return again
}

func (l *ringLink) lose(err error) {
	l.once.Do(func() {
		l.loss.Store(&err)
		close(l.over)
	})
}

// lost is not nil once the link is over.
func (l *ringLink) lost() error { return *gpu.OrZero(l.loss.Load()) }

// unlink ends a link whose lease has ended.
func (c *Conn) unlink(l *ringLink) {
	delete(c.rings, l)
	l.close()
}

func (l *ringLink) close() {
	l.force(errs.Closed("ring")) // nobody writes to the page any more
	if l.gate.Shut() {
		go l.dispose()
	}
}

func (l *ringLink) leave() {
	if l.gate.Leave() {
		go l.dispose()
	}
}

func (l *ringLink) dispose() {
	sys.Close(l.peerBell)
	errs.Warn(l.page.Close())
	_ = l.bell.Close() // nothing was written through it
}

// Outcome implements gpu.Source for everything that a reader's stream has been made to wait for, so that
// one Dep serves all frames.
func (l *ringLink) Outcome(uint64) (finished bool, err error) {
	over := l.lost() != nil
	finished, err = l.theirs.Awaited()
	return finished && over, err
}
