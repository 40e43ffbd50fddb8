package wire

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func storedKinds(f *testing.F, extension string) {
	for name, d := range stored {
		f.Add(golden(f, "descriptors/"+name+extension), uint8(d.Kind))
	}
}

func plainKind(kind uint8) bool {
	return slices.Contains([]Kind{KindPoolBuffer, KindEvent, KindFabric, KindLegacy}, Kind(kind))
}

// printable requires that an error has no raw control character from the input.
func printable(t *testing.T, err error) {
	t.Helper()
	require.False(t, strings.ContainsFunc(err.Error(), func(r rune) bool { return !strconv.IsPrint(r) }), "%q", err)
}

func FuzzUnmarshal(f *testing.F) {
	storedKinds(f, ".hex")
	f.Fuzz(func(t *testing.T, data []byte, kind uint8) {
		d, err := Unmarshal(data, Kind(kind))
		if err != nil {
			printable(t, err)
			return
		}
		again, err := d.Marshal()
		require.NoError(t, err)
		require.Equal(t, data, again)
	})
}

func FuzzFromJSON(f *testing.F) {
	storedKinds(f, ".json")
	f.Add([]byte(`{"version":1e0,"kind":"fabric","device":"00000000000000000000000000000000","offset":"0","size":0.0,"chunks":[]}`), uint8(KindFabric))
	f.Fuzz(func(t *testing.T, text []byte, kind uint8) {
		if !plainKind(kind) {
			return
		}
		d, err := FromJSON(text, Kind(kind))
		if err != nil {
			printable(t, err)
			return
		}
		text, err = d.JSON()
		require.NoError(t, err)
		again, err := FromJSON(text, d.Kind)
		require.NoError(t, err)
		require.Equal(t, d, again)

		data, err := d.Marshal()
		require.NoError(t, err)
		again, err = Unmarshal(data, d.Kind)
		require.NoError(t, err)
		require.Equal(t, d, again)
	})
}

// A frame has one encoding, so one that decodes is encoded as it came, with all its fds.
func FuzzDecode(f *testing.F) {
	for _, payload := range payloads {
		frame := payload.Frame()
		f.Add(uint16(frame.Type), frame.Body, uint8(len(frame.FDs)))
	}
	f.Fuzz(func(t *testing.T, kind uint16, body []byte, fds uint8) {
		frame := Frame{Type(kind), body, fakeFDs(int(fds))}
		payload, err := Decode(frame)
		if err != nil {
			printable(t, err)
			return
		}
		require.Equal(t, Append(nil, frame), Append(nil, payload.Frame()))
	})
}

// Each pair of bytes in reads is one read: its length less one, and its count of fds, plus 128 if
// some were lost. Whatever comes, each fd ends up with one frame, or is closed once.
func FuzzParser(f *testing.F) {
	greeting := golden(f, "frames/hello-no-pidfd.hex")
	for name, payload := range payloads {
		data, fds := slices.Concat(greeting, golden(f, "frames/"+name+".hex")), byte(len(payload.Frame().FDs))
		f.Add(data, []byte{15, 0, 255, fds})
		f.Add(data, []byte{2, 0, 13, fds, 3, 0})
		f.Add(data, []byte{20, 128})
	}
	f.Fuzz(func(t *testing.T, data, reads []byte) {
		var given, settled []int
		parser := Parser{Close: func(fds ...int) { settled = append(settled, fds...) }}
		handle := func(frame Frame) error {
			_, err := Decode(frame)
			if err == nil {
				settled = append(settled, frame.FDs...)
			}
			return err
		}
		for fed := 0; len(data) > 0; {
			n, count := len(data), byte(0)
			if len(reads) >= 2 {
				n, count, reads = min(n, int(reads[0])+1), reads[1], reads[2:]
			}
			var fds []int
			for range count % 128 {
				fds, given = append(fds, len(given)), append(given, len(given))
			}
			if err := parser.Feed(data[:n], fds, count >= 128, handle); err != nil {
				printable(t, err)
				break
			}
			data, fed = data[n:], fed+n
			require.LessOrEqual(t, cap(parser.data), 2*fed+64, "the parser holds more than has come")
		}
		parser.Reset()
		slices.Sort(settled)
		require.True(t, slices.Equal(given, slices.DeleteFunc(settled, func(fd int) bool { return fd < 0 })))
	})
}
