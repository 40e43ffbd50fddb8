package ipc

import (
	"container/list"
	"context"
	"errors"
	"fmt"

	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/counter"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/wire"
)

// idleRegions bounds the allocations that stay mapped in the peer with no lease on them.
const idleRegions = 4096

// outbox is what a connection has lent. The connection's lock guards it.
type outbox struct {
	limits    Limits
	lastLease uint64
	lastID    uint64
	leases    map[uint64]*outLease
	bytes     int // of the leases' buffers
	wireBytes int // of their frames
	lent      map[*gpu.Alloc]int
	failed    map[*gpu.Alloc]error // how an allocation's last lease ended, if badly
	loss      error                // why the socket ended
	failure   error                // loss, if a lease was open then

	regions map[uint64]*outRegion // until DROPPED
	current map[regionKey]*outRegion
	idle    list.List // of current regions with no lease, oldest first
	pools   map[*mem.Pool]*outPool

	page   *counter.Page
	pageFD int // until PAGE is queued
	lanes  []outLane
}

func newOutbox() outbox {
	return outbox{
		limits: Limits{Leases: defaultLeases}, leases: map[uint64]*outLease{}, lent: map[*gpu.Alloc]int{}, failed: map[*gpu.Alloc]error{},
		regions: map[uint64]*outRegion{}, current: map[regionKey]*outRegion{}, pools: map[*mem.Pool]*outPool{}, pageFD: -1,
	}
}

// outLease is a message that the peer has not finished with.
type outLease struct {
	allocs    []*gpu.Alloc // a reference to each buffer's and event's record
	regions   []*outRegion
	bytes     int
	wireBytes int
	ring      *ringLink
}

type regionKey struct {
	root     *gpu.Alloc
	readOnly bool
}

// outRegion is an allocation that the peer may have mapped. It pins the memory, which its owner may
// go on using and may close, until the peer has unmapped it.
type outRegion struct {
	regionKey
	conn     *Conn
	id       uint64
	pool     *outPool
	leases   int
	idle     *list.Element
	recalled bool
}

// outPool is a pool whose handle has crossed.
type outPool struct {
	conn *Conn
	pool *mem.Pool
	id   uint64
}

// Recall implements gpu.Pin.
func (r *outRegion) Recall() error {
	r.conn.mu.Lock()
	defer r.conn.unlock()
	r.conn.retire(r)
	return nil
}

// Recall implements gpu.Pin. The peer's import would keep the pool's memory.
func (p *outPool) Recall() error {
	p.conn.mu.Lock()
	ours := p.conn.forgetPool(p)
	p.conn.unlock()
	if ours {
		return p.pool.Life().Unpin(p)
	}
	return nil
}

// forgetPool reports whether the caller must unpin the pool.
func (c *Conn) forgetPool(p *outPool) bool {
	if c.out.pools[p.pool] != p {
		return false
	}
	delete(c.out.pools, p.pool)
	c.socket.Queue(wire.Recall{ID: p.id}.Frame())
	return true
}

func (c *Conn) retirePool(p *outPool) {
	if p != nil && c.forgetPool(p) {
		p.pool.Device().Later(func() error { return p.pool.Life().Unpin(p) })
	}
}

// retire keeps later messages from using r, and recalls it once it has no lease.
func (c *Conn) retire(r *outRegion) {
	if c.out.current[r.regionKey] == r {
		delete(c.out.current, r.regionKey)
	}
	c.out.notIdle(r)
	if r.leases == 0 && !r.recalled {
		r.recalled = true
		c.socket.Queue(wire.Recall{ID: r.id}.Frame())
	}
}

func (o *outbox) notIdle(r *outRegion) {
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

func (c *Conn) onDone(done wire.Done) error {
	if c.out.leases[done.Lease] == nil {
		return fmt.Errorf("it returned lease %d, which it does not hold", done.Lease)
	}
	var failure error
	if done.Refused {
		failure = errs.Errorf(ErrRefused, "the peer could not import the message, or had closed before it received it")
	}
	c.endLease(done.Lease, failure)
	return nil
}

// failuresKept bounds the memory of failed leases that nobody asks about.
const failuresKept = wire.MaxLeases

func (c *Conn) endLease(id uint64, failure error) {
	o := &c.out
	l := o.leases[id]
	delete(o.leases, id)
	o.bytes -= l.bytes
	o.wireBytes -= l.wireBytes
	if l.ring != nil {
		c.unlink(l.ring)
	}
	for _, r := range l.regions {
		r.leases--
		if failure != nil {
			c.retirePool(r.pool)
		}
		if failure != nil || o.current[r.regionKey] != r {
			c.retire(r)
		} else if r.leases == 0 {
			r.idle = o.idle.PushBack(r)
		}
	}
	for o.idle.Len() > idleRegions {
		c.retire(o.idle.Front().Value.(*outRegion))
	}
	if len(o.failed) > failuresKept && !c.deaf {
		clear(o.failed)
	}
	for _, a := range l.allocs {
		if o.lent[a]--; o.lent[a] == 0 {
			delete(o.lent, a)
		}
		if failure != nil {
			o.failed[a] = failure
		}
		a.ReleaseSoon()
	}
}

func (c *Conn) onDropped(dropped wire.Dropped) error {
	r := c.out.regions[dropped.ID]
	if r == nil || !r.recalled {
		return fmt.Errorf("it dropped region %d, which was not recalled", dropped.ID)
	}
	c.unpin(r)
	return nil
}

func (c *Conn) unpin(r *outRegion) {
	delete(c.out.regions, r.id)
	r.root.Device().Later(func() error { return r.root.Unpin(r) })
}

// reclaimAll takes back everything, from a peer that can no longer touch it.
func (c *Conn) reclaimAll() {
	for id := range c.out.leases {
		c.out.failure = c.out.loss
		c.endLease(id, c.out.loss)
	}
	c.retireAll()
	for _, r := range c.out.regions {
		c.unpin(r)
	}
}

// WaitReturned waits until the peer has finished with every message in which this connection sent b, or
// another view of its allocation. The peer's GPU work on it is then done, so b may be read or overwritten
// on any stream.
//
// The memory is back also if the error matches [ErrPeerLost] or [ErrRefused], but what the peer was to
// write into it is not whole.
func (c *Conn) WaitReturned(ctx context.Context, b *memory.Buffer) error {
	buffer := (*gpu.Buffer)(b)
	if err := c.checkWith(ctx); err != nil {
		return err
	}
	if err := buffer.Enter(); err != nil {
		return err
	}
	defer buffer.Leave()
	a := buffer.Alloc()
	if err := c.await(ctx, func() bool { return c.out.lent[a] == 0 }); err != nil {
		return err
	}
	defer c.mu.Unlock()
	err := c.out.failed[a]
	if errors.Is(err, ErrRefused) {
		delete(c.out.failed, a)
	}
	return err
}
