package ipc

import (
	"context"
	"slices"
	"time"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/counter"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// Outgoing is a message to send. Each of its lists holds at most 1,024 items.
type Outgoing struct {
	// Buffers are lent to the peer. They are buffers or views of any shareable kind.
	Buffers []*memory.Buffer
	// Tensors, unless nil, has one element for each buffer.
	Tensors []Tensor
	// ReadOnly tells the peer not to write to the buffers. Its copies and fills are refused, and virtual
	// memory is mapped read-only. It guards against mistakes, not against the peer.
	ReadOnly bool
	// Events are kept alive until the peer has finished with them.
	Events []*Event
	// Descriptors travel bare, with no ordering and no lifetime. They stay the sender's to close.
	Descriptors []Descriptor
	// Meta is the user's own bytes, at most 1 MiB.
	Meta []byte
}

// Send lends b to the peer, with the user's own bytes. See [Conn.SendMessage].
func (c *Conn) Send(ctx context.Context, s *core.Stream, b *memory.Buffer, meta []byte) error {
	return c.SendMessage(ctx, s, Outgoing{Buffers: []*memory.Buffer{b}, Meta: meta})
}

// SendMessage sends a message. The peer's work on its buffers starts after the work now queued on s, which
// may be nil if there are none. It copies no GPU memory and does not wait for the GPU, but blocks at the
// connection's [Limits], and while the peer does not read. With an error, nothing was sent.
//
// The buffers may be closed at once: their memory is neither freed nor reused until the peer has finished.
// To write to one again, first call [Conn.WaitReturned].
//
// It fails if work on s rests on data that a lost peer left unfinished. A loss that comes after the call is
// not passed on, so a relay that must vouch for its results first calls [Message.Wait] on their inputs.
func (c *Conn) SendMessage(ctx context.Context, s *core.Stream, m Outgoing) error {
	return c.send(ctx, (*gpu.Stream)(s), m, nil)
}

// parcel is a message on its way out. It owns its references and fds until it is committed.
type parcel struct {
	message wire.Message
	lease   outLease
	roots   []regionKey // of each buffer; zero for an empty one
	defines map[regionKey]*wire.Descriptor
	pools   map[*mem.Pool]*wire.Descriptor
}

func (p *parcel) discard() {
	sys.Close(p.message.FDs()...)
	for _, d := range p.defines {
		sys.Close(d.FDs...)
	}
	for _, d := range p.pools {
		sys.Close(d.FDs...)
	}
	errs.Warn(gpu.ReleaseAll(p.lease.allocs))
}

// send takes over the fds of a ring's link, which may be nil.
func (c *Conn) send(ctx context.Context, s *gpu.Stream, m Outgoing, link *ringLink) error {
	var p parcel
	defer p.discard()
	if link != nil {
		p.message.Ring, p.lease.ring = link.invitation, link
	}
	if err := c.checkWith(ctx); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return errs.Cancelled(ctx)
	}
	if len(m.Buffers) > 0 {
		if err := s.EnterLive("send"); err != nil {
			return err
		}
		defer s.Leave()
		c.health.use(s.Device())
	}
	if err := p.pack(s, m); err != nil {
		return err
	}
	select {
	case c.sending <- struct{}{}:
	case <-c.ended:
		return c.Err()
	case <-ctx.Done():
		return errs.Cancelled(ctx)
	}
	err := c.dispatch(ctx, s, &p)
	<-c.sending
	if err == nil {
		// So that the sender may exit. The message is on its way whatever this finds.
		_ = c.awaitFlush(ctx)
	}
	return err
}

func (p *parcel) pack(s *gpu.Stream, m Outgoing) error {
	switch {
	case max(len(m.Buffers), len(m.Events), len(m.Descriptors)) > wire.MaxItems:
		return errs.Invalid("a message holds at most %d each of buffers, events and descriptors", wire.MaxItems)
	case len(m.Meta) > wire.MaxMeta:
		return errs.Invalid("%d bytes of Meta are above the limit of %d", len(m.Meta), wire.MaxMeta)
	case m.Tensors != nil && len(m.Tensors) != len(m.Buffers):
		return errs.Invalid("the message has %d tensors for %d buffers", len(m.Tensors), len(m.Buffers))
	}
	p.message.Meta = m.Meta
	for i, b := range m.Buffers {
		var tensor wire.Tensor
		if m.Tensors != nil {
			tensor = m.Tensors[i].encode()
		}
		if err := withRoot(b, func(b *gpu.Buffer, root *gpu.Alloc) error { return p.addBuffer(s, b, root, tensor, m.ReadOnly) }); err != nil {
			return err
		}
	}
	for _, e := range m.Events {
		if err := e.enter(); err != nil {
			return err
		}
		e.shared.life.Retain()
		e.ref.Leave()
		d, _ := e.Descriptor().encode() // any event descriptor is valid
		p.lease.allocs, p.message.Events = append(p.lease.allocs, &e.shared.life), append(p.message.Events, d)
	}
	for _, descriptor := range m.Descriptors {
		d, err := encodeAny(descriptor)
		if err != nil {
			return err
		}
		p.message.Descriptors = append(p.message.Descriptors, d)
	}
	frame := p.message.Frame()
	if p.lease.wireBytes = len(frame.Body); len(frame.Body) > wire.MaxBody || len(frame.FDs) > wire.MaxFDs {
		return errs.Invalid("the message has %d bytes and %d file descriptors, and the limits are %d and %d", len(frame.Body), len(frame.FDs), wire.MaxBody, wire.MaxFDs)
	}
	return nil
}

