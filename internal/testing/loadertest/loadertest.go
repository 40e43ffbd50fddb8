// Package loadertest builds shared libraries for tests to load.
package loadertest

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Build compiles a C file with the given flags, and returns the library's path.
func Build(t testing.TB, source string, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "libfake.so")
	argv := slices.Concat(strings.Fields(cmp.Or(os.Getenv("CC"), "cc")), []string{"-shared", "-fPIC", "-O1", "-o", path, source}, flags)
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("compile %s: %v\n%s", source, err, out)
	}
	return path
}
