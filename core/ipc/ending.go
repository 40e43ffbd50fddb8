package ipc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

const (
	// exitGrace stands in for the exit of a peer that sent no pidfd.
	exitGrace = 500 * time.Millisecond
	// forceEvery is how often counters are advanced again while a lost peer's GPU may lower them.
	forceEvery = 5 * time.Millisecond
	// lastWords is how long a closing socket waits for its peer to read.
	lastWords = 5 * time.Second
)

// Close ends sending and receiving, and does not wait. Messages that are open on either side stay valid
// until they are closed, and rings go on; those that this side has not received are dropped. The socket
// closes in the background after that. To exit cleanly, use [Conn.Shutdown].
func (c *Conn) Close() error {
	if c.check() != nil {
		return nil
	}
	leak.Untrack(c)
	c.mu.Lock()
	defer c.unlock()
	c.closed = true
	c.end(errs.Closed("connection"))
	c.sayGoodbye()
	c.discardQueued(func(*inLease) bool { return true })
	return nil
}

// Shutdown is [Conn.Close], and then waits until each side has finished with all that the other sent, and
// this side's GPU work on it is done. If the peer is lost before that, it says so.
func (c *Conn) Shutdown(ctx context.Context) error {
	if err := errors.Join(c.checkWith(ctx), c.Close()); err != nil {
		return err
	}
	select {
	case <-c.drained:
	case <-ctx.Done():
		return errs.Cancelled(ctx)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.failure
}

// Abort is [Conn.Close] for a peer that has hung. Streams that wait for its writes go on, and that data
// counts as not whole. What the peer was lent, a ring's slots included, still comes back only when it lets
// go, or exits.
func (c *Conn) Abort() error {
	if c.check() != nil {
		return nil
	}
	c.mu.Lock()
	c.release(errs.Errorf(ErrPeerLost, "the connection was aborted before the peer had finished writing"))
	c.unlock()
	return c.Close()
}

func (c *Conn) end(err error) {
	if c.err == nil {
		c.err = err
		close(c.ended)
	}
}

func (c *Conn) sayGoodbye() {
	if !c.saidBye && !c.deaf {
		c.saidBye = true
		c.socket.Queue(wire.Goodbye{}.Frame())
		c.retireAll()
	}
}

// read runs for as long as the socket lives. It never calls the driver.
func (c *Conn) read() {
	err := c.socket.Run()
	c.mu.Lock()
	var report error
	var fault peerFault
	switch violation, broke := errors.AsType[wire.Violation](err); {
	case errors.As(err, &fault) && fault.Refused:
		report = errs.Errorf(ErrRefused, "the listener refused the connection: %q", fault.Text)
	case errors.As(err, &fault):
		report = errs.Errorf(ErrPeerLost, "the peer has failed: %q", fault.Text)
	case broke:
		report = errs.As(ErrProtocol, errs.Errorf(ErrPeerLost, "the peer was disconnected: %w", violation.Err))
		c.socket.Queue(wire.Fault{Text: "the other side refused what it was sent: " + violation.Error()}.Frame())
	case errors.Is(err, io.ErrUnexpectedEOF):
		report = errs.Errorf(ErrPeerLost, "the peer was lost in the middle of a frame")
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		report = errs.Errorf(ErrPeerLost, "the peer was killed, or exited before it had finished")
	default:
		report = errs.Errorf(ErrPeerLost, "the connection has failed: %w", err)
	}
	c.lose(report)
	switch {
	case fault.Stopped || c.stopped || !c.in.greeted:
		c.peerStopped()
	case c.peer == nil && !c.finished:
		time.AfterFunc(exitGrace, c.peerExited)
	}
	finished := c.finished
	c.unlock()
	if !finished {
		c.socket.Close()
	}
}

// peerFault ends the reading of a socket whose peer sent FAULT.
type peerFault struct{ wire.Fault }

func (f peerFault) Error() string { return f.Text }

// lose handles the end of the socket: streams go on first, and then the peer's memory is let go.
func (c *Conn) lose(err error) {
	if c.deaf {
		return
	}
	c.deaf = true
	c.out.loss = err
	c.release(err)
	for link := range c.rings {
		link.lose(err)
	}
	c.end(err)
	if c.discardQueued(func(l *inLease) bool { return l.dep.Err() != nil }) {
		c.in.cutShort = err
	}
	c.recallAllInbound()
}

// release lets go of every stream that waits for the peer's writes.
func (c *Conn) release(err error) {
	if c.lost == nil {
		c.lost = err
	}
	if c.force() && !c.in.forcing {
		c.in.forcing = true
		go c.keepForcing()
	}
}

func (c *Conn) force() (again bool) {
	if c.in.page != nil {
		again = c.in.page.Break(c.lost)
	}
	for link := range c.rings {
		if link.reader || c.deaf {
			again = link.force(c.lost) || again
		}
	}
	return again
}

func (c *Conn) keepForcing() {
	for again := true; again; {
		time.Sleep(forceEvery)
		c.mu.Lock()
		again = c.force() && !c.stopped
		c.in.forcing = again
		c.mu.Unlock()
	}
}

// watchExit takes over the peer's pidfd.
func (c *Conn) watchExit(fd int) error {
	if err := unix.Waitid(unix.P_PIDFD, fd, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil); errors.Is(err, unix.EBADF) {
		return errors.New("the file descriptor of its HELLO is not a pidfd")
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return fmt.Errorf("its pidfd cannot be watched: %w", err)
	}
	peer := os.NewFile(uintptr(fd), "pidfd")
	if peer.SetReadDeadline(time.Time{}) != nil {
		_ = peer.Close() // the runtime cannot poll it, which is as if the peer had sent none
		return nil
	}
	c.peer = peer
	raw, _ := peer.SyscallConn() // fails only for a nil file
	go func() {
		err := raw.Read(func(fd uintptr) bool {
			for {
				n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
				if !errors.Is(err, unix.EINTR) {
					return n > 0
				}
			}
		})
		if err == nil {
			c.peerExited()
		}
	}()
	return nil
}

func (c *Conn) peerExited() {
	c.mu.Lock()
	defer c.unlock()
	if c.stopped = true; c.deaf {
		c.peerStopped()
	} else {
		c.socket.StopReading() // a child of the peer may hold the socket open
	}
}

// peerStopped takes back what a lost peer had.
func (c *Conn) peerStopped() {
	c.stopped = true
	c.force()
	c.reclaimAll()
}

// contextLost tells the peer that the writes it waits for will never run.
func (c *Conn) contextLost(err error) {
	c.mu.Lock()
	if c.deaf || c.finished {
		c.mu.Unlock()
		return
	}
	// Another device, or the CPU, could still be using what the peer sent.
	stopped := c.health.devices() == 1 && !c.in.hostMemory
	c.socket.Queue(wire.Fault{Stopped: stopped, Text: err.Error()}.Frame())
	c.lose(err)
	c.discardQueued(func(*inLease) bool { return true })
	if c.health.devices() == 1 {
		c.reclaimAll() // a lost context frees nothing, and reuses nothing
	}
	c.unlock()
	c.closeSocket()
}

// finishIfDone ends a connection that has nothing left in either direction.
func (c *Conn) finishIfDone() {
	if c.finished || !c.deaf && (!c.saidBye || !c.heardBye) || len(c.out.leases)+len(c.out.regions)+c.in.leases+c.in.mapped > 0 {
		return
	}
	c.finished = true
	c.recallAllInbound()
	c.reclaimAll()
	go c.finish()
}

func (c *Conn) finish() {
	c.sending <- struct{}{} // a Send may still be on its way to finding the connection ended
	<-c.sending
	c.health.stop()
	c.closeSocket()
	c.mu.Lock()
	peer, in, out := c.peer, c.in.page, c.out.page
	c.mu.Unlock()
	if peer != nil {
		_ = peer.Close() // nothing was written
	}
	if in != nil {
		errs.Warn(in.Close())
	}
	if out != nil {
		sys.Close(c.out.pageFD)
		errs.Warn(out.Close())
	}
	close(c.drained)
}

func (c *Conn) closeSocket() {
	if flushed := c.socket.Flush(); flushed != nil {
		select {
		case <-flushed:
		case <-time.After(lastWords):
		}
	}
	c.socket.Close()
}
