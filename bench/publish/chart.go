package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"github.com/cugo/cugo/bench/internal/report"
)

// The chart's geometry, in pixels.
const (
	width, left, right = 760, 225, 730
	top, lineHeight    = 84, 24
)

// marks differ in shape as well as in colour. They are staggered, so that equal times show.
var marks = map[string]string{
	"C":         `<circle cy="-4" r="5" fill="#0072b2"/>`,
	"cuda.core": `<path d="M-4.5-4.5h9v9h-9z" fill="#009e73"/>`,
	"PyTorch":   `<path d="M0-1L6 10H-6z" fill="#d55e00"/>`,
}

// chart plots each contender's time over cugo's, on a logarithmic axis.
func chart(all []report.Row) string {
	rows := slices.DeleteFunc(slices.Clone(all), func(r report.Row) bool { return !isRace(&r) })
	octaves := func(r report.Row, f report.Figure) float64 {
		return math.Log2(f.Median / r.Figure(contenders[0]).Median)
	}
	low, high := -1.0, 1.0
	for _, r := range rows {
		for _, f := range r.Figures {
			if marks[f.Who] != "" {
				low, high = min(low, math.Floor(octaves(r, f))), max(high, math.Ceil(octaves(r, f)))
			}
		}
	}
	x := func(octaves float64) float64 { return left + (right-left)*(octaves-low)/(high-low) }
	bottom := top + lineHeight*len(rows)

	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" role="img" font-family="sans-serif" font-size="12" fill="#222">`, width, bottom+30)
	draw(`<title>Each contender's time as a multiple of cugo's</title>`)
	draw(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	draw(`<text x="12" y="24" font-size="15" font-weight="bold">Time as a multiple of cugo's: right of the line, cugo is faster</text>`)
	draw(`<text x="12" y="43" fill="#555">%s</text>`, html.EscapeString(all[0].Hardware))
	draw(`<text x="%d" y="72" text-anchor="end" font-weight="bold">cugo</text>`, left-15)
	for i, who := range contenders[1:] {
		draw(`<g transform="translate(%d 68)">%s<text x="11" y="4">%s</text></g>`, right-270+100*i, marks[who], who)
	}
	for i := 0; i < len(rows); i += 2 {
		draw(`<rect x="6" y="%d" width="%d" height="%d" fill="#f3f4f6"/>`, top+lineHeight*i, width-12, lineHeight)
	}
	for octave := low; octave <= high; octave++ {
		stroke := "#d4d4d8"
		if octave == 0 {
			stroke = "#222"
		}
		draw(`<path d="M%.1f %dV%d" stroke="%s"/>`, x(octave), top, bottom, stroke)
		draw(`<text x="%.1f" y="%d" text-anchor="middle">%gx</text>`, x(octave), bottom+18, math.Exp2(octave))
	}
	for i, r := range rows {
		y := top + lineHeight*i + lineHeight/2
		draw(`<text x="12" y="%d">%s</text>`, y+4, html.EscapeString(r.Name))
		draw(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-15, y+4, report.Time(r.Figure(contenders[0]).Median))
		for _, f := range slices.Backward(r.Figures) {
			if mark, ok := marks[f.Who]; ok {
				draw(`<g transform="translate(%.1f %d)" stroke="#fff">%s</g>`, x(octaves(r, f)), y, mark)
			}
		}
	}
	draw(`</svg>`)
	return svg.String()
}
