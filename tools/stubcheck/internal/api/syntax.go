package api

import "go/ast"

// ReceiverPrefix returns "T." for a method of T, and "" for a function.
func ReceiverPrefix(f *ast.FuncDecl) string {
	prefix := ""
	if f.Recv != nil && len(f.Recv.List) > 0 {
		ast.Inspect(f.Recv.List[0].Type, func(n ast.Node) bool {
			if id, ok := n.(*ast.Ident); ok && prefix == "" {
				prefix = id.Name + "."
			}
			return prefix == ""
		})
	}
	return prefix
}

// Fields returns the fields of a struct or the methods of an interface.
func Fields(spec *ast.TypeSpec) []*ast.Field {
	switch t := spec.Type.(type) {
	case *ast.StructType:
		return t.Fields.List
	case *ast.InterfaceType:
		return t.Methods.List
	}
	return nil
}
