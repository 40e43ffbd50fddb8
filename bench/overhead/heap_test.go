//go:build !race

package overhead

import "testing"

// The race detector makes sync.Pool drop what it is given, hence the build constraint.
func TestHeapAllocations(t *testing.T) {
	for _, op := range operations {
		t.Run(op.name, func(t *testing.T) {
			if got := testing.AllocsPerRun(1000, op.prepare(t)); op.allocs != uncounted && got > op.allocs {
				t.Errorf("it makes %v heap allocations, and may make %v", got, op.allocs)
			}
		})
	}
}
