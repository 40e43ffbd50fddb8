package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int{
		"0": 0, "4097": 4097, "010": 10, "12 bytes": 12, "1.0": 1, "+2k": 2048,
		"64MiB": 64 << 20, "64m": 64 << 20, "64M": 64 << 20, "64Mi": 64 << 20, " 64 mib\n": 64 << 20, "64\u00a0MiB": 64 << 20,
		"64MB": 64e6, "1kB": 1000, "1.5 GB": 1.5e9, "1.5g": 3 << 29, ".5k": 512, "2.k": 2048, "1TiB": 1 << 40,
		"1.1GB": 1.1e9, "0.1KiB": 103, "9223372036854775807": 1<<63 - 1,
	} {
		got, err := parseSize(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"": "write a number", "MiB": "write a number", "1e6": "write a number", "0x10": "write a number", "1.2.3k": "write a number",
		"-1m": "negative", "1,5GB": "comma", "1.5": "whole number", "64 megs": `unknown unit "megs"`,
		"9223372036854775808": "too large", "8388608TiB": "too large",
	} {
		_, err := parseSize(text)
		require.ErrorContains(t, err, want, text)
	}
}

func TestFormatSize(t *testing.T) {
	for size, want := range map[int]string{0: "0 bytes", 1: "1 byte", 1023: "1023 bytes", 1536: "1.5 KiB", 64 << 20: "64 MiB", 1 << 50: "1024 TiB"} {
		require.Equal(t, want, formatSize(size))
	}
}
