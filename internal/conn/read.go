package conn

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// read runs for as long as the socket lives. It never calls the driver.
func (c *Conn) read() {
	cause := c.socket.Run()
	fault, _ := errors.AsType[peerFault](cause)
	var after state
	c.update(func() {
		if violation, ok := errors.AsType[wire.Violation](cause); ok && !errors.As(cause, new(peerFault)) && c.state.connected() {
			c.socket.Queue(wire.Fault{Text: "the other side refused what it was sent: " + violation.Error()}.Frame())
		}
		c.apply(c.state.socketEnded(explainEnd(cause), fault.Stopped))
		after = c.state
	})
	if after.phase == finished {
		return // cleanUp closes the socket, after the last frames
	}
	if after.phase == peerLost && after.peer == exited {
		c.socket.AwaitHangUp()
	}
	c.socket.Close()
	c.update(func() { c.apply(c.state.socketHungUp()) })
}

// peerFault ends the reading of a socket whose peer sent FAULT.
type peerFault struct{ wire.Fault }

func (f peerFault) Error() string { return f.Text }

// explainEnd turns the reason why reading ended into the error that the user sees.
func explainEnd(cause error) error {
	var fault peerFault
	var violation wire.Violation
	switch {
	case errors.As(cause, &fault) && fault.Refused:
		return errs.Errorf(errs.ErrRefused, "the listener refused the connection: %q", fault.Text)
	case errors.As(cause, &fault):
		return errs.Errorf(errs.ErrPeerLost, "the peer has failed: %q", fault.Text)
	case errors.As(cause, &violation):
		return errs.Protocol("the peer was disconnected: %w", violation.Err)
	case errors.Is(cause, io.ErrUnexpectedEOF):
		return errs.Errorf(errs.ErrPeerLost, "the peer was lost in the middle of a frame")
	case errors.Is(cause, io.EOF), errors.Is(cause, syscall.ECONNRESET):
		return errs.Errorf(errs.ErrPeerLost, "the peer was killed, or exited before it had finished")
	}
	return errs.Errorf(errs.ErrPeerLost, "the connection has failed: %w", cause)
}

// handle deals with one frame. If it fails, the frame's fds stay the socket's.
func (c *Conn) handle(f wire.Frame) error {
	payload, err := wire.Decode(f)
	if err == nil {
		c.update(func() { err = c.dispatch(payload, f) })
	}
	return err
}

func (c *Conn) dispatch(payload wire.Payload, f wire.Frame) error {
	if fault, ok := payload.(wire.Fault); ok { // it may come at any time
		return peerFault{fault}
	}
	if err := c.state.admit(f.Type); err != nil {
		return err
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
	case wire.Goodbye:
		c.apply(c.state.goodbyeHeard())
		return nil
	}
	return fmt.Errorf("a connection does not handle a frame of %v", f.Type)
}

func (c *Conn) onHello(hello wire.Hello) (err error) {
	if c.notePidfd(hello.PidFD); hello.PidFD >= 0 {
		if c.pidfd, err = sys.WatchExit(hello.PidFD, c.peerExited); err != nil {
			return fmt.Errorf("the file descriptor of its HELLO was refused: %w", err)
		}
	}
	c.state.helloHeard(c.pidfd != nil)
	close(c.greeted)
	return nil
}
