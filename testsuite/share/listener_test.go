package share

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/internal/wire"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// socketPath is short enough for a socket wherever the test's name is long.
func socketPath(t *testing.T) string {
	t.Helper()
	dir := h.Must(os.MkdirTemp("", "cugo"))(t)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "s")
}

func listen(t *testing.T, path string) *ipc.Listener {
	t.Helper()
	return h.Own(ipc.Listen(path, ipc.ListenOptions{}))(t)
}

// serves requires that a client of path reaches l, and that a message crosses.
func serves(t *testing.T, e *h.Env, l *ipc.Listener, path string) {
	t.Helper()
	client := shutDown(t, h.Must(ipc.Dial(e.Ctx, path))(t))
	require.NoError(t, client.SendMessage(e.Ctx, nil, ipc.Outgoing{Meta: []byte(path)}))
	require.Equal(t, path, string(receive(t, e, shutDown(t, h.Must(l.Accept(e.Ctx))(t))).Meta))
}

// warned waits for n warnings, and returns them as one error.
func warned(t *testing.T, n int) error {
	t.Helper()
	var all []error
	h.Eventually(t, "the warnings have come", func() bool { all = append(all, h.TakeWarnings()...); return len(all) >= n })
	require.Len(t, all, n)
	return errors.Join(all...)
}

func TestListenerOwnsItsFile(t *testing.T) {
	e := h.New(t)
	path := socketPath(t)
	refused(t, h.Err(ipc.Dial(e.Ctx, path)), fs.ErrNotExist, path)
	l := listen(t, path)
	require.Equal(t, fs.ModeSocket|0o600, h.Must(os.Stat(path))(t).Mode())

	refused(t, h.Err(ipc.Listen(path, ipc.ListenOptions{})), syscall.EADDRINUSE, "another process is listening")
	require.ErrorContains(t, warned(t, 1), path) // it was probed
	serves(t, e, l, path)

	client := shutDown(t, h.Must(ipc.Dial(e.Ctx, path))(t))
	server := shutDown(t, h.Must(l.Accept(e.Ctx))(t))
	unaccepted := h.Own(ipc.Dial(e.Ctx, path))(t)
	closeAll(t, l, l)
	require.NoFileExists(t, path)
	refused(t, h.Err(l.Accept(e.Ctx)), core.ErrClosed)
	err := h.Err(unaccepted.Recv(e.Ctx, nil))
	require.True(t, errors.Is(err, ipc.ErrPeerClosed) || errors.Is(err, ipc.ErrPeerLost), err)
	require.NoError(t, server.SendMessage(e.Ctx, nil, ipc.Outgoing{Meta: []byte("still")}))
	require.Equal(t, "still", string(receive(t, e, client).Meta))

	// A listener does not remove the file of its successor.
	old := listen(t, path)
	require.NoError(t, os.Remove(path))
	next := listen(t, path)
	closeAll(t, old)
	serves(t, e, next, path)
}

func TestStaleSocketIsReplacedOnce(t *testing.T) {
	e := h.New(t)
	path := socketPath(t)
	stale := h.Must(net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path}))(t)
	stale.SetUnlinkOnClose(false)
	closeAll(t, stale)
	refused(t, h.Err(ipc.Dial(e.Ctx, path)), syscall.ECONNREFUSED)

	listeners := make([]*ipc.Listener, 8)
	h.Together(t, len(listeners), func(i int) (err error) {
		if listeners[i], err = ipc.Listen(path, ipc.ListenOptions{}); errors.Is(err, syscall.EADDRINUSE) {
			return nil
		}
		return err
	})
	listeners = slices.DeleteFunc(listeners, func(l *ipc.Listener) bool { return l == nil })
	require.Len(t, listeners, 1)
	serves(t, e, h.Own(listeners[0], nil)(t), path)
	require.ErrorContains(t, warned(t, 7), path)
}

