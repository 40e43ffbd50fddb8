// Package hostfunc lets the driver call Go functions in stream order.
package hostfunc

/*
#include <stdint.h>
extern void cugoRunHostFunc(uintptr_t id);
*/
import "C"

import (
	"sync"

	"github.com/cugo/cugo/bindings"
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

// Entry is the C function to give the driver, with an id from Add as its data.
func Entry() bindings.HostFn { return bindings.HostFn(uintptr(C.cugoRunHostFunc)) }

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

//export cugoRunHostFunc
func cugoRunHostFunc(id C.uintptr_t) {
	registry.Lock()
	e, ok := registry.entries[uintptr(id)]
	if e.once {
		delete(registry.entries, uintptr(id))
	}
	registry.Unlock()
	if ok {
		e.fn()
	}
}
