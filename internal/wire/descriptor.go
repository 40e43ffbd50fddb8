package wire

import (
	"errors"
	"fmt"
)

// Kind is a descriptor's transport.
type Kind uint8

// The kinds of descriptor.
const (
	KindPool Kind = iota + 1
	KindPoolBuffer
	KindEvent
	KindFD
	KindFabric
	KindLegacy
)

// String is the kind's name in JSON and in errors.
func (k Kind) String() string {
	if k < KindPool || k > KindLegacy {
		return fmt.Sprint("kind ", uint8(k))
	}
	return [...]string{"pool", "pool-buffer", "event", "fd", "fabric", "legacy"}[k-1]
}

// Descriptor has the fields of every kind. Those that its kind lacks are zero.
type Descriptor struct {
	Kind    Kind
	Device  [16]byte
	Pool    [16]byte
	Host    bool
	Node    int
	Handle  [64]byte
	Offset  int
	Size    int
	Sizes   []int
	Handles [][64]byte
	FDs     []int // negative where the receiver had no room for one
}

// Check refuses numbers that do not add up.
func (d *Descriptor) Check() error {
	if d.Node < -1 || d.Node != int(int32(d.Node)) {
		return fmt.Errorf("there is no NUMA node %d", d.Node)
	}
	total := MaxSize
	if d.Kind == KindFD || d.Kind == KindFabric {
		if handles := len(d.FDs) + len(d.Handles); handles != len(d.Sizes) {
			return fmt.Errorf("there are %d handles for %d chunk sizes", handles, len(d.Sizes))
		}
		if len(d.Sizes) > MaxFDs {
			return fmt.Errorf("%d chunks are more than the limit of %d", len(d.Sizes), MaxFDs)
		}
		total = 0
		for i, size := range d.Sizes {
			if size <= 0 || size > MaxSize-total {
				return fmt.Errorf("chunk %d of %d has size %d; each is positive, and together at most %d", i+1, len(d.Sizes), size, MaxSize)
			}
			total += size
		}
	}
	if d.Offset < 0 || d.Size < 0 || d.Offset > total || d.Size > total-d.Offset {
		return fmt.Errorf("%d bytes at offset %d are outside the %d that there can be", d.Size, d.Offset, total)
	}
	return nil
}

func (d *Descriptor) append(b []byte) []byte {
	b = append(append(b, byte(d.Kind)), d.Device[:]...)
	switch d.Kind {
	case KindPool:
		b = le.AppendUint32(appendFlag(append(b, d.Pool[:]...), d.Host), uint32(d.Node))
	case KindPoolBuffer:
		b = appendSizes(append(append(b, d.Pool[:]...), d.Handle[:]...), d.Offset, d.Size)
	case KindEvent:
		b = append(b, d.Handle[:]...)
	case KindLegacy:
		b = appendSizes(append(b, d.Handle[:]...), d.Offset, d.Size)
	case KindFD, KindFabric:
		b = appendSizes(le.AppendUint32(appendSizes(b, d.Offset, d.Size), uint32(len(d.Sizes))), d.Sizes...)
		for i := range d.Handles {
			b = append(b, d.Handles[i][:]...)
		}
	}
	return b
}

// leastDescriptor is the size of the shortest descriptor.
const leastDescriptor = 1 + 16 + 8 + 8 + 4

func (r *reader) descriptor() (d Descriptor) {
	d.Kind, d.Device = Kind(r.u8()), [16]byte(r.take(16))
	switch d.Kind {
	case KindPool:
		d.Pool, d.Host, d.Node, d.FDs = [16]byte(r.take(16)), r.flag("the host flag"), int(int32(r.u32())), r.takeFDs(1)
	case KindPoolBuffer:
		d.Pool, d.Handle, d.Offset, d.Size = [16]byte(r.take(16)), [64]byte(r.take(64)), r.size("an offset"), r.size("a size")
	case KindEvent:
		d.Handle = [64]byte(r.take(64))
	case KindLegacy:
		d.Handle, d.Offset, d.Size = [64]byte(r.take(64)), r.size("an offset"), r.size("a size")
	case KindFD, KindFabric:
		d.Offset, d.Size = r.size("an offset"), r.size("a size")
		for range r.count("chunks", uint64(r.u32()), MaxFDs, 8) {
			d.Sizes = append(d.Sizes, r.size("a chunk's size"))
		}
		if d.Kind == KindFD {
			d.FDs = r.takeFDs(len(d.Sizes))
			break
		}
		for range r.count("chunks", uint64(len(d.Sizes)), MaxFDs, 64) {
			d.Handles = append(d.Handles, [64]byte(r.take(64)))
		}
	default:
		r.fail("there is no descriptor of %v", d.Kind)
	}
	if r.err == nil {
		r.err = d.Check()
	}
	return d
}

const descriptorMagic = "CUGO"

// Marshal gives the stored form of a descriptor that has no fds.
func (d *Descriptor) Marshal() ([]byte, error) {
	if err := d.Check(); err != nil {
		return nil, err
	}
	return d.append(append([]byte(descriptorMagic), Version)), nil
}

// Unmarshal reads what Marshal gave for a descriptor of one kind.
func Unmarshal(data []byte, kind Kind) (Descriptor, error) {
	r := &reader{data: data}
	if string(r.take(len(descriptorMagic))) != descriptorMagic {
		return Descriptor{}, errors.New("it does not start with " + descriptorMagic)
	}
	if version := r.u8(); r.err == nil && version != Version {
		return Descriptor{}, versionError(uint64(version))
	}
	if len(r.data) > 0 && Kind(r.data[0]) != kind {
		return Descriptor{}, fmt.Errorf("its kind is %v", Kind(r.data[0]))
	}
	d := r.descriptor()
	return d, r.end()
}

func versionError(version uint64) error {
	return fmt.Errorf("it has format version %d, and this cugo reads version %d", version, Version)
}
