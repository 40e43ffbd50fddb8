// Package core gives devices, streams, events, kernels and graphs.
//
// Every function may be called from any goroutine, with no locked thread. Objects
// are closed explicitly, in any order, more than once, or while another goroutine
// uses them: the call that comes too late gets [ErrClosed]. Close does not wait for
// the GPU. What queued work still needs is given back in the background, and
// [Device.Sync] waits for that too.
//
// The package works in each device's primary context, the one that the CUDA runtime
// and libraries built on it use. Memory is in package
// [github.com/cugo/cugo/core/memory].
package core
