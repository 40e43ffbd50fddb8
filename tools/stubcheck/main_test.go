package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/cugo/cugo/tools/stubcheck/internal/fixture"
)

const (
	code = "core/core.go"
	stub = "docs/api/core.go.txt"
)

// expect runs stubcheck. It must print one line that starts with each of want, in order, and no other.
func expect(t *testing.T, m fixture.Module, args string, want ...string) {
	t.Helper()
	var stdout, stderr strings.Builder
	status := run(m.Root, strings.Fields(args), &stdout, &stderr)
	got := strings.FieldsFunc(stdout.String(), func(r rune) bool { return r == '\n' })
	ok := status == min(len(want), 1) && len(got) == len(want)
	for i := 0; ok && i < len(want); i++ {
		ok = strings.HasPrefix(got[i], want[i])
	}
	if !ok {
		t.Fatalf("stubcheck %s exited with %d:\n%s%s\nwant:\n%s", args, status, &stdout, &stderr, strings.Join(want, "\n"))
	}
}

func module(t *testing.T) fixture.Module {
	t.Parallel()
	return fixture.New(t)
}

func TestWrite(t *testing.T) {
	m := module(t)
	expect(t, m, "",
		"core/core.go:8: package core has no stub docs/api/core.go.txt",
		"core/memory/memory.go:4: package memory has no stub docs/api/core/memory.go.txt")
	expect(t, m, "-write")
	expect(t, m, "")
	got := m.Read(stub)
	for _, want := range []string{
		"// Stream is a queue of work.\ntype Stream struct {\n\t// Opaque: no exported fields.\n}\n",
		"// Close frees s.\nfunc (s *Stream) Close() error\n",
		"const Limit = 64\n", "var ErrClosed error\n", "Safe Mode = 1\n",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the stub lacks %q:\n%s", want, got)
		}
	}
	for _, secret := range []string{"gpu", "internal", "hidden"} {
		if strings.Contains(got, secret) {
			t.Errorf("the stub shows %q:\n%s", secret, got)
		}
	}
}

func TestCodeDrifts(t *testing.T) {
	m := module(t)
	expect(t, m, "-write")
	m.Replace(code, "is a queue of work", "is a line of work")
	m.Replace(code, "Name string", "Name []byte")
	m.Replace(code, "\tSafe\n", "\tSure\n")
	m.Replace("internal/gpu/gpu.go", "= 64", "= 65")
	m.Replace("core/memory/memory.go", "size int) *Buffer", "size int, more ...int) *Buffer")
	m.Write("core/new.go", "package core\n\n// Sync waits.\nfunc (s *Stream) Sync() {}\n")
	expect(t, m, "",
		"core/core.go:46: core.Sure is in the code but not in docs/api/core.go.txt",
		"core/new.go:4: core.Stream.Sync is in the code but not in",
		`docs/api/core.go.txt:13: core.Limit differs from core/core.go:20: the stub has "const Limit = 64", the code "const Limit = 65"`,
		"docs/api/core.go.txt:24: core.Safe is in the stub but not in the code",
		"docs/api/core.go.txt:31: core.Options.Name differs from core/core.go:35",
		"docs/api/core.go.txt:36: core.Stream differs from core/core.go:23",
		"docs/api/core/memory.go.txt:12: memory.MemAllocAsync differs from core/memory/memory.go:12")
	expect(t, m, "-write")
	expect(t, m, "")
}

func TestStubsDrift(t *testing.T) {
	m := module(t)
	expect(t, m, "-write")
	m.Replace(stub, "DO NOT EDIT", "EDIT")
	m.Replace("docs/api/core/memory.go.txt", "type Buffer", "type type")
	m.Write("docs/api/gone.go.txt", "package gone\n")
	expect(t, m, "",
		"docs/api/core.go.txt:1: the stub of core differs from the code in order or layout",
		"docs/api/core/memory.go.txt:7: the stub does not parse",
		"docs/api/gone.go.txt:1: no public package has this stub")
	expect(t, m, "-write")
	expect(t, m, "")
}

