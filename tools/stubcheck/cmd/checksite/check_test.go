//go:build browser

package main

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/fixture"
	"github.com/cugo/cugo/tools/stubcheck/internal/site"
)

// TestFindsPlantedFaults also shows that the rest of the site has none, and how search ranks.
func TestFindsPlantedFaults(t *testing.T) {
	m, err := api.Load(fixture.New(t).Root)
	if err != nil {
		t.Fatal(err)
	}
	files, err := site.Build(m)
	if err != nil {
		t.Fatal(err)
	}
	files["bad.html"] = []byte(`<!doctype html><a href="none.html">a</a> <a href="index.html#none">b</a>
		<p id="twice" style="width: 500px; margin: 0 -8px">c</p><p id="twice"></p><script>throw "planted"</script>`)
	o := options{site: t.TempDir(), browser: cmp.Or(os.Getenv("CHROMIUM"), "chromium"), searches: []search{
		{"cuMemAllocAsync", "memory.MemAllocAsync"}, // core.NewStream only mentions it
		{"cu_mode_fast", "core.Fast"},
		{"Stream.Close", "core.Stream.Close"},
		{"zebra", "Second part"},
		{"Missing", "core.Missing"},
	}}
	if err := files.Write(o.site); err != nil {
		t.Fatal(err)
	}
	r, err := check(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"bad.html: dead link to index.html#none",
		"bad.html: dead link to none.html",
		`bad.html: id "twice" is used twice`,
		"bad.html: is 500 pixels wide in a window of 390",
		"script error:",
		`search for Missing finds "" first`,
	}
	if !slices.EqualFunc(r.faults, want, strings.HasPrefix) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(r.faults, "\n"), strings.Join(want, "\n"))
	}
}
