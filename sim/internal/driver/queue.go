package driver

import (
	"sync"
	"time"

	cu "github.com/cugo/cugo/bindings"
)

// An op is one step of a stream. It runs with the lock held, and may give it up.
type op struct {
	run  func()
	kind opKind
}

type opKind uint8

const (
	work    opKind = iota // takes a place in the hardware's queue
	waiting               // may block, and takes no place
	instant               // never blocks, so an idle stream does it within the call
	release               // as instant, and happens even after a fault
)

// queueDepth is the amount of work at which a call blocks until its stream moves.
const queueDepth = 1020

type stream struct {
	handle   cu.Stream // zero for a default stream
	id       uint64
	ctx      *context
	green    cu.GreenCtx
	room     *streamRoom // nil for a default stream
	flags    uint32
	priority int32

	ops          []op // the first is running
	queued, done uint64
	depth        int
	blockedCalls int // those that wait for room
	progress     sync.Cond
	links        []link

	capture *capture
	leaves  []*node // what the next captured node depends on
}

func (d *Driver) newStream(ctx *context) *stream {
	s := &stream{ctx: ctx, id: d.newID()}
	s.progress.L = &d.mu
	return s
}

func (s *stream) blocking() bool { return s.flags&uint32(cu.StreamNonBlocking) == 0 }

func (s *stream) faulted() bool { return s.ctx.device.fault != cu.Success }

// stuck reports whether a call is waiting for room in the stream. On hardware it holds the stream's lock.
func (s *stream) stuck() bool { return s.blockedCalls > 0 && s.depth >= queueDepth && !s.faulted() }

// awaitCalls is the start of a call that needs that lock.
func (s *stream) awaitCalls() {
	for s != nil && s.stuck() {
		s.progress.Wait()
	}
}

// awaitCalls is the start of a call that needs the context to itself, and so waits for every such call.
func (ctx *context) awaitCalls() {
	for s := range ctx.busy {
		s.awaitCalls()
	}
}

// hardwareQueues is how many streams that wait for a value it takes to stop all others from starting.
const hardwareQueues = 8

// A mark is a place in a stream. The zero mark has been reached.
type mark struct {
	stream *stream
	ops    uint64
}

func (s *stream) tail() mark { return mark{s, s.queued} }

func (m mark) reached() bool { return m.stream == nil || m.stream.done >= m.ops }

// wait returns once the mark is reached, or its device has faulted.
func (m mark) wait() {
	for !m.reached() && !m.stream.faulted() {
		m.stream.progress.Wait()
	}
}

// follow orders a stream's later work after a mark.
func (d *Driver) follow(s *stream, m mark) {
	if m.stream != s && !m.reached() {
		d.push(s, op{m.wait, waiting})
	}
}

// joinImplicitly applies the legacy stream's ordering with the blocking streams.
func (d *Driver) joinImplicitly(s *stream) {
	if legacy := s.ctx.legacy; s == legacy {
		for other := range s.ctx.busy {
			if other.blocking() {
				d.follow(s, other.tail())
			}
		}
	} else if s.blocking() {
		d.follow(s, legacy.tail())
	}
}

// shareQueue gives an idle stream one of the hardware queues in turn, when all are well filled. There its work may come
// behind another stream's wait for a value.
func (d *Driver) shareQueue(s *stream) {
	ctx := s.ctx
	if len(ctx.busy) < 2*hardwareQueues {
		return
	}
	if ctx.lastQueue = (ctx.lastQueue + 1) % hardwareQueues; ctx.lastQueue < len(ctx.valueWaits) {
		waiting := ctx.valueWaits[ctx.lastQueue]
		d.follow(s, mark{waiting, waiting.done + 1})
	}
}

func (d *Driver) submit(s *stream, o op) mark {
	d.joinImplicitly(s)
	if o.kind == work && len(s.ops) == 0 {
		d.shareQueue(s)
	}
	d.push(s, o)
	return s.tail()
}

func (d *Driver) push(s *stream, o op) {
	s.queued++
	if len(s.ops) == 0 {
		if o.kind >= instant {
			s.perform(o)
			s.done++
			return
		}
		s.ctx.busy[s] = true
		go d.work(s)
	}
	s.depth += int(flag(o.kind == work))
	s.ops = append(s.ops, o)
}

func (s *stream) perform(o op) {
	if o.kind == release || !s.faulted() {
		o.run()
	}
}

// work runs a stream until it is idle.
func (d *Driver) work(s *stream) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(s.ctx.valueWaits) >= hardwareQueues && s.ops[0].kind == work {
		d.until(s.ctx.device, func() bool { return len(s.ctx.valueWaits) < hardwareQueues })
	}
	for len(s.ops) > 0 {
		o := s.ops[0]
		s.perform(o)
		s.ops[0] = op{}
		s.ops = s.ops[1:]
		s.depth -= int(flag(o.kind == work))
		s.done++
		s.progress.Broadcast()
	}
	delete(s.ctx.busy, s)
}

// A watcher waits for memory that the host or another process changes.
type watcher struct {
	ready func() bool
	done  bool
	woken sync.Cond
}

// until waits for a condition, or for a fault of the device.
func (d *Driver) until(dev *device, condition func() bool) {
	w := &watcher{ready: func() bool { return dev.fault != cu.Success || condition() }}
	if w.ready() {
		return
	}
	w.woken.L = &d.mu
	d.watchers = append(d.watchers, w)
	if !d.polling {
		d.polling = true
		go d.poll()
	}
	for !w.done {
		w.woken.Wait()
	}
}

const shortestPoll, longestPoll = 30 * time.Microsecond, 4 * time.Millisecond

// poll serves all watchers from one thread. Streams ring the machine's bell
// when they write; only a write by the host has to be found by looking.
func (d *Driver) poll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for pause := shortestPoll; ; pause = min(pause+pause/4, longestPoll) {
		bell := d.machine.Bell()
		rest := d.watchers[:0]
		for _, w := range d.watchers {
			if w.done = w.ready(); w.done {
				w.woken.Signal()
				pause = shortestPoll
			} else {
				rest = append(rest, w)
			}
		}
		clear(d.watchers[len(rest):])
		if d.watchers = rest; len(rest) == 0 {
			d.polling = false
			return
		}
		d.unlocked(func() { d.machine.Sleep(bell, pause) })
	}
}
