package gpu

import (
	"unsafe"

	"github.com/cugo/cugo/bindings"
)

// The most parameters, and bytes of them, that a Shortcut takes.
const (
	shortcutParams = 16
	shortcutBytes  = 256
)

// LargeParam is the size above which an argument may be given by its address, since Go would copy the value
// to the heap to make an interface of it.
const LargeParam = 1024

// argSpace is where a stream's Shortcut launches put their arguments. It belongs to the call that entered
// the stream's gate alone.
type argSpace struct {
	values    [shortcutBytes / 8]uint64
	addresses [shortcutParams]uintptr
}

// A Shortcut launches a kernel with arguments of types that have been checked once. The driver's launch
// pushes its caller out of the processor's nearest caches, so a launch costs by the code that it touches.
// A Shortcut therefore handles only the commonest case, in one function, and reports no mistake itself.
type Shortcut struct {
	dev      *Device
	driver   bindings.Driver // for streams that cugo made
	module   *Module
	function bindings.Function
	entries  int
	count    int
	params   [shortcutParams]shortcutParam
}

type shortcutParam struct {
	typ       unsafe.Pointer // the argument's Go type
	word      uint16         // its place in argSpace.values
	size      uint16         // 0 for a buffer
	misplaced uint16         // the bits that a buffer's address must not have
	unusual   Traits         // those that a buffer must not have
}

// NewShortcut returns a Shortcut with no parameters.
func NewShortcut(m *Module, function bindings.Function, entries int) *Shortcut {
	dev := m.life.dev
	c := &Shortcut{dev: dev, driver: dev.inContext, module: m, function: function, entries: entries}
	if dev.version >= 13000 { // known to take a launch's context from its stream
		c.driver = dev.noContext
	}
	return c
}

// AddValue adds a parameter that takes arguments of arg's type, and reports whether there is room for it.
func (c *Shortcut) AddValue(arg *any, size int) bool {
	return size > 0 && size <= shortcutBytes && c.add(shortcutParam{typ: typeOf(arg), size: uint16(size)})
}

// AddBuffer is AddValue for a buffer. align is a power of two.
func (c *Shortcut) AddBuffer(arg *any, align int, written bool) bool {
	p := shortcutParam{typ: typeOf(arg), misplaced: uint16(align - 1), unusual: Sited | captured}
	if written {
		p.unusual |= ReadOnly
	}
	return align <= 1<<16 && c.add(p)
}

func (c *Shortcut) add(p shortcutParam) bool {
	if c.count == shortcutParams {
		return false
	}
	if c.count > 0 {
		p.word = c.params[c.count-1].end()
	}
	c.params[c.count] = p
	c.count++
	return p.end() <= shortcutBytes/8
}

func (p shortcutParam) end() uint16 { return p.word + max(1, (p.size+7)/8) }

// typeOf returns an interface's first word, which is the same for values of the same type. Going through
// an integer hides the argument from escape analysis.
func typeOf(arg *any) unsafe.Pointer { return Pointer((*[2]uintptr)(unsafe.Pointer(arg))[0]) }

// DataOf returns an interface's second word: the pointer that it holds, or the address
// of any other value. Package reflect would move every argument to the heap.
func DataOf(arg *any) unsafe.Pointer { return (*[2]unsafe.Pointer)(unsafe.Pointer(arg))[1] }

// BufferOf returns the buffer, or nil, that arg is known to hold. Going through an integer hides the
// pointer from escape analysis. Any buffer but a zero one is on the heap.
func BufferOf(arg *any) *Buffer {
	if b := (*Buffer)(DataOf(arg)); b == nil || b.alloc == nil {
		return nil
	}
	return (*Buffer)(Pointer(uintptr(DataOf(arg))))
}

// Launch queues the kernel and reports true, with the driver's status. It reports false, and has queued
// nothing, if anything is out of the ordinary. shape is the grid, the block and the bytes of shared memory.
func (c *Shortcut) Launch(s *Stream, shape *[7]uint32, args []any) (handled bool, err error) {
	dev := c.dev
	if s == nil || s.dev != dev || s.capture != nil || len(args) != c.count || dev.lost.Load() != nil || !s.gate.enterAlone() {
		return false, nil
	}
	space, packed, usual := &s.args, 0, true
	for ; usual && packed < len(args); packed++ {
		p, arg := &c.params[packed], &args[packed]
		if typeOf(arg) != p.typ {
			break
		}
		value := unsafe.Pointer(&space.values[p.word])
		space.addresses[packed] = uintptr(value)
		if p.size == 4 {
			*(*[4]byte)(value) = *(*[4]byte)(DataOf(arg))
		} else if p.size == 8 {
			*(*[8]byte)(value) = *(*[8]byte)(DataOf(arg))
		} else if p.size != 0 {
			copy(unsafe.Slice((*byte)(value), p.size), unsafe.Slice((*byte)(DataOf(arg)), p.size))
		} else if b := BufferOf(arg); b != nil && b.gate.Enter() {
			*(*bindings.DevicePtr)(value) = b.Ptr()
			usual = b.alloc.traits&p.unusual == 0 && b.alloc.dev == dev && b.alloc.first.Load() == s && uint16(b.Ptr())&p.misplaced == 0
		} else {
			break
		}
	}
	if usual && packed == len(args) && c.module.gate.Enter() {
		if handled, _ = s.TryReserve(c.entries); handled { // the ordinary way meets a failure again
			driver := &c.driver
			if s.foreign { // a default stream is that of the current context
				driver = &dev.inContext
			}
			err = driver.LaunchKernel(c.function, shape[0], shape[1], shape[2], shape[3], shape[4], shape[5], shape[6],
				s.handle, uintptr(unsafe.Pointer(&space.addresses)), 0)
		}
		if c.module.gate.Leave() {
			dev.Later(c.module.life.Release)
		}
	}
	for i := range packed {
		if c.params[i].size != 0 {
			continue
		}
		if b := (*Buffer)(Pointer(uintptr(DataOf(&args[i])))); b.gate.Leave() {
			dev.Later(b.alloc.Release)
		}
	}
	if s.gate.leaveAlone() {
		dev.Later(s.dispose)
	}
	return handled, err
}
