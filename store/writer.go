package store

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/internal/sys"
)

// Writer is a version that is being filled. No reader sees any of it before [Writer.Commit]. It is for one goroutine.
type Writer struct {
	client *Client
	s      *core.Stream
	site   site
	commit storewire.Message // has the files; none after Close
}

// Create allocates a new version of an entry on the device of s, for tensors whose Buffer it ignores. Until the old
// version's last reader lets go, the device must have room for both.
func (c *Client) Create(s *core.Stream, name string, tensors []Tensor, metadata map[string]string) (*Writer, error) {
	if c == nil || c.path == "" {
		return nil, errs.Missing("store client")
	} else if s.Device() == nil {
		return nil, errs.Missing("stream")
	}
	manifest := &storewire.Manifest{Metadata: maps.Clone(metadata), Tensors: make([]storewire.Tensor, len(tensors))}
	for i, t := range tensors {
		manifest.Tensors[i] = storewire.Tensor{Name: t.Name, DType: t.DType, Shape: t.Shape, TiedTo: t.TiedTo}
	}
	room, err := manifest.Pack()
	if err = errors.Join(storewire.CheckName(name), err); err != nil {
		return nil, err
	}
	sealed, err := manifest.Seal()
	if err != nil {
		return nil, err
	}
	w := &Writer{client: c, s: s, site: site{manifest: manifest, views: map[int]*memory.Buffer{}}, commit: storewire.Message{
		Op: storewire.Commit, Name: name, Device: s.Device().UUID().String(), ID: rand.Text(),
		Size: manifest.Bytes(), Tensors: len(tensors), FDs: []int{sealed},
	}}
	if err := w.allocate(room); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// allocate puts the memory in a reservation, since emptying one waits for every stream that wrote to it.
func (w *Writer) allocate(room int) (err error) {
	virtual, err := memory.NewVirtual(w.s.Device(), memory.VirtualOptions{MinimumGranularity: true})
	if err != nil {
		return err
	}
	whole, err := virtual.Alloc(w.s, max(room, 1))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, whole.Close()) }()
	descriptor, err := ipc.ExportFD(whole)
	if err != nil {
		return err
	}
	defer descriptor.Close()
	fds, err := sys.DupAll(descriptor.FDs())
	if err != nil {
		return err
	}
	w.commit.FDs, w.commit.Chunks = append(w.commit.FDs, fds...), descriptor.Layout().Sizes
	return w.site.reserve(whole, errs.Invalid("the buffer takes no more work, since Writer.Commit has been called"))
}

func (w *Writer) check() error {
	if w == nil || w.client == nil {
		return errs.Missing("writer")
	} else if w.commit.FDs == nil {
		return errs.Closed("writer")
	}
	return nil
}

// Tensor returns one tensor to fill, on any stream of the device. Its buffer is the writer's, so it needs no Close.
func (w *Writer) Tensor(name string) (Tensor, error) {
	if err := w.check(); err != nil {
		return Tensor{}, err
	}
	return w.site.tensor(name)
}

// Commit waits for the writer's stream and for all work on its buffers, makes the version current at one stroke, and closes
// the writer. It returns the version, open. If ctx ends first it may or may not be current, and Commit can be called again.
func (w *Writer) Commit(ctx context.Context) (*Entry, error) {
	if err := w.check(); err != nil {
		return nil, err
	}
	if err := w.s.Sync(ctx); err != nil {
		if ctx != nil && ctx.Err() == nil { // a wait reports a peer's unfinished data only once
			err = errors.Join(err, w.Close())
		}
		return nil, err
	}
	if err := w.site.reservation.Unmap(ctx); err != nil {
		return nil, err
	}
	conn, answer, err := w.client.call(ctx, w.commit)
	if err != nil {
		return nil, err
	}
	sys.Close(answer.FDs...)
	version := w.commit
	version.Version, version.Readers, w.commit.FDs = answer.Version, answer.Readers, []int{}
	if err := w.Close(); err != nil {
		errs.Warn(err) // the version is current all the same
	}
	f, err := w.client.fetch(conn, version, w.site.manifest, w.s.Device())
	if err != nil {
		return nil, errs.Hint(err, "version %d was committed, and cannot be opened", version.Version)
	}
	if answer.Op == storewire.Stale { // an earlier try got through, and another version has followed it
		f.release()
	}
	return w.client.newEntry(f, w.s.Device())
}

// Close gives up a version that was not committed. It does not wait.
func (w *Writer) Close() error {
	if w.check() != nil {
		return nil
	}
	sys.Close(w.commit.FDs...)
	w.commit.FDs = nil
	return w.site.close()
}

// Put commits copies of tensors as a new version, after the work queued on s. Tensors whose buffers are the very same
// bytes are tied, and stay one.
func (c *Client) Put(ctx context.Context, s *core.Stream, name string, tensors []Tensor, metadata map[string]string) (*Entry, error) {
	type extent struct {
		ptr  bindings.DevicePtr
		size int
	}
	tensors, owners, extents := slices.Clone(tensors), map[extent]string{}, map[string]extent{}
	for _, t := range tensors {
		extents[t.Name] = extent{t.Buffer.Ptr(), t.Buffer.Size()}
	}
	for i := range tensors {
		t := &tensors[i]
		size, err := t.DType.Size(t.Shape)
		if err != nil {
			return nil, errs.Invalid("tensor %.200q: %w", t.Name, err)
		} else if t.TiedTo != "" && t.Buffer != nil && (extent{t.Buffer.Ptr(), t.Buffer.Size()}) != extents[t.TiedTo] {
			return nil, errs.Invalid("tensor %.200q is tied to %.200q, and has other bytes of its own", t.Name, t.TiedTo)
		} else if t.TiedTo != "" {
			continue
		} else if t.Buffer.Size() != size {
			return nil, errs.Invalid("tensor %.200q is %s%v, which takes %d bytes, and its buffer has %d", t.Name, t.DType, t.Shape, size, t.Buffer.Size())
		}
		if at := (extent{t.Buffer.Ptr(), size}); size > 0 && t.Name != "" && owners[at] == "" {
			owners[at] = t.Name
		} else if t.Name != "" {
			t.TiedTo = owners[at]
		}
	}
	w, err := c.Create(s, name, tensors, metadata)
	if err != nil {
		return nil, err
	}
	defer closeOrWarn(w)
	for _, t := range tensors {
		if t.TiedTo != "" || t.Buffer.Size() == 0 {
			continue
		}
		target, err := w.Tensor(t.Name)
		if err == nil {
			err = memory.Copy(s, target.Buffer, t.Buffer)
		}
		if err != nil {
			return nil, errs.Hint(err, "that was for tensor %.200q", t.Name)
		}
	}
	return w.Commit(ctx)
}
