package loader

import (
	"sync/atomic"
	"unsafe"
)

// Lookup returns the address of a C function, or nil if there is none.
type Lookup func(symbol string) unsafe.Pointer

var installed atomic.Pointer[Lookup]

// Install puts a table of functions in the place of the CUDA driver, from the
// next load on. Nil goes back to the driver.
func Install(lookup Lookup) {
	if lookup == nil {
		installed.Store(nil)
		return
	}
	installed.Store(&lookup)
}

// Installed returns what [Install] was last given, or nil. Each installation
// has its own address.
func Installed() *Lookup { return installed.Load() }
