// Package api merges the headers of several releases into one Go API: it
// picks the names, lays out the types and decides what each parameter is for.
package api

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cugo/cugo/gen/internal/header"
)

// Rules describes a library: how its names are spelled, and what its header
// cannot tell.
type Rules struct {
	Package  string
	Receiver string         // the type whose methods the functions are
	Status   string         // the typedef of the status code
	Prefix   *regexp.Regexp // what Go names drop
	Macros   *regexp.Regexp // the macros that become constants
	Scoped   bool           // calls carry a context and a capture mode
	Invalid  string         // the status for a bad argument
	NoMemory string         // the status for a failed allocation
	Reserved []string       // exported names of the hand-written files

	Opaque      []string            // structs that are only bytes to copy around
	ThreadBound []string            // functions that are about the calling thread
	Notes       map[string]string   // what more to say of a function or a constant
	Arrays      map[string][]string // array parameters, with the names that their counts go by
	Optional    []string            // array parameters that may be null beside their siblings
	Addresses   []string            // void pointers that never point to Go memory
	KeptOnError []string            // results that describe a failure
	Exceptions  map[string]string   // from "symbol.parameter" to its role
}

// API is everything that one Go package exports for a library.
type API struct {
	Rules   *Rules
	Types   []*Type
	Consts  []*Const
	Funcs   []*Func
	Lock    Lock
	Headers []*header.File

	typedefs map[string]*header.Typedef
	types    map[string]*Type
	names    *namer
	errs     []error
}

// Const is a Go constant.
type Const struct {
	*header.Const
	Go     string
	GoType string
	From   *header.File // the newest header that has it
}

// Func is a Go method.
type Func struct {
	*header.Function
	Go          string
	Since       int
	Args        []*Arg
	ThreadBound bool
	Note        string
	Text        bool // it returns a C string, not a status
}

// Build merges headers, oldest first. Names in lock keep their meaning. With
// strict, a rule that applies to nothing is an error.
func Build(rules *Rules, headers []*header.File, lock Lock, strict bool) (*API, error) {
	a := &API{
		Rules: rules, Headers: headers, Lock: Lock{},
		typedefs: map[string]*header.Typedef{}, types: map[string]*Type{},
	}
	a.names = newNamer(a, lock)
	for _, h := range headers {
		a.Lock[headerKey(h)] = filepath.Base(h.Path)
	}
	a.checkSignatures()
	a.buildTypes()
	a.buildConsts()
	a.buildFuncs()
	if strict {
		a.checkRules()
	}
	a.errs = append(a.errs, lock.broken(a.Lock)...)
	return a, errors.Join(a.errs...)
}

func (a *API) fail(pos, format string, args ...any) {
	a.errs = append(a.errs, fmt.Errorf("%s: %s", pos, fmt.Sprintf(format, args...)))
}

// merged is the newest declaration of a name.
type merged[T any] struct {
	decl         T
	oldest, from *header.File
}

// merge returns the union of the headers' declarations, in order of first appearance.
func merge[T any](headers []*header.File, list func(*header.File) []T, key func(T) string) []*merged[T] {
	var all []*merged[T]
	byKey := map[string]*merged[T]{}
	for _, h := range headers {
		for _, decl := range list(h) {
			m := byKey[key(decl)]
			if m == nil {
				m = &merged[T]{oldest: h}
				byKey[key(decl)] = m
				all = append(all, m)
			}
			m.decl, m.from = decl, h
		}
	}
	return all
}

func (a *API) buildConsts() {
	for _, m := range merge(a.Headers,
		func(h *header.File) []*header.Const { return h.Consts },
		func(c *header.Const) string { return c.Name }) {
		c := &Const{Const: m.decl, From: m.from}
		name := a.names.spell(c.Name)
		if c.Type != "" {
			t := a.lookup(c.Type)
			c.GoType = t.Go
			if !c.Macro {
				t.Values = append(t.Values, c)
			}
			if t.C == a.Rules.Status {
				name = statusName(name)
			}
		}
		c.Go = a.names.claim("const", c.Name, c.Pos, name, name+"Value")
		a.Lock["const "+c.Go] = c.Name
		a.Consts = append(a.Consts, c)
	}
}

