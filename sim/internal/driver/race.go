package driver

import "runtime"

// Driver 580 does not protect some calls from others. Here such a call gives other threads a turn before
// it returns, and reports what they did in it.

// sweeps counts the synchronizes of streams and contexts that have ended. Each then goes through all
// pools, and drops the idle blocks of imported ones.
type sweeps struct{ ofStreams, ofContexts uint64 }

// overlapping returns the synchronizes that end while other threads have a turn.
func (d *Driver) overlapping() sweeps {
	before := d.sweeps
	d.unlocked(runtime.Gosched)
	return sweeps{d.sweeps.ofStreams - before.ofStreams, d.sweeps.ofContexts - before.ofContexts}
}

// exposeImport ends the call that has imported a new pool.
func (d *Driver) exposeImport() {
	if d.overlapping() != (sweeps{}) {
		d.report(RacedSynchronize, "a pool was imported while another thread synchronized a stream or a context")
	}
}

// exposeFree ends the call that has freed r, on s unless that is nil. A free on a stream counts as
// complete only for a synchronize that covers the stream, and a context's leaves out green contexts.
func (d *Driver) exposeFree(r *region, s *stream) {
	if r.kind != poolImport || r.block.regions > 0 || s != nil && s.green != 0 {
		return
	}
	if seen := d.overlapping(); seen.ofContexts > 0 || s == nil && seen.ofStreams > 0 {
		d.report(RacedSynchronize, "imported pointer %#x was freed while another thread synchronized", r.start)
	}
}

// exposeGraphDestroy ends the destroy of a graph, in which the driver reaches into its executables.
func (d *Driver) exposeGraphDestroy(g *graph) {
	before := g.execCalls
	if d.unlocked(runtime.Gosched); g.execCalls != before {
		d.report(UseAfterFree, "graph %#x was destroyed while another thread launched or destroyed its executable", uintptr(g.handle))
	}
}
