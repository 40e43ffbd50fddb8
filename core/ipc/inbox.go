package ipc

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/cugo/cugo/internal/counter"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// inbox is what a connection has been lent. The connection's lock guards it.
type inbox struct {
	greeted     bool
	lastLease   uint64
	lastID      uint64
	leases      int
	bytes       int // of the leases' buffers
	wireBytes   int // of their frames
	messages    []*inLease
	invitations []*inLease
	cutShort    error // set if a message was dropped because it was not whole

	defined     map[uint64]*definition // until RECALL
	live        int                    // definitions that have not been disposed of
	defineBytes int
	mapped      int // regions that have not been disposed of
	hostMemory  bool

	page     *counter.Page
	pageLost bool // there was no room for its fd
	forcing  bool
}

func newInbox() inbox { return inbox{defined: map[uint64]*definition{}} }

// inLease is a message that has arrived, and has not been answered with DONE.
type inLease struct {
	conn      *Conn
	message   *wire.Message
	regions   []*definition // of each buffer; nil for an empty one
	dep       gpu.Dep
	lane      *counter.Lane // nil if the data was complete
	unordered bool          // the data was not complete, and the counters are out of reach
	bytes     int
	wireBytes int
	ring      *ringLink
	parts     atomic.Int32 // buffers and events that are in use, and Recv
	refused   bool
}

// handle deals with one frame. If it fails, the frame's fds stay the socket's.
func (c *Conn) handle(f wire.Frame) error {
	payload, err := wire.Decode(f)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.unlock()
	if fault, ok := payload.(wire.Fault); ok {
		return peerFault{fault}
	}
	switch {
	case c.deaf:
		return errors.New("the connection has ended")
	case c.in.greeted == (f.Type == wire.TypeHello):
		return errors.New("HELLO must come first, and once")
	case c.heardBye && (f.Type == wire.TypeMessage || f.Type == wire.TypeDefine || f.Type == wire.TypePage || f.Type == wire.TypeGoodbye):
		return fmt.Errorf("%v came after GOODBYE", f.Type)
	}
	switch p := payload.(type) {
	case wire.Hello:
		return c.onHello(p)
	case wire.Page:
		return c.onPage(p)
	case *wire.Define:
		return c.onDefine(p, len(f.Body))
	case *wire.Message:
		return c.onMessage(p, len(f.Body))
	case wire.Done:
		return c.onDone(p)
	case wire.Recall:
		return c.onRecall(p)
	case wire.Dropped:
		return c.onDropped(p)
	}
	c.heardBye = true
	c.end(errs.Errorf(ErrPeerClosed, "the peer has closed the connection"))
	c.sayGoodbye()
	return nil
}

func (c *Conn) onHello(hello wire.Hello) error {
	if hello.PidFD >= 0 {
		if err := c.watchExit(hello.PidFD); err != nil {
			return err
		}
	}
	c.in.greeted = true
	close(c.greeted)
	return nil
}

func (c *Conn) onPage(page wire.Page) (err error) {
	if c.in.page != nil || c.in.pageLost {
		return errors.New("PAGE came twice")
	}
	if c.in.pageLost = page.FD < 0; c.in.pageLost {
		return nil
	}
	if c.in.page, err = counter.Map(page.FD, counter.Size); err != nil {
		return err
	}
	sys.Close(page.FD)
	return nil
}

func (c *Conn) onMessage(m *wire.Message, wireBytes int) error {
	in := &c.in
	switch {
	case m.Lease <= in.lastLease:
		return fmt.Errorf("lease %d came after lease %d", m.Lease, in.lastLease)
	case in.leases >= wire.MaxLeases || in.wireBytes+wireBytes > wire.MaxLeaseBytes:
		return fmt.Errorf("it lent more than %d messages, or %d bytes of them", wire.MaxLeases, wire.MaxLeaseBytes)
	case m.Value != 0 && (in.page == nil && !in.pageLost || len(m.Buffers) == 0):
		return errors.New("a message names a counter, with no page or no buffer")
	}
	l := &inLease{conn: c, message: m, regions: make([]*definition, len(m.Buffers)), wireBytes: wireBytes}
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
	for _, r := range l.regions {
		if r != nil {
			r.users++
		}
	}
	if l.unordered = m.Value != 0 && in.pageLost; m.Value != 0 && !in.pageLost {
		l.lane = in.page.Lane(m.Lane)
		l.dep = gpu.Dep{Source: l.lane, Seq: m.Value}
	}
	in.lastLease = m.Lease
	in.leases++
	in.bytes += l.bytes
	in.wireBytes += wireBytes
	switch {
	case c.closed:
		c.refuse(l)
	case m.Ring != nil:
		in.invitations = append(in.invitations, l)
	default:
		in.messages = append(in.messages, l)
	}
	return nil
}

// maxCounted keeps the sizes that a peer claims from overflowing their sum.
const maxCounted = 1 << 46

// discardQueued refuses the messages that match, and reports whether there were any.
func (c *Conn) discardQueued(match func(*inLease) bool) (found bool) {
	for _, queue := range []*[]*inLease{&c.in.messages, &c.in.invitations} {
		*queue = slices.DeleteFunc(*queue, func(l *inLease) bool {
			if !match(l) {
				return false
			}
			found = true
			c.refuse(l)
			return true
		})
	}
	return found
}

func (c *Conn) refuse(l *inLease) {
	sys.Close(l.message.FDs()...)
	l.refused = true
	c.giveBack(l)
}

func (c *Conn) giveBack(l *inLease) {
	c.in.leases--
	c.in.bytes -= l.bytes
	c.in.wireBytes -= l.wireBytes
	c.socket.Queue(wire.Done{Lease: l.message.Lease, Refused: l.refused}.Frame())
	if l.ring != nil {
		c.unlink(l.ring)
	}
	for _, r := range l.regions {
		if r != nil {
			c.unuse(r)
		}
	}
}

// Free implements gpu.Backing, for each of the lease's buffers.
func (l *inLease) Free(a *gpu.Alloc) error {
	return a.WhenIdle(func() error {
		if err := a.Device().Lost(); err != nil {
			// The peer must not hear that its buffer came back in good order.
			l.conn.contextLost(err)
		}
		l.partDone()
		return nil
	})
}

func (l *inLease) partDone() {
	if l.parts.Add(-1) == 0 {
		l.conn.mu.Lock()
		defer l.conn.unlock()
		l.conn.giveBack(l)
	}
}
