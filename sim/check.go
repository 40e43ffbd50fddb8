package sim

// TB is the part of testing.TB that [Check] uses.
type TB interface {
	// Helper marks its caller as a test helper.
	Helper()
	// Cleanup has a function called when the test ends.
	Cleanup(func())
	// Errorf fails the test.
	Errorf(format string, args ...any)
}

// Check makes a test fail, when it ends, with each violation that [TakeViolations] has then. Call it first in the
// test, with its *testing.T, and wait for queued work before the test returns. It does nothing if the simulator
// is not enabled, so the same test runs on a GPU.
//
// Violations belong to the process: of tests that run in parallel, the first to end gets them.
func Check(t TB) {
	t.Helper()
	t.Cleanup(func() {
		t.Helper()
		for _, v := range TakeViolations() {
			t.Errorf("sim: %v", v)
		}
	})
}
