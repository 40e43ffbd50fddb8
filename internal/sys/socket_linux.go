package sys

import (
	"errors"
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Socketpair makes two connected Unix stream sockets.
func Socketpair() ([2]int, error) {
	return unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
}

// CheckStreamSocket refuses a socket of another type.
func CheckStreamSocket(fd int) error {
	kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	if err == nil && kind != unix.SOCK_STREAM {
		return errors.New("it is not a stream socket")
	}
	return err
}

// PeerCredentials returns the process and the user at the other end of a socket, as this process's
// namespaces number them (SO_PEERCRED). A process that is not visible here is 0.
func PeerCredentials(fd int) (pid, uid int, err error) {
	credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, 0, err
	}
	return int(credentials.Pid), int(credentials.Uid), nil
}

// Fchmod sets the mode that a socket's file will get, where the kernel allows that.
func Fchmod(fd int, mode fs.FileMode) { _ = unix.Fchmod(fd, uint32(mode)) }

// Shutdown ends a socket in both directions, for every process that has it.
func Shutdown(fd int) { _ = unix.Shutdown(fd, unix.SHUT_RDWR) } // it may have ended already

// Send writes data and file descriptors, and does not block.
func Send(fd int, data []byte, fds []int) (int, error) {
	var control []byte
	if len(fds) > 0 {
		control = unix.UnixRights(fds...)
	}
	return unix.SendmsgN(fd, data, control, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// IsShortage reports whether Send failed because the user has too many file descriptors in flight, or
// the kernel is short of memory. Nothing signals the end of either.
func IsShortage(err error) bool {
	return errors.Is(err, unix.ETOOMANYREFS) || errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.ENOMEM)
}

// Receiver holds what recvmsg needs, so that a call makes no heap allocation.
type Receiver struct {
	control []byte
	vector  unix.Iovec
	header  unix.Msghdr
}

// Receive reads into data, and does not block. truncated says that file descriptors were dropped.
func (r *Receiver) Receive(fd int, data []byte) (n int, fds []int, truncated bool, err error) {
	if r.control == nil {
		r.control = make([]byte, unix.CmsgSpace(4*MaxRights)+unix.CmsgSpace(unix.SizeofUcred))
	}
	r.vector.Base, r.header = &data[0], unix.Msghdr{Iov: &r.vector, Iovlen: 1, Control: &r.control[0]}
	r.vector.SetLen(len(data))
	r.header.SetControllen(len(r.control))
	got, _, errno := unix.Syscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&r.header)), unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if errno != 0 {
		return 0, nil, false, errno
	}
	messages, _ := unix.ParseSocketControlMessage(r.control[:r.header.Controllen]) // the kernel wrote them
	for i := range messages {
		more, _ := unix.ParseUnixRights(&messages[i]) // another kind has none
		fds = append(fds, more...)
	}
	return int(got), fds, r.header.Flags&unix.MSG_CTRUNC != 0, nil
}

// HungUp reports whether a socket has ended in both directions.
func HungUp(fd int) bool { return pollNow(fd, 0) }
