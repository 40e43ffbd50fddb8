package guide

import (
	"go/scanner"
	"go/token"
	"regexp"
	"slices"
	"strings"

	"github.com/yuin/goldmark/ast"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
)

// Ref is a mention of the API in text.
type Ref struct {
	Start, End int
	Package    *api.Package // nil if the name is bare and several packages have it
	Name       string       // dotted, without the package
	Resolves   bool
}

// word takes paths and dotted names whole, so that the "core" in "cuda.core" starts nothing.
var word = regexp.MustCompile(`\w+(?:[./-]\w+)*`)

// exported matches the capitalized elements at the start of a dotted name.
var exported = regexp.MustCompile(`^[A-Z]\w*(?:\.[A-Z]\w*)*`)

// Refs finds each pkg.Name in text and, if bare is set, each Type.Member.
func Refs(m *api.Module, text string, bare bool) []Ref {
	var refs []Ref
	for _, span := range word.FindAllStringIndex(text, -1) {
		w := strings.TrimPrefix(text[span[0]:span[1]], m.Path+"/")
		start := span[1] - len(w)
		// Slashes and hyphens join names, as in core.Stream/core.Event, as well as paths.
		for w != "" {
			ref, ok := leadingRef(m, w, bare)
			if !ok {
				next := strings.IndexAny(w, "/-")
				if next < 0 || w[next] == '/' {
					break
				}
				w, start = w[next+1:], start+next+1
				continue
			}
			w = w[ref.End:]
			ref.Start, ref.End = start, start+ref.End
			refs = append(refs, ref)
			if w == "" || w[0] == '.' {
				break
			}
			w, start = w[1:], ref.End+1
		}
	}
	return refs
}

func leadingRef(m *api.Module, w string, bare bool) (Ref, bool) {
	first, rest, _ := strings.Cut(w, ".")
	member := exported.FindString(rest)
	if member == "" {
		return Ref{}, false
	}
	ref := Ref{End: len(first) + 1 + len(member)}
	// A package at the module's root would share its name with the Python client.
	if p := m.Package(first); p != nil && (p.Dir != "." || bare) {
		ref.Package, ref.Name, ref.Resolves = p, member, api.Resolves(p.Types, member)
		return ref, true
	}
	known := false
	ref.Name = first + "." + member
	for _, p := range m.Packages {
		if s := p.Symbols[first]; !bare || s == nil || s.Kind != api.Type {
			continue
		}
		known = true
		if api.Resolves(p.Types, ref.Name) {
			ref.Package = p
			if ref.Resolves {
				ref.Package = nil
				break
			}
			ref.Resolves = true
		}
	}
	return ref, known
}

// AboutGo reports whether bare names on the page are Go's.
func (p *Page) AboutGo() bool {
	return !strings.HasPrefix(p.File, "python/") && p.File != "docs/python.md"
}

func (p *Page) checkNames(out *diag.List, m *api.Module, dropped []string) {
	check := func(pos diag.Pos, text string, code bool) {
		bare := code && p.AboutGo()
		refs := Refs(m, text, bare)
		for _, r := range refs {
			if !r.Resolves {
				at := diag.Pos{File: pos.File, Line: pos.Line + strings.Count(text[:r.Start], "\n")}
				out.Addf(at, "%s does not resolve", text[r.Start:r.End])
			}
		}
		if !bare || len(refs) > 0 {
			return
		}
		for _, w := range word.FindAllString(text, -1) {
			if name, _, _ := strings.Cut(w, "."); gone(m, dropped, name) {
				out.Addf(pos, "%s is no longer in the API", name)
			}
		}
	}
	Walk(p.Tree, func(n ast.Node) {
		switch n := n.(type) {
		case *ast.Text:
			// The parser cuts text at underscores and brackets: take each run whole.
			if adjoins(n.PreviousSibling(), n) {
				return
			}
			last := n
			for adjoins(last, last.NextSibling()) {
				last = last.NextSibling().(*ast.Text)
			}
			check(p.Pos(n.Segment.Start), string(p.Source[n.Segment.Start:last.Segment.Stop]), n.Parent().Kind() == ast.KindCodeSpan)
		case *ast.FencedCodeBlock:
			if !p.IsGo(n) || n.Lines().Len() == 0 {
				return
			}
			first := p.Pos(n.Lines().At(0).Start)
			code := string(n.Lines().Value(p.Source))
			Scan(code, func(offset int, tok token.Token, lit string) {
				if tok == token.COMMENT {
					check(diag.Pos{File: p.File, Line: first.Line + strings.Count(code[:offset], "\n")}, lit, false)
				}
			})
		}
	})
}

func adjoins(a, b ast.Node) bool {
	x, okX := a.(*ast.Text)
	y, okY := b.(*ast.Text)
	return okX && okY && x.Segment.Stop == y.Segment.Start
}

// gone reports whether name was dropped, and nothing else in the API has it.
func gone(m *api.Module, dropped []string, name string) bool {
	is := func(symbol string) bool { return symbol == name || strings.HasSuffix(symbol, "."+name) }
	if !slices.ContainsFunc(dropped, is) {
		return false
	}
	for _, p := range m.Packages {
		for symbol := range p.Symbols {
			if symbol == name || is(symbol) && !slices.Contains(dropped, name) {
				return false
			}
		}
	}
	return true
}

// Scan visits the tokens of Go code, comments included. It passes over errors.
func Scan(code string, visit func(offset int, tok token.Token, lit string)) {
	var s scanner.Scanner
	file := token.NewFileSet().AddFile("", -1, len(code))
	s.Init(file, []byte(code), nil, scanner.ScanComments)
	for pos, tok, lit := s.Scan(); tok != token.EOF; pos, tok, lit = s.Scan() {
		visit(file.Offset(pos), tok, lit)
	}
}
