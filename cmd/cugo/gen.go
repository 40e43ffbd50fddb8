package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/cugo/cugo/internal/kernelgen"
)

const genHelp = `Usage: cugo gen [FLAGS] FILE.cu...

Compiles CUDA C++, and writes a Go file that embeds the code and has a typed method for each
kernel. It needs NVRTC and no GPU. Programs that use the Go file need neither NVRTC nor a toolkit.
List the sources that share structs or enums in one command: its Go file has each type once.

  -o FILE               the Go file (default: FILE_cu.go, beside the source; several sources need it)
  --check               write nothing, and fail unless the Go file is what these flags give
  --package NAME        its package (default: that of its folder)
  --name NAME           declare LoadNAME and NAMEModule (for one source; default: from its name)
  --prefix NAME         start the names of structs and enums with this

These may be repeated:
  --kernel [NAME=]EXPR  instantiate a template, such as 'scale<float>', or name a kernel in Go
  -I DIR                look for headers there too
  -D NAME[=VALUE]       define a macro
  --arch ARCH           embed a cubin, such as sm_90 or just 90, or PTX, such as compute_80. PTX is
                        always embedded: by default for the oldest cubin, up to compute_90, or
                        else for compute_75.
  --flag FLAG           pass a flag to NVRTC, such as --use_fast_math

CUGO_LIBNVRTC names NVRTC's library if it is not found.
`

func gen(ctx context.Context, args []string) error {
	var opts kernelgen.Options
	flags := newFlags()
	check := flags.Bool("check", false, "")
	for name, value := range map[string]*string{"o": &opts.Output, "package": &opts.Package, "name": &opts.Name, "prefix": &opts.Prefix} {
		flags.StringVar(value, name, "", "")
	}
	for name, list := range map[string]*[]string{"kernel": &opts.Kernels, "I": &opts.IncludeDirs, "D": &opts.Defines, "arch": &opts.Archs, "flag": &opts.Flags} {
		flags.Func(name, "", func(value string) error {
			*list = append(*list, value)
			return nil
		})
	}
	sources, err := parseFlags(flags, splitJoined(flags, args), math.MaxInt)
	if err != nil {
		return err
	}
	opts.Sources = sources
	if err := opts.Validate(); err != nil {
		return usageError(err.Error())
	}

	// NVRTC cannot be interrupted, so a signal leaves it behind.
	var (
		code     []byte
		warnings string
		done     = make(chan error, 1)
	)
	go func() {
		var err error
		code, warnings, err = kernelgen.Generate(opts)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err = <-done:
	}
	if warnings != "" {
		fmt.Fprintln(os.Stderr, warnings)
	}
	switch {
	case err != nil:
		return err
	case *check:
		return kernelgen.Check(opts.OutputPath(), code)
	}
	return kernelgen.Write(opts.OutputPath(), code)
}

// splitJoined parts -DNAME and -Idir, as compilers take them, from their values.
func splitJoined(flags *flag.FlagSet, args []string) (split []string) {
	for i, arg := range args {
		if arg == "--" {
			return slices.Concat(split, args[i:])
		}
		isValue := i > 0 && strings.HasPrefix(args[i-1], "-") && flags.Lookup(strings.TrimLeft(args[i-1], "-")) != nil && !strings.HasSuffix(args[i-1], "-check")
		if !isValue && len(arg) > 2 && arg[2] != '=' && (arg[:2] == "-D" || arg[:2] == "-I") {
			split = append(split, arg[:2], arg[2:])
		} else {
			split = append(split, arg)
		}
	}
	return split
}