func TestComments(t *testing.T) {
	m := module(t)
	m.Write("bare/bare.go", `package bare

const C = 1

var V int

func F() {}

type T struct{ Field int }

func (T) M() {}

// I is [Gone], [T.Gone], [core.Gone], [errors.Gone] and [nowhere.Gone], but [T.Field], [core.Stream.Close] and a[i] are fine.
type I interface{ M() }

// P has X.
type P struct{ X int }
`)
	expect(t, m, "-write",
		"bare/bare.go:1: package bare has no comment",
		"bare/bare.go:3: bare.C is exported and has no comment",
		"bare/bare.go:5: bare.V is exported and has no comment",
		"bare/bare.go:7: bare.F is exported and has no comment",
		"bare/bare.go:9: bare.T is exported and has no comment",
		"bare/bare.go:9: bare.T.Field is exported and has no comment",
		"bare/bare.go:11: bare.T.M is exported and has no comment",
		"bare/bare.go:14: bare.I.M is exported and has no comment",
		"bare/bare.go:14: bare.I: doc link [Gone] does not resolve",
		"bare/bare.go:14: bare.I: doc link [T.Gone] does not resolve",
		"bare/bare.go:14: bare.I: doc link [core.Gone] does not resolve",
		"bare/bare.go:14: bare.I: doc link [errors.Gone] does not resolve",
		"bare/bare.go:14: bare.I: doc link [nowhere.Gone] does not resolve")
}

func TestHiddenTypes(t *testing.T) {
	m := module(t)
	m.Write("core/leak.go", `package core

// typedef int word;
import "C"

import "example.com/lib/internal/gpu"

// Alias is a [gpu.Stream].
type Alias = gpu.Stream

// Open shows a field.
type Open gpu.Open

// Raw leaks.
func (s *Stream) Raw() map[int][]*gpu.Stream { return nil }

// Word leaks.
func Word() C.word { return 0 }

type inner struct{ X int }

func (inner) M() {}

// Outer promotes.
type Outer struct{ inner }

// Fine only uses C.
func Fine() int { return int(C.word(1)) }
`)
	expect(t, m, "-write",
		"core/leak.go:9: core.Alias mentions gpu.Stream, which users cannot import",
		"core/leak.go:9: core.Alias: doc link [gpu.Stream] points at an internal package",
		"core/leak.go:12: core.Open is defined over an internal type",
		"core/leak.go:15: core.Stream.Raw mentions gpu.Stream",
		"core/leak.go:18: core.Word mentions core._Ctype_",
		"core/leak.go:22: core.Outer.M is exported and has no comment",
		"core/leak.go:25: core.Outer.X is promoted from a hidden field")
}

func TestRenameFindsEveryPage(t *testing.T) {
	m := module(t)
	m.Write("python/README.md", "# Client\n\nIts `Options` is its own; core.Options is Go's.\n")
	expect(t, m, "-write")
	m.Replace(code, "Options", "Config")
	expect(t, m, "-write",
		"README.md:17: Go block does not compile: undefined: core.Options",
		"docs/streams.md:3: Options is no longer in the API",
		"python/README.md:3: core.Options does not resolve")
}

func TestNamesAndLinks(t *testing.T) {
	m := module(t)
	m.Write("docs/bad.md", strings.ReplaceAll(`# About core.InHeading

Prose has core.In_Prose, and core.Stream/memory.Second.
A span has 'core.Stream.Gone(x)' and 'Stream.Lost', but 'core.Options.Mode' is fine.

[No file](none.md), [no anchor](streams.md#none),
[no line](../core/core.go#L999), [outside](../../x), ![no image](none.svg)

<img src="none.png">

'''go
// See core.InComment.
'''
`, "'", "`"))
	expect(t, m, "-write",
		"docs/bad.md:1: core.InHeading does not resolve",
		"docs/bad.md:3: core.In_Prose does not resolve",
		"docs/bad.md:3: memory.Second does not resolve",
		"docs/bad.md:4: Stream.Lost does not resolve",
		"docs/bad.md:4: core.Stream.Gone does not resolve",
		"docs/bad.md:6: link none.md does not resolve",
		"docs/bad.md:6: link streams.md#none does not resolve",
		"docs/bad.md:7: link ../../x does not resolve",
		"docs/bad.md:7: link ../core/core.go#L999 does not resolve",
		"docs/bad.md:7: link none.svg does not resolve",
		"docs/bad.md:9: link none.png does not resolve",
		"docs/bad.md:12: core.InComment does not resolve")
}

