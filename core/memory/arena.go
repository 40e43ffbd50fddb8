package memory

import (
	"errors"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/arena"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/vmm"
)

// ArenaOptions are the choices of [NewArena].
type ArenaOptions struct {
	// MaxSize, if not zero, caps the bytes that the arena reserves. It is rounded up to the driver's
	// granularity, usually 2 MiB.
	MaxSize int
	// Location is the device by default. [OnNode] gives pinned host memory, and so does [OnHost], on the
	// NUMA node that is nearest to the device.
	Location Location
	// Sharing is [ShareFD] by default.
	Sharing Sharing
}

// Arena is a [Resource] that carves buffers of any size, in stream order, out of large chunks of virtual
// memory. Allocating and freeing make no driver call, and a receiver maps each chunk once, so a fresh buffer
// costs no more to send than an old one. The receiver can reach all of the chunks that it was sent from.
//
// It grows on demand, and keeps its memory until [Arena.Trim] or Close, or until any allocation runs out of
// memory. The stream that closed a block can use it again at once; other streams, once that work is done.
type Arena arena.Arena

func (a *Arena) impl() *arena.Arena { return (*arena.Arena)(a) }

// NewArena makes an empty arena.
func NewArena(dev *core.Device, opts ArenaOptions) (*Arena, error) {
	d := (*gpu.Device)(dev)
	if err := errors.Join(d.Check(), gpu.CheckSize(opts.MaxSize)); err != nil {
		return nil, err
	}
	if opts.Location == OnHost() {
		node, err := mem.NearestNode(d)
		if err != nil {
			return nil, err
		}
		opts.Location = OnNode(node)
	}
	v, err := NewVirtual(dev, VirtualOptions{Location: opts.Location, Sharing: opts.Sharing})
	if err != nil {
		return nil, err
	}
	return (*Arena)(arena.New((*vmm.Virtual)(v), opts.MaxSize)), nil
}

// Alloc returns a buffer of exactly size bytes, at a multiple of 256. A capturing stream is refused. At
// MaxSize it waits up to two seconds for closed buffers that other streams are still using.
func (a *Arena) Alloc(s *core.Stream, size int) (*Buffer, error) {
	return public(a.impl().Alloc((*gpu.Stream)(s), size))
}

// Device returns the device that the arena was made for.
func (a *Arena) Device() *core.Device { return (*core.Device)(gpu.OrZero(a.impl()).Device()) }

// Stats reads the arena's counters. A closed buffer counts as used for as long as it is lent, and a trimmed
// chunk as reserved until its receivers have unmapped it.
func (a *Arena) Stats() (Stats, error) { return a.stats(false) }

// ResetPeaks sets the peaks to the present counts.
func (a *Arena) ResetPeaks() error {
	_, err := a.stats(true)
	return err
}

func (a *Arena) stats(reset bool) (Stats, error) {
	if err := a.impl().Check(); err != nil {
		return Stats{}, err
	}
	a.impl().Device().FlushReleases()
	return Stats(a.impl().Stats(reset)), nil
}

// Trim gives chunks that hold no buffer back to the driver, down to keep reserved bytes. Each goes once its
// streams have passed its last use and its receivers have unmapped it. Trim waits briefly for the latter.
func (a *Arena) Trim(keep int) error {
	if err := errors.Join(checkKeep(keep), a.impl().Check()); err != nil {
		return err
	}
	d := a.impl().Device()
	d.FlushReleases()
	return errors.Join(a.impl().Trim(keep), d.Reclaim())
}

// Peers returns the other devices that have access to the arena's memory.
func (a *Arena) Peers() ([]*core.Device, error) {
	if err := a.impl().Check(); err != nil {
		return nil, err
	}
	return publicDevices(a.impl().Peers()), nil
}

// SetPeers lets exactly these other devices read and write the arena's memory, existing buffers included
// (cuMemSetAccess). It applies to this process alone.
func (a *Arena) SetPeers(peers ...*core.Device) error {
	if err := a.impl().Check(); err != nil {
		return err
	}
	return a.impl().SetPeers(devices(peers))
}

// Close ends allocation, and does not wait. Open buffers stay valid, and each chunk is freed after its last.
func (a *Arena) Close() error { return a.impl().Close() }
