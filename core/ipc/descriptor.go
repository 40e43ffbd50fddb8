package ipc

import (
	"errors"
	"reflect"
	"slices"
	"sync"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/core/memory"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/mem"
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

func checked(d wire.Descriptor) (wire.Descriptor, error) {
	if err := d.Check(); err != nil {
		return wire.Descriptor{}, badDescriptor(d.Kind, err)
	}
	return d, nil
}

func badDescriptor(kind wire.Kind, err error) error {
	return errs.Invalid("bad %v descriptor: %w", kind, err)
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
		return badDescriptor(kind, err)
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
		if via, err = transport(root); via == ViaLegacy && root.Traits()&gpu.Imported == 0 {
			_, err = mem.ExportLegacy(root) // not every platform has these handles
		}
		return err
	})
	if err != nil {
		return "", err
	}
	return via, nil
}

func transport(root *gpu.Alloc) (Transport, error) {
	switch backing := root.Backing().(type) {
	case *mem.Pool:
		if backing.FD() < 0 {
			return "", mem.NotShareable()
		}
		return ViaPool, nil
	case *mem.PoolImport:
		return ViaPool, nil
	case *mem.Mapping:
		if via, ok := virtualTransports[backing.HandleType()]; ok {
			return via, nil
		}
		return "", errs.Invalid("the virtual memory is not shareable; allocate it with a Sharing other than memory.ShareNone")
	case mem.LegacyImport:
		return ViaLegacy, nil
	case mem.Foreign:
		if root.Traits()&(gpu.Host|gpu.Managed) == 0 {
			return foreignTransport(root)
		}
	case mem.Plain, gpu.Nothing: // the last is an empty buffer
		if root.Traits()&gpu.Imported != 0 {
			return ViaPool, nil
		}
		if root.Traits()&(gpu.Host|gpu.Managed) == 0 {
			return ViaLegacy, nil
		}
	}
	if root.Traits()&gpu.Host != 0 {
		return "", errs.Invalid("this host memory cannot be shared; allocate from memory.NewPinnedPool with the option Shareable")
	}
	return "", errs.Invalid("graph memory, managed memory and module variables cannot be shared; copy to a buffer of memory.NewPool with the option Shareable, memory.NewVirtual or memory.Plain")
}

// foreignTransport asks the driver what a wrapped pointer is.
func foreignTransport(root *gpu.Alloc) (Transport, error) {
	_, err := mem.ExportLegacy(root)
	if err == nil {
		return ViaLegacy, nil
	} else if !errors.Is(err, bindings.ErrInvalidValue) {
		return "", err
	}
	kind, failed := mem.ForeignHandleType(root)
	if failed != nil {
		return "", failed
	}
	if via, ok := virtualTransports[kind]; ok {
		return via, nil
	}
	return "", errs.Hint(err, "wrapped virtual memory can be shared too, if cuMemCreate was given a handle type")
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
			return errForwarded()
		}
		d, err = fn(root, int(b.Ptr()-root.Ptr()), b.Size())
		return err
	})
	return d, err
}

func errForwarded() error {
	return errs.Invalid("a received buffer cannot be passed on, because its lease would end with this process; copy it to a buffer of your own, or have its owner send it")
}

// opened turns an import into the user's buffer.
func opened(a *gpu.Alloc, offset, size int, err error) (*memory.Buffer, error) {
	if err != nil {
		return nil, err
	}
	return (*memory.Buffer)(a.Buffer(offset, size)), nil
}

func devices(list []*core.Device) []*gpu.Device {
	out := make([]*gpu.Device, len(list))
	for i, dev := range list {
		out[i] = (*gpu.Device)(dev)
	}
	return out
}
