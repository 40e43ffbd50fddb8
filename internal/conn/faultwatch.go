package conn

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// probeEvery is how soon a kernel fault is noticed while the peer waits for this process.
const probeEvery = 100 * time.Millisecond

// faultWatch looks for a kernel fault while the peer waits for this process's GPU work: a counter's write is
// queued, or a message or a slot is in use. A program that makes no further call would leave it waiting.
type faultWatch struct {
	conn  *Conn
	armed atomic.Bool

	// Under the connection's lock:
	timer   *time.Timer
	used    []*gpu.Device
	stopped bool
}

// use notes a device whose fault must be told to the peer.
func (w *faultWatch) use(d *gpu.Device) {
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	if !w.stopped && !slices.Contains(w.used, d) {
		w.used = append(w.used, d)
		d.OnLost(w, w.conn.contextLost)
	}
}

// arm is called after the peer has been given something to wait for.
func (w *faultWatch) arm() {
	if w.armed.Load() || w.armed.Swap(true) {
		return
	}
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	if w.timer == nil {
		w.timer = time.AfterFunc(probeEvery, w.check)
	} else {
		w.timer.Reset(probeEvery)
	}
}

func (w *faultWatch) check() {
	w.armed.Store(false)
	if !w.conn.peerWaits() {
		return
	}
	w.conn.mu.Lock()
	used := w.used
	w.conn.mu.Unlock()
	for _, d := range used {
		if err := d.Probe(); d.Lost() == nil { // a fault reaches the connection through OnLost
			errs.Warn(err)
		}
	}
	w.arm()
}

func (w *faultWatch) stop() {
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	w.stopped = true
	for _, d := range w.used {
		d.OnLost(w, nil)
	}
}

// ExpectPeerToWait is called by an Attachment once its PeerWaits may be true.
func (c *Conn) ExpectPeerToWait() { c.faults.arm() }

// peerWaits reports whether the peer may be waiting for this process's GPU work.
func (c *Conn) peerWaits() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.state.connected() {
		return false
	}
	for a := range c.attachments {
		if a.PeerWaits() {
			return true
		}
	}
	inUse := c.in.leases - len(c.in.messages) - len(c.in.invitations) - c.in.attached
	return inUse > 0 || slices.ContainsFunc(c.out.counters, func(counter streamCounter) bool {
		_, pending := counter.Queued()
		return pending
	})
}
