package api

import (
	"go/doc/comment"
	"go/types"
	"strings"

	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
)

// Check reports missing comments, doc links that do not resolve, and API that users cannot see.
func (m *Module) Check() diag.List {
	var out diag.List
	for _, p := range m.Packages {
		if p.Doc == "" {
			out.Addf(p.Pos, "package %s has no comment", p.Name)
		}
		m.checkLinks(&out, p, p.Pos, "package "+p.Name, p.Doc)
		for _, d := range p.overInternal {
			out.Addf(d.Pos, "%s.%s is defined over an internal type that is not a struct of unexported fields; spell it out here", p.Name, d.Name)
		}
		for _, d := range p.AllDecls() {
			if d.Name == "" && len(d.Symbols) > 0 {
				m.checkLinks(&out, p, d.Pos, p.Name+"."+d.Symbols[0].Name, d.Doc)
			}
			for _, s := range d.Symbols {
				if s.Doc == "" && !s.covered {
					out.Addf(s.Pos, "%s.%s is exported and has no comment", p.Name, s.Name)
				}
				m.checkLinks(&out, p, s.Pos, p.Name+"."+s.Name, s.Doc)
			}
		}
		checkTypes(&out, p)
	}
	return out
}

// ParseDoc parses a comment of p. Whatever has the form of a doc link becomes
// one, and its ImportPath is the bare qualifier if no such package is known.
func (m *Module) ParseDoc(p *Package, text string) *comment.Doc {
	parser := comment.Parser{
		LookupSym: func(_, _ string) bool { return true },
		LookupPackage: func(name string) (string, bool) {
			if name == p.Name {
				return p.Path, true
			}
			if path, ok := p.imports[name]; ok {
				return path, true
			}
			if path, err := m.ImportPath(name); err == nil && path != "" {
				return path, true
			}
			// A lone word in brackets, such as [i], is prose.
			return name, !strings.Contains(text, "["+name+"]") && strings.Contains(text, name+".")
		},
	}
	return parser.Parse(text)
}

// LinkName returns the dotted name that a doc link points at, or "" for a package.
func LinkName(l *comment.DocLink) string {
	return strings.TrimPrefix(l.Recv+"."+l.Name, ".")
}

func (m *Module) checkLinks(out *diag.List, p *Package, pos diag.Pos, owner, text string) {
	if !strings.Contains(text, "[") {
		return
	}
	for _, l := range docLinks(m.ParseDoc(p, text).Content) {
		name, target := LinkName(l), p.Types
		if name == "" && !strings.HasPrefix(l.ImportPath, m.Path) {
			continue // [and/or] reads as an import path
		}
		var err error
		if l.ImportPath != "" {
			target, err = m.Import(l.ImportPath)
		}
		switch {
		case err != nil || name != "" && !Resolves(target, name):
			out.Addf(pos, "%s: doc link [%s] does not resolve", owner, l.Text[0])
		case IsInternal(l.ImportPath):
			out.Addf(pos, "%s: doc link [%s] points at an internal package", owner, l.Text[0])
		}
	}
}

func docLinks(blocks []comment.Block) []*comment.DocLink {
	var links []*comment.DocLink
	for _, block := range blocks {
		switch block := block.(type) {
		case *comment.List:
			for _, item := range block.Items {
				links = append(links, docLinks(item.Content)...)
			}
		case *comment.Paragraph:
			for _, t := range block.Text {
				if l, ok := t.(*comment.DocLink); ok {
					links = append(links, l)
				}
			}
		}
	}
	return links
}

