// Package listener accepts and dials connections on Unix sockets, and checks who connects.
package listener

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cugo/cugo/internal/conn"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

const (
	// helloWithin is how long a client may say nothing.
	helloWithin = 3 * time.Second
	// maxWaiting bounds the clients that have connected and have not been accepted.
	maxWaiting = 1024
	// retryAfter is the pause after a shortage of fds, or of room in a listener's backlog.
	retryAfter = 10 * time.Millisecond
	// lockWithin is how long Listen waits for another process that is claiming the same directory.
	lockWithin = 2 * time.Second
)

// Listener is the engine of ipc.Listener. Each client greets it on a goroutine of its own.
type Listener struct {
	socket  *net.UnixListener
	path    string
	file    fs.FileInfo // nil for an abstract socket
	allow   func(uid int) bool
	private bool // the kernel lets only this user, and root, open the socket file
	ready   chan *conn.Conn
	ctx     context.Context // ends at Close
	cancel  func()
	tasks   sync.WaitGroup
	once    sync.Once
}

func checkPath(path string) error {
	if limit := sys.MaxSocketPath; path == "" || len(path) > limit || strings.ContainsRune(path, 0) {
		return errs.Invalid("%q is not a socket's path, which has 1 to %d bytes and no NUL", path, limit)
	}
	return nil
}

// Listen makes a socket at path. If allowUser is nil, only this process's user may connect.
func Listen(path string, allowUser func(uid int) bool) (*Listener, error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	l := &Listener{path: path, allow: allowUser, ready: make(chan *conn.Conn)}
	mode := fs.FileMode(0o666)
	if l.allow == nil {
		l.allow, mode = func(uid int) bool { return uid == os.Geteuid() }, 0o600
	}
	l.private = allowUser == nil && !strings.HasPrefix(path, "@")
	if err := l.bind(mode); err != nil {
		return nil, sys.Error("listen on "+path, err)
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.tasks.Go(l.serve)
	leak.Track(l, "listener")
	return l, nil
}

func (l *Listener) bind(mode fs.FileMode) (err error) {
	address := &net.UnixAddr{Net: "unix", Name: l.path}
	if strings.HasPrefix(l.path, "@") {
		l.socket, err = net.ListenUnix("unix", address)
		return err
	}
	if l.path, err = filepath.Abs(l.path); err != nil { // Close may come after a change of directory
		return err
	}
	defer sys.LockDirectory(filepath.Dir(l.path), lockWithin)() // so that two processes do not both find a socket stale
	if err := removeStale(address); err != nil {
		return err
	}
	// The file gets no more than the socket's own mode, so nobody else can connect before the chmod.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { sys.Fchmod(int(fd), mode) })
	}}
	socket, err := config.Listen(context.Background(), "unix", address.Name)
	if err != nil {
		return err
	}
	l.socket = socket.(*net.UnixListener)
	if err = os.Chmod(l.path, mode); err == nil {
		l.file, err = os.Lstat(l.path)
	}
	if err != nil {
		return errors.Join(err, l.socket.Close())
	}
	l.socket.SetUnlinkOnClose(false)
	return nil
}

func removeStale(address *net.UnixAddr) error {
	info, err := os.Lstat(address.Name)
	if err != nil {
		return nil // nothing is there, or binding will say what is wrong
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("a file that is not a socket is in the way: %w", fs.ErrExist)
	}
	probe, err := net.DialUnix("unix", nil, address)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(address.Name)
	case err == nil:
		_ = probe.Close() // nothing was written
	case !errors.Is(err, syscall.EAGAIN):
		return err
	}
	return fmt.Errorf("another process is listening there: %w", syscall.EADDRINUSE)
}

func (l *Listener) serve() {
	room := make(chan struct{}, maxWaiting)
	for failing := false; l.ctx.Err() == nil; {
		select {
		case room <- struct{}{}:
		case <-l.ctx.Done():
			return
		}
		socket, err := l.socket.AcceptUnix()
		if err != nil {
			if <-room; l.ctx.Err() != nil {
				return
			}
			if !failing { // one warning for a shortage, however long it lasts
				go errs.Warn(sys.Error("accept a connection", err))
			}
			failing = true
			time.Sleep(retryAfter)
			continue
		}
		failing = false
		l.tasks.Go(func() {
			if err := l.admit(socket); err != nil {
				go errs.Warn(errs.Hint(err, "a client of %s was dropped", l.path))
			}
			<-room
		})
	}
}

func (l *Listener) admit(socket *net.UnixConn) error {
	peer, err := conn.PeerOf(socket, l.private)
	uid := peer.UID
	if err == nil && !l.allow(uid) {
		refusal := wire.Fault{Refused: true, Text: fmt.Sprintf("user %d may not connect; see ListenOptions.AllowUser", uid)}
		_, _ = socket.Write(wire.Append(nil, refusal.Frame())[0].Data) // a courtesy, into an empty socket
		err = errs.Errorf(errs.ErrRefused, "%s", refusal.Text)
	}
	if err != nil {
		return errors.Join(err, socket.Close())
	}
	c, err := conn.New(socket)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(l.ctx, helloWithin, fmt.Errorf("the client said nothing for %v", helloWithin))
	defer cancel()
	if err := c.AwaitHello(ctx); err != nil {
		if l.ctx.Err() != nil {
			return nil
		}
		return err
	}
	select {
	case l.ready <- c:
		return nil
	case <-l.ctx.Done():
		c.Close()
		return nil
	}
}

// Accept waits for a client that has been admitted, and has greeted the listener.
func (l *Listener) Accept(ctx context.Context) (*conn.Conn, error) {
	if l == nil || l.socket == nil {
		return nil, errs.Missing("listener")
	}
	if ctx == nil {
		return nil, errs.Missing("context")
	}
	select {
	case c := <-l.ready:
		return c, nil
	case <-l.ctx.Done():
		return nil, errs.Closed("listener")
	case <-ctx.Done():
		return nil, errs.Cancelled(ctx)
	}
}

// Close stops listening, and removes the socket file. Accepted connections go on.
func (l *Listener) Close() (err error) {
	if l == nil || l.socket == nil {
		return nil
	}
	l.once.Do(func() {
		leak.Untrack(l)
		l.cancel()
		// The file goes first: while the socket is live, no other listener replaces it.
		if now, failed := os.Lstat(l.path); l.file != nil && failed == nil && os.SameFile(now, l.file) {
			err = os.Remove(l.path)
		}
		err = errors.Join(err, l.socket.Close())
		l.tasks.Wait()
	})
	return err
}

// Dial connects to a [Listener], and waits for its greeting.
func Dial(ctx context.Context, path string) (*conn.Conn, error) {
	if ctx == nil {
		return nil, errs.Missing("context")
	}
	if err := checkPath(path); err != nil {
		return nil, err
	}
	socket, err := new(net.Dialer).DialContext(ctx, "unix", path)
	for errors.Is(err, syscall.EAGAIN) { // the listener's backlog is full
		time.Sleep(retryAfter)
		socket, err = new(net.Dialer).DialContext(ctx, "unix", path)
	}
	if err != nil {
		return nil, sys.Error("connect", err)
	}
	c, err := conn.New(socket.(*net.UnixConn))
	if err == nil {
		err = c.AwaitHello(ctx)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}
