package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/store/safetensors"
)

// Readers take pieces of the files in turn. Each reads into one half of its pinned memory while the GPU copies from the other.
const (
	pieceSize   = 4 << 20
	mostReaders = 16
	pageSize    = 4096 // a direct read's address, offset and length are multiples of it
)

// LoadOptions are the choices of [Client.Load].
type LoadOptions struct {
	// Progress, if not nil, is told how many bytes have been read, of how many. It is called by one goroutine at a time.
	Progress func(done, total int)
}

// piece is a part of a file that has tensors in it.
type piece struct {
	*source
	at  int64
	end int64
}

// source is a shard that is being loaded.
type source struct {
	safetensors.Shard
	direct *os.File // for reads that bypass the page cache; nil if the file is in it, or its file system has none
}

// load is the reading of a checkpoint into a writer's memory.
type load struct {
	LoadOptions
	manifest *storewire.Manifest
	target   *memory.Buffer
	pieces   []piece
	total    int // bytes
	next     atomic.Int64

	mu   sync.Mutex
	done int
}

// Load commits the tensors of a checkpoint as a new version on dev. path is as for [safetensors.Open]. The version has the
// metadata of all shards; where they differ, the first counts. It takes at most 128 MiB of pinned memory.
func (c *Client) Load(ctx context.Context, name, path string, dev *core.Device, opts LoadOptions) (*Entry, error) {
	if ctx == nil {
		return nil, errs.Missing("context")
	}
	checkpoint, err := safetensors.Open(path)
	if err != nil {
		return nil, errs.Invalid("%w", err)
	}
	defer checkpoint.Close()
	s, err := dev.NewStream()
	if err != nil {
		return nil, err
	}
	defer closeOrWarn(s)
	tensors, metadata := contents(checkpoint)
	w, err := c.Create(s, name, tensors, metadata)
	if err != nil {
		return nil, err
	}
	defer closeOrWarn(w)
	l := &load{LoadOptions: opts, manifest: w.site.manifest, total: w.commit.Size}
	if l.target, err = w.site.reservation.View(0, w.commit.Chunks[0]); err != nil {
		return nil, err
	}
	defer closeOrWarn(l.target)
	for _, shard := range checkpoint.Shards {
		if direct := l.add(shard); direct != nil {
			defer direct.Close()
		}
	}
	if err := l.run(ctx, dev); err != nil {
		return nil, err
	}
	return w.Commit(ctx)
}

// closeOrWarn is for what is closed after a commit, which its failure does not undo.
func closeOrWarn(c io.Closer) { errs.Warn(c.Close()) }

func contents(checkpoint *safetensors.Checkpoint) (tensors []Tensor, metadata map[string]string) {
	for _, shard := range slices.Backward(checkpoint.Shards) {
		for _, t := range shard.Header.Tensors {
			tensors = append(tensors, Tensor{Name: t.Name, DType: t.DType, Shape: t.Shape})
		}
		if metadata == nil {
			metadata = shard.Header.Metadata
		}
		for key, value := range shard.Header.Metadata {
			metadata[key] = value
		}
	}
	return tensors, metadata
}

// add cuts a shard into pieces. The caller closes the file that it may return.
func (l *load) add(shard safetensors.Shard) *os.File {
	tensors := shard.Header.Tensors
	if len(tensors) == 0 {
		return nil
	}
	from, last := &source{Shard: shard}, tensors[len(tensors)-1]
	end := last.Offset + int64(last.Size)
	if end >= pieceSize && !sys.MostlyCached(shard.File, end) {
		from.direct = sys.OpenDirect(shard.File)
	}
	for at := tensors[0].Offset &^ (pageSize - 1); at < end; at += pieceSize {
		l.pieces = append(l.pieces, piece{from, at, min(at+pieceSize, end)})
	}
	return from.direct
}

func (l *load) run(ctx context.Context, dev *core.Device) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	count := min(mostReaders, (len(l.pieces)+1)/2)
	if !slices.ContainsFunc(l.pieces, func(p piece) bool { return p.direct != nil }) { // or else they mostly wait
		count = min(count, runtime.GOMAXPROCS(0))
	}
	var readers sync.WaitGroup
	failures := make([]error, count)
	for i := range count {
		readers.Go(func() {
			if err := l.read(ctx, dev); err != nil && ctx.Err() == nil {
				failures[i] = err
				fail(err)
			}
		})
	}
	if readers.Wait(); ctx.Err() != nil {
		return cmp.Or(append(failures, errs.Cancelled(ctx))...)
	}
	return nil
}

func (l *load) read(ctx context.Context, dev *core.Device) (err error) {
	s, err := dev.NewStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	pinned, err := memory.Pinned().Alloc(s, 2*pieceSize)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pinned.Close()) }()
	bytes, err := memory.Slice[byte](pinned)
	if err != nil {
		return err
	}
	var copied [2]*core.Event
	for i := range copied {
		if copied[i], err = dev.NewEvent(); err != nil {
			return err
		}
		defer closeOrWarn(copied[i])
	}
	for half := 0; ctx.Err() == nil; half ^= 1 {
		i := int(l.next.Add(1)) - 1
		if i >= len(l.pieces) {
			return nil
		}
		if err := copied[half].Sync(ctx); err != nil {
			return err
		}
		if err := l.pieces[i].read(bytes[half*pieceSize:][:pieceSize]); err != nil {
			return err
		}
		if err := errors.Join(l.scatter(s, l.pieces[i], pinned, half*pieceSize), copied[half].Record(s)); err != nil {
			return err
		}
	}
	return nil
}

func (p piece) read(into []byte) error {
	want := int(p.end - p.at)
	if p.direct != nil { // a file system may still refuse this, and the end of the file cuts it short
		if n, _ := p.direct.ReadAt(into[:(want+pageSize-1)&^(pageSize-1)], p.at); n >= want {
			return nil
		}
	}
	_, err := p.File.ReadAt(into[:want], p.at)
	if errors.Is(err, io.EOF) {
		return errs.Invalid("%q was cut short while it was being read", p.File.Name())
	}
	return err
}

// scatter queues a copy to each tensor that has bytes in a piece, which is at an offset of pinned.
func (l *load) scatter(s *core.Stream, p piece, pinned *memory.Buffer, offset int) error {
	tensors, moved := p.Header.Tensors, 0
	first, _ := slices.BinarySearchFunc(tensors, p.at, func(t safetensors.Tensor, at int64) int { return cmp.Compare(t.Offset+int64(t.Size), at) })
	for _, t := range tensors[first:] {
		if t.Offset >= p.end {
			break
		}
		start, end := max(t.Offset, p.at), min(t.Offset+int64(t.Size), p.end)
		i, _ := l.manifest.Find(t.Name)
		n := int(end - start)
		to := memory.Rows{Buffer: l.target, Offset: l.manifest.Tensors[i].Offset + int(start-t.Offset), Pitch: n}
		if err := memory.Copy2D(s, to, memory.Rows{Buffer: pinned, Offset: offset + int(start-p.at), Pitch: n}, n, 1); err != nil {
			return err
		}
		moved += n
	}
	if l.Progress != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.done += moved
		l.Progress(l.done, l.total)
	}
	return nil
}
