package core

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The driver gets no length, so what it is given must end where it will stop reading.
func FuzzPrepareImage(f *testing.F) {
	for _, name := range []string{"nvrtc-12.4.cubin", "nvrtc-13.2.cubin", "lz4.fatbin"} {
		image, err := os.ReadFile("../sim/internal/image/testdata/" + name)
		require.NoError(f, err)
		f.Add(image)
		f.Add(image[:len(image)-1])
		f.Add(image[:15])
	}
	f.Add([]byte("\ufeff.version 8.4\r\n\x00"))
	f.Add([]byte("\xff\xfe.\x00v\x00"))
	f.Add([]byte("\ufeff" + elf.ELFMAG))
	f.Add([]byte("\ufeff" + fatbinMagic))
	f.Fuzz(func(t *testing.T, image []byte) {
		prepared, err := prepareImage(image)
		if err != nil {
			require.ErrorIs(t, err, ErrInvalid)
			return
		}
		fits := func(start, size uint64) {
			require.True(t, start <= start+size && start+size <= uint64(len(prepared)), "%d bytes at %d", size, start)
		}
		switch order := binary.LittleEndian; { // by what the driver will see
		case bytes.HasPrefix(prepared, []byte(elf.ELFMAG)):
			var header elf.Header64
			_, err := binary.Decode(prepared, order, &header)
			require.NoError(t, err)
			fits(header.Phoff, uint64(header.Phnum)*uint64(header.Phentsize))
			fits(header.Shoff, uint64(header.Shnum)*uint64(header.Shentsize))
		case bytes.HasPrefix(prepared, []byte(fatbinMagic)):
			fits(0, 16)
			fits(uint64(order.Uint16(prepared[6:])), order.Uint64(prepared[8:]))
		default:
			require.Equal(t, len(prepared)-1, bytes.IndexByte(prepared, 0))
		}
	})
}

func FuzzLimitVersion(f *testing.F) {
	for _, seed := range []string{".version 9.2\n.target sm_75\n", "// a\n.version 8.0\n", ".version 100.0", ".version 9.10"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, ptx string) {
		if lowered := limitVersion(ptx, 84); lowered != ptx {
			require.Equal(t, ".version 8.4", declaredVersion.FindString(lowered))
			require.Equal(t, declaredVersion.Split(ptx, 2), declaredVersion.Split(lowered, 2), "nothing else changes")
		}
	})
}

func FuzzParseUUID(f *testing.F) {
	for _, seed := range []string{"GPU-00010203-0405-0607-0809-0a0b0c0d0e0f", " MIG-000102030405060708090A0B0C0D0E0F\r\n", "GPU-", strings.Repeat("\xff", 999)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, err := ParseUUID(text)
		if err != nil {
			require.ErrorIs(t, err, ErrInvalid)
			require.Less(t, len(err.Error()), 1024)
			return
		}
		again, err := ParseUUID(id.String())
		require.NoError(t, err)
		require.Equal(t, id, again)
	})
}
