package site

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"html"
	"html/template"
	"regexp"
	"strings"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/guide"
)

// symbolHref returns the link from a file of the site to a dotted name of p.
func symbolHref(from string, p *api.Package, name string) string {
	return href(from, packageFile(p), p.Anchor(name))
}

// mentions escapes text, and links the API's names in it.
func (b *builder) mentions(from, text string, bare bool) string {
	var out strings.Builder
	done := 0
	for _, r := range guide.Refs(b.m, text, bare) {
		if r.Resolves && r.Package != nil {
			fmt.Fprintf(&out, `%s<a href="%s">%s</a>`, html.EscapeString(text[done:r.Start]),
				html.EscapeString(symbolHref(from, r.Package, r.Name)), html.EscapeString(text[r.Start:r.End]))
			done = r.End
		}
	}
	return out.String() + html.EscapeString(text[done:])
}

var (
	compound = regexp.MustCompile(`^\w*[a-z][A-Z]\w*$`)
	version  = regexp.MustCompile(`_v\d+$`)
)

// unqualified maps the names that can mean only one thing: a C name to its binding, and a Go name of
// several words to its declaration. A single word, such as Close, is too likely to mean something else.
func unqualified(m *api.Module) map[string]guide.Ref {
	names := map[string]guide.Ref{}
	add := func(key string, ref guide.Ref) {
		if old, taken := names[key]; taken && old != ref {
			ref = guide.Ref{}
		}
		names[key] = ref
	}
	for _, p := range m.Packages {
		for _, s := range p.Symbols {
			ref := guide.Ref{Package: p, Name: s.Name}
			last := s.Name[strings.LastIndex(s.Name, ".")+1:]
			if compound.MatchString(last) {
				add(last, ref)
			}
			if c := cNames(s.Doc); len(c) > 0 && p.Generated[s.Pos.File] && s.Kind != api.Field {
				add(c[0], ref)
				if plain := version.ReplaceAllString(c[0], ""); strings.HasSuffix(strings.ToLower(plain), strings.ToLower(last)) {
					add(plain, ref)
				}
			}
		}
	}
	return names
}

// mark says what an identifier is: a declaration with an id, or a use with a link.
type mark struct{ id, href string }

// highlight returns Go code as HTML in which no element spans two lines.
// It links each pkg.Name, and applies marks by their offset.
func (b *builder) highlight(from, code string, marks map[int]mark) template.HTML {
	code = strings.ReplaceAll(code, "\r", "") // the scanner drops these from some tokens
	var out strings.Builder
	done := 0
	wrap := func(offset int, lit, open, end string) {
		out.WriteString(html.EscapeString(code[done:offset]))
		out.WriteString(open + strings.ReplaceAll(html.EscapeString(lit), "\n", end+"\n"+open) + end)
		done = offset + len(lit)
	}
	var last [3]string // the tokens before this one, oldest first
	guide.Scan(code, func(offset int, tok token.Token, lit string) {
		m := marks[offset]
		if tok == token.IDENT && last[2] == "." && last[0] != "." {
			if p := b.m.Package(last[1]); p != nil && p.Symbols[lit] != nil {
				m.href = symbolHref(from, p, lit)
			}
		}
		switch {
		case m.id != "":
			wrap(offset, lit, `<span class="def" id="`+m.id+`">`, "</span>")
		case m.href != "":
			wrap(offset, lit, `<a href="`+html.EscapeString(m.href)+`">`, "</a>")
		case tok == token.COMMENT:
			wrap(offset, lit, `<span class="c">`, "</span>")
		case tok.IsKeyword():
			wrap(offset, lit, `<span class="k">`, "</span>")
		case tok.IsLiteral() && tok != token.IDENT:
			wrap(offset, lit, `<span class="s">`, "</span>")
		}
		if tok != token.IDENT {
			lit = tok.String()
		}
		last = [3]string{last[1], last[2], lit}
	})
	return template.HTML(out.String() + html.EscapeString(code[done:]))
}

// declaration highlights d. Its constants, variables and fields get anchors, and the names that it uses get links.
func (b *builder) declaration(p *api.Package, d *api.Decl) (template.HTML, error) {
	const clause = "package p\n"
	f, err := parser.ParseFile(token.NewFileSet(), "", clause+d.Code, parser.SkipObjectResolution)
	if err != nil {
		return "", err
	}
	marks := map[int]mark{}
	set := func(m mark, ids ...*ast.Ident) { // the outermost node's word counts
		for _, id := range ids {
			offset := int(id.Pos()-f.FileStart) - len(clause)
			if _, ok := marks[offset]; !ok {
				marks[offset] = m
			}
		}
	}
	from := packageFile(p)
	for n := range ast.Preorder(f.Decls[0]) {
		switch n := n.(type) {
		case *ast.FuncDecl:
			set(mark{}, n.Name)
		case *ast.TypeSpec:
			set(mark{}, n.Name)
			for _, field := range api.Fields(n) {
				for _, id := range field.Names {
					set(mark{id: d.Name + "." + id.Name}, id)
				}
			}
		case *ast.ValueSpec:
			for _, id := range n.Names {
				set(mark{id: id.Name}, id)
			}
		case *ast.Field:
			set(mark{}, n.Names...)
		case *ast.SelectorExpr:
			set(mark{}, n.Sel)
		case *ast.Ident:
			if p.Symbols[n.Name] != nil {
				set(mark{href: symbolHref(from, p, n.Name)}, n)
			}
		}
	}
	return b.highlight(from, d.Code, marks), nil
}
