package parquet_test

import (
	"bytes"
	"slices"
	"testing"

	library "github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/parquet"
	"github.com/jobrun/jobrun/internal/must"
)

// withoutChecksums returns a file in which damage reaches the decoders. Each column has two pages.
func withoutChecksums(t testing.TB, compression compress.Compression) []byte {
	root := must.Get(pqschema.NewGroupNode("row", library.Repetitions.Required, pqschema.FieldList{
		pqschema.NewByteArrayNode("chosen", library.Repetitions.Optional, -1),
		pqschema.NewByteArrayNode("plain", library.Repetitions.Required, -1),
		pqschema.NewInt32Node("list", library.Repetitions.Repeated, -1),
	}, -1))
	var buffer bytes.Buffer
	w := file.NewParquetWriter(&buffer, root, file.WithWriterProps(library.NewWriterProperties(library.WithCompression(compression),
		library.WithStats(false), library.WithDataPageSize(1), library.WithDictionaryDefault(false), library.WithDictionaryFor("chosen", true))))
	group := must.Get(w.AppendRowGroupChecked())
	texts := []library.ByteArray{[]byte("aaaaaaaaaaaaaaaaaaaaaaaa"), []byte("b"), {}}
	for _, def := range [][]int16{{1, 0, 1}, nil} {
		column := must.Get(group.NextColumn()).(*file.ByteArrayColumnChunkWriter)
		must.Get(column.WriteBatch(texts, def, nil))
		must.Get(column.WriteBatch(texts, def, nil))
	}
	list := must.Get(group.NextColumn()).(*file.Int32ColumnChunkWriter)
	for range 2 {
		must.Get(list.WriteBatch([]int32{1, 2, 3}, []int16{1, 0, 1, 1}, []int16{0, 0, 0, 1}))
	}
	must.Succeed(t, group.Close())
	must.Succeed(t, w.Close())
	return buffer.Bytes()
}

// FuzzRead holds flat chunks and streams against the library. Without checksums not all damage shows, but they must never give different rows.
func FuzzRead(f *testing.F) {
	f.Add(write(f, randomRecord(everyType, 5), "none", 1))
	f.Add(write(f, randomRecord("{tags: [{a: string}]}", 20), "", 1))
	for _, compression := range []compress.Compression{compress.Codecs.Uncompressed, compress.Codecs.Snappy, compress.Codecs.Gzip, compress.Codecs.Zstd} {
		f.Add(withoutChecksums(f, compression))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		flat, flatRefusal := read(data, codec.Target{})
		undo := parquet.LeaveToLibrary()
		whole, refusal := read(data, codec.Target{})
		undo()
		if refusal == nil && flatRefusal == nil && !slices.Equal(flat, whole) {
			t.Errorf("flat chunks gave %q, and the library %q", flat, whole)
		}
		defer parquet.StreamAllPages()()
		if streamed, err := read(data, codec.Target{}); err == nil && refusal == nil && !slices.Equal(streamed, whole) {
			t.Errorf("a stream gave %q, and the library %q", streamed, whole)
		}
	})
}
