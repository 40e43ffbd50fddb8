package conn

import (
	"container/list"
	"fmt"
	"slices"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/pool"
	"github.com/cugo/cugo/internal/share"
	"github.com/cugo/cugo/internal/wire"
)

// idleRegions bounds the allocations that stay mapped in the peer with no lease on them.
const idleRegions = 4096

type regionKey struct {
	root     *gpu.Alloc
	readOnly bool
}

// lentRegion is an allocation that the peer may have mapped. It keeps the memory, which its owner may
// go on using and may close, until the peer has unmapped it.
type lentRegion struct {
	regionKey
	conn      *Conn
	id        uint64
	pool      *lentPool
	leases    int
	idle      *list.Element
	recalled  bool
	legacy    bool
	bodyBytes int // of its DEFINE
}

// lentPool is a pool whose handle has crossed.
type lentPool struct {
	conn *Conn
	pool *pool.Pool
	id   uint64
}

// Recall implements gpu.Importer.
func (r *lentRegion) Recall() error {
	r.conn.update(func() { r.conn.retire(r) })
	return nil
}

// Recall implements gpu.Importer. The peer's import would keep the pool's memory.
func (p *lentPool) Recall() error {
	var ours bool
	p.conn.update(func() { ours = p.conn.forgetPool(p) })
	if ours {
		return p.pool.Life().RemoveImporter(p)
	}
	return nil
}

// forgetPool reports whether the caller must remove p from the pool's importers.
func (c *Conn) forgetPool(p *lentPool) bool {
	if c.out.pools[p.pool] != p {
		return false
	}
	delete(c.out.pools, p.pool)
	c.socket.Queue(wire.Recall{ID: p.id}.Frame())
	return true
}

func (c *Conn) retirePool(p *lentPool) {
	if p != nil && c.forgetPool(p) {
		p.pool.Device().Later(func() error { return p.pool.Life().RemoveImporter(p) })
	}
}

// retire keeps later messages from using r, and recalls it once it has no lease.
func (c *Conn) retire(r *lentRegion) {
	if c.out.current[r.regionKey] == r {
		delete(c.out.current, r.regionKey)
	}
	c.out.notIdle(r)
	if r.leases == 0 && !r.recalled {
		r.recalled = true
		c.out.recalledBytes += r.root.Size()
		c.socket.Queue(wire.Recall{ID: r.id}.Frame())
	}
}

func (o *lender) notIdle(r *lentRegion) {
	if r.idle != nil {
		o.idle.Remove(r.idle)
		r.idle = nil
		o.idleBytes -= r.root.Size()
	}
}

// retireExcess recalls the regions that have been idle for longest. If their owner closed them while the
// peer was stopped, they could not be freed, so the limit on bytes bounds them too. The latest one stays
// whatever its size, so that views of one large allocation are not mapped again and again.
func (c *Conn) retireExcess() {
	o := &c.out
	for o.idle.Len() > idleRegions || o.idle.Len() > 1 && o.limits.Bytes > 0 && o.idleBytes > o.limits.Bytes {
		c.retire(o.idle.Front().Value.(*lentRegion))
	}
}

// The peer counts a recalled pool until its regions are dropped, and this side does not. Each such pool has
// a region, whose frame is the larger, so half of the format's limits is safe.
const (
	mostRegions     = wire.MaxDefinitions / 2
	mostDefineBytes = wire.MaxDefineBytes / 2
)

// roomToDefine reports whether the peer may be given p's new regions now. If not, it recalls idle regions.
func (c *Conn) roomToDefine(p *pendingMessage) bool {
	o := &c.out
	if len(p.defines) == 0 {
		return true
	}
	if len(o.regions)+len(p.defines) > mostRegions || o.defineBytes+p.defineBytes > mostDefineBytes {
		for o.idle.Len() > 0 {
			c.retire(o.idle.Front().Value.(*lentRegion))
		}
		return false
	}
	return o.limits.Bytes == 0 || o.recalledBytes <= o.limits.Bytes
}

