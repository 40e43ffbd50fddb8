// Package sys makes every Linux system call of the library, the simulator and the command.
//
// On other systems it has the same functions, and those that can fail return [ErrNotLinux]. So the
// packages above it compile everywhere with no build tags of their own.
package sys

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/cugo/cugo/internal/errs"
)

// ErrNotLinux is the error of a call on another system.
var ErrNotLinux = errs.As(errs.ErrUnsupported, errors.New("it needs Linux, and this is "+runtime.GOOS))

// Error names the operation that a system call failed in.
func Error(op string, err error) error {
	err = fmt.Errorf("cugo: %s: %w", op, err)
	if errors.Is(err, syscall.EMFILE) {
		return errs.Hint(err, "raise %s", DescribeFileLimit())
	}
	return err
}

// DescribeFileLimit names the limit on open files, for an error.
func DescribeFileLimit() string {
	soft, _ := FileLimit()
	return fmt.Sprintf("the limit of %d open files (RLIMIT_NOFILE, ulimit -n)", soft)
}

// Dup returns a close-on-exec duplicate of a file descriptor that a user gave.
func Dup(fd int) (int, error) {
	if fd < 0 || fd != int(int32(fd)) {
		return -1, errs.Invalid("%d is not a file descriptor", fd)
	}
	dup, err := dupCloseOnExec(fd)
	if errors.Is(err, syscall.EBADF) {
		return -1, errs.Invalid("file descriptor %d is not open", fd)
	}
	if err != nil {
		return -1, Error("duplicate a file descriptor", err)
	}
	return dup, nil
}

// DupAll duplicates all of fds, or none.
func DupAll(fds []int) ([]int, error) {
	dups := make([]int, 0, len(fds))
	for _, fd := range fds {
		dup, err := Dup(fd)
		if err != nil {
			Close(dups...)
			return nil, err
		}
		dups = append(dups, dup)
	}
	return dups, nil
}

// AtFileLimit reports whether the process can open no more files.
func AtFileLimit() bool {
	spare, err := Eventfd()
	Close(spare)
	return errors.Is(err, syscall.EMFILE)
}

// LockKind is a kind of lock on a range of a file.
type LockKind int

// The kinds of lock.
const (
	Unlocked LockKind = iota
	ReadLock
	WriteLock
)

// RangeLock is an open file description lock (F_OFD_SETLK).
type RangeLock struct {
	Kind       LockKind
	Start, Len int64
}

// MaxRights is the most file descriptors that one sendmsg carries (SCM_MAX_FD).
const MaxRights = 253

// MaxSocketPath is the longest path of a Unix socket.
const MaxSocketPath = 107
