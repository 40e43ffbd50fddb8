package core

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/cugo/cugo/internal/compiler"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/loader"
)

// CompileOptions are the choices of [Device.Compile].
type CompileOptions struct {
	Name    string            // the source's file name in messages
	Headers map[string]string // the text of each name that the source includes
	Flags   []string          // for NVRTC, such as "--use_fast_math" or "-DTILE=16"
	// Kernels names those that are not extern "C", as C++ does: "fill<float>" or "blur::rows".
	// Templates are instantiated. The image keeps the names for [Module.Kernel].
	Kernels []string
}

// Compile turns CUDA C++ into an image for [Device.LoadModule], which may also be stored.
// It is a cubin for this device, or PTX on the simulator. Flags may ask for PTX ("-arch=compute_80"), or for
// another GPU's cubin ("-arch=sm_80"). Code that could not load is refused, except that with "-rdc=true" it may
// use what it does not define, for the caller to link.
//
// It opens NVRTC on first use; without that library the error matches [ErrUnsupported]. CUDA's headers,
// CUB among them, are found where they were installed with NVRTC.
// If the compiler refuses the source, the error is a [BuildError].
func (d *Device) Compile(source string, opts CompileOptions) (image []byte, err error) {
	architecture, err := d.architecture()
	if err != nil {
		return nil, err
	}
	flags, wantPTX := assembled(opts.Flags)
	out, err := compiler.Compile(compiler.Input{
		Source: source, Name: opts.Name, Headers: opts.Headers, Flags: flags, Expressions: opts.Kernels,
		Arch: fmt.Sprint("sm_", architecture),
	})
	if refusal, ok := errors.AsType[*compiler.Error](err); ok {
		return nil, &BuildError{refusal.Log, refusal.Err}
	}
	if err != nil {
		return nil, err
	}
	if len(out.Cubin) == 0 {
		return nil, errs.Invalid("the flags %q give no code that a driver can load: leave out -dlto and --optix-ir", opts.Flags)
	}
	_, undefined, err := compiler.Unlinked(out.Cubin)
	if err != nil {
		return nil, err
	}
	if wantPTX {
		image = out.PTX
	} else if _, ours := compiler.RunsOn(out.PTX, architecture); !ours || len(undefined) > 0 {
		image = out.Cubin
	} else if image, err = d.ownImage(out); err != nil {
		return nil, err
	}
	return compiler.AppendSymbols(image, out.Symbols), nil
}

// architecture returns the compute capability as the flag -arch has it: 90 for 9.0.
func (d *Device) architecture() (int, error) {
	major, minor, err := d.ComputeCapability()
	return major*10 + minor, err
}

var virtualArchitecture = regexp.MustCompile(`^(-+(?:arch|gpu-architecture)[= ]+)?compute_`)

// assembled puts a real architecture in the place of a virtual one. The PTX is the same, but only the
// assembler finds what would stop it from loading.
func assembled(flags []string) (changed []string, wasVirtual bool) {
	for _, flag := range flags {
		changed = append(changed, virtualArchitecture.ReplaceAllString(flag, "${1}sm_"))
	}
	return changed, !slices.Equal(changed, flags)
}

// ownImage returns code that was compiled for this device, in a form that its driver loads.
func (d *Device) ownImage(out *compiler.Output) ([]byte, error) {
	release, noCompiler := compiler.Version()
	driver, noDriver := DriverVersion()
	if err := cmp.Or(noCompiler, noDriver); err != nil {
		return nil, err
	}
	image := out.Cubin
	if simulated() {
		// The PTX stands in for a cubin, which has no PTX version for the driver to refuse.
		if image = out.PTX; release > driver {
			image = []byte(limitVersion(string(image), 84))
		}
	}
	if release/1000 <= driver/1000 {
		return image, nil
	}
	// Only the driver knows whether it takes a later major release's code. Other code is not tried, since a load waits for the device.
	module, err := d.LoadModule(image)
	if err != nil {
		return nil, errs.As(ErrUnsupported, errs.Hint(err, "NVRTC is of CUDA %s and the driver of %s: set CUGO_LIBNVRTC to an NVRTC of CUDA %d",
			loader.Release(release), loader.Release(driver), driver/1000))
	}
	return image, module.Close()
}

// simulated reports whether the driver is the simulator, in this program or as a library.
func simulated() bool {
	if loader.Installed() != nil {
		return true
	}
	lookup, err := loader.Open(cmp.Or(os.Getenv("CUGO_LIBCUDA"), "libcuda.so.1"))
	return err == nil && lookup("cugo_sim_live") != nil
}
