package harness_test

import (
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

var doubler = h.NewRole("doubler", func(t *testing.T, parent *h.Parent) {
	e := h.New(t)
	e.Alloc(e.Pool(memory.PoolOptions{Shareable: true}), h.MiB)
	var n int
	parent.Recv(&n)
	parent.Send(2 * n)
	h.Must(parent.Files[0].WriteString("by file"))(t)
	require.NoError(t, parent.Files[0].Close())
	parent.Expect("done")
})

func TestChild(t *testing.T) {
	for _, end := range []string{"exits", "is killed"} {
		t.Run(end, func(t *testing.T) {
			h.New(t)
			ours, theirs := h.SocketPair(t, unix.SOCK_STREAM)
			child := doubler.Start(t, h.Files(theirs))
			child.Stop()
			child.Send(21)
			child.Continue()
			var n int
			child.Recv(&n)
			assert.Equal(t, 42, n)
			assert.Equal(t, "by file", string(h.Must(io.ReadAll(ours))(t)))
			if end == "exits" {
				child.Send("done")
			} else {
				child.Kill()
			}
		})
	}
}

func TestIsolated(t *testing.T) {
	if !h.Isolated(t, h.Machine(sim.Config{Devices: make([]sim.Device, 2)})) {
		return
	}
	assert.Len(t, h.New(t).Devs, 2)
}

func TestHoldAndPatterns(t *testing.T) {
	e := h.New(t)
	b := e.Alloc(e.Pool(memory.PoolOptions{}), 4*h.KiB)
	open := e.Hold(e.S)
	e.Fill(e.S, b, 5)
	wrong := e.Verify(e.S, b, 6, 0)
	assert.False(t, h.Must(e.S.Finished())(t))
	open()
	require.NoError(t, h.Diff(h.Pattern(5, b.Size()), e.Read(e.S, b)))
	assert.Equal(t, h.KiB, wrong())
	e.Add(e.S, b, 3)
	e.Check(e.S, b, 5, 3)
	assert.Error(t, h.Diff(h.Pattern(5, b.Size()), e.Read(e.S, b)))
}

var leaker = h.NewRole("leaker", func(t *testing.T, _ *h.Parent) {
	e := h.New(t)
	h.Must(e.Pool(memory.PoolOptions{}).Alloc(e.S, h.KiB))(t)
	h.Must(unix.Open(os.DevNull, unix.O_RDONLY, 0))(t)
	t.Fail() // shortens the wait for the baseline
})

func TestLeaksOfAChildFailItsParent(t *testing.T) {
	const variable = "CUGO_TEST_LEAK"
	if os.Getenv(variable) != "" {
		leaker.Start(t)
		return
	}
	cmd := exec.Command(h.Must(os.Executable())(t), "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"=1")
	out, err := cmd.CombinedOutput()
	require.Error(t, err)
	for _, want := range []string{"child leaker failed", "open buffer, made at", "used bytes of a pool", os.DevNull} {
		assert.Contains(t, string(out), want)
	}
}
