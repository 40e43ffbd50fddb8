package ipc

import (
	"time"

	"github.com/cugo/cugo/internal/gpu"
)

// Totals only grow, and can be read after Close. A [Conn] counts messages, among them invitations to rings.
// A [Ring] counts the frames that it publishes, and a [RingReader] those that it takes.
type Totals struct {
	Sent          int // messages or frames
	SentBytes     int // of their buffers
	Received      int // those that a call has returned
	ReceivedBytes int // of their buffers
	// Skipped counts the calls of [Conn.TrySend] or [Ring.TryAcquire] that found no room.
	Skipped int
	// Refused counts the messages, either way, that could not be imported, and those sent that the peer closed
	// before it received. For a ring it counts the readers that never joined.
	Refused int
	// Lost counts the messages that a lost peer had not returned, and those that were dropped because it had
	// not finished them. For a ring it counts the readers that were lost or dropped.
	Lost int
	// Blocked is the time that sends, or [Ring.Acquire], have waited for the peer.
	Blocked time.Duration
}

// Totals reads what the connection has counted over its life.
func (c *Conn) Totals() Totals { return Totals(gpu.OrZero(c.impl()).Totals()) }

// Totals reads what the ring has counted over its life.
func (r *Ring) Totals() Totals { return Totals(gpu.OrZero(r.impl()).Totals()) }

// Totals reads what the reader has counted over its life.
func (r *RingReader) Totals() Totals { return Totals(gpu.OrZero(r.impl()).Totals()) }
