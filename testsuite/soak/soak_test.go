package soak

import (
	"cmp"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	processes = 4
	longRun   = 30 * time.Second
	// longestEpoch keeps a child's answer well within the harness's timeout.
	longestEpoch = 10 * time.Second
)

// An order is one step that all processes take before any takes the next.
type order struct {
	Step string
	For  time.Duration
}

type group []*h.Child

func (g group) do(o order) {
	for _, child := range g {
		child.Send(o)
	}
	for _, child := range g {
		child.Expect(o.Step)
	}
}

// run opens the lasting connections, works, and closes them. It samples after each epoch.
func (g group) run(epochs int, each time.Duration) (samples [processes][]sample) {
	g.do(order{Step: "listen"})
	g.do(order{Step: "connect"})
	for range epochs {
		g.do(order{"work", each})
		g.do(order{Step: "rest"})
		g.do(order{Step: "trim"})
		g.do(order{Step: "sample"})
		for i, child := range g {
			var s sample
			child.Recv(&s)
			samples[i] = append(samples[i], s)
		}
	}
	g.do(order{Step: "disconnect"})
	g.do(order{Step: "stop"})
	return samples
}

func TestSoak(t *testing.T) {
	duration := h.Must(time.ParseDuration(cmp.Or(os.Getenv("CUGO_TEST_SOAK"), "2s")))(t)
	require.Positive(t, duration, "CUGO_TEST_SOAK")
	h.New(t)
	dir := h.Must(os.MkdirTemp("", "soak"))(t) // short enough for a socket's path
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })

	var opts []h.Option
	if !h.OnGPU() {
		cfg := h.Config()
		cfg.Fabric = sim.FabricWorking
		opts = append(opts, h.Machine(cfg))
	}
	var g group
	for i := range processes {
		g = append(g, member.Start(t, opts...))
		g[i].Send(place{dir, i})
	}
	if h.OnGPU() {
		// The driver opens files on the first import of each kind, and keeps them.
		g.run(1, time.Second)
		g.do(order{Step: "rebase"})
	}

	epochs := 2
	if duration >= longRun {
		epochs = max(12, int(duration/longestEpoch))
	}
	samples := g.run(epochs, duration/time.Duration(epochs))

	g.do(order{Step: "report"})
	sent, checked := tally{}, tally{}
	for _, child := range g {
		var r report
		child.Recv(&r)
		sent.add(r.Sent)
		checked.add(r.Checked)
		child.Wait()
	}
	t.Logf("in %v: %v\n%s", duration, checked, table(samples))
	assert.Equal(t, sent, checked, "what was sent, and what the receivers checked")
	for _, kind := range []string{"pool", "cache", "fd", "grown", "legacy", "descriptor", "frame", "connection"} {
		assert.Positive(t, checked[kind], kind)
	}
	if duration >= longRun {
		for i := range samples {
			assert.Empty(t, growth(samples[i]), "process %d", i)
		}
	}
}
