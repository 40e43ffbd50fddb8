package site

import (
	"cmp"
	"errors"
	"fmt"
	"go/token"
	"html/template"
	"path"
	"slices"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	table "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/renderer"
	"github.com/yuin/goldmark/util"
	"golang.org/x/net/html"

	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
	"github.com/cugo/cugo/tools/stubcheck/internal/guide"
)

const readme = "README.md"

// guideFile returns where a Markdown file goes in the site.
func guideFile(file string) string {
	if path.Base(file) == readme {
		return path.Join(path.Dir(file), "index.html")
	}
	return strings.TrimSuffix(file, ".md") + ".html"
}

func navTitle(p *guide.Page) string {
	if p.File == readme {
		return "Overview"
	}
	return p.Title
}

// ordered puts the README first, then the pages in the order of its tables,
// then those that it links to elsewhere, then the rest.
func ordered(pages []*guide.Page) []*guide.Page {
	if len(pages) == 0 || pages[0].File != readme {
		return pages
	}
	inTables, elsewhere := []string{readme}, []string{}
	guide.Walk(pages[0].Tree, func(n ast.Node) {
		l, ok := n.(*ast.Link)
		if !ok {
			return
		}
		file, anchor, _ := pages[0].Target(string(l.Destination)) // rendering reports a bad link
		if anchor == "" && within(n, table.KindTable) {
			inTables = append(inTables, file)
		} else {
			elsewhere = append(elsewhere, file)
		}
	})
	order := slices.Concat(inTables, elsewhere)
	for _, p := range pages {
		order = append(order, p.File)
	}
	return slices.SortedFunc(slices.Values(pages), func(a, b *guide.Page) int {
		return cmp.Compare(slices.Index(order, a.File), slices.Index(order, b.File))
	})
}

// sections gives each page that a table of the README lists the heading above that table.
func sections(pages []*guide.Page) map[string]string {
	of := map[string]string{}
	if len(pages) == 0 || pages[0].File != readme {
		return of
	}
	var heading string
	headings := pages[0].Headings
	guide.Walk(pages[0].Tree, func(n ast.Node) {
		switch n := n.(type) {
		case *ast.Heading:
			heading, headings = headings[0].Text, headings[1:]
		case *ast.Link:
			if file, anchor, _ := pages[0].Target(string(n.Destination)); anchor == "" && within(n, table.KindTable) {
				of[file] = cmp.Or(of[file], heading)
			}
		}
	})
	return of
}

func within(n ast.Node, kind ast.NodeKind) bool {
	for n = n.Parent(); n != nil; n = n.Parent() {
		if n.Kind() == kind {
			return true
		}
	}
	return false
}

// markdown renders the nodes that the site shows in its own way.
type markdown struct {
	*builder
	page *guide.Page
	file string // in the site
	err  error
}

func (b *builder) guidePage(p *guide.Page) error {
	r := &markdown{builder: b, page: p, file: guideFile(p.File)}
	guide.Walk(p.Tree, func(n ast.Node) {
		switch n := n.(type) {
		case *ast.Link:
			n.Destination = []byte(r.relink(string(n.Destination)))
		case *ast.Image:
			n.Destination = []byte(r.relink(string(n.Destination)))
		}
	})
	var body strings.Builder
	md := goldmark.New(goldmark.WithExtensions(extension.GFM),
		goldmark.WithRendererOptions(renderer.WithNodeRenderers(util.Prioritized(r, 0))))
	err := md.Renderer().Render(&body, p.Source, p.Tree)
	if err := errors.Join(err, r.err); err != nil {
		return err
	}
	out := page{File: r.file, Title: p.Title, Body: template.HTML(body.String())}
	for _, h := range p.Headings {
		l := link{Text: h.Text, Href: href(r.file, r.file, h.ID)}
		if n := len(out.Contents); h.Level == 3 && n > 0 {
			out.Contents[n-1].Children = append(out.Contents[n-1].Children, l)
		} else if h.Level == 2 || h.Level == 3 {
			out.Contents = append(out.Contents, l)
		}
	}
	b.indexGuide(p)
	return b.render(out, "", nil)
}

