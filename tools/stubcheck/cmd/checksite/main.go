// Checksite opens a built site from its files in headless Chromium. It fails on a dead link, an error in
// the console, a page wider than its window, and a search that does not lead where it should.
// Links to other sites are not followed.
//
// Usage:
//
//	go run ./tools/stubcheck/cmd/checksite [-site DIR] [-browser PATH] [-screenshots DIR] [-find QUERY=NAME]...
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

type options struct {
	site, browser, screenshots string
	searches                   []search
}

// search is a query, and the name of its first result.
type search struct{ query, want string }

func main() {
	var o options
	flag.StringVar(&o.site, "site", "site", "the site's `directory`")
	flag.StringVar(&o.browser, "browser", "chromium", "Chromium's name or `path`")
	flag.StringVar(&o.screenshots, "screenshots", "", "save screenshots in `directory`")
	flag.Func("find", "`QUERY=NAME`: searching for QUERY must lead to NAME", func(s string) error {
		query, want, _ := strings.Cut(s, "=")
		if query == "" || want == "" {
			return errors.New("want QUERY=NAME")
		}
		o.searches = append(o.searches, search{query, want})
		return nil
	})
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	os.Exit(run(o))
}

func run(o options) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	r, err := check(ctx, o)
	if err != nil {
		fmt.Fprintln(os.Stderr, "checksite:", err)
		return 2
	}
	for _, fault := range r.faults {
		fmt.Println(fault)
	}
	fmt.Printf("%d pages, %d links, %d searches: %d faults\n", r.pages, r.links, len(o.searches), len(r.faults))
	return min(len(r.faults), 1)
}
