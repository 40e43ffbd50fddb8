package wire

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// readSize is how much one recvmsg asks for.
const readSize = 32 << 10

// maxBacklog bounds what is kept for a peer that does not read.
const maxBacklog = 2 * MaxDefineBytes

// Violation is a peer's breach of the format.
type Violation struct{ Err error }

func (v Violation) Error() string { return v.Err.Error() }
func (v Violation) Unwrap() error { return v.Err }

// Socket carries frames. Writing never blocks, and reading can be done by whoever waits.
type Socket struct {
	conn   *net.UnixConn
	raw    syscall.RawConn
	handle func(Frame) error

	reading sync.Mutex
	parser  Parser
	buffer  []byte
	control []byte
	readErr error
	vector  unix.Iovec
	header  unix.Msghdr
	poll    func(fd uintptr) // made once, because a waiter calls it in a loop

	writing  sync.Mutex
	queue    []Segment
	backlog  int
	flushing chan struct{} // not nil while a goroutine writes; closed when it ends
	broken   bool
	flush    func(fd uintptr)
}

func closeFDs(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			_ = unix.Close(fd) // the fd is gone whatever it says
		}
	}
}

// NewSocket takes over conn. handle is called as by Parser.Feed, and its error is a Violation.
func NewSocket(conn *net.UnixConn, handle func(Frame) error) (*Socket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var kind int
	if failed := raw.Control(func(fd uintptr) { kind, err = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TYPE) }); failed != nil {
		return nil, failed
	}
	if err == nil && kind != unix.SOCK_STREAM {
		err = errors.New("it is not a stream socket")
	}
	if err = errors.Join(err, conn.SetDeadline(time.Time{})); err != nil {
		return nil, err
	}
	s := &Socket{
		conn: conn, raw: raw, handle: handle, parser: Parser{Close: closeFDs},
		buffer: make([]byte, readSize), control: make([]byte, unix.CmsgSpace(4*maxBatch)+unix.CmsgSpace(unix.SizeofUcred)),
	}
	s.poll, s.flush = func(fd uintptr) { s.read(int(fd)) }, func(fd uintptr) { s.write(int(fd)) }
	return s, nil
}

// Run reads until the socket ends. It returns io.EOF, a Violation, or the socket's error.
func (s *Socket) Run() error {
	err := s.raw.Read(func(fd uintptr) bool {
		s.reading.Lock()
		defer s.reading.Unlock()
		for s.read(int(fd)) {
		}
		return s.readErr != nil
	})
	s.reading.Lock()
	defer s.reading.Unlock()
	if s.readErr == nil {
		s.readErr = err
	}
	s.parser.Reset()
	return s.readErr
}

// Poll reads what has arrived, which spares a waiter the time that Run takes to wake.
func (s *Socket) Poll() {
	if !s.reading.TryLock() {
		return
	}
	defer s.reading.Unlock()
	if s.readErr != nil {
		return
	}
	_ = s.raw.Control(s.poll) // Run reports a closed socket
	if s.readErr != nil {
		_ = s.conn.SetReadDeadline(time.Unix(1, 0)) // wakes Run
	}
}

// read reports whether there may be more.
func (s *Socket) read(fd int) bool {
	if s.readErr != nil {
		return false
	}
	n, err := s.receive(fd)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return false
	case errors.Is(err, unix.EINTR):
	case err != nil:
		s.readErr = err
	case n == 0 && s.parser.Partial():
		s.readErr = io.ErrUnexpectedEOF
	case n == 0:
		s.readErr = io.EOF
	default:
		if err := s.parser.Feed(s.buffer[:n], rights(s.control[:s.header.Controllen]), s.header.Flags&unix.MSG_CTRUNC != 0, s.handle); err != nil {
			s.readErr = Violation{err}
		} else if s.overflowing() {
			s.readErr = Violation{errors.New("it writes and does not read")}
		}
	}
	return s.readErr == nil
}

// receive is unix.Recvmsg without its heap allocations.
func (s *Socket) receive(fd int) (int, error) {
	s.vector.Base, s.header = &s.buffer[0], unix.Msghdr{Iov: &s.vector, Iovlen: 1, Control: &s.control[0]}
	s.vector.SetLen(len(s.buffer))
	s.header.SetControllen(len(s.control))
	n, _, errno := unix.Syscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&s.header)), unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func rights(control []byte) (fds []int) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote them
	for i := range messages {
		more, _ := unix.ParseUnixRights(&messages[i]) // another kind has none
		fds = append(fds, more...)
	}
	return fds
}

func (s *Socket) overflowing() bool {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.backlog > maxBacklog
}

// StopReading has Run end after what has arrived.
func (s *Socket) StopReading() { _ = s.conn.CloseRead() } // it may be closed already

// Queue adds a frame, and takes over its fds. Flush must follow.
func (s *Socket) Queue(f Frame) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.broken {
		closeFDs(f.FDs...)
		return
	}
	s.queue = Append(s.queue, f)
	s.backlog += len(f.Body) + HeaderSize*(1+(len(f.FDs)+maxBatch-1)/maxBatch)
}

// Flush writes what the kernel has room for, and leaves the rest to a goroutine. It returns
// nil if nothing is left, and else a channel that is closed when nothing is.
func (s *Socket) Flush() <-chan struct{} {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.flushing != nil || len(s.queue) == 0 {
		return s.flushing
	}
	if s.raw.Control(s.flush) != nil {
		s.discard()
	}
	if len(s.queue) > 0 {
		s.flushing = make(chan struct{})
		go s.drain()
	}
	return s.flushing
}

// write reports whether to wait for room in the socket.
func (s *Socket) write(fd int) (full bool) {
	for len(s.queue) > 0 {
		first := &s.queue[0]
		var control []byte
		if len(first.FDs) > 0 {
			control = unix.UnixRights(first.FDs...)
		}
		n, err := unix.SendmsgN(fd, first.Data, control, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EAGAIN):
			return true
		case errors.Is(err, unix.ETOOMANYREFS), errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.ENOMEM):
			return false // the user has too many fds in flight, or the kernel is short of memory
		case err != nil:
			s.discard()
			_ = unix.Shutdown(fd, unix.SHUT_RDWR) // so that both readers learn of it
			return false
		}
		closeFDs(first.FDs...)
		s.backlog -= n
		if first.Data, first.FDs = first.Data[n:], nil; len(first.Data) == 0 {
			s.queue = s.queue[1:]
		}
	}
	s.queue = nil
	return false
}

func (s *Socket) drain() {
	for {
		err := s.raw.Write(func(fd uintptr) bool {
			s.writing.Lock()
			defer s.writing.Unlock()
			return !s.write(int(fd))
		})
		s.writing.Lock()
		if err != nil {
			s.discard()
		}
		if len(s.queue) == 0 {
			close(s.flushing)
			s.flushing = nil
			s.writing.Unlock()
			return
		}
		s.writing.Unlock()
		time.Sleep(time.Millisecond) // nothing signals the end of a shortage
	}
}

func (s *Socket) discard() {
	for _, segment := range s.queue {
		closeFDs(segment.FDs...)
	}
	s.queue, s.backlog, s.broken = nil, 0, true
}

// Close closes the socket, and drops what has not been written. It must not be called by handle.
func (s *Socket) Close() {
	_ = s.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) }) // a child may have the fd too
	_ = s.conn.Close()                                                                 // it may be closed already
	s.writing.Lock()
	defer s.writing.Unlock()
	s.discard()
}
