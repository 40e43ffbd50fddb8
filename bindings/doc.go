// Package bindings is the whole CUDA driver API, generated from the headers
// of several CUDA releases. Building needs no toolkit: [Load] opens the driver
// at run time, and every driver function is a method of [Driver].
//
//	d, err := bindings.Load()
//	err = d.Init(0)
//	dev, err := d.DeviceGet(0)
//	ctx, err := d.DevicePrimaryCtxRetain(dev)
//	ptr, err := d.In(ctx).MemAlloc(1 << 20)
//
// A method takes the C function's inputs in order and returns its outputs in
// order, then an error. Outputs are zero on failure, unless the method says
// otherwise. An unsafe.Pointer or a slice may refer to Go memory, which stays
// pinned only until the method returns. A uintptr is an integer or the address
// of memory that Go does not move.
//
// NVIDIA's reference says what each function does:
// https://docs.nvidia.com/cuda/cuda-driver-api/.
package bindings

//go:generate go run -C ../gen .
