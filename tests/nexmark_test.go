package tests

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/nexmark"
)

// Each query must give rows while its input runs. Once it is stopped, they must be those of a run over as many events that end.
func TestNexmarkOnAnEndlessStreamGivesItsBatchResults(t *testing.T) {
	for query := range nexmark.Queries {
		t.Run(query.String(), func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t)
			job := func(setting string) string {
				return w.write("job.yaml", query.Job(setting)+`
  out: {type: file_output, from: result, path: "-", format: json}
  half_a_minute: {type: filter, from: events, where: number = 6000}
  mark: {type: file_output, from: half_a_minute, path: mark.csv}`)
			}
			p := w.start(job("rate: 15000"), "--set", "per_second=200", "--report", "report.json")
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
			batch := w.run(job(fmt.Sprint("rows: ", rows)), "--set", "per_second=200").expect(0).stdout

			got, want := finalRows(t, query, streamed), finalRows(t, query, batch)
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
func finalRows(t *testing.T, query nexmark.Query, output string) []string {
	lines := slices.Collect(strings.Lines(output))
	keys, byClock := query.Keys(), query.ByClock()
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
		for _, name := range keys {
			key = append(key, row[name])
		}
		final[fmt.Sprintf("%#v", key)] = line
	}
	return slices.Sorted(maps.Values(final))
}