func (p *parcel) addBuffer(s *gpu.Stream, b *gpu.Buffer, root *gpu.Alloc, tensor wire.Tensor, readOnly bool) error {
	if b.Traits()&gpu.Imported != 0 {
		return errForwarded()
	}
	if err := tensor.Check(b.Size()); err != nil {
		return errs.Invalid("%w", err)
	}
	encoded, key := wire.Buffer{Size: b.Size(), Tensor: tensor}, regionKey{}
	if b.Size() > 0 {
		if _, err := transport(root); err != nil {
			return err
		}
		encoded.Offset, key = int(b.Ptr()-root.Ptr()), regionKey{root, readOnly || b.Traits()&gpu.ReadOnly != 0}
	}
	if err := b.Alloc().UseOn(s); err != nil {
		return err
	}
	b.Alloc().Retain()
	p.lease.allocs, p.roots, p.message.Buffers = append(p.lease.allocs, b.Alloc()), append(p.roots, key), append(p.message.Buffers, encoded)
	p.lease.bytes += b.Size()
	return nil
}

func (c *Conn) awaitFlush(ctx context.Context) error {
	if flushed := c.socket.Flush(); flushed != nil {
		select {
		case <-flushed:
		case <-c.ended:
		case <-ctx.Done():
			return errs.Cancelled(ctx)
		}
	}
	return nil
}

func (o *outbox) hasRoom(l *outLease) bool {
	return len(o.leases) == 0 || len(o.leases) < o.limits.Leases && o.wireBytes+l.wireBytes <= wire.MaxLeaseBytes &&
		(o.limits.Bytes == 0 || o.bytes+l.bytes <= o.limits.Bytes)
}

// dispatch runs with c.sending held.
func (c *Conn) dispatch(ctx context.Context, s *gpu.Stream, p *parcel) error {
	if err := c.awaitFlush(ctx); err != nil {
		return err
	}
	if err := c.await(ctx, func() bool { return c.err != nil || c.out.hasRoom(&p.lease) }); err != nil {
		return err
	}
	for signalled := len(p.roots) == 0; ; signalled = true {
		if err := c.err; err != nil {
			c.mu.Unlock()
			return err
		}
		roots, pools := c.undefined(p)
		if signalled && len(roots)+len(pools) == 0 {
			c.commit(p)
			c.unlock()
			return nil
		}
		c.mu.Unlock()
		if err := p.export(roots, pools); err != nil {
			return err
		}
		if !signalled {
			if err := c.signal(ctx, s, &p.message); err != nil {
				return err
			}
		}
		c.mu.Lock()
	}
}

// undefined lists what the peer lacks, and the parcel has no definition of.
func (c *Conn) undefined(p *parcel) (roots []regionKey, pools []*mem.Pool) {
	for _, key := range p.roots {
		if key.root == nil || c.out.current[key] != nil {
			continue
		}
		if p.defines[key] == nil {
			roots = append(roots, key)
		}
		if pool, ok := key.root.Backing().(*mem.Pool); ok && c.out.pools[pool] == nil && p.pools[pool] == nil && !slices.Contains(pools, pool) {
			pools = append(pools, pool)
		}
	}
	return roots, pools
}

func (p *parcel) export(roots []regionKey, pools []*mem.Pool) error {
	if len(roots)+len(pools) > 0 && p.defines == nil {
		p.defines, p.pools = map[regionKey]*wire.Descriptor{}, map[*mem.Pool]*wire.Descriptor{}
	}
	for _, pool := range pools {
		d, err := describePool(pool.FD(), pool.Origin())
		if err != nil {
			return err
		}
		p.pools[pool] = &d
	}
	for _, key := range roots {
		if p.defines[key] != nil {
			continue
		}
		d, err := describeRoot(key.root)
		if err != nil {
			return err
		}
		p.defines[key] = &d
	}
	return nil
}

