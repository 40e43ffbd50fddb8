package bindings_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/loader"
	"github.com/cugo/cugo/internal/testing/loadertest"
)

const fakeSource = "testdata/driver.c"

func TestMain(m *testing.M) {
	if os.Getenv("CUGO_TEST_LOAD") == "" {
		os.Exit(m.Run())
	}
	d, err := bindings.Load()
	fmt.Println("no driver:", errors.Is(err, bindings.ErrNoDriver))
	fmt.Println("old call:", d.Init(0))
	_, err = d.CtxCreate(nil, 0, 0)
	fmt.Printf("new call: %T\n", err)
}

func fake(t testing.TB, flags ...string) bindings.Driver {
	d, err := bindings.Open(loadertest.Build(t, fakeSource, flags...))
	require.NoError(t, err)
	return d
}

func TestProgramStartsWithEagerBinding(t *testing.T) {
	for library, want := range map[string]string{
		filepath.Join(t.TempDir(), "absent.so"): "no driver: true\nold call: no CUDA driver\nnew call: *errors.errorString\n",
		loadertest.Build(t, fakeSource):         "no driver: false\nold call: <nil>\nnew call: *bindings.MissingFunctionError\n",
	} {
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), "CUGO_TEST_LOAD=1", "LD_BIND_NOW=1", "CUGO_LIBCUDA="+library, "GORACE=atexit_sleep_ms=0")
		out, err := cmd.Output()
		require.NoError(t, err)
		assert.Equal(t, want, string(out))
	}
}

func TestLoadErrors(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent.so")
	for library, want := range map[string]string{
		absent:            absent,
		"./" + fakeSource: "driver.c",
		loadertest.Build(t, fakeSource, "-DEMPTY"): "has no cuInit",
	} {
		_, err := bindings.Open(library)
		assert.ErrorIs(t, err, bindings.ErrNoDriver)
		assert.ErrorContains(t, err, want)
	}

	_, err := bindings.Open(loadertest.Build(t, fakeSource, "-DSTUB"))
	assert.ErrorIs(t, err, bindings.ErrStubLibrary)
	assert.NotErrorIs(t, err, bindings.ErrNoDriver)
	assert.ErrorContains(t, err, "stub, not a driver")
}

func TestZeroDriver(t *testing.T) {
	var d bindings.Driver
	assert.Equal(t, bindings.ErrNoDriver, d.In(1).Relaxed().Init(0))
	assert.False(t, d.Has("cuInit"))
}

func TestEachRevisionBindsItsOwnSymbol(t *testing.T) {
	d := fake(t)
	ctx, err := d.CtxCreateV2(3, 7)
	require.NoError(t, err)
	assert.EqualValues(t, 307, ctx)

	_, err = d.CtxCreate(nil, 3, 7)
	var missing *bindings.MissingFunctionError
	require.ErrorAs(t, err, &missing)
	assert.Equal(t, bindings.MissingFunctionError{Symbol: "cuCtxCreate_v4", Since: 12090}, *missing)
	assert.EqualError(t, err, "the CUDA driver lacks cuCtxCreate_v4; install a driver for CUDA 12.9 or later")

	assert.True(t, d.Has("cuCtxCreate_v2"))
	assert.False(t, d.Has("cuCtxCreate_v4"))
	assert.False(t, d.Has("cuCtxCreate"))
}

func TestInstalledTableReplacesTheLibrary(t *testing.T) {
	lookup, err := loader.Open(loadertest.Build(t, fakeSource))
	require.NoError(t, err)
	defer loader.Install(nil)
	loader.Install(lookup)
	first, err := bindings.Load()
	require.NoError(t, err)
	loader.Install(func(string) unsafe.Pointer { return nil })
	second, err := bindings.Load()
	require.NoError(t, err)
	assert.NoError(t, first.Init(0))
	assert.False(t, second.Has("cuInit"))
}
