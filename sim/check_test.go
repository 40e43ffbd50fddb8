//go:build linux && cgo

package sim_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	dt "github.com/cugo/cugo/internal/testing/drivertest"
	"github.com/cugo/cugo/sim"
)

// fakeTest keeps its failures.
type fakeTest struct {
	end      func()
	failures []string
}

func (*fakeTest) Helper()            {}
func (f *fakeTest) Cleanup(g func()) { f.end = g }
func (f *fakeTest) Errorf(format string, args ...any) {
	f.failures = append(f.failures, fmt.Sprintf(format, args...))
}

func TestCheckFailsATestWithEachViolation(t *testing.T) {
	r := dt.New(t)
	var racy, next fakeTest
	sim.Check(&racy)
	r.OK(runMangled(r, "_Z4fillv"))
	r.OK(runMangled(r, "_Z4fillv"))
	racy.end()
	require.Len(t, racy.failures, 2)
	assert.Contains(t, racy.failures[0], "data race: kernel fill")

	sim.Check(&next)
	next.end()
	assert.Empty(t, next.failures)
}
