package bench

import (
	"fmt"
	"io"
	"slices"

	"github.com/jobrun/jobrun/cli/watch"
)

func whole(value float64) string { return watch.Grouped(int64(value + 0.5)) }

func duration(seconds float64) string {
	switch {
	case seconds < 1e-3:
		return fmt.Sprintf("%.0f µs", seconds*1e6)
	case seconds < 1:
		return fmt.Sprintf("%.1f ms", seconds*1e3)
	}
	return fmt.Sprintf("%.2f s", seconds)
}

// spread is half the range of the runs, as a share of their median.
func (s Spread) spread() string { return "±" + percent((s.Max-s.Min)/2/s.Median) }

func (c *Change) String() string {
	switch {
	case c == nil:
		return ""
	case c.Regressed:
		return fmt.Sprintf("%+.0f%% REGRESSED", 100*(c.Ratio-1))
	}
	return fmt.Sprintf("%+.0f%%", 100*(c.Ratio-1))
}

// table has a header and rows, of which the first column is a name and the others are figures.
type table [][]string

func (r *Result) overview() table {
	t := table{{"case", "rows/s", "spread", "MB/s", "p50", "p99", "cores", "peak MB"}}
	compared := slices.ContainsFunc(r.Cases, func(c Case) bool { return c.Baseline != nil })
	if compared {
		t[0] = append(t[0], "baseline")
	}
	for _, c := range r.Cases {
		row := []string{
			c.Name, whole(c.RowsPerSecond.Median), c.RowsPerSecond.spread(), fmt.Sprintf("%.1f", c.BytesPerSecond.Median/1e6),
			duration(c.Latency.P50), duration(c.Latency.P99), fmt.Sprintf("%.1f", c.Cores), whole(float64(c.PeakBytes) / 1e6), c.Baseline.String(),
		}
		if c.BytesPerSecond.Median == 0 { // generate reads none
			row[3] = "-"
		}
		if c.Runs == 1 {
			row[2] = "1 run"
		}
		t = append(t, row[:len(t[0])])
	}
	return t
}

func (c *Case) componentTable() table {
	t := table{{"component", "share", "on executors", "in turn", "rows in", "rows out"}}
	for _, p := range c.Components {
		t = append(t, []string{p.Name, percent(p.Share), duration(p.BusySeconds), duration(p.SerialSeconds), watch.Grouped(p.RowsIn), watch.Grouped(p.RowsOut)})
	}
	return t
}

// facts are the sentences about a case that no table has.
func (c *Case) facts() []string {
	facts := []string{
		fmt.Sprintf("A run: %s rows in %s, with %s of CPU time (executors: %d)", watch.Grouped(c.Rows), duration(c.Seconds.Median), duration(c.CPUSeconds.Median), c.Executors),
		fmt.Sprintf("Latency: p50 %s, p90 %s, p99 %s, max %s", duration(c.Latency.P50), duration(c.Latency.P90), duration(c.Latency.P99), duration(c.Latency.Max)),
		fmt.Sprintf("Serial share: %s of the CPU time is work that one component does in turn", percent(c.SerialShare)),
	}
	for _, p := range c.Pools {
		facts = append(facts, fmt.Sprintf("Pools of %s: at most %d connections open, %s waits", p.Connection, p.MaxOpen, watch.Grouped(p.Waits)))
	}
	return facts
}

func (c *Case) findings() []string {
	var findings []string
	for _, note := range c.Notes {
		findings = append(findings, "Note: "+note)
	}
	return append(findings, "Bottleneck: "+c.Bottleneck)
}

// Print writes the result for a terminal. Components are shown only if there is just one case.
func (r *Result) Print(w io.Writer) {
	watch.PrintTable(w, r.overview())
	fmt.Fprintln(w)
	var lines []string
	if c := &r.Cases[0]; len(r.Cases) == 1 {
		watch.PrintTable(w, c.componentTable())
		lines = slices.Concat([]string{""}, c.facts(), c.findings())
	} else {
		for _, c := range r.Cases {
			lines = append(lines, c.Name)
			for _, finding := range c.findings() {
				lines = append(lines, "  "+finding)
			}
		}
	}
	for _, line := range lines {
		fmt.Fprintln(w, watch.Printable(line))
	}
}
