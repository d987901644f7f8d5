package roundtrip

import (
	"errors"
	"fmt"
	"io"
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
	for {
		block, err := splitter.Next()
		if errors.Is(err, io.EOF) {
			return rows, rejected, largest
		} else if err != nil {
			t.Fatal(err)
		}
		decoded, err := block.Decode()
		if err != nil {
			t.Fatal(err)
		}
		rows += decoded.Record.NumRows()
		largest = max(largest, util.TotalRecordSize(decoded.Record))
		for _, reject := range decoded.Rejects {
			rejected = append(rejected, block.Line(reject.Row))
		}
		block.Release()
	}
}
