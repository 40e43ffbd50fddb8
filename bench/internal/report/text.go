package report

import (
	"fmt"
	"strings"
)

// Spread is half the distance between the quartiles, in percent of the median.
func (f *Figure) Spread() float64 { return 50 * (f.High - f.Low) / max(f.Median, 1) }

// Text gives the row as lines for a terminal.
func (r *Row) Text() string {
	var out strings.Builder
	verdict := "MISSED"
	if r.Error != "" {
		verdict = "FAILED"
	} else if r.Met {
		verdict = "met"
	}
	fmt.Fprintf(&out, "%-6s %s: %s\n", verdict, r.Name, r.Work)
	for _, f := range r.Figures {
		fmt.Fprintf(&out, "         %-16s %9s ±%2.0f%%", f.Who, f.Text(), f.Spread())
		if first := r.Figures[0]; f.Who != first.Who && first.Median > 0 {
			fmt.Fprintf(&out, "  %.2fx", f.Median/first.Median)
		}
		if f.Allocs != nil {
			fmt.Fprintf(&out, "  %s", allocations(*f.Allocs))
		}
		out.WriteByte('\n')
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&out, "         %s\n", note)
	}
	if r.Error != "" {
		fmt.Fprintf(&out, "         %s\n", r.Error)
	} else {
		fmt.Fprintf(&out, "         => %s (target: %s)\n", r.Results(), r.Target)
	}
	return out.String()
}
