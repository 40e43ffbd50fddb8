package soak

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// driverFiles is how many more files a real driver may open and keep as a run goes on. A leak on any
// path takes hundreds.
const driverFiles = 3

// gauges are what is sampled, and how much more each may be late in a run than it ever was early on.
// Go keeps every thread that it once needed, so their count creeps towards a bound.
var gauges = [...]struct {
	name  string
	slack int
}{
	{"device MiB", 32}, {"resident MiB", 24}, {"Go heap KiB", 512},
	{"fds", 0}, {"driver fds", driverFiles}, {"goroutines", 0}, {"threads", 6},
}

// sample has a value for each gauge. Device memory is that of the whole machine.
type sample [len(gauges)]int

func takeSample(t *testing.T, e *h.Env) sample {
	free, total, err := e.Dev.Memory()
	require.NoError(t, err)
	runtime.GC() // with the next one, this empties every sync.Pool
	debug.FreeOSMemory()
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	status := strings.Fields(string(h.Must(os.ReadFile("/proc/self/status"))(t)))
	fds := h.FDs(t)
	ofDriver := h.DriverFiles(fds)
	field := func(name string) int { return h.Must(strconv.Atoi(status[slices.Index(status, name)+1]))(t) }
	return sample{
		(total - free) / h.MiB, field("VmRSS:") / h.KiB, int(heap.HeapAlloc) / h.KiB,
		len(fds) - ofDriver, ofDriver, runtime.NumGoroutine(), field("Threads:"),
	}
}

func column(samples []sample, gauge int) (values []int) {
	for _, s := range samples {
		values = append(values, s[gauge])
	}
	return values
}

// growth names the gauges that stayed, all through a run's last third, above the peak of its first third.
func growth(samples []sample) (grown []string) {
	third := len(samples) / 3
	for i, gauge := range gauges {
		values := column(samples, i)
		if slices.Min(values[len(values)-third:]) > slices.Max(values[:third])+gauge.slack {
			grown = append(grown, fmt.Sprint(gauge.name, " grew: ", values))
		}
	}
	return grown
}

// table gives each process's first, middle and last samples.
func table(samples [processes][]sample) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(w, "first/middle/last")
	for _, gauge := range gauges {
		fmt.Fprint(w, "\t", gauge.name)
	}
	for process, own := range samples {
		fmt.Fprint(w, "\nprocess ", process)
		for i := range gauges {
			values := column(own, i)
			fmt.Fprintf(w, "\t%d/%d/%d", values[0], values[len(values)/2], values[len(values)-1])
		}
	}
	_ = w.Flush() // a Builder takes everything
	return text.String()
}

func TestGrowthIsToldFromNoise(t *testing.T) {
	for i, gauge := range gauges {
		steady, leaking := make([]sample, 12), make([]sample, 12)
		for epoch := range steady {
			leaking[epoch][i] = epoch * (gauge.slack/4 + 1)
		}
		steady[10][i] = 1000
		assert.Empty(t, growth(steady), gauge.name)
		assert.Len(t, growth(leaking), 1, gauge.name)
	}
}
