package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
)

// hardwareSlack is the device memory that a real driver may take for itself during a test. On an H100
// it takes up to 130 MiB in one step, and gives that back a few MiB at a time. The simulator gets none.
const hardwareSlack = 160 * MiB

// settleTime is how long frees may take that wait for a peer, or for a dead process's memory.
const settleTime = 5 * time.Second

type baseline struct {
	fds  map[string]string
	live sim.Counts
	used int // in the devices' current pools
	free int
}

// FDs returns what each open file descriptor refers to, by its number.
func FDs(t testing.TB) map[string]string {
	t.Helper()
	fds := map[string]string{}
	for _, entry := range Must(os.ReadDir("/proc/self/fd"))(t) {
		if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil { // not the listing's own
			fds[entry.Name()] = target
		}
	}
	return fds
}

func isDriverFile(target string) bool { return strings.HasPrefix(target, "/dev/nvidia") }

// AllowDriverFiles lets a real driver keep up to n more files than at the baseline.
func (e *Env) AllowDriverFiles(n int) { e.driverFiles = n }

// DriverFiles counts those of [FDs] that are a real driver's. Exported memory is among them.
func DriverFiles(fds map[string]string) (n int) {
	for _, target := range fds {
		if isDriverFile(target) {
			n++
		}
	}
	return n
}

// measure trims what the devices keep for reuse, and reads the counts.
func (e *Env) measure() (b baseline, err error) {
	for _, dev := range e.Devs {
		used, err := trim(dev)
		if err != nil && !errors.Is(err, core.ErrUnsupported) {
			return b, err
		}
		free, _, err := dev.Memory()
		if err != nil {
			return b, err
		}
		b.used, b.free = b.used+used, b.free+free
	}
	if b.fds = FDs(e.t); !OnGPU() {
		b.live = sim.Live()
	}
	if sanitized() {
		maps.DeleteFunc(b.fds, func(_, target string) bool { return isDriverFile(target) })
	}
	return b, nil
}

func trim(dev *core.Device) (used int, err error) {
	pool, err := memory.CurrentPool(dev)
	if err != nil {
		return 0, err
	}
	graphs, err := memory.NewGraphMemory(dev)
	if err != nil {
		return 0, err
	}
	if err := errors.Join(pool.Trim(0), graphs.Trim()); err != nil {
		return 0, err
	}
	stats, err := pool.Stats()
	return stats.Used, err
}

// FreeMemory returns the free bytes of Devs, after trimming their current pools and graph memory.
func (e *Env) FreeMemory() int {
	e.t.Helper()
	return Must(e.measure())(e.t).free
}

// Rebase takes the baseline again, after a warm-up of the test's own. What is open now may stay open.
func (e *Env) Rebase() {
	e.t.Helper()
	e.base = Must(e.measure())(e.t)
}

// excess lists what the process holds beyond its baseline.
func (e *Env) excess() (problems []string) {
	now, err := e.measure()
	if err != nil {
		return []string{err.Error()}
	}
	allowed := min(max(DriverFiles(now.fds)-DriverFiles(e.base.fds), 0), e.driverFiles)
	if extra := len(now.fds) - len(e.base.fds); extra > allowed {
		maps.DeleteFunc(now.fds, func(fd, target string) bool { return e.base.fds[fd] == target })
		problems = append(problems, fmt.Sprintf("%d more open fds, among %v", extra, now.fds))
	}
	if exceeds(now.live, e.base.live) {
		problems = append(problems, fmt.Sprintf("live driver objects are %+v, and were %+v", now.live, e.base.live))
	}
	if now.used > e.base.used {
		problems = append(problems, fmt.Sprintf("%d more bytes used in the current pools", now.used-e.base.used))
	}
	slack := 0
	if OnGPU() {
		slack = hardwareSlack
	}
	// Free memory is the machine's, so it is for the process that outlives the others to check.
	if lost := e.base.free - now.free; lost > slack && os.Getenv(roleVariable) == "" && !sanitized() && os.Getenv("CUGO_TEST_SHARED_GPU") != "1" {
		problems = append(problems, fmt.Sprintf("%d fewer bytes of free device memory", lost))
	}
	return problems
}

func exceeds(a, b sim.Counts) bool {
	list := func(c sim.Counts) []int {
		return []int{c.Streams, c.Events, c.Modules, c.Graphs, c.GraphExecs, c.Pools, c.Allocations,
			c.Imports, c.Registered, c.Reservations, c.Mappings, c.Handles, c.Contexts, c.Communicators}
	}
	for i, n := range list(a) {
		if n > list(b)[i] {
			return true
		}
	}
	return false
}

// patience is short once the test has failed, since it may have left anything behind.
func (e *Env) patience() time.Duration {
	if e.t.Failed() {
		return settleTime / 10
	}
	return settleTime
}

// CheckBaseline requires, in the middle of a test, that the process returns to its baseline.
// S counts, so call [Env.Rebase] before the part to be checked.
func (e *Env) CheckBaseline() {
	e.t.Helper()
	e.Sync()
	require.Empty(e.t, e.settle())
}

func (e *Env) settle() string {
	var problems []string
	poll(e.patience(), func() bool { problems = e.excess(); return len(problems) == 0 })
	return strings.Join(problems, "; ")
}

func (e *Env) finish(leaks func() []core.Leak) {
	t := e.t
	drain := func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*e.patience())
		defer cancel()
		for _, dev := range e.Devs {
			// Other failures are reports of a lost peer, which the test was free to leave unread.
			if err := dev.Sync(ctx); ctx.Err() != nil || errors.Is(err, core.ErrContextLost) && !e.faulted {
				t.Errorf("the device did not finish the test's work: %v", err)
			}
		}
	}
	assert.NoError(t, e.S.Close())
	drain()
	for _, pool := range e.pools {
		var stats memory.Stats
		if pool.Handle() != 0 && !e.faulted {
			var err error
			poll(e.patience(), func() bool { stats, err = pool.Stats(); return stats.Used == 0 })
			assert.NoError(t, err)
		}
		assert.Zero(t, stats.Used, "used bytes of a pool")
		assert.NoError(t, pool.Close())
	}
	drain()
	if !e.faulted {
		assert.Empty(t, e.settle(), "not back at the baseline")
	}
	for _, leak := range leaks() {
		t.Error(leak)
	}
	assert.Empty(t, TakeWarnings(), "warnings")
	if !OnGPU() {
		if violations := sim.TakeViolations(); !e.faulted {
			assert.Empty(t, violations, "misuse that the simulator saw")
		}
	}
}
