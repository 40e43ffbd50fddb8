package ptx

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"
)

// A Variable lives in a module's global or constant memory.
type Variable struct {
	Name        string
	Size, Align int
	Managed     bool
	Init        []byte // the first bytes; the others are zero
	Pointers    []Pointer
}

// A Pointer is a part of an initializer that holds the address of another variable.
type Pointer struct {
	At     int
	Name   string
	Offset int
}

const maxVariable = min(1<<40, math.MaxInt)

type attributes struct {
	scalar, lanes, align int
	float, managed       bool
}

func (p *parser) attributes() attributes {
	a := attributes{lanes: 1}
	pointer := false
	for strings.HasPrefix(p.peek(), ".") {
		switch word := p.next(); word {
		case ".align":
			// After .ptr it is the alignment of what is pointed at.
			if n := p.integer(p.next()); n == 0 || n&(n-1) != 0 {
				p.fail("alignment %d is not a power of two", n)
			} else if !pointer {
				a.align = n
			}
		case ".ptr":
			pointer = true
		case ".global", ".const", ".shared", ".local":
		case ".attribute":
			p.expect("(")
			a.managed = p.peek() == ".managed"
			p.skipTo("(", ")")
		case ".v2", ".v4", ".v8":
			a.lanes = int(word[2] - '0')
		case ".b8", ".u8", ".s8":
			a.scalar = 1
		case ".b16", ".u16", ".s16", ".f16", ".bf16":
			a.scalar = 2
		case ".b32", ".u32", ".s32", ".f32", ".f16x2", ".bf16x2":
			a.scalar, a.float = 4, word == ".f32"
		case ".b64", ".u64", ".s64", ".f64", ".texref", ".surfref", ".samplerref":
			a.scalar, a.float = 8, word == ".f64"
		case ".b128":
			a.scalar = 16
		default:
			p.fail("syntax error near '%s'", word)
		}
	}
	if a.scalar == 0 {
		p.fail("a declaration has no type")
		a.scalar = 1
	}
	return a
}

func (p *parser) variables() (vs []Variable) {
	a := p.attributes()
	for more := true; more; more = p.accept(",") {
		vs = append(vs, p.declarator(a))
	}
	p.expect(";")
	return vs
}

func (p *parser) declarator(a attributes) Variable {
	v := Variable{Name: p.name(), Size: a.scalar * a.lanes, Managed: a.managed}
	v.Align = max(a.align, v.Size)
	for p.accept("[") {
		n := 0
		if !p.accept("]") {
			n = p.integer(p.next())
			p.expect("]")
		}
		if n > 0 && v.Size > maxVariable/n {
			p.fail("'%s' is too large", v.Name)
		}
		v.Size *= n
	}
	if p.accept("=") {
		p.initializer(&v, a)
		if v.Size == 0 {
			v.Size = len(v.Init)
		} else if len(v.Init) > v.Size {
			p.fail("too many initial values for '%s'", v.Name)
		}
	}
	return v
}

func (p *parser) initializer(v *Variable, a attributes) {
	if p.accept("{") {
		for more := true; more; more = p.accept(",") {
			p.initializer(v, a)
		}
		p.expect("}")
		return
	}
	var bits uint64
	negative := p.accept("-")
	if text := p.peek(); text != "" && text[0] >= '0' && text[0] <= '9' {
		bits = p.literal(a, negative)
	} else {
		to := Pointer{At: len(v.Init), Name: p.name()}
		if to.Name == "generic" && p.accept("(") {
			to.Name = p.name()
			p.expect(")")
		}
		if p.accept("+") {
			to.Offset = p.integer(p.next())
		}
		if a.scalar != 8 {
			p.fail("an address does not fit an element of '%s'", v.Name)
		}
		v.Pointers = append(v.Pointers, to)
	}
	var raw [16]byte
	binary.LittleEndian.PutUint64(raw[:], bits)
	v.Init = append(v.Init, raw[:a.scalar]...)
}

func (p *parser) literal(a attributes, negative bool) uint64 {
	text := strings.ToLower(p.next())
	if p.accept("(") { // one byte of an address, which is left zero
		p.skipTo("(", ")")
		return 0
	}
	var f float64
	var bits uint64
	var err error
	switch {
	case strings.HasPrefix(text, "0f"):
		bits, err = strconv.ParseUint(text[2:], 16, 32)
		f = float64(math.Float32frombits(uint32(bits)))
	case strings.HasPrefix(text, "0d"):
		bits, err = strconv.ParseUint(text[2:], 16, 64)
		f = math.Float64frombits(bits)
	case a.float:
		if strings.HasSuffix(text, "e") {
			text += p.next() + p.next()
		}
		f, err = strconv.ParseFloat(text, 64)
	default:
		bits, err = strconv.ParseUint(strings.TrimSuffix(text, "u"), 0, 64)
	}
	if err != nil {
		p.fail("syntax error near '%s': expected a number", text)
	}
	if negative {
		f, bits = -f, -bits
	}
	switch {
	case !a.float:
		return bits
	case a.scalar == 4:
		return uint64(math.Float32bits(float32(f)))
	}
	return math.Float64bits(f)
}
