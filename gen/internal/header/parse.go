package header

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"

	"modernc.org/cc/v4"
)

var hostConfig = sync.OnceValues(func() (*cc.Config, error) {
	return cc.NewConfig(runtime.GOOS, runtime.GOARCH)
})

// sentinel matches the last enumerator of an enum when it only counts the
// others. Its value changes between releases.
var sentinel = regexp.MustCompile(`_MAX$|_NUM_`)

type parser struct {
	file     *File
	typedefs map[string]bool
	errs     []error
}

// Parse reads the declarations of the header at path, leaving out those of
// the files that it includes. It keeps the macros whose names match macros.
// A construct that the model cannot hold is an error with file and line.
func Parse(path string, macros *regexp.Regexp) (*File, error) {
	host, err := hostConfig()
	if err != nil {
		return nil, fmt.Errorf("configure the C parser: %w", err)
	}
	cfg := *host
	cfg.EvalAllMacros = true
	cfg.SysIncludePaths = append([]string{filepath.Dir(path)}, cfg.SysIncludePaths...)
	ast, err := cc.Translate(&cfg, []cc.Source{
		{Name: "<predefined>", Value: cfg.Predefined},
		{Name: "<builtin>", Value: cc.Builtin},
		{Name: path},
	})
	if err != nil {
		return nil, fmt.Errorf("parse %s: %w", path, err)
	}
	p := &parser{file: &File{Path: path, Renames: map[string]string{}}, typedefs: map[string]bool{}}
	for unit := ast.TranslationUnit; unit != nil; unit = unit.TranslationUnit {
		if decl := unit.ExternalDeclaration.Declaration; decl != nil && p.owns(decl) {
			p.declaration(decl)
		}
	}
	p.macros(ast, macros)
	return p.file, errors.Join(p.errs...)
}

func (p *parser) owns(n cc.Node) bool { return n.Position().Filename == p.file.Path }

func position(n cc.Node) string {
	pos := n.Position()
	return fmt.Sprintf("%s:%d", pos.Filename, pos.Line)
}

func (p *parser) fail(n cc.Node, format string, args ...any) {
	p.errs = append(p.errs, fmt.Errorf("%s: %s", position(n), fmt.Sprintf(format, args...)))
}

func (p *parser) declaration(decl *cc.Declaration) {
	var spec *cc.TypeSpecifier
	for s := decl.DeclarationSpecifiers; s != nil; s = s.DeclarationSpecifiers {
		if s.TypeSpecifier != nil {
			spec = s.TypeSpecifier
		}
	}
	if decl.InitDeclaratorList == nil && spec != nil && spec.EnumSpecifier != nil {
		p.fail(decl, "cannot express an enum without a typedef")
	}
	for list := decl.InitDeclaratorList; list != nil; list = list.InitDeclaratorList {
		d := list.InitDeclarator.Declarator
		switch fn, isFunc := d.Type().(*cc.FunctionType); {
		case d.IsTypename():
			p.typedef(d, spec)
		case isFunc:
			p.function(d, fn, strings.Contains(cc.NodeSource(decl), "deprecated"))
		default:
			p.fail(d, "cannot express the variable %s", d.Name())
		}
	}
}

func (p *parser) typedef(d *cc.Declarator, spec *cc.TypeSpecifier) {
	t := p.structure(d, d.Type())
	if spec.Case == cc.TypeSpecifierTypeName && d.Pointer == nil && d.DirectDeclarator.Case == cc.DirectDeclaratorIdent {
		target := spec.Token.SrcStr()
		switch {
		case !p.typedefs[target] && strings.HasSuffix(d.Name(), "_t"):
			return // another spelling of a standard integer
		case p.typedefs[target]:
			t = &Type{Kind: Named, Name: target, Size: t.Size, Align: t.Align}
		}
	}
	p.typedefs[d.Name()] = true
	p.file.Typedefs = append(p.file.Typedefs, &Typedef{Name: d.Name(), Pos: position(d), Type: t})
	if t.Kind == Enum {
		p.enumerators(d.Name(), d.Type().(*cc.EnumType).Enumerators())
	}
}

