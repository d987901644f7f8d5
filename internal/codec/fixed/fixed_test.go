package fixed_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/fixed"
	"github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

// Whatever is read from a line is read again from the line that is written for it.
func FuzzRowsComeBack(f *testing.F) {
	f.Add([]byte("  12größe   a"), false)
	f.Add([]byte("-7  \"a,b\"   é\r\n"), true)
	columns := schema.Of(schema.Column("n", schema.Long), schema.Column("s", schema.String), schema.Column("t", schema.String))
	f.Fuzz(func(t *testing.T, line []byte, inBytes bool) {
		options := fixed.Options{Widths: []int{4, 8, 2}, Bytes: inBytes, Zone: time.UTC}
		reader := must.Get(fixed.NewReader(codec.Target{Schema: columns, Zone: time.UTC}, options))
		first := reader.Decode([][]byte{line}).Record
		written, refused := must.Get(fixed.NewEncoder(columns, options)).AppendRows(nil, first)
		if len(refused) == 0 && len(bytes.TrimSpace(written)) > 0 && first.NumRows() == 1 {
			roundtrip.Equal(t, roundtrip.Rows(reader.Decode([][]byte{written}).Record), roundtrip.Rows(first))
		}
	})
}