func (c *Conn) retireAll() {
	for _, r := range c.out.current {
		c.retire(r)
	}
	for _, p := range c.out.pools {
		c.retirePool(p)
	}
}

func (c *Conn) onDropped(dropped wire.Dropped) error {
	if _, offer := c.out.offers[dropped.ID]; offer {
		delete(c.out.offers, dropped.ID)
		return nil
	}
	r := c.out.regions[dropped.ID]
	if r == nil || !r.recalled {
		return fmt.Errorf("it dropped region %d, which was not recalled", dropped.ID)
	}
	c.forgetRegion(r)
	return nil
}

// forgetRegion ends a recalled region, which the peer no longer maps.
func (c *Conn) forgetRegion(r *lentRegion) {
	c.out.recalledBytes -= r.root.Size()
	if c.out.defineBytes -= r.bodyBytes; r.legacy {
		c.out.legacy--
	}
	delete(c.out.regions, r.id)
	r.root.Device().Later(func() error { return r.root.RemoveImporter(r) })
	c.finishIfNothingLent()
}

// undefined lists what the peer lacks, and the pendingMessage has no definition of.
func (c *Conn) undefined(p *pendingMessage) (roots []regionKey, pools []*pool.Pool) {
	for _, key := range p.roots {
		if key.root == nil || c.out.current[key] != nil {
			continue
		}
		if p.defines[key] == nil {
			roots = append(roots, key)
		}
		if from, ok := key.root.Backing().(*pool.Pool); ok && c.out.pools[from] == nil && p.pools[from] == nil && !slices.Contains(pools, from) {
			pools = append(pools, from)
		}
	}
	return roots, pools
}

func (p *pendingMessage) export(roots []regionKey, pools []*pool.Pool) error {
	if len(roots)+len(pools) > 0 && p.defines == nil {
		p.defines, p.pools = map[regionKey]*wire.Descriptor{}, map[*pool.Pool]*wire.Descriptor{}
	}
	for _, from := range pools {
		d, err := share.DescribePool(from.FD(), from.Origin())
		if err != nil {
			return err
		}
		p.pools[from] = &d
	}
	for _, key := range roots {
		if p.defines[key] != nil {
			continue
		}
		d, err := share.Describe(key.root)
		if err != nil {
			return err
		}
		p.defines[key] = &d
		if p.defineBytes += len((&wire.Define{Descriptor: d}).Frame().Body); p.defineBytes > mostDefineBytes {
			return errs.Invalid("the message's buffers have too many chunks: describing them takes more than %d bytes", mostDefineBytes)
		}
	}
	return nil
}

// region returns the peer's region for key, after defining it if there is none.
func (c *Conn) region(p *pendingMessage, key regionKey) *lentRegion {
	o := &c.out
	if r := o.current[key]; r != nil {
		return r
	}
	r := &lentRegion{regionKey: key, conn: c}
	define := wire.Define{ReadOnly: key.readOnly, Descriptor: *p.defines[key]}
	delete(p.defines, key)
	if from, ok := key.root.Backing().(*pool.Pool); ok {
		if o.pools[from] == nil {
			o.lastID++
			o.pools[from] = &lentPool{c, from, o.lastID}
			from.Life().AddImporter(o.pools[from])
			c.socket.Queue((&wire.Define{ID: o.lastID, Descriptor: *p.pools[from]}).Frame())
			delete(p.pools, from)
		}
		r.pool = o.pools[from]
		define.Pool = r.pool.id
	}
	o.lastID++
	r.id, define.ID = o.lastID, o.lastID
	o.regions[r.id], o.current[key] = r, r
	key.root.AddImporter(r)
	frame := define.Frame()
	r.bodyBytes, r.legacy = len(frame.Body), define.Descriptor.Kind == wire.KindLegacy
	if o.defineBytes += r.bodyBytes; r.legacy {
		o.legacy++
	}
	c.socket.Queue(frame)
	return r
}
