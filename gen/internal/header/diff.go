package header

import (
	"fmt"
	"slices"
	"strings"
)

// Diff lists what next adds, drops and changes, one sorted line each.
func Diff(old, next *File) []string {
	before, after := old.facts(), next.facts()
	var lines []string
	for name, now := range after {
		switch was, ok := before[name]; {
		case !ok && isNewsworthy(name, before):
			lines = append(lines, "new "+name)
		case ok && was != now:
			lines = append(lines, fmt.Sprintf("changed %s: was %s, now %s", name, was, now))
		}
	}
	for name := range before {
		if _, ok := after[name]; !ok && isNewsworthy(name, after) {
			lines = append(lines, "dropped "+name)
		}
	}
	slices.Sort(lines)
	return lines
}

// isNewsworthy is false for a member that comes or goes with its whole type.
func isNewsworthy(name string, other map[string]string) bool {
	member, isMember := strings.CutPrefix(name, "member ")
	typedef, _, _ := strings.Cut(member, ".")
	_, typeInBoth := other["type "+typedef]
	return !isMember || typeInBoth
}

// facts describes each declaration by what matters to the ABI.
func (f *File) facts() map[string]string {
	facts := map[string]string{}
	for _, c := range f.Consts {
		facts["constant "+c.Name] = fmt.Sprint(c.Value)
	}
	for _, fn := range f.Functions {
		facts["function "+fn.Symbol] = fn.Signature()
	}
	for macro, symbol := range f.Renames {
		facts["alias "+macro] = symbol
	}
	var members func(path string, t *Type, offset int64)
	members = func(path string, t *Type, offset int64) {
		for _, m := range t.Fields {
			inner := path
			if m.Name != "" {
				inner += "." + m.Name
				facts["member "+inner] = fmt.Sprintf("%d bytes at %d", m.Type.Size, offset+m.Offset)
			}
			members(inner, m.Type, offset+m.Offset)
		}
	}
	for _, t := range f.Typedefs {
		facts["type "+t.Name] = fmt.Sprintf("%d bytes aligned to %d", t.Type.Size, t.Type.Align)
		members(t.Name, t.Type, 0)
	}
	return facts
}

// Signature spells the types of f's parameters, without names or qualifiers.
func (f *Function) Signature() string {
	var params []string
	for _, p := range f.Params {
		params = append(params, p.Type.spell())
	}
	return "(" + strings.Join(params, ", ") + ")"
}

func (t *Type) spell() string {
	switch t.Kind {
	case Named:
		return t.Name
	case Pointer:
		return t.Elem.spell() + "*"
	case Int:
		return fmt.Sprint("int", t.Size*8)
	case Uint:
		return fmt.Sprint("uint", t.Size*8)
	case Float:
		return fmt.Sprint("float", t.Size*8)
	case Char:
		return "char"
	}
	return "void"
}
