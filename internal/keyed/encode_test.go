package keyed

import (
	"bytes"
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

func everyType() []arrow.DataType {
	nested := arrow.StructOf(schema.Column("tags", arrow.ListOf(schema.String)), schema.Column("n", schema.Long))
	return []arrow.DataType{
		schema.Boolean, schema.Int, schema.Long, schema.Float, schema.Double, schema.Decimal(38, 2),
		schema.String, schema.Bytes, schema.Date, schema.Timestamp, arrow.ListOf(schema.Int), nested, arrow.ListOf(nested),
	}
}

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

// appendRandom favours the values at which the encoding changes its form.
func appendRandom(r *rand.Rand, b *schema.Builder) {
	if r.IntN(6) == 0 {
		b.AppendNull()
		return
	}
	whole := oneOf(r, int64(r.Uint64())>>r.IntN(64), 0, -1, 255, 256, -256, -257, math.MinInt64, math.MaxInt64)
	double := oneOf(r, r.NormFloat64(), 0, math.Copysign(0, -1), math.NaN(), math.Inf(1), math.Inf(-1), 5e-324)
	switch b.Type.ID() {
	case arrow.BOOL:
		b.Bools = append(b.Bools, whole > 0)
	case arrow.INT32, arrow.DATE32:
		b.Int32s = append(b.Int32s, int32(whole))
	case arrow.INT64, arrow.TIMESTAMP:
		b.Int64s = append(b.Int64s, whole)
	case arrow.FLOAT32:
		b.Float32s = append(b.Float32s, float32(double))
	case arrow.FLOAT64:
		b.Float64s = append(b.Float64s, double)
	case arrow.DECIMAL128:
		b.Decimals = append(b.Decimals, decimal128.New(oneOf(r, whole>>63, 0, -1, whole>>8), uint64(whole)))
	case arrow.STRING, arrow.BINARY:
		text := strings.Repeat("x", oneOf(r, 0, 0, 12, 15, 40))
		for range r.IntN(4) {
			text += oneOf(r, "\x00", "\x01", "\x02", "a", "b", "é", "\xff")
		}
		b.AppendString(text)
	case arrow.LIST:
		for range r.IntN(3) {
			appendRandom(r, b.Children[0])
		}
		b.EndList()
	default:
		for _, field := range b.Children {
			appendRandom(r, field)
		}
		b.EndStruct()
	}
}

// randomColumn is a slice of a longer column, so that it has an offset.
func randomColumn(r *rand.Rand, t arrow.DataType, rows int) arrow.Array {
	b := schema.NewBuilder(t, rows+3)
	for range rows + 3 {
		appendRandom(r, b)
	}
	return array.NewSlice(b.Finish(), 3, int64(rows+3))
}

// compareValues is SQL's order, with null least and NaN greatest.
func compareValues(column arrow.Array, a, b int) int {
	if column.IsNull(a) || column.IsNull(b) {
		return int(bit(column.IsValid(a)) - bit(column.IsValid(b)))
	}
	switch column := column.(type) {
	case *array.Boolean:
		return int(bit(column.Value(a)) - bit(column.Value(b)))
	case *array.Int32, *array.Date32:
		return cmp.Compare(schema.Values[int32](column)[a], schema.Values[int32](column)[b])
	case *array.Int64, *array.Timestamp:
		return cmp.Compare(schema.Values[int64](column)[a], schema.Values[int64](column)[b])
	case *array.Float32, *array.Float64:
		return cmp.Compare(-asDoubles(column)[b], -asDoubles(column)[a])
	case *array.Decimal128:
		return column.Value(a).BigInt().Cmp(column.Value(b).BigInt())
	case *array.List:
		offsets := schema.Offsets(column)
		lengthA, lengthB := offsets[a+1]-offsets[a], offsets[b+1]-offsets[b]
		for i := range min(lengthA, lengthB) {
			if order := compareValues(column.ListValues(), int(offsets[a]+i), int(offsets[b]+i)); order != 0 {
				return order
			}
		}
		return cmp.Compare(lengthA, lengthB)
	case *array.Struct:
		return cmp.Or(compareValues(column.Field(0), a, b), compareValues(column.Field(1), a, b))
	}
	return bytes.Compare(schema.TextsOf(column).At(a), schema.TextsOf(column).At(b))
}

func TestRowsDecodeToTheSameValues(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		count := r.IntN(40)
		var fields []arrow.Field
		var columns []arrow.Array
		for range 1 + r.IntN(5) {
			fields = append(fields, schema.Column("c", oneOf(r, everyType()...)))
			columns = append(columns, randomColumn(r, fields[len(fields)-1].Type, count))
		}
		encoded := EncodeRows(columns, count)
		rows := make([][]byte, count)
		for row := range rows {
			if rows[row] = encoded.At(row); r.IntN(2) == 0 {
				rows[row] = slices.Clip(rows[row])
			}
		}
		for i, decoded := range Decode(fields, rows) {
			for row := range count {
				if got, want := schema.AppendJSON(nil, decoded, row), schema.AppendJSON(nil, columns[i], row); !bytes.Equal(got, want) {
					t.Fatalf("the %s %s came back as %s", fields[i].Type, want, got)
				}
			}
		}
		encoded.Release()
	}
}

func TestKeysSortLikeTheirValues(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for range 150 {
		count := oneOf(r, 1, 30, 400)
		var columns []arrow.Array
		var orders []Order
		for range 1 + r.IntN(3) {
			columns = append(columns, randomColumn(r, oneOf(r, everyType()...), count))
			orders = append(orders, Order{Descending: r.IntN(2) == 0, NullsLast: r.IntN(2) == 0})
		}
		want := make([]uint64, count)
		for row := range want {
			want[row] = uint64(row)
		}
		got := slices.Clone(want)
		slices.SortStableFunc(want, func(a, b uint64) int {
			for i, column := range columns {
				order, reverse := compareValues(column, int(a), int(b)), orders[i].Descending
				if column.IsNull(int(a)) || column.IsNull(int(b)) {
					reverse = orders[i].NullsLast
				}
				if reverse {
					order = -order
				}
				if order != 0 {
					return order
				}
			}
			return 0
		})
		sortRows(EncodeKeys(columns, count, orders), got, make([]uint64, count), 0)
		if !slices.EqualFunc(got, want, func(a, b uint64) bool { return uint32(a) == uint32(b) }) {
			t.Fatalf("wrong order under %v of %v", orders, columns)
		}
	}
}
