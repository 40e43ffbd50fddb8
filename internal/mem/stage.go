package mem

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
)

// A copy with Go memory takes one of three ways, so that the driver never holds a Go
// address while it waits behind other work, which could not be cancelled:
//   - a small one goes through a pinned slot, in stream order;
//   - a middling one waits for the stream, and is then the driver's, on an idle lane;
//   - a large one waits too, and then goes through the pinned chunks of several lanes.
const (
	slotSize  = 1 << 20
	slotPiece = 256 << 10 // the GPU takes one of an upload while the CPU fills the next
	slotCount = 16
	largeCopy = 4 << 20
	pieceUnit = 128 << 10
	chunkSize = 2 << 20
	laneCount = gpu.CopyStreams
)

// stager is a device's pinned memory for copies. It is made on first use, and kept,
// because freeing pinned memory waits for the whole context.
type stager struct {
	mu    sync.Mutex
	slots []*slot // those not in use; nil before the first small copy
	lanes chan *lane
	large bool // the lanes have their chunks
	base  uintptr
}

type slot struct {
	address uintptr
	busy    gpu.Mark // the GPU uses it until then
}

type lane struct {
	index  int
	stream bindings.Stream
	events [2]bindings.Event
}

func allocateStaging(d *gpu.Device, size int) (uintptr, error) {
	return Allocate(d, "pinned memory for copies", size, func() (uintptr, error) {
		return d.Driver().MemHostAlloc(uint64(size), bindings.MemHostAllocPortable)
	})
}

// takeSlot returns nil if the GPU still uses them all.
func (st *stager) takeSlot(d *gpu.Device) (*slot, error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.slots == nil {
		base, err := allocateStaging(d, slotCount*slotSize)
		if err != nil {
			return nil, err
		}
		for i := range uintptr(slotCount) {
			st.slots = append(st.slots, &slot{address: base + i*slotSize})
		}
	}
	for _, ask := range [...]bool{false, true} {
		for i := len(st.slots) - 1; i >= 0; i-- { // the latest is the likeliest to be in the CPU's cache
			if s := st.slots[i]; s.busy.Passed(ask) {
				st.slots = append(st.slots[:i], st.slots[i+1:]...)
				return s, nil
			}
		}
	}
	return nil, nil
}

func (st *stager) putSlot(s *slot) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.slots = append(st.slots, s)
}

// Transfer copies between data and b, after the work queued on s. Both are entered.
func Transfer(ctx context.Context, s *gpu.Stream, b *gpu.Buffer, data []byte, upload bool) error {
	d := s.Device()
	st := gpu.Local[stager](d)
	host := b.Traits()&gpu.Host != 0
	if n := len(data); !host && n > 0 && n <= slotSize {
		slot, err := st.takeSlot(d)
		if err != nil {
			return err
		}
		if slot != nil {
			defer st.putSlot(slot)
			return slot.transfer(ctx, s, b.Ptr(), data, upload)
		}
	}
	wait := s.Sync
	if upload {
		wait = s.Drain // what a peer left unfinished is for a wait or a download to report
	}
	if err := wait(ctx); err != nil || len(data) == 0 {
		return err
	}
	if host {
		move(data, uintptr(b.Ptr()), upload)
		return nil
	}
	return st.transferIdle(ctx, d, b.Ptr(), data, upload)
}

// move copies between data and pinned memory, to the latter for an upload.
func move(data []byte, pinned uintptr, upload bool) {
	if upload {
		copy(gpu.Bytes(pinned, len(data)), data)
	} else {
		copy(data, gpu.Bytes(pinned, len(data)))
	}
}

func queueCopy(d *gpu.Device, stream bindings.Stream, ptr bindings.DevicePtr, host unsafe.Pointer, size int, upload bool) error {
	if upload {
		return d.Wrap("upload", d.Driver().MemcpyHtoDAsync(ptr, host, uint64(size), stream))
	}
	return d.Wrap("download", d.Driver().MemcpyDtoHAsync(host, ptr, uint64(size), stream))
}

func (sl *slot) transfer(ctx context.Context, s *gpu.Stream, ptr bindings.DevicePtr, data []byte, upload bool) error {
	piece := len(data)
	if upload {
		piece = slotPiece
	}
	var err error
	for at := 0; at < len(data) && err == nil; at += piece {
		part, pinned := data[at:min(at+piece, len(data))], sl.address+uintptr(at)
		if upload {
			move(part, pinned, true)
		}
		err = queueCopy(s.Device(), s.Handle(), ptr+bindings.DevicePtr(at), gpu.Pointer(pinned), len(part), upload)
	}
	if sl.busy = s.Mark(); err != nil || upload {
		return err
	}
	if err := s.Sync(ctx); err != nil {
		return err
	}
	move(data, sl.address, false)
	return nil
}

