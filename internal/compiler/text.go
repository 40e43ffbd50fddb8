package compiler

import (
	"debug/elf"
	"encoding/binary"
	"strings"
	"unicode/utf16"

	"github.com/cugo/cugo/internal/errs"
)

const fatbinMagic = "\x50\xed\x55\xba"

// CleanText is normalText for source that must not be empty.
func CleanText(what, text string) (string, error) {
	text, err := normalText(what, text)
	if text == "\n" {
		return "", errs.Invalid("the %s is empty", what)
	}
	// Without its byte-order mark, the driver would take it for one, and follow its sizes past the end.
	if strings.HasPrefix(text, elf.ELFMAG) || strings.HasPrefix(text, fatbinMagic) {
		return "", errs.Invalid("the %s is not text: it starts as a cubin or a fatbin does", what)
	}
	return text, err
}

// normalText undoes what editors and tools do to source: a byte-order mark, UTF-16,
// CRLF and trailing NULs.
func normalText(what, text string) (string, error) {
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if strings.HasPrefix(text, mark) {
			raw, units := []byte(text), make([]uint16, len(text)/2)
			for i := range units {
				units[i] = order.Uint16(raw[2*i:])
			}
			text = string(utf16.Decode(units))
		}
	}
	text = strings.TrimRight(strings.TrimPrefix(text, "\ufeff"), "\x00\x1a \t\r\n")
	if at := strings.IndexByte(text, 0); at >= 0 {
		return "", errs.Invalid("the %s is not text: it has a NUL at byte %d", what, at)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) + "\n", nil
}
