// Package ptx reads PTX text. [Parse] gives a module's kernels and variables, and checks the outline of its code.
// [Code.Function] gives the instructions of one function.
package ptx

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// A Module is what a PTX text declares.
type Module struct {
	Version   int  // of the instruction set: 87 for 8.7
	Target    int  // 90 for sm_90
	Specific  bool // the target has a suffix, and so runs on no later architecture
	Kernels   []Kernel
	Variables []Variable
	Code      *Code // nil for a cubin
}

// A Kernel is an entry point.
type Kernel struct {
	Name       string
	Params     []Param
	Shared     int    // bytes of static shared memory
	MaxThreads int    // or 0
	Block      [3]int // the required block, or zeros
	Cluster    [3]int // the required cluster, or zeros
	Empty      bool   // it does nothing but return
}

// A Param is a kernel parameter's place among the packed arguments.
type Param struct{ Offset, Size int }

// ParamBytes returns the size of the packed arguments.
func (k *Kernel) ParamBytes() int {
	if len(k.Params) == 0 {
		return 0
	}
	last := k.Params[len(k.Params)-1]
	return last.Offset + last.Size
}

// Volume is the product of three extents. It saturates, since an image may give any.
func Volume(extents [3]int) int {
	n := uint64(1)
	for _, extent := range extents {
		n = min(n*min(uint64(extent), math.MaxInt32), math.MaxInt32)
	}
	return int(n)
}

type parser struct {
	cursor
	Module
	shared map[string]int // the module's shared variables
	names  map[string]bool
	work   int // instructions read, other than returns
}

// Parse reads a module. Its errors are of type [*Error].
func Parse(src string) (*Module, error) {
	tokens, err := scan(src)
	if err != nil {
		return nil, err
	}
	p := &parser{cursor: cursor{tokens: tokens}, shared: map[string]int{}, names: map[string]bool{}}
	p.Code = &Code{definitions: map[string]*definition{}, symbols: map[string]*Symbol{}, files: map[int]string{}}
	p.header()
	for p.more() {
		p.declaration()
	}
	if p.err != nil {
		return nil, p.err
	}
	p.Code.finish(p.Variables)
	return &p.Module, nil
}

func (p *parser) header() {
	if !p.accept(".version") {
		p.fail("missing .version directive at the start of the module")
	}
	major, minor, _ := strings.Cut(p.next(), ".")
	p.Version = p.integer(major)*10 + p.integer(minor)
	if !p.accept(".target") {
		p.fail("missing .target directive")
	}
	for more := true; more; more = p.accept(",") {
		if arch, ok := strings.CutPrefix(p.next(), "sm_"); ok {
			number := strings.TrimRight(arch, "af")
			p.Target, p.Specific = p.integer(number), number != arch
		}
	}
	if p.Target == 0 {
		p.fail("the .target directive names no architecture")
	}
}

func (c *cursor) integer(text string) int {
	n, err := strconv.ParseUint(strings.TrimSuffix(text, "U"), 0, 40)
	if err != nil {
		c.fail("syntax error near '%s': expected a number", text)
	}
	return int(n)
}

func (c *cursor) name() string {
	name := c.next()
	if name == "" || !isWord(name[0]) || name[0] == '.' || name[0] >= '0' && name[0] <= '9' {
		c.fail("syntax error near '%s': expected a name", name)
	}
	return name
}

func (p *parser) define(name string) {
	if p.names[name] {
		p.fail("duplicate definition of '%s'", name)
	}
	p.names[name] = true
}

func (p *parser) declaration() {
	extern := p.accept(".extern")
	_ = p.accept(".visible") || p.accept(".weak") || p.accept(".common")
	switch word := p.next(); word {
	case ".address_size":
		p.expect("64")
	case ".file":
		if number := p.integer(p.next()); strings.HasPrefix(p.peek(), `"`) {
			p.Code.files[number] = strings.Trim(p.next(), `"`)
		}
		p.skipLine()
	case ".loc":
		p.skipLine()
	case ".pragma":
		p.skipTo("", ";")
	case ".alias":
		alias := p.name()
		p.expect(",")
		p.Code.aliases = append(p.Code.aliases, [2]string{alias, p.name()})
		p.expect(";")
	case ".section":
		p.skipTo("", "{")
		p.skipTo("{", "}")
	case ".entry":
		p.entry()
	case ".func":
		p.function()
	case ".global", ".const", ".shared":
		for _, v := range p.variables() {
			if p.Code.declare(v, Space(word), extern); word == ".shared" {
				p.shared[v.Name] = v.Size
			} else if v.Constant = word == ".const"; !extern {
				p.define(v.Name)
				p.Variables = append(p.Variables, v)
			}
		}
	default:
		p.fail("syntax error near '%s'", word)
	}
}

