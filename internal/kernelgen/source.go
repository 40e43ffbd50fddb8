package kernelgen

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/cugo/cugo/internal/compiler"
)

// maxSource bounds the source, so that a wrong file is refused at once.
const maxSource = 64 << 20

// newBuild reads a source, and gives its include folders as paths from its own.
func newBuild(path string, o Options) (*build, error) {
	source, err := readSource(path)
	if err != nil {
		return nil, err
	}
	b := &build{
		Input:   compiler.Input{Source: source, Name: filepath.Base(path), Defines: o.Defines, Flags: o.Flags, Advice: advice},
		dir:     filepath.Dir(path),
		foreign: map[string]error{},
		out:     module{Source: filepath.Base(path), Name: o.moduleName(path)},
	}
	for _, kernel := range o.Kernels {
		if _, expression := splitKernel(kernel); !slices.Contains(b.Expressions, expression) {
			b.Expressions = append(b.Expressions, expression)
		}
	}
	from, err := realPath(b.dir)
	if err != nil {
		return nil, err
	}
	for _, dir := range o.IncludeDirs {
		to, err := realPath(dir)
		if err == nil {
			to, err = filepath.Rel(from, to)
		}
		if err != nil {
			return nil, fmt.Errorf("the include folder %s: %w", dir, err)
		}
		b.IncludeDirs = append(b.IncludeDirs, to)
	}
	return b, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func readSource(path string) (string, error) {
	if info, err := os.Stat(path); err != nil {
		return "", err
	} else if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSource+1))
	if err != nil {
		return "", err
	}
	if len(text) > maxSource {
		return "", fmt.Errorf("%s is larger than %d MiB, the limit for a source", path, maxSource>>20)
	}
	return compiler.CleanText("source "+path, string(text))
}

func inFolder(dir string, do func() error) error {
	before, err := os.Getwd()
	if err == nil {
		err = os.Chdir(dir)
	}
	if err != nil {
		return err
	}
	return errors.Join(do(), os.Chdir(before))
}
