package wire

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cugo/cugo/internal/sys"
)

// maxBatch is the most fds that one sendmsg carries.
const maxBatch = sys.MaxRights

// Parser turns what a socket delivers into frames.
type Parser struct {
	// Close is called with fds that no frame takes.
	Close func(fds ...int)

	data    []byte
	batches []batch
	fds     []int // gathered for the next frame
	greeted bool
}

// batch is the fds of one sendmsg. It is short if the receiver had no room for them all.
type batch struct {
	fds   []int
	short bool
}

// Feed takes over fds, and calls handle for each frame that data completes. A frame's body
// is valid during the call. Its fds are handle's if that succeeds, and are -1 where they
// were lost to the limit on open files.
func (p *Parser) Feed(data []byte, fds []int, short bool, handle func(Frame) error) error {
	if len(fds) > 0 || short {
		p.batches = append(p.batches, batch{fds, short})
	}
	if len(p.data) > 0 { // it grows with what arrives, not with what a header claims
		p.data = append(p.data, data...)
		data = p.data
	}
	whole := len(data)
	for len(data) >= HeaderSize {
		length, kind, count := int(le.Uint32(data)), Type(le.Uint16(data[4:])), int(le.Uint16(data[6:]))
		if err := p.checkHeader(length, kind, count); err != nil {
			return err
		}
		if len(data) < HeaderSize+length {
			break
		}
		if kind == TypeFDs {
			if err := p.gather(count); err != nil {
				return err
			}
		} else {
			if err := handle(Frame{kind, data[HeaderSize : HeaderSize+length], p.fds}); err != nil {
				return err
			}
			p.fds, p.greeted = nil, true
		}
		data = data[HeaderSize+length:]
	}
	if len(data) != whole || len(p.data) == 0 {
		p.data = slices.Clone(data)
	}
	// Only an FDS header that has partly arrived may still have a batch waiting.
	if len(p.batches) > 1 || len(p.batches) == 1 && (len(data) == 0 || len(data) >= HeaderSize) {
		return errors.New("file descriptors came without an FDS frame")
	}
	return nil
}

func (p *Parser) checkHeader(length int, kind Type, count int) error {
	switch {
	case !p.greeted && (length > 1+MaxFaultText || kind != TypeHello && kind != TypeFDs && kind != TypeFault):
		return errNotCugo
	case length > MaxBody:
		return fmt.Errorf("a frame of %d bytes is above the limit of %d", length, MaxBody)
	case kind != TypeFDs && count != len(p.fds):
		return fmt.Errorf("a %v frame counts %d file descriptors, and %d came", kind, count, len(p.fds))
	case kind != TypeFDs:
		return nil
	case length != 0 || count == 0 || count > maxBatch:
		return fmt.Errorf("an FDS frame has %d bytes and %d file descriptors", length, count)
	case len(p.fds)+count > MaxFDs || !p.greeted && len(p.fds)+count > 1:
		return errors.New("too many file descriptors came for one frame")
	}
	return nil
}

func (p *Parser) gather(count int) error {
	if len(p.batches) == 0 {
		return fmt.Errorf("an FDS frame counts %d file descriptors, and none came", count)
	}
	b := p.batches[0]
	if len(b.fds) > count || len(b.fds) < count && !b.short {
		return fmt.Errorf("an FDS frame counts %d file descriptors, and %d came", count, len(b.fds))
	}
	p.batches = p.batches[1:]
	p.fds = append(append(p.fds, b.fds...), slices.Repeat([]int{-1}, count-len(b.fds))...)
	return nil
}

// Partial reports whether a frame has begun and not ended.
func (p *Parser) Partial() bool { return len(p.data)+len(p.fds) > 0 }

// Reset closes the fds that no frame took.
func (p *Parser) Reset() {
	for _, b := range p.batches {
		p.Close(b.fds...)
	}
	p.Close(p.fds...)
	p.data, p.batches, p.fds = nil, nil, nil
}

// Segment is what one sendmsg starts with.
type Segment struct {
	Data []byte
	FDs  []int
}

// Append adds a frame, and the FDS frames that it needs, to segments.
func Append(segments []Segment, f Frame) []Segment {
	for fds := range slices.Chunk(f.FDs, maxBatch) {
		segments = append(segments, Segment{appendHeader(nil, 0, TypeFDs, len(fds)), fds})
	}
	if len(segments) == 0 {
		segments = append(segments, Segment{Data: make([]byte, 0, HeaderSize+len(f.Body))})
	}
	last := &segments[len(segments)-1]
	last.Data = append(appendHeader(last.Data, len(f.Body), f.Type, len(f.FDs)), f.Body...)
	return segments
}

func appendHeader(b []byte, length int, kind Type, fds int) []byte {
	return le.AppendUint16(le.AppendUint16(le.AppendUint32(b, uint32(length)), uint16(kind)), uint16(fds))
}
