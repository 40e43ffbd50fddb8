package exec

import (
	"fmt"

	"github.com/cugo/cugo/internal/compiler/mangled"
	"github.com/cugo/cugo/sim/internal/alu"
	"github.com/cugo/cugo/sim/internal/ptx"
)

// Program is a kernel and the functions that it calls. It does not change, so it can run many times at once.
// The names in it are the source's, for findings.
type Program struct {
	name      string
	kernel    *function
	functions []*function
	byAddress map[uint64]*function
	shared    []sharedVariable
	accesses  []*access
}

type sharedVariable struct {
	name        string
	start, size int
	preset      bool // the system has written it
}

type function struct {
	name    string
	index   int
	refusal error // why it cannot run

	code      []instruction
	registers int
	constants map[uint64]reg
	specials  []special

	params, results []slot
	localBytes      int // of each thread's .local and .param variables
}

// An instruction has either run, which computes register d from a, b and c, or step.
type instruction struct {
	run        func(d, a, b, c *alu.Reg)
	d, a, b, c reg
	guard      reg
	negate     uint32 // all ones for a guard with "!"
	predicate  bool   // d is one

	step       step
	targets    []int // of a branch
	ends       bool  // it never goes on to the next instruction, unless its guard is false
	collective *collective
	text       *ptx.Instruction

	reads, writes []reg
	pure          bool // it does nothing but compute the one from the other
}

// A step runs an instruction for the lanes of a path that are in mask. The path's pc is already past it. It returns
// true if the warp has to choose a path anew.
type step func(w *warp, p *path, mask uint32) bool

// linker holds what the functions of one program have in common while they are compiled.
type linker struct {
	*Program
	code      *ptx.Code
	variables func(name string) (addr uint64, ok bool)
	compiled  map[string]*function
	addresses map[*ptx.Symbol]int // of shared variables
	taken     []*ptx.Symbol       // functions whose address is used
	indirect  bool                // some call goes through a pointer
}

// Compile prepares a kernel. variables gives the addresses of the module's global and constant variables. The error
// names the first instruction that cannot run, and its line.
func Compile(code *ptx.Code, kernel ptx.Kernel, variables func(name string) (uint64, bool)) (*Program, error) {
	l := &linker{
		Program: &Program{name: mangled.Name(kernel.Name), byAddress: map[uint64]*function{}},
		code:    code, variables: variables, compiled: map[string]*function{}, addresses: map[*ptx.Symbol]int{},
	}
	if l.kernel = l.compile(kernel.Name, &kernel); l.kernel.refusal != nil || !l.indirect {
		return l.Program, l.kernel.refusal
	}
	// Another kernel may have stored the address of any function. Those that this one is known to reach must run.
	known := append(l.taken, code.Pointed...)
	for _, s := range code.Routines() {
		l.byAddress[FunctionAddress(s)] = l.function(s.Name)
	}
	for _, s := range known {
		if f := l.byAddress[FunctionAddress(s)]; f != nil && f.refusal != nil {
			return nil, f.refusal
		}
	}
	return l.Program, nil
}

// FunctionAddress is the value of a pointer to a device function.
func FunctionAddress(s *ptx.Symbol) uint64 { return codeWindow + 16*uint64(s.Index) }

func (l *linker) function(name string) *function {
	if f := l.compiled[name]; f != nil {
		return f
	}
	return l.compile(name, nil)
}

// A refusal ends the compilation of a function.
type refusal struct{ error }

// compiler compiles one function.
type compiler struct {
	*linker
	*function
	registers map[*ptx.Symbol]reg
	named     map[string]reg      // special registers
	offsets   map[*ptx.Symbol]int // of variables in the frame
	arguments map[*ptx.Symbol]int // of a kernel's parameters
	origins   map[*ptx.Symbol]origins

	// Of the instruction that is being compiled:
	text          *ptx.Instruction
	reads, writes []reg
}

