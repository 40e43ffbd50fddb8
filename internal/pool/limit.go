package pool

import (
	"encoding/binary"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// Driver 580 crashes in the import of a buffer that lies in more than this many of a pool's blocks.
const mostBlocks = 164

// knownLayout is the driver whose export data is known: as 64-bit words, the fourth is the allocation's
// offset in its pool, and the fifth its size. cuda.h calls the data opaque.
const knownLayout = 13000

// checkShareable refuses an allocation that would crash its importer. at is its offset in the pool.
func checkShareable(at, size uint64) error {
	if room := mostBlocks*blockSize - at%blockSize; size > room {
		return errs.Invalid("a pool's buffer of %d bytes cannot be shared: the driver crashes in the import of one that "+
			"spans more than %d MiB of 32 MiB blocks; share virtual memory (memory.NewArena or memory.NewVirtual) instead", size, mostBlocks*blockSize>>20)
	}
	return nil
}

// checkImportable goes by the driver's own data where it can, because the exporter may state a smaller size.
func (p *Pool) checkImportable(data *bindings.MemPoolPtrExportData, stated int) error {
	if p.dev.Version() != knownLayout {
		return checkShareable(0, uint64(stated))
	}
	at, size := binary.LittleEndian.Uint64(data[24:]), binary.LittleEndian.Uint64(data[32:])
	if size > gpu.MaxSize {
		return errDamaged(bindings.ErrInvalidValue)
	}
	return checkShareable(at, size)
}

func errDamaged(status error) error {
	return errs.Invalid("import a buffer: %w; its descriptor is damaged, or belongs to another pool", status)
}

// CheckExport refuses an allocation that is too large to share wherever in its pool it lies.
func CheckExport(a *gpu.Alloc) error { return checkShareable(0, uint64(a.Size())) }
