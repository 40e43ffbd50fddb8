// Package guide parses the Markdown guides and checks them against the code.
package guide

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
)

// Page is a parsed Markdown file.
type Page struct {
	File     string // relative to the repository root
	Title    string
	Source   []byte
	Tree     ast.Node
	Headings []Heading
}

// Heading is a heading with the anchor that GitHub gives it.
type Heading struct {
	Level    int
	Text, ID string
}

// Load parses README.md, docs/*.md and python/README.md.
func Load(root string) ([]*Page, error) {
	var pages []*Page
	for _, pattern := range []string{"README.md", "docs/*.md", "python/README.md"} {
		names, err := fs.Glob(os.DirFS(root), pattern)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			page, err := Parse(root, name)
			if err != nil {
				return nil, err
			}
			pages = append(pages, page)
		}
	}
	return pages, nil
}

// Parse reads one Markdown file, and gives each heading its id.
func Parse(root, file string) (*Page, error) {
	src, err := os.ReadFile(filepath.Join(root, file))
	if err != nil {
		return nil, err
	}
	p := &Page{File: file, Title: file, Source: src}
	p.Tree = goldmark.New(goldmark.WithExtensions(extension.GFM)).Parser().Parse(text.NewReader(src))
	Walk(p.Tree, func(n ast.Node) {
		h, ok := n.(*ast.Heading)
		if !ok {
			return
		}
		title := p.Text(h)
		id := slug(title)
		for i := 1; p.hasHeading(id); i++ {
			id = fmt.Sprintf("%s-%d", slug(title), i)
		}
		h.SetAttributeString("id", []byte(id))
		if len(p.Headings) == 0 {
			p.Title = title
		}
		p.Headings = append(p.Headings, Heading{h.Level, title, id})
	})
	return p, nil
}

func (p *Page) hasHeading(id string) bool {
	return slices.ContainsFunc(p.Headings, func(h Heading) bool { return h.ID == id })
}

func slug(title string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case r == '-' || r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r):
			return unicode.ToLower(r)
		}
		return -1
	}, title)
}

// Walk visits n and everything in it, in order.
func Walk(n ast.Node, visit func(ast.Node)) {
	visit(n)
	for c := n.FirstChild(); c != nil; c = c.NextSibling() {
		Walk(c, visit)
	}
}

// Text returns the text in n without its markup.
func (p *Page) Text(n ast.Node) string {
	var s strings.Builder
	Walk(n, func(n ast.Node) {
		if t, ok := n.(*ast.Text); ok {
			s.Write(t.Segment.Value(p.Source))
		}
	})
	return s.String()
}

// IsGo reports whether a fenced block is marked as Go.
func (p *Page) IsGo(block *ast.FencedCodeBlock) bool {
	lang := strings.ToLower(string(block.Language(p.Source)))
	lang = lang[:strings.IndexFunc(lang+",", func(r rune) bool { return strings.ContainsRune(",{:", r) })]
	return lang == "go" || lang == "golang"
}

// Pos returns the line that holds a byte of the page.
func (p *Page) Pos(offset int) diag.Pos {
	return diag.Pos{File: p.File, Line: 1 + bytes.Count(p.Source[:max(offset, 0)], []byte("\n"))}
}

// RawHTML returns the source of an HTML block or tag, and its offset.
func (p *Page) RawHTML(n ast.Node) (string, int) {
	switch n := n.(type) {
	case *ast.HTMLBlock:
		html := string(n.Lines().Value(p.Source))
		if n.HasClosure() {
			html += string(n.ClosureLine.Value(p.Source))
		}
		return html, n.Lines().At(0).Start
	case *ast.RawHTML:
		return string(n.Segments.Value(p.Source)), n.Segments.At(0).Start
	}
	return "", 0
}

// Check reports the names, links and Go blocks of pages that no longer hold.
// Dropped lists names that the code had until lately.
func Check(m *api.Module, pages []*Page, dropped []string) (diag.List, error) {
	blocks, err := newBlockChecker(m)
	if err != nil {
		return nil, err
	}
	var out diag.List
	for _, p := range pages {
		p.checkNames(&out, m, dropped)
		p.checkLinks(&out, m.Root)
		if err := blocks.checkPage(p); err != nil {
			return nil, err
		}
	}
	return append(out, blocks.out...), nil
}
