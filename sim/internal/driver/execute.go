package driver

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	cu "github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/sim/internal/exec"
)

// compileKernel compiles a kernel at its first launch, or refuses the launch.
func (d *Driver) compileKernel(f *function) {
	if m := f.module; m.code == nil {
		f.refusal = errors.New("its image has no PTX")
	} else if f.program == nil && f.refusal == nil {
		f.program, f.refusal = exec.Compile(m.code, f.Kernel, m.address)
	}
	if f.refusal != nil {
		d.announce(UnknownKernel, fmt.Sprintf("kernel %q cannot run on the simulator: %v; sim.RegisterKernel can give it a Go function", f.title, f.refusal))
		refuse(cu.ErrNotSupported)
	}
}

// announce reports a violation, and prints it for programs that do not ask.
func (d *Driver) announce(kind Violation, text string) {
	fmt.Fprintln(os.Stderr, "sim:", text)
	d.Report(kind, text)
}

// outcomes says what each kind of finding is reported as, and with what status it ends the device's work.
var outcomes = map[exec.Kind]struct {
	violation Violation
	status    cu.Result
}{
	exec.OutOfBounds:       {BadAccess, cu.ErrIllegalAddress},
	exec.Misaligned:        {BadAccess, cu.ErrMisalignedAddress},
	exec.UseAfterFree:      {UseAfterFree, cu.ErrIllegalAddress},
	exec.Deadlock:          {Deadlock, cu.ErrLaunchTimeout},
	exec.Unsupported:       {UnknownKernel, cu.ErrIllegalInstruction},
	exec.Trapped:           {status: cu.ErrLaunchFailed},
	exec.AssertFailed:      {status: cu.ErrAssert},
	exec.UninitializedRead: {violation: UninitializedRead},
	exec.DataRace:          {violation: DataRace},
	exec.DivergentBarrier:  {violation: DivergentBarrier},
}

// executePTX is the body of a kernel that has no Go function.
func (r *Run) executePTX() {
	end := r.function.program.Run(exec.Launch{
		Grid: r.Grid, Block: r.Block, Cluster: r.Cluster, ExplicitCluster: r.explicitCluster, Cooperative: r.cooperative,
		Shared: r.Shared, Resident: r.resident, Multiprocessors: multiprocessors,
		Args: r.args, Pointers: r.pointers, Checks: r.use.Checks, Device: kernelDevice{r}, Stdout: stdout{},
	})
	if end == nil || end.Kind == exec.Aborted {
		return
	}
	if outcomes[end.Kind].violation != 0 {
		kernelDevice{r}.Report(*end)
	} else if end.Kind == exec.AssertFailed {
		fmt.Fprintln(os.Stderr, "sim:", end.Text)
	}
	panic(trap{status: outcomes[end.Kind].status})
}

// kernelDevice implements exec.Device.
type kernelDevice struct{ *Run }

func (r kernelDevice) Report(f exec.Finding) { r.use.announce(outcomes[f.Kind].violation, f.Text) }

func (r kernelDevice) Faulted() bool {
	r.use.mu.Lock()
	defer r.use.mu.Unlock()
	return r.use.dev.fault != cu.Success
}

func finding(kind exec.Kind, format string, args ...any) (exec.Buffer, *exec.Finding) {
	return exec.Buffer{}, &exec.Finding{Kind: kind, Text: fmt.Sprintf(format, args...)}
}

func (s span) addresses() exec.Range { return exec.Range{Start: s.start, End: s.end()} }

