package expr

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

// valuesOrFailures has each row's value as JSON, or its failure.
func valuesOrFailures(e *Expr, record arrow.Record) []string {
	column, failed := e.Eval(record)
	rows := make([]string, column.Len())
	for row := range rows {
		rows[row] = string(schema.AppendJSON(nil, schema.Plain(column), row))
	}
	for _, failure := range failed {
		rows[failure.Row] += failure.Err.Error()
	}
	return rows
}

func textColumn(texts ...string) arrow.Array {
	b := schema.NewBuilder(schema.String, len(texts))
	for _, text := range texts {
		if text == "null" {
			b.AppendNull()
			continue
		}
		b.Data = append(b.Data, text...)
		b.Offsets = append(b.Offsets, int32(len(b.Data)))
	}
	return b.Finish()
}

func TestDictionariesChangeNoResult(t *testing.T) {
	r := rand.New(rand.NewPCG(6, 6))
	entries := []string{"", "null", "12", "-7", "NaN", "1.5", "Straße", "a,b", "2024-01-31", "12", "0", "null"}
	for i := range 300 {
		entries = append(entries, fmt.Sprint(i))
	}
	columns := schema.Of(schema.Column("s", schema.String), schema.Column("t", schema.String), schema.Column("n", schema.Int))
	for _, text := range []string{
		"upper(s)", "length(s) + n", "s = '12'", "s IN ('12', '')", "s LIKE '%a%' OR t > s", "s IS NULL", "s <=> '0'", "coalesce(s, 'none')",
		"coalesce(s, t)", "cast(s AS int)", "try_cast(s AS double)", "cast(s AS double) > 1", "cast(s AS decimal(9,1))", "to_date(s)",
		"CASE WHEN n > 1 THEN cast(s AS int) END", "if(s RLIKE '^[0-9]+$', 10 DIV cast(s AS int), -1)", "n > 0 AND cast(s AS int) > 0",
		"s || t", "lower(s) || s", "s || cast(n AS string)", "split(s, ',')", "size(split(s, ','))", "named_struct('a', upper(s))",
		"transform(array(n, 1), x -> concat(upper(s), x))", "exists(split(s, ','), x -> x = t)", "array_contains(array(s, 'x'), t)",
		"cast(s AS bytes)", "md5(s)", "hash(s)", "greatest(s, t)", "nullif(s, '12')", "s BETWEEN '0' AND '2'", "length(repeat(s, 9000))",
		"right(repeat(s, 9000), n)", "s || year(now())", "length(s) + floor(rand())",
	} {
		e := must.Get(Compile(text, Scope{Schema: columns}))
		dictionary := &schema.Dictionary{Values: textColumn(entries...)}
		for _, rows := range []int{1, 0, 40, 3, 90} {
			draw := func(below int32) []int32 {
				values := make([]int32, rows)
				for row := range values {
					values[row] = r.Int32N(below)
				}
				return values
			}
			s, other := schema.NewCoded(dictionary, draw(16)), schema.NewCoded(dictionary, draw(16))
			coded := array.NewRecord(columns, []arrow.Array{s, other, schema.WrapValues(schema.Int, draw(4), nil)}, int64(rows))
			if got, want := valuesOrFailures(e, coded), valuesOrFailures(e, schema.PlainRecord(coded)); !slices.Equal(got, want) {
				t.Fatalf("%s gives\n%q with a dictionary, and\n%q without", text, got, want)
			}
		}
	}
}

func TestOnlyWhatDependsOnTheTextAloneIsComputedForEachEntry(t *testing.T) {
	columns, dictionary := schema.Of(schema.Column("s", schema.String)), &schema.Dictionary{Values: textColumn("a", "b")}
	record := array.NewRecord(columns, []arrow.Array{schema.NewCoded(dictionary, []int32{0, 0, 1})}, 3)
	for text, want := range map[string]bool{"upper(s) || s": true, "s || uuid()": false, "s || cast(now() AS string)": false} {
		column, _ := must.Get(Compile(text, Scope{Schema: columns})).Eval(record)
		if _, got := column.(*schema.Coded); got != want {
			t.Errorf("%s keeps the dictionary: %t", text, got)
		}
	}
}

func TestTimesGiveTheSameInABatchAsAlone(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 7))
	for _, typ := range []arrow.DataType{schema.Timestamp, schema.TimestampNTZ, schema.TimestampNano} {
		for _, zone := range []string{"UTC", "America/Sao_Paulo", "Asia/Kathmandu"} {
			for _, middle := range []int64{0, 1_540_090_000} { // the second is near a midnight that Brazil skipped
				times := schema.NewBuilder(typ, 200)
				for range 200 {
					value := (middle-5*86400)*microsPerSecond + r.Int64N(10*microsPerDay)
					if schema.IsNano(typ) {
						value = value*1000 + r.Int64N(1000)
					}
					times.Int64s = append(times.Int64s, value)
				}
				slices.Sort(times.Int64s[:150])
				times.AppendNull()
				columns := schema.Of(schema.Column("ts", typ))
				record := array.NewRecord(columns, []arrow.Array{times.Finish()}, 201)
				scope := Scope{Schema: columns, Zone: must.Get(time.LoadLocation(zone))}
				for _, text := range []string{
					"date_format(ts, 'EEE d MMM yyyy')", "date_format(ts, 'yyyy-MM-dd a')", "date_format(ts, 'DDD') || '.'",
					"date_trunc('minute', ts)", "date_trunc('hour', ts)", "date_trunc('day', ts)", "date_trunc('week', ts)",
					"date_trunc('quarter', ts)", "year(ts)", "month(ts)", "weekofyear(ts)", "hour(ts)", "minute(ts)", "to_date(ts)",
				} {
					e := must.Get(Compile(text, scope))
					for row, got := range valuesOrFailures(e, record) {
						if want := valuesOrFailures(e, schema.TakeRecord(record, []int32{int32(row)}, nil))[0]; got != want {
							t.Fatalf("%s of a %s in %s gives %s in a batch, and %s alone", text, schema.TypeName(typ), zone, got, want)
						}
					}
				}
			}
		}
	}
}
