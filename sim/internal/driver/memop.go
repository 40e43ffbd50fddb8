package driver

import (
	"slices"
	"sync/atomic"
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
)

// A memOp waits for, or writes, one word.
type memOp struct {
	addr, size, value uint64
	flags             uint32
	write             bool
}

func (m memOp) satisfied(word uint64) bool {
	unused := 64 - 8*m.size
	switch cu.StreamWaitValueFlags(m.flags) {
	case cu.StreamWaitValueEq:
		return word == m.value
	case cu.StreamWaitValueAnd:
		return word&m.value != 0
	case cu.StreamWaitValueNor:
		return ^(word|m.value)<<unused != 0
	}
	return int64((word-m.value)<<unused) >= 0
}

// step does the operation if it can, and reports whether it did.
func (m memOp) step(b []byte) bool {
	switch p := unsafe.Pointer(&b[0]); {
	case m.write && m.size == 4:
		atomic.StoreUint32((*uint32)(p), uint32(m.value))
	case m.write:
		atomic.StoreUint64((*uint64)(p), m.value)
	case m.size == 4:
		return m.satisfied(uint64(atomic.LoadUint32((*uint32)(p))))
	default:
		return m.satisfied(atomic.LoadUint64((*uint64)(p)))
	}
	return true
}

func (d *Driver) bindWord(s *stream, m memOp) view {
	want := readOnly
	if m.write {
		want = readWrite
		valid(m.flags <= uint32(cu.StreamWriteValueNoMemoryBarrier))
	} else {
		need(m.flags&uint32(cu.StreamWaitValueFlush) == 0, cu.ErrNotSupported)
		valid(m.flags <= uint32(cu.StreamWaitValueNor))
	}
	v := d.bind(s, m.addr, m.size)
	valid(m.addr%m.size == 0 && v.allows(s.ctx.device, want))
	r := v.regions[0]
	valid(!r.managed() && (r.pool == nil || r.pool.handleTypes == 0))
	return v
}

func (d *Driver) runMemOp(dev *device, m memOp, v view) {
	if m.write {
		d.wrote(v, v.span)
	}
	d.until(dev, func() (done bool) {
		u := use{Driver: d, dev: dev, what: "a stream memory operation"}
		defer u.end()
		b, ok := u.open(v)
		if ok && !guarded(func() { done = m.step(b) }) {
			u.lost()
		}
		return done || dev.fault != cu.Success
	})
	if m.write {
		d.machine.Ring()
	}
}

func (c call) memOps(h cu.Stream, ops ...memOp) {
	c.enqueue(c.target(h, work), cu.GraphNodeTypeBatchMemOp, "", func(s *stream) op {
		views := make([]view, len(ops))
		for i, m := range ops {
			views[i] = c.bindWord(s, m)
		}
		return op{run: func() {
			s.ctx.valueWaits = append(s.ctx.valueWaits, s) // other streams see it only while this one waits
			defer func() {
				s.ctx.valueWaits = slices.DeleteFunc(s.ctx.valueWaits, func(other *stream) bool { return other == s })
			}()
			for i, m := range ops {
				c.runMemOp(s.ctx.device, m, views[i])
			}
		}}
	})
}

func (c call) streamWaitValue32(h cu.Stream, addr cu.DevicePtr, value, flags uint32) {
	c.memOps(h, memOp{uint64(addr), 4, uint64(value), flags, false})
}

func (c call) streamWaitValue64(h cu.Stream, addr cu.DevicePtr, value uint64, flags uint32) {
	c.memOps(h, memOp{uint64(addr), 8, value, flags, false})
}

func (c call) streamWriteValue32(h cu.Stream, addr cu.DevicePtr, value, flags uint32) {
	c.memOps(h, memOp{uint64(addr), 4, uint64(value), flags, true})
}

func (c call) streamWriteValue64(h cu.Stream, addr cu.DevicePtr, value uint64, flags uint32) {
	c.memOps(h, memOp{uint64(addr), 8, value, flags, true})
}

const maxBatch = 255

func (c call) streamBatchMemOp(h cu.Stream, count uint32, params *cu.StreamBatchMemOpParams, flags uint32) {
	valid(flags == 0 && count > 0 && count <= maxBatch)
	var ops []memOp
	for _, p := range unsafe.Slice(given(params), count) {
		// Waits and writes have the same layout.
		w := p.WaitValue()
		m := memOp{addr: uint64(w.Address), size: 8, value: *w.Value64(), flags: w.Flags}
		switch w.Operation {
		case cu.StreamMemOpWaitValue32, cu.StreamMemOpWriteValue32:
			m.size, m.value = 4, uint64(*w.Value())
		case cu.StreamMemOpWaitValue64, cu.StreamMemOpWriteValue64:
		case cu.StreamMemOpBarrier:
			continue
		default:
			refuse(cu.ErrNotSupported)
		}
		m.write = w.Operation == cu.StreamMemOpWriteValue32 || w.Operation == cu.StreamMemOpWriteValue64
		ops = append(ops, m)
	}
	c.memOps(h, ops...)
}
