package avro

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// FileEncoder writes a container file. Each batch gives blocks of its own, so the executors compress them side by side.
type FileEncoder struct {
	rows *Encoder
	header
}

// NewFileEncoder takes a compression as a job file names it. The file's marker is a digest of the schema and the codec,
// so that the same rows give the same file, and a later run can append to it.
func NewFileEncoder(to *Schema, columns *arrow.Schema, zone *time.Location, compression string) (*FileEncoder, error) {
	rows, err := NewEncoder(to, columns, zone)
	codecs := map[string]string{"": snappy, "snappy": snappy, "none": plain, "gzip": deflate, "zstd": zstandard}
	e := &FileEncoder{rows: rows, header: header{schema: to.Text, codec: codecs[compression]}}
	sum := sha256.Sum256([]byte(e.codec + e.schema))
	copy(e.marker[:], sum[:])
	return e, err
}

// Frame implements [codec.TextEncoder].
func (e *FileEncoder) Frame() (start, separator, footer []byte) {
	start = binary.AppendVarint([]byte(magic), 2)
	for _, text := range []string{"avro.schema", e.schema, "avro.codec", e.codec} {
		start = appendBytes(start, []byte(text))
	}
	return append(append(start, 0), e.marker[:]...), nil, nil
}

// blockBytes is about the size of a block before its compression.
const blockBytes = 64 << 10

// AppendRows implements [codec.TextEncoder].
func (e *FileEncoder) AppendRows(dst []byte, record arrow.Record) ([]byte, []schema.RowError) {
	converted := e.rows.converter.Convert(record)
	appendRow, total := e.rows.row.record(converted.Record.Columns()), int(converted.Record.NumRows())
	content, count := make([]byte, 0, min(2*blockBytes, 256*total)), 0
	var stored []byte
	var failed []schema.RowError
	for row := range total {
		if longer, err := appendRow(content, row); err == nil {
			content, count = longer, count+1
		} else {
			failed = append(failed, schema.RowError{Row: row, Err: err})
		}
		if count > 0 && (len(content) >= blockBytes || count == batchRows || row == total-1) {
			stored = compress(e.codec, stored, content)
			dst = append(appendBytes(binary.AppendVarint(dst, int64(count)), stored), e.marker[:]...)
			content, count = content[:0], 0
		}
	}
	return dst, converted.MapBack(new(codec.Messages), failed)
}
