package file_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/orders"
)

// BenchmarkOrders converts 200,000 orders from CSV. The symbol has 500 values.
func BenchmarkOrders(b *testing.B) {
	bed := newBed(b)
	csv, err := os.Create(bed.path("orders.csv"))
	bed.must(err)
	bed.must(orders.New(1).WriteCSV(csv, 200_000))
	bed.must(csv.Close())
	for _, name := range []string{"all.jsonl", "all.csv.gz", "all.parquet", "{{symbol}}.csv", "{{symbol}}.jsonl", "{{symbol}}.parquet"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				bed.run("in: {type: file_input, path: orders.csv, schema: "+orders.FlatSchema+"}", output("out/"+name))
			}
		})
	}
}

func BenchmarkSmallFiles(b *testing.B) {
	bed, generator := newBed(b), orders.New(1)
	for i := range 10_000 {
		var text strings.Builder
		bed.must(generator.WriteJSONLines(&text, 20))
		bed.write(fmt.Sprintf("in/%05d.jsonl", i), text.String())
	}
	for b.Loop() {
		bed.run("in: {type: file_input, path: in, schema: "+orders.Schema+"}", output("out.jsonl"))
	}
}
