// Package hostfunc lets the driver call Go functions in stream order.
package hostfunc

import (
	"sync"
)

type entry struct {
	fn   func()
	once bool
}

var registry = struct {
	sync.Mutex
	last    uintptr
	entries map[uintptr]entry
}{entries: map[uintptr]entry{}}

// Add registers fn. With once, its first call removes it.
func Add(fn func(), once bool) (id uintptr) {
	registry.Lock()
	defer registry.Unlock()
	registry.last++
	registry.entries[registry.last] = entry{fn, once}
	return registry.last
}

// Remove forgets a function.
func Remove(id uintptr) {
	registry.Lock()
	defer registry.Unlock()
	delete(registry.entries, id)
}

// Run calls a function, if it is still registered.
func Run(id uintptr) {
	registry.Lock()
	e, ok := registry.entries[id]
	if e.once {
		delete(registry.entries, id)
	}
	registry.Unlock()
	if ok {
		e.fn()
	}
}
