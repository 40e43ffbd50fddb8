package conn

import (
	"context"
	"time"

	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

const (
	// exitGrace is how long GPU work may go on after the last process has closed the socket. On an H200 it
	// was 40 ms. A pidfd tells of the peer itself, but not of a child that it forked.
	exitGrace = 500 * time.Millisecond
	// releaseEvery is how often counters are raised again while a lost peer's GPU may lower them.
	releaseEvery = 5 * time.Millisecond
	// legacyWait is how long Shutdown waits for legacy handles to be closed.
	legacyWait = 250 * time.Millisecond
	// lingerFor is how long a closing socket waits for the peer to read the last frames.
	lingerFor = 5 * time.Second
)

// Close ends sending and receiving, and does not wait.
func (c *Conn) Close() {
	leak.Untrack(c)
	c.update(func() { c.apply(c.state.userClosed()) })
}

// Abort is Close that also lets go of the streams that wait for the peer's writes.
func (c *Conn) Abort() {
	leak.Untrack(c)
	c.update(func() { c.apply(c.state.userAborted()) })
}

// Shutdown is Close that waits until nothing is lent either way.
func (c *Conn) Shutdown(ctx context.Context) error {
	c.Close()
	select {
	case <-c.returned:
	case <-ctx.Done():
		return errs.Cancelled(ctx)
	}
	for over := false; !over; {
		select {
		case <-c.finished:
			over = true
		case <-time.After(legacyWait):
			over = c.mayLeaveLegacy()
		case <-ctx.Done():
			return errs.Cancelled(ctx)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.out.lostLease {
		return c.state.loss
	}
	return nil
}

// mayLeaveLegacy reports whether Shutdown may return while legacy handles are still open. This side's own
// are waited for as long as that helps the peer, and no other peer stands in the way.
func (c *Conn) mayLeaveLegacy() bool {
	c.mu.Lock()
	finishing, owed := c.state.phase == finished, c.in.legacy > 0 && c.state.connected()
	c.mu.Unlock()
	return !finishing && c.socket.Flush() == nil && (!owed || gpu.WaitsForPeers())
}

func (c *Conn) peerExited() { c.update(func() { c.apply(c.state.peerExited()) }) }

// contextLost tells the peer that the writes it waits for will never run.
func (c *Conn) contextLost(err error) {
	first := false
	c.update(func() {
		if first = c.state.connected(); !first {
			return
		}
		// With a second device, or with host memory, something could still be using what was shared.
		// Otherwise the lost context frees nothing and reuses nothing, so the peer need not be waited for.
		oneDevice := len(c.faults.used) == 1
		c.socket.Queue(wire.Fault{Stopped: oneDevice && !c.in.hostMemory, Text: err.Error()}.Frame())
		c.apply(c.state.socketEnded(err, oneDevice) | refuseQueued)
	})
	if first {
		go c.closeSocket()
	}
}

// apply takes the actions that a change of state asked for. The caller is inside update.
func (c *Conn) apply(todo actions) {
	if todo&wakeSenders != 0 {
		close(c.ended)
	}
	if todo&sendGoodbye != 0 {
		c.socket.Queue(wire.Goodbye{}.Frame())
		c.retireAll()
	}
	if todo&releaseStreams != 0 {
		c.releaseStreams()
	}
	if todo&dropBorrowed != 0 {
		c.peerLeft.Store(true)
		if c.in.page == nil || !c.in.page.Provisional() { // or else Recv finds out
			c.dropIncomplete()
		}
		c.forgetDefinitions()
	}
	if todo&refuseQueued != 0 {
		c.refuseQueued(func(*borrowedLease) bool { return true })
	}
	if todo&stopReading != 0 {
		c.socket.StopReading()
	}
	if todo&startGrace != 0 {
		time.AfterFunc(exitGrace, func() { c.update(func() { c.apply(c.state.graceEnded()) }) })
	}
	if todo&reclaimLent != 0 {
		c.reclaimAll()
	}
	c.finishIfNothingLent()
}

// finishIfNothingLent is called after each change of state, and after each lease or region ends.
func (c *Conn) finishIfNothingLent() {
	regions := len(c.out.regions) + c.in.regions
	if c.state.phase < draining || len(c.out.leases)+c.in.leases > 0 || regions > c.out.legacy+c.in.legacy {
		return
	}
	select {
	case <-c.returned:
	default:
		close(c.returned)
	}
	if regions == 0 && c.state.nothingLent()&cleanUp != 0 {
		go c.cleanUp()
	}
}

// releaseStreams lets go of every stream that waits for the peer's writes.
func (c *Conn) releaseStreams() {
	if c.raiseCounters() && !c.releasing {
		c.releasing = true
		go c.keepReleasing()
	}
}

func (c *Conn) raiseCounters() (again bool) {
	if c.in.page != nil {
		again = c.in.page.ReleaseWaiters(c.state.loss)
	}
	for a := range c.attachments {
		again = a.ReleaseWaiters(c.state.loss, c.state.connected()) || again
	}
	return again && c.state.phase < peerStopped
}

// keepReleasing undoes the lower values that the peer's GPU may still write.
func (c *Conn) keepReleasing() {
	for again := true; again; {
		time.Sleep(releaseEvery)
		c.mu.Lock()
		again = c.raiseCounters()
		c.releasing = again
		c.mu.Unlock()
	}
}

// detach ends the attachment of a lease that has ended, if it has one.
func (c *Conn) detach(a Attachment, failure error) {
	if a != nil {
		delete(c.attachments, a)
		a.Detach(failure)
	}
}

func (c *Conn) cleanUp() {
	c.sending <- struct{}{} // a Send may still be on its way to finding the connection ended
	<-c.sending
	c.update(func() { // pools are all that can be left
		c.forgetDefinitions()
		c.retireAll()
		sys.Close(c.in.takeOffer())
	})
	c.faults.stop()
	c.closeSocket()
	if c.pidfd != nil {
		_ = c.pidfd.Close() // nothing was written
	}
	if c.in.page != nil {
		errs.Warn(c.in.page.Close())
	}
	if c.out.page != nil {
		sys.Close(c.out.pageFDs.Page, c.out.pageFDs.Shadow)
		errs.Warn(c.out.page.Close())
	}
	close(c.finished)
}

func (c *Conn) closeSocket() {
	if flushed := c.socket.Flush(); flushed != nil {
		select {
		case <-flushed:
		case <-time.After(lingerFor):
		}
	}
	c.socket.Close()
}
