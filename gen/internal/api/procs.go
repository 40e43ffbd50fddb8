package api

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cugo/cugo/gen/internal/header"
)

// Proc says which function cuGetProcAddress returns from a version on.
type Proc struct {
	header.Revision
	Func *Func // nil for a revision that is older than the headers
}

// Procs matches revisions with symbols: a function's second revision is its
// _v2, and so on. Each symbol must find one, with as many parameters.
func (a *API) Procs(revisions []header.Revision) ([]Proc, error) {
	revisions = slices.Clone(revisions)
	order := func(x, y header.Revision) int {
		return cmp.Or(cmp.Compare(x.Base, y.Base), cmp.Compare(x.Version, y.Version))
	}
	slices.Reverse(revisions) // the newest header's word counts
	slices.SortStableFunc(revisions, order)
	revisions = slices.CompactFunc(revisions, func(x, y header.Revision) bool { return order(x, y) == 0 })

	var procs []Proc
	var errs []error
	rank, matched := map[string]int{}, map[*Func]bool{}
	for _, r := range revisions {
		rank[r.Base]++
		symbol := r.Base
		if n := rank[r.Base]; n > 1 {
			symbol = fmt.Sprint(r.Base, "_v", n)
		}
		f := a.Func(symbol)
		if f != nil && len(f.Params) != r.Params {
			errs = append(errs, fmt.Errorf("%s: %s has %d parameters, but the revision %d of %s has %d",
				f.Pos, symbol, len(f.Params), r.Version, r.Base, r.Params))
		}
		matched[f] = true
		procs = append(procs, Proc{r, f})
	}
	for _, f := range a.Funcs {
		if !matched[f] {
			errs = append(errs, fmt.Errorf("%s: no revision in the typedefs header matches %s", f.Pos, f.Symbol))
		}
	}
	return procs, errors.Join(errs...)
}
