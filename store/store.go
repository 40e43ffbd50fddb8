// Package store keeps named tensors on a GPU while the processes that use them crash, upgrade and scale.
//
// An entry is a name on a device. Each of its versions is a set of tensors that never changes, in memory that the kernel
// frees when its last holder lets go. So nothing that a writer or the server does can harm a reader. The server, which
// "cugo serve" runs, holds only names and file descriptors. If it is killed, readers give their entries to the next one.
//
// While no server is running, a call waits for the next until its context ends. Other errors match the kinds of package
// [github.com/cugo/cugo/core], and a user whom the server does not admit gets [ipc.ErrRefused].
package store

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/internal/sys"
)

// The store's own kinds of failure.
var (
	// ErrNoServer means that nothing listens on the socket.
	ErrNoServer = errors.New("no store is running")
	// ErrNotFound means that there is no such entry on that device, or no such tensor in it.
	ErrNotFound = errors.New("not found")
	// ErrLayout means that a version's tensors differ from those that are mapped in name, type, shape or ties.
	ErrLayout = errors.New("another layout")
	// ErrAsleep means that work was refused because the entry is asleep, or is being updated. Such an error matches
	// [core.ErrInvalid] too.
	ErrAsleep = errors.New("asleep")
)

const (
	// redialEvery is the pause between tries to reach a server.
	redialEvery = 50 * time.Millisecond
	// replacementTime is for how long a server that hangs up may be one that is being replaced.
	replacementTime = 2 * time.Second
)

// Client knows where a store is. It holds no connection, needs no closing, and is safe for concurrent use.
type Client struct{ path string }

// Dial checks that a server answers on a socket. An empty path means CUGO_STORE, or else the user's default. If no server
// is running it does not wait, and the error matches [ErrNoServer].
func Dial(ctx context.Context, path string) (*Client, error) {
	if ctx == nil {
		return nil, errs.Missing("context")
	}
	path, err := storewire.SocketPath(path, false)
	if err != nil {
		return nil, err
	}
	c := &Client{path}
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		conn, _, err := c.ask(ctx, storewire.Message{Op: storewire.Hello})
		switch {
		case err == nil:
			conn.Close()
			return c, nil
		case errors.Is(err, fs.ErrPermission):
			return nil, errs.As(ipc.ErrRefused, errs.Hint(err, "see cugo serve --allow-user"))
		case !storewire.Gone(err):
			return nil, err
		case absent(err) || time.Since(start) > replacementTime:
			return nil, c.noServer(err)
		}
	}
}

// absent reports whether a request failed before any server had heard it.
func absent(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
}

func (c *Client) noServer(cause error) error {
	return errs.As(cause, errs.Errorf(ErrNoServer, "no store is running at %q; start one with \"cugo serve\" and the same --socket or CUGO_STORE", c.path))
}

// ask makes a request once, on a connection of its own. The connection and the answer's fds are the caller's.
func (c *Client) ask(ctx context.Context, request storewire.Message) (*storewire.Conn, storewire.Message, error) {
	conn, err := storewire.Dial(c.path)
	if err != nil {
		return nil, storewire.Message{}, sys.Error("reach the store", err)
	}
	var answer storewire.Message
	if err = conn.Send(ctx, request); err == nil {
		answer, err = conn.Recv(ctx)
	}
	if err == nil && answer.Op == storewire.Failure {
		sys.Close(answer.FDs...)
		err = failure(answer)
	}
	if err != nil {
		conn.Close()
		return nil, storewire.Message{}, err
	}
	return conn, answer, nil
}

func failure(m storewire.Message) error {
	kind := map[string]error{storewire.NotFound: ErrNotFound, storewire.Refused: ipc.ErrRefused, storewire.Invalid: core.ErrInvalid}[m.Code]
	if kind == nil {
		return errors.New("cugo: the store's server failed: " + strings.TrimPrefix(m.Text, "cugo: "))
	}
	return errs.Errorf(kind, "%s", strings.TrimPrefix(m.Text, "cugo: "))
}

// retry calls try until it has reached a server that stayed to answer.
func (c *Client) retry(ctx context.Context, try func() error) error {
	if c == nil || c.path == "" {
		return errs.Missing("store client")
	}
	if ctx == nil {
		return errs.Missing("context")
	} else if ctx.Err() != nil {
		return errs.Cancelled(ctx)
	}
	for {
		err := try()
		if !storewire.Gone(err) {
			return err
		}
		select {
		case <-time.After(redialEvery):
		case <-ctx.Done():
			return c.noServer(errs.Cancelled(ctx))
		}
	}
}

// call is ask, again and again while there is no server.
func (c *Client) call(ctx context.Context, request storewire.Message) (conn *storewire.Conn, answer storewire.Message, err error) {
	if err := storewire.CheckName(request.Name); err != nil {
		return nil, answer, err
	}
	err = c.retry(ctx, func() (err error) {
		conn, answer, err = c.ask(ctx, request)
		return err
	})
	return conn, answer, err
}

// Info describes a version of an entry.
type Info struct {
	Name        string    `json:"name"`         // 1 to 255 bytes of UTF-8
	Version     int       `json:"version"`      // 1 for the first, and higher for each after it
	Device      core.UUID `json:"device"`       // the GPU that it is on
	Size        int       `json:"size_bytes"`   // of its tensors, with tied ones counted once
	TensorCount int       `json:"tensor_count"` // tied ones included
	Readers     int       `json:"readers"`      // how many had this version open and awake, when the server answered
}

func infoOf(m storewire.Message) Info {
	info := Info{Name: m.Name, Version: m.Version, Size: m.Size, TensorCount: m.Tensors, Readers: m.Readers}
	_ = info.Device.UnmarshalText([]byte(m.Device)) // the server has checked it
	return info
}

// List returns the current version of each entry, by name and then device.
func (c *Client) List(ctx context.Context) (entries []Info, err error) {
	err = c.retry(ctx, func() error {
		conn, m, err := c.ask(ctx, storewire.Message{Op: storewire.List})
		if err != nil {
			return err
		}
		defer conn.Close()
		for entries = []Info{}; err == nil && m.Op == storewire.Entry; m, err = conn.Recv(ctx) {
			entries = append(entries, infoOf(m))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// Description is a version's contents, without their memory.
type Description struct {
	Info     Info              // of the version
	Metadata map[string]string // the writer's own text
	Tensors  []Tensor          // in the order of their names, with no Buffer
}

// Describe says what an entry holds. It needs no GPU.
func (c *Client) Describe(ctx context.Context, name string, device core.UUID) (Description, error) {
	conn, m, err := c.call(ctx, storewire.Message{Op: storewire.Describe, Name: name, Device: device.String()})
	if err != nil {
		return Description{}, err
	}
	defer sys.Close(m.FDs...)
	conn.Close()
	manifest, err := storewire.ReadManifest(&m)
	if err != nil {
		return Description{}, err
	}
	return Description{infoOf(m), manifest.Metadata, tensorsOf(manifest)}, nil
}

// Remove takes a name off every device. Its readers keep what they have open, and the memory is freed after the last.
func (c *Client) Remove(ctx context.Context, name string) error {
	if err := storewire.CheckName(name); err != nil {
		return err
	}
	asked := false
	return c.retry(ctx, func() error {
		conn, _, err := c.ask(ctx, storewire.Message{Op: storewire.Remove, Name: name})
		if err == nil {
			conn.Close()
		} else if asked && errors.Is(err, ErrNotFound) { // the last server did it, and died before it could say so
			return nil
		}
		asked = asked || !absent(err)
		return err
	})
}
