package conn

import (
	"container/list"
	"fmt"
	"slices"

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
	conn     *Conn
	id       uint64
	pool     *lentPool
	leases   int
	idle     *list.Element
	recalled bool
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
		c.socket.Queue(wire.Recall{ID: r.id}.Frame())
	}
}

func (o *lender) notIdle(r *lentRegion) {
	if r.idle != nil {
		o.idle.Remove(r.idle)
		r.idle = nil
	}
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
	r := c.out.regions[dropped.ID]
	if r == nil || !r.recalled {
		return fmt.Errorf("it dropped region %d, which was not recalled", dropped.ID)
	}
	c.forgetRegion(r)
	return nil
}

func (c *Conn) forgetRegion(r *lentRegion) {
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
	c.socket.Queue(define.Frame())
	return r
}
