package gpu

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// Traits say how memory may be used.
type Traits uint8

// The traits of an allocation.
const (
	Host     Traits = 1 << iota // in host memory, which the CPU may touch
	Managed                     // migrates, and the CPU may touch it
	Imported                    // another process allocated it
	Leased                      // received over a connection
	ReadOnly                    // must not be written
	guarded                     // its Backing is a graphAlloc
)

// Backing is where an allocation came from.
type Backing interface {
	// Free is called once nothing refers to a. Work on a.Streams() may still use it.
	Free(a *Alloc) error
}

// FreeFunc is a Backing that calls itself once the streams are done.
type FreeFunc func() error

// Free implements Backing.
func (f FreeFunc) Free(a *Alloc) error { return a.WhenIdle(f) }

// PeerBacking is a Backing whose memory other devices can be let into.
type PeerBacking interface {
	Reaches(a *Alloc, d *Device) (bool, error)
}

// Alloc is the counted record of an allocation. Buffers, graphs and leases refer
// to it. With no memory behind it, it counts the life of a module or an event.
type Alloc struct {
	refs    atomic.Int32
	traits  Traits
	dev     *Device
	ptr     bindings.DevicePtr
	size    int
	backing Backing
	home    atomic.Pointer[Stream] // the first stream that used it
	rare    atomic.Pointer[rare]
}

// rare is what most allocations never need.
type rare struct {
	others atomic.Pointer[[]*Stream] // copied on write
	dep    Dep
	parent *Buffer

	mu      sync.Mutex
	pins    []Pin
	unowned bool // only pins keep it
	export  any
}

// Pin is a mapping of an allocation in another process.
type Pin interface {
	// Recall asks for Unpin, because nothing else refers to the allocation. It must not block.
	Recall() error
}

// Init sets up a new record with one reference. home may be nil.
func (a *Alloc) Init(d *Device, ptr bindings.DevicePtr, size int, traits Traits, backing Backing, home *Stream) {
	a.dev, a.ptr, a.size, a.traits, a.backing = d, ptr, size, traits, backing
	// No other goroutine has the record yet, and an atomic store costs as much as a lock.
	*(*int32)(unsafe.Pointer(&a.refs)) = 1
	*(**Stream)(unsafe.Pointer(&a.home)) = home
}

// InitOver is Init for a record that stands for parent's memory. The caller keeps
// parent open for as long as the record lives.
func (a *Alloc) InitOver(parent *Buffer, traits Traits, backing Backing, home *Stream) {
	a.Init(parent.alloc.dev, parent.Ptr(), parent.size, parent.Traits()|traits, backing, home)
	a.traits &^= guarded
	a.extend().parent = parent
}

// Revive gives a record that has no references left a new one.
func (a *Alloc) Revive(home *Stream) {
	a.refs.Store(1)
	if a.home.Load() != home {
		a.home.Store(home)
	}
}

// ForgetStreams notes that no stream uses the memory any more.
func (a *Alloc) ForgetStreams() {
	a.home.Store(nil)
	if r := a.rare.Load(); r != nil {
		r.others.Store(nil)
	}
}

// SetDep notes, before the record is used, that another process writes the memory.
func (a *Alloc) SetDep(dep Dep) { a.extend().dep = dep }

// Dep is what SetDep noted.
func (a *Alloc) Dep() Dep {
	if r := a.rare.Load(); r != nil {
		return r.dep
	}
	return Dep{}
}

func (a *Alloc) extend() *rare {
	if a.rare.Load() == nil {
		a.rare.CompareAndSwap(nil, new(rare))
	}
	return a.rare.Load()
}

// Device is the device whose context manages the memory.
func (a *Alloc) Device() *Device { return a.dev }

// Ptr is the first address.
func (a *Alloc) Ptr() bindings.DevicePtr { return a.ptr }

// Size is in bytes.
func (a *Alloc) Size() int { return a.size }

// Backing is where the memory came from.
func (a *Alloc) Backing() Backing { return a.backing }

// Traits say how the memory may be used.
func (a *Alloc) Traits() Traits { return a.traits }

// Root is the record that owns the memory that a stands for.
func (a *Alloc) Root() *Alloc {
	if r := a.rare.Load(); r != nil && r.parent != nil {
		return r.parent.alloc.Root()
	}
	return a
}

// Retain adds a reference. The caller has one already.
func (a *Alloc) Retain() { a.refs.Add(1) }

// Release drops a reference.
func (a *Alloc) Release() error {
	if a.refs.Add(-1) != 0 {
		return nil
	}
	if r := a.rare.Load(); r != nil && r.parent == nil {
		r.mu.Lock()
		pins := slices.Clone(r.pins)
		if r.unowned = len(pins) > 0; r.unowned {
			a.dev.returning.Add(1)
		}
		r.mu.Unlock()
		var err error
		for _, pin := range pins {
			err = errors.Join(err, pin.Recall())
		}
		if len(pins) > 0 {
			return err
		}
	}
	return a.backing.Free(a)
}

// ReleaseSoon is Release for a caller that must not call the driver.
func (a *Alloc) ReleaseSoon() {
	for refs := a.refs.Load(); refs > 1; refs = a.refs.Load() {
		if a.refs.CompareAndSwap(refs, refs-1) {
			return
		}
	}
	a.dev.Later(a.Release)
}

