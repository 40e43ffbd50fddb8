package counter

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/internal/gpu"
)

// The relay copies counters between a memfd and a shadow that the peer does not have. It makes no driver
// call, and runs only while a write or a wait is outstanding.
var relayed struct {
	sync.Mutex
	counters []*Counter
	running  bool
	any      atomic.Bool // counters is not empty
	added    atomic.Bool
}

const (
	// A pause is an eighth of the time since the last change, so these bound it at 100 µs until a counter
	// has stood still for so long that its peer is probably stalled.
	briskAs      = 800 * time.Microsecond
	stalledAfter = time.Second
)

// A process that has seen its work finish may exit at once, so the peer must know of it by then.
func init() {
	gpu.OnProgress = func() {
		if relayed.any.Load() {
			relayOnce()
		}
	}
}

func startRelay(c *Counter) {
	relayed.Lock()
	defer relayed.Unlock()
	if !slices.Contains(relayed.counters, c) {
		relayed.counters = append(relayed.counters, c)
	}
	relayed.any.Store(true)
	if relayed.added.Store(true); !relayed.running {
		relayed.running = true
		go runRelay()
	}
}

func runRelay() {
	for changed := time.Now(); ; {
		if relayOnce() || relayed.added.Swap(false) {
			changed = time.Now()
		}
		relayed.Lock()
		relayed.running = len(relayed.counters) > 0
		running := relayed.running
		relayed.Unlock()
		if !running {
			return
		}
		if still := time.Since(changed); still < stalledAfter {
			gpu.Backoff(min(still, briskAs))
		} else {
			gpu.Backoff(still)
		}
	}
}

// relayOnce copies every counter, and drops those that have nothing outstanding.
func relayOnce() (changed bool) {
	relayed.Lock()
	defer relayed.Unlock()
	relayed.counters = slices.DeleteFunc(relayed.counters, func(c *Counter) bool {
		c.page.mu.Lock()
		defer c.page.mu.Unlock()
		copied, outstanding := c.relay()
		changed = changed || copied
		return !outstanding
	})
	relayed.any.Store(len(relayed.counters) > 0)
	return changed
}

// relay copies one counter. The caller holds the page's lock.
func (c *Counter) relay() (copied, outstanding bool) {
	if !c.page.needsRelay() {
		return false, false
	}
	from, to, goal := &c.page.shadow.words[c.index], &c.page.memfd[c.index], c.queued
	if c.queued == 0 { // the peer writes this one
		from, to, goal = to, from, c.awaited
	}
	copied = raise(to, min(read(from), goal))
	return copied, read(to) < goal
}
