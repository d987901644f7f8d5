package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
)

// visitTasks are everyday jobs on a web log. Each has a name, and the extensions of its input and output.
var visitTasks = []struct{ name, in, out string }{
	{"json-json", "jsonl", "jsonl"},
	{"csv-csv", "csv", "csv"},
	{"csv-to-parquet", "csv", "parquet"},
	{"gzip-groups", "csv.gz", "csv"},
	{"parquet-to-csv", "parquet", "csv"},
	{"parquet-parquet", "parquet", "parquet"},
	{"range", "parquet", "parquet"},
	{"dates", "parquet", "parquet"},
	{"texts", "parquet", "parquet"},
	{"few-groups", "parquet", "csv"},
	{"many-groups", "parquet", "parquet"},
	{"parquet-lookup", "parquet", "parquet"},
	{"parquet-sort", "parquet", "parquet"},
}

func visitWorkloads() (all []workload) {
	for _, task := range visitTasks {
		all = append(all, workload{name: task.name, rows: fileRows, set: "visits", prepare: func(r *rig, rows int) []contender {
			name := filepath.Join("visits", task.name)
			f := fileTask{rig: r, name: name, in: r.visits(task.in, rows), out: "out." + task.out, rows: rows}
			switch task.name {
			case "parquet-lookup":
				f.params = []string{"users=" + r.users(rows)}
			case "range":
				f.params = []string{fmt.Sprint("low=", rows*2/5), fmt.Sprint("high=", rows*2/5+max(rows/200, 1))}
			case "parquet-sort":
				return []contender{inOrder(f, f.jobrun()), inOrder(f, f.duckdb()), inOrder(f, f.polars())}
			}
			return []contender{f.jobrun(), f.duckdb(), f.polars()}
		}})
	}
	return all
}

// polars times itself, so that the start of Python and the import can be left out.
func (f fileTask) polars() contender {
	c := f.contender("polars", "", f.out, func(dir string) sample {
		whole, printed := f.time(dir, f.environment(), "python3", f.peerFile("polars_peer.py"), filepath.Base(f.name))
		s := whole
		f.must(json.Unmarshal(printed, &s))
		s.WithStartUp = &whole
		return s
	})
	c.imports = "polars"
	return c
}

func (res result) polarsWithStartUp() (runs []sample) {
	for _, s := range res.Runs["polars"] {
		runs = append(runs, *s.WithStartUp)
	}
	return runs
}

// lead is the cost of the cheaper of DuckDB and Polars over jobrun's. It is not a number if neither has run.
func (res result) lead(of func(sample) float64) float64 {
	polars := res.Runs["polars"]
	if res.Workload == "range" { // it is so short that much of jobrun's time is its own start
		polars = res.polarsWithStartUp()
	}
	var peers []float64
	for _, runs := range [][]sample{res.Runs["duckdb"], polars} {
		if runs != nil {
			peers = append(peers, median(runs, of))
		}
	}
	if peers == nil || res.Runs[ours] == nil {
		return math.NaN()
	}
	return slices.Min(peers) / median(res.Runs[ours], of)
}

// printSummary prints the file workloads as a Markdown table, with the geometric mean of jobrun's lead.
func printSummary(out io.Writer, results []result) {
	seconds := func(s sample) float64 { return s.Seconds }
	cpuSeconds := func(s sample) float64 { return s.CPUSeconds }
	results = slices.DeleteFunc(slices.Clone(results), func(res result) bool { return math.IsNaN(res.lead(seconds)) })
	if len(results) == 0 {
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	row := func(cells ...string) { fmt.Fprintf(table, "| %s\t|\n", strings.Join(cells, "\t| ")) }
	row("Workload", "jobrun", "Peak MB", "DuckDB", "Polars", "Polars with start-up", "Ratio in wall time", "Ratio in CPU")
	row(slices.Repeat([]string{"---"}, 8)...)
	times := func(runs []sample) string {
		if runs == nil {
			return ""
		}
		return fmt.Sprintf("%.3f, %.3f", median(runs, seconds), median(runs, cpuSeconds))
	}
	meanWall, meanCPU := 1.0, 1.0
	for _, res := range results {
		inWall, inCPU := res.lead(seconds), res.lead(cpuSeconds)
		row("`"+res.Workload+"`", times(res.Runs[ours]), fmt.Sprintf("%.0f", median(res.Runs[ours], memory.of)/1e6),
			times(res.Runs["duckdb"]), times(res.Runs["polars"]), times(res.polarsWithStartUp()),
			fmt.Sprintf("%.2f", inWall), fmt.Sprintf("%.2f", inCPU))
		meanWall *= math.Pow(inWall, 1/float64(len(results)))
		meanCPU *= math.Pow(inCPU, 1/float64(len(results)))
	}
	row("Geometric mean", "", "", "", "", "", fmt.Sprintf("%.2f", meanWall), fmt.Sprintf("%.2f", meanCPU))
	fmt.Fprintln(out, "\nSeconds of wall time and of CPU. A ratio is the faster peer's time over jobrun's.")
	_ = table.Flush()
}
