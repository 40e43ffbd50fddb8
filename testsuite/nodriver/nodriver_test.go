//go:build linux && !cgo

package nodriver_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/bindings/nvrtc"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/sim"
)

func TestEveryWayInSaysWhy(t *testing.T) {
	_, open := core.OpenDevice(0)
	_, count := core.DeviceCount()
	_, imported := ipc.LegacyDescriptor{Size: 1}.Import()
	for _, err := range []error{open, count, imported, sim.Enable(sim.Config{})} {
		require.ErrorIs(t, err, core.ErrNoDriver)
		require.ErrorContains(t, err, "CGO_ENABLED=1")
	}
	_, err := nvrtc.Load()
	require.ErrorIs(t, err, nvrtc.ErrNoLibrary)
	require.ErrorContains(t, err, "CGO_ENABLED=1")
	require.ErrorIs(t, bindings.Driver{}.Relaxed().Init(0), core.ErrNoDriver)
}

func TestMessagesWithNoBuffersStillCross(t *testing.T) {
	a, file, err := ipc.Pair()
	require.NoError(t, err)
	b, err := ipc.FileConn(file)
	require.NoError(t, err)
	require.NoError(t, a.SendMessage(t.Context(), nil, ipc.Outgoing{Meta: []byte("hello")}))
	m, err := b.Recv(t.Context(), nil)
	require.NoError(t, err)
	require.Equal(t, "hello", string(m.Meta))
	require.NoError(t, errors.Join(m.Close(), a.Shutdown(t.Context()), b.Shutdown(t.Context())))
}
