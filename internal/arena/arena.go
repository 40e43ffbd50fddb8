// Package arena carves buffers, in stream order, out of a few large chunks of virtual memory.
package arena

import (
	"errors"
	"slices"
	"sync"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/loader"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/vmm"
)

// Arena is the engine of memory.Arena.
type Arena struct {
	dev   *gpu.Device
	limit int

	// growing is held during driver calls, by the one call that may add a chunk or change the peers.
	growing sync.Mutex
	virtual *vmm.Virtual
	peers   []*gpu.Device

	mu      sync.Mutex // never held during a driver call
	heap    heap
	stats   Stats
	leaving int // bytes of chunks that have left the heap, and that streams or peers still hold
	closed  bool
}

// Stats are an arena's bytes. memory.Stats documents them.
type Stats struct{ Used, Reserved, UsedPeak, ReservedPeak int }

// New takes its chunks from v, up to limit bytes of them if that is not zero.
func New(v *vmm.Virtual, limit int) *Arena {
	a := &Arena{dev: v.Device(), limit: gpu.MaxSize, virtual: v, heap: heap{busy: map[*gpu.Stream]*shelf{}}}
	if limit > 0 {
		a.limit = roundUp(limit, v.Granularity())
	}
	mem.RegisterTrimmer(a, true)
	leak.Track(a, "arena")
	return a
}

func roundUp(size, unit int) int { return (size + unit - 1) / unit * unit }

// Check refuses an arena that is nil, zero or closed.
func (a *Arena) Check() error {
	if a == nil || a.dev == nil {
		return errs.Missing("arena")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return errs.Closed("arena")
	}
	return nil
}

// Device is the device whose streams allocate.
func (a *Arena) Device() *gpu.Device { return a.dev }

// Alloc returns a buffer of exactly size bytes.
func (a *Arena) Alloc(s *gpu.Stream, size int) (*gpu.Buffer, error) {
	if a == nil || a.dev == nil {
		return nil, errs.Missing("arena")
	}
	if err := mem.CheckToAllocate(a.dev, s, size); err != nil {
		return nil, err
	}
	if size > a.limit {
		return nil, a.errFull(size)
	}
	if int64(size) > mostUnits*unit {
		return nil, errs.Errorf(errs.ErrOutOfMemory, "%d bytes are above the %d that one buffer of an arena can have", size, int64(mostUnits*unit))
	}
	need := unitsOf(max(size, 1))
	b, err := a.take(s, need, quickLook)
	if b == nil && err == nil {
		b, err = a.makeRoom(s, need)
	}
	if err != nil {
		return nil, err
	}
	if o := loader.Observing(); o != nil {
		o.Allocated(b.address(), size, b.size.bytes())
	}
	return b.chunk.Part(b.offset.bytes(), size, b, s), nil
}

// take returns nil if no free block will do.
func (a *Arena) take(s *gpu.Stream, size units, look int) (*block, error) {
	a.mu.Lock()
	if a.closed {
		a.mu.Unlock()
		return nil, errs.Closed("arena")
	}
	b := a.heap.find(s, size, look)
	if b != nil {
		a.use(b, size)
	}
	a.mu.Unlock()
	return b, nil
}

func (a *Arena) use(b *block, size units) {
	a.heap.use(b, size)
	a.stats.Used += size.bytes()
	a.stats.UsedPeak = max(a.stats.UsedPeak, a.stats.Used)
}

// Free implements gpu.Backing.
func (b *block) Free(record *gpu.Alloc) error {
	a := b.chunk.arena
	if o := loader.Observing(); o != nil {
		o.Freed(b.address(), b.size.bytes())
	}
	// The CPU does not follow stream order, so it must not get memory that is in use.
	if s := record.SoleStream(); s != nil && record.Traits()&gpu.Host == 0 {
		return a.free(b, s, s.Mark().Number())
	}
	return record.WhenIdle(func() error { return a.free(b, nil, 0) })
}

func (a *Arena) free(b *block, s *gpu.Stream, mark uint64) error {
	a.mu.Lock()
	a.stats.Used -= b.size.bytes()
	c := b.chunk
	a.heap.free(b, s, mark)
	last := a.closed && c.used == 0
	a.mu.Unlock()
	if last {
		return a.Trim(0)
	}
	return nil
}

// Stats reads the counters, and with reset starts the peaks again.
func (a *Arena) Stats(reset bool) Stats {
	a.mu.Lock()
	defer a.mu.Unlock()
	if reset {
		a.stats.UsedPeak, a.stats.ReservedPeak = a.stats.Used, a.stats.Reserved
	}
	return a.stats
}

// Peers returns the other devices that have access.
func (a *Arena) Peers() []*gpu.Device {
	a.growing.Lock()
	defer a.growing.Unlock()
	return slices.Clone(a.peers)
}

// SetPeers makes peers the other devices that have access, to the chunks there are and to later ones.
func (a *Arena) SetPeers(peers []*gpu.Device) error {
	a.growing.Lock()
	defer a.growing.Unlock()
	ordinals, err := mem.CheckPeers(a.dev, peers, mem.OnHost(a.virtual.Prop().Location))
	if err != nil {
		return err
	}
	want := make([]*gpu.Device, len(ordinals))
	for i, ordinal := range slices.Sorted(slices.Values(ordinals)) {
		want[i] = peers[slices.IndexFunc(peers, func(d *gpu.Device) bool { return d.Ordinal() == ordinal })]
	}
	if err := a.changeAccess(accessChanges(a.peers, want)); err != nil {
		return errors.Join(err, a.changeAccess(accessChanges(want, a.peers)))
	}
	a.peers = want
	return nil
}

func accessChanges(from, to []*gpu.Device) (changes []bindings.MemAccessDesc) {
	for _, d := range slices.Concat(from, to) {
		if !slices.Contains(from, d) {
			changes = append(changes, mem.AccessFor(d.Ordinal(), bindings.MemAccessFlagsProtReadWrite))
		} else if !slices.Contains(to, d) {
			changes = append(changes, mem.AccessFor(d.Ordinal(), bindings.MemAccessFlagsProtNone))
		}
	}
	return changes
}

func (a *Arena) changeAccess(changes []bindings.MemAccessDesc) (err error) {
	a.virtual = a.virtual.WithAccess(changes)
	var records []*gpu.Alloc
	a.mu.Lock()
	for _, c := range a.heap.chunks {
		records = append(records, c.Buffer().Alloc())
		c.Buffer().Alloc().Retain()
	}
	a.mu.Unlock()
	for _, record := range records {
		if err == nil {
			err = record.Backing().(*vmm.Mapping).SetAccess(a.dev, changes)
		}
	}
	return errors.Join(err, gpu.ReleaseAll(records))
}

// Close ends allocation. Each chunk goes once its last buffer has.
func (a *Arena) Close() error {
	if a == nil || a.dev == nil {
		return nil
	}
	mem.RegisterTrimmer(a, false)
	leak.Untrack(a)
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	return a.Trim(0)
}
