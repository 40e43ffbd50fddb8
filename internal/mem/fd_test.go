package mem

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Some drivers report success, and give a negated errno in place of the fd.
func TestExportThatGivesANegativeFD(t *testing.T) {
	fd, err := exportFD(nil, "export", func(out unsafe.Pointer) error {
		*(*int32)(out) = -int32(unix.EMFILE)
		return nil
	})
	require.Equal(t, -1, fd)
	require.ErrorIs(t, err, unix.EMFILE)
	require.ErrorContains(t, err, "RLIMIT_NOFILE")
}
