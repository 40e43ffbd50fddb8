// Package site builds static pages from the guides and the API model.
// Every link is relative and nothing is fetched, so the pages work from a file or any host.
package site

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/guide"
)

// IndexFile holds the search index. It also marks a directory as a site, which Write may replace.
const IndexFile = "assets/search-index.js"

//go:embed assets
var assets embed.FS

//go:embed pages.tmpl
var templateText string

var templates = template.Must(template.New("").Parse(templateText))

// Files is a site: contents by slash-separated name.
type Files map[string][]byte

type builder struct {
	m       *api.Module
	files   Files
	guides  []*guide.Page     // in the order of the navigation
	section map[string]string // of a guide in the navigation, by its file
	index   []entry
	members map[guide.Use]guide.Ref
	names   map[string]guide.Ref // by a Go or C name that needs no qualifier
	placed  map[string]string    // file of the repository -> its place in the site
	queue   []func() error       // pages that were linked to and are not yet written
}

// page is what the layout shows.
type page struct {
	File, Title string
	Body        template.HTML
	Contents    []link
	Prev, Next  *link
	Wide        bool
}

type link struct {
	Text, Href, Note string
	Current          bool
	Children         []link
}

// Build renders the guides, the reference, and every file that they link to.
func Build(m *api.Module) (Files, error) {
	pages, err := guide.Load(m.Root)
	if err != nil {
		return nil, err
	}
	members, err := guide.Members(m, pages)
	if err != nil {
		return nil, err
	}
	b := &builder{m: m, members: members, names: unqualified(m), files: Files{}, guides: ordered(pages), section: sections(pages), placed: map[string]string{}}
	for _, p := range b.guides {
		b.placed[p.File] = guideFile(p.File)
		b.queue = append(b.queue, func() error { return b.guidePage(p) })
	}
	b.queueReference()
	for i := 0; i < len(b.queue); i++ {
		if err := b.queue[i](); err != nil {
			return nil, err
		}
	}
	if b.files["index.html"] == nil {
		if err := b.packageList("index.html"); err != nil {
			return nil, err
		}
	}
	if b.files[IndexFile], err = b.indexScript(); err != nil {
		return nil, err
	}
	return b.files, fs.WalkDir(assets, ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			b.files[name], err = assets.ReadFile(name)
		}
		return err
	})
}

// Write replaces dir with the site. It refuses a directory that holds anything but an earlier site.
func (files Files) Write(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, IndexFile)); err != nil && len(entries) > 0 {
		return fmt.Errorf("%s is not empty and is not a site; name another directory", dir)
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), ".") {
			continue // the host's, such as .git or .nojekyll
		}
		if err := os.RemoveAll(filepath.Join(dir, e.Name())); err != nil {
			return err
		}
	}
	write := func(name string) error {
		target := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		return os.WriteFile(target, files[name], 0o644)
	}
	// The mark goes first, so that an interrupted run can be repeated.
	if err := write(IndexFile); err != nil {
		return err
	}
	for name := range files {
		if err := write(name); err != nil {
			return err
		}
	}
	return nil
}

// href returns the link from one file of the site to an anchor in another.
func href(from, to, anchor string) string {
	u := url.URL{Fragment: anchor}
	if from != to || anchor == "" {
		u.Path = rootOf(from) + to
	}
	return u.String()
}

func rootOf(file string) string { return strings.Repeat("../", strings.Count(file, "/")) }

// render writes p, with the named template's output after its body.
func (b *builder) render(p page, name string, data any) error {
	if name != "" {
		var body strings.Builder
		if err := templates.ExecuteTemplate(&body, name, data); err != nil {
			return err
		}
		p.Body += template.HTML(body.String())
	}
	to := func(text, file string) link {
		return link{Text: text, Href: href(p.File, file, ""), Current: file == p.File}
	}
	view := struct {
		page
		Project, Root      string
		Sections, Packages []link
	}{page: p, Project: path.Base(b.m.Path), Root: rootOf(p.File)}
	var guides []link
	for i, g := range b.guides {
		if name := b.section[g.File]; i == 0 || name != "" && name != view.Sections[len(view.Sections)-1].Text {
			view.Sections = append(view.Sections, link{Text: name})
		}
		guides = append(guides, to(navTitle(g), guideFile(g.File)))
		last := &view.Sections[len(view.Sections)-1]
		last.Children = append(last.Children, guides[i])
	}
	for _, pkg := range b.m.Packages {
		view.Packages = append(view.Packages, to(pkg.Label(), packageFile(pkg)))
	}
	for i, g := range guides {
		if g.Current && i > 0 {
			view.Prev = &guides[i-1]
		}
		if g.Current && i+1 < len(guides) {
			view.Next = &guides[i+1]
		}
	}
	var out bytes.Buffer
	if err := templates.ExecuteTemplate(&out, "layout", view); err != nil {
		return err
	}
	if b.files[p.File] != nil {
		return fmt.Errorf("two pages would be written to %s; rename one", p.File)
	}
	b.files[p.File] = out.Bytes()
	return nil
}
