package memory

import (
	"fmt"
	"math"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// Location is a place for memory. The zero Location names none, and leaves the choice to
// whatever takes it. Locations compare with ==.
type Location struct {
	kind bindings.MemLocationType
	id   int
}

// OnDevice is a device's own memory.
func OnDevice(dev *core.Device) Location {
	if dev.Context() == 0 {
		return Location{bindings.MemLocationTypeDevice, -1}
	}
	return Location{bindings.MemLocationTypeDevice, dev.Ordinal()}
}

// OnHost is host memory, on whichever NUMA node the system picks.
func OnHost() Location { return Location{kind: bindings.MemLocationTypeHost} }

// OnNode is host memory on one NUMA node.
func OnNode(node int) Location { return Location{bindings.MemLocationTypeHostNUMA, node} }

// String names the place.
func (l Location) String() string {
	switch l.kind {
	case bindings.MemLocationTypeDevice:
		return fmt.Sprint("device ", l.id)
	case bindings.MemLocationTypeHost:
		return "host"
	case bindings.MemLocationTypeHostNUMA:
		return fmt.Sprint("NUMA node ", l.id)
	}
	return "no location"
}

func (l Location) driver() (bindings.MemLocation, error) {
	if l.id < 0 || l.id > math.MaxInt32 {
		return bindings.MemLocation{}, errs.Invalid("there is no %v", l)
	}
	return bindings.MemLocation{Type: l.kind, ID: int32(l.id)}, nil
}

func locationOf(l bindings.MemLocation) Location {
	switch l.Type {
	case bindings.MemLocationTypeDevice, bindings.MemLocationTypeHostNUMA:
		return Location{l.Type, int(l.ID)}
	case bindings.MemLocationTypeHost:
		return OnHost()
	}
	return Location{}
}

func devices(list []*core.Device) []*gpu.Device {
	out := make([]*gpu.Device, len(list))
	for i, dev := range list {
		out[i] = (*gpu.Device)(dev)
	}
	return out
}

func publicDevices(list []*gpu.Device) []*core.Device {
	out := make([]*core.Device, len(list))
	for i, dev := range list {
		out[i] = (*core.Device)(dev)
	}
	return out
}
