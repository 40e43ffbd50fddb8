package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/store"
)

const deviceHelp = `  --device N          the GPU, by ordinal or UUID (default 0)
  --driver auto       the GPU if there is one, else the simulator (default)
           gpu, sim   only that one
`

const loadHelp = `Usage: cugo load NAME PATH [--device N] [--driver auto|gpu|sim] [--socket PATH]

Puts a model's tensors on the GPU, as a new version of the entry NAME. PATH is a
.safetensors file, an index of shards, or a folder such as a Hugging Face
snapshot. The last version stays current until the new one is whole.

Flags:
` + deviceHelp + socketHelp

const saveHelp = `Usage: cugo save NAME FILE [--device N] [--driver auto|gpu|sim] [--socket PATH]

Writes an entry's tensors and metadata as a safetensors file. A file that is
there is replaced only once the new one is whole.

Flags:
` + deviceHelp + socketHelp

// transfer is what load, save and broadcast all need.
type transfer struct {
	name, path string
	st         *store.Client
	dev        *core.Device
	where      string // the device, in words
}

// transferFlags say which store and which device.
type transferFlags struct {
	socket, device *string
	driver         *driver
}

func addTransferFlags(flags *flag.FlagSet) transferFlags {
	return transferFlags{flags.String("socket", "", ""), flags.String("device", "0", ""), choice(flags, "driver", driverAuto, driverGPU, driverSim)}
}

// prepareTransfer reads the command line of load or save.
func prepareTransfer(ctx context.Context, args []string, second string) (transfer, error) {
	flags := newFlags()
	chosen := addTransferFlags(flags)
	operands, err := requireOperands(flags, args, "NAME", second)
	if err != nil {
		return transfer{}, err
	}
	t, err := chosen.open(ctx, operands[0])
	t.path = operands[1]
	return t, err
}

func (f transferFlags) open(ctx context.Context, name string) (t transfer, err error) {
	var id core.UUID
	ordinal, notNumber := strconv.Atoi(*f.device)
	if notNumber != nil && id.UnmarshalText([]byte(*f.device)) != nil {
		return t, usageError(fmt.Sprintf("--device %q: give an ordinal such as 0, or a UUID as \"cugo ls\" shows it", *f.device))
	}
	t.name = name
	if err := storewire.CheckName(t.name); err != nil {
		return t, usageError(describe(err))
	}
	if t.st, err = dial(ctx, *f.socket); err != nil {
		return t, err
	}
	d, _, err := f.driver.resolve()
	if err == nil {
		err = d.enable()
	}
	if err == nil {
		t.dev, err = openDevice(ordinal, id)
	}
	if t.where = fmt.Sprint("device ", t.dev.Ordinal()); d == driverSim {
		t.where += " of the simulator"
	}
	return t, err
}

func openDevice(ordinal int, id core.UUID) (*core.Device, error) {
	if id != (core.UUID{}) {
		return core.OpenDeviceByUUID(id)
	}
	return core.OpenDevice(ordinal)
}

func rate(size int, took time.Duration) string {
	return fmt.Sprintf("%s in %.2f s, %.1f GB/s", formatSize(size), took.Seconds(), float64(size)/float64(max(took, 1)))
}

func load(ctx context.Context, args []string) error {
	t, err := prepareTransfer(ctx, args, "PATH")
	if err != nil {
		return err
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	start, shown := time.Now(), newProgress()
	entry, err := t.st.Load(ctx, t.name, t.path, t.dev, store.LoadOptions{Progress: func(done, total int) {
		if done == total { // only the commit is left
			time.AfterFunc(serverPatience, func() { giveUp(fmt.Errorf("the store has not answered for %v", serverPatience)) })
		}
		shown.update(done, total)
	}})
	shown.erase()
	if err != nil {
		return err
	}
	info := entry.Info()
	fmt.Printf("loaded %s, version %d, on %s: %d tensors, %s\n", asText(t.name), info.Version, t.where, info.TensorCount, rate(info.Size, time.Since(start)))
	return entry.Close()
}

func save(ctx context.Context, args []string) error {
	t, err := prepareTransfer(ctx, args, "FILE")
	if err != nil {
		return err
	}
	opening, cancel := awaitingServer(ctx)
	defer cancel()
	entry, err := t.st.Open(opening, t.name, t.dev)
	if err != nil {
		return err
	}
	defer entry.Close()
	start := time.Now()
	if err := replaceFile(t.path, func(file *os.File) error { return entry.Save(ctx, file) }); err != nil {
		return err
	}
	info := entry.Info()
	fmt.Printf("saved %s, version %d, to %s: %d tensors, %s\n", asText(t.name), info.Version, asText(t.path), info.TensorCount, rate(info.Size, time.Since(start)))
	return nil
}

// replaceFile has a file written beside path, and renames it when it is whole.
func replaceFile(path string, write func(*os.File) error) error {
	old, missing := os.Stat(path)
	if missing == nil && !old.Mode().IsRegular() {
		return fmt.Errorf("%q is not a regular file", path)
	}
	folder, _ := filepath.Split(path)
	file, err := os.OpenFile(folder+".cugo-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return fmt.Errorf("write %q: %w", path, errors.Unwrap(err))
	}
	if missing == nil {
		err = file.Chmod(old.Mode().Perm())
	}
	if err == nil {
		err = errors.Join(write(file), file.Sync())
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}
