package memory

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/vmm"
)

// Sharing is how virtual memory goes to another process.
type Sharing int

// The ways to share virtual memory.
const (
	ShareFD     Sharing = iota // by file descriptor, on one machine
	ShareFabric                // by fabric handle, across an NVLink domain; needs an IMEX channel
	ShareAuto                  // by fabric handle where that works, else by file descriptor
	ShareNone                  // not at all
)

// String gives "fd", "fabric", "auto" or "none".
func (s Sharing) String() string {
	if s < ShareFD || s > ShareNone {
		return fmt.Sprintf("Sharing(%d)", int(s))
	}
	return [...]string{"fd", "fabric", "auto", "none"}[s]
}

// Access is what a processor may do with virtual memory.
type Access int

// The levels of access. A kernel that goes past its level faults.
const (
	ReadWrite Access = iota
	ReadOnly
	NoAccess
)

func (a Access) flags() (bindings.MemAccessFlags, error) {
	if a < ReadWrite || a > NoAccess {
		return 0, errs.Invalid("%d is not a memory.Access", int(a))
	}
	return [...]bindings.MemAccessFlags{bindings.MemAccessFlagsProtReadWrite, bindings.MemAccessFlagsProtRead, bindings.MemAccessFlagsProtNone}[a], nil
}

// Grant says who may touch virtual memory. The zero Grant lets its own device read and write.
type Grant struct {
	Own        Access         // of its device, and for host memory of the CPU too
	Peers      []*core.Device // other devices
	PeerAccess Access         // of Peers
}

func (g Grant) driver(d *gpu.Device, location bindings.MemLocation) ([]bindings.MemAccessDesc, error) {
	own, err := g.Own.flags()
	theirs, failed := g.PeerAccess.flags()
	if err = errors.Join(err, failed); err != nil {
		return nil, err
	}
	return vmm.Grants(d, location, own, devices(g.Peers), theirs)
}

// VirtualOptions are the choices of [NewVirtual].
type VirtualOptions struct {
	// Location is the device by default. Memory [OnNode] can be shared; memory [OnHost] needs [ShareNone].
	Location Location
	// Sharing is [ShareFD] by default.
	Sharing Sharing
	// Grant says who may touch the memory.
	Grant Grant
	// Type is the driver's allocation type. It is pinned by default.
	Type bindings.MemAllocationType
	// MinimumGranularity rounds sizes to the least that the driver takes, not to what it recommends.
	MinimumGranularity bool
	// RDMA makes the memory usable by GPUDirect RDMA.
	RDMA bool
	// Alignment, if not zero, is a power of two that addresses are multiples of.
	Alignment int
	// AddressHint asks for an address, which the driver may ignore. It is a multiple of 2 MiB and of
	// Alignment. For an address that is certain, see [Reservation].
	AddressHint bindings.DevicePtr
}

// Virtual is the [Resource] of virtual memory (cuMemCreate, cuMemMap): physical chunks mapped into
// a range of addresses. Its buffers can grow without a copy, and each can be shared by itself. It
// needs no closing.
type Virtual vmm.Virtual

func (v *Virtual) impl() (*vmm.Virtual, error) {
	if v == nil || (*vmm.Virtual)(v).Device() == nil {
		return nil, errs.Missing("virtual memory resource")
	}
	return (*vmm.Virtual)(v), nil
}

// NewVirtual checks opts against the device. Whether fabric handles work is found by allocating one
// chunk, because devices report them even where they are refused.
func NewVirtual(dev *core.Device, opts VirtualOptions) (*Virtual, error) {
	d := (*gpu.Device)(dev)
	if err := d.Check(); err != nil {
		return nil, err
	}
	if opts.Sharing == ShareAuto {
		opts.Sharing = ShareFabric
		v, err := NewVirtual(dev, opts)
		if !errors.Is(err, vmm.ErrNoFabric) {
			return v, err
		}
		opts.Sharing = ShareFD
	}
	cfg, err := opts.config(d)
	if err != nil {
		return nil, err
	}
	if err := opts.supported(d); err != nil {
		return nil, err
	}
	v, err := vmm.NewVirtual(d, cfg)
	if err == nil && opts.Sharing == ShareFabric {
		err = v.Probe()
	}
	if err != nil {
		return nil, err
	}
	return (*Virtual)(v), nil
}

