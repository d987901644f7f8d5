package bench

import (
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

const (
	// distinctValues is how many values an ordinary column has. A table has a row for each, so that every lookup finds one.
	distinctValues = 1000
	rowInterval    = 10 * time.Millisecond
)

// generator makes rows of any schema, the same for the same seed. Times rise, an id
// counts up, and any other column takes one of distinctValues values at random.
type generator struct {
	columns *arrow.Schema
	random  *rand.Rand
	hints   map[string]hint
	start   time.Time
	// table says that row i has value i in every column.
	table bool
	made  int64
}

func newGenerator(columns *arrow.Schema, seed uint64, now time.Time, hints map[string]hint, table bool) *generator {
	return &generator{columns: columns, random: rand.New(rand.NewPCG(seed, 1)), hints: hints, start: now.Truncate(24 * time.Hour), table: table}
}

func (g *generator) record(rows int) arrow.Record {
	b := schema.NewRecordBuilder(g.columns, rows)
	for i, field := range g.columns.Fields() {
		name := strings.ToLower(field.Name)
		add := g.adder(b.Columns[i], name, g.table || name == "id" || i == 0 && strings.HasSuffix(name, "_id"))
		for row := range int64(rows) {
			add(g.made + row)
		}
	}
	g.made += int64(rows)
	return b.Finish()
}

// adder returns what appends the value of one row.
func (g *generator) adder(b *schema.Builder, name string, unique bool) func(row int64) {
	h := g.hints[name]
	pick := func(row int64) int64 {
		if unique {
			return row + 1
		}
		return g.random.Int64N(distinctValues) + 1
	}
	if unique {
		h = hint{}
	}
	from, width := h.span()
	scale := width / distinctValues
	whole := func(row int64) int64 { return int64(math.Ceil(from + float64(pick(row))*scale)) }
	cents := func(row int64) float64 {
		return math.Max(1, math.Round(100*(from+(float64(pick(row))-g.random.Float64()/2)*scale)))
	}
	switch t := b.Type.(type) {
	case *arrow.BooleanType:
		return func(int64) { b.Bools = append(b.Bools, g.random.IntN(2) == 0) }
	case *arrow.Int32Type:
		return func(row int64) { b.Int32s = append(b.Int32s, int32(whole(row))) }
	case *arrow.Int64Type:
		return func(row int64) { b.Int64s = append(b.Int64s, whole(row)) }
	case *arrow.Float32Type:
		return func(row int64) { b.Float32s = append(b.Float32s, float32(cents(row)/100)) }
	case *arrow.Float64Type:
		return func(row int64) { b.Float64s = append(b.Float64s, cents(row)/100) }
	case *arrow.Decimal128Type:
		return func(row int64) {
			digits := min(cents(row)*math.Pow10(int(t.Scale)-2), math.Pow10(min(int(t.Precision), 15))-1)
			b.Decimals = append(b.Decimals, decimal128.FromI64(int64(digits)))
		}
	case *arrow.Date32Type:
		return func(row int64) { b.Int32s = append(b.Int32s, int32(g.start.Unix()/86400-pick(row)%distinctValues)) }
	case *arrow.TimestampType:
		start, step := g.start.UnixMicro(), rowInterval.Microseconds()
		if schema.IsNano(t) {
			start, step = g.start.UnixNano(), rowInterval.Nanoseconds()
		}
		return func(row int64) { b.Int64s = append(b.Int64s, start+row*step) }
	case *arrow.ListType:
		addElement := g.adder(b.Children[0], name, false)
		return func(row int64) {
			for range g.random.IntN(4) {
				addElement(row)
			}
			b.EndList()
		}
	case *arrow.StructType:
		var fields []func(int64)
		for i, field := range t.Fields() {
			fields = append(fields, g.adder(b.Children[i], strings.ToLower(field.Name), g.table))
		}
		return func(row int64) {
			for _, addField := range fields {
				addField(row)
			}
			b.EndStruct()
		}
	}
	return func(row int64) {
		switch {
		case len(h.allowed) > 0:
			b.AppendString(h.allowed[g.random.IntN(len(h.allowed))])
		case len(h.texts) > 0 && g.random.IntN(2) == 0:
			b.AppendString(h.texts[g.random.IntN(len(h.texts))])
		default: // digits alone, so that the text can also be cast to a number
			b.Data = schema.AppendLong(b.Data, 100_000+pick(row))
			b.EndText()
		}
	}
}
