package counter

import (
	"errors"
	"sync"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/leak"
	"github.com/cugo/cugo/internal/mem"
	"github.com/cugo/cugo/internal/vmm"
)

// ShadowSize is that of a shared shadow: the least virtual memory that the driver allocates.
const ShadowSize = 2 << 20

// shadow is the host memory in which the GPU reads and writes a page's counters.
type shadow struct {
	*words
	private  bool // the peer cannot map it
	imported bool // the peer made it
	// virtual is the memory, unless it is private. Unmapping it waits for no stream.
	virtual *gpu.Buffer
}

func (s *shadow) ptr() bindings.DevicePtr {
	return bindings.DevicePtr(uintptr(unsafe.Pointer(s.words)))
}

func shadowOver(b *gpu.Buffer) *shadow {
	leak.Untrack(b)
	return &shadow{words: (*words)(gpu.Pointer(uintptr(b.Ptr()))), virtual: b}
}

// newSharedShadow makes one that the peer can map, through the fd.
func newSharedShadow(d *gpu.Device) (*shadow, int, error) {
	b, err := vmm.AllocSharedOnHost(d, ShadowSize)
	if err != nil {
		return nil, -1, err
	}
	fds, _, err := vmm.ExportFDs(b.Alloc(), b.Ptr(), b.Size())
	if err != nil {
		return nil, -1, errors.Join(err, b.Close())
	}
	s := shadowOver(b)
	clear(s.words[:])
	return s, fds[0], nil
}

// importShadow maps the peer's. fd stays the caller's.
func importShadow(d *gpu.Device, fd int) (*shadow, error) {
	a, err := vmm.ImportFDs([]int{fd}, vmm.Layout{Sizes: []int{ShadowSize}, Size: ShadowSize}, vmm.ImportOptions{Device: d})
	if err != nil {
		return nil, err
	}
	if a.Traits()&gpu.Host == 0 {
		return nil, errors.Join(errs.Invalid("the peer's counters are not in host memory"), a.Release())
	}
	s := shadowOver(a.Buffer(0, ShadowSize))
	s.imported = true
	return s, nil
}

// warnOfRelay reports why no shadow can be shared, unless the machine lacks the feature.
func warnOfRelay(d *gpu.Device, err error) {
	if !errors.Is(err, errs.ErrUnsupported) && d.Lost() == nil {
		go errs.Warn(errs.Hint(err, "the CPU relays a connection's counters instead, which is slower"))
	}
}

// privateShadows are pinned memory that is used again and never freed, since a free waits for every
// stream. There are only as many as were once in use together.
var privateShadows struct {
	sync.Mutex
	free []*words
}

const privateBatch = 256

func newPrivateShadow(d *gpu.Device) (*shadow, error) {
	pool := &privateShadows
	pool.Lock()
	defer pool.Unlock()
	if len(pool.free) == 0 {
		base, err := mem.Allocate(d, "pinned memory for counters", privateBatch*Size, func() (uintptr, error) {
			return d.Driver().MemHostAlloc(privateBatch*Size, bindings.MemHostAllocPortable|bindings.MemHostAllocDeviceMap)
		})
		if err != nil {
			return nil, err
		}
		for i := range uintptr(privateBatch) {
			pool.free = append(pool.free, (*words)(gpu.Pointer(base+i*Size)))
		}
	}
	s := &shadow{words: pool.free[0], private: true}
	pool.free = pool.free[1:]
	clear(s.words[:])
	return s, nil
}

// grant lets another device use the shadow.
func (s *shadow) grant(d *gpu.Device) error {
	if s.private || s.virtual.Alloc().Device() == d {
		return nil
	}
	access := []bindings.MemAccessDesc{mem.AccessFor(d.Ordinal(), bindings.MemAccessFlagsProtReadWrite)}
	return d.Wrap("let a device use a connection's counters", d.Driver().MemSetAccess(s.ptr(), ShadowSize, access))
}

// release gives back a shadow that no stream uses.
func (s *shadow) release() error {
	if !s.private {
		return s.virtual.Close()
	}
	privateShadows.Lock()
	defer privateShadows.Unlock()
	privateShadows.free = append(privateShadows.free, s.words)
	return nil
}
