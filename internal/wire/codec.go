// Package wire is the format of descriptors and of the frames between two
// connections, and the socket that carries them. docs/wire-format.md specifies it.
// Nothing here calls the driver, and all that it reads is untrusted.
package wire

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Version is the version of the format.
const Version = 1

// The format's limits.
const (
	MaxBody        = 4 << 20
	MaxMeta        = 1 << 20
	MaxItems       = 1024
	MaxDims        = 32
	MaxFDs         = 16384
	MaxSize        = min(1<<53, math.MaxInt)
	MaxLeases      = 1 << 16
	MaxLeaseBytes  = 64 << 20
	MaxDefinitions = 1 << 20
	MaxDefineBytes = 128 << 20
	MaxValue       = 1<<62 - 1
	MaxSlots       = 4096
	MaxFaultText   = 1024
	Lanes          = 512
)

var le = binary.LittleEndian

// reader takes fields off a body. After the first error it gives zeros.
type reader struct {
	data []byte
	fds  []int
	err  error
}

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

var zeros [64]byte

// take returns the next n bytes, for n up to 64.
func (r *reader) take(n int) []byte {
	if len(r.data) < n {
		r.fail("it is cut short")
	}
	if r.err != nil {
		return zeros[:n]
	}
	field := r.data[:n]
	r.data = r.data[n:]
	return field
}

func (r *reader) u8() uint8   { return r.take(1)[0] }
func (r *reader) u16() uint16 { return le.Uint16(r.take(2)) }
func (r *reader) u32() uint32 { return le.Uint32(r.take(4)) }
func (r *reader) u64() uint64 { return le.Uint64(r.take(8)) }

func (r *reader) atMost(what string, v, limit uint64) int {
	if v > limit {
		r.fail("%s is %d, above the limit of %d", what, v, limit)
		return 0
	}
	return int(v)
}

func (r *reader) size(what string) int { return r.atMost(what, r.u64(), MaxSize) }

func (r *reader) flag(what string) bool { return r.atMost(what, uint64(r.u8()), 1) == 1 }

// count checks a number of items against its limit, and against the bytes that are
// left, so that no allocation is larger than the input.
func (r *reader) count(what string, n, limit uint64, each int) int {
	count := r.atMost("the number of "+what, n, limit)
	if count*each > len(r.data) {
		r.fail("it is cut short")
	}
	if r.err != nil {
		return 0
	}
	return count
}

func (r *reader) takeFDs(n int) []int {
	if len(r.fds) < n {
		r.fail("it needs %d more file descriptors than came with it", n-len(r.fds))
	}
	if r.err != nil || n == 0 {
		return nil
	}
	fds := r.fds[:n:n]
	r.fds = r.fds[n:]
	return fds
}

func (r *reader) end() error {
	if len(r.data) > 0 {
		r.fail("it has %d bytes too many", len(r.data))
	}
	if len(r.fds) > 0 {
		r.fail("it came with %d file descriptors too many", len(r.fds))
	}
	return r.err
}

func appendFlag(b []byte, on bool) []byte {
	if on {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendSizes(b []byte, sizes ...int) []byte {
	for _, size := range sizes {
		b = le.AppendUint64(b, uint64(size))
	}
	return b
}