func TestListenerPaths(t *testing.T) {
	e := h.New(t)
	path := socketPath(t)
	require.NoError(t, os.WriteFile(path, []byte("keep"), 0o600))
	require.NoError(t, os.Symlink(path, path+"-link"))
	for _, taken := range []string{path, path + "-link", filepath.Dir(path)} {
		refused(t, h.Err(ipc.Listen(taken, ipc.ListenOptions{})), fs.ErrExist, "not a socket")
	}
	require.Equal(t, "keep", string(h.Must(os.ReadFile(path))(t)))
	refused(t, h.Err(ipc.Listen(path+"-none/s", ipc.ListenOptions{})), fs.ErrNotExist)

	longest := path + strings.Repeat("x", 107-len(path))
	for _, bad := range []string{"", longest + "x", path + "\x00"} {
		refused(t, h.Err(ipc.Listen(bad, ipc.ListenOptions{})), core.ErrInvalid, "107 bytes")
		refused(t, h.Err(ipc.Dial(e.Ctx, bad)), core.ErrInvalid, "107 bytes")
	}
	for _, good := range []string{longest, "@" + path} {
		serves(t, e, listen(t, good), good)
	}

	t.Chdir(filepath.Dir(path))
	relative := listen(t, "relative")
	t.Chdir(t.TempDir())
	closeAll(t, relative)
	require.NoFileExists(t, filepath.Join(filepath.Dir(path), "relative"))
}

func TestAcceptAndDialEndWithTheirContext(t *testing.T) {
	e := h.New(t)
	path := socketPath(t)
	l := listen(t, path)
	h.Own(net.Listen("unix", path+"-mute"))(t)
	for _, wait := range []func(context.Context) (*ipc.Conn, error){
		l.Accept,
		func(ctx context.Context) (*ipc.Conn, error) { return ipc.Dial(ctx, path+"-mute") },
	} {
		ctx, cancel := context.WithTimeout(e.Ctx, 20*time.Millisecond)
		refused(t, h.Err(wait(ctx)), context.DeadlineExceeded)
		cancel()
	}
	serves(t, e, l, path)
	time.AfterFunc(10*time.Millisecond, func() { _ = l.Close() })
	refused(t, h.Err(l.Accept(e.Ctx)), core.ErrClosed)
}

func hello(version uint32) []byte {
	return frameBytes(wire.Frame{Type: wire.TypeHello, Body: binary.LittleEndian.AppendUint32([]byte("cugo"), version)})
}

func TestBadClientsHoldUpNoOther(t *testing.T) {
	e := h.New(t)
	path := socketPath(t)
	l := listen(t, path)
	connect := func(says []byte) net.Conn {
		socket := h.Own(net.Dial("unix", path))(t)
		h.Must(socket.Write(says))(t)
		require.NoError(t, socket.SetReadDeadline(time.Now().Add(h.Timeout)))
		return socket
	}
	start := time.Now()
	slow := connect(hello(1)[:5])
	var bad []net.Conn
	for range 20 {
		bad = append(bad, connect(nil))
	}
	bad = append(bad, connect(hello(1)[:11]), connect([]byte("GET / HTTP/1.1\r\n\r\n")), connect(hello(2)))
	serves(t, e, l, path)

	// The slow client came before the silent ones, so it would have been dropped before them.
	h.Must(slow.Write(hello(1)[5:]))(t)
	h.Own(l.Accept(e.Ctx))(t)
	for _, socket := range bad {
		if _, err := io.ReadAll(socket); err != nil {
			require.ErrorIs(t, err, syscall.ECONNRESET)
		}
	}
	require.GreaterOrEqual(t, time.Since(start), 3*time.Second)
	refused(t, warned(t, len(bad)), ipc.ErrProtocol, "said nothing for 3s", "does not speak cugo's protocol", "version 2")
}

func TestListenerOfAnotherVersionIsRefusedByName(t *testing.T) {
	e := h.New(t)
	path := socketPath(t)
	l := h.Own(net.Listen("unix", path))(t)
	heard := make(chan []byte)
	go func() {
		defer close(heard)
		if socket, err := l.Accept(); err == nil {
			defer socket.Close()
			_, _ = socket.Write(hello(7))
			said, _ := io.ReadAll(socket)
			heard <- said
		}
	}()
	refused(t, h.Err(ipc.Dial(e.Ctx, path)), ipc.ErrProtocol, "version 7", "version 1")
	require.Contains(t, string(<-heard), string(hello(1)[wire.HeaderSize:]))
}

func TestListenerOutlivesAShortageOfFiles(t *testing.T) {
	e := h.New(t)
	path := socketPath(t)
	l := listen(t, path)
	client := h.Must(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))(t)
	file := os.NewFile(uintptr(client), "client")
	serves(t, e, l, path)
	says, lift := leaveRoom(t, 0)
	require.NoError(t, unix.Connect(client, &unix.SockaddrUnix{Name: path}))
	err := warned(t, 1)
	time.Sleep(50 * time.Millisecond) // further tries do not warn again
	lift()
	refused(t, err, syscall.EMFILE, says)
	shutDown(t, h.Must(ipc.FileConn(file))(t))
	shutDown(t, h.Must(l.Accept(e.Ctx))(t))
}

