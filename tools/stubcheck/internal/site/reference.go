package site

import (
	"fmt"
	"go/doc/comment"
	"html/template"
	"strings"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/stubs"
)

const referenceDir = "api/"

func packageFile(p *api.Package) string { return referenceDir + p.Label() + "/index.html" }

type declView struct {
	Kind      api.Kind
	Name      string
	Code, Doc template.HTML
	Examples  []exampleView
	Members   []declView
}

type exampleView struct {
	ID, Title, Output string
	Doc, Code         template.HTML
}

type section struct {
	ID, Title string
	Decls     []declView
}

func (b *builder) queueReference() {
	const list = referenceDir + "index.html"
	b.placed[stubs.Dir] = list
	b.queue = append(b.queue, func() error { return b.packageList(list) })
	for _, p := range b.m.Packages {
		b.placed[stubs.File(p)], b.placed[p.Dir] = packageFile(p), packageFile(p)
		b.queue = append(b.queue, func() error { return b.packagePage(p) })
	}
}

func (b *builder) packageList(file string) error {
	var list []link
	for _, p := range b.m.Packages {
		list = append(list, link{Text: p.Label(), Href: href(file, packageFile(p), ""), Note: p.Synopsis})
	}
	return b.render(page{File: file, Title: "Packages"}, "packages", list)
}

func (b *builder) packagePage(p *api.Package) error {
	out := page{File: packageFile(p), Title: "package " + p.Name}
	var sections []section
	// Ids with a hyphen cannot collide with a Go name.
	for _, kind := range []struct {
		api.Kind
		title string
	}{{api.Const, "Constants"}, {api.Var, "Variables"}, {api.Func, "Functions"}, {api.Type, "Types"}} {
		s := section{ID: "pkg-" + strings.ToLower(kind.title), Title: kind.title}
		contents := link{Text: s.Title, Href: "#" + s.ID}
		for _, d := range p.Decls {
			if d.Kind != kind.Kind {
				continue
			}
			v, err := b.declView(p, d)
			if err != nil {
				return fmt.Errorf("%s: %w", d.Pos, err)
			}
			s.Decls = append(s.Decls, v)
			contents.Children = append(contents.Children, outline(d, "")...)
		}
		if len(s.Decls) > 0 {
			sections, out.Contents = append(sections, s), append(out.Contents, contents)
		}
	}
	b.indexPackage(p)
	return b.render(out, "package", map[string]any{
		"Package": p, "Doc": b.doc(p, p.Doc, 2), "Examples": b.examples(p, "package", p.Examples), "Sections": sections,
	})
}

// outline returns d's line in the table of contents, if it has one.
func outline(d *api.Decl, parent string) []link {
	if d.Name == "" {
		return nil
	}
	l := link{Text: strings.TrimPrefix(d.Name, parent+"."), Href: "#" + d.Name}
	for _, member := range d.Members {
		l.Children = append(l.Children, outline(member, d.Name)...)
	}
	return []link{l}
}

func (b *builder) declView(p *api.Package, d *api.Decl) (declView, error) {
	code, err := b.declaration(p, d)
	if err != nil {
		return declView{}, err
	}
	v := declView{Kind: d.Kind, Name: d.Name, Code: code, Doc: b.doc(p, d.Doc, 5), Examples: b.examples(p, d.Name, d.Examples)}
	for _, member := range d.Members {
		mv, err := b.declView(p, member)
		if err != nil {
			return v, err
		}
		v.Members = append(v.Members, mv)
	}
	return v, nil
}

func exampleID(owner string, e api.Example) string {
	return strings.TrimSuffix("example-"+owner+"-"+e.Suffix, "-")
}

func (b *builder) examples(p *api.Package, owner string, list []api.Example) []exampleView {
	var views []exampleView
	for _, e := range list {
		views = append(views, exampleView{
			ID: exampleID(owner, e), Title: strings.TrimSuffix("Example: "+e.Suffix, ": "), Output: strings.TrimSpace(e.Output),
			Doc: b.doc(p, e.Doc, 5), Code: b.highlight(packageFile(p), e.Code, nil),
		})
	}
	return views
}

// doc renders a comment of p, with its headings at the given level.
func (b *builder) doc(p *api.Package, text string, level int) template.HTML {
	printer := comment.Printer{HeadingLevel: level, DocLinkURL: func(l *comment.DocLink) string {
		target := p
		if l.ImportPath != "" {
			target = b.m.Package(l.ImportPath)
		}
		if target == nil {
			return l.DefaultURL("https://pkg.go.dev")
		}
		return symbolHref(packageFile(p), target, api.LinkName(l))
	}}
	if level > 2 {
		printer.HeadingID = func(*comment.Heading) string { return "" } // declarations repeat their headings
	}
	var out template.HTML
	for _, block := range b.m.ParseDoc(p, text).Content {
		if code, ok := block.(*comment.Code); ok && !strings.Contains(code.Text, "://") {
			out += "<pre><code>" + b.highlight(packageFile(p), strings.TrimSuffix(code.Text, "\n"), nil) + "</code></pre>\n"
		} else {
			out += template.HTML(printer.HTML(&comment.Doc{Content: []comment.Block{block}}))
		}
	}
	return out
}
