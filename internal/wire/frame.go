package wire

import (
	"bytes"
	"errors"
	"fmt"
)

// Type is a frame's type.
type Type uint16

// The types of frame.
const (
	TypeHello Type = iota + 1
	TypeFDs
	TypePage
	TypeDefine
	TypeMessage
	TypeDone
	TypeRecall
	TypeDropped
	TypeGoodbye
	TypeFault
)

// String is the type's name in the specification.
func (t Type) String() string {
	if t < TypeHello || t > TypeFault {
		return fmt.Sprint("type ", uint16(t))
	}
	return [...]string{"HELLO", "FDS", "PAGE", "DEFINE", "MESSAGE", "DONE", "RECALL", "DROPPED", "GOODBYE", "FAULT"}[t-1]
}

// HeaderSize is the number of bytes before a frame's body.
const HeaderSize = 8

const helloMagic = "cugo"

// Frame is a frame of any type but FDS, with its fds.
type Frame struct {
	Type Type
	Body []byte
	FDs  []int
}

// Payload is a decoded frame.
type Payload interface{ Frame() Frame }

// Hello opens a connection. PidFD is negative if there is none.
type Hello struct{ PidFD int }

// Page carries the sender's counters.
type Page struct{ FD int }

// Define names a pool or a region.
type Define struct {
	ID, Pool   uint64
	ReadOnly   bool
	Descriptor Descriptor
}

// Buffer is bytes of a region.
type Buffer struct {
	Region       uint64
	Offset, Size int
	Tensor       Tensor
}

// Ring is the part of a message that invites to a ring.
type Ring struct {
	Slots, SlotSize, Stride int
	FDs                     []int // the page, the reader's eventfd, the writer's
}

// Message is a lease on buffers and events, with descriptors and the user's bytes.
type Message struct {
	Lease       uint64
	Lane        int
	Value       uint64
	Buffers     []Buffer
	Events      []Descriptor
	Descriptors []Descriptor
	Ring        *Ring
	Meta        []byte
}

// Done ends a lease.
type Done struct {
	Lease   uint64
	Refused bool
}

// Recall ends a definition.
type Recall struct{ ID uint64 }

// Dropped answers the Recall of a region.
type Dropped struct{ ID uint64 }

// Goodbye says that no new lease will follow.
type Goodbye struct{}

// Fault says why its sender closes.
type Fault struct {
	Stopped, Refused bool
	Text             string
}

// Frame implements Payload.
func (h Hello) Frame() Frame {
	f := Frame{Type: TypeHello, Body: le.AppendUint32([]byte(helloMagic), Version)}
	if h.PidFD >= 0 {
		f.FDs = []int{h.PidFD}
	}
	return f
}

// Frame implements Payload.
func (p Page) Frame() Frame { return Frame{Type: TypePage, FDs: []int{p.FD}} }

// Frame implements Payload.
func (d *Define) Frame() Frame {
	body := appendFlag(le.AppendUint64(le.AppendUint64(make([]byte, 0, 160), d.ID), d.Pool), d.ReadOnly)
	return Frame{TypeDefine, d.Descriptor.append(body), d.Descriptor.FDs}
}

// Frame implements Payload.
func (m *Message) Frame() Frame {
	b := le.AppendUint64(make([]byte, 0, 64+len(m.Meta)), m.Lease)
	b = le.AppendUint64(le.AppendUint16(b, uint16(m.Lane)), m.Value)
	for _, n := range []int{len(m.Buffers), len(m.Events), len(m.Descriptors)} {
		b = le.AppendUint16(b, uint16(n))
	}
	b = appendFlag(b, m.Ring != nil)
	for i := range m.Buffers {
		buffer := &m.Buffers[i]
		b = buffer.Tensor.append(appendSizes(le.AppendUint64(b, buffer.Region), buffer.Offset, buffer.Size))
	}
	for i := range m.Events {
		b = m.Events[i].append(b)
	}
	for i := range m.Descriptors {
		b = m.Descriptors[i].append(b)
	}
	if m.Ring != nil {
		b = appendSizes(le.AppendUint32(b, uint32(m.Ring.Slots)), m.Ring.SlotSize, m.Ring.Stride)
	}
	return Frame{TypeMessage, append(b, m.Meta...), m.FDs()}
}

// FDs returns every fd of the message, in the order that they travel.
func (m *Message) FDs() (fds []int) {
	for i := range m.Descriptors {
		fds = append(fds, m.Descriptors[i].FDs...)
	}
	if m.Ring != nil {
		fds = append(fds, m.Ring.FDs...)
	}
	return fds
}

