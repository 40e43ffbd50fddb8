package wire

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The files in testdata are the format, which is kept for good: add to them, and never change one.

func counting(from byte, n int) (b []byte) {
	for i := range n {
		b = append(b, from+byte(i))
	}
	return b
}

var (
	device, poolID  = [16]byte(counting(0x10, 16)), [16]byte(counting(0x20, 16))
	handle, another = [64]byte(counting(0x40, 64)), [64]byte(counting(0xc0, 64))

	stored = map[string]Descriptor{
		"pool-buffer": {Kind: KindPoolBuffer, Pool: poolID, Handle: handle, Offset: 256, Size: 4096},
		"event":       {Kind: KindEvent, Device: device, Handle: handle},
		"fabric":      {Kind: KindFabric, Device: device, Offset: 512, Size: 5 << 20, Sizes: []int{2 << 20, 4 << 20}, Handles: [][64]byte{handle, another}},
		"legacy":      {Kind: KindLegacy, Device: device, Handle: handle, Offset: 1, Size: 1<<53 - 1},
	}

	// In each, the fds count up from 100.
	payloads = map[string]Payload{
		"hello":              Hello{100},
		"hello-no-pidfd":     Hello{-1},
		"page":               Page{100},
		"define-pool":        &Define{ID: 1, Descriptor: pool(false, -1)},
		"define-pinned-pool": &Define{ID: 1, Descriptor: pool(true, 3)},
		"define-pool-buffer": &Define{ID: 2, Pool: 1, Descriptor: stored["pool-buffer"]},
		"define-fd":          &Define{ID: 3, ReadOnly: true, Descriptor: byFD(100, 101)},
		"define-fabric":      &Define{ID: 4, Descriptor: stored["fabric"]},
		"define-legacy":      &Define{ID: 5, Descriptor: stored["legacy"]},
		"message-empty":      &Message{Lease: 1},
		"message": &Message{
			Lease: 7, Lane: 5, Value: 9, Buffers: []Buffer{{2, 64, 32, Tensor{2, 32, []int{2, 3}, []int{4, 1}}}, {}},
			Events: []Descriptor{stored["event"]}, Descriptors: []Descriptor{pool(false, -1), byFD(101, 102)}, Meta: []byte("meta"),
		},
		"message-ring":  &Message{Lease: 8, Buffers: []Buffer{{Region: 3, Size: 4096}}, Ring: &Ring{4, 1000, 1024, []int{100, 101, 102}}},
		"done":          Done{7, false},
		"done-refused":  Done{8, true},
		"recall":        Recall{2},
		"dropped":       Dropped{2},
		"goodbye":       Goodbye{},
		"fault-stopped": Fault{Stopped: true, Text: "fault"},
		"fault-refused": Fault{Refused: true, Text: "user"},
	}
)

func pool(host bool, node int) Descriptor {
	return Descriptor{Kind: KindPool, Device: device, Pool: poolID, Host: host, Node: node, FDs: []int{100}}
}

func byFD(fds ...int) Descriptor {
	return Descriptor{Kind: KindFD, Device: device, Offset: 512, Size: 5 << 20, Sizes: []int{2 << 20, 4 << 20}, FDs: fds}
}

func fakeFDs(n int) (fds []int) {
	for i := range n {
		fds = append(fds, 100+i)
	}
	return fds
}

func golden(t testing.TB, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	if filepath.Ext(name) != ".hex" {
		return text
	}
	var data []byte
	for line := range strings.Lines(string(text)) {
		digits, _, _ := strings.Cut(line, "#")
		data, err = hex.AppendDecode(data, []byte(strings.TrimSpace(digits)))
		require.NoError(t, err)
	}
	return data
}

// decoding returns a parser that is past HELLO, and a handler that collects what it decodes.
func decoding() (p *Parser, got *[]Payload, handle func(Frame) error) {
	got = new([]Payload)
	return &Parser{greeted: true}, got, func(f Frame) error {
		payload, err := Decode(f)
		*got = append(*got, payload)
		return err
	}
}

func TestGoldenFrames(t *testing.T) {
	types := map[Type]bool{}
	for name, payload := range payloads {
		t.Run(name, func(t *testing.T) {
			data, frame := golden(t, "frames/"+name+".hex"), payload.Frame()
			types[frame.Type], types[Type(data[4])] = true, true
			require.Equal(t, []Segment{{data, fakeFDs(len(frame.FDs))}}, Append(nil, frame))

			for cut := 1; cut <= len(data); cut++ {
				parser, got, handle := decoding()
				require.NoError(t, parser.Feed(data[:cut], frame.FDs, false, handle))
				require.Equal(t, cut < len(data), parser.Partial())
				require.NoError(t, parser.Feed(data[cut:], nil, false, handle))
				require.Equal(t, []Payload{payload}, *got)
			}
		})
	}
	files, err := os.ReadDir("testdata/frames")
	require.NoError(t, err)
	require.Len(t, files, len(payloads))
	require.Len(t, types, int(TypeFault))
}

func TestGoldenDescriptors(t *testing.T) {
	for name, want := range stored {
		t.Run(name, func(t *testing.T) {
			data, text := golden(t, "descriptors/"+name+".hex"), golden(t, "descriptors/"+name+".json")
			got, err := Unmarshal(data, want.Kind)
			require.NoError(t, err)
			require.Equal(t, want, got)
			got, err = FromJSON(text, want.Kind)
			require.NoError(t, err)
			require.Equal(t, want, got)

			written, err := want.Marshal()
			require.NoError(t, err)
			require.Equal(t, data, written)
			var compact bytes.Buffer
			require.NoError(t, json.Compact(&compact, text))
			written, err = want.JSON()
			require.NoError(t, err)
			require.Equal(t, compact.String(), string(written))
		})
	}
}