func (st *stager) prepare(d *gpu.Device, large bool) (err error) {
	var base uintptr
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.lanes == nil {
		if st.lanes, err = newLanes(d); err != nil {
			return err
		}
	}
	if large && !st.large {
		if base, err = allocateStaging(d, laneCount*2*chunkSize); err != nil {
			return err
		}
		st.base, st.large = base, true
	}
	return nil
}

func newLanes(d *gpu.Device) (chan *lane, error) {
	var made []bindings.Event
	lanes := make(chan *lane, laneCount)
	for i := range laneCount {
		l := &lane{index: i, stream: d.CopyStream(i)}
		for j := range l.events {
			event, err := d.Driver().EventCreate(uint32(bindings.EventDisableTiming))
			if err != nil {
				err = d.Wrap("prepare for copies", err)
				for _, event := range made {
					err = errors.Join(err, d.DestroyEvent(event))
				}
				return nil, err
			}
			l.events[j], made = event, append(made, event)
		}
		lanes <- l
	}
	return lanes, nil
}

// transferIdle copies memory that no queued work is ordered against.
func (st *stager) transferIdle(ctx context.Context, d *gpu.Device, ptr bindings.DevicePtr, data []byte, upload bool) error {
	large := len(data) >= largeCopy
	if err := st.prepare(d, large); err != nil {
		return err
	}
	var first *lane
	select {
	case first = <-st.lanes:
	case <-ctx.Done():
		return errs.Cancelled(ctx)
	}
	if !large {
		var pinner runtime.Pinner // some drivers go on using pageable memory after the call
		pinner.Pin(&data[0])
		defer pinner.Unpin()
		return st.finish(d, first, queueCopy(d, first.stream, ptr, unsafe.Pointer(&data[0]), len(data), upload))
	}
	piece := min(len(data)/(2*laneCount)&^(pieceUnit-1), chunkSize) // at least two for each lane
	job := &stagedCopy{ctx: ctx, dev: d, ptr: ptr, data: data, piece: piece, upload: upload}
	var helpers sync.WaitGroup
	failures := make([]error, min(laneCount, runtime.GOMAXPROCS(0)))
	for i := 1; i < len(failures); i++ {
		select {
		case l := <-st.lanes:
			helpers.Go(func() { failures[i] = st.finish(d, l, job.run(l, st.base)) })
		default:
		}
	}
	failures[0] = st.finish(d, first, job.run(first, st.base))
	helpers.Wait()
	for _, err := range failures {
		if err != nil {
			return err
		}
	}
	return nil
}

// finish waits for a lane's copies, also after a failure, and hands the lane back.
func (st *stager) finish(d *gpu.Device, l *lane, err error) error {
	failed := d.Driver().EventRecord(l.events[0], l.stream)
	if failed == nil {
		failed = d.Driver().EventSynchronize(l.events[0])
	}
	if failed != nil {
		_ = d.Synchronize(l.stream) // the memory must not be in use on return
		err = errors.Join(err, d.Wrap("wait for a copy", failed))
	}
	st.lanes <- l
	return err
}

// stagedCopy is a large copy, whose pieces the lanes take in turn.
type stagedCopy struct {
	ctx    context.Context
	dev    *gpu.Device
	ptr    bindings.DevicePtr
	data   []byte
	piece  int // bytes, at most a chunk
	upload bool
	next   atomic.Int64
}

// run has the CPU work on one of a lane's two chunks while the GPU works on the other.
func (c *stagedCopy) run(l *lane, base uintptr) error {
	d := c.dev
	var pending [2][]byte
	settle := func(side int, chunk uintptr) error {
		if pending[side] == nil {
			return nil
		}
		if err := d.Driver().EventSynchronize(l.events[side]); err != nil {
			return d.Wrap("wait for a copy", err)
		}
		if !c.upload {
			move(pending[side], chunk, false)
		}
		pending[side] = nil
		return nil
	}
	for side := 0; ; side ^= 1 {
		chunk := base + uintptr((2*l.index+side)*chunkSize)
		if err := settle(side, chunk); err != nil {
			return err
		}
		offset := int(c.next.Add(int64(c.piece))) - c.piece
		if offset >= len(c.data) {
			if pending[side^1] == nil {
				return nil
			}
			continue
		}
		if c.ctx.Err() != nil {
			return errs.Cancelled(c.ctx)
		}
		piece := c.data[offset:min(offset+c.piece, len(c.data))]
		if c.upload {
			move(piece, chunk, true)
		}
		if err := queueCopy(d, l.stream, c.ptr+bindings.DevicePtr(offset), gpu.Pointer(chunk), len(piece), c.upload); err != nil {
			return err
		}
		if err := d.Driver().EventRecord(l.events[side], l.stream); err != nil {
			return d.Wrap("record an event", err)
		}
		pending[side] = piece
	}
}
