// Package gpu is the engine of devices, streams, events, captures and allocation records. It counts
// references to each, and finishes a release once the GPU is done with the object.
//
// The public types are defined over the ones here, as in "type Stream
// gpu.Stream". That is why these structs have no exported fields.
package gpu
