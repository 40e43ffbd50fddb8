package driver

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim/internal/entry"
)

type graph struct {
	handle    cu.Graph
	nodes     []*node // in capture order, which respects every dependency
	capturing bool
	execs     int
	execCalls int // launches and destroys of the executables that were instantiated from it
}

type node struct {
	handle  cu.GraphNode
	index   int
	kind    cu.GraphNodeType
	label   string
	after   []*node
	prepare func(*stream) op
	memory  *region // what it allocates or frees
}

type graphExec struct {
	graph    *graph
	origin   *graph
	autoFree bool
	last     mark // launches of one executable graph do not overlap
}

func handlesOf(nodes []*node) (handles []cu.GraphNode) {
	for _, n := range nodes {
		handles = append(handles, n.handle)
	}
	return handles
}

func (d *Driver) graph(h cu.Graph) *graph { return lookup[*graph](d, h, cu.ErrInvalidValue) }

func (d *Driver) finishedGraph(h cu.Graph) *graph {
	g := d.graph(h)
	need(!g.capturing, cu.ErrIllegalState)
	return g
}

func (d *Driver) exec(h cu.GraphExec) *graphExec { return lookup[*graphExec](d, h, cu.ErrInvalidValue) }

func (g *graph) ownsMemory() bool {
	return slices.ContainsFunc(g.nodes, func(n *node) bool { return n.memory != nil })
}

func (c call) graphCreate(out *cu.Graph, flags uint32) {
	given(out)
	valid(flags == 0)
	g := &graph{}
	g.handle = cu.Graph(c.add(g))
	*out = g.handle
}

func (c call) graphDestroy(h cu.Graph) {
	g := c.finishedGraph(h)
	c.destroyGraph(g)
	c.exposeGraphDestroy(g)
}

func (d *Driver) destroyGraph(g *graph) {
	delete(d.objects, uintptr(g.handle))
	for _, n := range g.nodes {
		delete(d.objects, uintptr(n.handle))
	}
	d.countNodes(g, -1)
}

func (c call) graphGetNodes(h cu.Graph, out *cu.GraphNode, count *uint64) {
	handles := handlesOf(c.graph(h).nodes)
	if room := *given(count); out != nil {
		clear(unsafe.Slice(out, room))
		handles = handles[:copy(unsafe.Slice(out, room), handles)]
	}
	*count = uint64(len(handles))
}

func (c call) graphNodeGetType(h cu.GraphNode, out *cu.GraphNodeType) {
	*given(out) = lookup[*node](c.Driver, h, cu.ErrInvalidValue).kind
}

var nodeNames = map[cu.GraphNodeType]string{
	cu.GraphNodeTypeKernel: "KERNEL", cu.GraphNodeTypeMemcpy: "MEMCPY", cu.GraphNodeTypeMemset: "MEMSET",
	cu.GraphNodeTypeHost: "HOST", cu.GraphNodeTypeMemAlloc: "MEM_ALLOC", cu.GraphNodeTypeMemFree: "MEM_FREE",
	cu.GraphNodeTypeBatchMemOp: "BATCH_MEM_OP",
}

func (c call) graphDebugDotPrint(h cu.Graph, path *byte, _ uint32) {
	var dot strings.Builder
	dot.WriteString("digraph dot {\n")
	for _, n := range c.graph(h).nodes {
		fmt.Fprintf(&dot, "node_%d[label=%q];\n", n.index, strings.TrimSpace(nodeNames[n.kind]+"\n"+n.label))
		for _, earlier := range n.after {
			fmt.Fprintf(&dot, "node_%d -> node_%d;\n", earlier.index, n.index)
		}
	}
	dot.WriteString("}\n")
	need(os.WriteFile(entry.GoString(given(path)), []byte(dot.String()), 0o666) == nil, cu.ErrOperatingSystem)
}

func (c call) graphInstantiate(out *cu.GraphExec, h cu.Graph, bits uint64) {
	c.current()
	g, flags := c.finishedGraph(h), cu.GraphInstantiateFlags(bits)
	need(flags&cu.GraphInstantiateFlagDeviceLaunch == 0, cu.ErrNotSupported)
	given(out)
	valid(bits&^uint64(cu.GraphInstantiateFlagAutoFreeOnLaunch|cu.GraphInstantiateFlagUseNodePriority) == 0)
	need(g.execs == 0 || !g.ownsMemory(), cu.ErrNotSupported)
	x := &graphExec{origin: g, autoFree: flags&cu.GraphInstantiateFlagAutoFreeOnLaunch != 0}
	c.retarget(x, g)
	*out = cu.GraphExec(c.add(x))
}

// retarget makes x run the nodes of g, or of no graph.
func (d *Driver) retarget(x *graphExec, g *graph) {
	if g != nil {
		g.execs++
		d.countNodes(g, 1)
	}
	if x.graph != nil {
		x.graph.execs--
		d.countNodes(x.graph, -1)
	}
	x.graph = g
}

func (c call) graphExecDestroy(h cu.GraphExec) {
	if s := c.exec(h).last.stream; s != nil {
		s.ctx.awaitStalls()
	}
	x := c.exec(h)
	x.origin.execCalls++
	c.retarget(x, nil)
	delete(c.objects, uintptr(h))
}

func (c call) graphExecUpdate(h cu.GraphExec, with cu.Graph, info *cu.GraphExecUpdateResultInfo) {
	*given(info) = cu.GraphExecUpdateResultInfo{Result: cu.GraphExecUpdateError}
	x, g := c.exec(h), c.finishedGraph(with)
	info.Result = cu.GraphExecUpdateErrorTopologyChanged
	need(len(g.nodes) == len(x.graph.nodes), cu.ErrGraphExecUpdateFailure)
	for i, n := range g.nodes {
		info.ErrorNode = n.handle
		same := slices.EqualFunc(n.after, x.graph.nodes[i].after, func(a, b *node) bool { return a.index == b.index })
		need(same, cu.ErrGraphExecUpdateFailure)
	}
	info.Result = cu.GraphExecUpdateErrorNodeTypeChanged
	for i, n := range g.nodes {
		info.ErrorNode = n.handle
		need(n.kind == x.graph.nodes[i].kind, cu.ErrGraphExecUpdateFailure)
	}
	*info = cu.GraphExecUpdateResultInfo{}
	c.retarget(x, g)
}

func (c call) graphUpload(h cu.GraphExec, on cu.Stream) {
	s := c.target(on, waiting)
	need(s.capture == nil, cu.ErrStreamCaptureUnsupported)
	c.back(c.exec(h).graph)
}

func (c call) graphLaunch(h cu.GraphExec, on cu.Stream) {
	s, x := c.target(on, work), c.exec(h)
	if s.capture != nil {
		s.capture.invalid = true
		refuse(cu.ErrStreamCaptureUnsupported)
	}
	x.origin.execCalls++
	x.checkMemory()
	c.back(x.graph)
	ops := make([]op, len(x.graph.nodes))
	for i, n := range x.graph.nodes {
		// The driver does not look at a node's operands again, so the device finds what is wrong with them.
		if attempt(func() { ops[i] = n.prepare(s) }) != cu.Success {
			ops[i].run = func() { c.crash(s.ctx.device, cu.ErrIllegalAddress) }
		}
	}
	c.follow(s, x.last)
	x.last = c.submit(s, op{run: func() {
		for _, o := range ops {
			s.perform(o)
		}
	}})
	for _, n := range x.graph.nodes {
		if n.memory != nil {
			n.memory.graph.last = x.last
		}
	}
}
