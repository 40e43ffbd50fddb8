package main

import (
	"context"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	cdplog "github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
)

type window struct {
	name          string
	width, height int64
}

var windows = []window{{"wide", 1440, 900}, {"narrow", 390, 844}}

type report struct {
	pages, links int
	faults       []string
}

type checker struct {
	options
	mu sync.Mutex // guards faults: the console reports from another goroutine
	report
}

func (c *checker) faultf(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults = append(c.faults, fmt.Sprintf(format, args...))
}

func check(ctx context.Context, o options) (report, error) {
	browser, err := exec.LookPath(o.browser)
	if err != nil {
		return report{}, fmt.Errorf("%w; install Chromium, or name it with -browser", err)
	}
	if o.site, err = filepath.Abs(o.site); err != nil {
		return report{}, err
	}
	if _, err := os.Stat(filepath.Join(o.site, "index.html")); err != nil {
		return report{}, fmt.Errorf("%w; run make docs first", err)
	}
	flags := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(browser), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.StartTimeout(2*time.Minute))
	if os.Geteuid() == 0 {
		flags = append(flags, chromedp.NoSandbox) // Chromium does not start as root without it
	}
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, flags...)
	defer stopBrowser()
	c := &checker{options: o}
	ctx, closeTab := chromedp.NewContext(ctx, chromedp.WithListener(c.console))
	defer closeTab()

	if err := c.checkPages(ctx); err != nil {
		return report{}, err
	}
	for _, w := range windows {
		if err := c.checkControls(ctx, w); err != nil {
			return report{}, fmt.Errorf("in the %s window: %w", w.name, err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return report{c.pages, c.links, slices.Compact(slices.Sorted(slices.Values(c.faults)))}, nil
}

func (c *checker) console(event any) {
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		c.faultf("script error: %v", &chromedp.ExceptionError{ExceptionDetails: e.ExceptionDetails})
	case *cdplog.EventEntryAdded:
		if e.Entry.Level == "error" {
			c.faultf("console error: %s %s", e.Entry.Text, e.Entry.URL)
		}
	}
}

func (c *checker) open(page string) chromedp.Action[chromedp.Void] {
	return chromedp.Navigate((&url.URL{Scheme: "file", Path: filepath.Join(c.site, page)}).String())
}

// content is what a page holds once its scripts have run. The URLs are absolute.
type content struct {
	IDs       []string `json:"ids"`
	Links     []string `json:"links"`
	Resources []string `json:"resources"`
}

const readContent = `(all => ({
	ids: all("[id], a[name]", e => e.id || e.name),
	links: [...new Set(all("a[href]", e => e.href))],
	resources: all("[src], link[href]", e => e.src || e.href),
}))((selector, get) => Array.from(document.querySelectorAll(selector), get))`

func (c *checker) checkPages(ctx context.Context) error {
	pages := map[string]content{}
	err := fs.WalkDir(os.DirFS(c.site), ".", func(page string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(page, ".html") {
			return err
		}
		if pages[page], err = c.visit(ctx, page); err != nil {
			return fmt.Errorf("%s: %w", page, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	c.pages = len(pages)
	for page, p := range pages {
		for i, id := range p.IDs {
			if i > 0 && p.IDs[i-1] == id {
				c.faultf("%s: id %q is used twice", page, id)
			}
		}
		for _, resource := range p.Resources {
			if !strings.HasPrefix(resource, "file:") && !strings.HasPrefix(resource, "data:") {
				c.faultf("%s: needs the network for %s", page, resource)
			}
		}
		c.follow(pages, page, slices.Concat(p.Links, p.Resources))
	}
	err = chromedp.Do(ctx, c.open("index.html"), typeQuery("a"))
	if err != nil {
		return err
	}
	indexed, err := chromedp.Run(ctx, chromedp.Poll[[]string](`window.searchIndex?.map(e => new URL(e.href, location).href)`))
	if err != nil {
		return fmt.Errorf("load the search index: %w", err)
	}
	c.follow(pages, "the search index", indexed)
	return nil
}

func (c *checker) visit(ctx context.Context, page string) (content, error) {
	if err := chromedp.Do(ctx, c.open(page)); err != nil {
		return content{}, err
	}
	for _, w := range windows {
		if err := chromedp.Do(ctx, chromedp.EmulateViewport(w.width, w.height)); err != nil {
			return content{}, err
		}
		width, err := chromedp.Run(ctx, chromedp.Evaluate[int64](`document.documentElement.scrollWidth`))
		if err != nil {
			return content{}, err
		}
		if width > w.width {
			c.faultf("%s: is %d pixels wide in a window of %d", page, width, w.width)
		}
		if !strings.HasPrefix(page, "src/") {
			if err := c.screenshot(ctx, w, strings.TrimSuffix(strings.TrimSuffix(page, ".html"), "/index")); err != nil {
				return content{}, err
			}
		}
	}
	p, err := chromedp.Run(ctx, chromedp.Evaluate[content](readContent))
	slices.Sort(p.IDs)
	return p, err
}

// follow reports the links that lead out of the site's directory, or to no file or anchor.
func (c *checker) follow(pages map[string]content, from string, links []string) {
	for _, link := range links {
		u, err := url.Parse(link)
		if err != nil {
			c.faultf("%s: %v", from, err)
			continue
		}
		if u.Scheme != "file" {
			continue
		}
		c.links++
		file, inside := strings.CutPrefix(u.Path, c.site+"/")
		info, err := os.Stat(u.Path)
		_, anchored := slices.BinarySearch(pages[file].IDs, u.Fragment)
		if !inside || err != nil || info.IsDir() || u.Fragment != "" && !anchored {
			c.faultf("%s: dead link to %s", from, strings.TrimSuffix(file+"#"+u.Fragment, "#"))
		}
	}
}

func (c *checker) screenshot(ctx context.Context, w window, name string) error {
	if c.screenshots == "" {
		return nil
	}
	png, err := chromedp.Run(ctx, chromedp.CaptureScreenshot())
	if err != nil {
		return err
	}
	if err := os.MkdirAll(c.screenshots, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(c.screenshots, w.name+"-"+strings.ReplaceAll(name, "/", "-")+".png"), png, 0o644)
}
