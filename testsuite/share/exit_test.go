package share

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

var mortalExporter = h.NewRole("mortal exporter", func(t *testing.T, parent *h.Parent) {
	e := h.New(t)
	c := h.Own(ipc.FileConn(parent.Files[0]))(t)
	pool := e.Pool(shareable)
	for range 2 {
		sendBare(t, e, c,
			h.Own(ipc.ExportFD(chunked(t, e, virtual(t, e, memory.VirtualOptions{}), 1, 1, 2)))(t),
			h.Own(ipc.ExportPool(pool))(t),
			h.Must(ipc.ExportBuffer(filled(e, pool, h.MiB, 2)))(t),
			h.Must(ipc.ExportLegacy(filled(e, memory.Plain(), 4*h.MiB, 3)))(t))
	}
	parent.Expect("exit")
	syscall.Exit(0) // with everything open
})

// The first message is imported while its exporter lives, and the second after it has gone.
func TestBareDescriptorsAfterTheExporterHasGone(t *testing.T) {
	for name, end := range map[string]func(*h.Child){
		"exit": func(child *h.Child) { child.Send("exit"); child.Wait() },
		"kill": (*h.Child).Kill,
	} {
		t.Run(name, func(t *testing.T) {
			e := begin(t)
			child, c := spawn(t, mortalExporter)
			early, late := receive(t, e, c).Descriptors, receive(t, e, c).Descriptors
			open := func(d []ipc.Descriptor) (mapped, pooled *memory.Buffer) {
				pool := h.Own(d[1].(*ipc.PoolDescriptor).Import())(t)
				return h.Own(d[0].(*ipc.FDDescriptor).Import(ipc.ImportOptions{}))(t), h.Own(pool.Import(d[2].(ipc.BufferDescriptor)))(t)
			}
			check := func(mapped, pooled *memory.Buffer) {
				e.Check(e.S, mapped, 1, 0)
				e.Check(e.S, pooled, 2, 0)
			}
			mapped, pooled := open(early)
			legacy := h.Own(early[3].(ipc.LegacyDescriptor).Import())(t)
			e.Check(e.S, legacy, 3, 0)
			warmedUp(e)

			end(child)
			check(mapped, pooled)
			check(open(late))
			closeAll(t, legacy)
			require.ErrorContains(t, h.Err(late[3].(ipc.LegacyDescriptor).Import()), "exited")
		})
	}
}
