package mem

import (
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

// Some drivers report success, and give a negated errno in place of the fd.
func TestExportThatGivesANegativeFD(t *testing.T) {
	fd, err := ExportFD(nil, "export", func(out unsafe.Pointer) error {
		*(*int32)(out) = -int32(syscall.EMFILE)
		return nil
	})
	require.Equal(t, -1, fd)
	require.ErrorIs(t, err, syscall.EMFILE)
	require.ErrorContains(t, err, "RLIMIT_NOFILE")
}
