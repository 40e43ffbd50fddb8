package collective

import (
	"bytes"
	_ "embed"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/collective"
	"github.com/cugo/cugo/core/ipc"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

//go:embed testdata/rank.py
var pythonRank string

func TestPythonRank(t *testing.T) {
	t.Parallel() // Python is slow to start
	cmd := python(t, "cupy", "-c", pythonRank, needNCCL(t).Path())
	id := h.Must(collective.NewID(t.Context(), size, 2))(t)
	var output bytes.Buffer
	cmd.Args, cmd.Env = append(cmd.Args, string(h.Must(id.MarshalJSON())(t))), append(os.Environ(), "NCCL_HOSTID=python")
	cmd.Stdout, cmd.Stderr = &output, &output
	stdin := h.Must(cmd.StdinPipe())(t)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			_, _ = cmd.Process.Kill(), cmd.Wait() // the test has failed already
		}
		t.Logf("Python printed: %s", &output)
	})
	withExternal(t, id, func() {
		require.NoError(t, stdin.Close())
		require.NoError(t, cmd.Wait())
		require.Contains(t, output.String(), "all right")
	})
}

func TestExternalRank(t *testing.T) {
	h.NeedSim(t, "TestPythonRank has a real one")
	inParallel(t)
	id := h.Must(collective.NewID(t.Context(), size, 2))(t)
	external := besideExternal.start(t, network, 2)
	external.Send(h.Must(collective.WrapID(h.Must(id.NCCL())(t), size))(t))
	withExternal(t, id, func() {
		external.Expect("done")
		external.Kill()
	})
}

// withExternal runs ranks 0 and 1. exit ends rank 2, once they have all done each operation.
func withExternal(t *testing.T, id collective.ID, exit func()) {
	ranks := []*h.Child{besideExternal.start(t, network, 0), besideExternal.start(t, network, 1)}
	for _, child := range ranks {
		child.Send(id)
	}
	for _, child := range ranks {
		child.Expect("done")
	}
	exit()
	for _, child := range ranks {
		child.Send("gone")
	}
	relay(ranks)
}

var besideExternal = newScenario("beside an external rank", func(r *rank) {
	var id collective.ID
	r.parent.Recv(&id)
	comm := h.Own(collective.Join(r.Ctx, r.Dev, id, r.index))(r.t)
	eachCollective(r, comm, 1001)
	transfers(r, comm, 1001)
	r.parent.Send("done")
	r.parent.Expect("gone")
	err := r.sum(r.Ctx, comm, r.S, upload(r, ramp(1001, 1)))
	if err == nil {
		err = r.S.Sync(r.Ctx)
	}
	requireEndedBy(r.t, err, ipc.ErrPeerLost, -1)
	r.goOn(comm, 0, 1)
})
