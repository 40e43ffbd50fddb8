package storewire

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/errs"
)

// A packet that is read can be passed on, as a reader passes an entry to the next server.
func FuzzPacket(f *testing.F) {
	for line := range bytes.Lines(golden(f, "packets.jsonl")) {
		f.Add(line)
	}
	f.Add([]byte(`{"protocol":2,"name":5}`))
	f.Add([]byte(`{"protocol":1,"chunks":[],"earlier":[null],"text":"\ud800<"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Decode(data)
		if err != nil {
			return
		}
		require.Nil(t, m.FDs)
		require.ErrorIs(t, m.CheckEntry(), errs.ErrInvalid, "it has no files")
		if text := m.Encode(); len(text) <= MaxPacket {
			again, err := Decode(text)
			require.NoError(t, err)
			require.Equal(t, text, again.Encode())
		}
	})
}

// requireTiesHold requires that each tied tensor has the very bytes of an earlier one, which is not tied.
func requireTiesHold(t *testing.T, m *Manifest) {
	for i, tensor := range m.Tensors {
		if tensor.TiedTo != "" {
			at, found := m.Find(tensor.TiedTo)
			require.True(t, found && at < i, "%+v", tensor)
			first := m.Tensors[at]
			require.Equal(t, []any{tensor.Offset, tensor.Size, ""}, []any{first.Offset, first.Size, first.TiedTo})
		}
	}
}

func manifestSeeds(f *testing.F) {
	good := string(golden(f, "manifest.json"))
	f.Add([]byte(good))
	for _, tie := range []string{"head", "empty", "scale", "absent"} {
		f.Add([]byte(strings.Replace(good, `"tied_to":"embed"`, `"tied_to":"`+tie+`"`, 1)))
	}
	f.Add([]byte(`{"tensors":[{"name":"","dtype":"U8","shape":[300],"tied_to":"a"},{"name":"a","dtype":"U8","shape":[300]}]}`))
}

func FuzzTies(f *testing.F) {
	manifestSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := ParseManifest(data, 2048); err == nil {
			requireTiesHold(t, m)
		}
	})
}

// Whatever list of tensors is packed, a reader takes it, and the bytes that it counts are in its room.
func FuzzPack(f *testing.F) {
	manifestSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		m := new(Manifest)
		if json.Unmarshal(data, m) != nil {
			return
		}
		room, err := m.Pack()
		if err != nil {
			return
		}
		require.LessOrEqual(t, m.Bytes(), room)
		requireTiesHold(t, m)
		text, err := json.Marshal(m)
		require.NoError(t, err)
		read, err := ParseManifest(text, room)
		require.NoError(t, err)
		require.Equal(t, m, read)
	})
}
