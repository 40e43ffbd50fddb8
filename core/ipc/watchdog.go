package ipc

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// probeEvery is how soon a kernel fault is noticed while the peer waits for this process.
const probeEvery = 100 * time.Millisecond

// watchdog looks for a kernel fault while the peer waits for this process's GPU work: a counter's write is
// queued, or a message or a slot is in use. A program that makes no further call would leave it waiting.
type watchdog struct {
	conn  *Conn
	armed atomic.Bool

	mu      sync.Mutex
	timer   *time.Timer
	used    []*gpu.Device
	stopped bool
}

// use notes a device whose fault must be told to the peer.
func (w *watchdog) use(d *gpu.Device) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.stopped && !slices.Contains(w.used, d) {
		w.used = append(w.used, d)
		d.OnLost(w, w.conn.contextLost)
	}
}

func (w *watchdog) devices() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.used)
}

// arm is called after the peer has been given something to wait for.
func (w *watchdog) arm() {
	if w.armed.Load() || w.armed.Swap(true) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		w.timer = time.AfterFunc(probeEvery, w.check)
	} else {
		w.timer.Reset(probeEvery)
	}
}

func (w *watchdog) check() {
	w.armed.Store(false)
	if !w.conn.awaited() {
		return
	}
	w.mu.Lock()
	used := w.used
	w.mu.Unlock()
	for _, d := range used {
		if err := d.Probe(); d.Lost() == nil { // a fault reaches the connection through OnLost
			errs.Warn(err)
		}
	}
	w.arm()
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	for _, d := range w.used {
		d.OnLost(w, nil)
	}
}

func (c *Conn) awaited() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.deaf || c.finished {
		return false
	}
	inUse := c.in.leases - len(c.in.messages) - len(c.in.invitations)
	for link := range c.rings {
		if _, pending := link.ours.Queued(); pending || link.holding.Load() {
			return true
		}
		if link.reader {
			inUse--
		}
	}
	return inUse > 0 || slices.ContainsFunc(c.out.lanes, func(l outLane) bool {
		_, pending := l.Queued()
		return pending
	})
}
