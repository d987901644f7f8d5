package transform

import (
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/orders"
	"github.com/jobrun/jobrun/internal/state"
)

// BenchmarkKeyedSteps takes half a million orders through each step on one core, with all their columns.
func BenchmarkKeyedSteps(b *testing.B) {
	const batches, rows = 128, 4096
	const totals = ", columns: {n: count(*), qty: sum(qty), price: avg(price)}"
	const bars = `, columns: {open: "min_by(price, ts)", high: max(price), low: min(price), close: "max_by(price, ts)", volume: sum(qty)}`
	records, generator := make([]arrow.Record, batches), orders.New(1)
	for i := range records {
		records[i] = generator.Record(rows)
	}
	for _, c := range [][2]string{
		{"group", "type: aggregate, group_by: [symbol, side]" + totals},
		{"many-groups", "type: aggregate, group_by: id" + totals},
		{"tumbling", "type: aggregate, group_by: symbol, window: {time: ts, size: 1m}" + bars},
		{"sliding", "type: aggregate, group_by: symbol, window: {time: ts, size: 5m, slide: 1m}" + bars},
		{"session", "type: aggregate, group_by: account, window: {time: ts, gap: 5m}" + bars},
		{"dedupe", "type: dedupe, keys: id"},
		{"dedupe-within", "type: dedupe, keys: id, time: ts, within: 5m"},
		{"sort", "type: sort, by: [price desc, id]"},
		{"top", "type: sort, by: [price desc, id], limit: 100"},
		{"lookup", "type: lookup, with: b, keys: account, match: first, columns: {other: venue}"},
		{"join", "type: join, with: b, keys: id, time: ts, within: 1m, columns: {other: venue}"},
	} {
		b.Run(c[0], func(b *testing.B) {
			r := stepJob{step: c[1] + ", from: a", a: strings.TrimSuffix(orders.Schema[1:], "}")}.start(b)
			if lookup, ok := r.node.Component.(*Lookup); ok {
				for _, record := range records {
					r.must(lookup.Receive(b.Context(), components.Batch{Record: record}))
				}
				r.must(lookup.Received(b.Context()))
			}
			for b.Loop() {
				for _, record := range records {
					r.must(r.handRecord("a", record, new(components.Output)))
					if c[0] == "join" {
						r.must(r.handRecord("b", record, new(components.Output)))
					}
				}
				r.flush(func(*components.Output) {})
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*batches*rows), "ns/row")
		})
	}
}

// BenchmarkSnapshots stores the state that half a million orders leave in each step, as a checkpoint does.
func BenchmarkSnapshots(b *testing.B) {
	const totals = ", columns: {n: count(*), qty: sum(qty), price: avg(price), high: max(price), venue: last(venue)}"
	for _, c := range [][2]string{
		{"few-groups", "type: aggregate, group_by: side, window: {time: ts, size: 9999h}" + totals},
		{"groups", "type: aggregate, group_by: id" + totals},
		{"distinct", "type: aggregate, group_by: symbol, columns: {n: count(distinct id)}"},
		{"tumbling", "type: aggregate, group_by: id, window: {time: ts, size: 1m, lateness: 9999h}" + totals},
		{"disorder", "type: aggregate, group_by: id, window: {time: timestamp_seconds(id*7919%100003), size: 1s, lateness: 9999h}" + totals},
		{"sliding", "type: aggregate, group_by: id, window: {time: ts, size: 5m, slide: 1m, lateness: 9999h}" + totals},
		{"session", "type: aggregate, group_by: id, window: {time: ts, gap: 5m, lateness: 9999h}" + totals},
		{"dedupe", "type: dedupe, keys: id"},
		{"dedupe-within", "type: dedupe, keys: id, time: ts, within: 9999h"},
		{"sort", "type: sort, by: [price desc, id]"},
		{"join", "type: join, with: b, keys: id, time: ts, within: 1m, columns: {other: venue}"},
	} {
		b.Run(c[0], func(b *testing.B) {
			r, generator := stepJob{step: c[1] + ", from: a", a: strings.TrimSuffix(orders.Schema[1:], "}")}.start(b), orders.New(1)
			for range 128 {
				r.must(r.handRecord("a", generator.Record(4096), new(components.Output)))
			}
			folder := must.Get(state.Locate(r.dir, "job"))
			for b.Loop() {
				snapshot := must.Get(folder.WriteSnapshot(r.node.Component.(components.Snapshotter).Snapshot))
				folder.RemoveParts(snapshot.File)
				b.ReportMetric(float64(snapshot.Bytes), "bytes")
			}
		})
	}
}
