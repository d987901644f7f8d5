package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// runTiny leaves out the peers that take seconds to start.
func runTiny(t *testing.T, scratch string, arguments ...string) (printed string, results []result) {
	t.Helper()
	var out strings.Builder
	figures := filepath.Join(scratch, "figures.json")
	arguments = append(arguments, "-rows", "400", "-runs", "1", "-without", "spark,flink,java", "-writer", "jobrun", "-scratch", scratch, "-json", figures)
	if err := run(t.Context(), arguments, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	text, err := os.ReadFile(figures)
	if err == nil {
		err = json.Unmarshal(text, &results)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.String(), results
}

func TestEveryWorkloadRunsOnTinyInput(t *testing.T) {
	scratch := t.TempDir()
	r := &rig{ctx: t.Context(), options: options{scratch: scratch}, built: map[string]string{}}
	if err := r.locate(); err != nil {
		t.Fatal(err)
	}
	jobrun := r.program("./cmd/jobrun")

	printed, results := runTiny(t, scratch, "-jobrun", jobrun)
	all, _ := options{}.workloads()
	if skipped := strings.Count(printed, " is skipped: "); len(results)+skipped != len(all) {
		t.Errorf("%d of %d workloads ran:\n%s", len(results), len(all), printed)
	}
	for _, want := range []string{"skipped spark warm: left out", "skipped vendor: needs the flag -eftl", "jobrun / relay"} {
		if !strings.Contains(printed, want) {
			t.Errorf("the output lacks %q:\n%s", want, printed)
		}
	}

	width, _ := widthWorkload(nil)
	if _, results = runTiny(t, scratch, "-jobrun", jobrun, "-width"); len(results[0].Ratios) < len(width.comparisons)-1 { // only Linux tells the memory
		t.Errorf("%d of %d ratios were measured", len(results[0].Ratios), len(width.comparisons))
	}
}

func TestContendersAlternateAndMustAgree(t *testing.T) {
	var order, printed strings.Builder
	r := &rig{ctx: t.Context(), options: options{runs: 3}, out: &printed, work: t.TempDir()}
	outputs := map[string]string{ours: "same", "peer": "same"}
	w := workload{name: "w", rows: 100, comparisons: []comparison{beside("peer", cpu)}, prepare: func(*rig, int) (all []contender) {
		for i, name := range []string{ours, "peer"} {
			all = append(all, contender{name: name, output: func(string) string { return outputs[name] }, run: func(string) sample {
				fmt.Fprint(&order, i)
				return sample{Rows: 100, Seconds: 1, CPUSeconds: float64(1 + 2*i)}
			}})
		}
		return all
	}}
	if got := r.measure(w).Ratios[0]; order.String() != "011001" || fmt.Sprintf("%.2f", got.Ratio) != "3.00" {
		t.Errorf("the order was %s, and the ratio %+v", &order, got)
	}
	outputs["peer"] = "other"
	if err := r.attempt("w", func() { r.measure(w) }); err == nil || !strings.Contains(err.Error(), "the outputs differ") {
		t.Errorf("different outputs gave %v", err)
	}
}

func TestDigestSeesValuesAndNotTheirSpelling(t *testing.T) {
	var fromJSON, fromCSV, changed digest
	const rows = `{"n":2,"at":"2026-01-05T09:00:00.5Z"} {"at":"2026-01-05T09:00:00Z","n":0.30000000000000004}`
	for _, err := range []error{
		fromJSON.addJSON(strings.NewReader(rows)),
		fromCSV.addCSV(strings.NewReader("n,at\n0.3,2026-01-05 09:00:00\n2.0,2026-01-05 09:00:00.500\n")),
		changed.addJSON(strings.NewReader(strings.Replace(rows, "0.3000", "0.3001", 1))),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if fromJSON != fromCSV || fromJSON == changed {
		t.Errorf("JSON has %v, the same as CSV %v, and other rows %v", fromJSON, fromCSV, changed)
	}
}
