// Package api models the public API of a module, for the stubs, the checks and the site.
package api

import (
	"go/token"
	"go/types"
	"path"
	"slices"
	"strings"

	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
)

// Module is the public part of a Go module.
type Module struct {
	Root     string     // absolute directory
	Path     string     // module path
	Packages []*Package // by import path

	fset     *token.FileSet
	importer types.Importer
	exports  map[string]string // import path -> file of export data
	std      map[string]string // package name -> import path; filled on first use
}

// Package is a public package.
type Package struct {
	Name     string
	Path     string
	Dir      string // relative to the module's root
	Doc      string
	Synopsis string
	Pos      diag.Pos
	Types    *types.Package
	Decls    []*Decl // constants, variables, functions, then types
	Examples []Example
	Symbols  map[string]*Symbol // by Symbol.Name

	Generated map[string]bool // by Pos.File

	imports      map[string]string // name used in the source -> import path
	overInternal []*Decl           // types defined over an internal one that cannot be shown as opaque
}

// Kind says what a name is.
type Kind string

// The kinds of name.
const (
	Const  Kind = "const"
	Var    Kind = "var"
	Func   Kind = "func"
	Type   Kind = "type"
	Method Kind = "method"
	Field  Kind = "field"
)

// Decl is a declaration as users see it.
type Decl struct {
	Kind     Kind
	Name     string // empty for constants and variables
	Doc      string
	Code     string // formatted Go, without Doc and without a body
	Pos      diag.Pos
	Opaque   bool      // a struct defined over an internal one
	Symbols  []*Symbol // the names that Code declares
	Members  []*Decl   // a type's constants, variables, constructors and methods
	Examples []Example
}

// Symbol is an exported name: "Name", or "Type.Name" for a method or field.
type Symbol struct {
	Name string
	Kind Kind
	Doc  string // its own comment, if it has one
	Pos  diag.Pos

	covered bool // an enclosing comment documents it
}

// Example is an Example function from a package's tests.
type Example struct {
	Suffix, Doc, Code, Output string
}

// Label is the package's short name in lists: its directory, or its name at the module's root.
func (p *Package) Label() string {
	if p.Dir == "." {
		return p.Name
	}
	return p.Dir
}

// AllDecls returns the declarations with each type's members after it.
func (p *Package) AllDecls() []*Decl {
	var all []*Decl
	for _, d := range p.Decls {
		all = append(append(all, d), d.Members...)
	}
	return all
}

// Package returns the public package with the given import path, directory or name, or nil.
func (m *Module) Package(name string) *Package {
	i := slices.IndexFunc(m.Packages, func(p *Package) bool { return p.Path == name || p.Dir == name })
	if i < 0 {
		i = slices.IndexFunc(m.Packages, func(p *Package) bool { return p.Name == name })
	}
	if i < 0 {
		return nil
	}
	return m.Packages[i]
}

// Anchor returns the longest prefix of a dotted name that is a symbol of p, or "".
func (p *Package) Anchor(name string) string {
	for name != "" && p.Symbols[name] == nil {
		name = strings.TrimSuffix(name, path.Ext(name))
		if !strings.Contains(name, ".") && p.Symbols[name] == nil {
			return ""
		}
	}
	return name
}

// Resolves reports whether pkg exports a dotted name such as "Type.Field.Method".
func Resolves(pkg *types.Package, name string) bool {
	parts := strings.Split(name, ".")
	obj := pkg.Scope().Lookup(parts[0])
	for _, part := range parts[1:] {
		if obj == nil || !obj.Exported() {
			return false
		}
		obj, _, _ = types.LookupFieldOrMethod(obj.Type(), true, nil, part)
	}
	return obj != nil && obj.Exported()
}

// IsInternal reports whether an import path has an "internal" element.
func IsInternal(importPath string) bool {
	return slices.Contains(strings.Split(importPath, "/"), "internal")
}
