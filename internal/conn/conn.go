// Package conn is the engine of a connection: it lends buffers to one other process, borrows that
// process's, and gets both back however the peer ends. docs/internals.md follows a buffer through it.
package conn

import (
	"cmp"
	"context"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// Conn is the engine of ipc.Conn.
type Conn struct {
	socket   *wire.Socket
	sending  chan struct{} // a lock that a context can give up on, held by the one Send that may call the driver
	greeted  chan struct{} // closed at the peer's HELLO
	ended    chan struct{} // closed when nothing more can be sent
	returned chan struct{} // closed when the connection is ending, and all that is left is to close legacy handles
	finished chan struct{} // closed after cleanUp
	changes  atomic.Uint64 // counts calls to update, for waiters that spin
	peerLeft atomic.Bool   // the socket has ended
	faults   faultWatch
	stalled  atomic.Bool                   // the holder of sending waits for the peer
	granted  atomic.Pointer[[]*gpu.Device] // see GrantAccess; replaced under mu

	// mu is never held during a driver call: a crash must be handled while such a call is stuck.
	mu          sync.Mutex
	changed     chan struct{} // closed at the next update; nil if nobody waits
	state       state
	pidfd       *os.File // the peer's, or nil
	releasing   bool     // keepReleasing is running
	attachments map[Attachment]struct{}
	peer        Peer
	totals      Totals
	out         lender
	in          borrower
}

// Attachment is state that both processes share for as long as one lease lasts, such as a ring's page.
// Its methods are called under the connection's lock, so they must not block or call the driver.
type Attachment interface {
	// ReleaseWaiters lets go of the streams that wait for the peer, as counter.Page.ReleaseWaiters does.
	// The peer was lost, unless aborted says that it may still be using what it was lent.
	ReleaseWaiters(err error, aborted bool) (again bool)
	// PeerWaits reports whether the peer may be waiting for this process's GPU work.
	PeerWaits() bool
	// Detach is called when the lease has ended, with the reason if that went badly.
	Detach(failure error)
}

// Limits bound what a connection has lent. ipc.Limits documents them.
type Limits struct{ Leases, Bytes int }

const defaultLeases = 1024

// Stats are a connection's counters. ipc.Stats documents them.
type Stats struct{ Lent, LentBytes, Held, HeldBytes, Exported, Imported, RecalledBytes int }

// Totals are counted over a connection's or a ring's life. ipc.Totals documents them.
type Totals struct {
	Sent, SentBytes, Received, ReceivedBytes, Skipped, Refused, Lost int
	Blocked                                                          time.Duration
}

// New takes over a connected stream socket, also if it fails.
func New(socket *net.UnixConn) (*Conn, error) {
	c := &Conn{
		sending: make(chan struct{}, 1), greeted: make(chan struct{}), ended: make(chan struct{}), returned: make(chan struct{}), finished: make(chan struct{}),
		attachments: map[Attachment]struct{}{}, out: newLender(), in: newBorrower(),
	}
	c.faults.conn = c
	var err error
	if c.socket, err = wire.NewSocket(socket, c.handle); err != nil {
		_ = socket.Close() // it may be closed already
		return nil, errs.Invalid("the socket cannot carry a connection: %w", err)
	}
	var self int
	if c.peer, err = PeerOf(socket, false); err == nil {
		self, err = sys.OwnPidfd()
	}
	if err != nil {
		c.socket.Close()
		return nil, sys.Error("open a connection", err)
	}
	c.socket.Queue(wire.Hello{PidFD: self}.Frame())
	c.socket.Flush()
	go c.read()
	return c, nil
}

// Check refuses a connection that is nil or zero. The other methods need one that has passed, but for
// Stats, Totals and Done.
func (c *Conn) Check() error {
	if c == nil || c.socket == nil {
		return errs.Missing("connection")
	}
	return nil
}

// update makes a change under the lock, and wakes the callers of await. The frames that the change queued
// are written after it, with the lock free.
func (c *Conn) update(change func()) {
	c.mu.Lock()
	change()
	c.changes.Add(1)
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
	c.mu.Unlock()
	c.socket.Flush()
}

// await waits until try, which runs under the lock, reports success. It first spins and reads the socket
// itself, which is quicker than being woken by the reading goroutine.
func (c *Conn) await(ctx context.Context, try func() bool) error {
	for spin := true; ; {
		c.mu.Lock()
		if try() {
			c.mu.Unlock()
			return nil
		}
		if spin {
			seen := c.changes.Load()
			c.mu.Unlock()
			c.socket.Flush()                                   // try may have queued frames
			changed, _ := gpu.Spin(ctx, func() (bool, error) { // this poll has no error
				c.socket.Poll()
				return c.changes.Load() != seen, nil
			})
			spin = changed && ctx.Err() == nil
			continue
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.mu.Unlock()
		c.socket.Flush()
		select {
		case <-changed:
		case <-ctx.Done():
			return errs.Cancelled(ctx)
		}
	}
}

// AwaitHello waits for the peer's HELLO. If that fails, it closes the connection.
func (c *Conn) AwaitHello(ctx context.Context) (err error) {
	select {
	case <-c.greeted:
		return nil
	case <-c.ended:
		err = c.Err()
	case <-ctx.Done():
		err = errs.Cancelled(ctx)
	}
	select {
	case <-c.greeted: // it may have sent messages, and ended since
		return nil
	default:
	}
	c.socket.Close()
	c.Close()
	return err
}

// SetLimits replaces the bounds on what the connection lends.
func (c *Conn) SetLimits(limits Limits) {
	limits.Leases = cmp.Or(limits.Leases, defaultLeases)
	c.update(func() {
		c.out.limits = limits
		c.retireExcess()
	})
}

// Stats reads the connection's counters.
func (c *Conn) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Stats{len(c.out.leases), c.out.bytes, c.in.leases, c.in.bytes, len(c.out.regions), c.in.regions, c.out.recalledBytes}
}

// Totals reads the connection's totals.
func (c *Conn) Totals() Totals {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.totals
}

// Done is closed when nothing more can be sent.
func (c *Conn) Done() <-chan struct{} { return c.ended }

// Err says why Done is closed.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state.err
}
