package gpu

import (
	"sync/atomic"
	"time"
)

// Gate lets Close race with use. Calls enter it for as long as they hold a
// handle; whoever leaves a shut gate last disposes of the handle.
type Gate struct{ state atomic.Int32 }

const (
	shut  = 1 << 30
	alone = 1 << 29
)

// Enter reports whether the gate is open. If so, Leave must follow.
func (g *Gate) Enter() bool {
	for {
		state := g.state.Load()
		if state&shut != 0 {
			return false
		}
		if g.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

// join is an Enter that also works on a shut gate, for as long as somebody inside keeps the handle valid.
func (g *Gate) join() bool {
	for {
		state := g.state.Load()
		if state == shut {
			return false
		}
		if g.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

// enterAlone is an Enter that fails unless the gate is empty, and that others can see through
// hasLoner. They may still enter.
func (g *Gate) enterAlone() bool { return g.state.CompareAndSwap(0, alone) }

func (g *Gate) leaveAlone() (last bool) { return g.state.Add(-alone) == shut }

func (g *Gate) hasLoner() bool { return g.state.Load()&alone != 0 }

// Hold enters once more, for a caller that is inside already.
func (g *Gate) Hold() { g.state.Add(1) }

// Leave reports whether the caller must dispose of the object.
func (g *Gate) Leave() (last bool) { return g.state.Add(-1) == shut }

// Shut reports whether the caller must dispose of the object: it is the first to
// shut the gate, and nobody is inside.
func (g *Gate) Shut() (last bool) { return g.state.Or(shut) == 0 }

// ShutAndWait is Shut that waits for those inside, so that the caller disposes of the object
// unless the gate was shut already. Calls to it must not overlap.
func (g *Gate) ShutAndWait() (last bool) {
	if !g.Enter() {
		return false
	}
	g.Shut()
	for start := time.Now(); !g.state.CompareAndSwap(shut+1, shut); {
		Nap(time.Since(start))
	}
	return true
}

// IsShut reports whether Shut has been called.
func (g *Gate) IsShut() bool { return g.state.Load()&shut != 0 }

func (g *Gate) occupied() bool { return g.state.Load()&^shut != 0 }
