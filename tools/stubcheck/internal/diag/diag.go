// Package diag collects findings that point at a line of the repository.
package diag

import (
	"cmp"
	"fmt"
	"slices"
)

// Pos is a line of a file. File is slash-separated and relative to the repository root.
type Pos struct {
	File string
	Line int
}

func (p Pos) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Finding is one fault.
type Finding struct {
	Pos     Pos
	Message string
}

func (f Finding) String() string { return f.Pos.String() + ": " + f.Message }

// List is a set of findings.
type List []Finding

// Addf adds a finding.
func (l *List) Addf(pos Pos, format string, args ...any) {
	*l = append(*l, Finding{pos, fmt.Sprintf(format, args...)})
}

// Sorted returns the findings by file and line, without repeats.
func (l List) Sorted() List {
	return slices.Compact(slices.SortedFunc(slices.Values(l), func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Pos.File, b.Pos.File), cmp.Compare(a.Pos.Line, b.Pos.Line), cmp.Compare(a.Message, b.Message))
	}))
}
