// Package compiler turns CUDA C++ into PTX and cubins with NVRTC. It needs no GPU and no driver.
package compiler

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/cugo/cugo/bindings/nvrtc"
	"github.com/cugo/cugo/internal/errs"
)

// Input is a source and how to compile it.
type Input struct {
	Source      string
	Name        string            // the source's path in messages; "source.cu" if empty
	Headers     map[string]string // the text of each name that the source includes
	IncludeDirs []string          // searched before the toolkit's headers
	Defines     []string          // each NAME or NAME=VALUE
	Arch        string            // such as "sm_90" or "compute_75", unless Flags name one
	Flags       []string          // any others for NVRTC
	Expressions []string          // C++ names of kernels, such as "fill<float>", which are instantiated
	Advice      Advice            // how remedies are worded; for core.CompileOptions if it is zero
}

// Output is what NVRTC made. A flag such as -dlto leaves both PTX and Cubin empty.
type Output struct {
	PTX     []byte            // with no closing NUL
	Cubin   []byte            // empty for a virtual architecture
	Symbols map[string]string // the lowered name of each of Input.Expressions
	Log     string            // warnings
}

// Error is NVRTC's refusal of an input.
type Error struct {
	Log string // the compiler's messages
	Err error  // the status, and a remedy if one is known
}

func (e *Error) Error() string { return strings.TrimSpace(fmt.Sprint(e.Err, "\n", e.Log)) }
func (e *Error) Unwrap() error { return e.Err }

func load() (nvrtc.Library, error) {
	library, err := nvrtc.Load()
	if err != nil {
		return library, errs.Errorf(errs.ErrUnsupported, "compile: %w", err)
	}
	return library, nil
}

// Version returns NVRTC's release as the driver counts them: 13000 for 13.0.
func Version() (int, error) {
	library, err := load()
	if err != nil {
		return 0, err
	}
	major, minor, err := library.Version()
	return int(major*1000 + minor*10), wrap("read NVRTC's version", err)
}

// Compile opens NVRTC on first use; without it the error matches errs.ErrUnsupported.
// If NVRTC refuses the input, the error is an [*Error].
func Compile(in Input) (out *Output, err error) {
	source, names, headers, err := in.texts()
	if err != nil {
		return nil, err
	}
	for _, expression := range in.Expressions {
		if strings.TrimSpace(expression) == "" || strings.ContainsAny(expression, "\r\n") {
			return nil, errs.Invalid("%q is not a kernel's name", expression)
		}
	}
	for _, dir := range in.IncludeDirs {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return nil, errs.Invalid("the include folder %q does not exist or is not a folder", dir)
		}
	}
	library, err := load()
	if err != nil {
		return nil, err
	}
	program, err := library.CreateProgram(source, cmp.Or(in.Name, "source.cu"), headers, names)
	if err != nil {
		return nil, wrap("compile", err)
	}
	defer func() {
		if failed := library.DestroyProgram(program); failed != nil {
			out, err = nil, errors.Join(err, wrap("destroy a program", failed))
		}
	}()
	for _, expression := range in.Expressions {
		if err := library.AddNameExpression(program, expression); err != nil {
			return nil, wrap("name "+expression, err)
		}
	}
	refusal := library.CompileProgram(program, in.options(toolkitIncludes(library.Path())))
	text, err := library.GetProgramLog(program)
	log := string(bytes.TrimRight(text, "\x00"))
	if refusal != nil {
		err = wrap("compile", errors.Join(refusal, err))
		if remedy := in.Advice.explain(library, log); remedy != "" {
			err = errs.Hint(err, "%s", remedy)
		}
		return nil, &Error{log, err}
	}
	if err != nil {
		return nil, wrap("read the compiler's log", err)
	}
	out, err = fetch(library, program, in.Expressions)
	if err != nil {
		return nil, wrap("fetch compiled code", err)
	}
	out.Log = log
	return out, nil
}

// texts returns the source and the headers in the form that NVRTC takes.
func (in Input) texts() (source string, names, headers []string, err error) {
	if source, err = CleanText("source", in.Source); err != nil {
		return "", nil, nil, err
	}
	texts := map[string]string{}
	for name, text := range in.Headers {
		if texts[name], err = normalText("header "+name, text); err != nil {
			return "", nil, nil, err
		}
	}
	source = withoutMarks(in.Name, source, texts, in.userIncludes())
	names = slices.Sorted(maps.Keys(texts))
	for _, name := range names {
		headers = append(headers, texts[name])
	}
	if strings.ContainsRune(in.Name+strings.Join(slices.Concat(names, in.options(nil), in.Expressions), ""), 0) {
		return "", nil, nil, errs.Invalid("a name or a flag for the compiler has a NUL in it")
	}
	return source, names, headers, nil
}

// userIncludes returns the folders that Flags and IncludeDirs name, in the order of the search.
func (in Input) userIncludes() (dirs []string) {
	for _, option := range in.options(nil) {
		for _, prefix := range []string{"--include-path=", "-I"} {
			if dir, ok := strings.CutPrefix(option, prefix); ok {
				dirs = append(dirs, strings.TrimLeft(dir, "= "))
			}
		}
	}
	return dirs
}

func (in Input) options(toolkit []string) []string {
	options := slices.Clone(in.Flags)
	if in.Arch != "" && !slices.ContainsFunc(options, namesArchitecture) {
		options = append(options, "--gpu-architecture="+in.Arch)
	}
	for _, define := range in.Defines {
		options = append(options, "--define-macro="+define)
	}
	for _, dir := range slices.Concat(in.IncludeDirs, toolkit) {
		options = append(options, "--include-path="+dir)
	}
	return options
}

func namesArchitecture(flag string) bool {
	flag = strings.TrimLeft(flag, "-")
	return strings.HasPrefix(flag, "arch") || strings.HasPrefix(flag, "gpu-architecture")
}

func fetch(library nvrtc.Library, program nvrtc.Program, expressions []string) (*Output, error) {
	ptx, noPTX := library.GetPTX(program)
	cubin, noCubin := library.GetCubin(program)
	if err := cmp.Or(noPTX, noCubin); err != nil {
		return nil, err
	}
	out := &Output{PTX: bytes.TrimRight(ptx, "\x00"), Cubin: cubin, Symbols: map[string]string{}}
	for _, expression := range expressions {
		symbol, err := library.GetLoweredName(program, expression)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", expression, err)
		}
		out.Symbols[expression] = symbol
	}
	return out, nil
}

func wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cugo: %s: %w", op, err)
}
