package conn

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/ipcevent"
	"github.com/cugo/cugo/internal/pool"
	"github.com/cugo/cugo/internal/share"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// Outgoing is a message to send. ipc.Outgoing documents most of it.
type Outgoing struct {
	Buffers     []*gpu.Buffer
	Tensors     []wire.Tensor
	ReadOnly    bool
	Events      []*ipcevent.Event
	Descriptors []wire.Descriptor // Send takes over their fds, also if it fails
	Meta        []byte
	NoWait      bool // Send returns ErrNoRoom in place of waiting for the peer

	Ring       *wire.Ring // makes it an invitation; Send takes over its fds too
	Shadow     int        // with Ring, the shadow of its page or -1; likewise
	Attachment Attachment // lasts as long as the lease, if Send succeeds
}

// pendingMessage is a message on its way out. It owns its references and fds until it is committed.
type pendingMessage struct {
	message wire.Message
	lease   lentLease
	roots   []regionKey // of each buffer; zero for an empty one
	defines map[regionKey]*wire.Descriptor
	pools   map[*pool.Pool]*wire.Descriptor

	defineBytes int
	shadow      int
	noWait      bool
}

// ErrNoRoom is for a message with NoWait.
var ErrNoRoom = errors.New("the peer has no room")

func (p *pendingMessage) discard() {
	sys.Close(append(p.message.FDs(), p.shadow)...)
	for _, d := range p.defines {
		sys.Close(d.FDs...)
	}
	for _, d := range p.pools {
		sys.Close(d.FDs...)
	}
	errs.Warn(gpu.ReleaseAll(p.lease.refs))
}

// adoptExports takes the descriptors of from, and discards the rest.
func (p *pendingMessage) adoptExports(from *pendingMessage) {
	if p.defines == nil {
		p.defines, p.pools = from.defines, from.pools
	} else {
		maps.Copy(p.defines, from.defines)
		maps.Copy(p.pools, from.pools)
	}
	p.defineBytes, from.defines, from.pools = from.defineBytes, nil, nil
	from.discard()
}

// Send lends a message to the peer, whose work on it starts after the work now queued on s.
func (c *Conn) Send(ctx context.Context, s *gpu.Stream, m *Outgoing) error {
	p := pendingMessage{message: wire.Message{Descriptors: m.Descriptors, Ring: m.Ring, Meta: m.Meta}, lease: lentLease{attachment: m.Attachment}, noWait: m.NoWait}
	if p.shadow = -1; m.Ring != nil {
		p.shadow = m.Shadow
	}
	defer p.discard()
	if ctx.Err() != nil {
		return errs.Cancelled(ctx)
	}
	if len(m.Buffers) > 0 {
		if err := s.EnterLive("send"); err != nil {
			return err
		}
		defer s.Leave()
		c.faults.use(s.Device())
	}
	if err := p.pack(s, m); err != nil {
		return err
	}
	err := c.lockSending(ctx, &p)
	if err == nil {
		err = c.transmit(ctx, s, &p)
		<-c.sending
	}
	if errors.Is(err, ErrNoRoom) {
		c.update(func() { c.totals.Skipped++ })
	} else if flushed := c.socket.Flush(); err == nil && flushed != nil && !p.noWait {
		// So that the sender may exit. The message is on its way whatever this finds.
		defer c.countBlocked(time.Now())
		_ = c.awaitFlush(ctx, flushed)
	}
	return err
}

// lockSending takes c.sending. A message with noWait waits for another Send only while that is at work.
func (c *Conn) lockSending(ctx context.Context, p *pendingMessage) error {
	for start := time.Now(); p.noWait; gpu.Backoff(time.Since(start)) {
		select {
		case c.sending <- struct{}{}:
			return nil
		default:
		}
		if err := c.Err(); err != nil || c.stalled.Load() {
			return cmp.Or(err, ErrNoRoom)
		}
	}
	select {
	case c.sending <- struct{}{}:
		return nil
	case <-c.ended:
		return c.Err()
	case <-ctx.Done():
		return errs.Cancelled(ctx)
	}
}

// stall calls wait, which waits for the peer, unless p may not. It runs with c.sending held.
func (c *Conn) stall(p *pendingMessage, wait func() error) error {
	if p.noWait {
		return cmp.Or(c.Err(), ErrNoRoom)
	}
	c.stalled.Store(true)
	defer c.stalled.Store(false)
	defer c.countBlocked(time.Now())
	return wait()
}

func (c *Conn) countBlocked(since time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.Blocked += time.Since(since)
}

// awaitRoom is await, as a stall if try does not succeed at once.
func (c *Conn) awaitRoom(ctx context.Context, p *pendingMessage, try func() bool) error {
	c.mu.Lock()
	room := try()
	c.mu.Unlock()
	if room {
		return nil
	}
	c.socket.Flush() // try may have queued frames
	return c.stall(p, func() error { return c.await(ctx, try) })
}

// pack takes a reference to each of the message's buffers and events.
func (p *pendingMessage) pack(s *gpu.Stream, m *Outgoing) error {
	for i, b := range m.Buffers {
		var tensor wire.Tensor
		if m.Tensors != nil {
			tensor = m.Tensors[i]
		}
		if err := p.addBuffer(s, b, tensor, m.ReadOnly); err != nil {
			return err
		}
	}
	for _, e := range m.Events {
		life, err := e.Retain()
		if err != nil {
			return err
		}
		p.lease.refs, p.message.Events = append(p.lease.refs, reference{Lifetime: life}), append(p.message.Events, e.Descriptor())
	}
	frame := p.message.Frame()
	if p.lease.bodyBytes = len(frame.Body); len(frame.Body) > wire.MaxBody || len(frame.FDs) > wire.MaxFDs {
		return errs.Invalid("the message has %d bytes and %d file descriptors, and the limits are %d and %d", len(frame.Body), len(frame.FDs), wire.MaxBody, wire.MaxFDs)
	}
	return nil
}

