package ipc

import (
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/share"
	"github.com/cugo/cugo/internal/wire"
)

// BufferDescriptor names a buffer of a shareable pool, for [ImportedPool.Import]. It keeps nothing alive.
type BufferDescriptor struct {
	Pool   PoolID   // may be zero, as for a buffer of other code
	Data   [64]byte // the CUmemPoolPtrExportData of the allocation
	Offset int      // of the buffer in the allocation
	Size   int      // of the buffer
}

func bufferDescriptor(d wire.Descriptor) BufferDescriptor {
	return BufferDescriptor{d.Pool, d.Handle, d.Offset, d.Size}
}

// ExportBuffer describes a buffer or view of a shareable pool (cuMemPoolExportPointer), or one that
// [ImportedPool.Import] opened. The allocation must have run before the importer touches it.
func ExportBuffer(b *memory.Buffer) (BufferDescriptor, error) {
	d, err := export(b, share.DescribePoolBuffer)
	return bufferDescriptor(d), err
}

func (d BufferDescriptor) encode() (wire.Descriptor, error) {
	return share.Checked(wire.Descriptor{Kind: wire.KindPoolBuffer, Pool: d.Pool, Handle: d.Data, Offset: d.Offset, Size: d.Size})
}

// MarshalBinary gives the descriptor as bytes.
func (d BufferDescriptor) MarshalBinary() ([]byte, error) {
	return marshal(d, (*wire.Descriptor).Marshal)
}

// UnmarshalBinary reads what MarshalBinary gave.
func (d *BufferDescriptor) UnmarshalBinary(data []byte) error {
	return unmarshal(d, data, wire.KindPoolBuffer, wire.Unmarshal)
}

// MarshalJSON gives the descriptor as JSON.
func (d BufferDescriptor) MarshalJSON() ([]byte, error) { return marshal(d, (*wire.Descriptor).JSON) }

// UnmarshalJSON reads what MarshalJSON gave.
func (d *BufferDescriptor) UnmarshalJSON(data []byte) error {
	return unmarshal(d, data, wire.KindPoolBuffer, wire.FromJSON)
}
