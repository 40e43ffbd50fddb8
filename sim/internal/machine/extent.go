package machine

import (
	"errors"
	"syscall"

	"github.com/cugo/cugo/internal/sys"
)

// A Kind says what an extent was made for, so that a handle of one kind cannot pass for another.
type Kind uint32

// The kinds of extent.
const (
	Plain Kind = iota + 1
	Chunk
	Block
	Pool
	Event
)

// Meta is what an importer learns about an extent.
type Meta struct {
	Kind        Kind
	Location    uint32   // the driver's location type
	Node        int32    // a host location's NUMA node
	Device      [16]byte // a device location's UUID
	HandleTypes uint32
	Size        int64  // set by Alloc
	Length      uint64 // the size that was asked for
	Channel     uint64 // the exporter's IMEX channel
	Parent      int64  // a block's pool
	RDMA        bool
}

// An Extent is a range of a machine's memory that this process keeps alive.
type Extent struct {
	Meta
	Offset int64
	Data   []byte // zero at first, and backed by pages only where touched

	m *Machine
	f *file
}

// An ID tells an extent from all others, on every machine.
type ID struct {
	Machine uint64
	Offset  int64
}

// ID returns the extent's identity.
func (e *Extent) ID() ID { return ID{e.f.id, e.Offset} }

// censusEvery bounds the allocation between two sweeps for the memory of dead processes.
const censusEvery = 512 << 20

// Alloc takes size bytes, a multiple of [Granule], from a zone that holds capacity bytes.
func (m *Machine) Alloc(z Zone, size, capacity int64, meta Meta) (*Extent, error) {
	if size > capacity {
		return nil, ErrFull
	}
	grown := m.header.next[z].Load() - m.last[z].next
	if (grown > censusEvery || m.last[z].used+grown+size > capacity) && m.Used(z)+size > capacity {
		return nil, ErrFull
	}
	meta.Size = size
	for {
		end := m.header.next[z].Add(size)
		if end > zoneSize {
			return nil, ErrFull
		}
		e, err := m.take(m.home, z.start()+end-size, meta)
		if errors.Is(err, ErrGone) {
			continue // another process is sweeping the range, which looked abandoned
		}
		if err != nil {
			return nil, err
		}
		if err := sys.Pwrite(m.home.fd, bytesOf(&meta), metaBase+e.Offset); err != nil {
			e.Release()
			return nil, err
		}
		return e, nil
	}
}

func (m *Machine) take(f *file, off int64, meta Meta) (*Extent, error) {
	if err := f.hold(off, meta.Size); err != nil {
		if errors.Is(err, syscall.EAGAIN) {
			return nil, ErrGone
		}
		return nil, err
	}
	data, err := sys.MapShared(f.fd, off, int(meta.Size))
	if err != nil {
		f.drop(off, meta.Size)
		return nil, err
	}
	f.users++
	return &Extent{Meta: meta, Offset: off, Data: data, m: m, f: f}, nil
}

// attach joins those who keep an existing extent alive.
func (m *Machine) attach(f *file, off int64, kind Kind) (*Extent, error) {
	if off < ControlZone.start() || off >= zones.start() || off%Granule != 0 {
		return nil, ErrForeign
	}
	meta := f.meta(off)
	if meta.Kind == 0 || f.holds[off] == 0 && !f.heldByOthers(off) {
		return nil, ErrGone
	}
	if meta.Kind != kind {
		return nil, ErrKind
	}
	e, err := m.take(f, off, meta)
	if err == nil && f.meta(off).Kind == 0 { // swept since it was read
		e.Release()
		return nil, ErrGone
	}
	return e, err
}

func (f *file) meta(off int64) (meta Meta) {
	if err := sys.Pread(f.fd, bytesOf(&meta), metaBase+off); err != nil {
		return Meta{}
	}
	return meta
}

// Sibling attaches the extent at an offset of the machine that e belongs to.
func (e *Extent) Sibling(off int64, kind Kind) (*Extent, error) { return e.m.attach(e.f, off, kind) }

// Release lets go of the extent. Data must not be used afterwards.
func (e *Extent) Release() {
	_ = sys.Unmap(e.Data)
	e.Data = nil
	if e.f.drop(e.Offset, e.Size) && e.f == e.m.home {
		e.m.sweep(e.Offset, e.Size)
	}
	e.m.put(e.f)
}

// Mark makes [Extent.Marked] true for one byte of the extent, in every process,
// until unmark is called or this process ends.
func (e *Extent) Mark(at uint64) (unmark func(), err error) {
	off := markBase + e.Offset + int64(at)
	if err := e.f.hold(off, 1); err != nil {
		return nil, err
	}
	e.f.users++
	return func() {
		e.f.drop(off, 1)
		e.m.put(e.f)
	}, nil
}

// Marked reports whether a live process has marked a byte of the extent.
func (e *Extent) Marked(at uint64) bool {
	off := markBase + e.Offset + int64(at)
	return e.f.holds[off] > 0 || e.f.heldByOthers(off)
}
