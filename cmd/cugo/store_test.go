//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cugo/cugo/internal/testing/terminaltest"
	"github.com/cugo/cugo/store"
	"github.com/cugo/cugo/store/safetensors"
)

// shop is a folder in which commands find their socket by default.
type shop struct {
	t      *testing.T
	folder string
}

func newShop(t *testing.T) shop {
	t.Parallel()
	folder, err := os.MkdirTemp("", "cugo") // short enough for a socket's path
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(folder)) })
	return shop{t, folder}
}

func (s shop) socket() string { return filepath.Join(s.folder, "cugo", "store.sock") }

func (s shop) cugo(args ...string) *invocation {
	in := cugo(s.t, args...).with("XDG_RUNTIME_DIR="+s.folder, "CUGO_STORE=")
	in.cmd.Dir = s.folder
	return in
}

func (s shop) serve(args ...string) *invocation {
	server := s.cugo(append([]string{"serve"}, args...)...).start()
	s.t.Cleanup(func() { _ = server.cmd.Process.Kill() })
	require.Eventually(s.t, func() bool { _, err := store.Dial(s.t.Context(), s.socket()); return err == nil }, patience, time.Millisecond)
	return server
}

func (s shop) model(name string, tensors ...string) []byte {
	header := &safetensors.Header{Metadata: map[string]string{"note": "two\twords"}}
	for _, tensor := range tensors {
		header.Tensors = append(header.Tensors, safetensors.Tensor{Name: tensor, DType: safetensors.F16, Shape: []int{16, 32}})
	}
	var data strings.Builder
	require.NoError(s.t, safetensors.WriteHeader(&data, header))
	data.Write(generate(1024 * len(tensors)))
	require.NoError(s.t, os.WriteFile(filepath.Join(s.folder, name), []byte(data.String()), 0o600))
	return []byte(data.String())
}

func TestTheStoresCommands(t *testing.T) {
	s := newShop(t)
	const name, tensor = "a\"b\n\x1b[2J=1", "w\tx\nNAME"
	want := s.model("in", "bias", tensor)
	for _, line := range []string{"ls", "rm m", "load m in", "save m out"} {
		_, stderr := s.cugo(strings.Fields(line)...).exits(1)
		require.Contains(t, stderr, `start one with "cugo serve"`)
	}
	server := s.serve()
	_, stderr := s.cugo("serve").exits(1)
	require.Contains(t, stderr, "--replace")
	stdout, _ := s.cugo("ls", "--json").exits(0)
	require.JSONEq(t, "[]", stdout)

	stdout, stderr = s.cugo("load", name, "in").exits(0)
	require.Regexp(t, `^loaded "a\\"b\\n\\x1b\[2J=1", version 1, on device 0 of the simulator: 2 tensors, 2 KiB in \S+ s, \S+ GB/s\n$`, stdout+stderr)
	stdout, _ = s.cugo("ls", name).exits(0)
	require.Regexp(t, `^NAME +VERSION +DEVICE +SIZE +TENSORS +READERS\n"a\S+ +1 +GPU-\S+ +2 KiB +2 +[01]\n\nTENSOR.*\nbias +F16 +\[16 32\] +1 KiB\n`+
		`"w\\tx\\nNAME" +F16.*\n\nMETADATA +VALUE\nnote +"two\\twords"\n$`, stdout)
	var listed []map[string]any
	stdout, _ = s.cugo("ls", "--json", name, "--socket", s.socket()).exits(0)
	require.NoError(t, json.Unmarshal([]byte(stdout), &listed))
	device := listed[0]["device"].(string)
	delete(listed[0], "device")
	delete(listed[0], "readers")
	described := func(name string) map[string]any {
		return map[string]any{"name": name, "dtype": "F16", "shape": []any{16.0, 32.0}, "size_bytes": 1024.0}
	}
	require.Equal(t, []map[string]any{{
		"name": name, "version": 1.0, "size_bytes": 2048.0, "tensor_count": 2.0, "metadata": map[string]any{"note": "two\twords"}, "tensors": []any{described("bias"), described(tensor)},
	}}, listed)

	s.cugo("save", name, "out", "--device", device, "--driver", "sim").exits(0)
	got, err := os.ReadFile(filepath.Join(s.folder, "out"))
	require.NoError(t, err)
	require.Equal(t, want, got)

	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", server.cmd.Process.Pid))
	require.NoError(t, err)
	require.NotRegexp(t, `libcuda|memfd`, string(maps), "the server has no driver, and maps no entry")
	s.cugo("rm", name).exits(0)
	for _, command := range []string{"rm", "ls"} {
		_, stderr = s.cugo(command, name).exits(1)
		require.Contains(t, stderr, `no entry "a\"b\n`)
	}
	require.NoError(t, server.cmd.Process.Signal(syscall.SIGTERM))
	_, stderr = server.exits(0)
	require.Contains(t, stderr, `msg=committed name="a\"b\n\x1b[2J=1"`)
	require.NoFileExists(t, s.socket())
}

