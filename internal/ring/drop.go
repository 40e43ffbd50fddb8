package ring

import (
	"encoding/binary"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cugo/cugo/internal/conn"
	"github.com/cugo/cugo/internal/errs"
)

// releaseEvery is how often a dropped reader's counter is raised again, since its GPU may wake and lower it.
const releaseEvery = 5 * time.Millisecond

func errDropped() error {
	return errs.Errorf(errs.ErrPeerLost, "the writer has dropped this reader, and reuses the slots of the frames that it had not finished")
}

// SlowReaders returns the connections of the readers that hold up the writer: either its stream, or its
// next Acquire.
func (w *Writer) SlowReaders() (slow []*conn.Conn) {
	if w.lock() != nil {
		return nil
	}
	defer w.mu.Unlock()
	need := w.framesBeforeReuse(w.next)
	for _, l := range w.liveLinks() {
		if l.owed(need) > max(l.first, l.theirs.Reached()) && !slices.Contains(slow, l.conn) {
			slow = append(slow, l.conn)
		}
	}
	return slow
}

// DropReader stops waiting for the readers on c.
func (w *Writer) DropReader(c *conn.Conn) error {
	if err := w.lock(); err != nil {
		return err
	}
	var dropped []*link
	_ = w.eachLink(func(l *link) error { // has no error
		if l.conn == c {
			l.drop(len(w.slots))
			dropped = append(dropped, l)
		}
		return nil
	})
	w.mu.Unlock()
	if len(dropped) == 0 {
		return nil
	}
	var passed atomic.Bool
	go func() {
		for ; !passed.Load(); time.Sleep(releaseEvery) {
			for _, l := range dropped {
				l.ReleaseWaiters(errDropped(), false)
			}
		}
	}()
	return w.stream.After(func() { passed.Store(true) })
}

// drop tells the reader first, and only then lets the writer's stream go on to its slots.
func (l *link) drop(slots int) {
	l.page.Word(wordDropped).Store(l.theirs.Reached() + 1)
	for slot := range slots { // a reader that does not know that word refuses a frame of this length
		binary.LittleEndian.PutUint64(l.record(slot), math.MaxUint64)
	}
	l.holding.Store(false)
	l.storeAndWake(wordWriterClosed, 1)
	l.ReleaseWaiters(errDropped(), false)
}