func (p *parser) enumerators(typ string, list []*cc.Enumerator) {
	for i, e := range list {
		name := e.Token.SrcStr()
		v, ok := integer(e.Value())
		if !ok || v < math.MinInt32 || v > math.MaxInt32 {
			p.fail(e, "cannot express %s: its value does not fit an int32", name)
		}
		if sentinel.MatchString(name) && (i == len(list)-1 || v == math.MaxInt32) {
			continue
		}
		p.file.Consts = append(p.file.Consts, &Const{Name: name, Pos: position(e), Type: typ, Value: v})
	}
}

func integer(v cc.Value) (int64, bool) {
	switch v := v.(type) {
	case cc.Int64Value:
		return int64(v), true
	case cc.UInt64Value:
		return int64(v), v <= math.MaxInt64
	}
	return 0, false
}

func (p *parser) function(d *cc.Declarator, t *cc.FunctionType, deprecated bool) {
	if t.IsVariadic() {
		p.fail(d, "cannot express the variadic function %s", d.Name())
	}
	f := &Function{Symbol: d.Name(), Pos: position(d), Result: p.reference(d, t.Result()), Deprecated: deprecated}
	for i, param := range t.Parameters() {
		if param.Type().Kind() == cc.Void {
			continue
		}
		if param.Type().Undecay().Kind() == cc.Array {
			p.fail(d, "cannot express the array parameter %s of %s", param.Name(), d.Name())
		}
		name := param.Name()
		if name == "" {
			name = fmt.Sprint("arg", i)
		}
		f.Params = append(f.Params, Param{name, p.reference(d, param.Type())})
	}
	p.file.Functions = append(p.file.Functions, f)
}

// reference converts t, stopping at the header's own typedefs.
func (p *parser) reference(at cc.Node, t cc.Type) *Type {
	if d := t.Typedef(); d != nil && p.typedefs[d.Name()] {
		return &Type{Kind: Named, Name: d.Name(), Const: t.Attributes().IsConst(), Size: t.Size(), Align: int64(t.Align())}
	}
	return p.structure(at, t)
}

// structure converts t by what it is made of.
func (p *parser) structure(at cc.Node, t cc.Type) *Type {
	out := &Type{Const: t.Attributes().IsConst(), Size: t.Size(), Align: int64(t.Align())}
	switch t.Kind() {
	case cc.Void:
		out.Kind = Void
	case cc.Char:
		out.Kind = Char
	case cc.SChar, cc.Short, cc.Int, cc.Long, cc.LongLong:
		out.Kind = Int
	case cc.UChar, cc.UShort, cc.UInt, cc.ULong, cc.ULongLong:
		out.Kind = Uint
	case cc.Float, cc.Double:
		out.Kind = Float
	case cc.Function:
		out.Kind = Func
	case cc.Ptr:
		out.Kind = Pointer
		elem := t.(*cc.PointerType).Elem()
		if k := elem.Kind(); (k == cc.Struct || k == cc.Union) && (elem.Typedef() == nil || !p.typedefs[elem.Typedef().Name()]) {
			out.Elem = &Type{Kind: Opaque}
		} else {
			out.Elem = p.reference(at, elem)
		}
	case cc.Array:
		a := t.(*cc.ArrayType)
		out.Kind, out.Len, out.Elem = Array, a.Len(), p.reference(at, a.Elem())
		if out.Len <= 0 {
			p.fail(at, "cannot express an array without a length")
		}
	case cc.Struct, cc.Union:
		p.record(at, t, out)
	case cc.Enum:
	default:
		p.fail(at, "cannot express the type %s", t)
	}
	if _, ok := t.(*cc.EnumType); ok {
		out.Kind = Enum
	}
	return out
}

func (p *parser) record(at cc.Node, t cc.Type, out *Type) {
	out.Kind = Struct
	if t.Kind() == cc.Union {
		out.Kind = Union
	}
	if t.IsIncomplete() {
		p.fail(at, "cannot express the incomplete type %s", t)
		return
	}
	members := t.(interface {
		NumFields() int
		FieldByIndex(int) *cc.Field
	})
	for i := range members.NumFields() {
		f := members.FieldByIndex(i)
		where := at
		if d := f.Declarator(); d != nil {
			where = d
			out.Align = max(out.Align, int64(d.Alignas()))
		}
		if f.IsBitfield() {
			p.fail(where, "cannot express the bit field %s", f.Name())
		}
		out.Fields = append(out.Fields, Field{f.Name(), f.Offset(), p.reference(where, f.Type())})
	}
}
