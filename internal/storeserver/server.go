// Package storeserver is the store's server. It holds names and file descriptors, and never calls the driver.
package storeserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"os"
	"sync"
	"time"

	"github.com/cugo/cugo/internal/conn"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/listener"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/internal/sys"
)

const (
	// patience is how long a client may take to ask, to read a list, or to say that it still wants its claim.
	patience = 5 * time.Second
	// refillTime is how long after a restart the readers and writers of the last server are waited for.
	refillTime = time.Second
	// retryAfter is the pause after a shortage of fds.
	retryAfter = 10 * time.Millisecond
)

// Options are documented by store.ListenOptions.
type Options struct {
	AllowUser func(uid int) bool
	Logger    *slog.Logger
	Replace   bool
}

// Server is the engine of store.Server.
type Server struct {
	Options
	path   string
	socket *listener.Socket
	ctx    context.Context // ends when it stops serving
	stop   func()
	tasks  sync.WaitGroup
	done   chan struct{}

	mu       sync.Mutex
	table    table
	claims   map[key]int
	requests map[string]int
	changed  chan struct{} // closed and replaced when an entry or a claim changes
	refilled bool          // refillTime is over, or there was no earlier server
	replaced bool          // the socket and the file are another server's
}

// Listen starts a server.
func Listen(ctx context.Context, path string, opts Options) (*Server, error) {
	path, err := storewire.SocketPath(path, true)
	if err != nil {
		return nil, err
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	s := &Server{
		Options: opts, path: path, table: table{path: path + ".state", records: map[key]*record{}},
		claims: map[key]int{}, requests: map[string]int{}, changed: make(chan struct{}), done: make(chan struct{}),
	}
	mode := fs.FileMode(0o600)
	if opts.AllowUser != nil {
		mode = 0o666
	}
	if opts.Replace {
		err = s.takeOver(ctx, mode)
	}
	if err == nil && s.socket == nil {
		err = s.bind(mode)
	}
	if err != nil {
		return nil, sys.Error("serve on "+path, err)
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.Logger.Info("serving", "socket", path, "entries", len(s.Entries()))
	go s.serve()
	return s, nil
}

func (s *Server) bind(mode fs.FileMode) (err error) {
	if s.socket, err = listener.Bind(storewire.Network, s.path, mode); err != nil {
		return err
	}
	restarted, err := s.table.load()
	if s.refilled = !restarted; err == nil {
		err = s.table.save()
	}
	if err != nil {
		return errors.Join(err, s.socket.Close())
	}
	return nil
}

// Path is the socket's.
func (s *Server) Path() string { return s.path }

// Done is closed when the server has ended.
func (s *Server) Done() <-chan struct{} { return s.done }

// Close ends the server, and waits for that.
func (s *Server) Close() {
	s.stop()
	<-s.done
}

func (s *Server) serve() {
	defer close(s.done)
	refill := time.AfterFunc(refillTime, func() { s.update(func() { s.refilled = true }) })
	defer refill.Stop()
	s.tasks.Go(s.accept)
	<-s.ctx.Done()
	s.mu.Lock()
	replaced := s.replaced
	s.mu.Unlock()
	if replaced {
		s.socket.Disown()
	}
	if err := s.socket.Close(); err != nil {
		s.Logger.Warn("the socket was not removed", "error", err)
	}
	s.tasks.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.table.records {
		sys.Close(r.FDs...)
		r.FDs = nil
	}
	s.Logger.Info("stopped", "replaced", replaced)
}

func (s *Server) accept() {
	for failing := false; ; {
		socket, err := s.socket.AcceptUnix()
		switch {
		case err == nil:
			s.tasks.Go(func() { s.attend(socket) })
		case s.ctx.Err() != nil:
			return
		default:
			if !failing {
				s.Logger.Warn("clients have to wait", "error", sys.Error("accept a connection", err))
			}
			time.Sleep(retryAfter)
		}
		failing = err != nil
	}
}

// update makes a change that waiting clients may care about.
func (s *Server) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.wake()
}

func (s *Server) wake() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// attend serves a connection, which carries one request. Whatever the answer, the request is read first: to close a
// socket with a packet unread would lose the answer.
func (s *Server) attend(socket *net.UnixConn) {
	c := &client{Server: s, conn: &storewire.Conn{Socket: socket}}
	defer c.conn.Close()
	asking, cancel := context.WithTimeout(s.ctx, patience)
	request, err := c.conn.Recv(asking)
	if cancel(); storewire.Gone(err) || asking.Err() == context.DeadlineExceeded || s.ctx.Err() != nil && err != nil {
		return
	}
	c.request = request
	defer func() { discard(c.request.FDs) }() // unless a record has taken them
	if err == nil {
		err = c.admit()
	}
	if err == nil {
		err = c.answer()
	}
	if err != nil && !storewire.Gone(err) && !errors.Is(err, context.Canceled) && !sys.IsShortage(err) {
		c.refuse(err)
	}
}

func (c *client) admit() (err error) {
	if c.peer, err = conn.PeerOf(c.conn.Socket, c.AllowUser == nil); err != nil {
		return err
	}
	own := c.peer.UID == os.Geteuid()
	if c.request.Op == storewire.Replace && !own {
		return errs.Errorf(errs.ErrRefused, "only the server's own user may replace it")
	}
	if !own && (c.AllowUser == nil || !c.AllowUser(c.peer.UID)) {
		return errs.Errorf(errs.ErrRefused, "user %d may not connect; see cugo serve --allow-user", c.peer.UID)
	}
	return nil
}

var errNotFound = errors.New("not found")

func (c *client) refuse(err error) {
	code := storewire.Failed
	switch {
	case errors.Is(err, errNotFound):
		code = storewire.NotFound
	case errors.Is(err, errs.ErrRefused):
		code = storewire.Refused
	case errors.Is(err, errs.ErrInvalid), errors.Is(err, errs.ErrProtocol):
		code = storewire.Invalid
	}
	if code != storewire.NotFound {
		c.Logger.Warn("request refused", "op", fmt.Sprintf("%.32s", c.request.Op), "pid", c.peer.PID, "error", err)
	}
	_ = c.conn.TrySend(storewire.Message{Op: storewire.Failure, Code: code, Text: fmt.Sprintf("%.1000s", err)}) // it may have gone
}

// Entries describes those that have memory.
func (s *Server) Entries() (entries []storewire.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.table.sorted() {
		if r.live() {
			entries = append(entries, r.entry())
		}
	}
	return entries
}

// Requests counts those of each kind that were admitted.
func (s *Server) Requests() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.requests)
}