// Frame implements Payload.
func (d Done) Frame() Frame {
	return Frame{Type: TypeDone, Body: appendFlag(le.AppendUint64(make([]byte, 0, 9), d.Lease), d.Refused)}
}

// Frame implements Payload.
func (r Recall) Frame() Frame { return Frame{Type: TypeRecall, Body: le.AppendUint64(nil, r.ID)} }

// Frame implements Payload.
func (d Dropped) Frame() Frame { return Frame{Type: TypeDropped, Body: le.AppendUint64(nil, d.ID)} }

// Frame implements Payload.
func (Goodbye) Frame() Frame { return Frame{Type: TypeGoodbye} }

// Frame implements Payload.
func (f Fault) Frame() Frame {
	flags := appendFlag(nil, f.Stopped)
	if f.Refused {
		flags[0] |= 2
	}
	return Frame{Type: TypeFault, Body: append(flags, f.Text[:min(len(f.Text), MaxFaultText)]...)}
}

// Decode reads a frame. The payload shares f's fds, and none of its bytes.
func Decode(f Frame) (Payload, error) {
	r := &reader{data: f.Body, fds: f.FDs}
	var p Payload
	switch f.Type {
	case TypeHello:
		if string(r.take(len(helloMagic))) != helloMagic {
			return nil, errNotCugo
		}
		if version := r.u32(); r.err == nil && version != Version {
			return nil, fmt.Errorf("it speaks wire format version %d, and this cugo speaks version %d", version, Version)
		}
		p = Hello{append(r.takeFDs(min(len(r.fds), 1)), -1)[0]}
	case TypePage:
		p = Page{append(r.takeFDs(1), -1)[0]}
	case TypeDefine:
		p = &Define{r.u64(), r.u64(), r.flag("the flags field"), r.descriptor()}
	case TypeMessage:
		p = r.message()
	case TypeDone:
		p = Done{r.u64(), r.flag("the flags field")}
	case TypeRecall:
		p = Recall{r.u64()}
	case TypeDropped:
		p = Dropped{r.u64()}
	case TypeGoodbye:
		p = Goodbye{}
	case TypeFault:
		flags := r.atMost("the flags field", uint64(r.u8()), 3)
		p = Fault{flags&1 != 0, flags&2 != 0, string(r.rest("the length of the text", MaxFaultText))}
	default:
		return nil, fmt.Errorf("there is no frame of %v", f.Type)
	}
	if err := r.end(); err != nil {
		return nil, fmt.Errorf("bad %v frame: %w", f.Type, err)
	}
	return p, nil
}

var errNotCugo = errors.New("it does not speak cugo's protocol")

func (r *reader) rest(what string, limit uint64) []byte {
	if r.atMost(what, uint64(len(r.data)), limit) == 0 || r.err != nil {
		return nil
	}
	rest := bytes.Clone(r.data)
	r.data = nil
	return rest
}

func (r *reader) message() *Message {
	m := &Message{Lease: r.u64(), Lane: r.atMost("the lane", uint64(r.u16()), Lanes-1), Value: uint64(r.atMost("the value", r.u64(), MaxValue))}
	buffers, events, descriptors, ring := r.u16(), r.u16(), r.u16(), r.flag("the ring flag")
	for range r.count("buffers", uint64(buffers), MaxItems, 27) {
		b := Buffer{Region: r.u64(), Offset: r.size("an offset"), Size: r.size("a size")}
		b.Tensor = r.tensor(b.Size)
		m.Buffers = append(m.Buffers, b)
	}
	for range r.count("events", uint64(events), MaxItems, leastDescriptor) {
		event := r.descriptor()
		if event.Kind != KindEvent {
			r.fail("an event has a descriptor of kind %v", event.Kind)
		}
		m.Events = append(m.Events, event)
	}
	for range r.count("descriptors", uint64(descriptors), MaxItems, leastDescriptor) {
		m.Descriptors = append(m.Descriptors, r.descriptor())
	}
	if ring {
		m.Ring = &Ring{r.atMost("the number of slots", uint64(r.u32()), MaxSlots), r.size("a slot's size"), r.size("the stride"), r.takeFDs(3)}
		if g := m.Ring; len(m.Buffers) != 1 || events+descriptors != 0 || g.Slots == 0 || g.SlotSize == 0 || g.Stride < g.SlotSize || g.Stride > m.Buffers[0].Size/g.Slots {
			r.fail("the ring's slots do not lie in one buffer")
		}
	}
	m.Meta = r.rest("the number of user bytes", MaxMeta)
	return m
}
