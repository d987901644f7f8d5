package schema

import (
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
)

func TestCodedColumnActsAsItsExpansion(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(count, from, to int) []int32 {
		numbers := make([]int32, count)
		for i := range numbers {
			numbers[i] = int32(from + random.IntN(to-from))
		}
		return numbers
	}
	entries := NewBuilder(String, 0)
	for _, text := range []string{"", "a", "größer als sechzehn Bytes", "a"} {
		entries.AppendString(text)
	}
	entries.AppendNull()
	d := &Dictionary{Values: entries.Finish()}
	for round := range 100 {
		codes := draw(1+random.IntN(200), 0, 4+round%2)
		coded, plain := NewCoded(d, codes), Take(d.Values, codes)
		rows := draw(random.IntN(200), -random.IntN(2), len(codes))
		if !array.Equal(Plain(Take(coded, rows)), Take(plain, rows)) || coded.NullN() != plain.NullN() {
			t.Fatalf("the rows %v of %v are %v", rows, plain, Take(coded, rows))
		}
		record := array.NewRecord(Of(Column("a", String)), []arrow.Array{coded}, int64(len(codes)))
		if !array.Equal(Concat([]arrow.Record{record}).Column(0), plain) || !array.Equal(PlainRecord(record).Column(0), plain) {
			t.Fatalf("a copy of %v differs", plain)
		}
		for row := range codes {
			got, want := AppendJSON(AppendText(nil, coded, row), coded, row), AppendJSON(AppendText(nil, plain, row), plain, row)
			if string(got) != string(want) {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
	}
}
