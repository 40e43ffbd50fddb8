package driver

import (
	"slices"
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
)

type capture struct {
	id             uint64
	mode           cu.StreamCaptureMode
	thread         uint64
	origin         *stream
	streams        []*stream
	graph          *graph
	invalid, ended bool
	reported       []cu.GraphNode // what cuStreamGetCaptureInfo last pointed at
}

// forbid invalidates the captures that a call conflicts with, and then refuses it.
func (d *Driver) forbid(status cu.Result, conflicts func(*capture) bool) {
	found := false
	for k := range d.captures {
		if conflicts(k) {
			k.invalid, found = true, true
		}
	}
	need(!found, status)
}

// unsafeInCapture refuses a call that only the relaxed mode allows beside a capture.
func (c call) unsafeInCapture() {
	mode := c.thread.CaptureMode
	if len(c.captures) == 0 || mode == cu.StreamCaptureModeRelaxed {
		return
	}
	c.forbid(cu.ErrStreamCaptureUnsupported, func(k *capture) bool {
		if k.thread == c.thread.ID {
			return k.mode != cu.StreamCaptureModeRelaxed
		}
		return k.mode == cu.StreamCaptureModeGlobal && mode == cu.StreamCaptureModeGlobal
	})
}

// shuts reports whether s is a legacy stream that would depend on the capture.
func (k *capture) shuts(s *stream) bool {
	return s == s.ctx.legacy && slices.ContainsFunc(k.streams, func(t *stream) bool { return t.ctx == s.ctx && t.blocking() })
}

func (d *Driver) checkImplicit(s *stream) {
	if s == s.ctx.legacy {
		d.forbid(cu.ErrStreamCaptureImplicit, func(k *capture) bool { return k.shuts(s) })
	}
}

// enqueue queues an op, or captures it. prepare checks the operands and binds
// them to the memory that they name at the time; a graph calls it at each launch.
func (d *Driver) enqueue(s *stream, kind cu.GraphNodeType, label string, prepare func(*stream) op) {
	if o := prepare(s); s.capture == nil {
		d.submit(s, o)
	} else {
		d.addNode(s, &node{kind: kind, label: label, prepare: prepare})
	}
}

func (d *Driver) addNode(s *stream, n *node) {
	g := s.capture.graph
	n.index, n.after, n.handle = len(g.nodes), s.leaves, cu.GraphNode(d.add(n))
	g.nodes, s.leaves = append(g.nodes, n), []*node{n}
}

// join makes a stream wait for an event that was recorded in a capture.
func (d *Driver) join(s *stream, r *record) {
	k := r.capture
	valid(!k.ended)
	need(!k.invalid, cu.ErrStreamCaptureInvalidated)
	switch {
	case s == s.ctx.legacy:
		k.invalid = true
		refuse(cu.ErrStreamCaptureImplicit)
	case s.capture == nil:
		s.capture, k.streams = k, append(k.streams, s)
	case s.capture != k:
		k.invalid, s.capture.invalid = true, true
		refuse(cu.ErrStreamCaptureMerge)
	}
	for _, n := range r.leaves {
		if !slices.Contains(s.leaves, n) {
			s.leaves = append(slices.Clip(s.leaves), n)
		}
	}
}

func validMode(mode cu.StreamCaptureMode) {
	valid(mode >= cu.StreamCaptureModeGlobal && mode <= cu.StreamCaptureModeRelaxed)
}

func (c call) exchangeCaptureMode(mode *cu.StreamCaptureMode) {
	validMode(*given(mode))
	*mode, c.thread.CaptureMode = c.thread.CaptureMode, *mode
}

func (c call) streamBeginCapture(h cu.Stream, mode cu.StreamCaptureMode) {
	s := c.stream(h)
	validMode(mode)
	need(s != s.ctx.legacy, cu.ErrStreamCaptureUnsupported)
	need(s.capture == nil, cu.ErrIllegalState)
	g := &graph{capturing: true}
	g.handle = cu.Graph(c.add(g))
	s.capture = &capture{id: c.newID(), mode: mode, thread: c.thread.ID, origin: s, streams: []*stream{s}, graph: g}
	c.captures[s.capture] = true
}

func (d *Driver) endCapture(k *capture) {
	for _, s := range k.streams {
		s.capture, s.leaves = nil, nil
	}
	k.ended, k.graph.capturing = true, false
	delete(d.captures, k)
}

// joined reports whether the origin's last nodes come after all the others.
func (k *capture) joined() bool {
	seen := make([]bool, len(k.graph.nodes))
	for _, n := range k.origin.leaves {
		seen[n.index] = true
	}
	for i, n := range slices.Backward(k.graph.nodes) {
		if !seen[i] {
			return false
		}
		for _, earlier := range n.after {
			seen[earlier.index] = true
		}
	}
	return true
}

func (c call) streamEndCapture(h cu.Stream, out *cu.Graph) {
	s := c.stream(h)
	k := s.capture
	optional(out, 0)
	need(k != nil, cu.ErrIllegalState)
	if k.origin != s {
		k.invalid = true
		refuse(cu.ErrStreamCaptureUnmatched)
	}
	status := attempt(func() {
		need(k.mode == cu.StreamCaptureModeRelaxed || k.thread == c.thread.ID, cu.ErrStreamCaptureWrongThread)
		need(!k.invalid, cu.ErrStreamCaptureInvalidated)
		need(k.joined(), cu.ErrStreamCaptureUnjoined)
	})
	c.endCapture(k)
	if status != cu.Success || out == nil {
		c.destroyGraph(k.graph)
	}
	need(status == cu.Success, status)
	optional(out, k.graph.handle)
}

func (c call) streamIsCapturing(h cu.Stream, out *cu.StreamCaptureStatus) {
	s := c.stream(h)
	for k := range c.captures {
		need(!k.shuts(s), cu.ErrStreamCaptureImplicit)
	}
	switch *given(out) = cu.StreamCaptureStatusActive; {
	case s.capture == nil:
		*out = cu.StreamCaptureStatusNone
	case s.capture.invalid:
		*out = cu.StreamCaptureStatusInvalidated
	}
}

func (c call) streamGetCaptureInfoV2(h cu.Stream, status *cu.StreamCaptureStatus, id *uint64, g *cu.Graph, leaves *uintptr, count *uint64) {
	c.streamGetCaptureInfo(h, status, id, g, leaves, nil, count)
}

func (c call) streamGetCaptureInfo(h cu.Stream, status *cu.StreamCaptureStatus, id *uint64, g *cu.Graph, leaves, edges *uintptr, count *uint64) {
	if c.streamIsCapturing(h, status); *status != cu.StreamCaptureStatusActive {
		return
	}
	s := c.stream(h)
	k := s.capture
	// An edge's data is as large as a node's handle, and all zero.
	k.reported = append(handlesOf(s.leaves), make([]cu.GraphNode, len(s.leaves)+1)...)
	optional(id, k.id)
	optional(g, k.graph.handle)
	optional(leaves, uintptr(unsafe.Pointer(&k.reported[0])))
	optional(edges, uintptr(unsafe.Pointer(&k.reported[len(s.leaves)])))
	optional(count, uint64(len(s.leaves)))
}
