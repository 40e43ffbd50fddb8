package gpu

import "unsafe"

// Pointer turns the address of memory that the garbage collector does not manage,
// or of an object that the caller keeps alive on the heap, into a pointer.
func Pointer(address uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&address)) }

// Bytes views memory that the garbage collector does not manage.
func Bytes(address uintptr, size int) []byte {
	if size == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(Pointer(address)), size)
}
