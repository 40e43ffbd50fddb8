package main

import (
	"errors"
	"syscall"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/loader"
)

// failure is an error in the form that crosses from a child process, and that the doctor reports.
type failure struct {
	Cause   string
	Remedy  string // empty if it depends on what was tried
	Missing bool   // the machine lacks a feature, and nothing is broken
}

func (f *failure) Error() string { return f.Cause }

// remedies are for errors that mean the same whatever was tried.
var remedies = []struct {
	err    error
	remedy string
}{
	{core.ErrNoDriver, "install the NVIDIA driver, or start the container with a GPU; to try cugo without one, use --driver sim"},
	{bindings.ErrStubLibrary, "take the toolkit's stubs folder out of LD_LIBRARY_PATH"},
	{core.ErrNoDevice, "check CUDA_VISIBLE_DEVICES, that nvidia-smi lists a GPU, and that this user may open /dev/nvidia*"},
	{bindings.ErrSystemDriverMismatch, "libcuda.so.1 and the kernel module differ in version: reboot after a driver upgrade, or remove the stray library"},
	{bindings.ErrCompatNotSupportedOnDevice, "this GPU cannot use the forward-compatibility library: take the compat folder off the library path"},
	{bindings.ErrSystemNotReady, "start nvidia-fabricmanager, in the same version as the driver"},
	{bindings.ErrDeviceUnavailable, "sharing needs two processes on the GPU: set the default compute mode (nvidia-smi -c DEFAULT)"},
	{core.ErrOutOfMemory, "free device memory (nvidia-smi shows who holds it), and check the limit on address space (ulimit -v)"},
	{syscall.EMFILE, raiseFileLimit},
}

const raiseFileLimit = "raise the hard limit: ulimit -Hn, LimitNOFILE in a systemd unit, or --ulimit nofile for a container"

// diagnose says what kind of failure err is.
func diagnose(err error) *failure {
	f := failure{Missing: errors.Is(err, core.ErrUnsupported)}
	if known, ok := errors.AsType[*failure](err); ok {
		f = *known
	}
	f.Cause = describe(err)
	if loader.Supported() != nil { // no driver would help
		f.Remedy = "use a cugo command that was built for Linux, with cgo"
		return &f
	}
	for _, r := range remedies {
		if errors.Is(err, r.err) {
			f.Remedy = r.remedy
			break
		}
	}
	return &f
}
