package store

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings/nccl"
	"github.com/cugo/cugo/internal/testing/terminaltest"
	"github.com/cugo/cugo/sim"
	"github.com/cugo/cugo/store"
	"github.com/cugo/cugo/store/safetensors"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// cluster is three stores on one GPU, whose ranks pose as machines. The command's own tests have the cases that need no GPU.
type cluster struct {
	*h.Env
	t       *testing.T
	command string
	paths   [3]string
	stores  [3]*store.Client
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, command: os.Getenv("CUGO_TEST_COMMAND")}
	if c.command == "" {
		t.Skip("needs a built cugo command, in CUGO_TEST_COMMAND")
	}
	if _, err := nccl.Load(); err != nil {
		t.Skipf("needs NCCL: %v", err)
	}
	c.Env = h.New(t)
	for rank := range c.stores {
		c.paths[rank] = socketPath(t)
		h.Own(store.Listen(c.Ctx, c.paths[rank], store.ListenOptions{}))(t)
		c.stores[rank] = h.Must(store.Dial(c.Ctx, c.paths[rank]))(t)
	}
	return c
}

// commit gives a rank's store a version that has the small model, many more small tensors, and one of so many bytes.
func (c *cluster) commit(rank int, seed uint32, largest int) {
	tensors := append(model(),
		store.Tensor{Name: "large", DType: safetensors.U8, Shape: []int{largest}}, store.Tensor{Name: "none", DType: safetensors.U8, Shape: []int{0}})
	for i := range 200 {
		tensors = append(tensors, store.Tensor{Name: fmt.Sprint("small", i), DType: safetensors.F32, Shape: []int{1 + i*i}})
	}
	w := h.Own(c.stores[rank].Create(c.S, "m", tensors, map[string]string{"seed": fmt.Sprint(seed)}))(c.t)
	for i, tensor := range sorted(tensors) {
		if tensor.TiedTo == "" && tensor.Name != "none" {
			c.Fill(c.S, h.Must(w.Tensor(tensor.Name))(c.t).Buffer, seed+uint32(i))
		}
	}
	require.NoError(c.t, h.Must(w.Commit(c.Ctx))(c.t).Close())
}

func sorted(tensors []store.Tensor) []store.Tensor {
	return slices.SortedFunc(slices.Values(tensors), func(a, b store.Tensor) int { return strings.Compare(a.Name, b.Name) })
}

// check requires that a rank's current version is one that commit made.
func (c *cluster) check(rank, version int, seed uint32) {
	entry := h.Must(c.stores[rank].Open(c.Ctx, "m", c.Dev))(c.t)
	defer entry.Close()
	require.Equal(c.t, version, entry.Info().Version)
	require.Equal(c.t, map[string]string{"seed": fmt.Sprint(seed)}, entry.Metadata())
	require.Equal(c.t, "embed", h.Must(entry.Tensor("head"))(c.t).TiedTo)
	tensors := h.Must(entry.Tensors())(c.t)
	require.Len(c.t, tensors, 206)
	for i, tensor := range tensors {
		if tensor.TiedTo == "" && tensor.Name != "none" {
			c.Check(c.S, tensor.Buffer, seed+uint32(i), 0)
		}
	}
}

// commands returns each rank's, not yet started.
func (c *cluster) commands() (ranks []*exec.Cmd) {
	spare := h.Must(net.Listen("tcp", "127.0.0.1:0"))(c.t)
	require.NoError(c.t, spare.Close())
	driver := "sim"
	if h.OnGPU() {
		driver = "gpu"
	}
	for rank, path := range c.paths {
		cmd := exec.CommandContext(c.Ctx, c.command, "broadcast", "m", "--driver", driver, "--socket", path, "--timeout", "20s",
			"--rank", fmt.Sprint(rank), "--ranks", fmt.Sprint(len(c.paths)), "--address", spare.Addr().String())
		cmd.Env = append(os.Environ(), fmt.Sprint("NCCL_HOSTID=host", rank), "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1", "NCCL_RAS_ENABLE=0", "NCCL_DEBUG=WARN")
		if !h.OnGPU() {
			cmd.Env = append(cmd.Env, sim.Environ(h.Config())...)
		}
		output := new(bytes.Buffer)
		cmd.Stdout, cmd.Stderr = output, output
		ranks = append(ranks, cmd)
	}
	return ranks
}

// exit waits for the commands, logs what they printed, and returns their statuses.
func (c *cluster) exit(ranks []*exec.Cmd) (statuses []int) {
	for rank, cmd := range ranks {
		err := cmd.Wait()
		c.t.Logf("rank %d: %v\n%.2000s", rank, err, cmd.Stdout)
		statuses = append(statuses, cmd.ProcessState.ExitCode())
	}
	return statuses
}

func TestBroadcastOfMoreThanFourGiB(t *testing.T) {
	c := newCluster(t)
	largest := 300 * h.MiB
	if h.OnGPU() {
		largest = 5*h.GiB + 4
	}
	c.commit(0, 1000, largest)
	c.commit(1, 2000, 4)
	ranks := c.commands()
	for _, cmd := range ranks {
		require.NoError(t, cmd.Start())
	}
	require.Equal(t, []int{0, 0, 0}, c.exit(ranks))
	c.check(1, 2, 1000)
	c.check(2, 1, 1000)
}

func TestBroadcastWithARankKilledMidway(t *testing.T) {
	for victim, witness := range []int{2, 0} {
		t.Run(fmt.Sprint("rank ", victim), func(t *testing.T) {
			c := newCluster(t)
			c.commit(0, 1000, 300*h.MiB)
			c.commit(2, 2000, 4)
			// The victim is held up when it first shows progress, which is after the first batch.
			ranks, suspended, watched := c.commands(), terminaltest.New(t), terminaltest.New(t)
			suspended.Suspend()
			ranks[victim].Stderr, ranks[witness].Stderr = suspended.Device, watched.Device
			for _, cmd := range ranks {
				require.NoError(t, cmd.Start())
			}
			shown := watched.ReadUntil('%')
			time.Sleep(moment) // for the others' next kernels to start
			require.NoError(t, ranks[victim].Process.Kill())
			killed, want := time.Now(), []int{1, 1, 1}
			want[victim] = -1
			require.Equal(t, want, c.exit(ranks), shown)
			t.Logf("all had exited %v after the kill", time.Since(killed))
			require.Contains(t, watched.ReadUntil(0), "no rank has committed", shown)
			require.Empty(t, h.Must(c.stores[1].List(c.Ctx))(t))
			c.check(2, 1, 2000)
		})
	}
}
