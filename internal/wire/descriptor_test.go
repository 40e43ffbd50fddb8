package wire

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDamagedBinaryDescriptors(t *testing.T) {
	for name, d := range stored {
		data := golden(t, "descriptors/"+name+".hex")
		refused := func(data []byte, says string) {
			t.Helper()
			_, err := Unmarshal(data, d.Kind)
			require.ErrorContains(t, err, says, name)
		}
		for n := len(descriptorMagic); n < len(data); n++ {
			refused(data[:n], "cut short")
		}
		refused(nil, "CUGO")
		refused(golden(t, "descriptors/"+name+".json"), "CUGO")
		refused(append(slices.Clone(data), 0), "1 bytes too many")
		refused(slices.Concat(data[:4], []byte{2}, data[5:]), "version 2, and this cugo reads version 1")
		for other := range stored {
			if other != name {
				refused(golden(t, "descriptors/"+other+".hex"), "its kind is "+other)
			}
		}
	}
}

// respelled reads numbers as JavaScript does, writes them with spell, and sorts the keys.
func respelled(t *testing.T, text []byte, spell func(float64) any) []byte {
	var object map[string]any
	require.NoError(t, json.Unmarshal(text, &object))
	var walk func(any) any
	walk = func(v any) any {
		switch v := v.(type) {
		case float64:
			return spell(v)
		case []any:
			for i := range v {
				v[i] = walk(v[i])
			}
		case map[string]any:
			for key := range v {
				v[key] = walk(v[key])
			}
		}
		return v
	}
	text, err := json.MarshalIndent(walk(object), " ", "\t")
	require.NoError(t, err)
	return text
}

func TestJSONSurvivesOtherWriters(t *testing.T) {
	for name, want := range stored {
		text := golden(t, "descriptors/"+name+".json")
		replaced := func(pairs ...string) []byte { return []byte(strings.NewReplacer(pairs...).Replace(string(text))) }
		for how, text := range map[string][]byte{
			"doubles":         respelled(t, text, func(f float64) any { return f }),
			"exponents":       respelled(t, text, func(f float64) any { return json.Number(strconv.FormatFloat(f, 'E', -1, 64)) }),
			"decimal points":  respelled(t, text, func(f float64) any { return json.Number(strconv.FormatFloat(f, 'f', 1, 64)) }),
			"strings":         respelled(t, text, func(f float64) any { return strconv.FormatFloat(f, 'f', 0, 64) }),
			"CRLF":            replaced("\n", "\r\n"),
			"byte-order mark": append([]byte("\ufeff"), text...),
			"escapes":         replaced("/", `\/`, "+", `\u002B`, "=", `\u003d`),
			"unknown keys":    replaced("{", `{"note": [1, {"size": -1}],`),
			"bare UUID":       replaced("GPU-", "", "1a1b1c1d1e1f", "1A1B1C1D1E1F"),
		} {
			got, err := FromJSON(text, want.Kind)
			require.NoError(t, err, "%s with %s", name, how)
			require.Equal(t, want, got, "%s with %s", name, how)
		}
	}
}

func TestDamagedJSON(t *testing.T) {
	type change struct{ kind, old, new, says string }
	changes := []change{
		{"event", `"version": 1`, `"version": 2`, "version 2, and this cugo reads version 1"},
		{"legacy", `"version": 1`, `"version": 2, "size": {}`, "version 2"},
		{"event", `"version": 1,`, ``, `no "version"`},
		{"event", `"event"`, `"legacy\n"`, `its kind is "legacy\n"`},
		{"event", `"device"`, `"other"`, `no "device"`},
		{"event", `GPU-10`, `GPU-\u001b`, `"GPU-\x1b`},
		{"event", `"handle"`, `"other"`, "0 bytes, not 64"},
		{"event", `"QEFC`, `"`, "61 bytes, not 64"},
		{"event", `"QEFC`, `"QEFCQEFC`, "67 bytes, not 64"},
		{"event", `"QEFC`, `"!EFC`, "base64"},
		{"event", `}`, ``, "end of JSON"},
		{"pool-buffer", `"2021`, `"21`, "32 hexadecimal digits"},
		{"pool-buffer", `4096`, `null`, `no "size"`},
		{"pool-buffer", `"offset"`, `"other"`, `no "offset"`},
		{"legacy", `"offset": 1`, `"offset": 2`, "outside"},
		{"fabric", `"chunks"`, `"other"`, `no "chunks"`},
		{"fabric", `"size": 2097152`, `"other": 1`, "chunk 1 of 2 has size 0"},
		{"fabric", `5242880`, `6291456`, "outside"},
	}
	for _, number := range []string{"-1", "0.5", "4096.0000000000000001", "9007199254740993", "1e16", "1e999", "1e-999999999", `"NaN"`, `"0x10"`, `""`, "true", "[]"} {
		changes = append(changes, change{"pool-buffer", "4096", number, "not a whole number"})
	}
	for _, c := range changes {
		text := string(golden(t, "descriptors/"+c.kind+".json"))
		require.Contains(t, text, c.old)
		_, err := FromJSON([]byte(strings.Replace(text, c.old, c.new, 1)), stored[c.kind].Kind)
		assert.ErrorContains(t, err, c.says, "%+v", c)
	}
}
