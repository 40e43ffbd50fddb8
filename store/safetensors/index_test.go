package safetensors

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// An index is only read here, and none of the paths in it is opened.
func FuzzIndex(f *testing.F) {
	for _, seed := range []string{
		twoMaps, "\ufeff" + twoMaps, `{"weight_map":{"a":"x/../../y"}}`, `{"weight_map":{"a":"/x","b":null}}`, `{"weight_map":{"":"x/./y//"}}`,
		"{}", "\xff\xfe{\x00", "version https://git-lfs.github.com/spec/v1", "PK\x03\x04\x00\x00\x00\x00",
	} {
		f.Add([]byte(seed))
	}
	root := f.TempDir()
	path := filepath.Join(root, index)
	f.Fuzz(func(t *testing.T, text []byte) {
		require.NoError(t, os.WriteFile(path, text, 0o600))
		listed, err := readIndex(path)
		if err != nil {
			require.ErrorContains(t, err, index)
			require.Less(t, len(err.Error()), len(path)+4096)
			return
		}
		require.NotEmpty(t, listed)
		for _, shard := range listed {
			inside, err := filepath.Rel(root, shard)
			require.NoError(t, err)
			require.True(t, filepath.IsLocal(inside), shard)
		}
	})
}

// An index that is not too large is read, and found to hold only zeros.
func TestLargestIndex(t *testing.T) {
	path := filepath.Join(t.TempDir(), index)
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	for size, want := range map[int64]string{MaxHeader: "not an index", MaxHeader + 1: "100000001 bytes, above the limit"} {
		require.NoError(t, os.Truncate(path, size))
		_, err := Open(path)
		require.ErrorContains(t, err, want)
	}
}

func TestLargestHeaderThatIsWritten(t *testing.T) {
	text := strings.Repeat("x", MaxHeader-len(`{"__metadata__":{"":""}}`)+1)
	require.NoError(t, WriteHeader(io.Discard, &Header{Metadata: map[string]string{"": text[1:]}}))
	require.ErrorContains(t, WriteHeader(io.Discard, &Header{Metadata: map[string]string{"": text}}), "100 MB")
}
