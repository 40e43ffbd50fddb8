package driver

import (
	"math"
	"slices"
	"sort"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim/internal/machine"
)

const (
	blockSize = 32 << 20 // pools grow by multiples of this
	alignment = 512
)

// A block is a pool's unit of physical memory.
type block struct {
	store   *store
	addr    uint64
	gaps    []gap              // in order of address
	regions int                // whose free has not run
	exports map[uint64]*region // the latest export at each offset
}

// A gap is a free part of a block, which work may be using up to a mark.
type gap struct {
	span
	after mark
}

// absorb merges the next gap into g, if one mark can stand for both.
func (g *gap) absorb(next gap) bool {
	if g.end() != next.start || g.after.stream != next.after.stream {
		return false
	}
	g.size += next.size
	g.after.ops = max(g.after.ops, next.after.ops)
	return true
}

func (b *block) put(g gap) {
	i := sort.Search(len(b.gaps), func(i int) bool { return b.gaps[i].start > g.start })
	b.gaps = slices.Insert(b.gaps, i, g)
	for _, j := range [...]int{i, i - 1} {
		if j >= 0 && j+1 < len(b.gaps) && b.gaps[j].absorb(b.gaps[j+1]) {
			b.gaps = slices.Delete(b.gaps, j+1, j+2)
		}
	}
}

// take cuts size bytes from the first run of usable gaps that has them.
func (b *block) take(size uint64, usable func(mark) bool) (offset uint64, after []mark, ok bool) {
	first := 0
	for i, g := range b.gaps {
		if !usable(g.after) {
			first = i + 1
			continue
		}
		if i > first && b.gaps[i-1].end() != g.start {
			first = i
		}
		if offset = b.gaps[first].start; g.end()-offset < size {
			continue
		}
		for _, used := range b.gaps[first : i+1] {
			if !used.after.reached() {
				after = append(after, used.after)
			}
		}
		if b.gaps[i].span = (span{offset + size, g.end() - offset - size}); b.gaps[i].size == 0 {
			i++
		}
		b.gaps = slices.Delete(b.gaps, first, i)
		return offset, after, true
	}
	return 0, nil, false
}

// settle forgets the marks that the host has waited for, and reports whether any is left.
func (b *block) settle(seen func(mark) bool) (pending bool) {
	merged := b.gaps[:0]
	for _, g := range b.gaps {
		if g.after.stream == nil || g.after.reached() && seen(g.after) {
			g.after = mark{}
		} else {
			pending = true
		}
		if len(merged) == 0 || !merged[len(merged)-1].absorb(g) {
			merged = append(merged, g)
		}
	}
	b.gaps = merged
	return pending
}

func seenNone(mark) bool { return false }

func seenAll(mark) bool { return true }

// A link says that a stream's work from some op on comes after a mark of another stream.
type link struct {
	from uint64
	mark
}

const maxLinks = 64

// link notes that s has waited for an event, in case a free came before it.
func (d *Driver) link(s *stream, m mark) {
	if len(d.unsettled) > 0 && m.stream != nil && m.stream != s {
		s.links = slices.DeleteFunc(s.links, func(l link) bool { return l.stream == m.stream && l.ops <= m.ops })
		s.links = append(s.links[max(len(s.links)-maxLinks, 0):], link{s.queued, m})
	}
}

// waitedFor tells the pools that the host has waited for a mark, and so for all that comes before it.
func (d *Driver) waitedFor(m mark) {
	if len(d.unsettled) == 0 || m.stream == nil {
		return
	}
	seen := map[*stream]uint64{}
	var visit func(mark)
	visit = func(m mark) {
		if ops, ok := seen[m.stream]; !ok || ops < m.ops {
			seen[m.stream] = m.ops
			for _, l := range m.stream.links {
				if l.from <= m.ops {
					visit(l.mark)
				}
			}
		}
	}
	visit(m)
	ctx := m.stream.ctx
	d.synchronized(func(free mark) bool {
		return free.ops <= seen[free.stream] || m.stream == ctx.legacy && free.stream.ctx == ctx && free.stream.blocking()
	})
}

// trim gives back the blocks whose frees the host has all waited for.
func (d *Driver) trim(p *pool, keep uint64, seen func(mark) bool) {
	pending := false
	p.blocks = slices.DeleteFunc(p.blocks, func(b *block) bool {
		unsettled, size := b.settle(seen), uint64(len(b.store.data))
		pending = pending || unsettled
		if unsettled || b.regions > 0 || p.imported || p.handleTypes != 0 && !d.SharedPoolTrim || p.reserved.now-size < keep {
			return false
		}
		if p.fd >= 0 {
			b.store.extent.DropFrom(p.fd)
		}
		p.reserved.now -= size
		b.store.release()
		return true
	})
	if !pending {
		delete(d.unsettled, p)
	}
}

