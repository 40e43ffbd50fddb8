//go:build linux && cgo

package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings/nvrtc"
)

func TestGenRefusesBadArguments(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"FILE.cu is missing": {}, "name it with -o": {"a.cu", "b.cu"}, "such as sm_90": {"--arch", "hopper", "a.cu"}, "with --arch": {"--flag", "-arch=sm_90", "a.cu"},
		"starts with a capital": {"--kernel", "low=k", "a.cu"}, "end in .go": {"-o", "a.cu", "a.cu"}, "needs linking": {"--flag=-rdc=true", "a.cu"},
		"for one source": {"-o", "k.go", "--name", "K", "a.cu", "b.cu"}, "both declare LoadAB": {"-o", "k.go", "a-b.cu", "sub/a_b.cu"},
	} {
		_, stderr := cugo(t, append([]string{"gen"}, args...)...).exits(2)
		require.Contains(t, stderr, want)
	}
	for source, want := range map[string]string{"absent.cu": "no such file", ".": "not a file", "../../examples/norm/norm.cu": "CUGO_LIBNVRTC"} {
		_, stderr := cugo(t, "gen", source).exits(1)
		require.Contains(t, stderr, want)
	}
}

func TestGenWritesAndChecks(t *testing.T) {
	t.Parallel()
	if _, err := nvrtc.Load(); errors.Is(err, nvrtc.ErrNoLibrary) && os.Getenv("CUGO_TEST_NEED_NVRTC") == "" {
		t.Skipf("needs NVRTC: %v", err)
	}
	dir := t.TempDir()
	source, output := filepath.Join(dir, "k.cu"), filepath.Join(dir, "k_cu.go")
	// Without an external symbol, NVRTC would put its process's id into this kernel's name.
	require.NoError(t, os.WriteFile(source, []byte("namespace { __global__ void k(TYPE value) {} }"), 0o644))
	gen := func(status int, args ...string) string {
		args = append([]string{"gen", source, "--package", "p", "--arch", "80"}, args...)
		_, stderr := cugo(t, args...).with("CUGO_LIBNVRTC=" + os.Getenv("CUGO_LIBNVRTC")).exits(status)
		return stderr
	}
	require.Contains(t, gen(1, "--check", "-DTYPE=int"), "does not exist")
	require.NoFileExists(t, output)
	gen(0, "-DTYPE=int")
	require.Contains(t, gen(1), source+":1: error")
	require.Contains(t, gen(1, "--check", "-DTYPE=float"), "stale")
	gen(0, "--check", "-D", "TYPE=int")
}
