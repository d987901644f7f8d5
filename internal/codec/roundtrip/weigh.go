package roundtrip

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow/util"

	"github.com/jobrun/jobrun/internal/codec"
)

// WideColumns declares the longs c0, c1 and so on, as [Schema] takes them.
func WideColumns(count int) string {
	columns := make([]string, count)
	for i := range columns {
		columns[i] = fmt.Sprintf("c%d: long", i)
	}
	return strings.Join(columns, ", ")
}

// Weigh returns a file's number of rows, the lines of its rejects, and the bytes of its largest batch.
func Weigh(t testing.TB, splitter codec.Splitter) (rows int64, rejected []int64, largest int64) {
	t.Helper()
	err := codec.EachBlock(splitter, func(block codec.Block, decoded codec.Decoded) error {
		rows += decoded.Record.NumRows()
		largest = max(largest, util.TotalRecordSize(decoded.Record))
		for _, reject := range decoded.Rejects {
			rejected = append(rejected, block.Line(reject.Row))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return rows, rejected, largest
}
