package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"

	"github.com/cugo/cugo/internal/sys"
)

// generate returns bytes with no period, so that a misplaced one shows.
func generate(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
	return data
}

// inputLimit is the most bytes that the demo takes. The host holds the input and the result,
// and under the simulator the buffer too.
func inputLimit() (int, error) {
	total, err := sys.HostMemory()
	if err != nil {
		return 0, fmt.Errorf("read the size of host memory: %w", err)
	}
	return int(min(total/4, math.MaxInt)), nil
}

func tooLarge(what string, limit int) error {
	return fmt.Errorf("%s is too large: the demo checks it in host memory, and takes at most a quarter of that (%s)", what, formatSize(limit))
}

// load returns the demo's input. Opening or reading a pipe can block for good, so it runs aside.
func (o demoOptions) load(ctx context.Context) ([]byte, error) {
	limit, err := inputLimit()
	if err != nil {
		return nil, err
	}
	if o.file == "" && o.size > limit {
		return nil, tooLarge(formatSize(o.size), limit)
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		if o.file == "" {
			data = generate(o.size)
		} else {
			data, err = readFile(o.file, limit)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// readFile reads a file of any kind to its end. "-" is standard input.
func readFile(path string, limit int) ([]byte, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > int64(limit) {
		return nil, tooLarge(file.Name(), limit)
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(data) > limit {
		return nil, tooLarge(file.Name(), limit)
	}
	return data, err
}
