package collective

import (
	"context"
	"fmt"

	"github.com/cugo/cugo/bindings/nccl"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/ipc"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/comm"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// Op is how a reduction combines the ranks' elements.
type Op int

// The reductions. Integers wrap around, and their Average is rounded toward zero.
const (
	Sum Op = iota + 1
	Product
	Max
	Min
	Average
)

// String names the reduction in lower case.
func (op Op) String() string {
	if op < Sum || op > Average {
		return fmt.Sprintf("Op(%d)", int(op))
	}
	return [...]string{Sum: "sum", Product: "product", Max: "max", Min: "min", Average: "average"}[op]
}

var ops = map[Op]nccl.RedOp{Sum: nccl.Sum, Product: nccl.Prod, Max: nccl.Max, Min: nccl.Min, Average: nccl.Avg}

var types = map[ipc.ElementType]nccl.DataType{
	ipc.Int8: nccl.Int8, ipc.Int32: nccl.Int32, ipc.Int64: nccl.Int64,
	ipc.Uint8: nccl.Uint8, ipc.Uint32: nccl.Uint32, ipc.Uint64: nccl.Uint64,
	ipc.Float16: nccl.Float16, ipc.BFloat16: nccl.Bfloat16, ipc.Float32: nccl.Float32, ipc.Float64: nccl.Float64,
}

// Broadcast copies the root's buf into that of every other rank. The root's may be read-only.
func (c *Comm) Broadcast(ctx context.Context, s *core.Stream, buf *memory.Buffer, root int) error {
	return c.queue(ctx, s, moving(comm.Broadcast, buf, buf, root))
}

// Reduce combines the ranks' src, element by element, into the root's dst, which has the same size and may
// be src. On the other ranks dst is ignored.
//
// The element type is an integer of 8, 32 or 64 bits, or a float of 16 or more.
func (c *Comm) Reduce(ctx context.Context, s *core.Stream, dst, src *memory.Buffer, element ipc.ElementType, op Op, root int) error {
	return c.queue(ctx, s, reducing(comm.Reduce, dst, src, element, op, root))
}

// AllReduce is [Comm.Reduce] with the result on every rank.
func (c *Comm) AllReduce(ctx context.Context, s *core.Stream, dst, src *memory.Buffer, element ipc.ElementType, op Op) error {
	return c.queue(ctx, s, reducing(comm.AllReduce, dst, src, element, op, 0))
}

// ReduceScatter is [Comm.Reduce] with the result cut into equal parts, of which rank i gets part i. dst has the
// size of a part, and may be this rank's part of src.
func (c *Comm) ReduceScatter(ctx context.Context, s *core.Stream, dst, src *memory.Buffer, element ipc.ElementType, op Op) error {
	return c.queue(ctx, s, reducing(comm.ReduceScatter, dst, src, element, op, 0))
}

// AllGather fills every rank's dst with the src of all ranks, in their order. src may be this rank's part of dst.
func (c *Comm) AllGather(ctx context.Context, s *core.Stream, dst, src *memory.Buffer) error {
	return c.queue(ctx, s, moving(comm.AllGather, dst, src, 0))
}

// Send gives buf to the peer's next [Comm.Recv] from this rank, whose buffer has the same size. Later work
// waits for that, so ranks that send to each other, or in a ring, need a [Group].
func (c *Comm) Send(ctx context.Context, s *core.Stream, buf *memory.Buffer, peer int) error {
	return c.queue(ctx, s, moving(comm.Send, buf, buf, peer))
}

// Recv fills buf from the peer's next [Comm.Send] to this rank.
func (c *Comm) Recv(ctx context.Context, s *core.Stream, buf *memory.Buffer, peer int) error {
	return c.queue(ctx, s, moving(comm.Recv, buf, buf, peer))
}

// request is an operation, or the reason to refuse it.
type request struct {
	comm.Operation
	err error
}

func moving(kind comm.Kind, dst, src *memory.Buffer, peer int) request {
	return request{Operation: comm.Operation{Kind: kind, Dst: (*gpu.Buffer)(dst), Src: (*gpu.Buffer)(src), Peer: peer, Type: nccl.Uint8, Width: 1}}
}

func reducing(kind comm.Kind, dst, src *memory.Buffer, element ipc.ElementType, op Op, root int) request {
	r := moving(kind, dst, src, root)
	var knownType, knownOp bool
	r.Type, knownType = types[element]
	r.Op, knownOp = ops[op]
	r.Width = int(uint8(element)) / 8
	if !knownType {
		r.err = errs.Invalid("cannot %s elements of %v; use an integer of 8, 32 or 64 bits, or a float of 16 or more", kind, element)
	} else if !knownOp {
		r.err = errs.Invalid("cannot %s: %d is not Sum, Product, Max, Min or Average", kind, op)
	}
	return r
}

func (c *Comm) queue(ctx context.Context, s *core.Stream, r request) error {
	if ctx == nil {
		return errs.Missing("context")
	}
	if r.err != nil {
		return r.err
	}
	batch, err := c.impl().Prepare((*gpu.Stream)(s), []comm.Operation{r.Operation})
	if err != nil {
		return err
	}
	return batch.Queue(ctx)
}