// checkTypes walks the compiler's view of p, which also has what go/doc leaves out.
func checkTypes(out *diag.List, p *Package) {
	for _, name := range p.Types.Scope().Names() {
		obj := p.Types.Scope().Lookup(name)
		if !obj.Exported() {
			continue
		}
		report := func(name string, t types.Type) {
			if hidden := hiddenType(t); hidden != nil {
				out.Addf(p.PosOf(name), "%s.%s mentions %s.%s, which users cannot import", p.Name, name, hidden.Pkg().Name(), hidden.Name())
			}
		}
		if p.Symbols[name] == nil {
			out.Addf(p.Pos, "%s.%s is exported but cannot be documented; give it an exported type", p.Name, name)
		}
		named, ok := obj.Type().(*types.Named)
		if _, isType := obj.(*types.TypeName); !ok || !isType {
			report(name, obj.Type())
			continue
		}
		for param := range named.TypeParams().TypeParams() {
			report(name, param.Constraint())
		}
		report(name, named.Underlying())
		s, isStruct := named.Underlying().(*types.Struct)
		for sel := range types.NewMethodSet(types.NewPointer(named)).Methods() {
			if sel.Obj().Exported() && (!isStruct || len(sel.Index()) == 1 || !s.Field(sel.Index()[0]).Exported()) {
				method := name + "." + sel.Obj().Name()
				report(method, sel.Type())
				if p.Symbols[method] == nil {
					out.Addf(p.PosOf(name), "%s.%s is promoted from a hidden field and has no comment; declare the method", p.Name, method)
				}
			}
		}
		if isStruct {
			for _, field := range promotedFields(s, map[*types.Struct]bool{}) {
				if Resolves(p.Types, name+"."+field) && p.Symbols[name+"."+field] == nil {
					out.Addf(p.PosOf(name), "%s.%s.%s is promoted from a hidden field and has no comment; name that field", p.Name, name, field)
				}
			}
		}
	}
}

// promotedFields lists the exported fields of the unexported structs that s embeds.
func promotedFields(s *types.Struct, seen map[*types.Struct]bool) []string {
	var names []string
	seen[s] = true
	for f := range s.Fields() {
		t := f.Type()
		if ptr, ok := t.(*types.Pointer); ok {
			t = ptr.Elem()
		}
		if inner, ok := t.Underlying().(*types.Struct); ok && f.Embedded() && !f.Exported() && !seen[inner] {
			for g := range inner.Fields() {
				if g.Exported() {
					names = append(names, g.Name())
				}
			}
			names = append(names, promotedFields(inner, seen)...)
		}
	}
	return names
}

// PosOf returns the position of a dotted name, or of the nearest thing around it.
func (p *Package) PosOf(name string) diag.Pos {
	if s := p.Symbols[p.Anchor(name)]; s != nil {
		return s.Pos
	}
	return p.Pos
}

// hiddenType returns an internal or C type that the visible part of t mentions, or nil.
func hiddenType(t types.Type) *types.TypeName {
	var parts []types.Type
	switch t := t.(type) {
	case interface {
		Obj() *types.TypeName
		TypeArgs() *types.TypeList
	}: // a named type or an alias
		obj := t.Obj()
		if obj.Pkg() != nil && (IsInternal(obj.Pkg().Path()) || strings.HasPrefix(obj.Name(), "_Ctype_")) {
			return obj
		}
		for arg := range t.TypeArgs().Types() {
			parts = append(parts, arg)
		}
		if alias, ok := t.(*types.Alias); ok && obj.Pkg() != nil && !isStd(obj.Pkg().Path()) {
			parts = append(parts, alias.Rhs())
		}
	case *types.Map:
		parts = append(parts, t.Key(), t.Elem())
	case interface{ Elem() types.Type }:
		parts = append(parts, t.Elem())
	case *types.Signature:
		for param := range t.TypeParams().TypeParams() {
			parts = append(parts, param.Constraint())
		}
		parts = append(parts, t.Params(), t.Results())
	case *types.Tuple:
		for v := range t.Variables() {
			parts = append(parts, v.Type())
		}
	case *types.Struct:
		for f := range t.Fields() {
			if f.Exported() {
				parts = append(parts, f.Type())
			}
		}
	case *types.Interface:
		for embedded := range t.EmbeddedTypes() {
			parts = append(parts, embedded)
		}
		for m := range t.ExplicitMethods() {
			if m.Exported() {
				parts = append(parts, m.Type())
			}
		}
	case *types.Union:
		for term := range t.Terms() {
			parts = append(parts, term.Type())
		}
	}
	for _, part := range parts {
		if hidden := hiddenType(part); hidden != nil {
			return hidden
		}
	}
	return nil
}

func isStd(importPath string) bool {
	first, _, _ := strings.Cut(importPath, "/")
	return !strings.Contains(first, ".")
}
