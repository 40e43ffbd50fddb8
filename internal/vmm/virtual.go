// Package vmm is the engine of virtual memory: it creates, maps, grows, exports and imports chunks.
package vmm

import (
	"errors"
	"slices"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
)

// hintUnit is what the driver wants an address hint to be a multiple of.
const hintUnit = 2 << 20

// Virtual allocates virtual memory. It holds no handle.
type Virtual struct {
	dev         *gpu.Device
	prop        bindings.MemAllocationProp
	granularity int
	alignment   int
	hint        bindings.DevicePtr
	access      []bindings.MemAccessDesc
}

// VirtualConfig is a Virtual's options, in the driver's terms.
type VirtualConfig struct {
	Prop        bindings.MemAllocationProp
	Granularity bindings.MemAllocationGranularityFlags
	Alignment   int
	Hint        bindings.DevicePtr
	Access      []bindings.MemAccessDesc
}

// NewVirtual checks the options that need the driver's answer.
func NewVirtual(d *gpu.Device, cfg VirtualConfig) (*Virtual, error) {
	if err := checkAlignment(cfg.Alignment); err != nil {
		return nil, err
	}
	granularity, err := d.Driver().MemGetAllocationGranularity(cfg.Prop, cfg.Granularity)
	if err != nil {
		return nil, explainFabric(cfg.Prop, d.Wrap("read the granularity of virtual memory", err))
	}
	v := &Virtual{d, cfg.Prop, int(granularity), max(cfg.Alignment, int(granularity)), cfg.Hint, cfg.Access}
	if err := checkHint(cfg.Hint, v.alignment); err != nil {
		return nil, err
	}
	return v, nil
}

func checkAlignment(a int) error {
	if a < 0 || a > gpu.MaxSize || a&(a-1) != 0 {
		return errs.Invalid("alignment %d is not a power of two", a)
	}
	return nil
}

func checkHint(hint bindings.DevicePtr, alignment int) error {
	if unit := max(alignment, hintUnit); uint64(hint)%uint64(unit) != 0 {
		return errs.Invalid("address hint %#x is not a multiple of %d", uint64(hint), unit)
	}
	return nil
}

// WithAccess is the same resource, but for what some devices may do with its new memory.
func (v *Virtual) WithAccess(changes []bindings.MemAccessDesc) *Virtual {
	other := *v
	other.access = changed(v.access, changes)
	return &other
}

// Grants lists who may touch memory at a location: d, the CPU if it is host memory, and peers.
func Grants(d *gpu.Device, location bindings.MemLocation, own bindings.MemAccessFlags, peers []*gpu.Device, theirs bindings.MemAccessFlags) ([]bindings.MemAccessDesc, error) {
	ordinals, err := mem.CheckPeers(d, peers, mem.OnHost(location))
	access := []bindings.MemAccessDesc{mem.AccessFor(d.Ordinal(), own)}
	if mem.OnHost(location) {
		access = append(access, bindings.MemAccessDesc{Location: location, Flags: own})
	}
	for _, ordinal := range ordinals {
		access = append(access, mem.AccessFor(ordinal, theirs))
	}
	return slices.DeleteFunc(access, func(a bindings.MemAccessDesc) bool { return a.Flags == bindings.MemAccessFlagsProtNone }), err
}

// Device is the device that the memory is for.
func (v *Virtual) Device() *gpu.Device { return v.dev }

// Prop describes each chunk.
func (v *Virtual) Prop() bindings.MemAllocationProp { return v.prop }

// Granularity is what sizes are rounded up to.
func (v *Virtual) Granularity() int { return v.granularity }

func (v *Virtual) round(size int) int {
	return (size + v.granularity - 1) / v.granularity * v.granularity
}

func (v *Virtual) create(size int, access []bindings.MemAccessDesc) (*chunk, error) {
	handle, err := mem.Allocate(v.dev, "virtual memory", size, func() (bindings.MemGenericAllocationHandle, error) {
		return v.dev.Driver().MemCreate(uint64(size), v.prop, 0)
	})
	if err != nil {
		return nil, explainFabric(v.prop, err)
	}
	return newChunk(handle, size, access), nil
}

// Probe allocates one chunk, because a device may report a handle type that it then refuses.
func (v *Virtual) Probe() error {
	c, err := v.create(v.granularity, nil)
	if err != nil {
		return err
	}
	return releaseChunks(v.dev, c)
}

// ErrNoFabric is matched by a refusal to allocate fabric memory.
var ErrNoFabric = errors.New("no fabric")

// NoFabric explains a refusal to allocate fabric memory.
func NoFabric(err error) error {
	return errs.As(ErrNoFabric, errs.As(errs.ErrUnsupported, errs.Hint(err,
		"fabric handles need GPUs on an NVLink fabric, and an IMEX channel that this process may open "+
			"(/dev/nvidia-caps-imex-channels); on one machine, share by file descriptor instead")))
}

