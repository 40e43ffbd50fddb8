//go:build linux && cgo

package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/testing/terminaltest"
	"github.com/cugo/cugo/sim"
	"github.com/cugo/cugo/store"
	"github.com/cugo/cugo/store/safetensors"
)

// cluster is a store for each of three ranks, which pose as machines. Rank 0 has the entry "m", in several batches.
type cluster struct {
	shop
	address string
	model   []byte
}

const clusterSize = 3

func newCluster(t *testing.T) cluster {
	c := cluster{shop: newShop(t)}
	spare, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c.address = spare.Addr().String()
	require.NoError(t, spare.Close())
	for rank := range clusterSize {
		server, err := store.Listen(t.Context(), c.socketOf(rank), store.ListenOptions{})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, server.Close()) })
	}
	var names []string
	for i := range batchPieces + 2 {
		names = append(names, fmt.Sprintf("w%03d", i))
	}
	c.model = c.shop.model("in", names...)
	c.at(0, "load", "m", "in").exits(0)
	return c
}

func (c cluster) socketOf(rank int) string { return filepath.Join(c.folder, fmt.Sprint(rank)) }

// at is a command on a rank's machine.
func (c cluster) at(rank int, args ...string) *invocation {
	return c.cugo(args...).with("CUGO_STORE="+c.socketOf(rank), fmt.Sprint("NCCL_HOSTID=host", rank), "NCCL_SOCKET_IFNAME=lo", "RANK=", "LOCAL_RANK=")
}

func (c cluster) broadcasts(more ...string) (ranks []*invocation) {
	for rank := range clusterSize {
		args := []string{"broadcast", "--rank", fmt.Sprint(rank), "--ranks", fmt.Sprint(clusterSize), "--address", c.address}
		ranks = append(ranks, c.at(rank, slices.Concat(args, more, []string{"m"})...))
	}
	return ranks
}

func startAll(ranks []*invocation) {
	for _, in := range slices.Backward(ranks) {
		in.start()
	}
}

func (c cluster) requireNoCopy() {
	for rank := 1; rank < clusterSize; rank++ {
		st, err := store.Dial(c.t.Context(), c.socketOf(rank))
		require.NoError(c.t, err)
		entries, err := st.List(c.t.Context())
		require.NoError(c.t, err)
		require.Empty(c.t, entries)
	}
}

func TestBroadcast(t *testing.T) {
	c := newCluster(t)
	host, port, _ := strings.Cut(c.address, ":")
	ranks := c.broadcasts()
	ranks[2] = c.at(2, "broadcast", "m").with("RANK=2", "LOCAL_RANK=1", "WORLD_SIZE=3", "MASTER_ADDR="+host, "MASTER_PORT="+port)
	twoGPUs := sim.Config{Devices: make([]sim.Device, 2)}
	ranks[2].on(twoGPUs)
	startAll(ranks)
	for rank, want := range []string{
		"sent m, version 1, from device 0 of the simulator to 2 of 3 ranks",
		"received m, version 1, on device 0 of the simulator",
		"received m, version 1, on device 1 of the simulator",
	} {
		stdout, stderr := ranks[rank].exits(0)
		require.Regexp(t, "^"+want+`: 130 tensors, 130 KiB in \S+ s, \S+ GB/s\n$`, stdout+stderr)
	}
	c.at(2, "save", "m", "out", "--device", "1").on(twoGPUs).exits(0)
	got, err := os.ReadFile(filepath.Join(c.folder, "out"))
	require.NoError(t, err)
	require.Equal(t, c.model, got)
}

func TestBroadcastCommitsNothingIfARankStopsMidway(t *testing.T) {
	for name, test := range map[string]struct {
		victim int
		kill   bool
		want   string
	}{
		"the sender is killed": {0, true, "rank 0"},
		"a receiver is killed": {2, true, "rank 2"},
		"a receiver hangs":     {2, false, "--timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			ranks := c.broadcasts()
			witness := 2 - test.victim
			if !test.kill {
				ranks[1] = c.broadcasts("--timeout=5s")[1]
			}
			// The victim is held up when it first shows progress, which is after the first batch.
			suspended, watched := terminaltest.New(t), terminaltest.New(t)
			suspended.Suspend()
			ranks[test.victim].cmd.Stderr, ranks[witness].cmd.Stderr = suspended.Device, watched.Device
			startAll(ranks)
			require.Contains(t, watched.ReadUntil('%'), "98%")
			if test.kill {
				require.NoError(t, ranks[test.victim].cmd.Process.Kill())
			}
			_, stderr := ranks[1].exits(1)
			require.Contains(t, stderr, test.want)
			ranks[witness].exits(1)
			_ = ranks[test.victim].cmd.Process.Kill() // it may have been
			ranks[test.victim].exits(-1)
			c.requireNoCopy()
		})
	}
}

func TestBroadcastTellsEveryRankWhatOneCouldNotDo(t *testing.T) {
	for want, spoil := range map[string]func(*invocation){
		`rank 0 sends "m", and rank 1 was told to receive "other"`: func(in *invocation) { in.cmd.Args[len(in.cmd.Args)-1] = "other" },
		"OUT_OF_MEMORY": func(in *invocation) { in.suffering("full GPU") },
	} {
		t.Run(want[:6], func(t *testing.T) {
			c := newCluster(t)
			ranks := c.broadcasts()
			spoil(ranks[1])
			startAll(ranks)
			for rank, in := range ranks {
				_, stderr := in.exits(1)
				require.Contains(t, stderr, want)
				require.Equal(t, rank != 1, strings.Contains(stderr, "rank 1 could not allocate the entry"), stderr)
			}
			c.requireNoCopy()
		})
	}
}

func TestBroadcastAlone(t *testing.T) {
	c := newCluster(t)
	for _, test := range []struct {
		line   string
		status int
		want   string
	}{
		{"m", 2, "set RANK"},
		{"m --rank 1", 2, "all of --rank, --ranks and --address"},
		{"m --rank 2 --ranks 2 --address @", 2, "count from 0"},
		{"m --timeout 0s", 2, "positive"},
		{"m --rank 0 --ranks 2 --address 127.0.0.1", 1, "a host and a port"},
		{"absent --rank 0 --ranks 2 --address @", 1, `no entry "absent"`},
		{"m --rank 0 --ranks 2 --address @ --timeout 200ms", 1, "waited 200ms for the other ranks"},
		{"m --rank 0 --ranks 1 --address @", 0, "to 0 of 1 ranks"},
	} {
		stdout, stderr := c.at(0, strings.Fields("broadcast "+strings.ReplaceAll(test.line, "@", c.address))...).exits(test.status)
		require.Contains(t, stdout+stderr, test.want)
	}
}

func TestBatches(t *testing.T) {
	tensor := func(name string, size int, tiedTo string) store.Tensor {
		return store.Tensor{Name: name, DType: safetensors.U8, Shape: []int{size}, TiedTo: tiedTo}
	}
	const gib = 1 << 30
	tensors := []store.Tensor{
		tensor("a", 1, ""), tensor("b", 9*gib, ""), tensor("c", 9*gib, "b"), tensor("d", 0, ""), tensor("e", 2, ""), tensor("f", 3, ""),
	}
	require.Equal(t, [][]piece{
		{{"a", 0, 1}}, {{"b", 0, 4 * gib}}, {{"b", 4 * gib, 4 * gib}}, {{"b", 8 * gib, gib}, {"e", 0, 2}}, {{"f", 0, 3}},
	}, slices.Collect(batches(tensors, 4*gib, 2)))
	require.Empty(t, slices.Collect(batches(tensors[3:4], 4*gib, 2)))
}
