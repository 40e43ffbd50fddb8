package main

import (
	"context"
	"fmt"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

// checkControls uses the menu and the search box as a reader would.
func (c *checker) checkControls(ctx context.Context, w window) error {
	if err := chromedp.Do(ctx, chromedp.EmulateViewport(w.width, w.height), c.open("index.html")); err != nil {
		return err
	}
	navShown := chromedp.Evaluate[bool](`document.getElementById("page-nav").checkVisibility()`)
	shown, err := chromedp.Run(ctx, navShown)
	if err != nil {
		return err
	}
	if !shown {
		if err := chromedp.Do(ctx, chromedp.Click(chromedp.CSS("#page-menu"))); err != nil {
			return err
		}
		if shown, err = chromedp.Run(ctx, navShown); err != nil {
			return err
		} else if !shown {
			c.faultf("the menu does not open in the %s window", w.name)
		}
		if err := c.screenshot(ctx, w, "menu"); err != nil {
			return err
		}
	}
	for _, s := range c.searches {
		if err := c.checkSearch(ctx, w, s); err != nil {
			return fmt.Errorf("search for %s: %w", s.query, err)
		}
	}
	return nil
}

// typeQuery presses "/" and types. KeyEvent would insert the slash although the page cancels it.
func typeQuery(query string) chromedp.Action[chromedp.Void] {
	return chromedp.Steps(chromedp.Func(func(ctx context.Context, t *chromedp.Target) error {
		_, err := cdp.Call(ctx, t, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: input.DispatchKeyEventTypeKeyDown, Key: "/", Text: "/"})
		return err
	}), chromedp.KeyEvent(query))
}

type result struct {
	Name string `json:"name"`
	Href string `json:"href"`
}

const firstResult = `query => {
	const results = document.getElementById("page-results"), first = results.querySelector("a");
	return results.dataset.query === query && results.checkVisibility() && {name: first?.firstChild.textContent ?? "", href: first?.href ?? ""};
}`

// arrived is true once the page at a URL has loaded, with its anchor in view and not under the bar.
const arrived = `location.href === %q && document.readyState === "complete" && (!location.hash || (top =>
	top >= document.querySelector("header").offsetHeight && top < innerHeight
)(document.querySelector(":target")?.getBoundingClientRect().top))`

func (c *checker) checkSearch(ctx context.Context, w window, s search) error {
	// Starting below the root tests the relative paths too.
	if err := chromedp.Do(ctx, c.open("api/index.html"), typeQuery(s.query)); err != nil {
		return err
	}
	first, err := chromedp.Run(ctx, chromedp.PollFunction[result](firstResult, chromedp.WithPollingArgs(s.query)))
	if err != nil {
		return err
	}
	if err := c.screenshot(ctx, w, "search-"+s.query); err != nil {
		return err
	}
	if first.Name != s.want {
		c.faultf("search for %s finds %q first, want %s", s.query, first.Name, s.want)
		return nil
	}
	if err := chromedp.Do(ctx, chromedp.KeyEvent("\r")); err != nil {
		return err
	}
	// Poll would end with the page that is being left.
	for deadline := time.Now().Add(time.Minute); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if ok, err := chromedp.Run(ctx, chromedp.Evaluate[bool](fmt.Sprintf(arrived, first.Href))); err == nil && ok {
			return c.screenshot(ctx, w, "found-"+s.query)
		}
	}
	c.faultf("search for %s: Enter does not bring %s into view in the %s window", s.query, s.want, w.name)
	return ctx.Err()
}
