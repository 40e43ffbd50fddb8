package driver

import (
	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/sys"
	"github.com/cugo/cugo/sim/internal/entry"
)

// serve runs one driver call.
func (d *Driver) serve(t *entry.Thread, f func(call)) cu.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.initialized {
		return cu.ErrNotInitialized
	}
	if len(d.hostFuncTIDs) > 0 && d.hostFuncTIDs[sys.ThreadID()] {
		d.Report(CallInHostFunc, "a host function called the driver")
		return cu.ErrNotPermitted
	}
	return attempt(func() { f(call{d, t}) })
}

// The functions below turn a method with that many parameters into a handler.

func with0(d *Driver, f func(call)) func(*entry.Thread) cu.Result {
	return func(t *entry.Thread) cu.Result {
		return d.serve(t, func(c call) { f(c) })
	}
}

func with1[A any](d *Driver, f func(call, A)) func(*entry.Thread, A) cu.Result {
	return func(t *entry.Thread, p1 A) cu.Result {
		return d.serve(t, func(c call) { f(c, p1) })
	}
}

func with2[A, B any](d *Driver, f func(call, A, B)) func(*entry.Thread, A, B) cu.Result {
	return func(t *entry.Thread, p1 A, p2 B) cu.Result {
		return d.serve(t, func(c call) { f(c, p1, p2) })
	}
}

func with3[A, B, C any](d *Driver, f func(call, A, B, C)) func(*entry.Thread, A, B, C) cu.Result {
	return func(t *entry.Thread, p1 A, p2 B, p3 C) cu.Result {
		return d.serve(t, func(c call) { f(c, p1, p2, p3) })
	}
}

func with4[A, B, C, D any](d *Driver, f func(call, A, B, C, D)) func(*entry.Thread, A, B, C, D) cu.Result {
	return func(t *entry.Thread, p1 A, p2 B, p3 C, p4 D) cu.Result {
		return d.serve(t, func(c call) { f(c, p1, p2, p3, p4) })
	}
}

func with5[A, B, C, D, E any](d *Driver, f func(call, A, B, C, D, E)) func(*entry.Thread, A, B, C, D, E) cu.Result {
	return func(t *entry.Thread, p1 A, p2 B, p3 C, p4 D, p5 E) cu.Result {
		return d.serve(t, func(c call) { f(c, p1, p2, p3, p4, p5) })
	}
}

func with6[A, B, C, D, E, F any](d *Driver, f func(call, A, B, C, D, E, F)) func(*entry.Thread, A, B, C, D, E, F) cu.Result {
	return func(t *entry.Thread, p1 A, p2 B, p3 C, p4 D, p5 E, p6 F) cu.Result {
		return d.serve(t, func(c call) { f(c, p1, p2, p3, p4, p5, p6) })
	}
}

func with7[A, B, C, D, E, F, G any](d *Driver, f func(call, A, B, C, D, E, F, G)) func(*entry.Thread, A, B, C, D, E, F, G) cu.Result {
	return func(t *entry.Thread, p1 A, p2 B, p3 C, p4 D, p5 E, p6 F, p7 G) cu.Result {
		return d.serve(t, func(c call) { f(c, p1, p2, p3, p4, p5, p6, p7) })
	}
}

func with8[A, B, C, D, E, F, G, H any](d *Driver, f func(call, A, B, C, D, E, F, G, H)) func(*entry.Thread, A, B, C, D, E, F, G, H) cu.Result {
	return func(t *entry.Thread, p1 A, p2 B, p3 C, p4 D, p5 E, p6 F, p7 G, p8 H) cu.Result {
		return d.serve(t, func(c call) { f(c, p1, p2, p3, p4, p5, p6, p7, p8) })
	}
}

func with10[A, B, C, D, E, F, G, H, I, J any](d *Driver, f func(call, A, B, C, D, E, F, G, H, I, J)) func(*entry.Thread, A, B, C, D, E, F, G, H, I, J) cu.Result {
	return func(t *entry.Thread, p1 A, p2 B, p3 C, p4 D, p5 E, p6 F, p7 G, p8 H, p9 I, p10 J) cu.Result {
		return d.serve(t, func(c call) { f(c, p1, p2, p3, p4, p5, p6, p7, p8, p9, p10) })
	}
}

func with11[A, B, C, D, E, F, G, H, I, J, K any](d *Driver, f func(call, A, B, C, D, E, F, G, H, I, J, K)) func(*entry.Thread, A, B, C, D, E, F, G, H, I, J, K) cu.Result {
	return func(t *entry.Thread, p1 A, p2 B, p3 C, p4 D, p5 E, p6 F, p7 G, p8 H, p9 I, p10 J, p11 K) cu.Result {
		return d.serve(t, func(c call) { f(c, p1, p2, p3, p4, p5, p6, p7, p8, p9, p10, p11) })
	}
}
