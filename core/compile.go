package core

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cugo/cugo/bindings/nvrtc"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// CompileOptions are the choices of [Device.Compile].
type CompileOptions struct {
	Name    string            // the source's file name in messages
	Headers map[string]string // the text of each name that the source includes
	Flags   []string          // for NVRTC, such as "--use_fast_math" or "-DTILE=16"
}

// Compile turns CUDA C++ into an image for [Device.LoadModule], which may also be stored.
// Unless Flags name an architecture, it is a cubin for this device.
//
// It opens NVRTC on first use; without that library the error matches [ErrUnsupported].
// If the compiler refuses the source, the error is a [BuildError].
func (d *Device) Compile(source string, opts CompileOptions) (image []byte, err error) {
	major, minor, err := d.ComputeCapability()
	if err != nil {
		return nil, err
	}
	if source, err = cleanText("source", source); err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(opts.Headers))
	headers := make([]string, len(names))
	for i, name := range names {
		if headers[i], err = normalText("header "+name, opts.Headers[name]); err != nil {
			return nil, err
		}
	}
	if strings.ContainsRune(opts.Name+strings.Join(names, "")+strings.Join(opts.Flags, ""), 0) {
		return nil, errs.Invalid("a name or a flag for the compiler has a NUL in it")
	}
	compiler, err := nvrtc.Load()
	if err != nil {
		return nil, errs.Errorf(ErrUnsupported, "compile: %w", err)
	}
	program, err := compiler.CreateProgram(source, cmp.Or(opts.Name, "source.cu"), headers, names)
	if err != nil {
		return nil, gpu.Wrap("compile", err)
	}
	defer func() { err = errors.Join(err, gpu.Wrap("destroy a program", compiler.DestroyProgram(program))) }()
	flags := slices.Clone(opts.Flags)
	if !slices.ContainsFunc(flags, namesArchitecture) {
		flags = append(flags, fmt.Sprintf("--gpu-architecture=sm_%d%d", major, minor))
	}
	if err := compiler.CompileProgram(program, flags); err != nil {
		log, failed := compiler.GetProgramLog(program)
		return nil, &BuildError{string(bytes.TrimRight(log, "\x00")), gpu.Wrap("compile", errors.Join(err, failed))}
	}
	if image, err = compiler.GetCubin(program); err == nil && len(image) == 0 {
		image, err = compiler.GetPTX(program) // a virtual architecture has no cubin
	}
	return image, gpu.Wrap("fetch compiled code", err)
}

func namesArchitecture(flag string) bool {
	flag = strings.TrimLeft(flag, "-")
	return strings.HasPrefix(flag, "arch") || strings.HasPrefix(flag, "gpu-architecture")
}
