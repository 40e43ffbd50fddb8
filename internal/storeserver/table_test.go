//go:build linux

package storeserver

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/listener"
	"github.com/cugo/cugo/internal/storewire"
)

func loadTable(path string) (*table, error) {
	t := &table{path: path, records: map[key]*record{}}
	_, err := t.load()
	return t, err
}

func recordWith(fields string) []byte {
	return fmt.Appendf(nil, `{"protocol":1,"op":"record","name":"a","device":%q,%s}`+"\n", device, fields)
}

const someContent = `"id":"0123456789abcdef","chunks":[9],`

// damagedRecords are JSON, and have a key.
var damagedRecords = []string{
	`"version":-1`, `"version":9007199254740992`, `"version":9223372036854775807`, `"op":"hello"`,
	`"id":"short","chunks":[9]`, `"id":"0123456789abcdef"`, someContent + `"size":10`,
	someContent + `"earlier":[{"id":"short"}]`, someContent + `"earlier":[{"id":"0123456789abcdef","version":-1}]`,
	someContent + `"earlier":[` + strings.Repeat(`{"id":"0123456789abcdef"},`, storewire.MaxEarlier) + `{"id":"0123456789abcdef"}]`,
}

func TestADamagedRecordIsRefused(t *testing.T) {
	for _, fields := range damagedRecords {
		path := filepath.Join(t.TempDir(), "state")
		require.NoError(t, os.WriteFile(path, recordWith(fields), 0o600))
		_, err := loadTable(path)
		require.ErrorContains(t, err, "is damaged", fields)
	}
}

func TestADamagedRecordEndsAHandOver(t *testing.T) {
	r := newRig(t)
	r.server.Close()
	old, err := listener.Bind(storewire.Network, r.path, 0o600)
	require.NoError(t, err)
	defer old.Close()
	outcome := make(chan error)
	go func() {
		_, err := Listen(t.Context(), r.path, Options{Replace: true})
		outcome <- err
	}()
	socket, err := old.AcceptUnix()
	require.NoError(t, err)
	conn := &storewire.Conn{Socket: socket}
	defer conn.Close()
	r.hear(conn, storewire.Replace)
	require.NoError(t, conn.TrySend(message{Op: storewire.Record, Name: "a", Device: device, Version: -1}))
	require.ErrorContains(t, <-outcome, "out of range")
}

// A server that starts on a file saves it, and the next must find the same records there.
func FuzzStateFile(f *testing.F) {
	packets, err := os.ReadFile("../storewire/testdata/packets.jsonl")
	require.NoError(f, err)
	for line := range bytes.Lines(packets) {
		f.Add(append(recordWith(`"version":4`), line...))
	}
	for _, fields := range damagedRecords {
		f.Add(recordWith(fields))
	}
	f.Add(recordWith(`"text":"` + strings.Repeat("<", 2000) + `"`)) // six times as long when it is written
	path := filepath.Join(f.TempDir(), "state")
	f.Fuzz(func(t *testing.T, data []byte) {
		require.NoError(t, os.WriteFile(path, data, 0o600))
		first, err := loadTable(path)
		if err != nil {
			require.ErrorContains(t, err, "is damaged")
			return
		}
		require.NoError(t, first.save())
		second, err := loadTable(path)
		require.NoError(t, err)
		require.Len(t, second.records, len(first.records))
		for k, r := range first.records {
			require.False(t, r.live())
			require.True(t, r.Version >= 0 && int64(r.Version) < 1<<53)
			require.Equal(t, r.stored().Encode(), second.records[k].stored().Encode())
		}
	})
}

func TestEightPastVersionsAreKnown(t *testing.T) {
	r := newRig(t)
	for id := 1; id <= 10; id++ {
		r.ask(storewire.Commit, "a", id, 0, storewire.Entry)
	}
	r.restart()
	require.Equal(t, 2, r.ask(storewire.Commit, "a", 2, 0, storewire.Stale).Version)
	require.Equal(t, 11, r.ask(storewire.Commit, "a", 1, 0, storewire.Entry).Version)
}

func TestLastVersion(t *testing.T) {
	last := int64(1<<53 - 1)
	if int64(int(last)) != last {
		t.Skip("needs an int of 64 bits")
	}
	r := newRig(t)
	r.ask(storewire.Restore, "a", 1, int(last-1), storewire.Entry)
	require.EqualValues(t, last, r.ask(storewire.Commit, "a", 2, 0, storewire.Entry).Version)
	r.ask(storewire.Commit, "a", 3, 0, storewire.Failure)
	r.restart()
	require.EqualValues(t, last, r.ask(storewire.Commit, "a", 2, 0, storewire.Entry).Version, "a commit that is repeated")
}
