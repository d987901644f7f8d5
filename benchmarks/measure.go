package main

import (
	"cmp"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"text/tabwriter"
)

// ours is the name under which jobrun runs with its default settings.
const ours = "jobrun"

// A workload is one task, done by several contenders.
type workload struct {
	name string
	// set is a name under which -only picks this workload with others.
	set  string
	rows int
	// warmUp adds a round that does not count, for a server that compiles as it runs.
	warmUp      bool
	prepare     func(r *rig, rows int) []contender
	comparisons []comparison
}

type contender struct {
	name string
	// needs is the program without which the contender is skipped.
	needs string
	// imports is likewise a module of the python3 on PATH.
	imports string
	// run does the task in an empty folder.
	run func(dir string) sample
	// output, if set, sums up what a run has left. It must be the same for all contenders of one group.
	output func(dir string) string
	group  string
}

type sample struct {
	Rows       int     `json:"rows"`
	Bytes      int64   `json:"bytes,omitempty"`
	Seconds    float64 `json:"seconds"`
	CPUSeconds float64 `json:"cpu_seconds"`
	PeakBytes  int64   `json:"peak_bytes"`
	P99Seconds float64 `json:"p99_seconds,omitempty"`
	// WithStartUp is the whole process, if the figures above leave out its start.
	WithStartUp *sample `json:"with_start_up,omitempty"`
}

// A cost is something of which less is better.
type cost struct {
	name string
	of   func(sample) float64
}

var (
	wall       = cost{"wall time", func(s sample) float64 { return s.Seconds / float64(s.Rows) }}
	cpu        = cost{"CPU time", func(s sample) float64 { return s.CPUSeconds / float64(s.Rows) }}
	cpuPerByte = cost{"CPU time per byte", func(s sample) float64 { return s.CPUSeconds / float64(s.Bytes) }}
	memory     = cost{"peak memory", func(s sample) float64 { return float64(s.PeakBytes) }}
	p99        = cost{"p99 latency", func(s sample) float64 { return s.P99Seconds }}
)

// A comparison is the ratio of two contenders' costs.
type comparison struct {
	of, to string
	cost   cost
}

// beside compares a peer's cost with jobrun's.
func beside(peer string, c cost) comparison { return comparison{of: peer, to: ours, cost: c} }

type ratio struct {
	Of    string  `json:"of"`
	To    string  `json:"to"`
	Cost  string  `json:"cost"`
	Ratio float64 `json:"ratio"`
}

type result struct {
	Set      string              `json:"set,omitempty"`
	Workload string              `json:"workload"`
	Runs     map[string][]sample `json:"runs"`
	Skipped  []string            `json:"skipped,omitempty"`
	Ratios   []ratio             `json:"ratios"`
}

func median(samples []sample, of func(sample) float64) float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = of(s)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// measure runs the contenders in turn, forwards and then backwards, so that a drift in the machine's speed favours none.
func (r *rig) measure(w workload) result {
	res := result{Set: w.set, Workload: w.name, Runs: map[string][]sample{}}
	contenders := slices.DeleteFunc(w.prepare(r, cmp.Or(r.rows, w.rows)), func(c contender) bool {
		why := r.whyNot(c)
		if why != "" {
			res.Skipped = append(res.Skipped, c.name+": "+why)
		}
		return why != ""
	})
	type output struct{ by, sum string }
	agreed := map[string]output{}
	order, first := slices.Clone(contenders), 0
	if w.warmUp && r.runs > 1 {
		first = -1
	}
	for round := first; round < r.runs; round++ {
		for _, c := range order {
			r.scope(func() {
				dir := r.TempDir()
				if s := c.run(dir); round >= 0 {
					res.Runs[c.name] = append(res.Runs[c.name], s)
				}
				if round != first || c.output == nil {
					return
				}
				got := output{c.name, c.output(dir)}
				if want, known := agreed[c.group]; !known {
					agreed[c.group] = got
				} else if got.sum != want.sum {
					r.Fatalf("the outputs differ: %s gave %s, and %s gave %s", want.by, want.sum, got.by, got.sum)
				}
			})
		}
		slices.Reverse(order)
	}
	for _, t := range w.comparisons {
		of, to := res.Runs[t.of], res.Runs[t.to]
		if of != nil && to != nil && min(median(of, t.cost.of), median(to, t.cost.of)) > 0 {
			res.Ratios = append(res.Ratios, ratio{t.of, t.to, t.cost.name, median(of, t.cost.of) / median(to, t.cost.of)})
		}
	}
	res.print(r.out, contenders)
	return res
}

func (r *rig) whyNot(c contender) string {
	if slices.Contains(r.without, strings.Fields(c.name)[0]) {
		return "left out"
	}
	if _, err := exec.LookPath(c.needs); c.needs != "" && err != nil {
		return "needs " + c.needs
	}
	if c.imports != "" {
		const find = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"
		if err := exec.CommandContext(r.ctx, "python3", "-c", find, c.imports).Run(); err != nil {
			return "needs a python3 with " + c.imports
		}
	}
	return ""
}

// require skips the present workload if the writer of its input is absent.
func (r *rig) require(writer contender) {
	if why := r.whyNot(writer); why != "" {
		r.Skipf("the writer of its input is absent (%s); try -writer jobrun", why)
	}
}

func (res result) print(out io.Writer, contenders []contender) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\trows\twall s\t(range)\tCPU s\trows/s\trows/CPU s\tpeak MB\n", res.Workload)
	for _, c := range contenders {
		runs := res.Runs[c.name]
		bySeconds := func(a, b sample) int { return cmp.Compare(a.Seconds, b.Seconds) }
		rows := float64(runs[0].Rows)
		fmt.Fprintf(table, "  %s\t%.0f\t%.3f\t%.3f-%.3f\t%.3f\t%.0f\t%.0f\t", c.name, rows, median(runs, wall.of)*rows,
			slices.MinFunc(runs, bySeconds).Seconds, slices.MaxFunc(runs, bySeconds).Seconds,
			median(runs, cpu.of)*rows, 1/median(runs, wall.of), 1/median(runs, cpu.of))
		if peak := median(runs, memory.of); peak > 0 {
			fmt.Fprintf(table, "%.0f", peak/1e6)
		}
		if latency := median(runs, p99.of); latency > 0 {
			fmt.Fprintf(table, "\tp99 %.2f ms", latency*1e3)
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush()
	for _, skipped := range res.Skipped {
		fmt.Fprintln(out, "  skipped", skipped)
	}
	fmt.Fprintln(out)
}

func printRatios(out io.Writer, results []result) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "workload\tcompared\tin\tratio")
	for _, res := range results {
		for _, r := range res.Ratios {
			fmt.Fprintf(table, "%s\t%s / %s\t%s\t%.2f\n", res.Workload, r.Of, r.To, r.Cost, r.Ratio)
		}
	}
	_ = table.Flush()
}
