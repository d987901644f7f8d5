package roundtrip

import (
	"testing"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/must"
)

// BenchmarkOrders is JSON, the yardstick for the benchmarks of this name in the other formats.
func BenchmarkOrders(b *testing.B) {
	record := Orders(b, 4096)
	Benchmark(b, must.Get(json.NewEncoder(record.Schema(), json.Options{})), must.Get(json.NewDecoder(codec.Target{Schema: record.Schema()}, json.Options{})), record)
}
