// Package chart draws bar charts as SVG.
package chart

import (
	"fmt"
	"html"
	"math"
	"strings"
	"unicode/utf8"
)

// Chart is a list of horizontal bars.
type Chart struct {
	Title string
	Bars  []Bar
	// Logarithmic is for ratios: bars start at 1, and those below it point left.
	Logarithmic bool
}

// Bar is one value, with the words before and after it.
type Bar struct {
	Label, Text string
	Value       float64
	// Ticks are further values to mark, such as a target or the ends of a range.
	Ticks []float64
}

const (
	rowHeight   = 24
	letterWidth = 7
	plotWidth   = 360
	margin      = 12
)

// Bars returns an svg element, which can stand as a file or in a page. Its texts are escaped.
func Bars(c Chart) string {
	scale := func(value float64) float64 {
		if c.Logarithmic {
			return math.Log(max(value, 0.01))
		}
		return value
	}
	var low, high float64
	var labels, texts int
	for _, bar := range c.Bars {
		for _, value := range append([]float64{bar.Value}, bar.Ticks...) {
			low, high = min(low, scale(value)), max(high, scale(value))
		}
		labels, texts = max(labels, utf8.RuneCountInString(bar.Label)), max(texts, utf8.RuneCountInString(bar.Text))
	}
	left := 2*margin + labels*letterWidth
	x := func(scaled float64) float64 { return float64(left) + (scaled-low)/max(high-low, 1e-12)*plotWidth }
	width := max(left+plotWidth+texts*letterWidth, utf8.RuneCountInString(c.Title)*(letterWidth+1)) + 2*margin
	height := (len(c.Bars)+1)*rowHeight + 2*margin

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#1f2933">`, width, height)
	fmt.Fprintf(&svg, "\n"+`<title>%s</title><rect width="100%%" height="100%%" fill="#fff"/><text x="%d" y="%d" font-weight="bold">%[1]s</text>`+"\n", html.EscapeString(c.Title), margin, margin+12)
	for i, bar := range c.Bars {
		top, start, end := margin+(i+1)*rowHeight, x(0), x(scale(bar.Value))
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-margin, top+16, html.EscapeString(bar.Label))
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="16" fill="#5b9bd5"/>`, min(start, end), top+4, max(math.Abs(end-start), 1))
		for _, tick := range bar.Ticks {
			fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="2" height="20"/>`, x(scale(tick))-1, top+2)
		}
		// The numbers form a column, since one at the end of its row would seem to belong to the last tick.
		fmt.Fprintf(&svg, `<text x="%d" y="%d">%s</text>`+"\n", left+plotWidth+margin, top+16, html.EscapeString(bar.Text))
	}
	return svg.String() + "</svg>\n"
}
