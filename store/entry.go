package store

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/internal/sys"
)

// Entry is one version of an entry, mapped read-only at addresses that later versions can take over. It is safe for
// concurrent use.
type Entry struct {
	client *Client
	dev    *core.Device
	moving chan struct{}   // a lock that a context can give up on, held by Update, Sleep and Wake
	asleep bool            // by Sleep; under that lock
	open   context.Context // ends at Close
	stop   context.CancelFunc

	mu      sync.Mutex
	site    site
	version storewire.Message // with no files
	release func()            // ends the holding; nil while nothing is mapped
}

// fetched is a version that is imported, and held for the next server.
type fetched struct {
	version  storewire.Message
	manifest *storewire.Manifest
	memory   *memory.Buffer
	release  func()
}

func (f *fetched) discard() error {
	f.release()
	return f.memory.Close()
}

// fetch imports a version. It takes over conn and the version's files. manifest is nil unless the caller wrote it.
func (c *Client) fetch(conn *storewire.Conn, m storewire.Message, manifest *storewire.Manifest, dev *core.Device) (f *fetched, err error) {
	f = &fetched{version: m, manifest: manifest}
	f.version.FDs = nil
	if err = m.CheckEntry(); err == nil && manifest == nil {
		f.manifest, err = storewire.ReadManifest(&m)
	}
	if err == nil {
		f.memory, err = importChunks(m, dev)
	}
	if err != nil {
		sys.Close(m.FDs...)
		conn.Close()
		return nil, err
	}
	f.release = c.hold(conn, m)
	return f, nil
}

func importChunks(m storewire.Message, dev *core.Device) (*memory.Buffer, error) {
	layout := ipc.ChunkLayout{Device: dev.UUID(), Sizes: m.Chunks}
	for _, size := range m.Chunks {
		layout.Size += size
	}
	descriptor, err := ipc.NewFDDescriptor(m.FDs[1:], layout)
	if err != nil {
		return nil, err
	}
	defer descriptor.Close()
	return descriptor.Import(ipc.ImportOptions{Device: dev, ReadOnly: true})
}

func (c *Client) newEntry(f *fetched, dev *core.Device) (*Entry, error) {
	e := &Entry{client: c, dev: dev, moving: make(chan struct{}, 1), version: f.version, release: f.release}
	e.site = site{manifest: f.manifest, views: map[int]*memory.Buffer{}}
	asleep := errs.Errorf(ErrAsleep, "entry %q is asleep, or is being updated; it takes work again after Entry.Wake or Entry.Update", f.version.Name)
	if err := e.site.reserve(f.memory, errs.As(core.ErrInvalid, asleep)); err != nil {
		return nil, errors.Join(err, e.site.close(), f.discard())
	}
	e.open, e.stop = context.WithCancel(context.Background())
	if err := f.memory.Close(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func request(op storewire.Op, name string, dev *core.Device) (storewire.Message, error) {
	if dev.Context() == 0 {
		return storewire.Message{}, errs.Missing("device")
	}
	return storewire.Message{Op: op, Name: name, Device: dev.UUID().String()}, nil
}

// Open maps the current version of an entry. If there is none on dev, the error matches [ErrNotFound].
func (c *Client) Open(ctx context.Context, name string, dev *core.Device) (*Entry, error) {
	f, err := c.open(ctx, name, dev)
	if err != nil {
		return nil, err
	}
	return c.newEntry(f, dev)
}

func (c *Client) open(ctx context.Context, name string, dev *core.Device) (*fetched, error) {
	asked, err := request(storewire.Open, name, dev)
	if err != nil {
		return nil, err
	}
	conn, m, err := c.call(ctx, asked)
	if err != nil {
		return nil, err
	}
	return c.fetch(conn, m, nil, dev)
}

// OpenOrCreate is [Client.Open] for workers that start together. If the entry is missing, one of them calls create, which
// commits it by [Client.Load], [Client.Put] or a [Writer], and the rest wait. If that one fails, dies, or is stopped for
// five seconds, another takes over.
func (c *Client) OpenOrCreate(ctx context.Context, name string, dev *core.Device, create func(context.Context) (*Entry, error)) (*Entry, error) {
	claim, err := request(storewire.Claim, name, dev)
	if err != nil {
		return nil, err
	} else if create == nil {
		return nil, errs.Missing("function that creates the entry")
	}
	conn, m, err := c.call(ctx, claim)
	if err != nil {
		return nil, err
	}
	if m.Op != storewire.Granted {
		f, err := c.fetch(conn, m, nil, dev)
		if err != nil {
			return nil, err
		}
		return c.newEntry(f, dev)
	}
	defer c.keepClaim(conn, claim)()
	e, err := create(ctx)
	if info := e.Info(); err == nil && (info.Name != name || info.Device != dev.UUID()) {
		return nil, errors.Join(errs.Invalid("the function did not create entry %q on %v", name, dev.UUID()), e.Close())
	}
	return e, err
}

// lock returns with e.mu held, unless it fails.
func (e *Entry) lock() error {
	if e == nil || e.client == nil {
		return errs.Missing("entry")
	}
	e.mu.Lock()
	if e.open.Err() != nil {
		e.mu.Unlock()
		return errs.Closed("entry")
	}
	return nil
}

// Info describes the version that the entry last moved to.
func (e *Entry) Info() Info {
	if e == nil {
		return Info{}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return infoOf(e.version)
}

// Metadata returns the writer's own text, or nil after Close.
func (e *Entry) Metadata() map[string]string {
	if e.lock() != nil {
		return nil
	}
	defer e.mu.Unlock()
	return maps.Clone(e.site.manifest.Metadata)
}

// Tensor returns one tensor. Its buffer is read-only, and is the entry's, so it needs no Close.
func (e *Entry) Tensor(name string) (Tensor, error) {
	if err := e.lock(); err != nil {
		return Tensor{}, err
	}
	defer e.mu.Unlock()
	return e.site.tensor(name)
}

// Tensors returns them all, in the order of their names.
func (e *Entry) Tensors() (tensors []Tensor, err error) {
	if err := e.lock(); err != nil {
		return nil, err
	}
	defer e.mu.Unlock()
	tensors = make([]Tensor, len(e.site.manifest.Tensors))
	for i, t := range e.site.manifest.Tensors {
		if tensors[i], err = e.site.tensor(t.Name); err != nil {
			return nil, err
		}
	}
	return tensors, nil
}

// Close closes the entry's buffers, and does not wait. The memory stays mapped for their queued work, views and graphs.
func (e *Entry) Close() error {
	if e.lock() != nil {
		return nil
	}
	e.stop()
	err := e.site.close()
	e.mu.Unlock()
	e.letGo()
	return err
}
