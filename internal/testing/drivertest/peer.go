package drivertest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cugo/cugo/sim"
)

const childVariable, finished = "CUGO_TEST_CHILD", "the child ran to its end"

// entered counts the bodies that this process has begun, on the way to its own.
var entered int

// A Peer is the other process of a test.
type Peer struct {
	t      *testing.T
	socket int
	cmd    *exec.Cmd
	output bytes.Buffer
}

// Child runs body in a new process, which has the given configuration if it is
// simulated. That process runs the test again up to here, so call Child first,
// and once. The same goes for a body that has a child of its own.
func Child(t *testing.T, cfg sim.Config, body func(*Rig, *Peer)) *Peer {
	depth := os.Getenv(childVariable)
	if entered < len(depth) {
		entered++
		body(New(t), &Peer{t: t, socket: 3})
		fmt.Println(finished)
		t.SkipNow() // the rest of the test is the parent's
	}
	pair := Must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0))
	theirs := os.NewFile(uintptr(pair[1]), "peer")
	defer theirs.Close()
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	p := &Peer{t: t, socket: pair[0], cmd: exec.Command(Must(os.Executable()), "-test.run="+pattern, "-test.timeout=60s")}
	p.cmd.Env = append(os.Environ(), childVariable+"="+depth+"+", "GORACE=atexit_sleep_ms=0")
	if sim.Enabled() {
		p.cmd.Env = append(p.cmd.Env, sim.Environ(cfg)...)
	}
	p.cmd.ExtraFiles, p.cmd.Stdout, p.cmd.Stderr = []*os.File{theirs}, &p.output, &p.output
	require.NoError(t, p.cmd.Start())
	t.Cleanup(func() {
		unix.Close(p.socket)
		if p.cmd.ProcessState == nil {
			assert.NoError(t, p.cmd.Wait(), "the child")
			assert.Contains(t, p.output.String(), finished)
		}
		if t.Failed() {
			t.Logf("the child printed:\n%s", &p.output)
		}
	})
	return p
}

// Alone runs a whole test in a process of its own.
func Alone(t *testing.T, cfg sim.Config, body func(*Rig)) {
	Child(t, cfg, func(r *Rig, _ *Peer) { body(r) })
}

// Kill ends the child with SIGKILL.
func (p *Peer) Kill() {
	require.NoError(p.t, p.cmd.Process.Kill())
	require.ErrorContains(p.t, p.cmd.Wait(), "killed")
}

// Send sends a value as JSON, and descriptors, which it closes.
func (p *Peer) Send(v any, fds ...int) {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	require.NoError(p.t, unix.Sendmsg(p.socket, Must(json.Marshal(v)), rights, nil, unix.MSG_NOSIGNAL))
	for _, fd := range fds {
		unix.Close(fd)
	}
}

// Recv receives what [Peer.Send] sent. The descriptors are closed when the test ends.
func (p *Peer) Recv(v any) (fds []int) {
	p.t.Helper()
	data, control := make([]byte, 1<<16), make([]byte, 256)
	n, controlled, _, _, err := unix.Recvmsg(p.socket, data, control, unix.MSG_CMSG_CLOEXEC)
	require.NoError(p.t, err)
	require.NotZero(p.t, n, "the peer has ended")
	require.NoError(p.t, json.Unmarshal(data[:n], &v))
	for _, message := range Must(unix.ParseSocketControlMessage(control[:controlled])) {
		fds = append(fds, Must(unix.ParseUnixRights(&message))...)
	}
	for _, fd := range fds {
		p.t.Cleanup(func() { unix.Close(fd) })
	}
	return fds
}

// Signal lets the peer's [Peer.Await] return.
func (p *Peer) Signal() { p.Send(nil) }

// Await waits for the peer's [Peer.Signal].
func (p *Peer) Await() {
	p.t.Helper()
	p.Recv(nil)
}
