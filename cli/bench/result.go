package bench

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/executor"
)

// Result is all that was measured.
type Result struct {
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	CPUs    int       `json:"cpus"`
	Cases   []Case    `json:"cases"`
}

// Case is one job under one combination of settings.
type Case struct {
	Name      string `json:"name"`
	Executors int    `json:"executors"`
	Runs      int    `json:"runs"`
	// Rows and what follows Latency are those of the run in the middle.
	Rows           int64   `json:"rows"`
	Seconds        Spread  `json:"seconds"`
	RowsPerSecond  Spread  `json:"rows_per_second"`
	BytesPerSecond Spread  `json:"bytes_per_second"`
	CPUSeconds     Spread  `json:"cpu_seconds"`
	PeakBytes      uint64  `json:"peak_bytes"`
	Latency        Latency `json:"latency_seconds"`

	Cores float64 `json:"cores"`
	// SerialShare is the most time that one component worked in turn, as a part of the CPU time.
	SerialShare float64     `json:"serial_share"`
	Components  []Component `json:"components"`
	Pools       []Pool      `json:"pools,omitempty"`
	Bottleneck  string      `json:"bottleneck"`
	Notes       []string    `json:"notes,omitempty"`
	Baseline    *Change     `json:"baseline,omitempty"`
}

// Spread sums up one figure of several runs.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// Latency is the time from reading a row until every output has confirmed it, or a step has taken it in.
type Latency struct {
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
	P99 float64 `json:"p99"`
	Max float64 `json:"max"`
}

// Component is the time that one component took: on the executors, and in turn.
type Component struct {
	Name          string  `json:"name"`
	Type          string  `json:"type"`
	RowsIn        int64   `json:"rows_in"`
	RowsOut       int64   `json:"rows_out"`
	BusySeconds   float64 `json:"busy_seconds"`
	SerialSeconds float64 `json:"serial_seconds"`
	// Share is its part of the time of all components, from 0 to 1.
	Share float64 `json:"share"`
}

// Pool sums up the pools of one connection.
type Pool struct {
	Connection string `json:"connection"`
	MaxOpen    int64  `json:"max_open"`
	Waits      int64  `json:"waits"`
}

// Change compares a case with the one of the same name in an earlier result.
type Change struct {
	RowsPerSecond Spread `json:"rows_per_second"`
	// Ratio is the present median over the earlier one.
	Ratio     float64 `json:"ratio"`
	Regressed bool    `json:"regressed"`
}

func spreadOf(runs []*run, of func(*run) float64) Spread {
	values := make([]float64, len(runs))
	for i, r := range runs {
		values[i] = of(r)
	}
	slices.Sort(values)
	last := len(values) - 1
	return Spread{(values[last/2] + values[(last+1)/2]) / 2, values[0], values[last]}
}

func summarise(name string, s *subject, runs []*run) Case {
	rate := func(r *run) float64 { return float64(r.rows) / r.seconds }
	slices.SortFunc(runs, func(a, b *run) int { return cmp.Compare(rate(a), rate(b)) })
	middle := runs[len(runs)/2]
	c := Case{
		Name: name, Executors: middle.graph.Executors, Runs: len(runs), Rows: middle.rows, Cores: middle.cores,
		Seconds:        spreadOf(runs, func(r *run) float64 { return r.seconds }),
		RowsPerSecond:  spreadOf(runs, rate),
		BytesPerSecond: spreadOf(runs, func(r *run) float64 { return float64(r.bytes) / r.seconds }),
		CPUSeconds:     spreadOf(runs, func(r *run) float64 { return r.cpuSeconds }),
	}
	var latencies histogram
	for _, r := range runs {
		latencies.merge(&r.latencies)
		c.PeakBytes = max(c.PeakBytes, r.peakBytes)
	}
	c.Latency = Latency{latencies.seconds(0.5), latencies.seconds(0.9), latencies.seconds(0.99), latencies.seconds(1)}
	c.Components = sharesOf(middle.report)
	for _, component := range c.Components {
		c.SerialShare = max(c.SerialShare, min(component.SerialSeconds/max(middle.cpuSeconds, middle.seconds), 1))
	}
	for _, server := range middle.graph.Servers {
		pools := middle.report.Connections[server.Name]
		c.Pools = append(c.Pools, Pool{server.Name, pools.MaxOpen, pools.Waits})
	}
	c.Bottleneck, c.Notes = bottleneck(&c, middle, s.dry == nil, runtime.GOMAXPROCS(0)), notes(s, middle)
	return c
}

func sharesOf(report *executor.Report) (all []Component) {
	total := 0.0
	for _, counts := range report.Components {
		total += counts.BusySeconds + counts.SerialSeconds
	}
	for _, name := range report.Order {
		counts := report.Components[name]
		all = append(all, Component{
			name, counts.Type, counts.RowsIn, counts.RowsOut, counts.BusySeconds, counts.SerialSeconds, (counts.BusySeconds + counts.SerialSeconds) / total,
		})
	}
	return all
}

// notes warn of what makes the figures less telling.
func notes(s *subject, r *run) (all []string) {
	if s.dry != nil {
		all = append([]string{"the outputs were encoded and then discarded; --live measures the real ones"}, s.dry.notes...)
	}
	generated := s.dry != nil && len(s.dry.tapes) > 0
	for _, node := range r.graph.Nodes {
		switch counts := r.report.Components[node.Name]; {
		case counts.Rejected > 0:
			note := fmt.Sprintf("%s rejected %s of %s rows; one was %s", node.Name, watch.Grouped(counts.Rejected), watch.Grouped(counts.RowsIn), counts.LastReject)
			if generated {
				note += "; give rows that suit it with --sample"
			}
			all = append(all, note)
		case counts.Dropped > 0:
			all = append(all, fmt.Sprintf("%s messages were dropped at %s", watch.Grouped(counts.Dropped), node.Name))
		case generated && counts.RowsIn > 0 && counts.RowsOut == 0:
			all = append(all, node.Name+" passed on no rows; give rows that suit it with --sample")
		}
	}
	if r.seconds < 0.05 {
		all = append(all, "a run this short mostly measures starting and stopping; use more rows")
	}
	return all
}

// ReadResult reads what an earlier measurement wrote as JSON.
func ReadResult(path string) (*Result, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	result := new(Result)
	if err := json.Unmarshal(text, result); err != nil || len(result.Cases) == 0 {
		return nil, fmt.Errorf("%s is not a result of jobrun bench --json", path)
	}
	return result, nil
}

// Compare sets each case beside the baseline's, and returns the names of those that have regressed:
// even their fastest run is slower than the baseline's slowest, by more than the tolerated share.
func (r *Result) Compare(baseline *Result, tolerance float64) (regressed []string, err error) {
	err = errors.New("the baseline has none of these cases; it must be of the same job file, with the same sweeps")
	for i := range r.Cases {
		c := &r.Cases[i]
		at := slices.IndexFunc(baseline.Cases, func(old Case) bool { return old.Name == c.Name && old.RowsPerSecond.Median > 0 })
		if at < 0 {
			c.Notes = append(c.Notes, "the baseline does not have this case")
			continue
		}
		before := baseline.Cases[at].RowsPerSecond
		c.Baseline, err = &Change{before, c.RowsPerSecond.Median / before.Median, c.RowsPerSecond.Max < before.Min*(1-tolerance)}, nil
		if c.Baseline.Regressed {
			regressed = append(regressed, c.Name)
		}
	}
	return regressed, err
}
