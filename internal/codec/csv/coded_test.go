package csv

import (
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

func TestCodedColumnsAreWrittenLikePlainOnes(t *testing.T) {
	r, columns := rand.New(rand.NewPCG(1, 0)), rt.Schema(t, "a: string")
	for seed := range uint64(40) {
		d := &schema.Dictionary{Values: rt.Random(columns, 1+r.IntN(6), seed).Column(0)}
		codes := make([]int32, 30)
		for i := range codes {
			codes[i] = r.Int32N(int32(d.Values.Len()))
		}
		record := array.NewRecord(columns, []arrow.Array{schema.NewCoded(d, codes)}, int64(len(codes)))
		for _, options := range []Options{{}, {Delimiter: "tab", NullText: "null"}, {Delimiter: "||", Quote: "'"}} {
			encoder := must.Get(NewEncoder(columns, options))
			got, _ := encoder.AppendRows(nil, record)
			if want, _ := encoder.AppendRows(nil, schema.PlainRecord(record)); string(got) != string(want) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	}
}
