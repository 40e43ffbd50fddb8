package driver

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"runtime/debug"

	cu "github.com/cugo/cugo/bindings"
)

// A Run is one execution of a kernel. Its exported methods are for the kernel's Go function, which runs without the lock.
type Run struct {
	Geometry
	Device int

	use      use
	function *function
	args     []byte
	resident int // blocks

	// As they were when the kernel was queued:
	addresses []uint64  // the arguments that pointed at memory
	operands  []*region // what each pointed at
	pointers  uint64    // a bit for each eight bytes of args that are one of them
	pieces    table[*piece]
	lastID    uint64
}

// A trap ends a kernel.
type trap struct {
	status cu.Result
	reason string // empty if there is nothing to report
}

func (d *Driver) newRun(s *stream, f *function, g Geometry, args []byte) *Run {
	dev := s.ctx.device
	r := &Run{Geometry: g, Device: dev.ordinal, use: use{Driver: d, dev: dev, what: "kernel " + f.title}, function: f, args: args}
	r.resident, r.pieces, r.lastID = multiprocessors*f.resident(volume(g.Block), uint64(g.Shared)), d.pieces.keep(), d.lastID
	for i := range len(args) / 8 {
		addr := binary.LittleEndian.Uint64(args[8*i:])
		if operand := d.live(addr); operand != nil {
			r.addresses, r.operands, r.pointers = append(r.addresses, addr), append(r.operands, operand), r.pointers|1<<i
		}
	}
	return r
}

func (r *Run) execute(body func(*Run)) {
	var end trap
	r.use.unlocked(func() {
		defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
		defer func() {
			switch p := recover().(type) {
			case nil:
			case trap:
				end = p
			default:
				end = trap{cu.ErrIllegalAddress, fmt.Sprintf("panicked: %v", p)}
			}
		}()
		body(r)
	})
	r.use.end()
	if end.reason != "" {
		r.use.report(BadAccess, "%s %s", r.use.what, end.reason)
	}
	if end.status != cu.Success {
		r.use.crash(r.use.dev, end.status)
	}
}

// Trap ends the kernel as the trap instruction does.
func (r *Run) Trap() { panic(trap{status: cu.ErrLaunchFailed}) }

func abort(status cu.Result, format string, args ...any) {
	panic(trap{status, fmt.Sprintf(format, args...)})
}

// Arg returns the bytes of an argument, which must have the given size.
func (r *Run) Arg(i, size int) []byte {
	params := r.function.Params
	if i < 0 || i >= len(params) {
		abort(cu.ErrLaunchFailed, "read argument %d of %d", i, len(params))
	}
	if params[i].Size != size {
		abort(cu.ErrLaunchFailed, "read %d bytes of argument %d, which has %d", size, i, params[i].Size)
	}
	return r.args[params[i].Offset:][:size]
}

// Global returns the address of one of the module's variables.
func (r *Run) Global(name string) uint64 {
	v := r.function.module.variables[name]
	if v == nil {
		abort(cu.ErrLaunchFailed, "asked for variable %q, which its module lacks", name)
	}
	return v.start
}

func (r *Run) regionAt(addr uint64) *region {
	for _, operand := range r.operands {
		if operand.has(addr) {
			return operand
		}
	}
	found, ok := r.use.regions.at(addr)
	if ok && found.id <= r.lastID {
		return found
	}
	// Its free was queued after the kernel, and a pool may have promised the addresses again.
	var queued *region
	for old := range r.use.graveyard.pending {
		if old.has(addr) && old.id <= r.lastID && (queued == nil || old.id > queued.id) {
			queued = old
		}
	}
	return cmp.Or(queued, found, r.use.graveyard.find(addr))
}

// Memory returns size bytes at an aligned address, until the kernel returns.
func (r *Run) Memory(addr, size, align uint64, write bool) []byte {
	r.use.mu.Lock()
	defer r.use.mu.Unlock()
	first := r.regionAt(addr)
	if first == nil {
		abort(cu.ErrIllegalAddress, "used address %#x, where there is no memory", addr)
	}
	v, ok := r.use.extend(first, addr, size)
	if !ok {
		abort(cu.ErrIllegalAddress, "used %d bytes at %#x, past the end of %v", size, addr, first)
	}
	if addr%align != 0 {
		abort(cu.ErrMisalignedAddress, "used address %#x, which is not a multiple of %d", addr, align)
	}
	want, verb := readOnly, "read"
	if write {
		want, verb = readWrite, "write"
	}
	if !v.allows(r.use.dev, want) {
		abort(cu.ErrIllegalAddress, "may not %s %v from device %d", verb, first, r.Device)
	}
	b, ok := r.use.open(v)
	if !ok {
		panic(trap{status: cu.ErrIllegalAddress})
	}
	if v.pieces = r.pieces.within(v.span); write {
		r.use.wrote(v, v.span)
	}
	return b
}
