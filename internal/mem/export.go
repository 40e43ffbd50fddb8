package mem

import (
	"errors"
	"syscall"
	"unsafe"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/sys"
)

// ExportFD has the driver write a file descriptor through export, and makes it close-on-exec.
func ExportFD(d *gpu.Device, op string, export func(out unsafe.Pointer) error) (int, error) {
	var err error
	fd := sys.OpenCloseOnExec(func() int {
		out := int32(-1)
		if err = export(unsafe.Pointer(&out)); err != nil {
			return -1
		}
		return int(out)
	})
	switch {
	case err != nil:
		return -1, BlameFileLimit(d.Wrap(op, err))
	case fd < 0: // some drivers report success, and give a negated errno
		return -1, sys.Error(op, syscall.Errno(-fd))
	}
	return fd, nil
}

// BlameFileLimit adds the limit on open files to a driver's error, if the process has reached it.
func BlameFileLimit(err error) error {
	if sys.AtFileLimit() {
		return errs.As(syscall.EMFILE, errs.Hint(err, "the process has reached %s", sys.DescribeFileLimit()))
	}
	return err
}

// ImportFailed wraps the driver's refusal of a handle. It gives the likely cause, unless this
// process is itself short of something.
func ImportFailed(d *gpu.Device, op string, err error, likely string) error {
	err = BlameFileLimit(d.Wrap(op, err))
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, errs.ErrOutOfMemory) || errors.Is(err, errs.ErrContextLost) {
		return err
	}
	return errs.Hint(err, "%s", likely)
}

// ErrReexport is the error for exporting what was imported.
func ErrReexport() error {
	return errs.Invalid("an imported buffer cannot be exported again; pass on the descriptor that it came from, or copy it")
}
