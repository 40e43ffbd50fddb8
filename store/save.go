package store

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/store/safetensors"
)

// savePiece is how much of a tensor is downloaded at a time.
const savePiece = 64 << 20

// Save writes the entry's tensors and metadata as a safetensors file. That format has no ties, so each tied tensor is
// written in full. [Entry.Update] and [Entry.Sleep] wait for it.
func (e *Entry) Save(ctx context.Context, w io.Writer) error {
	return e.move(ctx, func(ctx context.Context) (err error) {
		tensors, err := e.Tensors()
		if err != nil {
			return err
		}
		slices.SortStableFunc(tensors, func(a, b Tensor) int { return b.DType.Bits() - a.DType.Bits() })
		header, largest := &safetensors.Header{Metadata: e.Metadata()}, 0
		for _, t := range tensors {
			header.Tensors = append(header.Tensors, safetensors.Tensor{Name: t.Name, DType: t.DType, Shape: t.Shape})
			largest = max(largest, t.Buffer.Size())
		}
		s, err := e.dev.NewStream()
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		out, scratch := bufio.NewWriterSize(w, 1<<20), make([]byte, min(largest, savePiece))
		if err := safetensors.WriteHeader(out, header); err != nil {
			return errs.Invalid("%w", err)
		}
		for _, t := range tensors {
			if err := writeBuffer(ctx, s, out, t.Buffer, scratch); err != nil {
				return err
			}
		}
		return out.Flush()
	})
}

func writeBuffer(ctx context.Context, s *core.Stream, w io.Writer, b *memory.Buffer, scratch []byte) error {
	for at := 0; at < b.Size(); at += len(scratch) {
		data := scratch[:min(len(scratch), b.Size()-at)]
		view, err := b.View(at, len(data))
		if err == nil {
			err = errors.Join(memory.Download(ctx, s, data, view), view.Close())
		}
		if err == nil {
			_, err = w.Write(data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
