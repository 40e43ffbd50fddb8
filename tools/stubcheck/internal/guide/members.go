package guide

import (
	"go/token"
	"go/types"
	"path/filepath"

	"github.com/cugo/cugo/tools/stubcheck/internal/api"
	"github.com/cugo/cugo/tools/stubcheck/internal/diag"
)

// Use is a method or field that a line of a Go block selects.
type Use struct {
	Pos  diag.Pos
	Name string
}

// Members says what each Use in pages means. The Ref has no package if the
// member is not the API's, or if the line selects two of that name.
func Members(m *api.Module, pages []*Page) (map[Use]Ref, error) {
	c, err := newBlockChecker(m)
	if err != nil {
		return nil, err
	}
	for _, p := range pages {
		if err := c.checkPage(p); err != nil {
			return nil, err
		}
	}
	return c.members, nil
}

func (c *blockChecker) noteMembers(fset *token.FileSet, info *types.Info) {
	for expr, sel := range info.Selections {
		recv := types.Unalias(sel.Recv())
		if ptr, ok := recv.(*types.Pointer); ok {
			recv = types.Unalias(ptr.Elem())
		}
		var ref Ref
		if named, ok := recv.(*types.Named); ok && named.Obj().Pkg() != nil {
			ref = Ref{Package: c.m.Package(named.Obj().Pkg().Path()), Name: named.Obj().Name() + "." + expr.Sel.Name}
		}
		at := fset.Position(expr.Sel.Pos())
		use := Use{diag.Pos{File: filepath.ToSlash(at.Filename), Line: at.Line}, expr.Sel.Name}
		if old, ok := c.members[use]; ok && old != ref {
			ref = Ref{}
		}
		c.members[use] = ref
	}
}
