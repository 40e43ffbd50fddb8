package roster

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/errs"
)

// script is a connection whose other end says some bytes and hangs up. What it is told is kept.
type script struct {
	net.Conn
	said io.Reader
	told bytes.Buffer
}

func saying(data []byte) *script { return &script{said: bytes.NewReader(data)} }

func (s *script) Read(p []byte) (int, error)     { return s.said.Read(p) }
func (s *script) Write(p []byte) (int, error)    { return s.told.Write(p) }
func (*script) Close() error                     { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }
func (*script) RemoteAddr() net.Addr             { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// Whatever the lines that greet a hub, it seats each rank once, and only where the others could dial it.
func FuzzHello(f *testing.F) {
	const good = `{"cugo":1,"token":"T","size":4,"rank":1,"port":5}` + "\n"
	f.Add([]byte(good + good))
	for _, field := range []string{`"rank":-1`, `"rank":4`, `"rank":3`, `"size":5`, `"cugo":2`, `"token":""`, `"port":65536`, `"port":0`, `"port":-1`} {
		f.Add([]byte(strings.Replace(good, "}", ","+field+"}", 1)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// It has one seat more than ranks, so the meeting never ends.
		hub := &Hub{Meeting: Meeting{Token: "T", Size: 4}, external: []int{3}, present: make([]*link, 5), peers: make([]string, 5)}
		for lines, seated := newLink(saying(data)), map[int]bool{}; ; {
			var from hello
			if lines.receive(&from) != nil {
				return
			}
			conn := saying(nil)
			admitted := hub.add(newLink(conn), from)
			var told answer
			require.NoError(t, json.Unmarshal(conn.told.Bytes(), &told))
			require.Equal(t, admitted, told.Refused == "")
			if admitted {
				require.True(t, from.Token == "T" && from.Rank >= 0 && from.Rank < 3 && !seated[from.Rank], "%+v", from)
				require.True(t, from.Port >= 1 && from.Port <= 65535, "%+v", from)
				seated[from.Rank] = true
			}
		}
	})
}

// The visitor is the only rank of its group, so it dials no address that the hub lists.
func FuzzAnswers(f *testing.F) {
	for _, seed := range []string{
		`{"missing":"rank 1"}` + "\n" + `{"peers":[""],"token":"T","nccl":"aWQ="}`, `{"refused":"no"}`, `{"peers":[]}`, `{"peers":["",""]}`, "HTTP/1.1 400",
		`{"missing":"` + strings.Repeat("x", 5000) + `"}`,
	} {
		f.Add([]byte(seed + "\n"))
	}
	listener, err := listen(f.Context(), "127.0.0.1:0")
	require.NoError(f, err)
	defer listener.Close()
	f.Fuzz(func(t *testing.T, data []byte) {
		go func() {
			if conn, err := listener.Accept(); err == nil {
				defer conn.Close()
				_ = newLink(conn).receive(new(hello))
				_, _ = conn.Write(data) // the visitor may leave at any line
				_ = conn.(*net.TCPConn).CloseWrite()
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.(*net.TCPConn).SetLinger(0) // or thousands of ports stay taken
			}
		}()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		mesh, _, err := Meet(ctx, Meeting{listener.Addr().String(), "T", 1}, 0)
		require.NoError(t, ctx.Err(), "it hung")
		if err != nil {
			require.True(t, errors.Is(err, errs.ErrPeerLost) || errors.Is(err, errs.ErrRefused) || errors.Is(err, errs.ErrProtocol), err)
			require.Less(t, len(err.Error()), 4096)
			return
		}
		require.Equal(t, []*peer{nil}, mesh.peers)
	})
}

// Whatever a rank says, the ranks that reach the user are those of the group. No invitation is followed.
func FuzzMessages(f *testing.F) {
	for _, seed := range []string{
		`{"closed":7}` + "\n" + `{"finished":true}`, `{"stopped":{"rank":-1,"reason":"r"}}` + "\n" + `{"round":1}`,
		`{"stopped":{"rank":3}}`, `{"stopped":{"rank":-2}}`, `{"closed":-1}`,
	} {
		f.Add([]byte(seed + "\n"))
	}
	for _, members := range []string{"0,1", "0,2", "0,1,3", "1,0", "0,1,1", "-1,1", ""} {
		f.Add([]byte(`{"invitation":{"round":1,"port":5,"token":"T","members":[` + members + "]}}\n"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		const size = 3
		mesh := newMesh(1, size, "")
		mesh.peers[0] = &peer{link: newLink(saying(data))}
		losses := make(chan Loss, len(data)+1)
		mesh.Watch(func(loss Loss) { losses <- loss }, func(int, uint64) {})
		for loss := (Loss{}); !strings.HasPrefix(loss.Reason, "it exited"); {
			loss = <-losses
			require.True(t, loss.Rank >= -1 && loss.Rank < size, "%+v", loss)
		}
		require.NoError(t, mesh.await(t.Context(), func() bool { return mesh.peers[0].gone }))
		if invited := mesh.peers[0].invitation; invited.Round != 0 {
			require.Contains(t, [][]int{{1}, {0, 1}, {1, 2}, {0, 1, 2}}, invited.Members)
		}
	})
}

func storeReply(size uint64, value string) []byte {
	return append(binary.LittleEndian.AppendUint64([]byte{0}, size), value...)
}

func FuzzTorchStore(f *testing.F) {
	for _, seed := range [][]byte{storeReply(2, "id"), storeReply(3, "id"), storeReply(0, ""), storeReply(1<<63, ""), []byte("HTTP/1.1 400 Bad Request\r\n")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		value, err := exchange(saying(reply), "key", nil)
		require.LessOrEqual(t, cap(value), longestLine)
		if err == nil {
			require.True(t, bytes.HasPrefix(reply[1:], storeReply(uint64(len(value)), string(value))[1:]))
		}
	})
}

func TestLongestLine(t *testing.T) {
	line := strings.Repeat(" ", longestLine-3) + "{}\n"
	require.NoError(t, newLink(saying([]byte(line))).receive(new(message)))
	require.ErrorIs(t, newLink(saying([]byte(" "+line))).receive(new(message)), bufio.ErrTooLong)

	_, err := exchange(saying(storeReply(longestLine, line)), "key", nil)
	require.NoError(t, err)
	_, err = exchange(saying(storeReply(longestLine+1, line+" ")), "key", nil)
	require.ErrorContains(t, err, "a value of 262145 bytes")
}

func TestTheLargestGroupFitsALine(t *testing.T) {
	conn := saying(nil)
	sent := answer{Peers: slices.Repeat([]string{"[fe80:1111:2222:3333:4444:5555:6666:7777%fifteen-letters]:65535"}, MaxSize), NCCL: make([]byte, 128)}
	newLink(conn).send(sent)
	var got answer
	require.NoError(t, newLink(saying(conn.told.Bytes())).receive(&got))
	require.Equal(t, sent, got)
}

func TestEightMissingRanksAreNamed(t *testing.T) {
	for size, more := range map[int]string{8: "", 9: " and 1 more", MaxSize: " and 1016 more"} {
		require.Equal(t, fmt.Sprint("ranks [0 1 2 3 4 5 6 7]", more), (&Hub{present: make([]*link, size)}).missing())
	}
}
