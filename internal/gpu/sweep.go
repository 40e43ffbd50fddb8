package gpu

import (
	"sync"

	"github.com/cugo/cugo/bindings"
)

// sweeps is shared by stream synchronizes, at whose end the driver goes through all pools of the process.
// Driver 580 then corrupts the lock of a pool that another thread is importing. An event's synchronize,
// and the calls that wait for a whole context to free something, make no such sweep.
var sweeps sync.RWMutex

// Synchronize is the only way to call cuStreamSynchronize. The stream should be idle, since imports of
// pools wait for the call.
func (d *Device) Synchronize(stream bindings.Stream) error {
	sweeps.RLock()
	defer sweeps.RUnlock()
	return d.relaxed.StreamSynchronize(stream)
}

// BetweenSweeps runs fn while no Synchronize is under way.
func BetweenSweeps(fn func()) {
	sweeps.Lock()
	defer sweeps.Unlock()
	fn()
}
