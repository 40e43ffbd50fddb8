package core_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
)

func TestUUIDText(t *testing.T) {
	const text = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
	want := core.UUID{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	encoded, err := json.Marshal(want)
	require.NoError(t, err)
	assert.Equal(t, `"`+text+`"`, string(encoded))
	for _, form := range []string{text, strings.ToUpper(text), text[4:], " " + text + "\r\n", "MIG" + text[3:], strings.ReplaceAll(text[4:], "-", "")} {
		var got core.UUID
		require.NoError(t, got.UnmarshalText([]byte(form)))
		assert.Equal(t, want, got, form)
	}
	for _, bad := range []string{"", "0", text[:len(text)-2], text + "00", text[:len(text)-1] + "g"} {
		got := want
		assert.ErrorIs(t, got.UnmarshalText([]byte(bad)), core.ErrInvalid, bad)
		assert.Equal(t, want, got)
	}
}
