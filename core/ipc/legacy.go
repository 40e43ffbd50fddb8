package ipc

import (
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/legacy"
	"github.com/cugo/cugo/internal/share"
	"github.com/cugo/cugo/internal/wire"
)

// LegacyDescriptor names plain device memory in the way that PyTorch and Triton take. It keeps nothing
// alive.
type LegacyDescriptor struct {
	Device core.UUID // where the memory is
	Handle [64]byte  // the CUipcMemHandle of the allocation
	Offset int       // of the buffer in the allocation
	Size   int       // of the buffer
}

func legacyDescriptor(d wire.Descriptor) LegacyDescriptor {
	return LegacyDescriptor{d.Device, d.Handle, d.Offset, d.Size}
}

// ExportLegacy describes a buffer or view of [memory.Plain], or a wrapped pointer from cudaMalloc
// (cuIpcGetMemHandle). No other memory has such a handle.
func ExportLegacy(b *memory.Buffer) (LegacyDescriptor, error) {
	d, err := export(b, share.DescribeLegacy)
	return legacyDescriptor(d), err
}

// Import opens the memory (cuIpcOpenMemHandle). Imports of one handle have one address, which is valid
// until the last of them is closed. It orders no work, and the exporter must keep its buffer until this one
// is closed and [core.Device.Sync] has returned.
func (d LegacyDescriptor) Import() (*memory.Buffer, error) {
	encoded, err := d.encode()
	if err != nil {
		return nil, err
	}
	a, err := share.ImportLegacy(encoded, legacy.Unwatched{})
	return opened(a, 0, d.Size, err)
}

func (d LegacyDescriptor) encode() (wire.Descriptor, error) {
	return share.Checked(wire.Descriptor{Kind: wire.KindLegacy, Device: d.Device, Handle: d.Handle, Offset: d.Offset, Size: d.Size})
}

// MarshalBinary gives the descriptor as bytes.
func (d LegacyDescriptor) MarshalBinary() ([]byte, error) {
	return marshal(d, (*wire.Descriptor).Marshal)
}

// UnmarshalBinary reads what MarshalBinary gave.
func (d *LegacyDescriptor) UnmarshalBinary(data []byte) error {
	return unmarshal(d, data, wire.KindLegacy, wire.Unmarshal)
}

// MarshalJSON gives the descriptor as JSON.
func (d LegacyDescriptor) MarshalJSON() ([]byte, error) { return marshal(d, (*wire.Descriptor).JSON) }

// UnmarshalJSON reads what MarshalJSON gave.
func (d *LegacyDescriptor) UnmarshalJSON(data []byte) error {
	return unmarshal(d, data, wire.KindLegacy, wire.FromJSON)
}