func (r kernelDevice) Find(addr uint64) (exec.Buffer, *exec.Finding) {
	r.use.mu.Lock()
	defer r.use.mu.Unlock()
	found := r.regionAt(addr)
	switch {
	case found == nil, r.outdated(found):
		return finding(exec.OutOfBounds, "where there is no memory%s", r.nearest(addr))
	case found.dead || found.store == nil || found.store.refs == 0:
		return finding(exec.UseAfterFree, "in %v, after it was freed", found)
	case slices.ContainsFunc(found.earlier, func(m mark) bool { return !m.reached() }):
		return finding(exec.UseAfterFree, "in %v, before its stream had allocated it", found)
	case found.access(r.use.dev) < readOnly:
		return finding(exec.OutOfBounds, "in %v, which device %d has no access to", found, r.Device)
	}
	b := exec.Buffer{
		Name: found.String(), Whole: found.addresses(), Written: r.use.writtenOf(found), Exposed: found.exposed(),
		ReadOnly: found.constant || found.access(r.use.dev) < readWrite, Constant: found.constant,
	}
	// A buffer that has grown in place is in reservations that touch.
	for next, ok := r.use.reservations.at(addr); ok; next, ok = r.use.reservations.at(next.end()) {
		b.Whole.End = next.end()
	}
	for next, ok := r.use.reservations.at(addr); ok; next, ok = r.use.reservations.at(next.start - 1) {
		b.Whole.Start = next.start
	}
	p, extent := r.pieceAt(found, addr)
	switch b.Offset = extent.start - found.start; {
	case p == nil:
	case p.state == pieceFreed:
		return finding(exec.UseAfterFree, "in a buffer of an arena or a cache, after it was freed")
	case p.state == pieceSpare:
		return finding(exec.OutOfBounds, "where there is no buffer%s", r.nearest(addr))
	default:
		b.Name, b.Whole, b.Offset = p.String(), p.addresses(), 0
		if b.Written != nil {
			b.Written = p.written
		}
	}
	r.use.releases = append(r.use.releases, found.store.retain().release)
	b.Start, b.Data = extent.start, found.store.data[found.offset+extent.start-found.start:][:extent.size:extent.size]
	return b, nil
}

// pieceAt returns the piece at an address and its span, or else the span around it that has none.
func (r *Run) pieceAt(in *region, addr uint64) (*piece, span) {
	i, start, end := r.pieces.from(addr), in.start, in.end()
	if i > 0 && r.pieces[i-1].region == in {
		start = r.pieces[i-1].end()
	}
	if i < len(r.pieces) && r.pieces[i].region == in {
		end = r.pieces[i].start
	}
	if addr < end {
		return nil, span{start, end - start}
	}
	p := r.pieces[i]
	// A kernel that runs for long may be told, through memory, of a buffer that is younger than it.
	if later, ok := r.use.pieces.at(addr); ok && p.state != pieceBuffer && later.region == in && later.state == pieceBuffer &&
		!r.pointsInto(later.span, r.pointers) {
		p = later
	}
	return p, p.span
}

// outdated reports whether a freed region says nothing of an access: its addresses are in use again, and no argument was
// a pointer to it.
func (r *Run) outdated(old *region) bool {
	return old.dead && old.kind != graphed && r.use.regions.overlaps(old.span) &&
		!slices.Contains(r.operands, old) && !r.pointsInto(old.span, ^r.pointers)
}

// pointsInto reports whether one of some arguments does, which are given as in r.pointers.
func (r *Run) pointsInto(s span, among uint64) bool {
	for i := range min(len(r.args)/8, 64) {
		if among>>i&1 != 0 && s.has(binary.LittleEndian.Uint64(r.args[8*i:])) {
			return true
		}
	}
	return false
}

// nearest says which of the kernel's operands an address has missed, as the end of a sentence.
func (r *Run) nearest(addr uint64) string {
	type buffer struct {
		span
		fmt.Stringer
	}
	var buffers []buffer
	for i, operand := range r.operands {
		if p, _ := r.pieceAt(operand, r.addresses[i]); p == nil {
			buffers = append(buffers, buffer{operand.span, operand})
		} else if p.state == pieceBuffer {
			buffers = append(buffers, buffer{p.span, p})
		}
	}
	if len(buffers) == 0 || addr < 1<<20 {
		return ""
	}
	distance := func(b buffer) uint64 { return min(addr-b.end(), b.start-addr) }
	b := slices.MinFunc(buffers, func(a, b buffer) int { return cmp.Compare(distance(a), distance(b)) })
	return ", " + exec.Beside(addr, b.addresses(), b.String())
}

// stdout reads os.Stdout only when a kernel prints, since "go test" replaces it after an example while kernels may still run.
type stdout struct{}

func (stdout) Write(text []byte) (int, error) { return os.Stdout.Write(text) }
