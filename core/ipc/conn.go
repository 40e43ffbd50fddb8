package ipc

import (
	"cmp"
	"context"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// Conn is a connection to one other process, over a Unix socket. Any number of goroutines may send and
// receive on it at once. A call whose context ends leaves it usable.
//
// When the peer is lost, its calls return [ErrPeerLost], streams that waited for the peer go on, and what
// was lent to the peer comes back once it has exited. A peer that is only stalled keeps what it has.
type Conn struct {
	socket  *wire.Socket
	sending chan struct{} // held by the one Send that may call the driver
	greeted chan struct{} // closed at the peer's HELLO
	ended   chan struct{} // closed when err is set
	drained chan struct{} // closed when nothing is lent either way, and the socket is closed
	version atomic.Uint64 // counts changes, for waiters that spin
	health  watchdog

	// mu is never held during a driver call: a crash must be handled while such a call is stuck.
	mu       sync.Mutex
	changed  chan struct{} // closed at the next change; nil if nobody waits
	err      error         // why nothing more can be sent
	closed   bool          // by the user
	lost     error         // why the peer's unfinished writes will stay so
	deaf     bool          // the socket has ended
	stopped  bool          // the peer's GPU work is known to have stopped
	saidBye  bool
	heardBye bool
	finished bool
	peer     *os.File // its pidfd, or nil
	rings    map[*ringLink]struct{}
	out      outbox
	in       inbox
}

// Limits bound what a [Conn] has lent and not got back. At a bound, Send blocks. A ring that the peer
// reads counts as one message.
type Limits struct {
	Leases int // messages: 1,024 if zero, and at most 65,536
	Bytes  int // of their buffers: no bound if zero. A message that is larger goes alone.
}

const defaultLeases = 1024

// Stats are a connection's counters.
type Stats struct {
	Lent      int // messages sent that the peer has not finished with
	LentBytes int // of their buffers
	Held      int // messages that have arrived and are not finished with
	HeldBytes int // of their buffers
	Exported  int // allocations of this process that the peer may have mapped
	Imported  int // allocations of the peer that this process may have mapped
}

// NewConn takes over a connected stream socket, also if it fails. It does not wait for the peer, so a
// peer of another version shows as an error of later calls. It does not check the peer's user.
func NewConn(socket *net.UnixConn) (*Conn, error) {
	c, err := newConn(socket)
	if err == nil {
		leak.Track(c, "connection")
	}
	return c, err
}

func newConn(socket *net.UnixConn) (*Conn, error) {
	if socket == nil {
		return nil, errs.Missing("socket")
	}
	c := &Conn{
		sending: make(chan struct{}, 1), greeted: make(chan struct{}), ended: make(chan struct{}), drained: make(chan struct{}),
		rings: map[*ringLink]struct{}{}, out: newOutbox(), in: newInbox(),
	}
	c.health.conn = c
	var err error
	if c.socket, err = wire.NewSocket(socket, c.handle); err != nil {
		_ = socket.Close() // it may be closed already
		return nil, errs.Invalid("the socket cannot carry a connection: %w", err)
	}
	self, err := unix.PidfdOpen(os.Getpid(), 0)
	if err == unix.EMFILE || err == unix.ENFILE { //nolint:errorlint // an errno, straight from the call
		c.socket.Close()
		return nil, sys.Error("open a connection", err)
	} else if err != nil {
		self = -1 // an old kernel, or a seccomp filter
	}
	c.socket.Queue(wire.Hello{PidFD: self}.Frame())
	c.socket.Flush()
	go c.read()
	return c, nil
}

// Pair makes a connection for a child process. Give the file to the child, as with exec.Cmd.ExtraFiles,
// and close it here once the child has started. The child calls [FileConn].
func Pair() (*Conn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, sys.Error("make a socket pair", err)
	}
	c, err := FileConn(os.NewFile(uintptr(fds[0]), "cugo"))
	if err != nil {
		sys.Close(fds[1])
		return nil, nil, err
	}
	return c, os.NewFile(uintptr(fds[1]), "cugo"), nil
}

// FileConn is [NewConn] for a socket that is a file. It closes the file, also if it fails.
func FileConn(file *os.File) (*Conn, error) {
	if file == nil {
		return nil, errs.Missing("file")
	}
	defer file.Close()
	socket, err := net.FileConn(file)
	if err != nil {
		return nil, sys.Error("open a connection on a file", err)
	}
	unixSocket, ok := socket.(*net.UnixConn)
	if !ok {
		_ = socket.Close() // nothing was written
		return nil, errs.Invalid("the file is not a Unix socket")
	}
	return NewConn(unixSocket)
}

func (c *Conn) check() error {
	if c == nil || c.socket == nil {
		return errs.Missing("connection")
	}
	return nil
}

func (c *Conn) checkWith(ctx context.Context) error {
	if ctx == nil {
		return errs.Missing("context")
	}
	return c.check()
}

// unlock announces a change, and writes the frames that it queued.
func (c *Conn) unlock() {
	c.finishIfDone()
	c.version.Add(1)
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
	c.mu.Unlock()
	c.socket.Flush()
}

// await returns with c.mu held once ready, which runs under it, is true. With an error, it is not held.
func (c *Conn) await(ctx context.Context, ready func() bool) error {
	for spun := false; ; {
		c.mu.Lock()
		if ready() {
			return nil
		}
		if !spun {
			seen := c.version.Load()
			c.mu.Unlock()
			changed, _ := gpu.Spin(ctx, func() (bool, error) { // this poll has no error
				c.socket.Poll()
				return c.version.Load() != seen, nil
			})
			spun = !changed || ctx.Err() != nil
			continue
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return errs.Cancelled(ctx)
		}
	}
}

// SetLimits replaces the bounds on what the connection lends.
func (c *Conn) SetLimits(limits Limits) error {
	if err := c.check(); err != nil {
		return err
	}
	if limits.Leases < 0 || limits.Leases > wire.MaxLeases || limits.Bytes < 0 {
		return errs.Invalid("limits %+v are negative, or above %d leases", limits, wire.MaxLeases)
	}
	c.mu.Lock()
	defer c.unlock()
	c.out.limits = Limits{cmp.Or(limits.Leases, defaultLeases), limits.Bytes}
	return nil
}

// Stats reads the connection's counters.
func (c *Conn) Stats() Stats {
	c = gpu.OrZero(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	return Stats{len(c.out.leases), c.out.bytes, c.in.leases, c.in.bytes, len(c.out.regions), c.in.mapped}
}

// Done is closed when nothing more can be sent: either side has closed, or the peer is lost.
func (c *Conn) Done() <-chan struct{} { return gpu.OrZero(c).ended }

// Err is nil until [Conn.Done] is closed, and then says why it was.
func (c *Conn) Err() error {
	if err := c.check(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}
