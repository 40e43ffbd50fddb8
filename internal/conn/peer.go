package conn

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/cugo/cugo/internal/sys"
)

// Peer is the process at the other end. ipc.Peer documents it.
type Peer struct{ PID, UID int }

// unknownUser stands for a user that has no id in this process's user namespace.
const unknownUser = -1

// PeerOf asks the kernel who made the other end of a socket. private says that only this user could have.
//
// The kernel shows every user that this namespace does not map as one id, that of "nobody". If this process
// runs as that user, the id does not tell its own clients from strangers, and the kernel's own permission
// checks must: that for a signal if the client's process is visible, and else that of the socket file.
func PeerOf(socket *net.UnixConn, private bool) (p Peer, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return p, err
	}
	failed := raw.Control(func(fd uintptr) { p.PID, p.UID, err = sys.PeerCredentials(int(fd)) })
	if err = errors.Join(failed, err); err != nil {
		return p, sys.Error("ask for a peer's user", err)
	}
	if p.UID == os.Geteuid() && sys.MayBeUnmapped(p.UID) && (p.PID == 0 && !private || p.PID != 0 && !sys.MaySignal(p.PID)) {
		p.UID = unknownUser
	}
	return p, nil
}

// notePidfd corrects the peer of a socket pair that this process made, which the kernel takes for this process.
func (c *Conn) notePidfd(fd int) {
	if c.peer.PID == os.Getpid() {
		c.peer.PID, c.peer.UID = sys.ProcessOf(fd)
	}
}

// Peer waits for the peer's HELLO, and says who it is.
func (c *Conn) Peer(ctx context.Context) (p Peer, failure error) {
	err := c.await(ctx, func() bool {
		if c.state.peer != silent {
			p = c.peer
			return true
		}
		failure = c.state.err
		return failure != nil
	})
	return p, errors.Join(err, failure)
}
