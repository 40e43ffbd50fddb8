package site

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/fixture"
)

func TestBuild(t *testing.T) {
	repo := fixture.New(t)
	m, err := api.Load(repo.Root)
	if err != nil {
		t.Fatal(err)
	}
	files, err := Build(m)
	if err != nil {
		t.Fatal(err)
	}
	for file, wants := range map[string][]string{
		"index.html": {
			`<a href="docs/alphabet.html#second-part">`, `<a href="https://go.dev">`, `<code>a|b</code>`,
			`<code><a href="api/core/index.html#Stream">core.Stream</a></code>`,
			`core.<a href="api/core/index.html#Fast">Fast</a>`,
			`<a rel="next" href="docs/streams.html">`, // the table's order, not the text's or the alphabet's
		},
		"docs/streams.html": {
			`<a href="../api/core/index.html#Stream.Close">Stream.Close</a>`, `aria-current="page">Streams<`, `<p>Tasks</p>`,
			`s.<a href="../api/core/index.html#Stream.Close">Close</a>()`, `<code>Options</code>`, `#ErrClosed">ErrClosed</a></code>`,
			`#MemAllocAsync">cuMemAllocAsync</a></code>`,
		},
		"docs/alphabet.html": {
			`<img src="../src/docs/chart.svg" alt="A chart">`, `<img src="../src/docs/chart.svg" alt="">`,
			`href="../src/core/core.go.html#L22"`, `href="../src/cmd/index.html"`, `href="../api/index.html">the stubs`,
			`href="../NOTES.html"`, `echo &#34;&lt;b&gt;&#34;`,
		},
		"api/core/index.html": {
			"Opaque: no exported fields.", `id="Options.Mode">Mode</span> <a href="#Mode">Mode</a>`, `id="Safe"`, "for &lt;people&gt;",
			`<a href="https://pkg.go.dev/errors#Is">`, `<a href="#Stream.Close">Stream.Close</a>`, `id="example-NewStream"`, "&lt;nil&gt;",
		},
		"api/core/memory/index.html": {`core.<a href="../../../api/core/index.html#Stream">Stream</a>`},
		"src/core/core.go.html":      {`<span id="L23"><span class="k">type</span> Stream`},
		"src/cmd/tool/main.go.html":  {"Undocumented"},
		"src/docs/chart.svg":         {"<svg"},
		"NOTES.html":                 {`<h1 id="notes">`},
		IndexFile:                    {`"name":"memory.MemAllocAsync"`, `"c":["cuMemAllocAsync_v2"]`, `"c":["CU_MODE_FAST"]`, "A zebra reads"},
	} {
		for _, want := range wants {
			if !strings.Contains(string(files[file]), want) {
				t.Errorf("%s lacks %s", file, want)
			}
		}
	}
	for file, data := range files {
		for _, secret := range []string{"gpu.", "internal", "go: var", repo.Root} {
			if !strings.HasPrefix(file, sourceDir) && strings.Contains(string(data), secret) {
				t.Errorf("%s shows %q", file, secret)
			}
		}
	}

	repo.Remove("docs/chart.svg")
	if _, err := Build(m); err == nil || !strings.Contains(err.Error(), "docs/alphabet.md: link chart.svg") {
		t.Errorf("with an image missing, Build returns %v", err)
	}

	repo.Remove("docs")
	repo.Remove("README.md")
	if files, err = Build(m); err != nil || !strings.Contains(string(files["index.html"]), "Package memory has buffers.") {
		t.Errorf("with no guide, the front page does not list the packages: %v", err)
	}
}

func TestWriteReplacesOnlyASite(t *testing.T) {
	dir := t.TempDir()
	mine := filepath.Join(dir, "mine.txt")
	if err := os.WriteFile(mine, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if err := (Files{IndexFile: nil}).Write(dir); err == nil {
		t.Error("Write took a directory that is not a site")
	}
	if err := os.Remove(mine); err != nil {
		t.Fatal("Write deleted a file that was not its own:", err)
	}
	for _, page := range []string{"old.html", "new.html"} {
		if err := (Files{IndexFile: nil, page: nil}).Write(dir); err != nil {
			t.Fatal(err)
		}
	}
	if got, _ := filepath.Glob(filepath.Join(dir, "*.html")); !slices.Equal(got, []string{filepath.Join(dir, "new.html")}) {
		t.Errorf("after a second Write the pages are %v", got)
	}
}

func TestCNames(t *testing.T) {
	got := cNames("CUDA's cuInit, cuMemAlloc_v2, cuGLGetDevices, CUstream, CU_A_B and nvrtcGetPTX; not cuBLAS, cugo, CUBIN or cuInit again")
	want := []string{"cuInit", "cuMemAlloc_v2", "cuGLGetDevices", "CUstream", "CU_A_B", "nvrtcGetPTX"}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