// relink turns a link within the repository into one within the site.
func (r *markdown) relink(link string) string {
	file, anchor, err := r.page.Target(link)
	if err == nil && file == "" {
		return link
	}
	if err == nil {
		file, err = r.place(file)
	}
	if err != nil {
		r.err = errors.Join(r.err, fmt.Errorf("%s: link %s does not resolve: %w", r.page.File, link, err))
		return link
	}
	if strings.HasPrefix(file, sourceDir) {
		anchor, _, _ = strings.Cut(anchor, "-L") // a range of lines leads to its first
	} else if strings.HasPrefix(file, referenceDir) {
		anchor = "" // a line of a stub
	}
	return href(r.file, file, anchor)
}

// RegisterFuncs implements [renderer.NodeRenderer].
func (r *markdown) RegisterFuncs(reg renderer.NodeRendererFuncRegisterer) {
	whole := func(kind ast.NodeKind, render func(ast.Node) string) {
		reg.Register(kind, func(w util.BufWriter, _ []byte, n ast.Node, entering bool) (ast.WalkStatus, error) {
			if !entering {
				return ast.WalkContinue, nil
			}
			_, err := w.WriteString(render(n))
			return ast.WalkSkipChildren, err
		})
	}
	whole(ast.KindCodeSpan, r.codeSpan)
	whole(ast.KindFencedCodeBlock, r.codeBlock)
	whole(ast.KindHTMLBlock, r.rawHTML)
	whole(ast.KindRawHTML, r.rawHTML)
	reg.Register(ast.KindHeading, renderHeading)
}

func renderHeading(w util.BufWriter, _ []byte, n ast.Node, entering bool) (ast.WalkStatus, error) {
	attr, _ := n.AttributeString("id")
	id, level := html.EscapeString(string(attr.([]byte))), n.(*ast.Heading).Level
	tag := fmt.Sprintf(`<h%d id="%s">`, level, id)
	if !entering {
		tag = fmt.Sprintf(`<a class="anchor" href="#%s" aria-label="Link to this section">#</a></h%d>`+"\n", id, level)
	}
	_, err := w.WriteString(tag)
	return ast.WalkContinue, err
}

func (r *markdown) codeSpan(n ast.Node) string {
	text := strings.ReplaceAll(r.page.Text(n), "\n", " ")
	if within(n, table.KindTableCell) {
		text = strings.ReplaceAll(text, `\|`, "|")
	}
	code := html.EscapeString(text)
	switch ref := r.names[text]; {
	case within(n, ast.KindLink):
	case ref.Package != nil && r.page.AboutGo():
		code = `<a href="` + html.EscapeString(symbolHref(r.file, ref.Package, ref.Name)) + `">` + code + "</a>"
	default:
		code = r.mentions(r.file, text, r.page.AboutGo())
	}
	return "<code>" + code + "</code>"
}

func (r *markdown) codeBlock(n ast.Node) string {
	code := strings.TrimSuffix(string(n.Lines().Value(r.page.Source)), "\n")
	if code != "" && r.page.IsGo(n.(*ast.FencedCodeBlock)) {
		code = string(r.highlight(r.file, code, r.memberMarks(code, r.page.Pos(n.Lines().At(0).Start))))
	} else {
		code = html.EscapeString(code)
	}
	return "<pre><code>" + code + "</code></pre>\n"
}

// memberMarks links the methods and fields that a Go block selects.
func (r *markdown) memberMarks(code string, start diag.Pos) map[int]mark {
	marks := map[int]mark{}
	guide.Scan(code, func(offset int, _ token.Token, lit string) {
		at := diag.Pos{File: start.File, Line: start.Line + strings.Count(code[:offset], "\n")}
		if ref := r.members[guide.Use{Pos: at, Name: lit}]; ref.Package != nil && strings.HasSuffix(code[:offset], ".") {
			marks[offset] = mark{href: symbolHref(r.file, ref.Package, ref.Name)}
		}
	})
	return marks
}

func (r *markdown) rawHTML(n ast.Node) string {
	raw, _ := r.page.RawHTML(n)
	var out strings.Builder
	for z := html.NewTokenizer(strings.NewReader(raw)); z.Next() != html.ErrorToken; {
		text := string(z.Raw())
		t := z.Token()
		for i, a := range t.Attr {
			if guide.IsLinkAttr(a.Key) {
				t.Attr[i].Val = r.relink(a.Val)
				text = t.String()
			}
		}
		if t.Type != html.CommentToken {
			out.WriteString(text)
		}
	}
	return out.String()
}
