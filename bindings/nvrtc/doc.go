// Package nvrtc binds NVRTC, NVIDIA's run-time compiler for CUDA C++. It is
// generated from nvrtc.h and follows the conventions of package bindings.
// Building needs no toolkit: [Load] opens the library at run time.
//
// PTX and logs come back as NVRTC writes them, with a closing NUL byte.
//
// NVIDIA's reference says what each function does:
// https://docs.nvidia.com/cuda/nvrtc/.
package nvrtc
