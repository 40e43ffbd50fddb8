package gpu

import (
	"sync/atomic"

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
	Sited                       // lies in a reservation: its root's Backing is a Site
	carved                      // a Parent, which its owner keeps whether or not its parts are in use
	captured                    // allocated in a capture: its Backing is a graphAlloc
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

// Alloc is the record of one allocation. Buffers, graphs and leases hold references to it, and its
// Backing frees the memory after the last.
type Alloc struct {
	Lifetime
	traits  Traits
	reuses  uint32
	ptr     bindings.DevicePtr
	size    int
	backing Backing
	details atomic.Pointer[allocDetails]
}

// allocDetails is made on demand, since most allocations need none of it.
type allocDetails struct {
	dependency Dependency
	parent     *Buffer
	export     atomic.Value // see CachedExport
}

// Init sets up a new record with one reference. first is the stream that allocated it, or nil.
func (a *Alloc) Init(d *Device, ptr bindings.DevicePtr, size int, traits Traits, backing Backing, first *Stream) {
	a.ptr, a.size, a.traits, a.backing = ptr, size, traits, backing
	a.init(d, a, first)
}

// InitOver is Init for a record that stands for parent's memory, with a Backing and streams of its own.
// The caller keeps parent open for as long as the record lives.
func (a *Alloc) InitOver(parent *Buffer, traits Traits, backing Backing, first *Stream) {
	a.Init(parent.alloc.dev, parent.Ptr(), parent.size, parent.Traits()&^captured|traits, backing, first)
	loadOrNew(&a.details).parent = parent
}

func (a *Alloc) end() error { return a.backing.Free(a) }

// Reuse gives a record that has no references left a new one, for work on s.
func (a *Alloc) Reuse(s *Stream) {
	a.reuses++
	a.refs.Store(1)
	if a.first.Load() != s {
		a.first.Store(s)
	}
}

// Reuses tells one owner of a record from the next. The caller has a reference.
func (a *Alloc) Reuses() uint32 { return a.reuses }

// SetDependency notes, before the record is used, that another process writes the memory.
func (a *Alloc) SetDependency(dep Dependency) { loadOrNew(&a.details).dependency = dep }

// Dependency is what SetDependency noted.
func (a *Alloc) Dependency() Dependency {
	if details := a.details.Load(); details != nil {
		return details.dependency
	}
	return Dependency{}
}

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
	if details := a.details.Load(); details != nil && details.parent != nil {
		return details.parent.alloc.Root()
	}
	return a
}

// CachedExport returns what export gave for a, and calls it until it has succeeded once.
func CachedExport[T any](a *Alloc, export func() (T, error)) (T, error) {
	cached := &loadOrNew(&a.details).export
	if v, ok := cached.Load().(T); ok {
		return v, nil
	}
	v, err := export()
	if err == nil {
		cached.Store(v)
	}
	return v, err
}

// UseOn notes that work about to be queued on s uses the memory. The caller has a
// reference, and keeps it until that work is queued.
func (a *Alloc) UseOn(s *Stream) error {
	if a.traits&captured != 0 {
		if handled, err := a.backing.(*graphAlloc).useOn(s); handled {
			return err
		}
	} else if a.traits&Sited != 0 {
		a.useSiteOn(s)
	}
	switch {
	case a.first.Load() == s:
	case s.capture != nil:
		s.capture.Keep(a)
	default:
		a.AddStream(s)
	}
	return nil
}

// AddStream is that of Lifetime, and also makes the stream depend on whoever writes the memory.
func (a *Alloc) AddStream(s *Stream) {
	if a.Lifetime.AddStream(s) {
		s.Depend(a.Dependency())
	}
}

// PassStreams notes the streams that used a as users of to.
func (a *Alloc) PassStreams(to *Alloc) {
	for _, s := range a.Streams() {
		to.AddStream(s)
	}
}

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
		remedy := "make it a peer"
		if a.traits&Leased != 0 {
			remedy = "call Conn.GrantAccess before receiving (plain memory takes no grant)"
		}
		err = errs.Errorf(errs.ErrWrongDevice, "the buffer is on device %d, and device %d has no access to it; %s, or copy the buffer", a.dev.ordinal, d.ordinal, remedy)
	}
	return err
}
