package ipc

import (
	"context"
	"errors"

	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/ring"
)

// RingReader reads the frames of another process's [Ring], one at a time and in order. One goroutine takes
// and releases frames; Close may be called from any.
type RingReader ring.Reader

func (r *RingReader) impl() *ring.Reader { return (*ring.Reader)(r) }

// Frame is one frame of a [Ring]. Slot and Meta may be used until it is released.
type Frame struct {
	Slot   *memory.Buffer // all of the slot, read-only; it needs no Close
	Len    int            // how many of its bytes are the frame
	Meta   []byte         // the writer's own bytes
	Number uint64         // counted from the ring's first frame

	reader *ring.Reader
}

// JoinRing waits for the peer's [Ring.AddReader], and maps that ring. All of the reader's work is ordered on
// s, which must stay open as long as the reader. Messages on c are left for [Conn.Recv].
func JoinRing(ctx context.Context, c *Conn, s *core.Stream) (*RingReader, error) {
	stream := (*gpu.Stream)(s)
	if err := errors.Join(c.checkWith(ctx), stream.Check("join a ring")); err != nil {
		return nil, err
	}
	r, err := ring.Join(ctx, c.impl(), stream)
	return (*RingReader)(r), err
}

// Options returns the writer's choices.
func (r *RingReader) Options() RingOptions {
	slots, size := r.impl().Slots()
	return RingOptions{slots, size}
}

// Next waits until the next frame is published. Work on the reader's stream then waits for the writer's work
// on it, and the host does not, unless the slots are host memory or [Conn.Recv] would wait too. The last
// frame must have been released.
//
// After the frames that were whole, the error matches [ErrPeerClosed] if the writer closed the ring, and
// [ErrPeerLost] if it was lost or has dropped this reader.
func (r *RingReader) Next(ctx context.Context) (Frame, error) { return r.take(ctx, false) }

// NextWhole is [RingReader.Next] that returns a frame only once the writer's work on it has finished, so
// that no stream is made to wait.
func (r *RingReader) NextWhole(ctx context.Context) (Frame, error) { return r.take(ctx, true) }

func (r *RingReader) take(ctx context.Context, whole bool) (Frame, error) {
	f, err := r.impl().Next(ctx, whole)
	if err != nil {
		return Frame{}, err
	}
	return Frame{(*memory.Buffer)(f.Slot), f.Len, f.Meta, f.Number, r.impl()}, nil
}

// Release hands the slot back, after the work now queued on it. It does not wait, and does nothing the
// second time.
func (f Frame) Release() error { return f.reader.Release(f.Number) }

// Err returns an error that matches [ErrPeerLost] if the writer was lost before it had finished the frame.
// Until its work is done, that can still happen: [Frame.Wait] gives the final answer. Both may be called
// after Release.
//
// It is the same if the writer drops the reader before the reader's work on the frame is done, which can
// happen after Wait too. To rule that out, call Err once that work has finished.
func (f Frame) Err() error { return f.reader.Dependency(f.Number).Err() }

// Wait waits until the frame is whole, or never will be. It does not wait for the reader's own work.
func (f Frame) Wait(ctx context.Context) error { return f.reader.Dependency(f.Number).Wait(ctx, nil) }

// Close releases the frame that is held, and leaves the ring. It does not wait.
func (r *RingReader) Close() (err error) { return r.impl().Close() }
