package storeserver

import (
	"context"
	"errors"
	"io/fs"
	"syscall"
	"time"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/listener"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/internal/sys"
)

// The next server gets the listening socket itself, so a client that comes meanwhile waits in its backlog. Those that
// were connected ask again, as after a crash.

// handOver gives everything to the server that asks. If that one fails before it has it all, this one goes on.
func (c *client) handOver() error {
	c.present = c.ctx
	return c.when(always, func() error {
		ctx, cancel := context.WithTimeout(c.ctx, patience)
		defer cancel()
		for _, r := range c.table.sorted() {
			if err := c.conn.Send(ctx, r.stored()); err != nil {
				return err
			}
		}
		if err := c.socket.Control(func(fd int) error { return c.conn.Send(ctx, storewire.Message{Op: storewire.OK, FDs: []int{fd}}) }); err != nil {
			return err
		}
		m, err := c.conn.Recv(ctx)
		if discard(m.FDs); err != nil || m.Op != storewire.OK {
			return errs.Hint(errors.Join(err, errs.Invalid("the next server did not take over")), "this one goes on")
		}
		c.replaced = true
		c.stop()
		return nil
	})
}

// takeOver leaves s with no socket if no server is running.
func (s *Server) takeOver(ctx context.Context, mode fs.FileMode) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*patience, errors.New("the running server does not answer"))
	defer cancel()
	for {
		conn, err := storewire.Dial(s.path)
		if storewire.Gone(err) {
			return nil
		} else if err != nil {
			return err
		}
		err = s.receiveAll(ctx, conn, mode)
		if conn.Close(); err == nil {
			return nil
		}
		for _, r := range s.table.records {
			sys.Close(r.FDs...)
		}
		if clear(s.table.records); s.socket != nil {
			s.socket.Disown()
			err, s.socket = errors.Join(err, s.socket.Close()), nil
		}
		if !storewire.Gone(err) {
			return err
		}
		time.Sleep(retryAfter) // it has died, or another has replaced it
	}
}

func (s *Server) receiveAll(ctx context.Context, conn *storewire.Conn, mode fs.FileMode) error {
	if err := conn.Send(ctx, storewire.Message{Op: storewire.Replace}); err != nil {
		return err
	}
	for s.socket == nil {
		m, err := conn.Recv(ctx)
		switch {
		case err != nil:
		case m.Op == storewire.Record:
			if err = s.table.inherit(m); err != nil {
				sys.Close(m.FDs...)
			}
		case m.Op == storewire.OK && len(m.FDs) == 1:
			s.socket, err = listener.Inherit(m.FDs[0], s.path, mode)
		default:
			sys.Close(m.FDs...)
			err = errs.Errorf(errs.ErrRefused, "the running server refused: %q", m.Text)
		}
		if err != nil {
			return err
		}
	}
	// The old server hangs up when it has stopped for good. If it gave up on this one first, it has said so.
	_ = conn.Send(ctx, storewire.Message{Op: storewire.OK}) // what it said last is what counts
	m, err := conn.Recv(context.WithoutCancel(ctx))
	if errors.Is(err, syscall.ECONNRESET) { // it never read that, and its last packet comes after this error
		m, err = conn.Recv(context.WithoutCancel(ctx))
	}
	if sys.Close(m.FDs...); err == nil {
		return errs.Errorf(errs.ErrRefused, "the running server refused: %q", m.Text)
	}
	return nil
}
