package share

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

const manyChunks = 600

// marks reads the first word of each chunk.
func marks(t *testing.T, e *h.Env, b *memory.Buffer) []uint32 {
	t.Helper()
	words := make([]uint32, manyChunks)
	for i := range words {
		view := h.Must(b.View(i*(b.Size()/manyChunks), 4))(t)
		require.NoError(t, errors.Join(memory.Download(e.Ctx, e.S, words[i:i+1], view), view.Close()))
	}
	return words
}

func numbered() (words []uint32) {
	for i := range uint32(manyChunks) {
		words = append(words, i+1)
	}
	return words
}

// leaveRoom lowers the limit on open files so that n more can be opened. It returns what an error
// must then say, and how to lift the limit.
func leaveRoom(t *testing.T, n int) (says string, lift func()) {
	t.Helper()
	var old unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	limit := 0
	for free := 0; ; limit++ {
		if _, err := unix.FcntlInt(uintptr(limit), unix.F_GETFD, 0); err != nil {
			if free++; free > n {
				break
			}
		}
	}
	lift = func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &old)) }
	t.Cleanup(lift)
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(limit), Max: old.Max}))
	return fmt.Sprintf("limit of %d open files", limit), lift
}

func needFiles(t *testing.T, n uint64) {
	t.Helper()
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if limit.Cur < n {
		t.Skipf("needs a limit of %d open files, and has %d", n, limit.Cur)
	}
}

var manyImporter = h.NewRole("importer of many chunks", func(t *testing.T, parent *h.Parent) {
	e := begin(t)
	c := attach(t, parent)
	parent.Expect("greeted")
	e.Rebase()
	says, lift := leaveRoom(t, 300)
	parent.Send("short of files")
	for range 2 {
		refused(t, h.Err(c.Recv(e.Ctx, e.S)), syscall.EMFILE, says)
		parent.Send("refused")
	}
	lift()
	e.CheckBaseline()

	parent.Send("ready")
	m := receive(t, e, c)
	require.Equal(t, numbered(), marks(t, e, m.Buffer))
	closeAll(t, m)
	parent.Send("ready")
	m = receive(t, e, c)
	d := m.Descriptors[0].(*ipc.FDDescriptor)
	require.Len(t, d.FDs(), manyChunks)
	closesOnExec(t, d.FDs()...)
	require.Equal(t, numbered(), marks(t, e, h.Own(d.Import(ipc.ImportOptions{}))(t)))
})

func TestManyChunksCrossOrNameTheLimit(t *testing.T) {
	needFiles(t, 4*manyChunks)
	e := begin(t)
	child, c := spawn(t, manyImporter)
	v := virtual(t, e, memory.VirtualOptions{})
	b := grown(t, e, v, slices.Repeat([]int{1}, manyChunks)...)
	for i, word := range numbered() {
		view := h.Must(b.View(i*v.Granularity(), 4))(t)
		require.NoError(t, errors.Join(memory.Fill(e.S, view, word), view.Close()))
	}
	e.Sync()
	d := h.Own(ipc.ExportFD(b))(t)
	bare := ipc.Outgoing{Descriptors: []ipc.Descriptor{d}}
	child.Send("greeted")
	child.Expect("short of files")

	before := len(h.FDs(t))
	says, lift := leaveRoom(t, 300)
	errs := []error{
		h.Err(ipc.ExportFD(b)), h.Err(ipc.NewFDDescriptor(d.FDs(), d.Layout())),
		c.Send(e.Ctx, e.S, b, nil), c.SendMessage(e.Ctx, nil, bare),
	}
	lift()
	for _, err := range errs {
		refused(t, err, syscall.EMFILE, says)
	}
	require.Len(t, h.FDs(t), before)

	require.NoError(t, c.Send(e.Ctx, e.S, b, nil))
	child.Expect("refused")
	refused(t, c.WaitReturned(e.Ctx, b), ipc.ErrRefused)
	require.NoError(t, c.SendMessage(e.Ctx, nil, bare))
	child.Expect("refused")

	child.Expect("ready")
	require.NoError(t, c.Send(e.Ctx, e.S, b, nil))
	child.Expect("ready")
	require.NoError(t, c.WaitReturned(e.Ctx, b))
	require.NoError(t, c.SendMessage(e.Ctx, nil, bare))
	require.Len(t, h.FDs(t), before)
}

func TestNoFileLeftNamesTheLimit(t *testing.T) {
	e := begin(t)
	pool := e.Pool(shareable)
	d := h.Own(ipc.ExportPool(pool))(t)
	path := socketPath(t)
	says, lift := leaveRoom(t, 0)
	_, _, pair := ipc.Pair()
	errs := []error{
		pair, h.Err(ipc.ExportPool(pool)), h.Err(d.Import()), h.Err(ipc.NewPoolDescriptor(d.FD(), d.Info())),
		h.Err(ipc.Listen(path, ipc.ListenOptions{})), h.Err(ipc.Dial(e.Ctx, path)),
	}
	lift()
	for _, err := range errs {
		refused(t, err, syscall.EMFILE, says)
	}
}

// An unrelated program would keep all of the pool's memory for as long as it ran.
func TestNoFileOfAnImportSurvivesAnExec(t *testing.T) {
	e := begin(t)
	sender, receiver := loop(t)
	before := h.FDs(t)
	for _, r := range []memory.Resource{e.Pool(shareable), virtual(t, e, memory.VirtualOptions{})} {
		b := e.Alloc(r, 128*h.MiB)
		open := e.Hold(e.S) // so that the counters cross too
		require.NoError(t, sender.Send(e.Ctx, e.S, b, nil))
		receive(t, e, receiver)
		open()
	}
	opened := 0
	for number, target := range h.FDs(t) {
		flags, err := unix.FcntlInt(uintptr(h.Must(strconv.Atoi(number))(t)), unix.F_GETFD, 0)
		if before[number] != target && err == nil { // the listing's own is closed by now
			opened++
			assert.NotZero(t, flags&unix.FD_CLOEXEC, "file %s, %s", number, target)
		}
	}
	require.NotZero(t, opened)
}
