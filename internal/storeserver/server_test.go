//go:build linux

package storeserver

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/internal/sys"
)

const device = "GPU-10111213-1415-1617-1819-1a1b1c1d1e1f"

type message = storewire.Message

// rig talks to servers packet by packet. Any file serves as a chunk, since a server never looks at one.
type rig struct {
	testing.TB
	path   string
	fds    []int
	server *Server
}

func newRig(t testing.TB) *rig {
	folder, err := os.MkdirTemp("", "store")
	require.NoError(t, err)
	fd, err := sys.SealedFile("manifest", []byte("{}"))
	require.NoError(t, err)
	t.Cleanup(func() { sys.Close(fd); require.NoError(t, os.RemoveAll(folder)) })
	r := &rig{TB: t, path: filepath.Join(folder, "s"), fds: []int{fd, fd}}
	r.start(Options{})
	return r
}

func (r *rig) start(opts Options) {
	server, err := Listen(r.Context(), r.path, opts)
	require.NoError(r, err)
	r.server = server
	r.Cleanup(server.Close)
}

func (r *rig) restart() {
	r.server.Close()
	r.start(Options{})
}

func (r *rig) dial() *storewire.Conn {
	conn, err := storewire.Dial(r.path)
	require.NoError(r, err)
	r.Cleanup(conn.Close)
	return conn
}

func (r *rig) send(op storewire.Op, name string, id, version int) *storewire.Conn {
	m := message{Op: op, Name: name, Device: device, ID: fmt.Sprintf("%016d", id), Version: version}
	if op == storewire.Commit || op == storewire.Restore {
		m.Chunks, m.FDs = []int{1}, r.fds
	}
	conn := r.dial()
	require.NoError(r, conn.Send(r.Context(), m))
	return conn
}

func (r *rig) hear(conn *storewire.Conn, want storewire.Op) message {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), 4*patience)
	defer cancel()
	m, err := conn.Recv(ctx)
	require.NoError(r, err)
	sys.Close(m.FDs...)
	require.Equal(r, want, m.Op, "%+v", m)
	return m
}

func (r *rig) ask(op storewire.Op, name string, id, version int, want storewire.Op) message {
	r.Helper()
	conn := r.send(op, name, id, version)
	defer conn.Close()
	return r.hear(conn, want)
}

func TestWhatWasReplacedOrRemovedDoesNotReturn(t *testing.T) {
	r := newRig(t)
	reader := r.send(storewire.Commit, "a", 1, 0)
	r.hear(reader, storewire.Entry)
	r.ask(storewire.Commit, "a", 2, 0, storewire.Entry)
	r.ask(storewire.Commit, "b", 3, 0, storewire.Entry)
	r.ask(storewire.Remove, "b", 0, 0, storewire.OK)
	r.restart()
	r.hear(reader, storewire.Stale) // it was stopped all the while

	r.ask(storewire.Restore, "a", 1, 1, storewire.Stale)
	r.ask(storewire.Restore, "b", 3, 1, storewire.Stale)
	require.Equal(t, 1, r.ask(storewire.Commit, "a", 1, 0, storewire.Stale).Version, "a commit whose answer was lost")
	opening := r.send(storewire.Open, "a", 0, 0)
	r.ask(storewire.Restore, "a", 2, 2, storewire.Entry)
	require.Equal(t, 2, r.hear(opening, storewire.Entry).Version, "an open waits for the refill")
	require.Equal(t, 2, r.ask(storewire.Commit, "a", 2, 0, storewire.Entry).Version)
	require.Equal(t, 2, r.ask(storewire.Commit, "b", 4, 0, storewire.Entry).Version)

	r.restart()
	require.Contains(t, r.ask(storewire.Open, "a", 0, 0, storewire.Failure).Text, "version 2 was lost")
	r.ask(storewire.Remove, "a", 0, 0, storewire.OK)
	r.ask(storewire.Restore, "a", 2, 2, storewire.Stale)
}

func TestWithNoStateFileTheHighestVersionCounts(t *testing.T) {
	r := newRig(t)
	first := r.send(storewire.Restore, "a", 1, 4)
	r.hear(first, storewire.Entry)
	r.ask(storewire.Restore, "a", 2, 5, storewire.Entry)
	r.hear(first, storewire.Stale)
	r.ask(storewire.Restore, "a", 1, 4, storewire.Stale)
	r.ask(storewire.Commit, "a", 3, 0, storewire.Entry)
	r.ask(storewire.Restore, "a", 4, 9, storewire.Stale)
}

func TestACommitThatCannotBeRecordedChangesNothing(t *testing.T) {
	r := newRig(t)
	r.ask(storewire.Commit, "a", 1, 0, storewire.Entry)
	require.NoError(t, os.Remove(r.path+".state"))
	require.NoError(t, os.Mkdir(r.path+".state", 0o700))
	r.ask(storewire.Commit, "a", 2, 0, storewire.Failure)
	r.ask(storewire.Remove, "a", 0, 0, storewire.Failure)
	require.Equal(t, 1, r.ask(storewire.Open, "a", 0, 0, storewire.Entry).Version)
	r.server.Close()
	_, err := Listen(t.Context(), r.path, Options{})
	require.ErrorContains(t, err, "not a file of this user's")
}

func TestSilentClientsHoldUpNobody(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	silent, writer := r.dial(), r.send(storewire.Claim, "a", 0, 0)
	r.hear(writer, storewire.Granted)
	next := r.send(storewire.Claim, "a", 0, 0)
	for range 100 {
		r.send(storewire.List, "", 0, 0)
	}
	r.ask(storewire.Commit, "b", 1, 0, storewire.Entry)
	r.hear(next, storewire.Granted)
	for _, conn := range []*storewire.Conn{writer, silent} {
		_, err := conn.Recv(t.Context())
		require.ErrorIs(t, err, io.EOF)
	}
}

