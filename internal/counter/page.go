// Package counter orders the GPU work of two processes through counters in shared host
// memory. Unlike an IPC event, a counter needs no shared /dev/shm, and the survivor of
// a crash can advance it from the CPU.
package counter

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
	"github.com/cugo/cugo/internal/gpu"
	"github.com/cugo/cugo/internal/sys"
)

// Size is the number of bytes of a page that hold counters.
const Size = 4096

// Page is a mapped memfd that starts with counters.
type Page struct {
	data []byte

	// registering is held during driver calls, so nothing that a crash needs may take it.
	registering sync.Mutex
	life        *gpu.Lifetime // nil until registered
	addresses   map[*gpu.Device]bindings.DevicePtr

	mu       sync.Mutex // never held during a driver call
	counters map[int]*Counter
	ended    error // set by ReleaseWaiters or Close
}

// New makes a page of size bytes, and returns its fd too.
func New(size int) (*Page, int, error) {
	fd, err := sys.Memfd("cugo-counters", int64(size), true)
	var p *Page
	if err == nil {
		p, err = Map(fd, size)
	}
	if err != nil {
		sys.Close(fd)
		return nil, -1, sys.Error("make a counter page", err)
	}
	return p, fd, nil
}

// Map maps a peer's page. fd stays the caller's.
func Map(fd, size int) (*Page, error) {
	if err := sys.CheckSealedMemfd(fd, int64(size)); err != nil {
		return nil, fmt.Errorf("the counter page %w", err)
	}
	data, err := sys.MapShared(fd, 0, size)
	if err != nil {
		return nil, err
	}
	return &Page{data: data, counters: map[int]*Counter{}, addresses: map[*gpu.Device]bindings.DevicePtr{}}, nil
}

// Bytes is the whole page. It is valid until Close.
func (p *Page) Bytes() []byte { return p.data }

// Word is the counter at an index. It is valid until Close.
func (p *Page) Word(index int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&p.data[8*index]))
}

// Counter returns the one Counter over the counter at an index.
func (p *Page) Counter(index int) *Counter {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.counters[index]
	if c == nil {
		c = &Counter{page: p, index: index}
		if p.counters[index] = c; p.ended != nil {
			c.ended = p.ended
		} else {
			c.word = p.Word(index)
		}
	}
	return c
}

// address returns where s finds a counter, and notes that s uses the page.
func (p *Page) address(s *gpu.Stream, index int) (bindings.DevicePtr, error) {
	p.registering.Lock()
	defer p.registering.Unlock()
	if p.addresses == nil {
		return 0, errs.Closed("connection")
	}
	d, host := s.Device(), uintptr(unsafe.Pointer(unsafe.SliceData(p.data)))
	base, ok := p.addresses[d]
	if !ok {
		err := d.Require(bindings.DeviceAttributeCanUse64BitStreamMemOps, "stream operations on 64-bit values")
		if err != nil {
			return 0, err
		}
		if p.life == nil {
			if err := d.Driver().MemHostRegister(host, Size, bindings.MemHostRegisterPortable|bindings.MemHostRegisterDeviceMap); err != nil {
				return 0, d.Wrap("register a counter page", err)
			}
			p.life = gpu.NewLifetime(d, func() error { return p.unregister(d, host) })
		}
		if base, err = d.Driver().MemHostGetDevicePointer(host, 0); err != nil {
			return 0, d.Wrap("find a counter page", err)
		}
		p.addresses[d] = base
	}
	p.life.AddStream(s)
	return base + bindings.DevicePtr(8*index), nil
}

func (p *Page) unregister(d *gpu.Device, host uintptr) error {
	p.detach()
	return d.WhenDeviceIdle(func() error {
		err := d.Cleanup("unregister a counter page", func() error { return d.Driver().MemHostUnregister(host) })
		return errors.Join(err, sys.Unmap(p.data))
	})
}

// each calls fn for every counter, and makes those made later end with err.
func (p *Page) each(err error, fn func(*Counter)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended == nil {
		p.ended = err
	}
	for _, c := range p.counters {
		fn(c)
	}
}

// ReleaseWaiters lets go of every stream that waits on the page, with no driver call. What had not
// been written by the first call has err as its outcome. It reports whether another call
// could be needed, because a peer that still runs may lower a counter again.
func (p *Page) ReleaseWaiters(err error) (again bool) {
	p.each(err, func(c *Counter) { again = c.releaseWaiters(err) || again })
	return again
}

func (p *Page) detach() {
	err := errs.Closed("connection")
	p.each(err, func(c *Counter) { c.detach(err) })
}

// Close unmaps the page once no stream uses it. No Signal or Await may be under way. It may call
// the driver.
func (p *Page) Close() error {
	p.registering.Lock()
	life, closed := p.life, p.addresses == nil
	p.addresses = nil
	p.registering.Unlock()
	switch {
	case closed:
		return nil
	case life != nil:
		return life.Release()
	}
	p.detach()
	return sys.Unmap(p.data)
}
