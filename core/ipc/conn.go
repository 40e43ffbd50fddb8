package ipc

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/cugo/cugo/internal/conn"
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
type Conn conn.Conn

func (c *Conn) impl() *conn.Conn { return (*conn.Conn)(c) }

// Limits bound what a [Conn] has lent and not got back. At a bound, Send blocks. A ring that the peer
// reads counts as one message.
//
// Bytes also bounds the allocations that stay mapped in the peer after it has returned them: beyond it the
// oldest are recalled, but for the chunks of an arena. While [Stats].RecalledBytes is above it, a Send of memory that the peer has not mapped blocks.
type Limits struct {
	Leases int // messages: 1,024 if zero, and at most 65,536
	Bytes  int // of their buffers: no bound if zero. A message that is larger goes alone.
}

// Stats are a connection's counters.
type Stats struct {
	Lent      int // messages sent that the peer has not finished with
	LentBytes int // of their buffers
	Held      int // messages that have arrived and are not finished with
	HeldBytes int // of their buffers
	Exported  int // allocations of this process that the peer may have mapped
	Imported  int // allocations of the peer that this process may have mapped

	// RecalledBytes are of allocations that the peer has been asked to unmap, and has not yet. Those that
	// have been closed are freed only then.
	RecalledBytes int
}

// NewConn takes over a connected stream socket, also if it fails. It does not wait for the peer, so a
// peer of another version shows as an error of later calls. It does not check the peer's user.
func NewConn(socket *net.UnixConn) (*Conn, error) {
	if socket == nil {
		return nil, errs.Missing("socket")
	}
	return tracked(conn.New(socket))
}

func tracked(c *conn.Conn, err error) (*Conn, error) {
	if err == nil {
		leak.Track(c, "connection")
	}
	return (*Conn)(c), err
}

// Pair makes a connection for a child process. Give the file to the child, as with exec.Cmd.ExtraFiles,
// and close it here once the child has started. The child calls [FileConn].
func Pair() (*Conn, *os.File, error) {
	fds, err := sys.Socketpair()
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

func (c *Conn) checkWith(ctx context.Context) error {
	if ctx == nil {
		return errs.Missing("context")
	}
	return c.impl().Check()
}

// SetLimits replaces the bounds on what the connection lends.
func (c *Conn) SetLimits(limits Limits) error {
	if err := c.impl().Check(); err != nil {
		return err
	}
	if limits.Leases < 0 || limits.Leases > wire.MaxLeases || limits.Bytes < 0 {
		return errs.Invalid("limits %+v are negative, or above %d leases", limits, wire.MaxLeases)
	}
	c.impl().SetLimits(conn.Limits(limits))
	return nil
}

// Peer is the process at the other end of a [Conn], as this process's namespaces number it.
type Peer struct {
	PID int // 0 if the process is not visible here
	UID int // -1 if that is not known
}

// Peer waits until the peer has opened its end, and says who it is. The kernel vouches for the answer, except
// at the end that [Pair] returned: there it is the process that the peer named as its own.
func (c *Conn) Peer(ctx context.Context) (Peer, error) {
	if err := c.checkWith(ctx); err != nil {
		return Peer{}, err
	}
	peer, err := c.impl().Peer(ctx)
	return Peer(peer), err
}

// Stats reads the connection's counters.
func (c *Conn) Stats() Stats { return Stats(gpu.OrZero(c.impl()).Stats()) }

// Done is closed when nothing more can be sent: either side has closed, or the peer is lost.
func (c *Conn) Done() <-chan struct{} { return gpu.OrZero(c.impl()).Done() }

// Err is nil until [Conn.Done] is closed, and then says why it was.
func (c *Conn) Err() error {
	if err := c.impl().Check(); err != nil {
		return err
	}
	return c.impl().Err()
}

// Close ends sending and receiving, and does not wait. Messages that are open on either side stay valid
// until they are closed, and rings go on; those that this side has not received are dropped. The socket
// closes in the background after that. To exit cleanly, use [Conn.Shutdown].
func (c *Conn) Close() error {
	if c.impl().Check() == nil {
		c.impl().Close()
	}
	return nil
}

// Shutdown is [Conn.Close], and then waits until each side has finished with all that the other sent, and
// this side's GPU work on it is done. If the peer is lost before that, it says so.
//
// A process can unmap plain memory only when its whole device is idle. If the peer cannot do that within a
// quarter of a second, or this process cannot because of another peer, Shutdown leaves it to the background.
func (c *Conn) Shutdown(ctx context.Context) error {
	if err := c.checkWith(ctx); err != nil {
		return errors.Join(err, c.Close())
	}
	return c.impl().Shutdown(ctx)
}

// Abort is [Conn.Close] for a peer that has hung. Streams that wait for its writes go on, and that data
// counts as not whole. What the peer was lent, a ring's slots included, still comes back only when it lets
// go, or exits; see [Ring.DropReader].
func (c *Conn) Abort() error {
	if c.impl().Check() == nil {
		c.impl().Abort()
	}
	return nil
}