func TestCommandsOutwaitAPauseAndGiveUpOnAStoppedServer(t *testing.T) {
	s := newShop(t)
	server := s.serve().cmd.Process
	s.model("in", "w")
	require.NoError(t, server.Signal(syscall.SIGSTOP))
	load := s.cugo("load", "m", "in").start()
	time.Sleep(serverPatience / 10)
	require.NoError(t, server.Signal(syscall.SIGCONT))
	load.exits(0)

	require.NoError(t, server.Signal(syscall.SIGSTOP))
	var commands []*invocation
	for _, line := range []string{"ls", "rm m", "load n in", "save m out"} {
		commands = append(commands, s.cugo(strings.Fields(line)...).start())
	}
	for _, command := range commands {
		_, stderr := command.exits(1)
		require.Contains(t, stderr, "the store has not answered for 15s")
	}
	require.NoFileExists(t, filepath.Join(s.folder, "out"))
	require.NoError(t, server.Signal(syscall.SIGCONT))
	stdout, _ := s.cugo("ls").exits(0)
	require.Regexp(t, `^NAME.*\nm +1 .*\n$`, stdout, "a command that gave up changes nothing later")
}

func TestFailuresOfLoadAndSave(t *testing.T) {
	s := newShop(t)
	s.serve()
	kept := s.model("in", "__x")
	s.cugo("load", "m", "in").exits(0)
	require.NoError(t, os.WriteFile(filepath.Join(s.folder, "cut"), kept[:len(kept)-1], 0o600))
	for line, want := range map[string]string{
		"load m cut":             `"cut": it is cut short`,
		"load m absent":          `"absent" is missing`,
		"load m in --device 7":   "device 7",
		"load m in --driver gpu": "no CUDA driver",
		"save m absent/out":      `write "absent/out"`,
		"save m .":               "not a regular file",
		"save other in":          `no entry "other"`,
	} {
		_, stderr := s.cugo(strings.Fields(line)...).exits(1)
		require.Contains(t, stderr, want)
	}
	for line, want := range map[string]string{"load m": "PATH is missing", "rm": "NAME is missing", "save m f --device x": "ordinal"} {
		_, stderr := s.cugo(strings.Fields(line)...).exits(2)
		require.Contains(t, stderr, want)
	}
	stdout, _ := s.cugo("ls").exits(0)
	require.Regexp(t, `\nm +1 `, stdout)
}

func TestLoadShowsProgressOnATerminal(t *testing.T) {
	s := newShop(t)
	s.serve()
	s.model("in", "w")
	terminal, in := terminaltest.New(t), s.cugo("load", "m", "in")
	in.cmd.Stderr = terminal.Device
	in.exits(0)
	require.Contains(t, terminal.ReadUntil(0), "100%  1 KiB of 1 KiB")
}

func TestAReplacementKeepsTheEntriesAndTheMetricsAddress(t *testing.T) {
	s := newShop(t)
	spare, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := spare.Addr().String()
	require.NoError(t, spare.Close())
	old := s.serve("--metrics", address)
	s.model("in", "w")
	s.cugo("load", "a\"b\nc", "in").exits(0)
	s.cugo("serve", "--replace", "--metrics", "no port").exits(1)
	s.serve("--replace", "--metrics", address)
	old.exits(0)
	var text []byte
	require.Eventually(t, func() bool {
		response, err := http.Get("http://" + address + "/metrics")
		if err == nil {
			defer response.Body.Close()
			text, err = io.ReadAll(response.Body)
		}
		return err == nil
	}, patience, time.Millisecond)
	require.Regexp(t, `(?m)^cugo_store_entry_bytes\{device="GPU-\S+",name="a\\"b\\nc"\} 1024$`, string(text))
}

func TestOnlyAdmittedUsersConnect(t *testing.T) {
	s := newShop(t)
	const stranger = 54321
	asStranger := func(args ...string) *invocation {
		in := s.cugo(append(args, "--socket", s.socket())...)
		in.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: stranger, Gid: stranger}}
		return in
	}
	s.serve()
	for _, folder := range []string{filepath.Dir(binary), s.folder, filepath.Dir(s.socket())} {
		require.NoError(t, os.Chmod(folder, 0o755))
	}
	_, stderr := s.cugo("ls").exits(1)
	require.Contains(t, stderr, "only this user can use")
	if err := asStranger("help", "ls").cmd.Run(); err != nil {
		t.Skip("no process can be started as another user:", err)
	}
	_, stderr = asStranger("ls").exits(1)
	require.Contains(t, stderr, "permission denied")

	server, err := store.Listen(t.Context(), s.socket(), store.ListenOptions{Replace: true, AllowUser: func(uid int) bool { return uid == 1 }})
	require.NoError(t, err)
	_, stderr = asStranger("ls").exits(1)
	require.Contains(t, stderr, "user 54321 may not connect")
	s.serve("--socket", s.socket(), "--replace", "--allow-user", fmt.Sprint(stranger))
	<-server.Done()
	asStranger("ls").exits(0)
	_, stderr = asStranger("serve", "--replace").exits(1)
	require.Contains(t, stderr, "only the server's own user")
}

func TestTheStoresDemo(t *testing.T) {
	s := newShop(t)
	stdout, _ := s.cugo("demo", "store", "--size", "5000003").exits(0)
	require.Regexp(t, `(?s)\nload .*\nattach .*\nkill +a worker\nkill +the server\nrestart .*\nverified +5000003 bytes on the simulator`, stdout)
	require.NoError(t, os.WriteFile(filepath.Join(s.folder, "store"), []byte("abc"), 0o600))
	stdout, _ = s.cugo("demo", "store").exits(0)
	require.Contains(t, stdout, "3 bytes, changed by two processes", "a file of that name is still the demo's input")
}
