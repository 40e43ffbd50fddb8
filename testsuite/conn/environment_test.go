package conn_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/sim"
	h "github.com/cugo/cugo/testsuite/internal/harness"
)

// deny has these system calls fail in every thread of this process, as a container's filter would.
func deny(calls ...uint32) error {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // the call's number
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

// sibling meets another over a named socket, with no right to reach into it.
var sibling = h.NewRole("sibling", func(t *testing.T, parent *h.Parent) {
	if err := deny(unix.SYS_PIDFD_GETFD, unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV); err != nil {
		parent.Send(err.Error())
		return
	}
	require.ErrorIs(t, h.Err(unix.PidfdGetfd(-1, 0, 0)), unix.EPERM)
	a, path := newActor(t, beginRole(t)), os.Getenv("SOCKET")
	if os.Getenv("LISTEN") != "" {
		listener := h.Own(ipc.Listen(path, ipc.ListenOptions{}))(t)
		parent.Send("")
		a.c = settled(t, h.Must(listener.Accept(a.e.Ctx))(t))
	} else {
		parent.Send("")
		parent.Expect("dial")
		a.c = settled(t, h.Must(ipc.Dial(a.e.Ctx, path))(t))
	}
	a.do("hold", "send", "open", "receive", "check", "close", "shutdown")
})

func TestSiblingsWithoutPtraceRights(t *testing.T) {
	begin(t)
	socket := "SOCKET=" + filepath.Join(t.TempDir(), "s")
	children := []*h.Child{sibling.Start(t, h.Setenv(socket, "LISTEN=1")), sibling.Start(t, h.Setenv(socket))}
	for _, child := range children {
		var refusal string
		if child.Recv(&refusal); refusal != "" {
			t.Skip("needs seccomp filters: " + refusal)
		}
	}
	children[1].Send("dial")
	children[0].Wait()
	children[1].Wait()
}

var anonymous = h.NewRole("anonymous", func(t *testing.T, parent *h.Parent) {
	a := newActor(t, beginRole(t))
	if err := deny(unix.SYS_PIDFD_OPEN); err != nil {
		parent.Send(err.Error())
		return
	}
	parent.Send("")
	a.c = h.Must(ipc.NewConn(h.Unix(t, parent.Files[0])))(t)
	a.do("receive", "check", "hold", "send")
	parent.Expect("nothing: it is killed")
})

func TestPeerWithoutPidfdIsKilled(t *testing.T) {
	me := newActor(t, begin(t))
	var child *h.Child
	me.c, child = start(t, anonymous)
	var refusal string
	if child.Recv(&refusal); refusal != "" {
		t.Skip("needs seccomp filters: " + refusal)
	}
	me.do("lend", "receive")
	child.Kill()
	me.notWhole()
	me.lostLeases()
	me.survive()
}

func TestPrivateShm(t *testing.T) {
	me, p := meet(t, begin(t), h.Machine(sim.Config{Without: sim.SharedShm}))
	p.do("send event")
	require.ErrorContains(t, me.recv(me.e.Ctx), "/dev/shm")
	receiverWaits(t, me, p)
}

// One connection's counters serve the streams of every device.
func TestTwoDevices(t *testing.T) {
	if !h.Isolated(t, h.Machine(sim.Config{Devices: make([]sim.Device, 2)})) {
		return
	}
	e := h.New(t)
	c, _ := start(t, reverser, h.Machine(sim.Config{Devices: make([]sim.Device, 2), Visible: "1,0"}))
	for i, dev := range e.Devs {
		s := h.Own(dev.NewStream())(t)
		open := e.Hold(s)
		give(t, e, c, s, e.Watch(memory.NewPool(dev, memory.PoolOptions{Shareable: true})), uint32(i))
		require.NoError(t, take(t, e, c).Close())
		open()
	}
}

var reverser = peer("reverser", func(t *testing.T, e *h.Env, c *ipc.Conn, _ *h.Parent) {
	for i := range e.Devs {
		s := h.Own(e.Devs[1-i].NewStream())(t)
		m := h.Own(c.Recv(e.Ctx, s))(t)
		require.Equal(t, s.Device().UUID(), m.Buffer.Device().UUID())
		blocks(t, s.Sync)
		require.NoError(t, c.SendMessage(e.Ctx, nil, ipc.Outgoing{}))
		e.Check(s, m.Buffer, uint32(i), 0)
	}
})

// A transport that the receiver cannot use is an error at both ends, and never a copy.
func TestTransportThatCannotBeImported(t *testing.T) {
	if !h.Isolated(t, h.Machine(sim.Config{Fabric: sim.FabricWorking})) {
		return
	}
	e := h.New(t)
	c, _ := start(t, fdOnly, h.Machine(sim.Config{Fabric: sim.FabricRefused}))
	for kind, want := range map[string]error{"fabric": ipc.ErrRefused, "fd": nil} {
		b := filled(t, e, e.S, kinds[kind](t, e), 1)
		require.EqualValues(t, kind, h.Must(ipc.TransportOf(b))(t))
		require.NoError(t, c.Send(e.Ctx, e.S, b, label(1)))
		require.ErrorIs(t, c.WaitReturned(e.Ctx, b), want)
	}
}

var fdOnly = peer("fd only", func(t *testing.T, e *h.Env, c *ipc.Conn, _ *h.Parent) {
	var errs error
	for range 2 {
		m, err := c.Recv(e.Ctx, e.S)
		if errs = errors.Join(errs, err); err == nil {
			require.Equal(t, ipc.ViaFD, h.Must(ipc.TransportOf(m.Buffer))(t))
			e.Check(e.S, m.Buffer, 1, 0)
			require.NoError(t, m.Close())
		}
	}
	require.ErrorContains(t, errs, "IMEX")
	require.NotErrorIs(t, errs, context.DeadlineExceeded)
})
