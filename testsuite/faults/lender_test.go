package faults

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// lender is another process, because the driver opens legacy handles and IPC events only from one.
// It sends each client two messages of a filled buffer and an event.
type lender struct {
	Path   string
	Legacy ipc.LegacyDescriptor
	Event  ipc.EventDescriptor
}

var lending = h.NewRole("lender", func(t *testing.T, parent *h.Parent) {
	e, ctx := h.New(t), context.Background()
	b := e.Alloc(memory.Plain(), size)
	e.Fill(e.S, b, seed)
	event := h.Own(ipc.RecordEvent(e.S))(t)
	e.Sync()
	dir := h.Must(os.MkdirTemp("", "faults"))(t) // short enough for a socket's path
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "lender")
	listener := h.Own(ipc.Listen(path, ipc.ListenOptions{}))(t)
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			c, err := listener.Accept(ctx)
			if errors.Is(err, core.ErrClosed) || !assert.NoError(t, err) {
				return
			}
			m := ipc.Outgoing{Buffers: []*memory.Buffer{b}, Events: []*ipc.Event{event}}
			assert.NoError(t, errors.Join(c.SendMessage(ctx, e.S, m), c.SendMessage(ctx, e.S, m)))
			serving.Go(func() {
				<-c.Done()
				assert.NoError(t, c.Shutdown(ctx))
			})
		}
	})
	parent.Send(lender{path, h.Must(ipc.ExportLegacy(b))(t), event.Descriptor()})
	_, err := parent.Files[0].Read(make([]byte, 1)) // for as long as the tests take
	require.Error(t, err)
	require.NoError(t, listener.Close())
	serving.Wait()
})

func startLender(t *testing.T) (l lender) {
	theirs, ours, err := os.Pipe()
	require.NoError(t, err)
	lending.Start(t, h.Files(theirs)).Recv(&l)
	t.Cleanup(func() { assert.NoError(t, ours.Close()) })
	return l
}
