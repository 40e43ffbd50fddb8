package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// child is a process that answers lines of JSON on its standard input and output.
type child struct {
	cmd     *exec.Cmd
	in, out *os.File
	answers *json.Decoder
	broken  error // why it is of no more use
}

type answer struct {
	Error   string `json:"error,omitempty"`
	Version string `json:"version,omitempty"`
	NS      int64  `json:"ns,omitempty"`
	Bytes   int    `json:"bytes,omitempty"`
	Mallocs uint64 `json:"mallocs,omitempty"`
}

// startChild leaves a failure for the first call to report.
func startChild(cmd *exec.Cmd) *child {
	c := &child{cmd: cmd}
	c.broken = catch(func() {
		var stdin, stdout *os.File
		var err error
		stdin, c.in, err = os.Pipe()
		check(err)
		defer stdin.Close()
		c.out, stdout, err = os.Pipe()
		check(err)
		defer stdout.Close()
		c.answers = json.NewDecoder(c.out)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		check(cmd.Start())
	})
	return c
}

func (c *child) tell(request any) {
	check(c.broken)
	check(json.NewEncoder(c.in).Encode(request))
}

func (c *child) hear(ctx context.Context) (a answer) {
	check(c.broken)
	deadline, _ := ctx.Deadline()
	err := c.out.SetReadDeadline(deadline)
	if err = errors.Join(err, c.answers.Decode(&a)); err != nil {
		c.broken = fmt.Errorf("no answer from its process: %w", err)
		c.kill() // it must not use the GPU during later rows
		check(c.broken)
	}
	if a.Error != "" {
		check(errors.New(a.Error))
	}
	return a
}

// kill ends the child and its own children.
func (c *child) kill() { _ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL) } // they may be gone

// stop asks the child to exit, by closing its input, and kills it if it does not.
func (c *child) stop() {
	_ = c.in.Close() // nothing is buffered
	if c.cmd.Process != nil {
		timer := time.AfterFunc(time.Second, c.kill)
		_ = c.cmd.Wait() // what went wrong has shown in an answer
		timer.Stop()
	}
	_ = c.out.Close() // it is only read
}
