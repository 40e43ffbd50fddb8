package conn

import (
	"errors"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// A million definitions take too long to send, so the test starts just below each limit.
func TestLimitsOfDefinitions(t *testing.T) {
	define := func(id uint64) wire.Frame {
		return (&wire.Define{ID: id, Descriptor: wire.Descriptor{Kind: wire.KindLegacy}}).Frame()
	}
	for says, nearlyFill := range map[string]func(*borrower){
		"1048576 definitions": func(in *borrower) { in.definitions = 1<<20 - 1 },
		"134217728 bytes":     func(in *borrower) { in.defineBytes = 128<<20 - len(define(1).Body) },
	} {
		fds, err := sys.Socketpair()
		require.NoError(t, err)
		file, peer := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
		socket, err := net.FileConn(file)
		require.NoError(t, errors.Join(err, file.Close()))
		c, err := New(socket.(*net.UnixConn))
		require.NoError(t, err)
		c.mu.Lock()
		nearlyFill(&c.in)
		c.mu.Unlock()
		require.NoError(t, c.handle(wire.Hello{PidFD: -1}.Frame()))
		require.NoError(t, c.handle(define(1)))
		require.ErrorContains(t, c.handle(define(2)), says)
		require.NoError(t, c.handle(wire.Recall{ID: 1}.Frame()))
		require.NoError(t, c.handle(define(2)), "a recall makes room")
		require.NoError(t, errors.Join(peer.Close(), c.Shutdown(t.Context())))
	}
}

func TestSenderWaitsAtTheLimitsOfDefinitions(t *testing.T) {
	c := &Conn{out: newLender()}
	p := &pendingMessage{defines: map[regionKey]*wire.Descriptor{{}: {}}, defineBytes: 100}
	c.out.defineBytes = mostDefineBytes - 100
	require.True(t, c.roomToDefine(p))
	c.out.defineBytes++
	require.False(t, c.roomToDefine(p))
	require.True(t, c.roomToDefine(new(pendingMessage)), "a region that is mapped already needs no room")

	c.out.defineBytes = 0
	for id := range uint64(mostRegions - 1) {
		c.out.regions[id] = nil
	}
	require.True(t, c.roomToDefine(p))
	c.out.regions[mostRegions] = nil
	require.False(t, c.roomToDefine(p))
}
