package mem

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/internal/gpu"
)

// FDLimit describes the limit on open files, for an error.
func FDLimit() string {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // cannot fail for this resource
	return fmt.Sprintf("the limit of %d open files (RLIMIT_NOFILE, ulimit -n)", limit.Cur)
}

// SystemError names the operation that a system call failed in.
func SystemError(op string, err error) error {
	err = fmt.Errorf("cugo: %s: %w", op, err)
	if errors.Is(err, unix.EMFILE) {
		return gpu.Hint(err, "raise %s", FDLimit())
	}
	return err
}

// Dup returns a close-on-exec duplicate of fd.
func Dup(fd int) (int, error) {
	if fd < 0 || fd != int(int32(fd)) {
		return -1, gpu.Invalid("%d is not a file descriptor", fd)
	}
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if errors.Is(err, unix.EBADF) {
		return -1, gpu.Invalid("file descriptor %d is not open", fd)
	}
	if err != nil {
		return -1, SystemError("duplicate a file descriptor", err)
	}
	return dup, nil
}

// DupAll duplicates all of fds, or none.
func DupAll(fds []int) ([]int, error) {
	dups := make([]int, 0, len(fds))
	for _, fd := range fds {
		dup, err := Dup(fd)
		if err != nil {
			CloseAll(dups...)
			return nil, err
		}
		dups = append(dups, dup)
	}
	return dups, nil
}

// CloseAll closes each of fds that is not negative.
func CloseAll(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			_ = unix.Close(fd) // the fd is gone whatever it says
		}
	}
}

// exportFD has the driver write an fd through export, and makes it close-on-exec.
func exportFD(d *gpu.Device, op string, export func(out unsafe.Pointer) error) (int, error) {
	fd := int32(-1)
	syscall.ForkLock.RLock() // no child starts before the flag is set
	defer syscall.ForkLock.RUnlock()
	err := export(unsafe.Pointer(&fd))
	if err == nil && fd >= 0 {
		unix.CloseOnExec(int(fd))
		return int(fd), nil
	}
	if err == nil {
		// Some drivers report success and give a negated errno.
		return -1, SystemError(op, unix.Errno(-fd))
	}
	return -1, blameFDLimit(d.Wrap(op, err))
}

// blameFDLimit adds the limit on open files to a driver's error, if the process has reached it.
func blameFDLimit(err error) error {
	spare, failed := unix.Eventfd(0, unix.EFD_CLOEXEC)
	CloseAll(spare)
	if errors.Is(failed, unix.EMFILE) {
		return gpu.As(unix.EMFILE, gpu.Hint(err, "the process has reached %s", FDLimit()))
	}
	return err
}

// ImportFailed wraps the driver's refusal of a handle. It gives the likely cause, unless this
// process is itself short of something.
func ImportFailed(d *gpu.Device, op string, err error, likely string) error {
	err = blameFDLimit(d.Wrap(op, err))
	if errors.Is(err, unix.EMFILE) || errors.Is(err, gpu.ErrOutOfMemory) || errors.Is(err, gpu.ErrContextLost) {
		return err
	}
	return gpu.Hint(err, "%s", likely)
}
