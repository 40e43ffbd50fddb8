package collective

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/collective"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

const underTorchrun = "CUGO_TEST_TORCHRUN"

// python returns a command that runs Python, which must have a module.
func python(t *testing.T, module string, args ...string) *exec.Cmd {
	h.NeedGPU(t, module+" calls the real NCCL")
	program := cmp.Or(os.Getenv("PYTHON"), "python3")
	probe := fmt.Sprintf("import importlib.util, sys; sys.exit(not importlib.util.find_spec(%q))", module)
	if err := exec.Command(program, "-c", probe).Run(); err != nil {
		t.Skipf("needs Python with %s: %v", module, err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*h.Timeout)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	return cmd
}

func TestRealTorchrun(t *testing.T) {
	t.Parallel() // Python is slow to start
	needNCCL(t)
	cmd := python(t, "torch", "-m", "torch.distributed.run", "--no-python", fmt.Sprint("--nproc-per-node=", size),
		"--master-addr=127.0.0.1", fmt.Sprint("--master-port=", freePort(t)), h.Must(os.Executable())(t))
	cmd.Env = append(os.Environ(), underTorchrun+"=1")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	for rank := range size {
		require.Contains(t, string(output), fmt.Sprintf("rank %d has 7, by torchrun's store: True\n", rank))
	}
}

func torchrunWorker() (status int) {
	if err := sumUnderTorchrun(); err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func sumUnderTorchrun() error {
	ctx, cancel := context.WithTimeout(context.Background(), h.Timeout)
	defer cancel()
	dev, err := core.OpenDevice(0)
	if err = errors.Join(err, os.Setenv("NCCL_HOSTID", "host"+os.Getenv("RANK"))); err != nil {
		return err
	}
	comm, err := collective.JoinEnv(ctx, dev)
	if err != nil {
		return err
	}
	s, noStream := dev.NewStream()
	buf, noBuffer := memory.Make[uint32](s, memory.Plain(), 1)
	word := []uint32{own(comm.Rank())}
	err = errors.Join(noStream, noBuffer, memory.Upload(ctx, s, buf, word), comm.AllReduce(ctx, s, buf, buf, ipc.Uint32, collective.Sum),
		memory.Download(ctx, s, word, buf), comm.Shutdown(ctx))
	fmt.Printf("rank %d has %d, by torchrun's store: %s\n", comm.Rank(), word[0], os.Getenv("TORCHELASTIC_USE_AGENT_STORE"))
	return err
}

func TestJoinEnvWhenTheAgentHasThePort(t *testing.T) {
	h.NeedSim(t, "TestRealTorchrun has the real agent")
	inParallel(t)
	listener := h.Own(net.Listen("tcp", "127.0.0.1:0"))(t)
	var values sync.Map
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serveStore(t.Context(), conn, &values)
		}
	}()
	var ranks []*h.Child
	for index := range size {
		env := append(torchrunVariables(index, listener.Addr().(*net.TCPAddr).Port), "TORCHELASTIC_USE_AGENT_STORE=True")
		ranks = append(ranks, byVariables.start(t, network, index, env...))
	}
	relay(ranks)
}

// serveStore answers as PyTorch's TCPStore does, and hangs up on anything else.
func serveStore(ctx context.Context, conn net.Conn, values *sync.Map) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	read := func(n uint64) []byte {
		data := make([]byte, min(n, 4096))
		_, _ = io.ReadFull(in, data) // the next request then fails
		return data
	}
	number := func() uint64 { return binary.LittleEndian.Uint64(read(8)) }
	if string(read(5)) != "\x00\xce\xf7\x85\x3c" {
		return
	}
	for {
		var answer []byte
		switch request, _ := in.ReadByte(); request {
		case 1:
			values.Store(string(read(number())), read(number()))
		case 3:
			value, _ := values.Load(string(read(number())))
			answer = append(binary.LittleEndian.AppendUint64(nil, uint64(len(value.([]byte)))), value.([]byte)...)
		case 6:
			for range number() {
				key := string(read(number()))
				for _, ok := values.Load(key); !ok && ctx.Err() == nil; _, ok = values.Load(key) {
					time.Sleep(time.Millisecond)
				}
			}
			answer = []byte{0}
		default:
			return
		}
		if _, err := conn.Write(answer); err != nil || ctx.Err() != nil {
			return
		}
	}
}