func TestAWriterThatPingsKeepsItsClaimOverARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.restart()
	waiter, writer := r.send(storewire.Claim, "a", 0, 0), r.dial()
	require.NoError(t, writer.TrySend(message{Op: storewire.Claim, Name: "a", Device: device, Resume: true}))
	r.hear(writer, storewire.Granted)
	for start := time.Now(); time.Since(start) < patience+time.Second; time.Sleep(patience / 10) {
		require.NoError(t, writer.TrySend(message{Op: storewire.Ping}))
	}
	r.ask(storewire.Commit, "a", 1, 0, storewire.Entry)
	r.hear(waiter, storewire.Entry)
}

func TestAReplacementThatFailsLeavesTheServerRunning(t *testing.T) {
	r := newRig(t)
	r.ask(storewire.Commit, "a", 1, 0, storewire.Entry)
	r.ask(storewire.Replace, "", 0, 0, storewire.Record)
	r.ask(storewire.Open, "a", 0, 0, storewire.Entry)
	old := r.server
	r.start(Options{Replace: true})
	<-old.Done()
	require.Equal(t, 1, r.ask(storewire.Open, "a", 0, 0, storewire.Entry).Version)
}

func TestASilentReplacementIsGivenUp(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ask(storewire.Commit, "a", 1, 0, storewire.Entry)
	silent := r.send(storewire.Replace, "", 0, 0)
	r.hear(silent, storewire.Record)
	r.hear(silent, storewire.OK)
	require.Contains(t, r.hear(silent, storewire.Failure).Text, "did not take over")
	require.Equal(t, 1, r.ask(storewire.Open, "a", 0, 0, storewire.Entry).Version)
}

func TestAClientThatStopsReadingAListIsDropped(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.server.update(func() {
		for i := range MaxEntries { // more than a socket holds
			r.server.table.adopt(message{Name: fmt.Sprintf("%0200d", i), Device: device, FDs: []int{}})
		}
	})
	readAll := func(conn *storewire.Conn) (entries int, err error) {
		for ; ; entries++ {
			if m, err := conn.Recv(t.Context()); err != nil || m.Op == storewire.OK {
				return entries, err
			}
		}
	}
	slow, stopped := r.send(storewire.List, "", 0, 0), r.send(storewire.List, "", 0, 0)
	time.Sleep(patience / 5)
	entries, err := readAll(slow)
	require.NoError(t, err)
	require.Equal(t, MaxEntries, entries)

	require.Eventually(t, func() bool { return storewire.Gone(stopped.TrySend(message{Op: storewire.Ping})) }, 4*patience, patience/10)
	entries, err = readAll(stopped)
	require.True(t, storewire.Gone(err), "a part of a list ends with %v", err)
	require.Less(t, entries, MaxEntries)
}

func TestLimits(t *testing.T) {
	r := newRig(t)
	r.ask(storewire.Commit, strings.Repeat("\x01", storewire.MaxName), 1, 0, storewire.Entry)
	r.ask(storewire.Commit, strings.Repeat("n", storewire.MaxName+1), 1, 0, storewire.Failure)
	r.server.update(func() {
		for i := range 2 * maxRecords {
			m := message{Name: fmt.Sprint(i), Device: device}
			if i < MaxEntries-2 {
				m.FDs = []int{}
			}
			r.server.table.adopt(m)
		}
	})
	r.ask(storewire.Commit, "last", 2, 0, storewire.Entry)
	require.Contains(t, r.ask(storewire.Commit, "too many", 3, 0, storewire.Failure).Text, "limit of 4096 entries")
	r.ask(storewire.Commit, "last", 4, 0, storewire.Entry)
	r.server.update(func() { require.Len(t, r.server.table.records, maxRecords) })

	unsealed, err := sys.Memfd("manifest", 2, true)
	require.NoError(t, err)
	defer sys.Close(unsealed)
	r.fds[0] = unsealed
	require.Contains(t, r.ask(storewire.Commit, "last", 5, 0, storewire.Failure).Text, "sealed")
}

func openFiles(t testing.TB) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}

// Whatever a client sends, the server goes on, and keeps no file but those of its entries.
func FuzzRequests(f *testing.F) {
	packets, err := os.ReadFile("../storewire/testdata/packets.jsonl")
	require.NoError(f, err)
	for line := range bytes.Lines(packets) {
		f.Add(line, uint8(0))
		f.Add(line, uint8(2))
	}
	f.Add(bytes.Repeat([]byte(" "), 2*storewire.MaxPacket), uint8(200))
	f.Fuzz(func(t *testing.T, packet []byte, files uint8) {
		r := newRig(t)
		before, conn := openFiles(t), r.dial()
		raw, err := conn.Socket.SyscallConn()
		require.NoError(t, err)
		fds := make([]int, min(files, sys.MaxRights))
		for i := range fds {
			fds[i] = r.fds[0]
		}
		require.NoError(t, raw.Control(func(fd uintptr) { _, _ = sys.Send(int(fd), packet, fds) }))
		require.NoError(t, conn.Socket.CloseWrite())
		for err == nil {
			var m message
			m, err = conn.Recv(t.Context())
			sys.Close(m.FDs...)
		}
		require.True(t, storewire.Gone(err), err)
		conn.Close()
		r.ask(storewire.Hello, "", 0, 0, storewire.OK)
		for _, entry := range r.server.Entries() {
			before += 1 + len(entry.Chunks)
		}
		require.Eventually(t, func() bool { return openFiles(t) <= before }, patience, time.Millisecond)
	})
}
