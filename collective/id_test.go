package collective_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/collective"
	"github.com/cugo/cugo/core"
)

func idOfSize(size int) []byte {
	return fmt.Appendf(nil, `{"version":1,"kind":"collective","size":%d,"address":"127.0.0.1:1","token":"T"}`, size)
}

// No id is joined by, so no address in one is dialled.
func FuzzID(f *testing.F) {
	wrapped, err := collective.WrapID([]byte(strings.Repeat("\xa5", 128)), 2)
	require.NoError(f, err)
	text, err := wrapped.MarshalBinary()
	require.NoError(f, err)
	for _, seed := range [][]byte{text, idOfSize(3), idOfSize(0), append([]byte("\ufeff"), text...), make([]byte, 128), []byte(`{"size":1e99}`)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		id := wrapped
		if err := id.UnmarshalBinary(data); err != nil {
			require.ErrorIs(t, err, core.ErrInvalid)
			require.Equal(t, wrapped, id)
			return
		}
		require.True(t, id.Size() >= 1 && id.Size() <= collective.MaxRanks)
		text, err := id.MarshalBinary()
		require.NoError(t, err)
		var again collective.ID
		if err := again.UnmarshalBinary(text); len(text) <= 4096 { // escapes may have made it longer
			require.NoError(t, err)
			require.Equal(t, id, again)
		}
	})
}

func TestLimitsOfAnID(t *testing.T) {
	var id collective.ID
	for size, fits := range map[int]bool{0: false, 1: true, 1024: true, 1025: false} {
		_, err := collective.WrapID(make([]byte, 128), size)
		require.Equal(t, fits, err == nil, size)
		require.Equal(t, fits, id.UnmarshalJSON(idOfSize(size)) == nil, size)
	}
	for _, length := range []int{127, 129} {
		_, err := collective.WrapID(make([]byte, length), 1)
		require.ErrorContains(t, err, "128 bytes")
	}
	longest := fmt.Appendf(nil, "%-4096s", idOfSize(1))
	require.NoError(t, id.UnmarshalJSON(longest))
	require.ErrorContains(t, id.UnmarshalJSON(append(longest, ' ')), "above the limit of 4096")
}

// With no MASTER_ADDR nothing is joined, and the error names each variable that is wrong.
func TestLimitsOfTheVariables(t *testing.T) {
	t.Setenv("MASTER_ADDR", "")
	for past := range 2 {
		variables := map[string]int{"WORLD_SIZE": 1024, "RANK": 1023, "MASTER_PORT": 65535}
		for name, most := range variables {
			t.Setenv(name, fmt.Sprint(most+past))
		}
		_, err := collective.JoinEnv(t.Context(), nil)
		require.ErrorContains(t, err, "MASTER_ADDR is not set")
		for name := range variables {
			require.Equal(t, past == 1, strings.Contains(err.Error(), name+" is"), err)
		}
	}
}