func (p *pendingMessage) addBuffer(s *gpu.Stream, b *gpu.Buffer, tensor wire.Tensor, readOnly bool) error {
	if err := b.Enter(); err != nil {
		return err
	}
	defer b.Leave()
	root := b.Alloc().Root()
	if b.Traits()&gpu.Imported != 0 {
		return share.ErrForwarded(b.Traits())
	}
	if err := tensor.Check(b.Size()); err != nil {
		return errs.Invalid("%w", err)
	}
	encoded, key := wire.Buffer{Size: b.Size(), Tensor: tensor}, regionKey{}
	if b.Size() > 0 {
		if _, err := share.TransportOf(root); err != nil {
			return err
		}
		encoded.Offset, key = int(b.Ptr()-root.Ptr()), regionKey{root, readOnly || b.Traits()&gpu.ReadOnly != 0}
	}
	if err := b.Alloc().UseOn(s); err != nil {
		return err
	}
	b.Alloc().Retain()
	p.lease.refs, p.roots, p.message.Buffers = append(p.lease.refs, reference{&b.Alloc().Lifetime, b.Alloc().Reuses()}), append(p.roots, key), append(p.message.Buffers, encoded)
	p.lease.bytes += b.Size()
	return nil
}

func (c *Conn) awaitFlush(ctx context.Context, flushed <-chan struct{}) error {
	select {
	case <-flushed:
	case <-c.ended:
	case <-ctx.Done():
		return errs.Cancelled(ctx)
	}
	return nil
}

func (o *lender) hasRoom(l *lentLease) bool {
	return len(o.leases) == 0 || len(o.leases) < o.limits.Leases && o.bodyBytes+l.bodyBytes <= wire.MaxLeaseBytes &&
		(o.limits.Bytes == 0 || o.bytes+l.bytes <= o.limits.Bytes)
}

// transmit waits for room, makes the driver's calls, and commits p. It runs with c.sending held.
func (c *Conn) transmit(ctx context.Context, s *gpu.Stream, p *pendingMessage) error {
	if flushed := c.socket.Flush(); flushed != nil {
		if err := c.stall(p, func() error { return c.awaitFlush(ctx, flushed) }); err != nil {
			return err
		}
	}
	var ended error
	var roots []regionKey
	var pools []*pool.Pool
	err := c.awaitRoom(ctx, p, func() bool {
		if ended = c.state.err; ended == nil && !c.out.hasRoom(&p.lease) {
			return false
		}
		roots, pools = c.undefined(p)
		return true
	})
	if err = cmp.Or(err, ended); err == nil && p.noWait && len(p.roots) > 0 && s.Device().Blocked() {
		err = ErrNoRoom
	}
	if err == nil {
		err = c.exportWhenRoom(ctx, p, roots, pools)
	}
	if err == nil && len(p.roots) > 0 {
		err = c.signal(ctx, s, p)
	}
	// A region may be recalled while the lock is free, and then needs exporting again.
	for committed := false; err == nil && !committed; {
		c.update(func() {
			roots, pools = c.undefined(p)
			if err = c.state.err; err == nil && len(roots)+len(pools) == 0 {
				c.commit(p)
				committed = true
			}
		})
		if err == nil {
			err = c.exportWhenRoom(ctx, p, roots, pools)
		}
	}
	return err
}

// exportWhenRoom describes what the peer lacks, and waits until the peer may be given it.
func (c *Conn) exportWhenRoom(ctx context.Context, p *pendingMessage, roots []regionKey, pools []*pool.Pool) error {
	if len(roots)+len(pools) == 0 {
		return nil
	}
	// The export has a message of its own, since it may outlast this call.
	fresh := &pendingMessage{defineBytes: p.defineBytes, shadow: -1}
	for _, key := range p.roots {
		if key.root != nil {
			key.root.Retain()
			fresh.lease.refs = append(fresh.lease.refs, reference{Lifetime: &key.root.Lifetime})
		}
	}
	aside := ctx
	if len(roots) == 1 && len(pools) == 0 {
		if _, pooled := roots[0].root.Backing().(*pool.Pool); pooled {
			aside = roots[0].root.Device().UnlessPrompt(ctx)
		}
	}
	finished, err := gpu.Aside(aside, func() error { return fresh.export(roots, pools) }, fresh.discard)
	if finished {
		p.adoptExports(fresh)
	}
	if err != nil {
		return err
	}
	return c.awaitRoom(ctx, p, func() bool { return c.state.err != nil || c.roomToDefine(p) })
}

// commit queues the pendingMessage's frames, and takes over what they use.
func (c *Conn) commit(p *pendingMessage) {
	o := &c.out
	if o.pageFDs != noFDs {
		c.offerShadow(o.pageFDs.Shadow)
		c.socket.Queue(wire.Page{FD: o.pageFDs.Page}.Frame())
		o.pageFDs = noFDs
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
	for _, a := range lease.refs {
		o.lent[a.Lifetime]++
		delete(o.failed, a.Lifetime)
	}
	if lease.attachment != nil {
		c.attachments[lease.attachment] = struct{}{}
	}
	o.lastLease++
	o.leases[o.lastLease], p.message.Lease = &lease, o.lastLease
	o.bytes += lease.bytes
	c.totals.Sent++
	c.totals.SentBytes += lease.bytes
	o.bodyBytes += lease.bodyBytes
	c.offerShadow(p.shadow)
	c.socket.Queue(p.message.Frame())
	p.message, p.lease, p.shadow = wire.Message{}, lentLease{}, -1
}
