package core

import (
	"errors"
	"slices"

	"github.com/cugo/cugo/bindings"
	"github.com/cugo/cugo/internal/errs"
)

// Param is what a kernel's source says of one parameter. It serves the code that "cugo gen" generates,
// through [Module.DeclaredKernel].
type Param struct {
	Name    string // for messages
	Size    int    // in bytes, which is 8 for a pointer
	Align   int    // of what a pointer points to: a power of two, or 0 for any address
	Written bool   // it is a pointer, and not to const
}

// DeclaredKernel serves the code that "cugo gen" generates; other code calls [Module.Kernel]. It finds a kernel
// by its symbol. name is the source's name for it, which messages and [Kernel.Name] give.
//
// It fails unless the count and the sizes of params are the kernel's own. Launches then also refuse a
// buffer that is not aligned, and a read-only one for a parameter that is written.
func (m *Module) DeclaredKernel(name, symbol string, params ...Param) (*Kernel, error) {
	k, err := m.findKernel(name, symbol)
	if errors.Is(err, bindings.ErrNotFound) {
		return nil, errs.Invalid("the module has no symbol %q, for kernel %s (%w)", symbol, name, bindings.ErrNotFound)
	}
	if err != nil {
		return nil, err
	}
	if len(params) != len(k.params) {
		return nil, errs.Invalid("kernel %s has %d parameters, and is declared with %d", name, len(k.params), len(params))
	}
	for i, p := range params {
		if p.Size != k.params[i].Size {
			return nil, errs.Invalid("parameter %d of kernel %s has %d bytes, and is declared with %d", i+1, name, k.params[i].Size, p.Size)
		}
		if p.Align < 0 || p.Align&(p.Align-1) != 0 {
			return nil, errs.Invalid("parameter %d of kernel %s is declared with alignment %d, which is no power of two", i+1, name, p.Align)
		}
	}
	k.params = slices.Clone(params)
	return k, nil
}
