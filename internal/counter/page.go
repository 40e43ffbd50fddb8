// Package counter orders the GPU work of two processes through counters in shared host
// memory. Unlike an IPC event, a counter needs no shared /dev/shm, and the survivor of
// a crash can raise it from the CPU.
//
// A page is a memfd, which both processes map. The GPU is never given that memory, because
// cuMemHostUnregister waits for every stream, and because a peer can punch it out. The GPU uses the page's
// shadow instead. If the shadow is virtual host memory that both processes have mapped, their GPUs meet
// there. Otherwise each process has its own, and the relay copies values between it and the memfd.
package counter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/sys"
)

const (
	// Size is the number of bytes of a page that hold counters.
	Size = 4096
	// sharedShadowWord is set to 1 by a peer that has mapped the shadow that the page's maker offered.
	sharedShadowWord = Size/8 - 1
	// Usable is how many counters a page's maker may use.
	Usable = sharedShadowWord
)

type words [Size / 8]atomic.Uint64

// Page is a mapped memfd that starts with counters.
type Page struct {
	data     []byte
	prepared atomic.Pointer[gpu.Device] // the last device that Prepare has served

	// mapping is held during driver calls, so nothing that a crash needs may take it.
	mapping sync.Mutex
	life    *gpu.Lifetime // nil until there is a shadow
	devices []*gpu.Device // those that can use the shadow
	closed  bool

	mu       sync.Mutex // never held during a driver call
	memfd    *words     // a copy of its last values once the page is unmapped
	shadow   *shadow    // written under both locks; nil again once it is given back
	offer    int        // the fd of the peer's shadow until that is mapped, or -1
	counters map[int]*Counter
	ended    error // set by ReleaseWaiters or Close
}

// FDs are what the maker of a page sends to its peer.
type FDs struct {
	Page   int
	Shadow int // -1 if there is none to offer
}

// New makes a page of size bytes for work on d. The caller owns the fds.
func New(ctx context.Context, d *gpu.Device, size int) (*Page, FDs, error) {
	var p *Page
	var fds FDs
	finished, err := gpu.Aside(ctx, func() (err error) {
		p, fds, err = newPage(d, size)
		return err
	}, func() {
		if sys.Close(fds.Page, fds.Shadow); p != nil {
			errs.Warn(p.Close())
		}
	})
	if !finished {
		return nil, FDs{-1, -1}, err
	}
	return p, fds, err
}

func newPage(d *gpu.Device, size int) (*Page, FDs, error) {
	fd, err := sys.Memfd("cugo-counters", int64(size), true)
	var p *Page
	if err == nil {
		p, err = Map(FDs{fd, -1}, size)
	}
	if err != nil {
		sys.Close(fd)
		return nil, FDs{-1, -1}, sys.Error("make a counter page", err)
	}
	s, offer, err := newSharedShadow(d)
	if err != nil {
		warnOfRelay(d, err)
	} else {
		p.adopt(d, s)
	}
	return p, FDs{fd, offer}, nil
}

// Map maps a peer's page, with no driver call. fds.Page stays the caller's, and so does fds.Shadow if it fails.
func Map(fds FDs, size int) (*Page, error) {
	if err := sys.CheckSealedMemfd(fds.Page, int64(size)); err != nil {
		return nil, fmt.Errorf("the counter page %w", err)
	}
	data, err := sys.MapShared(fds.Page, 0, size)
	if err != nil {
		return nil, err
	}
	return &Page{data: data, memfd: (*words)(unsafe.Pointer(&data[0])), offer: fds.Shadow, counters: map[int]*Counter{}}, nil
}

// Bytes is the whole memfd. It is valid until Close.
func (p *Page) Bytes() []byte { return p.data }

// Word is a word of the memfd that only CPUs use. It is valid until Close.
func (p *Page) Word(index int) *atomic.Uint64 { return &(*words)(unsafe.Pointer(&p.data[0]))[index] }

// Load reads such a word, also after Close.
func (p *Page) Load(index int) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.memfd[index].Load()
}

// Counter returns the one Counter at an index.
func (p *Page) Counter(index int) *Counter {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.counters[index]
	if c == nil {
		c = &Counter{page: p, index: index}
		if p.counters[index] = c; p.ended != nil {
			c.end(p.ended)
		}
	}
	return c
}

