package memory

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/cugo/cugo/core"
)

// fillWith is Fill for a pattern of any length that divides b's size.
func fillWith(s *core.Stream, b *Buffer, pattern []byte) error {
	unit := 4 // the widest that the driver writes
	for len(pattern)%unit != 0 || uint64(b.Ptr())%uint64(unit) != 0 {
		unit /= 2
	}
	if b.Size() == 0 || bytes.Equal(pattern[unit:], pattern[:len(pattern)-unit]) {
		return fillUnit(s, b, pattern[:unit])
	}
	for at := 0; at < len(pattern); at += unit {
		if err := inView(b, at, unit, func(part *Buffer) error { return fillUnit(s, part, pattern[at:][:unit]) }); err != nil {
			return err
		}
	}
	for done := len(pattern); done < b.Size(); done *= 2 {
		n := min(done, b.Size()-done)
		if err := inView(b, 0, n, func(src *Buffer) error {
			return inView(b, done, n, func(dst *Buffer) error { return Copy(s, dst, src) })
		}); err != nil {
			return err
		}
	}
	return nil
}

func fillUnit(s *core.Stream, b *Buffer, unit []byte) error {
	switch len(unit) {
	case 1:
		return Fill(s, b, unit[0])
	case 2:
		return Fill(s, b, binary.NativeEndian.Uint16(unit))
	}
	return Fill(s, b, binary.NativeEndian.Uint32(unit))
}

func inView(b *Buffer, offset, size int, use func(*Buffer) error) error {
	view, err := b.View(offset, size)
	if err != nil {
		return err
	}
	return errors.Join(use(view), view.Close())
}
