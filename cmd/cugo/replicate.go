package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/cugo/cugo/collective"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/storewire"
	"github.com/cugo/cugo/store"
)

// A batch is what NCCL is given at once, and what --timeout waits for.
const (
	batchBytes  = 256 << 20
	batchPieces = 128
)

// The steps after each of which the ranks agree to go on.
const (
	stepAllocate = "allocate"
	stepReceive  = "receive"
	stepCommit   = "commit"
)

// layout is what rank 0 says of its entry before the bytes.
type layout struct {
	Name     string
	Size     int
	Metadata map[string]string
	Tensors  []store.Tensor
}

// maxLayout leaves room for a name beside the largest manifest.
const maxLayout = storewire.MaxManifest + 4096

// headerFormat gives the layout's length. Its version changes if the steps, the batches or the layout do.
const headerFormat = "cugo broadcast 1: %09d"

// replication is one rank's part in copying an entry.
type replication struct {
	transfer
	ranks
}

func (r replication) send(ctx context.Context, entry *store.Entry) error {
	start, info := time.Now(), entry.Info()
	tensors, err := entry.Tensors()
	if err != nil {
		return err
	}
	l := layout{r.name, info.Size, entry.Metadata(), tensors}
	text, _ := json.Marshal(l) // it is plain data
	if err := r.share(ctx, fmt.Appendf(nil, headerFormat, len(text))); err != nil {
		return err
	}
	if err := r.share(ctx, text); err != nil {
		return err
	}
	if err := r.agree(ctx, stepAllocate, nil); err != nil {
		return err
	}
	if err := r.copyTensors(ctx, l, entry.Tensor); err != nil {
		return err
	}
	if err := r.agree(ctx, stepCommit, nil); err != nil {
		return err
	}
	fmt.Printf("sent %s, version %d, from %s to %d of %d ranks: %d tensors, %s\n",
		asText(r.name), info.Version, r.where, r.comm.Size()-1, r.comm.Size(), info.TensorCount, rate(info.Size, time.Since(start)))
	return nil
}

func (r replication) receive(ctx context.Context) error {
	start := time.Now()
	l, err := r.receiveLayout(ctx)
	if err != nil {
		return err
	}
	var w *store.Writer
	if l.Name != r.name {
		err = fmt.Errorf("rank 0 sends %q, and rank %d was told to receive %q", l.Name, r.comm.Rank(), r.name)
	} else {
		w, err = r.st.Create(r.s, r.name, l.Tensors, l.Metadata)
	}
	defer w.Close()
	if err := r.agree(ctx, stepAllocate, err); err != nil {
		return err
	}
	if err := r.copyTensors(ctx, l, w.Tensor); err != nil {
		return err
	}
	committing, cancel := awaitingServer(ctx)
	defer cancel()
	entry, err := w.Commit(committing)
	if err == nil {
		defer entry.Close()
		info := entry.Info()
		fmt.Printf("received %s, version %d, on %s: %d tensors, %s\n", asText(r.name), info.Version, r.where, info.TensorCount, rate(info.Size, time.Since(start)))
	}
	return r.agree(ctx, stepCommit, err)
}

func (r replication) receiveLayout(ctx context.Context) (l layout, err error) {
	header := fmt.Appendf(nil, headerFormat, 0)
	if err := r.share(ctx, header); err != nil {
		return l, err
	}
	var length uint
	if _, err := fmt.Sscanf(string(header), headerFormat, &length); err != nil || length > maxLayout {
		return l, errors.New("rank 0 is another program, or a release of cugo that broadcasts in another way")
	}
	text := make([]byte, length)
	if err := r.share(ctx, text); err != nil {
		return l, err
	}
	if err := json.Unmarshal(text, &l); err != nil {
		return l, fmt.Errorf("read the list of tensors from rank 0: %w", err)
	}
	return l, nil
}

// copyTensors returns nil once every rank has every byte. A rank that fails may have passed on bytes that it never
// got, so the end of one's own work is not enough.
func (r replication) copyTensors(ctx context.Context, l layout, find func(name string) (store.Tensor, error)) error {
	shown, done := newProgress(), 0
	defer shown.erase()
	for batch := range batches(l.Tensors, batchBytes, batchPieces) {
		size, err := r.copyBatch(ctx, batch, find)
		if err != nil {
			return fmt.Errorf("stopped after %s of %s, and no rank has committed: %s", formatSize(done), formatSize(l.Size), describe(err))
		}
		done += size
		shown.update(done, l.Size)
	}
	return r.agree(ctx, stepReceive, nil)
}

func (r replication) copyBatch(ctx context.Context, batch []piece, find func(name string) (store.Tensor, error)) (size int, err error) {
	ctx, cancel := r.meeting.patiently(ctx)
	defer cancel()
	var group collective.Group
	for _, p := range batch {
		var view *memory.Buffer
		t, err := find(p.tensor)
		if err == nil {
			view, err = t.Buffer.View(p.offset, p.size)
		}
		if err != nil {
			return 0, err
		}
		defer view.Close()
		group.Broadcast(r.comm, r.s, view, 0)
		size += p.size
	}
	if err := group.Queue(ctx); err != nil {
		return 0, err
	}
	return size, r.s.Sync(ctx)
}

// piece is a range of a tensor's bytes.
type piece struct {
	tensor       string
	offset, size int
}

// batches cuts the tensors that have bytes of their own into lists of at most so many bytes and pieces.
func batches(tensors []store.Tensor, bytes, pieces int) iter.Seq[[]piece] {
	return func(yield func([]piece) bool) {
		var batch []piece
		room := bytes
		for _, t := range tensors {
			size, _ := t.DType.Size(t.Shape) // the store has checked it
			for at := 0; at < size && t.TiedTo == ""; {
				// A tensor is cut only at multiples of a whole batch, so that each piece is aligned.
				p := piece{t.Name, at, min(size-at, bytes)}
				if p.size > room || len(batch) == pieces {
					if !yield(batch) {
						return
					}
					batch, room = nil, bytes
				}
				batch, room, at = append(batch, p), room-p.size, at+p.size
			}
		}
		if batch != nil {
			yield(batch)
		}
	}
}
