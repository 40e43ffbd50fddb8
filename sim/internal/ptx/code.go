package ptx

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// Space says what a symbol names: a state space as the text spells it, or a place in the code.
type Space string

// The spaces.
const (
	Register Space = ".reg"
	Global   Space = ".global"
	Constant Space = ".const"
	Shared   Space = ".shared"
	Local    Space = ".local"
	Argument Space = ".param"

	Routine Space = "function"
	Label   Space = "label"
)

// Symbol is something that has a name. Each has one Symbol, so they can be compared.
type Symbol struct {
	Name        string
	Space       Space
	Size, Align int
	Predicate   bool
	External    bool      // a variable that is defined elsewhere, or dynamic shared memory
	Elements    []*Symbol // of a vector register
	Index       int       // a label's instruction, or a function's number in its module
	Targets     []Operand // of a label that names a table of branches
}

// Form is the kind of an operand.
type Form uint8

// The forms.
const (
	Name    Form = iota // Symbol, which is nil for a special register and for "_"; Number is an offset
	Literal             // Number
	Vector              // {Parts}
	Address             // [Parts[0] + Number]
	List                // (Parts)
	Pair                // Parts[0]|Parts[1]
)

// Operand is one of an instruction's, or a part of one.
type Operand struct {
	Form    Form
	Text    string // of a Name
	Symbol  *Symbol
	Negated bool
	Number  Number
	Parts   []Operand
}

// Position is where an instruction comes from.
type Position struct {
	Line    int    // of the PTX
	Source  string // as "file:line", if there is line information
	Inlined string // the same for the function, inlined there, that it comes from
}

func (p Position) String() string {
	switch {
	case p.Source == "":
		return fmt.Sprint("PTX line ", p.Line)
	case p.Inlined == "":
		return fmt.Sprintf("%s (PTX line %d)", p.Source, p.Line)
	}
	return fmt.Sprintf("%s (inlined from %s, PTX line %d)", p.Source, p.Inlined, p.Line)
}

// Instruction is one statement.
type Instruction struct {
	Position
	Guard    *Operand
	Opcode   string // with all its modifiers
	Operands []Operand
}

// Function is a kernel or a device function.
type Function struct {
	Params, Results []*Symbol
	Variables       []*Symbol // those of its body that are not registers
	Body            []Instruction
}

type definition struct {
	tokens []token
	kernel bool
}

// Code is the functions of a module, as text. It does not change.
type Code struct {
	definitions map[string]*definition
	symbols     map[string]*Symbol
	aliases     [][2]string
	files       map[int]string
	functions   int

	// Pointed are the functions whose addresses variables start with.
	Pointed []*Symbol
}

// Symbol returns a variable or a function of the module, or nil.
func (c *Code) Symbol(name string) *Symbol { return c.symbols[name] }

func (c *Code) declare(v Variable, space Space, external bool) {
	if c.symbols[v.Name] == nil || !external {
		c.symbols[v.Name] = &Symbol{Name: v.Name, Space: space, Size: v.Size, Align: v.Align, External: external}
	}
}

func (c *Code) add(name string, tokens []token, defined, kernel bool) {
	if c.symbols[name] == nil {
		c.functions++
		c.symbols[name] = &Symbol{Name: name, Space: Routine, Index: c.functions}
	}
	if defined {
		c.definitions[name] = &definition{tokens, kernel}
	}
}

func (c *Code) finish(variables []Variable) {
	for number, name := range c.files {
		if plain, err := strconv.Unquote(`"` + name + `"`); err == nil { // what is not ASCII is written in octal
			c.files[number] = plain
		}
	}
	for _, alias := range c.aliases {
		if target := c.symbols[alias[1]]; target != nil {
			c.symbols[alias[0]] = target
		}
	}
	for _, v := range variables {
		for _, p := range v.Pointers {
			if to := c.symbols[p.Name]; to != nil && to.Space == Routine {
				c.Pointed = append(c.Pointed, to)
			}
		}
	}
}

// Callable reports whether the module has the code of a device function.
func (c *Code) Callable(name string) bool {
	return c.definitions[name] != nil && !c.definitions[name].kernel
}

// Routines returns the device functions that the module has the code of.
func (c *Code) Routines() (routines []*Symbol) {
	for _, name := range slices.Sorted(maps.Keys(c.definitions)) {
		if c.Callable(name) {
			routines = append(routines, c.symbols[name])
		}
	}
	return routines
}

// Function reads a function that the module defines. Its errors are of type [*Error].
func (c *Code) Function(name string) (*Function, error) {
	d := c.definitions[name]
	if d == nil {
		return nil, &Error{1, fmt.Sprintf("the module does not define '%s'", name)}
	}
	r := &reader{parser: parser{cursor: cursor{tokens: d.tokens}}, code: c, callers: map[place]place{}}
	r.read()
	return &r.Function, r.err
}
