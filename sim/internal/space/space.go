// Package space hands out the simulated driver's virtual addresses. They are
// reserved from the operating system without access, so they collide with
// nothing and fault when the host touches them.
package space

import (
	"fmt"
	"slices"
	"sort"
	"unsafe"

	"github.com/cugo/cugo/internal/sys"
)

type span struct{ start, end uint64 }

// A Space is a reserved range of addresses. It is not safe for concurrent use.
type Space struct {
	span
	free []span // sorted, and never adjacent
}

// New reserves up to size bytes: less where the address space is small.
func New(size uint64) (*Space, error) {
	for {
		p, err := sys.Reserve(nil, uintptr(size))
		if err == nil {
			all := span{uint64(uintptr(p)), uint64(uintptr(p)) + size}
			return &Space{all, []span{all}}, nil
		}
		if size /= 2; size < 1<<30 {
			return nil, fmt.Errorf("reserving addresses for the simulated devices: %w", err)
		}
	}
}

// Contains reports whether an address belongs to the space, taken or not.
func (s *Space) Contains(addr uint64) bool { return s.start <= addr && addr < s.end }

// Take returns the lowest free range of the given size and alignment, a power of two.
func (s *Space) Take(size, align uint64) (uint64, bool) {
	for _, f := range s.free {
		if at := (f.start + align - 1) &^ (align - 1); at < f.end && size <= f.end-at {
			return at, s.TakeAt(at, size)
		}
	}
	return 0, false
}

// TakeAt takes exactly the given range, if it is free.
func (s *Space) TakeAt(at, size uint64) bool {
	i := sort.Search(len(s.free), func(i int) bool { return s.free[i].end > at })
	if i == len(s.free) || s.free[i].start > at || size > s.free[i].end-at {
		return false
	}
	rest := []span{{s.free[i].start, at}, {at + size, s.free[i].end}}
	rest = slices.DeleteFunc(rest, func(r span) bool { return r.start == r.end })
	s.free = slices.Replace(s.free, i, i+1, rest...)
	return true
}

// Give returns a range that was taken.
func (s *Space) Give(at, size uint64) {
	merged := span{at, at + size}
	from := sort.Search(len(s.free), func(i int) bool { return s.free[i].end >= at })
	to := from
	for ; to < len(s.free) && s.free[to].start <= at+size; to++ {
		merged = span{min(merged.start, s.free[to].start), max(merged.end, s.free[to].end)}
	}
	s.free = slices.Replace(s.free, from, to, merged)
}

// Expose makes the shared mapping data visible to the host at a taken address too.
func Expose(at uint64, data []byte) error { return sys.MapAgain(Pointer(at), data) }

// Hide undoes [Expose].
func Hide(at, size uint64) {
	// A failure leaves the old bytes readable, which loses a check and nothing else.
	_, _ = sys.Reserve(Pointer(at), uintptr(size))
}

// Join maps shared mappings side by side at a new address.
func Join(parts [][]byte) (joined []byte, release func(), err error) {
	var size uint64
	for _, part := range parts {
		size += uint64(len(part))
	}
	p, err := sys.Reserve(nil, uintptr(size))
	if err != nil {
		return nil, nil, err
	}
	release = func() { _ = sys.Unreserve(p, uintptr(size)) }
	at := uint64(uintptr(p))
	for _, part := range parts {
		if err := Expose(at, part); err != nil {
			release()
			return nil, nil, err
		}
		at += uint64(len(part))
	}
	return Bytes(at-size, size), release, nil
}

// Mapped reports whether every page of a host range belongs to some mapping.
func Mapped(addr, size uint64) bool { return sys.IsMapped(uintptr(addr), uintptr(size)) }

// Address returns a pointer as the C interface passes it.
func Address(p unsafe.Pointer) uint64 { return uint64(uintptr(p)) }

// Pointer turns an address that crossed the C interface as an integer back into a pointer.
func Pointer(addr uint64) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&addr)) }

// Bytes returns the host memory at an address.
func Bytes(addr, size uint64) []byte { return unsafe.Slice((*byte)(Pointer(addr)), size) }
