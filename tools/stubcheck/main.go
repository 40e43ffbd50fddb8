// Stubcheck keeps docs/api and the guides in step with the code.
// Run it from the repository root; docs/contributing.md lists its checks.
//
// Usage:
//
//	go run ./tools/stubcheck [-write] [-base REV]
//
// It exits with 1 if it has findings, and with 2 if it could not check.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/compat"
	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
	"github.com/cugo/cugo/tools/stubcheck/internal/guide"
	"github.com/cugo/cugo/tools/stubcheck/internal/stubs"
)

func main() { os.Exit(run(".", os.Args[1:], os.Stdout, os.Stderr)) }

func run(root string, args []string, stdout, stderr io.Writer) int {
	flags := flag.NewFlagSet("stubcheck", flag.ContinueOnError)
	flags.SetOutput(stderr)
	write := flags.Bool("write", false, "rewrite "+stubs.Dir+" from the code")
	base := flags.String("base", "", "fail on an incompatible API change since git `revision`")
	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		return 2
	}
	if flags.NArg() > 0 {
		fmt.Fprintf(stderr, "stubcheck: unexpected argument %q; it always checks the whole module\n", flags.Arg(0))
		return 2
	}
	findings, stale, err := check(root, *write, *base)
	if err != nil {
		fmt.Fprintln(stderr, "stubcheck:", err)
		return 2
	}
	for _, f := range findings {
		fmt.Fprintln(stdout, f)
	}
	if stale {
		fmt.Fprintln(stderr, "stubcheck: if the code is right, run: go run ./tools/stubcheck -write")
	}
	if len(findings) > 0 {
		return 1
	}
	return 0
}

// check returns the findings, and whether -write would clear some of them.
func check(root string, write bool, base string) (findings diag.List, stale bool, err error) {
	m, err := api.Load(root)
	if err != nil {
		return nil, false, err
	}
	if len(m.Packages) == 0 {
		return nil, false, fmt.Errorf("module %s has no public package; run from the repository root", m.Path)
	}
	drift, dropped, err := stubs.Compare(m)
	if err != nil {
		return nil, false, err
	}
	if write {
		if err := stubs.Write(m); err != nil {
			return nil, false, err
		}
		drift = nil
	}
	pages, err := guide.Load(m.Root)
	if err != nil {
		return nil, false, err
	}
	inGuides, err := guide.Check(m, pages, dropped)
	if err != nil {
		return nil, false, err
	}
	var breaks diag.List
	if base != "" {
		if breaks, err = compat.Check(m, base); err != nil {
			return nil, false, err
		}
	}
	return slices.Concat(drift, m.Check(), inGuides, breaks).Sorted(), len(drift) > 0, nil
}