func TestGoBlocks(t *testing.T) {
	m := module(t)
	block := func(name, before, code string) { m.Write("docs/"+name+".md", before+"\n```go\n"+code+"\n```\n") }
	block("a", "", "x := 1\ns.Close(x)")
	block("b", "", "use(unknown)")
	block("c", "", "if err != nil {\n\t...\n}")
	block("d", "", "package main\n\nfunc main() { unused := 1 }")
	block("e", "", "package main")
	block("f", "", "import \"example.com/lib/internal/gpu\"")
	block("g", "", "func f() int")
	block("h", "<!-- go: var s int -->", "s.Close()")
	m.Write("docs/i.md", "<!-- go: var s int -->\n\nText.\n")
	block("ok1", "", "type T struct{}\n\nfunc (T) M() {}\n\ns, err := core.NewStream(core.Options{})\ndefer s.Close()\nreturn T{}, err")
	block("ok2", "<!-- go: func use(*core.Stream) -->", "func() { use(s) }()\nreturn")
	block("ok3", "", "func s(err int) int { return err }")
	block("ok4", "", "if err != nil {\n\treturn nil, err\n}\nreturn core.NewStream(core.Options{})")
	block("ok5", "", "return core.NewStream(core.Options{})")
	const fails = ": Go block does not compile: "
	expect(t, m, "-write",
		"docs/a.md:4"+fails+"too many arguments in call to s.Close",
		"docs/b.md:3"+fails+"undefined: unknown",
		"docs/b.md:3"+fails+"undefined: use",
		"docs/c.md:4"+fails+"expected statement",
		"docs/d.md:5"+fails+"declared and not used: unused",
		"docs/e.md:3"+fails+"package main has no func main",
		"docs/f.md:3"+fails+"could not import example.com/lib/internal/gpu",
		"docs/g.md:3"+fails+"missing function body",
		"docs/h.md:3"+fails+"s.Close undefined",
		"docs/i.md:1: no Go block follows this go: comment")
}

func commit(t *testing.T, m fixture.Module) {
	t.Helper()
	for _, args := range []string{"init", "add .", "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -m base"} {
		cmd := exec.Command("git", strings.Fields(args)...)
		cmd.Dir = m.Root
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git %s: %v\n%s", args, err, out)
		}
	}
}

func TestBase(t *testing.T) {
	m := module(t)
	m.Write("extra/extra.go", "// Package extra goes away.\npackage extra\n")
	m.Write("go.work", "go 1.26.0\n\nuse ./missing\n") // must not hide the base's packages
	commit(t, m)
	m.Write("core/new.go", "package core\n\n// Sync is new.\nfunc (s *Stream) Sync() {}\n")
	m.Replace("internal/gpu/gpu.go", "handle uint64", "handles []uint64")
	expect(t, m, "-write -base HEAD")

	m.Remove("extra")
	m.Replace(code, "\tSafe\n", "")
	m.Replace("core/memory/memory.go", "size int", "size int64")
	m.Replace("docs/streams.md", "size int", "size int64")
	expect(t, m, "-write -base HEAD",
		"core/core.go:46: incompatible with HEAD: core.Safe: removed",
		"core/memory/memory.go:12: incompatible with HEAD: memory.MemAllocAsync: changed",
		"extra/extra.go:2: incompatible with HEAD: package example.com/lib/extra: removed")
}

func TestCannotCheck(t *testing.T) {
	m := module(t)
	refuses := func(root, args, want string) {
		t.Helper()
		var out strings.Builder
		if status := run(root, strings.Fields(args), &out, &out); status != 2 || !strings.Contains(out.String(), want) {
			t.Errorf("stubcheck %s exited with %d: %s\nwant 2 and %q", args, status, &out, want)
		}
	}
	refuses(t.TempDir(), "", "run from the repository root")
	refuses(m.Root, "./core", "unexpected argument")
	refuses(m.Root, "-write -base nowhere", `read revision "nowhere"`)
	gomod := m.Read("go.mod")
	m.Write("go.mod", gomod+"nonsense\n")
	commit(t, m)
	m.Write("go.mod", gomod)
	refuses(m.Root, "-base HEAD", "unknown directive: nonsense")
	before := m.Read(stub)
	m.Write("core/broken.go", "package core\n\nvar Broken int = nil\n")
	refuses(m.Root, "-write", "broken.go:3")
	if m.Read(stub) != before {
		t.Error("-write changed a stub although the code does not build")
	}
}
