package listener

import (
	"errors"
	"net"
	"os"

	"github.com/cugo/cugo/internal/sys"
)

// unknownUser stands for a user that has no id in this process's user namespace.
const unknownUser = -1

// peerUser returns the id of a client's user.
//
// The kernel shows every user that this namespace does not map as one id, that of "nobody". If this process
// runs as that user, the id does not tell its own clients from strangers, and the kernel's own permission
// checks must: that for a signal if the client's process is visible, and else that of the socket file.
func (l *Listener) peerUser(socket *net.UnixConn) (uid int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var pid int
	failed := raw.Control(func(fd uintptr) { pid, uid, err = sys.PeerCredentials(int(fd)) })
	if err = errors.Join(failed, err); err != nil {
		return 0, sys.Error("ask for a client's user", err)
	}
	if uid != os.Geteuid() || !sys.MayBeUnmapped(uid) || pid != 0 && sys.MaySignal(pid) || pid == 0 && l.private {
		return uid, nil
	}
	return unknownUser, nil
}
