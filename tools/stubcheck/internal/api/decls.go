package api

import (
	"errors"
	"fmt"
	"go/ast"
	"go/constant"
	"go/doc"
	"go/format"
	"go/printer"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
)

// builder turns a package's documentation into Decls.
type builder struct {
	m       *Module
	p       *Package
	imports map[*token.File]map[string]string
	err     error
}

func (b *builder) build(dp *doc.Package) error {
	b.p.Doc, b.p.Synopsis, b.p.Examples = dp.Doc, dp.Synopsis(dp.Doc), b.examples(dp.Examples)
	b.p.Decls = b.members(dp.Consts, dp.Vars, dp.Funcs)
	for _, t := range dp.Types {
		d := b.typeDecl(t)
		d.Members = b.members(t.Consts, t.Vars, slices.Concat(t.Funcs, t.Methods))
		b.p.Decls = append(b.p.Decls, d)
	}
	return b.err
}

func (b *builder) members(consts, vars []*doc.Value, funcs []*doc.Func) []*Decl {
	var decls []*Decl
	for _, v := range slices.Concat(consts, vars) {
		decls = append(decls, b.valueDecl(v))
	}
	for _, f := range funcs {
		decls = append(decls, b.funcDecl(f))
	}
	return decls
}

func (b *builder) declare(d *Decl, s Symbol) {
	d.Symbols = append(d.Symbols, &s)
	b.p.Symbols[s.Name] = &s
}

func (b *builder) funcDecl(f *doc.Func) *Decl {
	d := &Decl{Kind: Func, Name: f.Name, Doc: f.Doc, Pos: b.m.pos(f.Decl.Name.Pos()), Examples: b.examples(f.Examples)}
	if f.Recv != "" {
		recv, _, _ := strings.Cut(strings.TrimPrefix(f.Recv, "*"), "[")
		d.Kind, d.Name = Method, recv+"."+f.Name
	}
	d.Code = b.format(b.print(&ast.FuncDecl{Recv: f.Decl.Recv, Name: f.Decl.Name, Type: f.Decl.Type}))
	b.declare(d, Symbol{Name: d.Name, Kind: d.Kind, Doc: d.Doc, Pos: d.Pos})
	return d
}

func (b *builder) valueDecl(v *doc.Value) *Decl {
	d := &Decl{Kind: Kind(v.Decl.Tok.String()), Doc: v.Doc, Pos: b.m.pos(v.Decl.Pos())}
	var body strings.Builder
	for _, spec := range v.Decl.Specs {
		spec := spec.(*ast.ValueSpec)
		for i, name := range spec.Names {
			if !name.IsExported() {
				continue
			}
			own := spec.Doc.Text() + spec.Comment.Text()
			b.declare(d, Symbol{Name: name.Name, Kind: d.Kind, Doc: own, Pos: b.m.pos(name.Pos()), covered: v.Doc != ""})
			var expr ast.Expr
			if len(spec.Values) == len(spec.Names) {
				expr = spec.Values[i]
			}
			body.WriteString(commented(spec.Doc, b.value(b.p.Types.Scope().Lookup(name.Name), expr), spec.Comment))
		}
	}
	if v.Decl.Lparen.IsValid() || len(d.Symbols) > 1 {
		d.Code = b.format(fmt.Sprintf("%s (\n%s)", d.Kind, &body))
	} else {
		d.Code = b.format(fmt.Sprintf("%s %s", d.Kind, &body))
	}
	return d
}

// value spells a variable with its type, or a constant with its type and value.
func (b *builder) value(obj types.Object, expr ast.Expr) string {
	s := obj.Name()
	if basic, ok := obj.Type().(*types.Basic); !ok || basic.Info()&types.IsUntyped == 0 {
		s += " " + types.TypeString(obj.Type(), func(p *types.Package) string {
			if p == b.p.Types {
				return ""
			}
			return p.Name()
		})
	}
	c, ok := obj.(*types.Const)
	switch {
	case !ok:
		return s
	case expr != nil && b.readable(expr):
		return s + " = " + b.print(expr)
	case c.Val().Kind() == constant.Float:
		f, _ := constant.Float64Val(c.Val())
		return fmt.Sprintf("%s = %v", s, f)
	}
	return s + " = " + c.Val().ExactString()
}

// readable reports whether a user can work out an expression: it names only what they can see.
func (b *builder) readable(expr ast.Expr) bool {
	ok := true
	ast.Inspect(expr, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.SelectorExpr:
			from := b.importOf(n)
			ok = ok && from != "" && !IsInternal(from)
			return false
		case *ast.Ident:
			ok = ok && n.IsExported()
		}
		return ok
	})
	return ok
}

// importOf returns the import path that qualifies sel, or "".
func (b *builder) importOf(sel *ast.SelectorExpr) string {
	if x, ok := sel.X.(*ast.Ident); ok {
		return b.imports[b.m.fset.File(sel.Pos())][x.Name]
	}
	return ""
}

