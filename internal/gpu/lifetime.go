package gpu

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Lifetime counts the references to a driver object, such as a module, a pool or a capture, and
// remembers the streams that used it. An Alloc has one for its memory.
type Lifetime struct {
	refs  atomic.Int32
	dev   *Device
	owner ender
	first atomic.Pointer[Stream] // the first stream that used the object
	more  atomic.Pointer[moreUsers]
}

// ender is called once a Lifetime has neither a reference nor an importer.
type ender interface{ end() error }

type endFunc func() error

func (f endFunc) end() error { return f() }

// soon ends an object now, unless the driver would hold up the caller. Two kinds are never put off: an import,
// whose caller goes on to tell the exporter that the memory may be freed, and a graph's memory, whose close
// its capture or its next launch must see.
func (d *Device) soon(object ender) error {
	if d.blocked.Load() && !endsAtOnce(object) {
		d.Later(object.end)
		return nil
	}
	return object.end()
}

// Soon makes a release now, unless the driver would hold up the caller.
func (d *Device) Soon(release func() error) error { return d.soon(endFunc(release)) }

func endsAtOnce(object ender) bool {
	a, ok := object.(*Alloc)
	return ok && (a.traits&(Imported|Leased) == Imported || a.traits&captured != 0)
}

// moreUsers is made on demand, since most objects have one stream and never leave the process.
type moreUsers struct {
	streams atomic.Pointer[[]*Stream] // all but the first; replaced, never changed

	mu           sync.Mutex
	importers    []Importer
	unreferenced bool // only importers keep the object
}

// Importer stands for another process that has the object open. It delays the object's end,
// but is not a reference.
type Importer interface {
	// Recall asks for RemoveImporter, because the last reference is gone. It must not block.
	Recall() error
}

// Counted is a Lifetime or an Alloc.
type Counted interface {
	Retain()
	Release() error
}

// NewLifetime has one reference. After the last, it calls release once its streams are done.
func NewLifetime(d *Device, release func() error) *Lifetime {
	l := new(Lifetime)
	l.Init(d, func() error { return l.WhenIdle(release) })
	return l
}

// Init gives l one reference. After the last, it calls end, while its streams may still be busy.
func (l *Lifetime) Init(d *Device, end func() error) { l.init(d, endFunc(end), nil) }

func (l *Lifetime) init(d *Device, owner ender, first *Stream) {
	l.dev, l.owner = d, owner
	// No other goroutine has l yet, and an atomic store costs as much as a lock.
	*(*int32)(unsafe.Pointer(&l.refs)) = 1
	*(**Stream)(unsafe.Pointer(&l.first)) = first
}

// Device is the device whose context has the object.
func (l *Lifetime) Device() *Device { return l.dev }

// loadOrNew returns what p points to, after making it if need be.
func loadOrNew[T any](p *atomic.Pointer[T]) *T {
	if p.Load() == nil {
		p.CompareAndSwap(nil, new(T))
	}
	return p.Load()
}

// Retain adds a reference. The caller has one already.
func (l *Lifetime) Retain() { l.refs.Add(1) }

// Release drops a reference. The last one recalls the importers, or ends the object if it has none.
func (l *Lifetime) Release() (err error) {
	if l.refs.Add(-1) != 0 {
		return nil
	}
	more := l.more.Load()
	if more == nil {
		return l.dev.soon(l.owner)
	}
	more.mu.Lock()
	importers := slices.Clone(more.importers)
	if more.unreferenced = len(importers) > 0; more.unreferenced {
		l.dev.recalled.Add(1)
	}
	more.mu.Unlock()
	if len(importers) == 0 {
		return l.dev.soon(l.owner)
	}
	for _, importer := range importers {
		err = errors.Join(err, importer.Recall())
	}
	return err
}

// ReleaseLater is Release for a caller that must not call the driver.
func (l *Lifetime) ReleaseLater() {
	for refs := l.refs.Load(); refs > 1; refs = l.refs.Load() {
		if l.refs.CompareAndSwap(refs, refs-1) {
			return
		}
	}
	l.dev.Later(l.Release)
}

// ReleaseAll drops a reference to each of list.
func ReleaseAll[T Counted](list []T) (err error) {
	for _, c := range list {
		err = errors.Join(err, c.Release())
	}
	return err
}

// AddImporter keeps the object until RemoveImporter. The caller has a reference.
func (l *Lifetime) AddImporter(importer Importer) {
	more := loadOrNew(&l.more)
	more.mu.Lock()
	defer more.mu.Unlock()
	more.importers = append(more.importers, importer)
}

// RemoveImporter undoes AddImporter, and ends the object if nothing else keeps it.
func (l *Lifetime) RemoveImporter(importer Importer) error {
	more := l.more.Load()
	more.mu.Lock()
	more.importers = slices.DeleteFunc(more.importers, func(other Importer) bool { return other == importer })
	last := more.unreferenced && len(more.importers) == 0
	more.mu.Unlock()
	if !last {
		return nil
	}
	defer l.dev.recalled.Add(-1)
	return l.owner.end()
}

// AddStream notes that s, which is not part of a capture, has work that uses the object. It reports
// whether that is news.
func (l *Lifetime) AddStream(s *Stream) (added bool) {
	if l.first.Load() == s {
		return false
	}
	if l.first.CompareAndSwap(nil, s) {
		return true
	}
	more := loadOrNew(&l.more)
	if streams := more.streams.Load(); streams != nil && slices.Contains(*streams, s) {
		return false
	}
	more.mu.Lock()
	defer more.mu.Unlock()
	streams := slices.DeleteFunc(slices.Clone(*OrZero(more.streams.Load())), func(other *Stream) bool {
		return other == s || other.gate.IsClosed() && other.isDrained()
	})
	streams = append(streams, s)
	more.streams.Store(&streams)
	return true
}

// Streams returns every stream that has used the object.
func (l *Lifetime) Streams() (streams []*Stream) {
	if first := l.first.Load(); first != nil {
		streams = append(streams, first)
	}
	if more := l.more.Load(); more != nil {
		streams = append(streams, *OrZero(more.streams.Load())...)
	}
	return streams
}

// SoleStream returns the stream that used the object, if there was exactly one.
func (l *Lifetime) SoleStream() *Stream {
	if more := l.more.Load(); more != nil && more.streams.Load() != nil {
		return nil
	}
	return l.first.Load()
}

// ForgetStreams notes that no stream uses the object any more.
func (l *Lifetime) ForgetStreams() {
	l.first.Store(nil)
	if more := l.more.Load(); more != nil {
		more.streams.Store(nil)
	}
}

// OrderAfterUsers makes s, which has been entered, wait for every other stream that used the object,
// and then counts s as its only user.
func (l *Lifetime) OrderAfterUsers(s *Stream) error {
	if l.SoleStream() == s {
		return nil
	}
	for _, other := range l.Streams() {
		if err := s.followUser(other); err != nil {
			return err
		}
	}
	l.ForgetStreams()
	l.first.Store(s)
	return nil
}

// WhenIdle runs release once no stream uses the object.
func (l *Lifetime) WhenIdle(release func() error) error { return l.dev.WhenIdle(l.Streams(), release) }
