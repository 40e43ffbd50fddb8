package gpu

import (
	"sync"
	"sync/atomic"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// spentEvents are a stream's events that have served. While other code waits for room in the stream,
// destroying one would wait too, and hold up every thread of the context. So for as long as a stream waits
// for a peer they are recorded again instead, until their own stream is seen idle.
type spentEvents struct {
	any atomic.Bool // list is not empty

	mu    sync.Mutex
	list  []bindings.Event
	ended bool // the stream is closed, and its work is done
}

func (s *Stream) takeEvent() (bindings.Event, error) {
	if spent := &s.spent; spent.any.Load() {
		spent.mu.Lock()
		defer spent.mu.Unlock()
		if last := len(spent.list) - 1; last >= 0 {
			event := spent.list[last]
			spent.list = spent.list[:last]
			spent.any.Store(last > 0)
			return event, nil
		}
	}
	event, err := s.dev.relaxed.EventCreate(uint32(bindings.EventDisableTiming))
	return event, s.dev.Wrap("make an event", err)
}

// spend gives back an event of recordNew.
func (s *Stream) spend(event bindings.Event) {
	s.spent.mu.Lock()
	s.spent.list = append(s.spent.list, event)
	s.spent.any.Store(true)
	ended := s.spent.ended
	s.spent.mu.Unlock()
	if ended {
		s.destroySpent(true)
	}
}

// tidySpent destroys the spent events, unless a peer could make that last.
func (s *Stream) tidySpent() {
	if s.spent.any.Load() && !WaitsForPeers() {
		s.destroySpent(false)
	}
}

// destroySpent is told whether the stream has ended, so that later events need not be kept.
func (s *Stream) destroySpent(ended bool) {
	s.spent.mu.Lock()
	list := s.spent.list
	s.spent.list, s.spent.ended = nil, s.spent.ended || ended
	s.spent.any.Store(false)
	s.spent.mu.Unlock()
	for _, event := range list {
		if err := s.dev.DestroyEvent(event); err != nil {
			go errs.Warn(err)
		}
	}
}
