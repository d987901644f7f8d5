// Package roundtrip has what the tests of formats share: rows of awkward values,
// and a check that a format gives back what it was given.
package roundtrip

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Scalars has a column of each type that is not nested.
const Scalars = `id: long not null, ok: boolean, qty: int, ratio: float, price: double, amount: "decimal(20,4)", ` +
	`name: string, blob: bytes, day: date, at: timestamp`

// Schema parses columns written as in a job file, without the braces.
func Schema(t testing.TB, columns string) *arrow.Schema {
	t.Helper()
	parsed, err := schema.Parse("{" + columns + "}")
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

// Random returns seeded rows with nulls, extreme numbers and text that needs escaping.
func Random(columns *arrow.Schema, rows int, seed uint64) arrow.Record {
	random := rand.New(rand.NewPCG(seed, 0))
	record := schema.NewRecordBuilder(columns, rows)
	for range rows {
		for i, column := range record.Columns {
			appendRandom(column, columns.Field(i), random)
		}
	}
	return record.Finish()
}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func appendRandom(b *schema.Builder, field arrow.Field, r *rand.Rand) {
	if field.Nullable && r.IntN(8) == 0 {
		b.AppendNull()
		return
	}
	switch t := field.Type.(type) {
	case *arrow.BooleanType:
		b.Bools = append(b.Bools, r.IntN(2) == 0)
	case *arrow.Int32Type:
		b.Int32s = append(b.Int32s, pick(r, 0, math.MinInt32, math.MaxInt32, r.Int32N(1000)))
	case *arrow.Date32Type:
		b.Int32s = append(b.Int32s, r.Int32N(80000)-40000)
	case *arrow.Int64Type:
		b.Int64s = append(b.Int64s, pick(r, 9007199254740993, math.MinInt64, math.MaxInt64, r.Int64N(1e6)))
	case *arrow.TimestampType:
		b.Int64s = append(b.Int64s, r.Int64N(8e15)-4e15)
	case *arrow.Float32Type:
		b.Float32s = append(b.Float32s, pick(r, 0, -0.1, math.MaxFloat32, r.Float32()))
	case *arrow.Float64Type:
		b.Float64s = append(b.Float64s, pick(r, 1, -1e-300, math.Inf(1), math.NaN(), r.Float64()))
	case *arrow.Decimal128Type:
		b.Decimals = append(b.Decimals, pick(r, decimal128.GetMaxValue(t.Precision), decimal128.GetMaxValue(t.Precision).Negate(), decimal128.FromI64(r.Int64N(2000)-1000)))
	case *arrow.StringType:
		b.AppendString(pick(r, "", "null", " padded ", `<a b="c">&amp;]]>`, "größe 😀", "tab\tback\\slash", "two\r\nlines", "it's: x,y"))
	case *arrow.BinaryType:
		b.AppendString(pick(r, "", "\x00\xff", "plain"))
	case *arrow.ListType:
		for range r.IntN(4) {
			appendRandom(b.Children[0], t.ElemField(), r)
		}
		b.EndList()
	case *arrow.StructType:
		for i, child := range b.Children {
			appendRandom(child, t.Field(i), r)
		}
		b.EndStruct()
	}
}

// Rows spells each row as a JSON object.
func Rows(record arrow.Record) []string {
	whole := array.RecordToStructArray(record)
	defer whole.Release()
	rows := make([]string, record.NumRows())
	for row := range rows {
		rows[row] = string(schema.AppendJSON(nil, whole, row))
	}
	return rows
}

// Equal fails at the first row that differs.
func Equal(t testing.TB, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("row %d is\n%s, want\n%s", i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d rows, want %d: %q", len(got), len(want), got[:min(len(got), 10)])
	}
}

// Encode returns the messages of a record in which no row may be refused.
func Encode(t testing.TB, encoder codec.Encoder, record arrow.Record, limit int) [][]byte {
	t.Helper()
	out := codec.Messages{Limit: limit}
	if failed := encoder.Encode(record, &out); len(failed) > 0 {
		t.Fatalf("row %d was refused: %v", failed[0].Row, failed[0].Err)
	}
	messages := make([][]byte, len(out.Ends))
	for i := range messages {
		messages[i] = out.At(i)
	}
	return messages
}

// Messages checks that the record comes back from its messages.
func Messages(t testing.TB, encoder codec.Encoder, decoder codec.Decoder, record arrow.Record) {
	t.Helper()
	messages := Encode(t, encoder, record, 0)
	decoded := decoder.Decode(messages)
	for _, reject := range decoded.Rejects {
		t.Fatalf("%q was rejected: %v", messages[reject.Row], reject.Err)
	}
	Equal(t, Rows(decoded.Record), Rows(record))
}

// Outcome returns the rows of one message, or "error: " and the reason for its rejection.
func Outcome(decoder codec.Decoder, message string) []string {
	decoded := decoder.Decode([][]byte{[]byte(message)})
	rows := Rows(decoded.Record)
	for _, reject := range decoded.Rejects {
		rows = append(rows, "error: "+reject.Err.Error())
	}
	return rows
}

// File returns the file of some batches in which no row may be refused.
func File(t testing.TB, encoder codec.TextEncoder, batches ...arrow.Record) []byte {
	t.Helper()
	header, separator, footer := encoder.Frame()
	file := slices.Clone(header)
	for i, batch := range batches {
		if i > 0 {
			file = append(file, separator...)
		}
		var failed []schema.RowError
		file, failed = encoder.AppendRows(file, batch)
		if len(failed) > 0 {
			t.Fatalf("row %d was refused: %v", failed[0].Row, failed[0].Err)
		}
	}
	return append(file, footer...)
}

// ReadFile returns a file's rows, and its rejects as "LINE: reason".
func ReadFile(splitter codec.Splitter, err error) (rows, rejects []string, _ error) {
	if err != nil {
		return nil, nil, err
	}
	err = codec.EachBlock(splitter, func(block codec.Block, decoded codec.Decoded) error {
		rows = append(rows, Rows(decoded.Record)...)
		for _, reject := range decoded.Rejects {
			rejects = append(rejects, fmt.Sprintf("%d: %v", block.Line(reject.Row), reject.Err))
		}
		return nil
	})
	return rows, rejects, err
}

// Orders returns rows like those of a trading feed, for benchmarks.
func Orders(t testing.TB, rows int) arrow.Record {
	columns := Schema(t, "id: long not null, ts: timestamp, symbol: string, side: string, qty: int, price: double, "+
		"trader: {id: int, desk: string}, tags: list<string>, note: string")
	record := schema.NewRecordBuilder(columns, rows)
	c := record.Columns
	for n := range rows {
		c[0].Int64s, c[1].Int64s = append(c[0].Int64s, int64(1e6+n)), append(c[1].Int64s, 1.7e15+int64(n)*1000)
		c[2].AppendString(fmt.Sprintf("SYM%03d", n%500))
		c[3].AppendString([]string{"BUY", "SELL"}[n%2])
		c[4].Int32s, c[5].Float64s = append(c[4].Int32s, int32(n%1000)), append(c[5].Float64s, float64(n%50000)/100)
		c[6].Children[0].Int32s = append(c[6].Children[0].Int32s, int32(n%97))
		c[6].Children[1].AppendString("equities")
		c[6].EndStruct()
		c[7].Children[0].AppendString("algo")
		c[7].Children[0].AppendString("dark")
		c[7].EndList()
		c[8].AppendString("filled at the opening auction")
	}
	return record.Finish()
}

// Benchmark times both directions, in CPU time per row, which a busy machine disturbs less.
func Benchmark(b *testing.B, encoder codec.Encoder, decoder codec.Decoder, record arrow.Record) {
	messages := Encode(b, encoder, record, 0)
	if rejects := decoder.Decode(messages).Rejects; len(rejects) > 0 {
		b.Fatal(rejects[0].Err)
	}
	run := func(name string, once func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			start := cpuTime(b)
			for b.Loop() {
				once()
			}
			b.ReportMetric(float64(cpuTime(b)-start)/float64(b.N)/float64(record.NumRows()), "cpu-ns/row")
		})
	}
	var out codec.Messages
	run("encode", func() {
		out = codec.Messages{Data: out.Data[:0], Ends: out.Ends[:0], Rows: out.Rows[:0]}
		encoder.Encode(record, &out)
	})
	run("decode", func() { decoder.Decode(messages) })
}

func cpuTime(t testing.TB) int64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		t.Fatal(err)
	}
	return usage.Utime.Nano() + usage.Stime.Nano()
}
