package ipc

import (
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/share"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/internal/wire"
)

// Descriptor is what another process needs to open something. Its type is its transport:
// *[PoolDescriptor], [BufferDescriptor], [EventDescriptor], *[FDDescriptor], [FabricDescriptor] or
// [LegacyDescriptor]. The two pointers own file descriptors, have a Close method, and refuse to be
// marshalled. The others are plain data, which marshals to bytes and to JSON.
type Descriptor interface {
	// encode gives fds that the caller owns.
	encode() (wire.Descriptor, error)
}

// encodeAny is encode for a user's value, which may be nil, or a nil pointer to plain data.
func encodeAny(d Descriptor) (wire.Descriptor, error) {
	if v := reflect.ValueOf(d); d == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return wire.Descriptor{}, errs.Missing("descriptor")
	}
	return d.encode()
}

// decode takes over d's fds.
func decode(d wire.Descriptor) Descriptor {
	switch d.Kind {
	case wire.KindPool:
		return newPoolDescriptor(d)
	case wire.KindPoolBuffer:
		return bufferDescriptor(d)
	case wire.KindEvent:
		return eventDescriptor(d)
	case wire.KindFD:
		return newFDDescriptor(d)
	case wire.KindFabric:
		return fabricDescriptor(d)
	}
	return legacyDescriptor(d)
}

func marshal(d Descriptor, form func(*wire.Descriptor) ([]byte, error)) ([]byte, error) {
	encoded, err := d.encode()
	if err != nil {
		return nil, err
	}
	return form(&encoded)
}

// unmarshal leaves into as it was if data is refused.
func unmarshal[T Descriptor](into *T, data []byte, kind wire.Kind, form func([]byte, wire.Kind) (wire.Descriptor, error)) error {
	if into == nil {
		return errs.Missing("descriptor")
	}
	d, err := form(data, kind)
	if err != nil {
		return share.BadDescriptor(kind, err)
	}
	*into = decode(d).(T)
	return nil
}

func refuseMarshal() ([]byte, error) {
	return nil, errs.Invalid("a descriptor that owns file descriptors cannot be marshalled; send it over a Conn, or pass its parts with SCM_RIGHTS")
}

// owner is a descriptor with fds.
type owner struct {
	mu     sync.RWMutex
	closed bool
	d      wire.Descriptor
}

// use calls fn while the fds are open.
func (o *owner) use(fn func(wire.Descriptor) error) error {
	o.mu.RLock()
	defer o.mu.RUnlock()
	if o.d.Kind == 0 {
		return errs.Missing("descriptor")
	}
	if o.closed {
		return errs.Closed("descriptor")
	}
	return fn(o.d)
}

func (o *owner) duplicate() (dup wire.Descriptor, err error) {
	err = o.use(func(d wire.Descriptor) (err error) {
		dup = d
		dup.FDs, err = sys.DupAll(d.FDs)
		return err
	})
	return dup, err
}

func (o *owner) fds() (fds []int) {
	_ = o.use(func(d wire.Descriptor) error { fds = slices.Clone(d.FDs); return nil }) // none if closed
	return fds
}

func (o *owner) close() {
	leak.Untrack(o)
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		sys.Close(o.d.FDs...)
	}
	o.closed = true
}

// Transport is the way in which a buffer's memory crosses between processes.
type Transport string

// The transports.
const (
	ViaPool   Transport = "pool"   // from a shareable pool, of device or pinned memory
	ViaFD     Transport = "fd"     // virtual memory, by file descriptor
	ViaFabric Transport = "fabric" // virtual memory, by fabric handle
	ViaLegacy Transport = "legacy" // plain device memory, by legacy handle
)

// TransportOf returns the way in which b came, or would be sent. For memory that cannot be shared,
// the error names what to allocate instead.
func TransportOf(b *memory.Buffer) (via Transport, err error) {
	err = withRoot(b, func(_ *gpu.Buffer, root *gpu.Alloc) error {
		found, err := share.ProbeTransport(root)
		via = Transport(found)
		return err
	})
	return via, err
}

// withRoot calls fn with b entered.
func withRoot(b *memory.Buffer, fn func(b *gpu.Buffer, root *gpu.Alloc) error) error {
	buffer := (*gpu.Buffer)(b)
	if err := buffer.Enter(); err != nil {
		return err
	}
	defer buffer.Leave()
	return fn(buffer, buffer.Alloc().Root())
}

// export describes b with fn, unless b is on loan from a connection.
func export(b *memory.Buffer, fn func(root *gpu.Alloc, offset, size int) (wire.Descriptor, error)) (d wire.Descriptor, err error) {
	err = withRoot(b, func(b *gpu.Buffer, root *gpu.Alloc) error {
		if b.Traits()&gpu.Leased != 0 {
			return share.ErrForwarded(b.Traits())
		}
		d, err = fn(root, int(b.Ptr()-root.Ptr()), b.Size())
		return err
	})
	return d, err
}

// opened turns an import into the user's buffer.
func opened(a *gpu.Alloc, offset, size int, err error) (*memory.Buffer, error) {
	if err != nil {
		return nil, err
	}
	return (*memory.Buffer)(a.Buffer(offset, size)), nil
}

// retype converts a list between a public type and the engine's type that it is defined over, with no copy.
func retype[To, From any](list []*From) []*To {
	return unsafe.Slice((**To)(unsafe.Pointer(unsafe.SliceData(list))), len(list))
}
