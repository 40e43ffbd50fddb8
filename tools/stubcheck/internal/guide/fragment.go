package guide

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strings"

	"golang.org/x/tools/go/ast/astutil"

	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
)

// wrapper names the function that holds a fragment's statements.
const wrapper = "_fragment"

// source is Go code and the place where it starts.
type source struct {
	pos  diag.Pos
	code string
}

// located returns part of the code, after a directive that makes errors point at its true line.
func (s source) located(start, end int) string {
	return fmt.Sprintf("/*line %s:%d*/%s", s.pos.File, s.pos.Line+strings.Count(s.code[:start], "\n"), s.code[start:end])
}

func (s source) isFile() bool {
	chunks := s.chunks()
	return len(chunks) > 0 && chunks[0].first == token.PACKAGE
}

// chunk is the code between two semicolons that no bracket encloses.
type chunk struct {
	first      token.Token
	start, end int
}

func (s source) chunks() []chunk {
	var chunks []chunk
	depth, open := 0, false
	Scan(s.code, func(offset int, tok token.Token, _ string) {
		if tok == token.COMMENT {
			return
		}
		if !open {
			if len(chunks) > 0 {
				chunks[len(chunks)-1].end = offset
			}
			chunks, open = append(chunks, chunk{tok, offset, len(s.code)}), true
		}
		switch tok {
		case token.LPAREN, token.LBRACE, token.LBRACK:
			depth++
		case token.RPAREN, token.RBRACE, token.RBRACK:
			depth--
		case token.SEMICOLON:
			open = depth > 0
		}
	})
	return chunks
}

// asFile makes a file of a fragment: declarations at the top level, statements in a function.
func (s source) asFile() string {
	chunks := s.chunks()
	isDecl := func(c chunk) bool {
		if c.first == token.FUNC {
			// A function literal that is called is a statement.
			code := s.code[c.start:c.end]
			expr, _ := parser.ParseExpr(code)
			_, called := expr.(*ast.CallExpr)
			_, err := parser.ParseFile(token.NewFileSet(), "", "package p\n"+code, parser.SkipObjectResolution)
			return err == nil || !called
		}
		return c.first == token.IMPORT || c.first == token.TYPE || c.first == token.CONST
	}
	hasStatements := slices.ContainsFunc(chunks, func(c chunk) bool { return !isDecl(c) && c.first != token.VAR })
	var top, body strings.Builder
	for _, c := range chunks {
		if isDecl(c) || !hasStatements {
			top.WriteString(s.located(c.start, c.end) + "\n")
		} else {
			body.WriteString(s.located(c.start, c.end))
		}
	}
	if hasStatements {
		end := len(strings.TrimRight(s.code, "\n"))
		fmt.Fprintf(&top, "func %s() {\n%s\n%s}", wrapper, &body, s.located(end, end))
	}
	return "package block\n" + top.String()
}

// allowReturns turns each return statement of the wrapper into a call that takes any arguments.
func allowReturns(fn *ast.FuncDecl) {
	astutil.Apply(fn.Body, func(c *astutil.Cursor) bool {
		switch n := c.Node().(type) {
		case *ast.FuncLit:
			return false
		case *ast.ReturnStmt:
			params := &ast.FieldList{List: []*ast.Field{{Type: &ast.Ellipsis{Elt: ast.NewIdent("any")}}}}
			sink := &ast.FuncLit{Type: &ast.FuncType{Func: n.Pos(), Params: params}, Body: &ast.BlockStmt{Lbrace: n.Pos(), Rbrace: n.Pos()}}
			c.Replace(&ast.ExprStmt{X: &ast.CallExpr{Fun: sink, Args: n.Results, Rparen: n.End()}})
			return false
		}
		return true
	}, nil)
}

// topLevel returns the identifiers that f declares in the package's scope.
func topLevel(f *ast.File) []*ast.Ident {
	var names []*ast.Ident
	for _, decl := range f.Decls {
		switch d := decl.(type) {
		case *ast.FuncDecl:
			if d.Recv == nil {
				names = append(names, d.Name)
			}
		case *ast.GenDecl:
			for _, spec := range d.Specs {
				switch s := spec.(type) {
				case *ast.ValueSpec:
					names = append(names, s.Names...)
				case *ast.TypeSpec:
					names = append(names, s.Name)
				}
			}
		}
	}
	return names
}
