package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/store"
	"github.com/cugo/cugo/store/safetensors"
)

const (
	storeServerRole = "store-server"
	storeWorkerRole = "store-worker"
	demoEntry       = "demo"
	demoTensors     = 16
)

// storeDemo is "cugo demo store", on a socket of its own.
type storeDemo struct {
	driver   driver
	st       *store.Client
	children []*child
}

func demoStore(ctx context.Context, d driver, dev *core.Device, size int) error {
	ctx, cancel := context.WithTimeoutCause(ctx, 5*time.Minute, errors.New("the demo took too long"))
	defer cancel()
	folder, err := os.MkdirTemp("", "cugo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	file, demo := filepath.Join(folder, "model.safetensors"), &storeDemo{driver: d}
	if err := errors.Join(os.Setenv("CUGO_STORE", filepath.Join(folder, "s")), writeDemoModel(file, size)); err != nil {
		return err
	}
	defer func() {
		for _, c := range demo.children {
			c.kill()
		}
	}()
	return demo.run(ctx, dev, file)
}

func writeDemoModel(path string, size int) error {
	header := new(safetensors.Header)
	for i := range demoTensors {
		length := size*(i+1)/demoTensors - size*i/demoTensors
		header.Tensors = append(header.Tensors, safetensors.Tensor{Name: fmt.Sprintf("layers.%02d.weight", i), DType: safetensors.U8, Shape: []int{length}})
	}
	return replaceFile(path, func(file *os.File) error {
		err := safetensors.WriteHeader(file, header)
		if err == nil {
			_, err = file.Write(generate(size))
		}
		return err
	})
}

func (d *storeDemo) run(ctx context.Context, dev *core.Device, file string) error {
	server, err := d.startServer(ctx)
	if err != nil {
		return err
	}
	start := time.Now()
	entry, err := d.st.Load(ctx, demoEntry, file, dev, store.LoadOptions{})
	if err != nil {
		return err
	}
	size := entry.Info().Size
	demoLine("load", "%d tensors, %s; the file is then deleted", demoTensors, rate(size, time.Since(start)))
	if err := errors.Join(entry.Close(), os.Remove(file)); err != nil {
		return err
	}
	doomed, _, err := d.attach(ctx)
	if err != nil {
		return err
	}
	survivor, line, err := d.attach(ctx)
	if err != nil {
		return err
	}
	doomed.kill()
	demoLine("kill", "a worker")
	server.kill()
	demoLine("kill", "the server")
	if _, err := d.startServer(ctx); err != nil {
		return err
	}
	entries, err := d.st.List(ctx)
	if err != nil || len(entries) != 1 {
		return errors.Join(errors.New("the new server was not refilled"), err)
	}
	demoLine("restart", "the other worker has given version %d to the new server", entries[0].Version)
	last, lastLine, err := d.attach(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(line.Close(), lastLine.Close()); err != nil {
		return err
	}
	for _, worker := range []*child{survivor, last} {
		if _, err := worker.wait(ctx); err != nil {
			return fmt.Errorf("a worker: %w", err)
		}
	}
	demoLine("verified", "%d bytes on %s, in a worker that outlived the server and in one that came after", size, d.driver.where())
	return nil
}

func (d *storeDemo) startServer(ctx context.Context) (*child, error) {
	server, err := startChild(driverGPU, storeServerRole) // which enables nothing
	if err != nil {
		return nil, err
	}
	d.children = append(d.children, server)
	for {
		if d.st, err = store.Dial(ctx, ""); !errors.Is(err, store.ErrNoServer) {
			return server, err
		}
		if server.endsWithin(5 * time.Millisecond) {
			return nil, fmt.Errorf("the server: %w", server.err)
		}
	}
}

// attach starts a worker, and waits until it has checked the entry. It does so again, and exits, when its line is closed.
func (d *storeDemo) attach(ctx context.Context) (*child, *os.File, error) {
	fds, err := sys.Socketpair()
	if err == nil {
		err = sys.SetNonblock(fds[0])
	}
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "worker"), os.NewFile(uintptr(fds[1]), "parent")
	worker, err := startChild(d.driver, storeWorkerRole, theirs)
	if err = errors.Join(err, theirs.Close()); err != nil {
		return nil, nil, err
	}
	d.children = append(d.children, worker)
	context.AfterFunc(ctx, func() { _ = ours.Close() }) // it may be closed already
	var took time.Duration
	if _, err := fmt.Fscanln(ours, &took); err != nil {
		_, failed := worker.wait(ctx)
		return nil, nil, fmt.Errorf("a worker: %w", errors.Join(failed, err))
	}
	demoLine("attach", "a worker maps it in %.2f ms, with no copy", took.Seconds()*1e3)
	return worker, ours, nil
}

func runStoreServer(ctx context.Context) (o outcome, err error) {
	server, err := store.Listen(ctx, "", store.ListenOptions{})
	if err == nil {
		<-server.Done()
	}
	return o, err
}

func runStoreWorker(ctx context.Context) (o outcome, err error) {
	w, err := newWorker()
	if err != nil {
		return o, err
	}
	defer w.close()
	start := time.Now()
	st, err := store.Dial(ctx, "")
	if err != nil {
		return o, err
	}
	entry, err := st.Open(ctx, demoEntry, w.dev)
	if err != nil {
		return o, err
	}
	defer entry.Close()
	took, parent := time.Since(start), os.NewFile(3, "parent")
	if err := w.checkEntry(ctx, entry); err != nil {
		return o, err
	}
	if _, err := fmt.Fprintln(parent, int64(took)); err != nil {
		return o, err
	}
	_, _ = io.Copy(io.Discard, parent) // however it ends, the time has come
	return o, w.checkEntry(ctx, entry)
}

func (w *worker) checkEntry(ctx context.Context, entry *store.Entry) error {
	tensors, err := entry.Tensors()
	if err != nil {
		return err
	}
	wanted := generate(entry.Info().Size)
	for _, t := range tensors {
		got := make([]byte, t.Buffer.Size())
		if err := memory.Download(ctx, w.s, got, t.Buffer); err != nil {
			return err
		}
		var same bool
		if wanted, same = bytes.CutPrefix(wanted, got); !same {
			return fmt.Errorf("tensor %s has wrong bytes", t.Name)
		}
	}
	return nil
}
