package harness

import (
	"encoding/json"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Peer is the line between a test and its child. Its methods fail the test after [Timeout].
type Peer struct {
	t    testing.TB
	conn *net.UnixConn
	in   *json.Decoder
}

func newPeer(t testing.TB, file *os.File) *Peer {
	conn := Unix(t, file)
	return &Peer{t, conn, json.NewDecoder(conn)}
}

// Send writes v as a line of JSON.
func (p *Peer) Send(v any) {
	p.t.Helper()
	require.NoError(p.t, p.conn.SetWriteDeadline(time.Now().Add(Timeout)))
	require.NoError(p.t, json.NewEncoder(p.conn).Encode(v), "writing to the other process")
}

// Recv reads what the other process sent into the value that v points to.
func (p *Peer) Recv(v any) {
	p.t.Helper()
	require.NoError(p.t, p.conn.SetReadDeadline(time.Now().Add(Timeout)))
	require.NoError(p.t, p.in.Decode(v), "reading from the other process")
}

// Expect requires that the other process sends this string next.
func (p *Peer) Expect(want string) {
	p.t.Helper()
	var got string
	p.Recv(&got)
	require.Equal(p.t, want, got)
}

// SocketPair returns the ends of a Unix socket of a type such as unix.SOCK_STREAM. They are
// closed when the test ends, if nothing has closed them before.
func SocketPair(t testing.TB, kind int) (a, b *os.File) {
	t.Helper()
	fds := Must(unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0))(t)
	a, b = os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a, b
}

// Unix closes a socket's file and returns it as a connection, which the test's end closes too.
func Unix(t testing.TB, file *os.File) *net.UnixConn {
	t.Helper()
	conn := Must(net.FileConn(file))(t)
	require.NoError(t, file.Close())
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.UnixConn)
}
