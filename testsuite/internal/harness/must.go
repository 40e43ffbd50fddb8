package harness

import (
	"io"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Must unwraps a result: n := Must(core.DeviceCount())(t).
func Must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return v
	}
}

// Own is [Must] for an object, which it closes when the test ends.
func Own[T io.Closer](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, v.Close(), "closing a %T", v) })
		return v
	}
}

// Err drops a result and keeps its error.
func Err[T any](_ T, err error) error { return err }

// Eventually polls on the calling goroutine until holds does, and fails after [Timeout].
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	if !poll(Timeout, holds) {
		t.Fatalf("waited %v in vain until %s", Timeout, what)
	}
}

func poll(limit time.Duration, holds func() bool) bool {
	for start := time.Now(); !holds(); time.Sleep(min(time.Since(start)/4+50*time.Microsecond, 20*time.Millisecond)) {
		if time.Since(start) > limit {
			return false
		}
	}
	return true
}

// Together starts work on n goroutines at once, waits for them, and requires that none failed.
func Together(t testing.TB, n int, work func(i int) error) {
	t.Helper()
	var group sync.WaitGroup
	start, errs := make(chan struct{}), make([]error, n)
	for i := range n {
		group.Go(func() {
			<-start
			errs[i] = work(i)
		})
	}
	close(start)
	group.Wait()
	for i, err := range errs {
		require.NoError(t, err, "goroutine %d", i)
	}
}

// Returns requires that call ends well before a held stream's watchdog opens it, and gives its error.
func Returns(t testing.TB, what string, call func() error) error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-time.After(Timeout / 6):
		stacks := make([]byte, 64*KiB)
		t.Fatalf("%s is held up:\n%s", what, stacks[:runtime.Stack(stacks, true)])
		return nil
	}
}
