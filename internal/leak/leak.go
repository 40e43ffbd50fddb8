// Package leak notes where objects are made, so that a test can list those that were never closed.
package leak

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Opened describes an object that has not been closed.
type Opened struct {
	Kind    string
	serial  uint64
	callers []uintptr
}

var tracked struct {
	checks atomic.Int32
	sync.Mutex
	serial uint64
	open   map[any]Opened
}

// Track notes a new object, while a leak check runs.
func Track(object any, kind string) {
	if tracked.checks.Load() != 0 {
		track(object, kind)
	}
}

func track(object any, kind string) {
	callers := make([]uintptr, 24)
	callers = callers[:runtime.Callers(3, callers)]
	tracked.Lock()
	defer tracked.Unlock()
	if tracked.open != nil {
		tracked.serial++
		tracked.open[object] = Opened{kind, tracked.serial, callers}
	}
}

// Untrack notes that an object is closed, or is no longer the user's to close.
func Untrack(object any) {
	if tracked.checks.Load() != 0 {
		tracked.Lock()
		delete(tracked.open, object)
		tracked.Unlock()
	}
}

// Check starts a leak check. stop returns what was made since and is still open.
func Check() (stop func() []Opened) {
	tracked.Lock()
	defer tracked.Unlock()
	if tracked.checks.Add(1) == 1 {
		tracked.open = map[any]Opened{}
	}
	start := tracked.serial
	return sync.OnceValue(func() []Opened {
		tracked.Lock()
		defer tracked.Unlock()
		open := slices.SortedFunc(maps.Values(tracked.open), func(a, b Opened) int { return cmp.Compare(a.serial, b.serial) })
		if tracked.checks.Add(-1) == 0 {
			tracked.open = nil
		}
		return slices.DeleteFunc(open, func(o Opened) bool { return o.serial <= start })
	})
}

// Stack lists the calls that made the object, without cugo's internal ones.
func (o Opened) Stack() string {
	var text strings.Builder
	for frames, more := runtime.CallersFrames(o.callers), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !strings.Contains(frame.Function, "/cugo/internal/") {
			fmt.Fprintf(&text, "%s\n\t%s:%d\n", frame.Function, frame.File, frame.Line)
		}
	}
	return text.String()
}
