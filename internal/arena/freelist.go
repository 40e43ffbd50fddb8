package arena

import "math/bits"

// unit is the alignment of blocks, and what their sizes are a multiple of. The driver aligns as much.
const unit = 256

// units count sizes and offsets in a chunk, so that one has less than 1 TiB.
type units uint32

const mostUnits = 1<<32 - 1<<20

func unitsOf(bytes int) units { return units((bytes + unit - 1) / unit) }

func (n units) bytes() int { return int(n) * unit }

const (
	// Each power of two is divided into this many size classes.
	classBits = 5
	classes   = 30 << classBits
	// quickLook is how many blocks of a request's own class are tried, since some are too small.
	quickLook = 8
)

// freeList holds free blocks by size class, and finds a good fit in constant time.
type freeList struct {
	filled [classes / 64]uint64 // a bit for each class that has a block
	heads  [classes]*block
	count  int
}

func classOf(size units) int {
	n := uint(size)
	shift := max(bits.Len(n)-classBits-1, 0)
	return shift<<classBits + int(n>>shift)
}

func (l *freeList) add(b *block) {
	class := classOf(b.size)
	if b.before, b.after = nil, l.heads[class]; b.after != nil {
		b.after.before = b
	}
	l.heads[class] = b
	l.filled[class/64] |= 1 << (class % 64)
	l.count++
}

func (l *freeList) remove(b *block) {
	l.count--
	if b.after != nil {
		b.after.before = b.before
	}
	if b.before != nil {
		b.before.after = b.after
		return
	}
	class := classOf(b.size)
	if l.heads[class] = b.after; b.after == nil {
		l.filled[class/64] &^= 1 << (class % 64)
	}
}

// find returns a small block of at least size bytes, or nil. It tries up to look blocks of size's own class.
func (l *freeList) find(size units, look int) *block {
	if l.count == 0 {
		return nil
	}
	class := classOf(size)
	for b := l.heads[class]; b != nil && look > 0; b, look = b.after, look-1 {
		if b.size >= size {
			return b
		}
	}
	class++
	for word, mask := class/64, ^uint64(0)<<(class%64); word < len(l.filled); word, mask = word+1, ^uint64(0) {
		if above := l.filled[word] & mask; above != 0 {
			return l.heads[64*word+bits.TrailingZeros64(above)]
		}
	}
	return nil
}

// all lists the blocks.
func (l *freeList) all() []*block {
	blocks := make([]*block, 0, l.count)
	for _, b := range &l.heads {
		for ; b != nil; b = b.after {
			blocks = append(blocks, b)
		}
	}
	return blocks
}
