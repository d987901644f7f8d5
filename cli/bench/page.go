package bench

import (
	_ "embed"
	"fmt"
	"html"
	"strings"

	"github.com/jobrun/jobrun/cli/bench/chart"
)

//go:embed head.html
var head string

// page builds HTML by hand, because html/template keeps the linker from dropping unused methods.
type page struct{ strings.Builder }

// element adds one element for each text.
func (p *page) element(tag string, texts ...string) {
	for _, text := range texts {
		fmt.Fprintf(p, "<%s>%s</%[1]s>\n", tag, html.EscapeString(text))
	}
}

func (p *page) table(t table) {
	p.WriteString("<div><table><tr>")
	p.element("th", t[0]...)
	for _, row := range t[1:] {
		p.WriteString("</tr><tr>")
		p.element("td", row...)
	}
	p.WriteString("</tr></table></div>\n")
}

// HTML returns the result as one page that needs no other file.
func (r *Result) HTML() []byte {
	rates := chart.Chart{Title: "Rows per second, the median; ticks mark the slowest and the fastest run"}
	latencies := chart.Chart{Title: "Latency at p99; a tick marks p50"}
	for _, c := range r.Cases {
		rate := c.RowsPerSecond
		rates.Bars = append(rates.Bars, chart.Bar{Label: c.Name, Value: rate.Median, Text: whole(rate.Median), Ticks: []float64{rate.Min, rate.Max}})
		latencies.Bars = append(latencies.Bars, chart.Bar{Label: c.Name, Value: c.Latency.P99, Text: duration(c.Latency.P99), Ticks: []float64{c.Latency.P50}})
	}
	var p page
	p.element("small", fmt.Sprintf("Version %s on %d cores, %s", r.Version, r.CPUs, r.Started.Format("2006-01-02 15:04 MST")))
	p.WriteString("<section>\n")
	p.table(r.overview())
	p.WriteString(chart.Bars(rates) + chart.Bars(latencies))
	for _, c := range r.Cases {
		shares := chart.Chart{Title: "Share of the time"}
		for _, component := range c.Components {
			shares.Bars = append(shares.Bars, chart.Bar{Label: component.Name, Value: component.Share, Text: percent(component.Share)})
		}
		p.WriteString("</section>\n<section>\n")
		p.element("h2", c.Name)
		p.element("p", c.findings()...)
		p.WriteString(chart.Bars(shares))
		p.table(c.componentTable())
		p.element("small", c.facts()...)
	}
	return []byte(head + p.String() + "</section>\n</html>\n")
}