// Gather orders s, which has been entered, after every other stream that used the memory,
// and then counts s as its only user.
func (a *Alloc) Gather(s *Stream) error {
	if a.SoleStream() == s {
		return nil
	}
	for _, other := range a.Streams() {
		err := s.WaitStream(other)
		if errors.Is(err, errs.ErrClosed) {
			err = other.Drain(context.Background()) // no event can be recorded on it any more
		}
		if err != nil {
			return err
		}
	}
	a.ForgetStreams()
	a.home.Store(s)
	return nil
}

// Pin keeps a root's memory, though not its owner, until Unpin. The caller has a reference.
func (a *Alloc) Pin(pin Pin) {
	r := a.extend()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pins = append(r.pins, pin)
}

// Unpin ends a Pin.
func (a *Alloc) Unpin(pin Pin) error {
	r := a.rare.Load()
	r.mu.Lock()
	r.pins = slices.DeleteFunc(r.pins, func(p Pin) bool { return p == pin })
	last := r.unowned && len(r.pins) == 0
	r.mu.Unlock()
	if !last {
		return nil
	}
	defer a.dev.returning.Add(-1)
	return a.backing.Free(a)
}

// Exported returns the value that export gave for a, calling it the first time.
func Exported[T any](a *Alloc, export func() (T, error)) (T, error) {
	r := a.extend()
	r.mu.Lock()
	v, ok := r.export.(T)
	r.mu.Unlock()
	if ok {
		return v, nil
	}
	v, err := export()
	if err == nil {
		r.mu.Lock()
		r.export = v
		r.mu.Unlock()
	}
	return v, err
}

// UseOn notes that work about to be queued on s uses the memory. The caller has a
// reference, and keeps it until that work is queued.
func (a *Alloc) UseOn(s *Stream) error {
	if a.traits&guarded != 0 {
		if handled, err := a.backing.(*graphAlloc).useOn(s); handled {
			return err
		}
	}
	if a.home.Load() == s {
		return nil
	}
	if s.capture != nil {
		s.capture.Keep(a)
		return nil
	}
	a.AddStream(s)
	return nil
}

// AddStream notes that s, which is not part of a capture, has work that the release must follow.
func (a *Alloc) AddStream(s *Stream) {
	if a.home.Load() == s {
		return
	}
	if a.home.CompareAndSwap(nil, s) {
		s.Depend(a.Dep())
		return
	}
	r := a.extend()
	if others := r.others.Load(); others != nil && slices.Contains(*others, s) {
		return
	}
	s.Depend(r.dep)
	r.mu.Lock()
	defer r.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(*OrZero(r.others.Load())), func(other *Stream) bool {
		return other == s || other.gate.IsShut() && other.isDrained()
	})
	others = append(others, s)
	r.others.Store(&others)
}

// Streams returns every stream that has used the memory.
func (a *Alloc) Streams() (streams []*Stream) {
	if home := a.home.Load(); home != nil {
		streams = append(streams, home)
	}
	if r := a.rare.Load(); r != nil {
		streams = append(streams, *OrZero(r.others.Load())...)
	}
	return streams
}

// SoleStream returns the stream that used the memory, if there was exactly one.
func (a *Alloc) SoleStream() *Stream {
	if r := a.rare.Load(); r != nil && r.others.Load() != nil {
		return nil
	}
	return a.home.Load()
}

// PassStreams notes the streams that used a as users of to.
func (a *Alloc) PassStreams(to *Alloc) {
	for _, s := range a.Streams() {
		to.AddStream(s)
	}
}

// WhenIdle runs release once no stream uses the memory.
func (a *Alloc) WhenIdle(release func() error) error { return a.dev.WhenIdle(a.Streams(), release) }

// FreeInOrder frees stream-ordered memory behind its one stream's work. It reports
// false, and does nothing, if the memory needs FreeUnused after WhenIdle instead.
func (a *Alloc) FreeInOrder() (bool, error) {
	s := a.SoleStream()
	// The CPU does not follow stream order, so it must not get memory that is in use.
	if s == nil || s.dev != a.dev || a.traits&(Host|Managed) != 0 || s.EnterLive("free") != nil {
		return false, nil
	}
	err := s.Ordered().MemFreeAsync(a.ptr, s.handle)
	if err != nil {
		err = a.dev.retryCleanup("free memory", err, func() error { return s.Ordered().MemFreeAsync(a.ptr, s.handle) })
	}
	s.Leave()
	return true, err
}

// Reach refuses memory that kernels of d cannot address.
func (a *Alloc) Reach(d *Device) error {
	if a.dev == d || a.size == 0 {
		return nil
	}
	root := a.Root()
	ok, err := root.traits&(Host|Managed) != 0, error(nil)
	if peers, is := root.backing.(PeerBacking); is {
		ok, err = peers.Reaches(root, d)
	}
	if err == nil && !ok {
		err = errs.Errorf(errs.ErrWrongDevice, "the buffer is on device %d, and device %d has no access to it; make it a peer, or copy the buffer", a.dev.ordinal, d.ordinal)
	}
	return err
}

// ReleaseAll drops a reference to each of allocs.
func ReleaseAll(allocs []*Alloc) (err error) {
	for _, a := range allocs {
		err = errors.Join(err, a.Release())
	}
	return err
}