// ConstName returns the Go name of a C constant.
func (a *API) ConstName(c string) string {
	if i := slices.IndexFunc(a.Consts, func(k *Const) bool { return k.Name == c }); i >= 0 {
		return a.Consts[i].Go
	}
	return ""
}

// Func returns the function with the given symbol, or nil.
func (a *API) Func(symbol string) *Func {
	if i := slices.IndexFunc(a.Funcs, func(f *Func) bool { return f.Symbol == symbol }); i >= 0 {
		return a.Funcs[i]
	}
	return nil
}

// checkSignatures makes sure that one declaration of a symbol serves every
// driver that has the symbol.
func (a *API) checkSignatures() {
	seen := map[string]*header.Function{}
	for _, h := range a.Headers {
		for _, f := range h.Functions {
			if old := seen[f.Symbol]; old != nil && old.Signature() != f.Signature() {
				a.fail(f.Pos, "%s takes %s, but %s at %s", f.Symbol, f.Signature(), old.Signature(), old.Pos)
			}
			seen[f.Symbol] = f
		}
	}
}

func (a *API) buildFuncs() {
	plain := map[string]string{} // from a base name to the symbol that it means
	for _, h := range a.Headers {
		for _, f := range h.Functions {
			if base, _ := SplitVersion(f.Symbol); base == f.Symbol || h.Renames[base] == f.Symbol {
				plain[base] = f.Symbol
			}
		}
	}
	for _, m := range merge(a.Headers,
		func(h *header.File) []*header.Function { return h.Functions },
		func(f *header.Function) string { return f.Symbol }) {
		f := &Func{Function: m.decl, Since: m.oldest.Version}
		base, version := SplitVersion(f.Symbol)
		name := a.names.spell(base)
		choices := []string{name, fmt.Sprint(name, "V", version)}
		if plain[base] != f.Symbol {
			choices = choices[1:]
		}
		f.Go = a.names.claim("func", f.Symbol, f.Pos, choices...)
		f.ThreadBound, f.Note = slices.Contains(a.Rules.ThreadBound, base), a.Rules.Notes[base]
		switch r := f.Result; {
		case isText(r):
			f.Text = true
		case r.Kind != header.Named || r.Name != a.Rules.Status:
			a.fail(f.Pos, "cannot express the result of %s", f.Symbol)
		}
		a.assignRoles(f)
		a.Lock["func "+f.Go] = f.Symbol + " " + f.signature()
		a.Funcs = append(a.Funcs, f)
	}
	slices.SortFunc(a.Funcs, func(x, y *Func) int { return strings.Compare(x.Symbol, y.Symbol) })
	for _, f := range a.Funcs {
		for _, arg := range f.Args {
			if arg.Role == Fetched && a.Func(arg.Operand) == nil {
				a.fail(f.Pos, "there is no function %s to give the length of %s", arg.Operand, arg.C)
			}
		}
	}
}

// checkRules reports the entries of the rule tables that have no effect.
func (a *API) checkRules() {
	used := map[string]bool{}
	for _, f := range a.Funcs {
		base, _ := SplitVersion(f.Symbol)
		used["thread-bound function "+base], used["note on "+base] = true, true
		for _, arg := range f.Args {
			used["exception "+f.Symbol+"."+arg.C] = arg.excepted
			for rule, applies := range map[string]bool{
				"array ": arg.Count != nil, "optional array ": arg.Optional,
				"address ": arg.Role == Address, "result kept on error ": arg.Kept,
			} {
				used[rule+arg.C] = used[rule+arg.C] || applies
			}
		}
	}
	for _, c := range a.Consts {
		used["note on "+c.Name] = true
	}
	for _, t := range a.Types {
		used["opaque type "+t.C] = t.Kind == Bytes
	}
	r := a.Rules
	for _, table := range []struct {
		what  string
		names []string
	}{
		{"exception ", sortedKeys(r.Exceptions)}, {"array ", sortedKeys(r.Arrays)}, {"optional array ", r.Optional},
		{"address ", r.Addresses}, {"result kept on error ", r.KeptOnError},
		{"thread-bound function ", r.ThreadBound}, {"note on ", sortedKeys(r.Notes)}, {"opaque type ", r.Opaque},
	} {
		for _, name := range table.names {
			if !used[table.what+name] {
				a.fail("rules for "+r.Package, "the %s%s no longer applies; remove it", table.what, name)
			}
		}
	}
}