// synchronized applies the release thresholds, now that the host has waited
// for some frees. A query that finds them done does not count.
func (d *Driver) synchronized(seen func(mark) bool) {
	for p := range d.unsettled {
		d.trim(p, p.threshold, seen)
	}
}

func (d *Driver) grow(p *pool, size uint64) {
	size = roundUp(size, blockSize)
	if p.maxSize != 0 && p.reserved.now+size > p.maxSize {
		d.trim(p, 0, seenAll)
		need(p.reserved.now+size <= p.maxSize, cu.ErrOutOfMemory)
	}
	s := d.allocate(p.device, size, p.meta(machine.Block))
	b := &block{store: s, addr: s.locate(p.device), gaps: []gap{{span: span{0, size}}}, exports: map[uint64]*region{}}
	if p.fd >= 0 {
		undoing(s.release, func() { check(s.extent.KeepWith(p.fd), cu.ErrOperatingSystem) })
	}
	p.reserved.add(size)
	p.blocks = append(p.blocks, b)
}

func (p *pool) take(size uint64, usable func(mark) bool) *region {
	for _, b := range p.blocks {
		if offset, after, ok := b.take(roundUp(size, alignment), usable); ok {
			r := p.regionIn(b, pooled, offset, size)
			r.earlier = after
			return r
		}
	}
	return nil
}

func (p *pool) regionIn(b *block, kind regionKind, offset, size uint64) *region {
	b.regions++
	p.regions++
	return &region{
		kind: kind, span: span{b.addr + offset, size}, device: p.device,
		store: b.store.retain(), offset: offset, pool: p, block: b,
	}
}

func (d *Driver) allocateFrom(p *pool, s *stream, size uint64) *region {
	need(size <= math.MaxInt64, cu.ErrOutOfMemory)
	opportunistic := *p.policy(cu.MemPoolAttrReuseAllowOpportunistic) != 0
	ordered := func(m mark) bool { return m.stream == nil || m.stream == s || opportunistic && m.reached() }
	if r := p.take(size, ordered); r != nil {
		return r
	}
	status := attempt(func() { d.grow(p, size) })
	if status == cu.Success {
		return p.take(size, ordered)
	}
	need(*p.policy(cu.MemPoolAttrReuseAllowInternalDependencies) != 0, status)
	r := p.take(size, func(mark) bool { return true })
	need(r != nil, status)
	for _, m := range r.earlier {
		d.follow(s, m)
	}
	return r
}

// recycle lets a pool reuse an allocation's memory for work that comes after a mark.
func (d *Driver) recycle(r *region, after mark) {
	r.block.put(gap{span{r.offset, roundUp(r.size, alignment)}, after})
	if d.pools[r.pool] {
		d.unsettled[r.pool] = true
	}
}

// dropFromPool ends the life of a pool's allocation or import.
func (d *Driver) dropFromPool(r *region) {
	p, b := r.pool, r.block
	p.regions--
	if b.regions--; b.regions == 0 && p.imported {
		p.blocks = slices.DeleteFunc(p.blocks, func(other *block) bool { return other == b })
		b.store.release()
	}
	d.finish(p)
}

func (c call) memAllocAsync(out *cu.DevicePtr, size uint64, h cu.Stream) {
	at := c.devicePlace(cu.Device(c.stream(h).ctx.device.ordinal))
	c.memAllocFromPoolAsync(out, size, c.currentPool(at).handle, h)
}

func (c call) memAllocFromPoolAsync(out *cu.DevicePtr, size uint64, from cu.MemoryPool, h cu.Stream) {
	s, p := c.target(h, instant), c.pool(from)
	given(out)
	valid(!p.imported)
	switch {
	case size == 0:
		*out = 0
	case s.capture != nil:
		need(p.handleTypes == 0 && p.device != nil, cu.ErrNotSupported)
		*out = cu.DevicePtr(c.captureAlloc(s, p.device, size))
	default:
		c.unsafeInCapture()
		r := c.allocateFrom(p, s, size)
		p.used.add(size)
		c.insert(r)
		*out = cu.DevicePtr(r.start)
	}
}

func (c call) memFreeAsync(ptr cu.DevicePtr, h cu.Stream) {
	s := c.target(h, release)
	if ptr == 0 {
		return
	}
	if s.capture != nil {
		c.captureFree(s, uint64(ptr))
		return
	}
	c.unsafeInCapture()
	r := c.base(uint64(ptr), pooled, poolImport, graphed, plain)
	c.retire(r)
	m := c.submit(s, op{func() { c.bury(r) }, release})
	switch r.kind {
	case pooled:
		c.recycle(r, m)
	case graphed:
		r.graph.last = m
	}
	c.exposeFree(r, s)
}
