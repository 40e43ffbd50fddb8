package ipc

import (
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/wire"
)

// FabricDescriptor is virtual memory as one fabric handle for each chunk, which any RPC can carry to
// another node of an NVLink domain. It keeps nothing alive: the exporter must hold its buffer until
// everyone has imported it. It compares with ==, and two exports of one buffer are equal.
//
// Fabric sharing has run on the simulator only.
type FabricDescriptor struct {
	// stored is the marshalled form, which makes the type comparable. It is empty for an empty buffer
	// of no known device.
	stored string
}

func fabricDescriptor(d wire.Descriptor) FabricDescriptor {
	if d.Device == [16]byte{} && len(d.Sizes) == 0 {
		return FabricDescriptor{}
	}
	stored, _ := d.Marshal() // d has been checked
	return FabricDescriptor{string(stored)}
}

// ExportFabric describes a buffer or view of a [memory.Virtual] with [memory.ShareFabric], or a wrapped
// pointer to such memory of other code.
func ExportFabric(b *memory.Buffer) (FabricDescriptor, error) {
	d, err := exportVirtual(b, wire.KindFabric)
	if err != nil {
		return FabricDescriptor{}, err
	}
	return fabricDescriptor(d), nil
}

// NewFabricDescriptor rebuilds a descriptor from its parts. It needs no GPU.
func NewFabricDescriptor(handles [][64]byte, layout ChunkLayout) (FabricDescriptor, error) {
	d, err := layout.describe(wire.KindFabric, nil, handles)
	if err != nil {
		return FabricDescriptor{}, err
	}
	return fabricDescriptor(d), nil
}

func (d FabricDescriptor) parts() wire.Descriptor {
	parts, _ := wire.Unmarshal([]byte(d.stored), wire.KindFabric) // fails only for the zero descriptor
	parts.Kind = wire.KindFabric
	return parts
}

func (d FabricDescriptor) encode() (wire.Descriptor, error) { return d.parts(), nil }

// Handles returns the CUmemFabricHandle of each chunk.
func (d FabricDescriptor) Handles() [][64]byte { return d.parts().Handles }

// Layout returns the descriptor's other parts.
func (d FabricDescriptor) Layout() ChunkLayout { return layoutOf(new(d.parts())) }

// Equal reports whether two descriptors name the same bytes. Unlike ==, it ignores the device, which a
// rebuilt descriptor may lack.
func (d FabricDescriptor) Equal(other FabricDescriptor) bool {
	a, b := d.parts(), other.parts()
	a.Device, b.Device = core.UUID{}, core.UUID{}
	return fabricDescriptor(a) == fabricDescriptor(b)
}

// Import maps the memory at a new address. The buffer outlives the exporter's. It orders no work.
func (d FabricDescriptor) Import(opts ImportOptions) (*memory.Buffer, error) {
	return opts.open(d.parts())
}

// MarshalBinary gives the descriptor as bytes.
func (d FabricDescriptor) MarshalBinary() ([]byte, error) {
	return marshal(d, (*wire.Descriptor).Marshal)
}

// UnmarshalBinary reads what MarshalBinary gave.
func (d *FabricDescriptor) UnmarshalBinary(data []byte) error {
	return unmarshal(d, data, wire.KindFabric, wire.Unmarshal)
}

// MarshalJSON gives the descriptor as JSON.
func (d FabricDescriptor) MarshalJSON() ([]byte, error) { return marshal(d, (*wire.Descriptor).JSON) }

// UnmarshalJSON reads what MarshalJSON gave.
func (d *FabricDescriptor) UnmarshalJSON(data []byte) error {
	return unmarshal(d, data, wire.KindFabric, wire.FromJSON)
}