// Provisional reports whether the counters may be ahead of what Outcome says, because the peer's GPU writes
// to a shadow that Prepare has yet to map.
func (p *Page) Provisional() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.offer >= 0
}

// Prepare makes the page usable by d's streams.
func (p *Page) Prepare(ctx context.Context, d *gpu.Device) error {
	if p.prepared.Load() == d {
		return nil
	}
	_, err := gpu.Aside(ctx, func() error {
		p.mapping.Lock()
		defer p.mapping.Unlock()
		err := p.prepare(d)
		if err == nil {
			p.prepared.Store(d)
		}
		return err
	}, nil)
	return err
}

func (p *Page) prepare(d *gpu.Device) error {
	if p.closed {
		return errs.Closed("connection")
	}
	if slices.Contains(p.devices, d) {
		return nil
	}
	if err := d.Require(bindings.DeviceAttributeCanUse64BitStreamMemOps, "stream operations on 64-bit values"); err != nil {
		return err
	}
	if p.shadow == nil {
		s, err := p.openShadow(d)
		if err != nil {
			return err
		}
		p.adopt(d, s)
	}
	if err := p.shadow.grant(d); err != nil {
		return err
	}
	p.devices = append(p.devices, d)
	return nil
}

// openShadow maps the one that the peer offered, or else takes one of this process's own.
func (p *Page) openShadow(d *gpu.Device) (*shadow, error) {
	if p.offer >= 0 { // only the holder of p.mapping changes it
		s, err := importShadow(d, p.offer)
		if err == nil {
			p.Word(sharedShadowWord).Store(1)
			return s, nil
		}
		warnOfRelay(d, err)
	}
	return newPrivateShadow(d)
}

func (p *Page) adopt(d *gpu.Device, s *shadow) {
	p.life = gpu.NewLifetime(d, p.unmap)
	p.mu.Lock()
	defer p.mu.Unlock()
	sys.Close(p.offer)
	p.shadow, p.offer = s, -1
	for _, c := range p.counters { // no stream has waited yet, so no value is a forced one
		c.reached = max(c.reached, c.load())
	}
}

// address returns where s finds a counter, and notes that s uses the page.
func (p *Page) address(s *gpu.Stream, index int) (bindings.DevicePtr, error) {
	p.mapping.Lock()
	defer p.mapping.Unlock()
	if err := p.prepare(s.Device()); err != nil {
		return 0, err
	}
	p.life.AddStream(s)
	return p.shadow.ptr() + bindings.DevicePtr(8*index), nil
}

// needsRelay reports whether the peer's GPU uses other memory than this process's. The caller holds p.mu.
func (p *Page) needsRelay() bool {
	return p.shadow != nil && !p.shadow.imported && (p.shadow.private || p.memfd[sharedShadowWord].Load() == 0)
}

// ReleaseWaiters lets go of every stream that waits on the page, with no driver call. What had not
// been written by the first call has err as its outcome. It reports whether another call
// could be needed, because a peer that still runs may lower a counter again.
func (p *Page) ReleaseWaiters(err error) (again bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.end(err)
	for _, c := range p.counters {
		again = c.releaseWaiters() || again
	}
	return again
}

func (p *Page) end(err error) {
	if p.ended == nil {
		p.ended = err
		for _, c := range p.counters {
			c.end(err)
		}
	}
}

// Close unmaps the page once no stream uses it. No Signal or Await may be under way. It may call
// the driver.
func (p *Page) Close() error {
	p.mapping.Lock()
	life, closed := p.life, p.closed
	p.closed = true
	p.prepared.Store(nil)
	p.mapping.Unlock()
	switch {
	case closed:
		return nil
	case life != nil:
		return life.Release()
	}
	return p.unmap()
}

func (p *Page) unmap() (err error) {
	last := new(words)
	p.mu.Lock()
	p.end(errs.Closed("connection"))
	for _, c := range p.counters {
		c.relay()
	}
	for i := range last {
		last[i].Store(p.memfd[i].Load())
	}
	s := p.shadow
	sys.Close(p.offer)
	p.memfd, p.shadow, p.offer = last, nil, -1
	p.mu.Unlock()
	if s != nil {
		err = s.release()
	}
	return errors.Join(err, sys.Unmap(p.data))
}
