package gpu

import (
	"unsafe"

	"github.com/cugo/cugo/bindings"
)

// Parent is a buffer that its owner carves into allocations of their own.
type Parent struct{ details allocDetails }

// NewParent takes a buffer that nothing else uses yet. The caller keeps it open for as long as it has parts.
func NewParent(b *Buffer) *Parent {
	b.alloc.traits |= carved
	return &Parent{allocDetails{parent: b}}
}

// Buffer is the whole.
func (p *Parent) Buffer() *Buffer { return p.details.parent }

// Part makes a buffer with its own Backing and streams, in one heap allocation.
func (p *Parent) Part(offset, size int, backing Backing, first *Stream) *Buffer {
	whole := p.details.parent
	b := NewBuffer(whole.alloc.dev, whole.Ptr()+bindings.DevicePtr(offset), size, whole.Traits()&^carved, backing, first)
	*(**allocDetails)(unsafe.Pointer(&b.alloc.details)) = &p.details // as in Lifetime.init
	return b
}

// IsParent reports whether a is the record of a Parent.
func (a *Alloc) IsParent() bool { return a.traits&carved != 0 }