func describeRoot(root *gpu.Alloc) (wire.Descriptor, error) {
	via, err := transport(root)
	switch via {
	case ViaPool:
		return describePoolBuffer(root, 0, root.Size())
	case ViaFD:
		return describeVirtual(wire.KindFD, root, 0, root.Size())
	case ViaFabric:
		return describeVirtual(wire.KindFabric, root, 0, root.Size())
	case ViaLegacy:
		return describeLegacy(root, 0, root.Size())
	}
	return wire.Descriptor{}, err
}

// commit queues the parcel's frames, and takes over what they use.
func (c *Conn) commit(p *parcel) {
	o := &c.out
	if o.pageFD >= 0 {
		c.socket.Queue(wire.Page{FD: o.pageFD}.Frame())
		o.pageFD = -1
	}
	lease := p.lease
	for i, key := range p.roots {
		if key.root != nil {
			r := c.region(p, key)
			r.leases++
			o.notIdle(r)
			lease.regions, p.message.Buffers[i].Region = append(lease.regions, r), r.id
		}
	}
	for _, a := range lease.allocs {
		o.lent[a]++
		delete(o.failed, a)
	}
	if lease.ring != nil {
		c.rings[lease.ring] = struct{}{}
	}
	o.lastLease++
	o.leases[o.lastLease], p.message.Lease = &lease, o.lastLease
	o.bytes += lease.bytes
	o.wireBytes += lease.wireBytes
	c.socket.Queue(p.message.Frame())
	p.message, p.lease = wire.Message{}, outLease{}
}

// region returns the peer's region for key, after defining it if there is none.
func (c *Conn) region(p *parcel, key regionKey) *outRegion {
	o := &c.out
	if r := o.current[key]; r != nil {
		return r
	}
	r := &outRegion{regionKey: key, conn: c}
	define := wire.Define{ReadOnly: key.readOnly, Descriptor: *p.defines[key]}
	delete(p.defines, key)
	if pool, ok := key.root.Backing().(*mem.Pool); ok {
		if o.pools[pool] == nil {
			o.lastID++
			o.pools[pool] = &outPool{c, pool, o.lastID}
			pool.Life().Pin(o.pools[pool])
			c.socket.Queue((&wire.Define{ID: o.lastID, Descriptor: *p.pools[pool]}).Frame())
			delete(p.pools, pool)
		}
		r.pool = o.pools[pool]
		define.Pool = r.pool.id
	}
	o.lastID++
	r.id, define.ID = o.lastID, o.lastID
	o.regions[r.id], o.current[key] = r, r
	key.root.Pin(r)
	c.socket.Queue(define.Frame())
	return r
}

// outLane is a counter, and the stream that last wrote it. Streams finish out of order, so a counter
// serves one at a time.
type outLane struct {
	*counter.Lane
	stream *gpu.Stream
}

// signal queues the write that tells the peer's GPU that the message is complete, unless it is already.
func (c *Conn) signal(ctx context.Context, s *gpu.Stream, m *wire.Message) error {
	idle, err := s.Idle()
	if err == nil {
		err = s.Broken() // what rests on unfinished data must not go on as good
	}
	if idle || err != nil {
		return err
	}
	if c.out.page == nil { // only Send writes it
		page, fd, err := counter.New(counter.Size)
		if err != nil {
			return err
		}
		c.mu.Lock()
		c.out.page, c.out.pageFD = page, fd
		c.mu.Unlock()
	}
	for start := time.Now(); !c.claimLane(s, m); gpu.Nap(time.Since(start)) {
		if ctx.Err() != nil {
			return errs.Cancelled(ctx)
		}
		if err := c.Err(); err != nil {
			return err
		}
	}
	defer c.health.arm()
	return c.out.lanes[m.Lane].Signal(s, m.Value)
}

func (c *Conn) claimLane(s *gpu.Stream, m *wire.Message) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := &c.out
	i := slices.IndexFunc(o.lanes, func(l outLane) bool { return l.stream == s })
	if i < 0 {
		i = slices.IndexFunc(o.lanes, func(l outLane) bool { _, pending := l.Queued(); return !pending })
	}
	if i < 0 {
		if i = len(o.lanes); i == wire.Lanes {
			return false
		}
		o.lanes = append(o.lanes, outLane{Lane: o.page.Lane(i)})
	}
	last, _ := o.lanes[i].Queued()
	o.lanes[i].stream, m.Lane, m.Value = s, i, last+1
	return true
}
