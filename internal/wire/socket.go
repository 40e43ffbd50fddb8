package wire

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/cugo/cugo/internal/sys"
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

	reading  sync.Mutex
	parser   Parser
	buffer   []byte
	receiver sys.Receiver
	readErr  error
	poll     func(fd uintptr) // made once, because a waiter calls it in a loop

	writing  sync.Mutex
	queue    []Segment
	backlog  int
	flushing chan struct{} // not nil while a goroutine writes; closed when it ends
	broken   bool
	flush    func(fd uintptr)
}

// NewSocket takes over conn. handle is called as by Parser.Feed, and its error is a Violation.
func NewSocket(conn *net.UnixConn, handle func(Frame) error) (*Socket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	if failed := raw.Control(func(fd uintptr) { err = sys.CheckStreamSocket(int(fd)) }); failed != nil {
		return nil, failed
	}
	if err = errors.Join(err, conn.SetDeadline(time.Time{})); err != nil {
		return nil, err
	}
	s := &Socket{conn: conn, raw: raw, handle: handle, parser: Parser{Close: sys.Close}, buffer: make([]byte, readSize)}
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
	n, fds, truncated, err := s.receiver.Receive(fd, s.buffer)
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return false
	case errors.Is(err, syscall.EINTR):
	case err != nil:
		s.readErr = err
	case n == 0 && s.parser.Partial():
		s.readErr = io.ErrUnexpectedEOF
	case n == 0:
		s.readErr = io.EOF
	default:
		if err := s.parser.Feed(s.buffer[:n], fds, truncated, s.handle); err != nil {
			s.readErr = Violation{err}
		} else if s.overflowing() {
			s.readErr = Violation{errors.New("it writes and does not read")}
		}
	}
	return s.readErr == nil
}

func (s *Socket) overflowing() bool {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.backlog > maxBacklog
}

// StopReading has Run end after what has arrived.
func (s *Socket) StopReading() { _ = s.conn.CloseRead() } // it may be closed already

// AwaitHangUp waits, after Run, until every process has closed the other end, or until Close.
func (s *Socket) AwaitHangUp() {
	_ = s.conn.SetReadDeadline(time.Time{})                              // Poll may have set one
	_ = s.raw.Read(func(fd uintptr) bool { return sys.HungUp(int(fd)) }) // fails only after Close
}

// Queue adds a frame, and takes over its fds. Flush must follow.
func (s *Socket) Queue(f Frame) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.broken {
		sys.Close(f.FDs...)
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
		n, err := sys.Send(fd, first.Data, first.FDs)
		switch {
		case errors.Is(err, syscall.EINTR):
			continue
		case errors.Is(err, syscall.EAGAIN):
			return true
		case sys.IsShortage(err):
			return false
		case err != nil:
			s.discard()
			sys.Shutdown(fd) // so that both readers learn of it
			return false
		}
		sys.Close(first.FDs...)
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
		sys.Close(segment.FDs...)
	}
	s.queue, s.backlog, s.broken = nil, 0, true
}

// Close closes the socket, and drops what has not been written. It must not be called by handle.
func (s *Socket) Close() {
	_ = s.raw.Control(func(fd uintptr) { sys.Shutdown(int(fd)) }) // a child may have the fd too
	_ = s.conn.Close()                                            // it may be closed already
	s.writing.Lock()
	defer s.writing.Unlock()
	s.discard()
}
