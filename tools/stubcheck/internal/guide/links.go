package guide

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/yuin/goldmark/ast"
	"golang.org/x/net/html"

	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
)

// Target resolves a link on the page to a file of the repository and an anchor.
// The file is "" for a link to another site.
func (p *Page) Target(link string) (file, anchor string, err error) {
	u, err := url.Parse(link)
	switch {
	case err != nil:
		return "", "", err
	case u.Scheme != "" || u.Host != "":
		return "", "", nil
	case u.Path == "":
		return p.File, u.Fragment, nil
	case path.IsAbs(u.Path):
		file = path.Join(".", u.Path)
	default:
		file = path.Join(path.Dir(p.File), u.Path)
	}
	if !fs.ValidPath(file) {
		return "", "", errors.New("it leaves the repository")
	}
	return file, u.Fragment, nil
}

// IsLinkAttr reports whether an HTML attribute holds a link.
func IsLinkAttr(key string) bool { return key == "href" || key == "src" || key == "srcset" }

// attrs visits the attributes of the HTML written in the page.
func (p *Page) attrs(visit func(pos diag.Pos, a html.Attribute)) {
	Walk(p.Tree, func(n ast.Node) {
		raw, offset := p.RawHTML(n)
		if raw == "" {
			return
		}
		pos := p.Pos(offset)
		for z := html.NewTokenizer(strings.NewReader(raw)); z.Next() != html.ErrorToken; {
			lines := bytes.Count(z.Raw(), []byte("\n"))
			for _, a := range z.Token().Attr {
				visit(pos, a)
			}
			pos.Line += lines
		}
	})
}

func (p *Page) checkLinks(out *diag.List, root string) {
	check := func(pos diag.Pos, link string) {
		if err := p.follow(root, link); err != nil {
			out.Addf(pos, "link %s does not resolve: %v", link, err)
		}
	}
	Walk(p.Tree, func(n ast.Node) {
		switch n := n.(type) {
		case *ast.Link:
			check(p.Pos(n.Pos()), string(n.Destination))
		case *ast.Image:
			check(p.Pos(n.Pos()), string(n.Destination))
		}
	})
	p.attrs(func(pos diag.Pos, a html.Attribute) {
		if IsLinkAttr(a.Key) {
			check(pos, a.Val)
		}
	})
}

var lineAnchor = regexp.MustCompile(`^L(?:\d+-L)?(\d+)$`)

func (p *Page) follow(root, link string) error {
	file, anchor, err := p.Target(link)
	if err != nil || file == "" {
		return err
	}
	info, err := os.Stat(filepath.Join(root, file))
	if err != nil {
		return fmt.Errorf("there is no %s", file)
	}
	if anchor == "" {
		return nil
	}
	if info.IsDir() {
		file = path.Join(file, "README.md")
	}
	found := false
	if path.Ext(file) == ".md" {
		target, err := Parse(root, file)
		if err != nil {
			return err
		}
		found = target.hasHeading(anchor)
		target.attrs(func(_ diag.Pos, a html.Attribute) {
			found = found || (a.Key == "id" || a.Key == "name") && a.Val == anchor
		})
	} else if match := lineAnchor.FindStringSubmatch(anchor); match != nil {
		data, err := os.ReadFile(filepath.Join(root, file))
		if err != nil {
			return err
		}
		line, err := strconv.Atoi(match[1])
		found = err == nil && line >= 1 && line <= bytes.Count(data, []byte("\n"))
	}
	if !found {
		return fmt.Errorf("%s has no anchor #%s", file, anchor)
	}
	return nil
}