func (l *linker) compile(name string, kernel *ptx.Kernel) (f *function) {
	f = &function{name: mangled.Name(name), index: len(l.functions), registers: int(firstRegister), constants: map[uint64]reg{}}
	l.functions, l.compiled[name] = append(l.functions, f), f
	source, err := l.code.Function(name)
	if f.refusal = err; err != nil {
		return f
	}
	c := &compiler{
		linker: l, function: f, text: &ptx.Instruction{Opcode: name},
		registers: map[*ptx.Symbol]reg{}, named: map[string]reg{}, offsets: map[*ptx.Symbol]int{}, arguments: map[*ptx.Symbol]int{},
	}
	defer func() {
		switch r := recover().(type) {
		case nil:
		case refusal:
			f.refusal = r.error
		default:
			panic(r)
		}
	}()
	c.declare(source, kernel)
	c.translate(source.Body)
	return f
}

func (c *compiler) refuse(format string, args ...any) {
	panic(refusal{fmt.Errorf("%v: %s", c.text.Position, mangled.Text(fmt.Sprintf(format, args...)))})
}

func (c *compiler) unsupported() { c.refuse("%s is not implemented", c.text.Opcode) }

func (c *compiler) declare(source *ptx.Function, kernel *ptx.Kernel) {
	if kernel == nil {
		c.params, c.results = c.formals(source.Params), c.formals(source.Results)
	} else if len(source.Params) == len(kernel.Params) {
		for i, s := range source.Params {
			c.arguments[s] = kernel.Params[i].Offset
		}
		c.origins = traceOrigins(source.Body, c.arguments)
	}
	for _, s := range source.Variables {
		if s.Space != ptx.Shared {
			c.place(s)
		}
	}
	c.localBytes = roundUp(c.localBytes, 16)
}

// place gives a variable its room in the frame.
func (c *compiler) place(s *ptx.Symbol) {
	if s.Size > maxLocalBytes || s.Align > frameGap || c.localBytes+s.Size > maxLocalBytes {
		c.refuse("'%s' does not fit a thread's %d KiB of local memory", s.Name, maxLocalBytes>>10)
	}
	c.offsets[s] = roundUp(c.localBytes, max(s.Align, 1))
	c.localBytes = c.offsets[s] + s.Size
}

func (c *compiler) translate(body []ptx.Instruction) {
	starts := make([]int, len(body)+1)
	for i := range body {
		starts[i], c.text = len(c.function.code), &body[i]
		c.reads, c.writes = nil, nil
		c.decode()
	}
	starts[len(body)] = len(c.function.code)
	c.text = &ptx.Instruction{Position: c.text.Position, Opcode: "ret"}
	c.reads, c.writes = nil, nil
	c.decode()
	for _, in := range c.function.code {
		for i, label := range in.targets {
			in.targets[i] = starts[label]
		}
	}
}

// emit adds an instruction, under the guard of the one that is being compiled.
func (c *compiler) emit(in instruction) {
	in.reads, in.writes, in.pure = c.reads, c.writes, in.pure || in.run != nil
	if in.text = c.text; c.text.Guard != nil {
		guard := *c.text.Guard
		if guard.Negated {
			in.negate, guard.Negated = allLanes, false
		}
		in.guard = c.source(guard, alu.Pred)
	}
	c.function.code = append(c.function.code, in)
}

// sharedAddress gives a shared variable its address within a block. Variables lie apart, so that an access that leaves
// one does not land in the next.
func (c *compiler) sharedAddress(s *ptx.Symbol) int {
	if s.External {
		return dynamicShared
	}
	if _, placed := c.addresses[s]; !placed {
		start := sharedGap
		if n := len(c.shared); n > 0 {
			start += c.shared[n-1].start + c.shared[n-1].size
		}
		if start = roundUp(start, max(s.Align, 1024)); start > dynamicShared || s.Size > dynamicShared-sharedGap-start {
			c.refuse("there is no room for the shared variable '%s'", s.Name)
		}
		c.addresses[s], c.shared = start, append(c.shared, sharedVariable{mangled.Name(s.Name), start, s.Size, s == groupScratch})
	}
	return c.addresses[s]
}
