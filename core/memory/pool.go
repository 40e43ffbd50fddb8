package memory

import (
	"errors"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/pool"
)

// Pool is a [Resource] that allocates and frees in stream order, from memory that it reuses.
type Pool pool.Pool

func (p *Pool) impl() *pool.Pool { return (*pool.Pool)(p) }

// Stats are the bytes of an arena, a pool or graph memory.
type Stats struct {
	Used         int // in allocations
	Reserved     int // taken from the device, used or not
	UsedPeak     int // the most used since the last reset
	ReservedPeak int // the most reserved since the last reset
}

// PoolPolicy says when a pool keeps memory, and when it hands what one stream freed to another.
type PoolPolicy struct {
	Keep            int  // as in [PoolOptions]
	ReuseAfterEvent bool // to a stream that has waited for the free
	ReuseWhenDone   bool // once the free has run
	ReuseByWaiting  bool // by making the stream wait for the free
}

// Alloc allocates in the order of s (cuMemAllocFromPoolAsync). A capturing stream is refused.
func (p *Pool) Alloc(s *core.Stream, size int) (*Buffer, error) {
	return public(p.impl().Alloc((*gpu.Stream)(s), size))
}

// Device returns the device that the pool was made for.
func (p *Pool) Device() *core.Device { return (*core.Device)(gpu.OrZero(p.impl()).Device()) }

// Location returns where the pool's memory is, or for a managed pool where it prefers to be.
func (p *Pool) Location() Location { return locationOf(gpu.OrZero(p.impl()).Location()) }

// Shareable reports whether the pool's buffers can go to other processes.
func (p *Pool) Shareable() bool { return gpu.OrZero(p.impl()).ID() != pool.ID{} }

// Handle returns the CUmemoryPool, or 0 after Close.
func (p *Pool) Handle() bindings.MemoryPool {
	if p == nil || p.impl().IsClosed() {
		return 0
	}
	return p.impl().Handle()
}

// get reads attributes. Little-endian, the 32-bit ones fit the same way as the others.
func (p *Pool) get(attrs ...bindings.MemPoolAttribute) ([]int, error) {
	if err := p.impl().Enter(); err != nil {
		return nil, err
	}
	defer p.impl().Leave()
	d, values := p.impl().Device(), make([]int, len(attrs))
	for i, attr := range attrs {
		var value uint64
		if err := d.Driver().MemPoolGetAttribute(p.impl().Handle(), attr, unsafe.Pointer(&value)); err != nil {
			return nil, d.Wrap("read "+attr.String(), err)
		}
		values[i] = int(min(value, KeepAll))
	}
	return values, nil
}

func (p *Pool) set(attr bindings.MemPoolAttribute, value uint64) error {
	if err := p.impl().Enter(); err != nil {
		return err
	}
	defer p.impl().Leave()
	d := p.impl().Device()
	return d.Wrap("set "+attr.String(), d.Driver().MemPoolSetAttribute(p.impl().Handle(), attr, unsafe.Pointer(&value)))
}

// Stats reads the pool's counters. A closed buffer counts as used while a stream or a receiver
// still has it.
func (p *Pool) Stats() (Stats, error) {
	if d := gpu.OrZero(p.impl()).Device(); d != nil {
		d.FlushReleases()
	}
	v, err := p.get(bindings.MemPoolAttrUsedMemCurrent, bindings.MemPoolAttrReservedMemCurrent, bindings.MemPoolAttrUsedMemHigh, bindings.MemPoolAttrReservedMemHigh)
	if err != nil {
		return Stats{}, err
	}
	return Stats{v[0], v[1], v[2], v[3]}, nil
}

// ResetPeaks starts both peaks of [Stats] afresh.
func (p *Pool) ResetPeaks() error {
	if err := p.set(bindings.MemPoolAttrUsedMemHigh, 0); err != nil {
		return err
	}
	return p.set(bindings.MemPoolAttrReservedMemHigh, 0)
}

var policyAttributes = []bindings.MemPoolAttribute{
	bindings.MemPoolAttrReleaseThreshold, bindings.MemPoolAttrReuseFollowEventDependencies,
	bindings.MemPoolAttrReuseAllowOpportunistic, bindings.MemPoolAttrReuseAllowInternalDependencies,
}

// Policy reads the pool's policy.
func (p *Pool) Policy() (PoolPolicy, error) {
	v, err := p.get(policyAttributes...)
	if err != nil {
		return PoolPolicy{}, err
	}
	return PoolPolicy{v[0], v[1] != 0, v[2] != 0, v[3] != 0}, nil
}

// SetPolicy replaces the whole policy, so start from what [Pool.Policy] returns. After a failure
// the policy is as it was.
func (p *Pool) SetPolicy(policy PoolPolicy) error {
	if err := checkKeep(policy.Keep); err != nil {
		return err
	}
	old, err := p.get(policyAttributes...)
	if err != nil {
		return err
	}
	number := map[bool]int{true: 1}
	for i, value := range []int{policy.Keep, number[policy.ReuseAfterEvent], number[policy.ReuseWhenDone], number[policy.ReuseByWaiting]} {
		if err := p.set(policyAttributes[i], threshold(value)); err != nil {
			for j := range i {
				err = errors.Join(err, p.set(policyAttributes[j], threshold(old[j])))
			}
			return err
		}
	}
	return nil
}

// Trim gives unused memory back to the device, down to keep reserved bytes (cuMemPoolTrimTo).
// Memory that was freed on a stream that is still busy may stay; wait for that stream first.
func (p *Pool) Trim(keep int) error {
	if err := checkKeep(keep); err != nil {
		return err
	}
	if err := p.impl().Enter(); err != nil {
		return err
	}
	defer p.impl().Leave()
	d := p.impl().Device()
	if err := d.Reclaim(); err != nil {
		return err
	}
	return d.Wrap("trim a pool", d.Driver().MemPoolTrimTo(p.impl().Handle(), uint64(keep)))
}

// Peers asks the driver which other devices have access to the pool's memory.
func (p *Pool) Peers() ([]*core.Device, error) {
	if err := p.impl().Enter(); err != nil {
		return nil, err
	}
	defer p.impl().Leave()
	peers, err := p.impl().Peers()
	return publicDevices(peers), err
}

// SetPeers lets exactly these other devices read and write a device pool's memory, existing
// buffers included (cuMemPoolSetAccess). It applies to this process alone.
func (p *Pool) SetPeers(peers ...*core.Device) error {
	if err := p.impl().Enter(); err != nil {
		return err
	}
	defer p.impl().Leave()
	return p.impl().SetPeers(devices(peers))
}

// Close ends allocation from the pool. Its buffers stay valid, and it is destroyed after the last.
func (p *Pool) Close() error { return p.impl().Close() }
