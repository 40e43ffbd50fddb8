package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cugo/cugo/core/ipc"
)

// peer is a child process with a connection to it.
type peer struct {
	*child
	conn *ipc.Conn
}

// startPeer starts a role that calls connectToParent.
func startPeer(d driver, name string) (*peer, error) {
	conn, file, err := ipc.Pair()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	c, err := startChild(d, name, file)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &peer{c, conn}, nil
}

func connectToParent() (*ipc.Conn, error) { return ipc.FileConn(os.NewFile(3, "parent")) }

// finish ends the peer, after an exchange that gave err. If the peer is what failed, its own
// account takes the place of the broken connection's.
func (p *peer) finish(ctx context.Context, err error) error {
	defer p.kill()
	defer p.conn.Close()
	if err == nil {
		err = p.conn.Shutdown(ctx)
	}
	switch {
	case err == nil:
		_, err = p.wait(ctx)
	case errors.Is(err, ipc.ErrPeerLost), errors.Is(err, ipc.ErrPeerClosed), errors.Is(err, ipc.ErrRefused):
		if !p.endsWithin(5*time.Second) || p.err == nil {
			return err
		}
		err = p.err
	default:
		return err
	}
	if err != nil {
		return fmt.Errorf("second process: %w", err)
	}
	return nil
}
