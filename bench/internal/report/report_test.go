package report

import "testing"

func TestSummarize(t *testing.T) {
	got := Summarize("a", []float64{40, 10, 1000, 20})
	if want := (Figure{Who: "a", Median: 30, Low: 17.5, High: 280, Samples: 4}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestJudge(t *testing.T) {
	figures := []Figure{{Who: "a", Median: 110, Allocs: new(1.0)}, {Who: "b", Median: 100}, {Who: "c", Median: 439}}
	for _, test := range []struct {
		check  Check
		met    bool
		result string
	}{
		{Check{Kind: AtMost, Against: "b", Limit: 1.1}, true, "1.10x b"},
		{Check{Kind: AtMost, Against: "b", Limit: 1.09}, false, "1.10x b"},
		{Check{Kind: Faster, Against: "c", Limit: 3}, true, "3.9x faster than c"},
		{Check{Kind: Faster, Against: "c", Limit: 4}, false, "3.9x faster than c"},
		{Check{Kind: Faster, Against: "absent", Limit: 4}, false, "not measured (4x faster than absent)"},
		{Check{Kind: Allocs, Limit: 1}, true, "1 heap allocation"},
		{Check{Kind: Allocs}, false, "1 heap allocation"},
		{Check{Kind: Excess, Against: "b", Limit: 9}, false, "10 ns above b"},
		{Check{Kind: Excess, Against: "c", Limit: 9}, true, "0 ns above c"},
	} {
		test.check.Who = "a"
		row := Row{Figures: figures, Checks: []Check{test.check}}
		if row.Judge(); row.Met != test.met || row.Results() != test.result {
			t.Errorf("%s: got %v and %q, want %v and %q", row.Target, row.Met, row.Results(), test.met, test.result)
		}
		row.Error = "wrong result"
		if row.Judge(); row.Met {
			t.Errorf("%s: a row that failed counts as met", row.Target)
		}
	}
}

func TestTime(t *testing.T) {
	for ns, want := range map[float64]string{0: "0 ns", 276.4: "276 ns", 999.7: "1 µs", 3376: "3.38 µs", 32122127: "32.1 ms"} {
		if got := Time(ns); got != want {
			t.Errorf("Time(%v) is %q, want %q", ns, got, want)
		}
	}
}