func (b *builder) typeDecl(t *doc.Type) *Decl {
	spec := *t.Decl.Specs[0].(*ast.TypeSpec)
	d := &Decl{Kind: Type, Name: t.Name, Doc: t.Doc, Pos: b.m.pos(spec.Name.Pos()), Examples: b.examples(t.Examples)}
	if d.Doc == "" {
		d.Doc = spec.Comment.Text()
	}
	b.declare(d, Symbol{Name: d.Name, Kind: Type, Doc: d.Doc, Pos: d.Pos})

	var body string
	switch def := spec.Type.(type) {
	case *ast.StructType:
		body = b.fields(d, "struct", def.Fields, def.Incomplete)
	case *ast.InterfaceType:
		body = b.fields(d, "interface", def.Methods, def.Incomplete)
	default:
		body = b.print(def)
		if !spec.Assign.IsValid() && b.overInternal(def) {
			if s, ok := b.p.Types.Scope().Lookup(t.Name).Type().Underlying().(*types.Struct); ok && !hasExportedField(s) {
				d.Opaque, body = true, opaque
			} else {
				b.p.overInternal = append(b.p.overInternal, d)
			}
		}
	}
	spec.Doc, spec.Comment, spec.Type = nil, nil, &ast.Ident{NamePos: spec.Type.Pos(), Name: "_"}
	d.Code = b.format("type " + strings.TrimSuffix(b.print(&spec), "_") + body)
	return d
}

// opaque is the same for every struct that shows nothing, so that moving one under internal/ changes no stub.
const opaque = "struct {\n// Opaque: no exported fields.\n}"

func (b *builder) overInternal(def ast.Expr) bool {
	switch def := ast.Unparen(def).(type) {
	case *ast.IndexExpr:
		return b.overInternal(def.X)
	case *ast.IndexListExpr:
		return b.overInternal(def.X)
	case *ast.SelectorExpr:
		return IsInternal(b.importOf(def))
	}
	return false
}

func hasExportedField(s *types.Struct) bool {
	return slices.ContainsFunc(slices.Collect(s.Fields()), (*types.Var).Exported)
}

// fields spells the exported part of a struct or interface, and declares its names.
func (b *builder) fields(d *Decl, keyword string, list *ast.FieldList, incomplete bool) string {
	kind := Field
	if keyword == "interface" {
		kind = Method
	}
	switch {
	case len(list.List) == 0 && !incomplete:
		return keyword + "{}"
	case len(list.List) == 0 && kind == Field:
		return opaque
	}
	words := strings.FieldsFunc(d.Doc, func(r rune) bool { return !token.IsIdentifier("x" + string(r)) })
	var body strings.Builder
	for _, f := range list.List {
		var names []string
		for _, name := range f.Names {
			names = append(names, name.Name)
			b.declare(d, Symbol{
				Name: d.Name + "." + name.Name, Kind: kind, Doc: f.Doc.Text() + f.Comment.Text(),
				Pos: b.m.pos(name.Pos()), covered: slices.Contains(words, name.Name),
			})
		}
		typ := b.print(f.Type)
		if kind == Method && len(names) > 0 {
			typ = strings.TrimPrefix(typ, "func")
		}
		if f.Tag != nil {
			typ += " " + f.Tag.Value
		}
		body.WriteString(commented(f.Doc, strings.Join(names, ", ")+" "+typ, f.Comment))
	}
	if incomplete {
		fmt.Fprintf(&body, "\n// Has unexported %ss.\n", kind)
	}
	return keyword + " {\n" + body.String() + "}"
}

func commented(above *ast.CommentGroup, code string, beside *ast.CommentGroup) string {
	if text := strings.Join(strings.Fields(beside.Text()), " "); text != "" {
		code += " // " + text
	}
	return Comment(above.Text()) + code + "\n"
}

// Comment spells text as line comments.
func Comment(text string) string {
	var s strings.Builder
	for line := range strings.Lines(text) {
		if line != "\n" && line[0] != '\t' {
			line = " " + line
		}
		s.WriteString("//" + line)
	}
	return s.String()
}

var outputComment = regexp.MustCompile(`(?ims)^\s*// *(unordered )?output:.*`)

func (b *builder) examples(list []*doc.Example) []Example {
	var out []Example
	for _, e := range list {
		code := b.print(&printer.CommentedNode{Node: e.Code, Comments: e.Comments})
		if _, ok := e.Code.(*ast.BlockStmt); ok {
			code = outputComment.ReplaceAllString(code[1:len(code)-1], "")
			code = strings.ReplaceAll(code, "\n\t", "\n")
		}
		out = append(out, Example{Suffix: e.Suffix, Doc: e.Doc, Code: strings.TrimSpace(code), Output: e.Output})
	}
	return out
}

func (b *builder) print(node any) string {
	var s strings.Builder
	b.err = errors.Join(b.err, format.Node(&s, b.m.fset, node))
	return s.String()
}

func (b *builder) format(code string) string {
	out, err := format.Source([]byte(code))
	if err != nil {
		b.err = errors.Join(b.err, fmt.Errorf("format %q: %w", code, err))
	}
	return strings.TrimSpace(string(out))
}