// function reads a device function, or a declaration of one.
func (p *parser) function() {
	if p.accept(".attribute") {
		p.expect("(")
		p.skipTo("(", ")")
	}
	start := p.tokens
	if p.accept("(") {
		p.skipTo("(", ")")
	}
	name := p.name()
	for p.err == nil && p.peek() != ";" && p.peek() != "{" {
		p.next()
	}
	defined := p.next() == "{"
	if defined {
		p.body()
	}
	p.Code.add(name, start[:len(start)-len(p.tokens)], defined, false)
}

func (p *parser) entry() {
	start := p.tokens
	k := Kernel{Name: p.name()}
	if p.accept("(") && !p.accept(")") {
		for more := true; more; more = p.accept(",") {
			p.expect(".param")
			v := p.declarator(p.attributes())
			k.Params = append(k.Params, Param{(k.ParamBytes() + v.Align - 1) / v.Align * v.Align, v.Size})
		}
		p.expect(")")
	}
	for strings.HasPrefix(p.peek(), ".") {
		switch word := p.next(); word {
		case ".maxntid":
			k.MaxThreads = Volume(p.dimensions())
		case ".reqntid":
			k.Block = p.dimensions()
		case ".reqnctapercluster":
			k.Cluster = p.dimensions()
		case ".minnctapersm", ".maxnctapersm", ".maxnreg", ".maxclusterrank":
			p.integer(p.next())
		case ".pragma":
			p.skipTo("", ";")
		case ".explicitcluster", ".noreturn", ".blocksareclusters":
		default:
			p.fail("syntax error near '%s'", word)
		}
	}
	if p.accept(";") {
		return
	}
	p.expect("{")
	before := p.work
	k.Shared = p.body()
	k.Empty = p.work == before
	p.define(k.Name)
	p.Code.add(k.Name, start[:len(start)-len(p.tokens)], true, true)
	p.Kernels = append(p.Kernels, k)
}

func (p *parser) dimensions() [3]int {
	d := [3]int{1, 1, 1}
	for i := 0; i == 0 || i < 3 && p.accept(","); i++ {
		d[i] = p.integer(p.next())
	}
	return d
}

// body reads a function from after its brace, and returns its static shared memory.
func (p *parser) body() (shared int) {
	used := map[string]bool{}
	for p.err == nil {
		switch word := p.next(); {
		case word == "}":
			for name := range used {
				shared += p.shared[name]
			}
			return shared
		case word == "{":
			p.nest(func() { shared += p.body() })
		case word == ";":
		case word == "@":
			p.accept("!")
			p.next()
		case word == ".loc" || word == ".file":
			p.skipLine()
		case word == ".shared":
			for _, v := range p.variables() {
				shared += v.Size
			}
		case !strings.HasPrefix(word, ".") && !isOpcode(word) && p.accept(":"):
		case strings.HasPrefix(word, ".") || isOpcode(word):
			if word[0] != '.' && word != "ret" {
				p.work++
			}
			p.operands(used)
		default:
			p.fail("not a name of any known instruction: '%s'", word)
		}
	}
	return 0
}

func (p *parser) operands(used map[string]bool) {
	for depth := 0; p.err == nil && !p.accept(";"); {
		switch word := p.next(); word {
		case "{":
			depth++
		case "}":
			if depth--; depth < 0 {
				p.fail("syntax error near '}': expected ';'")
			}
		default:
			if p.shared[word] > 0 {
				used[word] = true
			}
		}
	}
}

func isOpcode(word string) bool {
	name, _, _ := strings.Cut(word, ".")
	return slices.Contains(opcodes, name)
}

var opcodes = strings.Fields(`abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind
	bmsk bra brev brkpt brx call clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvta discard div
	dp2a dp4a elect ex2 exit fence fma fns getctarank griddepcontrol isspacep istypep ld ldmatrix ldu lg2 lop3 mad
	mad24 madc mapa match max mbarrier membar min mma mov movmatrix mul mul24 multimem nanosleep neg not or pmevent
	popc prefetch prefetchu prmt rcp red redux rem ret rsqrt sad selp set setmaxnreg setp shf shfl shl shr sin slct
	sqrt st stackrestore stacksave stmatrix sub subc suld suq sured sust szext tanh tcgen05 tensormap testp tex tld4
	trap txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote
	vset vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma wmma xor`)
