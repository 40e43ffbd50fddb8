package main

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// units are as in GNU coreutils, whatever their case: only kB, MB, GB and TB are powers of 1,000.
var units = map[string]int64{
	"": 1, "b": 1, "byte": 1, "bytes": 1,
	"k": 1 << 10, "ki": 1 << 10, "kib": 1 << 10, "kb": 1e3,
	"m": 1 << 20, "mi": 1 << 20, "mib": 1 << 20, "mb": 1e6,
	"g": 1 << 30, "gi": 1 << 30, "gib": 1 << 30, "gb": 1e9,
	"t": 1 << 40, "ti": 1 << 40, "tib": 1 << 40, "tb": 1e12,
}

var sizePattern = regexp.MustCompile(`^\+?(\d+\.?\d*|\.\d+)[\s\p{Zs}]*(\pL*)$`)

// parseSize reads a number of bytes. A fraction of a larger unit is rounded up to a byte.
func parseSize(text string) (int, error) {
	text = strings.TrimSpace(text)
	match := sizePattern.FindStringSubmatch(text)
	switch {
	case strings.HasPrefix(text, "-"):
		return 0, errors.New("a size cannot be negative")
	case strings.Contains(text, ","):
		return 0, errors.New("a comma is ambiguous; write 1500 or 1.5")
	case match == nil:
		return 0, errors.New("write a number and a unit, such as 64MiB, 64m or 1.5GB")
	}
	unit, ok := units[strings.ToLower(match[2])]
	if !ok {
		return 0, fmt.Errorf("unknown unit %q; use B, KiB, MiB, GiB, TiB, kB, MB, GB or TB", match[2])
	}
	size, ok := new(big.Rat).SetString(match[1])
	if !ok {
		return 0, errors.New("the number has too many digits")
	}
	if unit == 1 && !size.IsInt() {
		return 0, errors.New("that is not a whole number of bytes; add a unit, such as MiB")
	}
	size.Mul(size, big.NewRat(unit, 1))
	whole := new(big.Int).Quo(size.Num(), size.Denom())
	if !size.IsInt() {
		whole.Add(whole, big.NewInt(1))
	}
	if !whole.IsInt64() {
		return 0, errors.New("that is too large")
	}
	return int(whole.Int64()), nil
}

func isUnit(text string) bool { return text != "" && units[strings.ToLower(text)] != 0 }

// formatSize rounds to a tenth of the largest binary unit that fits.
func formatSize(size int) string {
	if size == 1 {
		return "1 byte"
	}
	value, unit := float64(size), "bytes"
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value >= 1024 {
			value, unit = value/1024, larger
		}
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + unit
}
