package kernelgen

import (
	"debug/dwarf"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// form is the Go form of a C++ type.
type form struct {
	code     string // the Go type
	size     int
	goAlign  int // as a 64-bit Go lays it out
	gpuAlign int // the least that the GPU is known to need
}

func scalar(code string, size int) form { return form{code, size, size, size} }

var (
	address  = scalar("bindings.DevicePtr", 8)
	half     = scalar("dtype.Float16", 2)
	bfloat16 = scalar("dtype.BFloat16", 2)
)

// vector gives a vector type. Those of three elements are aligned as one element is.
func vector(element form, n int) form {
	if n == 1 {
		return element
	}
	v := form{fmt.Sprintf("dtype.Vec%d[%s]", n, element.code), n * element.size, element.goAlign, element.gpuAlign}
	if n != 3 {
		v.gpuAlign = min(v.size, 16)
	}
	return v
}

var vectorName = regexp.MustCompile(`^(u?(?:char|short|int|long|longlong)|float|double)([1-4])(?:_16a|_(32)a)?$`)

var vectorElements = map[string]form{
	"char": scalar("int8", 1), "short": scalar("int16", 2), "int": scalar("int32", 4), "long": scalar("int64", 8), "longlong": scalar("int64", 8),
	"uchar": scalar("uint8", 1), "ushort": scalar("uint16", 2), "uint": scalar("uint32", 4), "ulong": scalar("uint64", 8), "ulonglong": scalar("uint64", 8),
	"float": scalar("float32", 4), "double": scalar("float64", 8),
}

// cudaForm knows CUDA's own structs by name, since DWARF gives no alignment, and leaves out the members of a
// struct that is only pointed to.
func cudaForm(n *node) (f form, ok bool) {
	f, ok = map[string]form{
		"__half": half, "__half2": vector(half, 2), "__nv_bfloat16": bfloat16, "__nv_bfloat162": vector(bfloat16, 2),
		"dim3": vector(vectorElements["uint"], 3),
	}[n.name()]
	if parts := vectorName.FindStringSubmatch(n.name()); parts != nil {
		element := vectorElements[parts[1]]
		if f, ok = vector(element, int(parts[2][0]-'0')), allMembersAre(n, element); parts[3] != "" {
			f.gpuAlign = 32
		}
	}
	// A namespace may have a struct of its own by such a name.
	return f, ok && (n.size() == 0 || n.size() == f.size && isStruct(n))
}

func allMembersAre(n *node, element form) bool {
	for _, member := range n.childrenOf(dwarf.TagMember) {
		typ, _ := member.of.bare()
		if typ == nil || typ.Tag != dwarf.TagBaseType {
			return false
		}
		if f, _ := baseForm(typ); f != element {
			return false
		}
	}
	return true
}

func isStruct(n *node) bool { return n.Tag == dwarf.TagStructType || n.Tag == dwarf.TagClassType }

// translator gives C++ types their Go forms, and collects the declarations that those need.
type translator struct {
	prefix       string
	module       string   // the Go name of the source that is being translated
	contested    []string // the names that different types of different sources want
	names        scope
	forms        map[*node]form
	declarations []declaration
}

// translate gives the form of a type. A type with no name of its own is called after the place that uses it.
func (t *translator) translate(typ *node, place string) (f form, err error) {
	n, _ := typ.bare()
	if n == nil {
		return f, errors.New("it has no type")
	}
	if f, ok := t.forms[n]; ok {
		return f, nil
	}
	switch n.Tag {
	case dwarf.TagBaseType:
		f, err = baseForm(n)
	case dwarf.TagPointerType:
		f, err = address, refuseFunction(n)
	case dwarf.TagArrayType:
		f, err = t.array(n, place)
	case dwarf.TagEnumerationType:
		f = t.enum(n, place)
	case dwarf.TagStructType, dwarf.TagClassType:
		var known bool
		if f, known = cudaForm(n); !known {
			f, err = t.structure(n, place)
		}
	case dwarf.TagUnionType:
		err = errors.New("it is a union; use the largest member's type, and convert in the kernel")
	case dwarf.TagReferenceType, dwarf.TagRvalueReferenceType:
		err = errors.New("it is a reference; pass a value or a pointer")
	default:
		err = fmt.Errorf("it is a type of the kind %v", n.Tag)
	}
	if err == nil {
		t.forms[n] = f
	}
	return f, err
}

func refuseFunction(pointer *node) error {
	if to, _ := pointer.of.bare(); to != nil && to.Tag == dwarf.TagSubroutineType {
		return errors.New("it points to a function; pass an enum, or make the kernel a template")
	}
	return nil
}

// The values of DW_AT_encoding.
const (
	encodingBool         = 2
	encodingFloat        = 4
	encodingSigned       = 5
	encodingSignedChar   = 6
	encodingUnsigned     = 7
	encodingUnsignedChar = 8
	encodingUnicode      = 16
)

func baseForm(n *node) (form, error) {
	size := n.size()
	if size > 8 {
		return form{}, fmt.Errorf("it is a number of %d bits; use a smaller one, or a struct of two halves", 8*size)
	}
	if n.name() == "char" { // its sign depends on the processor that compiles it
		return scalar("byte", 1), nil
	}
	switch encoding := n.number(dwarf.AttrEncoding); {
	case encoding == encodingBool:
		return scalar("bool", 1), nil
	case encoding == encodingFloat && size >= 4:
		return scalar(fmt.Sprint("float", 8*size), size), nil
	case encoding == encodingSigned, encoding == encodingSignedChar:
		return scalar(fmt.Sprint("int", 8*size), size), nil
	case encoding == encodingUnsigned, encoding == encodingUnsignedChar, encoding == encodingUnicode:
		return scalar(fmt.Sprint("uint", 8*size), size), nil
	}
	return form{}, fmt.Errorf("it is a %s", n.name())
}

func (t *translator) array(n *node, place string) (form, error) {
	f, err := t.translate(n.of, place)
	for _, dimension := range n.childrenOf(dwarf.TagSubrangeType) {
		f.size *= int(dimension.number(dwarf.AttrCount))
	}
	if f.code = extents(n) + f.code; err == nil && f.size <= 0 {
		err = errors.New("it is an array with no length")
	}
	return f, err
}

// enum is signed unless a value needs the top bit, since DWARF does not give the type under it.
func (t *translator) enum(n *node, place string) form {
	var (
		kind, bits = "int", 8 * n.size()
		suffixes   []string
		values     []int64
	)
	for _, enumerator := range n.childrenOf(dwarf.TagEnumerator) {
		value, suffix := enumerator.number(dwarf.AttrConstValue), goName(ownName(enumerator))
		if bits < 64 && value >= 1<<(bits-1) {
			kind = "uint"
		}
		// MODE_ADD of Mode is ModeAdd.
		if rest, ok := strings.CutPrefix(suffix, wantedName(n, place)); ok && rest != "" && rest == goName(rest) {
			suffix = rest
		}
		suffixes, values = append(suffixes, suffix), append(values, value)
	}
	return scalar(t.declare(n, place, fmt.Sprint(kind, bits, suffixes, values), func(name, title string) string {
		var constants strings.Builder
		for i, suffix := range suffixes {
			fmt.Fprintf(&constants, "%s %s = %d\n", t.names.claim(name+suffix), name, values[i])
		}
		code := fmt.Sprintf("// %s is the enum %s.\ntype %[1]s %[3]s%d\n", name, title, kind, bits)
		if constants.Len() > 0 {
			code += fmt.Sprintf("\n// The values of %s.\nconst (\n%s)\n", name, &constants)
		}
		return code
	}), n.size())
}