func (opts VirtualOptions) config(d *gpu.Device) (cfg vmm.VirtualConfig, err error) {
	home := OnDevice((*core.Device)(d))
	location := cmp.Or(opts.Location, home)
	if cfg.Prop.Location, err = location.driver(); err != nil {
		return cfg, err
	}
	switch {
	case opts.Sharing < ShareFD || opts.Sharing > ShareNone:
		return cfg, errs.Invalid("%v is not a way to share", opts.Sharing)
	case location.kind == bindings.MemLocationTypeDevice && location != home:
		return cfg, errs.Errorf(core.ErrWrongDevice, "a resource of %v cannot allocate on %v", home, location)
	case location == OnHost() && opts.Sharing != ShareNone:
		return cfg, errs.Invalid("host memory with no NUMA node cannot be shared: use memory.OnNode, or memory.ShareNone")
	}
	cfg.Prop.Type = cmp.Or(opts.Type, bindings.MemAllocationTypePinned)
	cfg.Prop.RequestedHandleTypes = handleTypes[opts.Sharing]
	if opts.RDMA {
		cfg.Prop.AllocFlags.GPUDirectRDMACapable = 1
	}
	if !opts.MinimumGranularity {
		cfg.Granularity = bindings.MemAllocGranularityRecommended
	}
	cfg.Alignment, cfg.Hint = opts.Alignment, opts.AddressHint
	cfg.Access, err = opts.Grant.driver(d, cfg.Prop.Location)
	return cfg, err
}

var handleTypes = map[Sharing]bindings.MemAllocationHandleType{
	ShareFD: bindings.MemHandleTypePosixFileDescriptor, ShareFabric: bindings.MemHandleTypeFabric, ShareNone: bindings.MemHandleTypeNone,
}

func (opts VirtualOptions) supported(d *gpu.Device) error {
	err := d.Require(bindings.DeviceAttributeVirtualMemoryManagementSupported, "virtual memory")
	if err == nil && opts.RDMA {
		err = d.Require(bindings.DeviceAttributeGPUDirectRDMAWithCudaVmmSupported, "GPUDirect RDMA on virtual memory")
	}
	if err == nil && opts.Location == OnHost() {
		err = d.RequireVersion(typedPoolsSince, "virtual memory on the host with no NUMA node")
	}
	if err == nil && opts.Location.kind == bindings.MemLocationTypeHostNUMA {
		err = vmm.RequireOnNode(d)
	}
	if err == nil && opts.Sharing == ShareFD {
		err = d.Require(bindings.DeviceAttributeHandleTypePosixFileDescriptorSupported, "sharing by file descriptor")
	}
	if err == nil && opts.Sharing == ShareFabric {
		if err = d.Require(bindings.DeviceAttributeHandleTypeFabricSupported, "fabric handles"); errors.Is(err, core.ErrUnsupported) {
			err = vmm.NoFabric(err)
		}
	}
	return err
}

// Sharing returns how the buffers can be shared. It is never [ShareAuto], but what that chose.
func (v *Virtual) Sharing() Sharing {
	have := gpu.OrZero((*vmm.Virtual)(v)).Prop().RequestedHandleTypes
	for sharing, handleType := range handleTypes {
		if handleType == have {
			return sharing
		}
	}
	return ShareNone
}

// Granularity returns the number of bytes that sizes are rounded up to a multiple of.
func (v *Virtual) Granularity() int { return gpu.OrZero((*vmm.Virtual)(v)).Granularity() }

// Alloc maps one new chunk. The buffer has the rounded size; take a [Buffer.View] for less.
func (v *Virtual) Alloc(s *core.Stream, size int) (*Buffer, error) {
	impl, err := v.impl()
	if err != nil {
		return nil, err
	}
	stream := (*gpu.Stream)(s)
	if err := mem.EnterToAllocate(impl.Device(), stream, size); err != nil {
		return nil, err
	}
	defer stream.Leave()
	return public(impl.Alloc(stream, size))
}

// Grow returns a new buffer of at least size bytes that starts with b's memory, with no copy. It
// has b's address if the driver grants the addresses after b, which is likeliest with sizes that are
// multiples of 32 MiB. If b is large enough already, it is an alias.
//
// b is a whole buffer of this resource. It stays open and unchanged, and the two may be closed in
// either order.
func (v *Virtual) Grow(b *Buffer, size int) (*Buffer, error) {
	impl, err := v.impl()
	if err != nil {
		return nil, err
	}
	return public(impl.Grow(b.impl(), size, nil))
}

// GrowWith is [Virtual.Grow] with another grant for the added chunk. Older chunks keep theirs.
func (v *Virtual) GrowWith(b *Buffer, size int, grant Grant) (*Buffer, error) {
	impl, err := v.impl()
	if err != nil {
		return nil, err
	}
	access, err := grant.driver(impl.Device(), impl.Prop().Location)
	if err != nil {
		return nil, err
	}
	return public(impl.Grow(b.impl(), size, &access))
}
