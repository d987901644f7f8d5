package tests

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

var replacedBy = regexp.MustCompile(`(?m)# Rows replace earlier ones by: (.*)$`)

// Each query must give rows while its input runs. Once it is stopped, they must be those of a run over as many events that end.
func TestNexmarkOnAnEndlessStreamGivesItsBatchResults(t *testing.T) {
	const folder, generator = "../benchmarks/workloads/nexmark/", "    type: generate\n"
	events, err := os.ReadFile(folder + "events.yaml")
	must.Succeed(t, err)
	queries, _ := filepath.Glob(folder + "q*.yaml")
	if len(queries) != 23 {
		t.Fatalf("found %d queries", len(queries))
	}
	for _, path := range queries {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			query, err := os.ReadFile(path)
			must.Succeed(t, err)
			w := newWorkspace(t)
			job := func(settings string) string {
				return w.write("job.yaml", strings.Replace(string(events), generator, generator+"    "+settings+"\n", 1)+string(query)+`
  out: {type: file_output, from: result, path: "-", format: json}
  half_a_minute: {type: filter, from: events, where: number = 15000}
  mark: {type: file_output, from: half_a_minute, path: mark.csv}`)
			}
			p := w.start(job("rate: 50000"), "--set", "per_second=500", "--report", "report.json")
			must.Await(t, "results", func() bool {
				select {
				case <-p.done:
					return true
				default:
					return w.read("mark.csv") != "" && p.stdout.String() != ""
				}
			})
			streamed := p.signal(syscall.SIGTERM).expect(0).stdout
			rows := w.report("report.json").Components["events"].RowsIn
			batch := w.run(job(fmt.Sprint("rows: ", rows)), "--set", "per_second=500").expect(0).stdout

			got, want := finalRows(t, string(query), streamed), finalRows(t, string(query), batch)
			for i := range max(len(got), len(want), 1) {
				if i >= min(len(got), len(want)) || got[i] != want[i] {
					t.Fatalf("%d events gave %d rows, want %d; from row %d come %q, want %q",
						rows, len(got), len(want), i, got[i:min(i+2, len(got))], want[i:min(i+2, len(want))])
				}
			}
		})
	}
}

// finalRows sorts a query's output. It keeps the last version of each row, and adds up the windows of the wall clock.
func finalRows(t *testing.T, query, output string) []string {
	lines := slices.Collect(strings.Lines(output))
	keys, byClock := replacedBy.FindStringSubmatch(query), strings.Contains(query, "now()")
	if keys == nil && !byClock {
		return slices.Sorted(slices.Values(lines))
	}
	final, bids := map[string]string{}, map[any]float64{}
	for _, line := range lines {
		var row map[string]any
		must.Succeed(t, json.Unmarshal([]byte(line), &row))
		if byClock {
			bids[row["bidder"]] += row["bids"].(float64)
			final[fmt.Sprint(row["bidder"])] = fmt.Sprint(row["bidder"], bids[row["bidder"]])
			continue
		}
		var key []any
		for name := range strings.SplitSeq(keys[1], ", ") {
			key = append(key, row[name])
		}
		final[fmt.Sprintf("%#v", key)] = line
	}
	return slices.Sorted(maps.Values(final))
}