func explainFabric(prop bindings.MemAllocationProp, err error) error {
	if prop.RequestedHandleTypes == bindings.MemHandleTypeFabric {
		for _, status := range []error{bindings.ErrNotPermitted, bindings.ErrNotSupported, bindings.ErrInvalidValue} {
			if errors.Is(err, status) {
				return NoFabric(err)
			}
		}
	}
	return err
}

// Alloc allocates one chunk, and maps it. s has been entered.
func (v *Virtual) Alloc(s *gpu.Stream, size int) (*gpu.Buffer, error) {
	return v.extend(&Mapping{owner: v}, 0, size, v.access, s)
}

// Grow maps b's chunks and, if they hold less than size, a new one with the given access.
// A nil access means the resource's own.
func (v *Virtual) Grow(b *gpu.Buffer, size int, access *[]bindings.MemAccessDesc) (*gpu.Buffer, error) {
	if err := gpu.CheckSize(size); err != nil {
		return nil, err
	}
	if err := b.Enter(); err != nil {
		return nil, err
	}
	defer b.Leave()
	a := b.Alloc()
	m, ok := a.Backing().(*Mapping)
	if !ok || m.owner != v {
		return nil, errs.Invalid("only a buffer that this resource allocated can be grown by it")
	}
	if b.Size() != a.Size() {
		return nil, errs.Invalid("a view cannot be grown; grow the whole buffer")
	}
	if access == nil {
		access = &v.access
	}
	grown, err := v.extend(m, a.Size(), size, *access, nil)
	if err == nil {
		a.PassStreams(grown.Alloc())
	}
	return grown, err
}

func (v *Virtual) extend(old *Mapping, have, size int, access []bindings.MemAccessDesc, first *gpu.Stream) (*gpu.Buffer, error) {
	kept, added := old.segments, []*segment(nil)
	if size > have {
		c, err := v.create(v.round(size-have), access)
		if err != nil {
			return nil, err
		}
		s, inPlace, err := v.place(old, have, c)
		// The segment has its own reference, so only a failure makes this the last one.
		if err = errors.Join(err, releaseChunks(v.dev, c)); err != nil {
			return nil, err
		}
		if added = []*segment{s}; !inPlace {
			kept = nil
		}
	}
	for _, s := range kept {
		s.refs.Add(1)
	}
	a := (&Mapping{owner: v, segments: slices.Concat(kept, added)}).record(v.dev, v.prop.Location, 0, first)
	return a.Buffer(0, a.Size()), nil
}

// place maps c right after old if those addresses are free, and else maps both anew.
func (v *Virtual) place(old *Mapping, have int, c *chunk) (s *segment, inPlace bool, err error) {
	if have > 0 {
		if next := old.segments[0].base + bindings.DevicePtr(have); next%hintUnit == 0 {
			s, err = reserve(v.dev, c.size, 0, next)
			switch {
			case err == nil && s.base == next:
				return s, true, s.fill(v.dev, []*chunk{c})
			case err == nil:
				err = s.release(v.dev)
			case errors.Is(err, bindings.ErrOutOfMemory) || errors.Is(err, bindings.ErrInvalidValue):
				err = nil // the driver denies those addresses
			}
			if err != nil {
				return nil, false, err
			}
		}
	}
	if s, err = reserve(v.dev, have+c.size, v.alignment, v.hint); err != nil {
		return nil, false, err
	}
	return s, false, s.fill(v.dev, append(old.chunks(), c))
}

// AllocSharedOnHost allocates host memory near d, which d and the CPU may write, and an fd can share.
func AllocSharedOnHost(d *gpu.Device, size int) (*gpu.Buffer, error) {
	err := errors.Join(d.Require(bindings.DeviceAttributeVirtualMemoryManagementSupported, "virtual memory"), RequireOnNode(d),
		d.Require(bindings.DeviceAttributeHandleTypePosixFileDescriptorSupported, "sharing by file descriptor"))
	if err != nil {
		return nil, err
	}
	node, err := mem.NearestNode(d)
	if err != nil {
		return nil, err
	}
	location := bindings.MemLocation{Type: bindings.MemLocationTypeHostNUMA, ID: int32(node)}
	access, err := Grants(d, location, bindings.MemAccessFlagsProtReadWrite, nil, 0)
	if err != nil {
		return nil, err
	}
	v, err := NewVirtual(d, VirtualConfig{Access: access, Prop: bindings.MemAllocationProp{
		Type: bindings.MemAllocationTypePinned, Location: location, RequestedHandleTypes: bindings.MemHandleTypePosixFileDescriptor,
	}})
	if err != nil {
		return nil, err
	}
	return v.Alloc(nil, size)
}

// nodeAttributeSince is the first driver that says whether it has virtual memory on a NUMA node.
const nodeAttributeSince = 12090

// RequireOnNode refuses a device that is known to have no virtual memory on the host's NUMA nodes.
func RequireOnNode(d *gpu.Device) error {
	if d.Version() < nodeAttributeSince {
		return nil
	}
	return d.Require(bindings.DeviceAttributeHostNUMAVirtualMemoryManagementSupported, "virtual memory on a NUMA node")
}
