package executor_test

import (
	"fmt"
	"testing"

	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
)

// BenchmarkRow shows what a row costs on its way through a job. With batches
// of one row, that is the executor's fixed cost for a batch.
func BenchmarkRow(b *testing.B) {
	for _, job := range []struct{ name, steps string }{
		{"bare", "out: {type: discard, from: numbers}"},
		{"transforms", `kept: {type: filter, from: numbers, where: n >= 0}, doubled: {type: map, from: kept, columns: {n: n * 2}},
  out: {type: discard, from: doubled}`},
		{"step", `totals: {type: aggregate, from: numbers, group_by: {key: n % 100}, columns: {total: sum(n)}},
  out: {type: discard, from: totals}`},
	} {
		for _, batchRows := range []int{1, 4096} {
			for _, executors := range []int{1, 2} {
				b.Run(fmt.Sprintf("%s/batch=%d/executors=%d", job.name, batchRows, executors), func(b *testing.B) {
					text := fmt.Appendf(nil, "{batch: {rows: %d}, components: {numbers: {type: generate, rows: %d, columns: {n: n}}, %s}}", batchRows, b.N, job.steps)
					loaded, err := executor.Load("bench.yaml", executor.Options{Types: transform.Types(), Text: text, StateDir: b.TempDir(), Executors: executors})
					if err != nil {
						b.Fatal(err)
					}
					b.ReportAllocs()
					b.ResetTimer()
					report, err := loaded.Run(b.Context())
					want := int64(b.N)
					if job.name == "step" {
						want = min(want, 100)
					}
					if got := report.Components["out"].RowsOut; err != nil || got != want {
						b.Fatalf("%d rows came out, not %d: %v", got, want, err)
					}
				})
			}
		}
	}
}
