package conn

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/cugo/cugo/internal/counter"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// borrower is what a connection has been lent. The connection's lock guards it.
type borrower struct {
	lastLease uint64
	leases    int
	attached  int // how many of them have an attachment
	bytes     int // of the leases' buffers
	bodyBytes int // of their frames

	// Leases that the user has not taken yet:
	messages          []*borrowedLease
	invitations       []*borrowedLease
	droppedIncomplete bool // one was dropped, because the peer was lost before it was whole

	lastID      uint64
	defined     map[uint64]*definition // until RECALL
	definitions int                    // those too that are recalled and not yet unmapped
	regions     int                    // how many of them are regions
	legacy      int                    // and how many of those are of plain memory
	defineBytes int                    // of their frames
	hostMemory  bool                   // a region was host memory, which the CPU may be using

	page     *counter.Page
	offer    int  // see takeOffer
	pageLost bool // there was no room for its fd
}

func newBorrower() borrower { return borrower{defined: map[uint64]*definition{}, offer: -1} }

// borrowedLease is a message that has arrived, and has not been answered with DONE.
type borrowedLease struct {
	conn       *Conn
	message    *wire.Message
	regions    []*definition // of each buffer; nil for an empty one
	dependency gpu.Dependency
	counter    *counter.Counter // nil if the data was complete
	unordered  bool             // the data was not complete, and the counter page was lost
	bytes      int
	bodyBytes  int
	shadow     int // the fd that came with an invitation, or -1
	attachment Attachment
	refs       atomic.Int32 // its open buffers and events, and the call that is opening it
	refused    bool
	returned   bool // DONE is queued

	importFailure atomic.Pointer[error]
}

func (c *Conn) onPage(page wire.Page) (err error) {
	if c.in.page != nil || c.in.pageLost {
		return errors.New("PAGE came twice")
	}
	if c.in.pageLost = page.FD < 0; c.in.pageLost {
		return nil
	}
	if c.in.page, err = counter.Map(counter.FDs{Page: page.FD, Shadow: c.in.offer}, counter.Size); err != nil {
		return err
	}
	c.in.takeOffer() // the page has it now
	sys.Close(page.FD)
	return nil
}

func (c *Conn) onMessage(m *wire.Message, bodyBytes int) error {
	in := &c.in
	switch {
	case m.Lease <= in.lastLease:
		return fmt.Errorf("lease %d came after lease %d", m.Lease, in.lastLease)
	case in.leases >= wire.MaxLeases || in.bodyBytes+bodyBytes > wire.MaxLeaseBytes:
		return fmt.Errorf("it lent more than %d messages, or %d bytes of them", wire.MaxLeases, wire.MaxLeaseBytes)
	case m.Value != 0 && (in.page == nil && !in.pageLost || len(m.Buffers) == 0):
		return errors.New("a message names a counter, with no page or no buffer")
	}
	l := &borrowedLease{conn: c, message: m, regions: make([]*definition, len(m.Buffers)), bodyBytes: bodyBytes, shadow: -1}
	for i, b := range m.Buffers {
		size := 0
		if b.Region != 0 {
			r := in.defined[b.Region]
			if r == nil || r.isPool() {
				return fmt.Errorf("a message uses region %d, which is not defined", b.Region)
			}
			l.regions[i], size = r, r.Descriptor.Size
		}
		if b.Offset+b.Size > size {
			return fmt.Errorf("a message claims %d bytes at offset %d of a region of %d", b.Size, b.Offset, size)
		}
		l.bytes = min(l.bytes+b.Size, maxCounted)
	}
	l.useRegions()
	if l.unordered = m.Value != 0 && in.pageLost; m.Value != 0 && !in.pageLost {
		l.counter = in.page.Counter(m.Lane)
		l.dependency = gpu.Dependency{Counter: l.counter, Value: m.Value}
	}
	if m.Ring != nil {
		l.shadow = in.takeOffer()
	}
	in.lastLease = m.Lease
	in.leases++
	in.bytes += l.bytes
	in.bodyBytes += bodyBytes
	switch {
	case c.state.closedByUser:
		c.refuse(l)
	case m.Ring != nil:
		in.invitations = append(in.invitations, l)
	default:
		in.messages = append(in.messages, l)
	}
	return nil
}

// maxCounted keeps the sizes that a peer claims from overflowing their sum.
const maxCounted = min(1<<46, math.MaxInt/2)

// refuseQueued refuses the messages that match, and counts them.
func (c *Conn) refuseQueued(match func(*borrowedLease) bool) (found int) {
	for _, queue := range []*[]*borrowedLease{&c.in.messages, &c.in.invitations} {
		*queue = slices.DeleteFunc(*queue, func(l *borrowedLease) bool {
			if !match(l) {
				return false
			}
			found++
			c.refuse(l)
			return true
		})
	}
	return found
}

func (c *Conn) refuse(l *borrowedLease) {
	sys.Close(l.message.FDs()...)
	l.refused = true
	c.giveBack(l)
}

// giveBack answers a lease with DONE.
func (c *Conn) giveBack(l *borrowedLease) {
	sys.Close(l.shadow)
	c.in.leases--
	c.in.bytes -= l.bytes
	c.in.bodyBytes -= l.bodyBytes
	c.socket.Queue(wire.Done{Lease: l.message.Lease, Refused: l.refused}.Frame())
	if l.attachment != nil {
		c.in.attached--
	}
	c.detach(l.attachment, nil)
	l.releaseRegions()
	l.returned = true
	c.finishIfNothingLent()
}

func (l *borrowedLease) useRegions() {
	for _, r := range l.regions {
		if r != nil {
			r.users++
		}
	}
}

func (l *borrowedLease) releaseRegions() {
	for _, r := range l.regions {
		if r != nil {
			l.conn.releaseDefinition(r)
		}
	}
}

// Free implements gpu.Backing, for each of the lease's buffers.
func (l *borrowedLease) Free(a *gpu.Alloc) error {
	return a.WhenIdle(func() error {
		if err := a.Device().Lost(); err != nil {
			// The peer must not hear that its buffer came back in good order.
			l.conn.contextLost(err)
		}
		l.release()
		return nil
	})
}

// release drops one of refs.
func (l *borrowedLease) release() {
	if l.refs.Add(-1) == 0 {
		l.conn.update(func() { l.conn.giveBack(l) })
	}
}

// dropIncomplete refuses the messages that a lost peer did not finish.
func (c *Conn) dropIncomplete() {
	dropped := c.refuseQueued(func(l *borrowedLease) bool { return l.dependency.Err() != nil })
	c.in.droppedIncomplete = c.in.droppedIncomplete || dropped > 0
	c.totals.Lost += dropped
}
