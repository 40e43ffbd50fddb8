package site

import (
	"encoding/json"
	"fmt"
	"go/doc"
	"regexp"
	"slices"
	"strings"

	"github.com/yuin/goldmark/ast"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/guide"
)

// entry is one thing that search can find. assets/search.js ranks them.
type entry struct {
	Name    string   `json:"name"`
	Kind    string   `json:"kind"`
	Href    string   `json:"href"` // from the site's root
	Summary string   `json:"summary,omitempty"`
	CNames  []string `json:"c,omitempty"`
	Text    string   `json:"text,omitempty"` // a guide's section in full
}

// cName matches CUDA's functions, types and constants, but not "CUDA" or "cuBLAS".
var cName = regexp.MustCompile(`\b(?:(?:cu|cuda|nvrtc)[A-Z][0-9a-z]\w*|(?:cu|nvrtc)[A-Z]+[a-z]\w*|CU[a-z]\w+|(?:CU|CUDA|NVRTC)_\w+)`)

func cNames(text string) []string {
	var names []string
	for _, name := range cName.FindAllString(text, -1) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (b *builder) indexPackage(p *api.Package) {
	to := func(anchor string) string { return href("", packageFile(p), anchor) }
	examples := func(name, owner string, list []api.Example) {
		for _, e := range list {
			b.index = append(b.index, entry{Name: strings.TrimSpace(name + " " + e.Suffix), Kind: "example", Href: to(exampleID(owner, e))})
		}
	}
	b.index = append(b.index, entry{Name: p.Label(), Kind: "package", Href: to(""), Summary: p.Synopsis})
	examples(p.Name, "package", p.Examples)
	for _, d := range p.AllDecls() {
		for _, s := range d.Symbols {
			text := s.Doc
			if text == "" && len(d.Symbols) == 1 {
				text = d.Doc
			}
			b.index = append(b.index, entry{
				Name: p.Name + "." + s.Name, Kind: string(s.Kind), Href: to(s.Name),
				Summary: new(doc.Package).Synopsis(text), CNames: cNames(text),
			})
		}
		examples(p.Name+"."+d.Name, d.Name, d.Examples)
	}
}

func (b *builder) indexGuide(p *guide.Page) {
	file := guideFile(p.File)
	sections := []entry{{Name: p.Title, Kind: "guide", Href: href("", file, "")}}
	next := 0 // in p.Headings
	var text strings.Builder
	end := func() {
		sections[len(sections)-1].Text = strings.Join(strings.Fields(text.String()), " ")
		text.Reset()
	}
	guide.Walk(p.Tree, func(n ast.Node) {
		if n.Type() == ast.TypeBlock {
			text.WriteByte(' ')
		}
		switch n := n.(type) {
		case *ast.Heading:
			if h := p.Headings[next]; next > 0 {
				end()
				sections = append(sections, entry{Name: h.Text, Kind: "section", Href: href("", file, h.ID), Summary: p.Title})
			}
			next++
		case *ast.Text:
			if !within(n, ast.KindHeading) {
				text.Write(n.Segment.Value(p.Source))
			}
			if n.SoftLineBreak() {
				text.WriteByte(' ')
			}
		case *ast.FencedCodeBlock:
			text.Write(n.Lines().Value(p.Source))
		}
	})
	end()
	b.index = append(b.index, sections...)
}

// indexScript returns the index as a script, because a page opened from a file cannot fetch JSON.
func (b *builder) indexScript() ([]byte, error) {
	data, err := json.Marshal(b.index)
	return fmt.Appendf(nil, "window.searchIndex = %s;\n", data), err
}
