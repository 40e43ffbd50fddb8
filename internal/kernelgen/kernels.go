package kernelgen

import (
	"cmp"
	"debug/dwarf"
	"fmt"
	"go/token"
	"slices"
	"strings"
	"unicode"

	"github.com/cugo/cugo/internal/compiler/mangled"
	"github.com/cugo/cugo/internal/gpu"
)

// kernel is a method of the output. Its fields are read by the template.
type kernel struct {
	Name      string
	Declared  string // its name in C++
	Symbol    string
	Signature string // in C++
	Params    []param

	Receiver, Stream, Config string // the method's own variables, which give way to the kernel's names
}

type param struct {
	Name, Type  string // in Go
	Declared    string // its name in C++
	Size, Align int
	Written     bool
	Array       bool
	ByAddress   bool
}

// reserved are the fields and the methods that every generated module has.
var reserved = []string{"Close", "Kernels", "Module"}

// translateKernels orders the kernels by name. chosen has the Go names that the user has given, by symbol.
func (t *translator) translateKernels(nodes []*node, chosen map[string]string) (kernels []kernel, err error) {
	nameOf := func(n *node) string {
		name := cmp.Or(chosen[n.text(attrLinkageName)], goName(n.name()))
		if slices.Contains(reserved, name) {
			name += "Kernel"
		}
		return name
	}
	slices.SortStableFunc(nodes, func(a, b *node) int { return cmp.Compare(nameOf(a), nameOf(b)) })
	for i, n := range nodes {
		if i > 0 && nameOf(nodes[i-1]) == nameOf(n) {
			return nil, fmt.Errorf("%s: kernel %s would be %s in Go, as would %s at %s; rename one, or give it a name with --kernel 'NAME=%s'",
				n.position(), qualifiedName(n), nameOf(n), qualifiedName(nodes[i-1]), nodes[i-1].position(), expression(n, nodes[i-1]))
		}
		k, err := t.translateKernel(n, nameOf(n))
		if err != nil {
			return nil, err
		}
		kernels = append(kernels, k)
	}
	return kernels, nil
}

func qualifiedName(kernel *node) string { return mangled.Name(kernel.text(attrLinkageName)) }

// expression is C++ that tells a kernel from another, which may be its overload.
func expression(kernel, other *node) string {
	if qualifiedName(kernel) != qualifiedName(other) {
		return qualifiedName(kernel)
	}
	var types []string
	for _, p := range kernel.childrenOf(dwarf.TagFormalParameter) {
		types = append(types, spell(p.of))
	}
	return fmt.Sprintf("(void (*)(%s))%s", strings.Join(types, ", "), qualifiedName(kernel))
}

func (t *translator) translateKernel(n *node, name string) (kernel, error) {
	k, locals := kernel{Name: name, Declared: qualifiedName(n), Symbol: n.text(attrLinkageName)}, scope{"_": true}
	var declared []string
	for i, formal := range n.childrenOf(dwarf.TagFormalParameter) {
		own := cmp.Or(formal.name(), fmt.Sprint("arg", i+1))
		p, err := t.translateParam(formal.of, name+" "+own)
		if err != nil {
			at := formal
			if formal.file == "" { // it has no name
				at = n
			}
			return k, fmt.Errorf("%s: parameter %s of kernel %s has no Go form: %w", at.position(), own, qualifiedName(n), err)
		}
		p.Name, p.Declared = locals.claim(localName(own)), formal.name()
		k.Params, declared = append(k.Params, p), append(declared, declare(spell(formal.of), formal.name()))
	}
	k.Signature = oneLine(fmt.Sprintf("%s(%s)", qualifiedName(n), strings.Join(declared, ", ")))
	k.Receiver, k.Stream, k.Config = locals.claim("m"), locals.claim("s"), locals.claim("cfg")
	return k, nil
}

// localName keeps a parameter's name, as far as Go allows it.
func localName(name string) string {
	name = strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return '_'
	}, name)
	if token.IsKeyword(name) {
		name += "_"
	}
	return name
}

func (t *translator) translateParam(typ *node, place string) (param, error) {
	pointer, _ := typ.bare()
	if pointer == nil || pointer.Tag != dwarf.TagPointerType {
		f, err := t.translate(typ, place)
		return param{Type: f.code, Size: f.size, ByAddress: f.size > gpu.LargeParam}, err
	}
	if err := refuseFunction(pointer); err != nil {
		return param{}, err
	}
	element, isConst := pointer.of.bare()
	p := param{Type: "*memory.Buffer", Size: address.size, Written: !isConst}
	if element == nil || isOpaque(element) {
		return p, nil
	}
	f, err := t.translate(element, place)
	p.Type, p.Align, p.Array = "*memory.Array["+f.code+"]", f.gpuAlign, true
	return p, err
}

// isOpaque reports whether a type is a struct or a union of which DWARF has the name alone, since no code looks inside it.
func isOpaque(n *node) bool {
	_, known := cudaForm(n)
	return !known && n.size() == 0 && (isStruct(n) || n.Tag == dwarf.TagUnionType)
}
