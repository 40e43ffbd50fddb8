package share

import (
	"encoding/binary"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/internal/wire"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func frameBytes(f wire.Frame) []byte { return wire.Append(nil, f)[0].Data }

// rawPeer is the far end of a socket pair, which writes what a test tells it to.
type rawPeer struct {
	t      *testing.T
	socket *net.UnixConn
	conn   *ipc.Conn // the end under test
	frames chan wire.Payload
}

// newRaw returns a peer that has said nothing yet. It reads all that comes, and closes the fds.
func newRaw(t *testing.T) *rawPeer {
	t.Helper()
	ours, theirs := h.SocketPair(t, unix.SOCK_STREAM)
	p := &rawPeer{t, h.Unix(t, ours), h.Own(ipc.FileConn(theirs))(t), make(chan wire.Payload, 1024)}
	socket := h.Must(wire.NewSocket(p.socket, func(f wire.Frame) error {
		payload, err := wire.Decode(f)
		if err != nil {
			return err
		}
		for _, fd := range f.FDs {
			_ = unix.Close(fd)
		}
		select {
		case p.frames <- payload:
		default: // the test does not look at them
		}
		return nil
	}))(t)
	go func() {
		defer close(p.frames)
		_ = socket.Run()
	}()
	t.Cleanup(socket.Close)
	return p
}

// greeted is newRaw after HELLO.
func greeted(t *testing.T) *rawPeer {
	p := newRaw(t)
	p.send(wire.Hello{PidFD: -1})
	return p
}

// write ignores a failure, since the other end may have hung up already. The fds stay the caller's.
func (p *rawPeer) write(data []byte, fds ...int) {
	if len(fds) > 0 {
		n, _, _ := p.socket.WriteMsgUnix(data, unix.UnixRights(fds...), nil)
		data = data[max(n, 0):]
	}
	if len(data) > 0 {
		_, _ = p.socket.Write(data)
	}
}

func (p *rawPeer) frame(f wire.Frame) {
	for _, segment := range wire.Append(nil, f) {
		p.write(segment.Data, segment.FDs...)
	}
}

func (p *rawPeer) send(payloads ...wire.Payload) {
	for _, payload := range payloads {
		p.frame(payload.Frame())
	}
}

// hears returns the next frame of a type.
func hears[T wire.Payload](p *rawPeer) (found T) {
	p.t.Helper()
	for limit := time.After(h.Timeout); ; {
		select {
		case payload, open := <-p.frames:
			require.True(p.t, open, "the socket ended before a %T", found)
			if found, ok := payload.(T); ok {
				return found
			}
		case <-limit:
			p.t.Fatalf("no %T came", found)
		}
	}
}

// ended waits for the connection's end, and returns why it ended.
func (p *rawPeer) ended() error {
	p.t.Helper()
	select {
	case <-p.conn.Done():
	case <-time.After(h.Timeout):
		p.t.Fatal("the connection goes on")
	}
	return p.conn.Err()
}

// dropped requires that the peer is disconnected for a reason, and is told of it.
func (p *rawPeer) dropped(says string) {
	p.t.Helper()
	require.Contains(p.t, hears[wire.Fault](p).Text, says)
	refused(p.t, p.ended(), ipc.ErrProtocol, says)
	refused(p.t, p.conn.SendMessage(p.t.Context(), nil, ipc.Outgoing{}), ipc.ErrPeerLost)
}

func header(length int, kind wire.Type, fds int) []byte {
	le := binary.LittleEndian
	return le.AppendUint16(le.AppendUint16(le.AppendUint32(nil, uint32(length)), uint16(kind)), uint16(fds))
}
