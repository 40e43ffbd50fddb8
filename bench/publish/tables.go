package main

import (
	"fmt"
	"strings"

	"github.com/cugo/cugo/bench/internal/report"
)

// contenders are the columns of the first table, and the marks of the chart.
var contenders = []string{"cugo", "C", "cuda.core", "PyTorch"}

// isRace tells the rows that compare cugo with others from those that compare it with itself.
func isRace(r *report.Row) bool {
	ours := r.Figure(contenders[0])
	return ours != nil && !ours.Percent
}

func cell(f *report.Figure) string {
	if f == nil {
		return ""
	}
	return strings.ReplaceAll(f.Text(), " ", "\u00a0") + fmt.Sprintf(" ±%.0f%%", f.Spread())
}

func verdict(r *report.Row) string {
	switch {
	case r.Error != "":
		return "**failed**"
	case r.Met:
		return "yes"
	}
	return "**no**"
}

func tables(rows []report.Row) string {
	var races, others strings.Builder
	met := 0
	for _, r := range rows {
		if r.Met {
			met++
		}
		var cells []string
		table := &races
		if isRace(&r) {
			for _, who := range contenders {
				cells = append(cells, cell(r.Figure(who)))
			}
		} else {
			for _, f := range r.Figures {
				cells = append(cells, f.Who+": "+cell(&f))
			}
			table, cells = &others, []string{strings.Join(cells, "; ")}
		}
		fmt.Fprintf(table, "| `%s` | %s | %s | %s | %s |\n", r.Name, strings.Join(cells, " | "), r.Results(), r.Target, verdict(&r))
	}
	return fmt.Sprintf(`
%s. %d of %d rows meet their targets.

| Row | %s | Result | Target | Met |
|---|--:|--:|--:|--:|---|---|---|
%s
| Row | Figures | Result | Target | Met |
|---|---|---|---|---|
%s
`, rows[0].Hardware, met, len(rows), strings.Join(contenders, " | "), &races, &others)
}
