package keyed

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

func wholeColumn(r *rand.Rand, rows int, next func() int64) arrow.Array {
	b := schema.NewBuilder(schema.Long, rows)
	for range rows {
		if r.IntN(30) == 0 {
			b.AppendNull()
		} else {
			b.Int64s = append(b.Int64s, next())
		}
	}
	return b.Finish()
}

// randomDictionary has nulls and repeats.
func randomDictionary(r *rand.Rand) *schema.Dictionary {
	b := schema.NewBuilder(schema.String, 0)
	for range 1 + r.IntN(40) {
		if r.IntN(10) == 0 {
			b.AppendNull()
			continue
		}
		b.Data = fmt.Appendf(b.Data, "%0*d", r.IntN(2)*20, r.IntN(60))
		b.Offsets = append(b.Offsets, int32(len(b.Data)))
	}
	return &schema.Dictionary{Values: b.Finish()}
}

func codedColumn(r *rand.Rand, rows int, d *schema.Dictionary) arrow.Array {
	codes := make([]int32, rows)
	for row := range codes {
		codes[row] = r.Int32N(int32(d.Values.Len()))
	}
	return schema.NewCoded(d, codes)
}

func TestNumberingAgreesWithAMap(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 5))
	var count int64
	wholes := func(next func() int64) func(int) []arrow.Array {
		return func(rows int) []arrow.Array {
			return []arrow.Array{wholeColumn(r, rows, func() int64 {
				count++
				return next()
			})}
		}
	}
	coded := func(dictionaries ...*schema.Dictionary) func(int) []arrow.Array {
		return func(rows int) (columns []arrow.Array) {
			for i := range dictionaries {
				if dictionaries[i] == nil || r.IntN(5) == 0 {
					dictionaries[i] = randomDictionary(r)
				}
				columns = append(columns, codedColumn(r, rows, dictionaries[i]))
			}
			return columns
		}
	}
	for name, c := range map[string]struct {
		columns func(rows int) []arrow.Array
		changes int // between the array and the hash table
	}{
		"few":       {wholes(func() int64 { return r.Int64N(600) - 300 }), 1},
		"filling":   {wholes(func() int64 { return r.Int64N(300_000) }), 1},
		"rising":    {wholes(func() int64 { return 1<<40 + count + r.Int64N(50) }), 1},
		"falling":   {wholes(func() int64 { return 5000 - count }), 1},
		"a leap":    {wholes(func() int64 { return count + min(count/2000, 1)*1_100_000 }), 2},
		"a hop":     {wholes(func() int64 { return count + min(count/600, 1)*500_000 }), 3},
		"scattered": {wholes(func() int64 { return r.Int64N(20_000) * 1_000_003 }), 0},
		"the ends":  {wholes(func() int64 { return oneOf(r, int64(math.MinInt64), math.MaxInt64, 0, -1) }), 0},
		"the top":   {wholes(func() int64 { return math.MaxInt64 - r.Int64N(100) }), 0},
		"coded":     {coded(nil), 0},
		"two coded": {coded(nil, nil), 0},
	} {
		count = 0
		got, want, changes := new(numbering), map[string]int32{}, 0
		for batch := range 120 {
			rows, wasDirect := oneOf(r, 0, 1, 700, 900), got.direct != nil
			if batch == 0 {
				rows = 500
			}
			columns, ids := c.columns(rows), make([]int32, rows)
			keys := NewKeys(columns, rows)
			got.prepare(keys)
			firsts, encoded := got.add(keys, ids, nil), EncodeKeys(columns, rows, nil)
			changes += int(bit(wasDirect != (got.direct != nil)))
			for row, id := range ids {
				key := string(encoded.At(row))
				_, known := want[key]
				if !known {
					want[key] = int32(len(want))
				}
				if id != want[key] || string(got.key(id)) != key || known == slices.Contains(firsts, int32(row)) {
					t.Fatalf("%s, batch %d, row %d: got the number %d, want %d (known: %t)", name, batch, row, id, want[key], known)
				}
			}
		}
		for range 10 {
			count -= 200
			columns := c.columns(300)
			encoded := EncodeKeys(columns, 300, nil)
			for row, id := range got.find(NewKeys(columns, 300), t) {
				if number, known := want[string(encoded.At(row))]; known != (id != none) || known && id != number {
					t.Fatalf("%s: found %d, want %d (known: %t)", name, id, number, known)
				}
			}
		}
		if changes != c.changes {
			t.Errorf("%s: the numbering changed its kind %d times, want %d", name, changes, c.changes)
		}
	}
}

func TestDecimalsFindWholeNumbers(t *testing.T) {
	x := NewIndex(MatchUnique, false, t)
	x.Add([]arrow.Array{schema.WrapValues(schema.Int, []int32{7, 0, -2}, nil)}, 3)
	decimals := []decimal128.Num{decimal128.FromI64(-2), decimal128.New(1, 7), decimal128.FromI64(0), decimal128.FromI64(7)}
	got := x.Find([]arrow.Array{schema.WrapValues(schema.Decimal(38, 0), decimals, []byte{0b1011})}, 4)
	if !slices.Equal(got, []int32{2, NoMatch, NoMatch, 0}) {
		t.Errorf("got the matches %v", got)
	}
}

func TestADictionaryFollowsAReloadedIndex(t *testing.T) {
	texts := func(data string) arrow.Array {
		return schema.WrapTexts(schema.String, schema.Texts{Offsets: []int32{0, 1, 2}, Data: []byte(data)}, nil)
	}
	keys := []arrow.Array{schema.NewCoded(&schema.Dictionary{Values: texts("ab")}, []int32{0, 1})}
	for table, want := range map[string][]int32{"ab": {0, 1}, "ca": {1, NoMatch}} {
		x := NewIndex(MatchUnique, false, t)
		x.Add([]arrow.Array{texts(table)}, 2)
		if got := x.Find(keys, 2); !slices.Equal(got, want) {
			t.Errorf("the table %q gives the matches %v", table, got)
		}
	}
}
