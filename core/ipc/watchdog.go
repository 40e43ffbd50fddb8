package ipc

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/internal/gpu"
)

// probeEvery is how soon a kernel fault is noticed while the peer waits for this process.
const probeEvery = 100 * time.Millisecond

// watchdog looks for a kernel fault while counter writes are queued. After one they never run, and a
// program that makes no further call would leave its peer waiting.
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

// arm is called after a write has been queued.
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
	if !w.conn.writesPending() {
		return
	}
	w.mu.Lock()
	used := w.used
	w.mu.Unlock()
	for _, d := range used {
		_ = d.Probe() // a fault reaches the connection through OnLost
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

func (c *Conn) writesPending() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.deaf || c.finished {
		return false
	}
	for link := range c.rings {
		if _, pending := link.ours.Queued(); pending {
			return true
		}
	}
	return slices.ContainsFunc(c.out.lanes, func(l outLane) bool {
		_, pending := l.Queued()
		return pending
	})
}
