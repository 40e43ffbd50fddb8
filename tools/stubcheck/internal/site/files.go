package site

import (
	"bytes"
	"html"
	"html/template"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cugo/cugo/tools/stubcheck/internal/guide"
)

// sourceDir holds the files of the repository that pages link to.
const sourceDir = "src/"

var copied = []string{".gif", ".jpeg", ".jpg", ".pdf", ".png", ".svg", ".webp"}

// place returns where a file or directory of the repository is in the site, and adds it if it is not.
func (b *builder) place(file string) (string, error) {
	if to, ok := b.placed[file]; ok {
		return to, nil
	}
	name := filepath.Join(b.m.Root, file)
	info, err := os.Stat(name)
	if err != nil {
		return "", err
	}
	var to string
	var write func() error
	switch {
	case info.IsDir():
		if _, err := os.Stat(filepath.Join(name, readme)); err == nil {
			return b.place(path.Join(file, readme))
		}
		to = path.Join(sourceDir, file, "index.html")
		write = func() error { return b.directoryPage(file, to) }
	case path.Ext(file) == ".md":
		p, err := guide.Parse(b.m.Root, file)
		if err != nil {
			return "", err
		}
		to = guideFile(file)
		write = func() error { return b.guidePage(p) }
	default:
		data, err := os.ReadFile(name)
		if err != nil {
			return "", err
		}
		// Some hosts do not serve names that start with a dot.
		to = strings.ReplaceAll(sourceDir+file, "/.", "/dot.")
		if slices.Contains(copied, strings.ToLower(path.Ext(file))) || !isText(data) {
			write = func() error { b.files[to] = data; return nil }
		} else {
			to += ".html"
			write = func() error { return b.sourcePage(file, to, string(data)) }
		}
	}
	b.placed[file], b.queue = to, append(b.queue, write)
	return to, nil
}

func isText(data []byte) bool { return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 }

func (b *builder) directoryPage(dir, to string) error {
	entries, err := os.ReadDir(filepath.Join(b.m.Root, dir))
	if err != nil {
		return err
	}
	list := link{Text: dir + "/"}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), ".") || e.Name() == "__pycache__" || !e.IsDir() && !e.Type().IsRegular() {
			continue
		}
		file := path.Join(dir, e.Name())
		item := link{Text: e.Name()}
		if e.IsDir() {
			item.Text += "/"
		} else if data, err := os.ReadFile(filepath.Join(b.m.Root, file)); err != nil {
			return err
		} else if !isText(data) {
			continue // most likely a build's output
		}
		target, err := b.place(file)
		if err != nil {
			return err
		}
		item.Href = href(to, target, "")
		list.Children = append(list.Children, item)
	}
	return b.render(page{File: to, Title: list.Text}, "directory", list)
}

func (b *builder) sourcePage(file, to, text string) error {
	text = strings.TrimSuffix(text, "\n")
	if strings.HasSuffix(strings.TrimSuffix(file, ".txt"), ".go") {
		text = string(b.highlight(to, text, nil))
	} else {
		text = html.EscapeString(text)
	}
	type line struct {
		Number int
		Code   template.HTML
	}
	var lines []line
	for i, code := range strings.Split(text, "\n") {
		lines = append(lines, line{i + 1, template.HTML(code)})
	}
	return b.render(page{File: to, Title: file, Wide: true}, "source", map[string]any{"File": file, "Lines": lines})
}