func TestAllowUserDecides(t *testing.T) {
	e := h.New(t)
	path := socketPath(t)
	var admit atomic.Bool
	l := h.Own(ipc.Listen(path, ipc.ListenOptions{AllowUser: func(uid int) bool { return uid == os.Geteuid() && admit.Load() }}))(t)
	refused(t, h.Err(ipc.Dial(e.Ctx, path)), ipc.ErrRefused, "AllowUser")
	refused(t, warned(t, 1), ipc.ErrRefused, fmt.Sprint("user ", os.Geteuid()))
	admit.Store(true)
	serves(t, e, l, path)
}

const nobody = 65534

var stranger = h.NewRole("stranger", func(t *testing.T, parent *h.Parent) {
	var path string
	parent.Recv(&path)
	if err := syscall.Setuid(nobody); err != nil {
		parent.Send(err.Error())
		return
	}
	if _, err := os.Stat(path); err != nil {
		parent.Send(err.Error())
		return
	}
	parent.Send("")
	refused(t, h.Err(ipc.Dial(t.Context(), path)), fs.ErrPermission)
	refused(t, h.Err(ipc.Dial(t.Context(), "@"+path)), ipc.ErrRefused, fmt.Sprint("user ", nobody))
	c := shutDown(t, h.Must(ipc.Dial(t.Context(), path+"-open"))(t))
	require.NoError(t, c.SendMessage(t.Context(), nil, ipc.Outgoing{Meta: []byte("stranger")}))
})

func TestOnlyTheSameUserConnects(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skipf("needs root to start another user's process, and runs as user %d", os.Geteuid())
	}
	e := h.New(t)
	path := socketPath(t)
	require.NoError(t, os.Chmod(filepath.Dir(path), 0o755))
	listen(t, path)
	listen(t, "@"+path) // no file's mode guards this one
	open := h.Own(ipc.Listen(path+"-open", ipc.ListenOptions{AllowUser: func(uid int) bool { return uid == nobody }}))(t)
	child := stranger.Start(t)
	child.Send(path)
	var obstacle string
	if child.Recv(&obstacle); obstacle != "" {
		t.Skip("needs a second user that reaches the socket: ", obstacle)
	}
	require.Equal(t, "stranger", string(receive(t, e, shutDown(t, h.Must(open.Accept(e.Ctx))(t))).Meta))
	refused(t, warned(t, 1), ipc.ErrRefused, fmt.Sprint("user ", nobody))
}

var nobodysListener = h.NewRole("nobody's listener", func(t *testing.T, parent *h.Parent) {
	var path string
	parent.Recv(&path)
	require.Equal(t, nobody, os.Geteuid())
	l := listen(t, path)
	shutDown(t, h.Must(ipc.Dial(t.Context(), path))(t))
	shutDown(t, h.Must(l.Accept(t.Context()))(t))
	parent.Send("listening")
	refused(t, warned(t, 1), ipc.ErrRefused, "user -1")
})

var unmappedStranger = h.NewRole("unmapped stranger", func(t *testing.T, parent *h.Parent) {
	var path string
	parent.Recv(&path)
	require.NoError(t, syscall.Setuid(12345))
	refused(t, h.Err(ipc.Dial(t.Context(), path)), ipc.ErrRefused, "may not connect")
})

// In a user namespace, every user that is not mapped has the id of nobody.
func TestNobodyDoesNotAdmitUnmappedUsers(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skipf("needs root to start another user's process, and runs as user %d", os.Geteuid())
	}
	asNobody := func(cmd *exec.Cmd) {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: 0, Size: 1}}
	}
	probe := exec.Command("true")
	probe.SysProcAttr = new(syscall.SysProcAttr)
	if asNobody(probe); probe.Run() != nil {
		t.Skip("needs user namespaces")
	}
	path := "@" + socketPath(t)
	server, client := nobodysListener.Start(t, h.Command(asNobody)), unmappedStranger.Start(t)
	server.Send(path)
	server.Expect("listening")
	client.Send(path)
	client.Wait()
}
