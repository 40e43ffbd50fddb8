package core

import (
	"github.com/cugo/cugo/internal/leak"
)

// Leak is an object that was left open.
type Leak struct {
	Kind  string // such as "buffer" or "stream"
	Stack string // the calls that made it
}

// String names the object and where it was made.
func (l Leak) String() string { return "open " + l.Kind + ", made at\n" + l.Stack }

// CheckLeaks starts to note where objects of core, memory and ipc are made, in
// every goroutine. stop ends that, and returns those that are still open, oldest
// first. It is meant for tests: the garbage collector never frees GPU memory,
// because queued work may still use it.
func CheckLeaks() (stop func() []Leak) {
	end := leak.Check()
	return func() (leaks []Leak) {
		for _, open := range end() {
			leaks = append(leaks, Leak{open.Kind, open.Stack()})
		}
		return leaks
	}
}
