// Site builds the documentation site. Run it from the repository root.
//
// Usage:
//
//	go run ./tools/stubcheck/cmd/site [-out DIR]
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/site"
)

func main() {
	out := flag.String("out", "site", "the `directory` to write; an earlier site in it is replaced")
	flag.Parse()
	if flag.NArg() > 0 || *out == "" {
		flag.Usage()
		os.Exit(2)
	}
	if err := build(*out); err != nil {
		fmt.Fprintln(os.Stderr, "site:", err)
		os.Exit(1)
	}
}

func build(out string) error {
	m, err := api.Load(".")
	if err != nil {
		return err
	}
	files, err := site.Build(m)
	if err != nil {
		return err
	}
	if err := files.Write(out); err != nil {
		return err
	}
	fmt.Printf("wrote %d files; open %s\n", len(files), filepath.Join(out, "index.html"))
	return nil
}
