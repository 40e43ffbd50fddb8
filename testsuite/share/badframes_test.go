package share

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/wire"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

const pageSize, sealed = 4096, unix.F_SEAL_SHRINK

func legacyRegion(id uint64, size int) *wire.Define {
	return &wire.Define{ID: id, Descriptor: wire.Descriptor{Kind: wire.KindLegacy, Size: size}}
}

// patched is a frame with some bytes of its body replaced.
func patched(p wire.Payload, at int, with ...byte) wire.Frame {
	f := p.Frame()
	copy(f.Body[at:], with)
	return f
}

// allocated returns how many bytes of heap the process took during fn.
func allocated(fn func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// modest is above what a small exchange allocates, and far below what the bad frames claim.
const modest = h.MiB

type badInput struct {
	name, says string
	write      func(p *rawPeer)
}

func sends(payloads ...wire.Payload) func(*rawPeer) { return func(p *rawPeer) { p.send(payloads...) } }
func frames(f wire.Frame) func(*rawPeer)            { return func(p *rawPeer) { p.frame(f) } }
func writes(data []byte, fds ...int) func(*rawPeer) {
	return func(p *rawPeer) { p.write(data, fds...) }
}

func dropsAll(t *testing.T, e *h.Env, start func(*testing.T) *rawPeer, inputs []badInput) {
	e.Rebase()
	for _, input := range inputs {
		t.Run(input.name, func(t *testing.T) {
			p := start(t)
			require.Less(t, allocated(func() { input.write(p); p.dropped(input.says) }), modest)
		})
	}
	e.CheckBaseline()
}

func TestBadGreetings(t *testing.T) {
	e := h.New(t)
	file := memfd(t, pageSize, sealed)
	dropsAll(t, e, newRaw, []badInput{
		{"another protocol", "does not speak", writes([]byte("GET / HTTP/1.1\r\n\r\n"))},
		{"zeros", "does not speak", writes(make([]byte, 64))},
		{"wrong magic", "does not speak", frames(patched(wire.Hello{PidFD: -1}, 0, 'C'))},
		{"message first", "does not speak", sends(&wire.Message{Lease: 1})},
		{"huge", "does not speak", writes(header(wire.MaxBody, wire.TypeHello, 0))},
		{"version 0", "version 0, and this cugo speaks version 1", writes(hello(0))},
		{"later version, longer body", "version 2,", frames(wire.Frame{Type: wire.TypeHello, Body: []byte("cugo\x02\x00\x00\x00more")})},
		{"no version", "cut short", frames(wire.Frame{Type: wire.TypeHello, Body: []byte("cugo")})},
		{"no pidfd", "not a pidfd", sends(wire.Hello{PidFD: file})},
		{"two fds", "too many", writes(header(0, wire.TypeFDs, 2), file, file)},
	})
}

func TestBadFrames(t *testing.T) {
	e := h.New(t)
	page := memfd(t, pageSize, sealed)
	shrunk := memfd(t, pageSize, 0)
	require.NoError(t, unix.Ftruncate(shrunk, 8))
	h.Must(unix.FcntlInt(uintptr(shrunk), unix.F_ADD_SEALS, sealed))(t)
	readOnly := h.Own(os.Open(fmt.Sprint("/proc/self/fd/", page)))(t)
	null := h.Own(os.Open(os.DevNull))(t)
	socket, _ := h.SocketPair(t, unix.SOCK_STREAM)

	empty := &wire.Message{Lease: 1}
	pool := &wire.Define{ID: 1, Descriptor: wire.Descriptor{Kind: wire.KindPool, Node: -1, FDs: []int{page}}}
	chunks := func(fds []int, sizes ...int) *wire.Define {
		return &wire.Define{ID: 1, Descriptor: wire.Descriptor{Kind: wire.KindFD, Sizes: sizes, FDs: fds}}
	}
	lend := func(b wire.Buffer) *wire.Message { return &wire.Message{Lease: 1, Buffers: []wire.Buffer{b}} }
	shaped := func(tensor wire.Tensor) *wire.Message { return lend(wire.Buffer{Region: 1, Size: 16, Tensor: tensor}) }
	dropsAll(t, e, greeted, []badInput{
		{"second greeting", "HELLO must come first, and once", writes(hello(1))},
		{"type 0", "no frame of type 0", frames(wire.Frame{})},
		{"unknown type", "no frame of type 11", frames(wire.Frame{Type: 11, FDs: []int{page}})},
		{"largest length", "4294967295 bytes", writes(header(math.MaxUint32, wire.TypeMessage, 0))},
		{"short body", "cut short", frames(wire.Frame{Type: wire.TypeDone, Body: []byte{1}})},
		{"long body", "1 bytes too many", frames(wire.Frame{Type: wire.TypeGoodbye, Body: []byte{1}})},
		{"unknown flag", "flags", frames(patched(wire.Done{}, 8, 2))},

		{"fds with a plain frame", "without an FDS frame", writes(frameBytes(empty.Frame()), page)},
		{"FDS without fds", "none came", writes(header(0, wire.TypeFDs, 1))},
		{"FDS of none", "0 file descriptors", writes(header(0, wire.TypeFDs, 0), page)},
		{"FDS with a body", "has 4 bytes", writes(header(4, wire.TypeFDs, 1), page)},
		{"FDS of too many", "254 file descriptors", writes(header(0, wire.TypeFDs, 254), page)},
		{"FDS short of fds", "counts 3 file descriptors, and 2 came", writes(header(0, wire.TypeFDs, 3), page, page)},
		{"FDS with spare fds", "counts 1 file descriptors, and 2 came", writes(header(0, wire.TypeFDs, 1), page, page)},
		{"header counts absent fds", "counts 65535", writes(header(0, wire.TypePage, 65535))},
		{"header omits its fds", "counts 0 file descriptors, and 1 came", writes(append(header(0, wire.TypeFDs, 1), header(0, wire.TypePage, 0)...), page)},
		{"frame that takes no fds", "1 file descriptors too many", frames(wire.Frame{Type: wire.TypeGoodbye, FDs: []int{page}})},
		{"chunks short of fds", "1 more file descriptors", sends(chunks([]int{page}, 1, 1))},
		{"chunks with spare fds", "1 file descriptors too many", sends(chunks([]int{page, page}, 1))},

		{"page without an fd", "1 more file descriptors", frames(wire.Frame{Type: wire.TypePage})},
		{"unsealed page", "sealed against shrinking", sends(wire.Page{FD: memfd(t, pageSize, 0)})},
		{"page with other seals", "sealed against shrinking", sends(wire.Page{FD: memfd(t, pageSize, unix.F_SEAL_GROW)})},
		{"shrunk page", "too small", sends(wire.Page{FD: shrunk})},
		{"page sealed against writing", "not permitted", sends(wire.Page{FD: memfd(t, pageSize, sealed|unix.F_SEAL_WRITE)})},
		{"read-only page", "denied", sends(wire.Page{FD: int(readOnly.Fd())})},
		{"device as a page", "not a memfd", sends(wire.Page{FD: int(null.Fd())})},
		{"socket as a page", "not a memfd", sends(wire.Page{FD: int(socket.Fd())})},
		{"second page", "twice", sends(wire.Page{FD: page}, wire.Page{FD: page})},
		{"counter with no page", "no page", sends(&wire.Message{Lease: 1, Value: 1, Buffers: make([]wire.Buffer, 1)})},

		{"unknown lease", "lease 7, which it does not hold", sends(wire.Done{Lease: 7})},
		{"unknown recall", "recalled 7", sends(wire.Recall{ID: 7})},
		{"second recall", "recalled 1", sends(legacyRegion(1, 8), wire.Recall{ID: 1}, wire.Recall{ID: 1})},
		{"unknown drop", "region 7", sends(wire.Dropped{ID: 7})},
		{"lease 0", "lease 0", sends(&wire.Message{})},
		{"lease twice", "lease 1 came after lease 1", sends(empty, empty)},
		{"definition 0", "definition 0", sends(legacyRegion(0, 8))},
		{"definition twice", "definition 1 came after", sends(pool, pool)},
		{"event as a region", "neither", sends(&wire.Define{ID: 1, Descriptor: wire.Descriptor{Kind: wire.KindEvent}})},
		{"unknown kind", "kind 7", sends(&wire.Define{ID: 1, Descriptor: wire.Descriptor{Kind: 7}})},
		{"buffer of no pool", "in pool 9", sends(&wire.Define{ID: 1, Pool: 9, Descriptor: wire.Descriptor{Kind: wire.KindPoolBuffer}})},
		{"region as a pool", "in pool 1", sends(legacyRegion(1, 8), &wire.Define{ID: 2, Pool: 1, Descriptor: wire.Descriptor{Kind: wire.KindPoolBuffer}})},
		{"pool as a region", "region 1", sends(pool, lend(wire.Buffer{Region: 1}))},
		{"recalled region", "region 1", sends(legacyRegion(1, 8), wire.Recall{ID: 1}, lend(wire.Buffer{Region: 1}))},
		{"past its region", "8 bytes at offset 1", sends(legacyRegion(1, 8), lend(wire.Buffer{Region: 1, Offset: 1, Size: 8}))},
		{"bytes of no region", "region of 0", sends(lend(wire.Buffer{Size: 1}))},

		{"huge size", "above the limit", sends(lend(wire.Buffer{Size: -1}))},
		{"huge count of chunks", "4294967295", frames(patched(chunks(nil), 17+33, 0xff, 0xff, 0xff, 0xff))},
		{"chunks that are not there", "cut short", frames(patched(chunks(nil), 17+33, 0, 0x40))},
		{"chunks that overflow", "together at most", sends(chunks([]int{page, page}, 1<<53, 1<<53))},
		{"buffers that are not there", "cut short", frames(patched(empty, 18, 0, 4))},
		{"tensor past its buffer", "does not fit", sends(shaped(wire.Tensor{Bits: 32, Shape: []int{5}, Strides: []int{1}}))},
		{"tensor that overflows", "does not fit", sends(shaped(wire.Tensor{Bits: 8, Shape: []int{1<<32 + 1}, Strides: []int{1 << 32}}))},
		{"tensor of no type", "element type", sends(shaped(wire.Tensor{Shape: []int{1}, Strides: []int{1}}))},
		{"event of another kind", "kind legacy", sends(&wire.Message{Lease: 1, Events: []wire.Descriptor{{Kind: wire.KindLegacy}}})},
	})
}

func TestLeaseIsReturnedOnce(t *testing.T) {
	e := begin(t)
	pool := e.Pool(shareable)
	for says, answer := range map[string][]wire.Payload{
		"does not hold":    {wire.Done{Lease: 1}, wire.Done{Lease: 1}},
		"was not recalled": {wire.Dropped{ID: 2}},
		"after GOODBYE":    {wire.Goodbye{}, &wire.Message{Lease: 1}},
	} {
		p := greeted(t)
		require.NoError(t, p.conn.Send(e.Ctx, e.S, filled(e, pool, h.KiB, 1), nil))
		hears[*wire.Message](p)
		p.send(answer...)
		require.Contains(t, hears[wire.Fault](p).Text, says)
	}
}

func TestTruncatedFrames(t *testing.T) {
	e := h.New(t)
	file := memfd(t, pageSize, sealed)
	m := &wire.Message{Lease: 1, Meta: []byte("meta"), Descriptors: []wire.Descriptor{{Kind: wire.KindFD, Sizes: []int{1}, FDs: []int{file}}}}
	whole := wire.Append(nil, m.Frame())[0].Data
	e.Rebase()
	for n := 1; n < len(whole); n++ {
		p := greeted(t)
		p.write(whole[:n], file)
		require.NoError(t, p.socket.CloseWrite())
		refused(t, h.Err(p.conn.Recv(e.Ctx, nil)), ipc.ErrPeerLost, "in the middle of a frame")
		closeAll(t, p.socket)
	}
	e.CheckBaseline()

	p := greeted(t)
	require.Less(t, allocated(func() {
		p.write(append(header(wire.MaxBody, wire.TypeMessage, 0), "only this"...))
		require.NoError(t, p.socket.CloseWrite())
		refused(t, p.ended(), ipc.ErrPeerLost)
	}), modest)

	p = greeted(t)
	p.write(whole[:1], file)
	for i := 1; i < len(whole); i++ {
		p.write(whole[i : i+1])
	}
	require.Equal(t, "meta", string(receive(t, e, p.conn).Meta))
}

func TestMessageThatCannotBeImportedIsRefused(t *testing.T) {
	e := begin(t)
	file, device, unit := memfd(t, pageSize, 0), [16]byte(e.Dev.UUID()), virtual(t, e, memory.VirtualOptions{}).Granularity()
	pool := e.Pool(shareable)
	real, name := h.Own(ipc.ExportPool(pool))(t), h.Must(ipc.ExportBuffer(filled(e, pool, 4096, 1)))(t)
	inPool := func(fd int, handle [64]byte, size int) []wire.Descriptor {
		return []wire.Descriptor{{Kind: wire.KindPool, Device: device, Node: -1, FDs: []int{fd}}, {Kind: wire.KindPoolBuffer, Handle: handle, Size: size}}
	}
	for says, definitions := range map[string][]wire.Descriptor{
		"must be that of a pool":         inPool(file, name.Data, 8),
		"damaged, or belongs":            inPool(real.FD(), garbage(), 8),
		"an allocation that has 4096":    inPool(real.FD(), name.Data, 1<<32),
		"9007199254740992 bytes":         inPool(real.FD(), name.Data, 1<<53),
		"must be that of virtual memory": {{Kind: wire.KindFD, Device: device, Sizes: []int{unit}, Size: 8, FDs: []int{file}}},
		"not a multiple":                 {{Kind: wire.KindFD, Device: device, Sizes: []int{9}, Size: 8, FDs: []int{file}}},
		"made up":                        {{Kind: wire.KindFabric, Device: device, Sizes: []int{unit}, Size: 8, Handles: [][64]byte{garbage()}}},
		"legacy handle":                  {{Kind: wire.KindLegacy, Device: device, Handle: garbage(), Size: 8}},
		core.UUID{9}.String():            {{Kind: wire.KindLegacy, Device: [16]byte{9}, Size: 8}},
	} {
		p := greeted(t)
		for i, d := range definitions {
			p.send(&wire.Define{ID: uint64(i + 1), Pool: uint64(i), Descriptor: d})
		}
		p.send(&wire.Message{
			Lease: 1, Buffers: []wire.Buffer{{Region: uint64(len(definitions)), Size: 8}},
			Descriptors: []wire.Descriptor{{Kind: wire.KindFD, Sizes: []int{1}, FDs: []int{file}}},
		}, &wire.Message{Lease: 2, Meta: []byte("next")})
		require.ErrorContains(t, h.Err(p.conn.Recv(e.Ctx, e.S)), says)
		require.Equal(t, wire.Done{Lease: 1, Refused: true}, hears[wire.Done](p))
		require.Equal(t, "next", string(receive(t, e, p.conn).Meta))
	}
}

func TestPeersTextStaysQuoted(t *testing.T) {
	h.New(t)
	const text = "\x1b[2J\nFAIL %s%n \"quoted\" \xff\u202e"
	for kind, fault := range map[error]wire.Fault{ipc.ErrPeerLost: {Text: text}, ipc.ErrRefused: {Refused: true, Text: text}} {
		p := greeted(t)
		p.send(fault)
		refused(t, p.ended(), kind, strconv.Quote(text))
		require.NotContains(t, p.ended().Error(), "\n")
	}
}

func TestSocketOfTheWrongKind(t *testing.T) {
	h.New(t)
	for _, kind := range []int{unix.SOCK_DGRAM, unix.SOCK_SEQPACKET} {
		file, _ := h.SocketPair(t, kind)
		refused(t, h.Err(ipc.FileConn(file)), core.ErrInvalid, "not a stream socket")
	}
	refused(t, h.Err(ipc.FileConn(h.Must(os.Open(os.DevNull))(t))), syscall.ENOTSOCK)
}
