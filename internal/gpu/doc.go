// Package gpu holds what core, memory and ipc share and users must not see:
// devices, streams, the counted record of an allocation, and the machinery that
// finishes a release once the GPU is done with it.
//
// The public types are defined over the ones here, as in "type Stream
// gpu.Stream". That is why these structs have no exported fields.
package gpu
