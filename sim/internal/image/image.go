// Package image reads the interface of a module in any form that the driver
// loads: PTX text, a cubin, or a fatbin.
package image

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"unsafe"

	"github.com/cugo/cugo/internal/loader"
	"github.com/cugo/cugo/sim/internal/ptx"
)

// The reasons, other than a [ptx.Error], for which an image is refused.
var (
	ErrInvalid      = errors.New("the image is not PTX, a cubin or a fatbin")
	ErrArchitecture = errors.New("the image has no code for this device")
	ErrCompressed   = errors.New("the simulator does not read compressed fatbins; build with --no-compress, or load PTX or a cubin")
)

var le = binary.LittleEndian

// maxImage bounds the size that a damaged header can claim.
const maxImage = 1 << 31

// Read reads the image at p, for a device of the given architecture. Like the
// driver, it learns the image's size from the image.
func Read(p unsafe.Pointer, architecture int) (*ptx.Module, error) {
	text := loader.GoString(uintptr(p))
	switch {
	case strings.HasPrefix(text, "\x7fELF"):
		size := cubinSize(unsafe.Slice((*byte)(p), elfHeader))
		if size > maxImage {
			return nil, ErrInvalid
		}
		return readCubin(unsafe.Slice((*byte)(p), size), architecture)
	case strings.HasPrefix(text, "\x50\xed\x55\xba"):
		header := unsafe.Slice((*byte)(p), 16)
		start, size := uint64(le.Uint16(header[6:])), le.Uint64(header[8:])
		if size > maxImage {
			return nil, ErrInvalid
		}
		return readFatbin(unsafe.Slice((*byte)(p), start+size)[start:], architecture)
	case looksLikePTX(text):
		return ptx.Parse(text)
	}
	return nil, ErrInvalid
}

// looksLikePTX reports whether text begins with its version or a comment.
func looksLikePTX(text string) bool {
	text = strings.TrimLeft(text, " \t\r\n")
	return strings.HasPrefix(text, ".version") || strings.HasPrefix(text, "//") || strings.HasPrefix(text, "/*")
}

const (
	entryHeader     = 64
	entryPTX        = 1
	entryCubin      = 2
	entryCompressed = 0x2000 | 0x8000
)

// readFatbin reads the first entry that suits the device.
func readFatbin(entries []byte, architecture int) (*ptx.Module, error) {
	err := ErrArchitecture
	for len(entries) > 0 {
		if len(entries) < entryHeader {
			return nil, ErrInvalid
		}
		kind, start, size := le.Uint16(entries), uint64(le.Uint32(entries[4:])), le.Uint64(entries[8:])
		target, flags := int(le.Uint32(entries[28:])), le.Uint64(entries[40:])
		if start < entryHeader || size > maxImage || start+size > uint64(len(entries)) {
			return nil, ErrInvalid
		}
		body := entries[start : start+size]
		entries = entries[start+size:]
		switch suits := kind == entryPTX && target <= architecture || kind == entryCubin && runsOn(target, architecture); {
		case !suits:
		case flags&entryCompressed != 0:
			err = ErrCompressed
		case kind == entryCubin:
			return readCubin(body, architecture)
		default:
			text, _, _ := bytes.Cut(body, []byte{0})
			return ptx.Parse(string(text))
		}
	}
	return nil, err
}

func runsOn(target, architecture int) bool {
	return target/10 == architecture/10 && target <= architecture
}
