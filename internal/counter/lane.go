package counter

import (
	"sync"
	"sync/atomic"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/gpu"
)

// Lane is one counter, as its writer or its reader sees it. It stays usable after its page is closed.
type Lane struct {
	page  *Page
	index int

	mu      sync.Mutex     // never held during a driver call
	word    *atomic.Uint64 // nil once the page is unmapped
	queued  uint64         // the last value that this process queued a write of
	awaited uint64         // the highest value that this process queued a wait for
	reached uint64         // the counter's own value when ended was set
	ended   error
}

// Signal queues a write of value on s, which has been entered.
func (l *Lane) Signal(s *gpu.Stream, value uint64) error {
	address, err := l.page.address(s, l.index)
	if err != nil {
		return err
	}
	if err := s.Device().Driver().StreamWriteValue64(s.Handle(), address, value, 0); err != nil {
		return s.Device().Wrap("queue a counter's write", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queued = value
	return nil
}

// Queued returns the last value given to Signal, and whether its write has yet to land.
func (l *Lane) Queued() (value uint64, pending bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queued, l.word != nil && l.word.Load() < l.queued
}

// Await has s, which has been entered, wait until the counter is at least value. The peer must have
// queued that write: the driver cannot see the dependency, and may otherwise deadlock.
func (l *Lane) Await(s *gpu.Stream, value uint64) error {
	l.mu.Lock()
	finished, err := l.outcome(value)
	if !finished && err == nil {
		l.awaited = max(l.awaited, value)
	}
	l.mu.Unlock()
	if finished || err != nil {
		return err
	}
	address, err := l.page.address(s, l.index)
	if err != nil {
		return err
	}
	return s.Device().Wrap("queue a wait for a counter", s.Device().Driver().StreamWaitValue64(s.Handle(), address, value, uint32(bindings.StreamWaitValueGeq)))
}

// Outcome implements gpu.Source.
func (l *Lane) Outcome(value uint64) (finished bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.outcome(value)
}

// Awaited is Outcome for the highest value that a stream was made to wait for.
func (l *Lane) Awaited() (finished bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.outcome(l.awaited)
}

func (l *Lane) outcome(value uint64) (bool, error) {
	switch {
	case l.ended == nil:
		return l.word.Load() >= value, nil
	case l.reached >= value:
		return true, nil
	}
	return false, l.ended
}

func (l *Lane) end(err error) {
	if l.ended == nil {
		l.ended, l.reached = err, l.word.Load()
	}
}

// force writes the awaited value, and not a larger one, because the GPU's comparison is cyclic.
func (l *Lane) force(err error) (again bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end(err)
	if l.word == nil || l.awaited == 0 {
		return false
	}
	if int64(l.word.Load()-l.awaited) < 0 {
		l.word.Store(l.awaited)
		return true
	}
	return l.reached < l.awaited
}

func (l *Lane) detach(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end(err)
	l.word = nil
}
