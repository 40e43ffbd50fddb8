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
	moving chan struct{} // a lock that a context can give up on, held by Update and Sleep

	mu      sync.Mutex
	site    site
	version storewire.Message // with no files
	release func()            // ends the holding; nil while asleep
	closed  bool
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
	reservation, err := memory.NewReservation(dev, f.memory.Size(), memory.ReservationOptions{})
	if err == nil {
		err = reservation.Map(f.memory)
	}
	if err != nil {
		return nil, errors.Join(err, reservation.Close(), f.discard())
	}
	e := &Entry{client: c, dev: dev, moving: make(chan struct{}, 1), version: f.version, release: f.release}
	e.site = site{reservation, f.manifest, map[int]*memory.Buffer{}}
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
	if e.closed {
		e.mu.Unlock()
		return errs.Closed("entry")
	}
	return nil
}

// Info describes the version that is mapped, or was last.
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

// WaitNewer waits until another version is current, and describes it. [Entry.Update] moves to it.
func (e *Entry) WaitNewer(ctx context.Context) (Info, error) {
	if err := e.lock(); err != nil {
		return Info{}, err
	}
	asked := storewire.Message{Op: storewire.Wait, Name: e.version.Name, Device: e.version.Device, ID: e.version.ID}
	e.mu.Unlock()
	conn, m, err := e.client.call(ctx, asked)
	if err != nil {
		return Info{}, err
	}
	sys.Close(m.FDs...)
	conn.Close()
	return infoOf(m), nil
}

// move runs a change of what is mapped, one at a time.
func (e *Entry) move(ctx context.Context, change func() error) error {
	if ctx == nil {
		return errs.Missing("context")
	}
	if err := e.lock(); err != nil {
		return err
	}
	e.mu.Unlock()
	select {
	case e.moving <- struct{}{}:
		defer func() { <-e.moving }()
		return change()
	case <-ctx.Done():
		return errs.Cancelled(ctx)
	}
}

// Update puts the current version at the same addresses, so buffers and captured graphs stay valid. It first waits for the
// work that is queued on them, and meanwhile more is refused. It does nothing if that version is mapped.
//
// If the tensors differ in name, type, shape or ties, the error matches [ErrLayout] and says how; open the entry anew.
// After that error, [ErrNotFound], or the end of ctx, the entry is as it was.
func (e *Entry) Update(ctx context.Context) error {
	return e.move(ctx, func() error {
		f, err := e.client.open(ctx, e.Info().Name, e.dev)
		if err != nil {
			return err
		}
		e.mu.Lock()
		same, old := e.release != nil && f.version.ID == e.version.ID, e.site.manifest
		e.mu.Unlock()
		if differing := differences(old, f.manifest); differing != "" {
			err = errs.Errorf(ErrLayout, "version %d of entry %q has another layout: %s", f.version.Version, f.version.Name, differing)
		} else if f.memory.Size() > e.site.reservation.Size() {
			err = errs.Errorf(ErrLayout, "version %d of entry %q has more memory than its addresses hold", f.version.Version, f.version.Name)
		} else if !same {
			err = e.sleep(ctx)
		}
		if err == nil && !same {
			if err = e.site.reservation.Map(f.memory); err == nil {
				err = e.lock()
			}
			if err == nil {
				defer e.mu.Unlock()
				e.version, e.site.manifest, e.release = f.version, f.manifest, f.release
				return f.memory.Close()
			}
		}
		return errors.Join(err, f.discard())
	})
}

// Sleep waits for the work that is queued on the entry's buffers, and lets go of its memory. It keeps the addresses, and
// until [Entry.Wake] work on them fails with [core.ErrInvalid]. An entry that is asleep cannot refill a server.
func (e *Entry) Sleep(ctx context.Context) error {
	return e.move(ctx, func() error { return e.sleep(ctx) })
}

func (e *Entry) sleep(ctx context.Context) error {
	if err := e.site.reservation.Unmap(ctx); err != nil {
		return err
	}
	e.letGo()
	return nil
}

func (e *Entry) letGo() {
	e.mu.Lock()
	release := e.release
	e.release = nil
	e.mu.Unlock()
	if release != nil {
		release()
	}
}

// Wake ends a sleep with the version that is current now, as [Entry.Update] does.
func (e *Entry) Wake(ctx context.Context) error { return e.Update(ctx) }

// Close closes the entry's buffers, and does not wait. The memory stays mapped for their queued work, views and graphs.
func (e *Entry) Close() error {
	if e.lock() != nil {
		return nil
	}
	e.closed = true
	err := e.site.close()
	e.mu.Unlock()
	e.letGo()
	return err
}
