package ipc

import (
	"context"

	"github.com/cugo/cugo/internal/listener"
)

// ListenOptions are the choices of [Listen].
type ListenOptions struct {
	// AllowUser, if set, decides which users may connect, by the id that they have in this process's user
	// namespace. The socket file is then open to all. By default only this process's own user may.
	//
	// Users that the namespace does not map have the id of "nobody". If this process runs as that user, they
	// are given as -1, and so is a client in a hidden pid namespace, which cannot be told from them.
	AllowUser func(uid int) bool
}

// Listener accepts connections on a Unix socket. Clients greet it side by side, so a bad one holds up no
// other; why one was dropped goes to the handler of core.SetWarningHandler.
type Listener listener.Listener

// Listen makes a socket at path, or an abstract one if path starts with @. It replaces a socket that nobody
// listens on, and never a live one or another kind of file.
func Listen(path string, opts ListenOptions) (*Listener, error) {
	l, err := listener.Listen(path, opts.AllowUser)
	return (*Listener)(l), err
}

// Accept waits for a client that has been admitted, and has greeted the listener.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	return tracked((*listener.Listener)(l).Accept(ctx))
}

// Close stops listening, and removes the socket file. Accepted connections go on.
func (l *Listener) Close() (err error) { return (*listener.Listener)(l).Close() }

// Dial connects to a [Listener], and waits for its greeting. It trusts whoever listens at path, so put the
// socket in a directory that other users cannot write to; any user can take an abstract name.
func Dial(ctx context.Context, path string) (*Conn, error) { return tracked(listener.Dial(ctx, path)) }
