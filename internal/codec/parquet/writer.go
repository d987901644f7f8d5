// Package parquet reads and writes Parquet files.
//
// It uses version 18 of the Arrow library for metadata and for the rarer kinds of page, because version 15
// reads damaged files without an error. The common kinds are decoded here, where they can keep their dictionaries
// and be read in part (flat.go) or piece by piece (stream.go). Nested columns are taken apart and put together here
// (shred.go, assemble.go), since the library's code for that would bring in gRPC. Pages are
// written here too (chunk.go): the library's have no checksum, and take several times as long.
package parquet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/schema"
)

const (
	magic = "PAR1"
	// A row group ends at either limit. A writer holds one for each worker, and one that is filling.
	groupRows  = 128 << 10
	groupBytes = 12 << 20
)

// Writer writes a Parquet file, whose row groups it encodes side by side.
type Writer struct {
	w        io.Writer
	schema   *pqschema.Schema
	compress compressor
	workers  int

	filling     []arrow.Record
	rows, bytes int64
	// encoding has the groups that are with a worker, oldest first.
	encoding   []chan encodedGroup
	properties *parquet.WriterProperties
	// described has the footer's entry for each group that is written, and written counts their rows.
	described [][]byte
	written   int64
	// lastSize is a little more than the last group took in the file.
	lastSize int
	offset   int64
	err      error
}

// encodedGroup is a row group whose pages are in the encoder.
type encodedGroup struct {
	encoder *encoder
	chunks  []chunk
	rows    int64
}

var compressions = map[string]compress.Compression{
	"": compress.Codecs.Snappy, "snappy": compress.Codecs.Snappy,
	"none": compress.Codecs.Uncompressed, "gzip": compress.Codecs.Gzip, "zstd": compress.Codecs.Zstd,
}

// NewWriter starts a file. The compression is none, gzip, zstd or snappy, which is the default.
// The caller must call Close, also after Write has failed.
func NewWriter(w io.Writer, columns *arrow.Schema, compression string, workers int) (*Writer, error) {
	kind, ok := compressions[compression]
	if !ok {
		return nil, fmt.Errorf("unknown compression %q", compression)
	}
	codec, err := compress.GetCodec(kind)
	if err != nil {
		return nil, err
	}
	root, err := groupNode("schema", parquet.Repetitions.Required, columns.Fields())
	if err != nil {
		return nil, err
	}
	writer := &Writer{w: w, schema: pqschema.NewSchema(root), workers: max(1, workers)}
	writer.compress = func(scratch, content []byte, _ int) []byte { return codec.Encode(scratch, content) }
	if kind == compress.Codecs.Snappy {
		writer.compress = encodeSnappyLongs
	}
	writer.properties = parquet.NewWriterProperties(parquet.WithCompression(kind))
	writer.write([]byte(magic))
	return writer, writer.err
}

// Write adds rows. It retains the record until its group is encoded.
func (w *Writer) Write(record arrow.Record) error {
	rows, size := record.NumRows(), int64(0)
	for _, column := range record.Columns() {
		size += sizeOf(column, 0, column.Len())
	}
	if rows > 1 && (rows > 2*pageEntries || size > 8*pageBytes) {
		for _, half := range []arrow.Record{record.NewSlice(0, rows/2), record.NewSlice(rows/2, rows)} {
			w.err = w.Write(half)
			half.Release()
		}
		return w.err
	}
	if rows > 0 && w.err == nil {
		record.Retain()
		w.filling, w.rows, w.bytes = append(w.filling, record), w.rows+rows, w.bytes+size
		w.joinSmall()
		if w.rows >= groupRows || w.bytes >= groupBytes {
			w.endGroup()
		}
	}
	return w.err
}

// joinSmall copies a series of small records into one, since each takes far more memory than its rows.
func (w *Writer) joinSmall() {
	const series, small = 64, 256
	first := len(w.filling) - series
	if first < 0 || slices.ContainsFunc(w.filling[first:], func(r arrow.Record) bool { return r.NumRows() >= small }) {
		return
	}
	joined := schema.Concat(w.filling[first:])
	for _, record := range w.filling[first:] {
		record.Release()
	}
	w.filling = slices.Replace(w.filling, first, len(w.filling), joined)
}

func (w *Writer) endGroup() {
	if len(w.encoding) == w.workers {
		w.writeOldest()
	}
	records, rows, done := w.filling, w.rows, make(chan encodedGroup, 1)
	room := cmp.Or(w.lastSize, int(w.bytes/4)) // so that the pages are seldom moved
	w.filling, w.rows, w.bytes, w.encoding = nil, 0, 0, append(w.encoding, done)
	go func() {
		leaves := make([][]leafRun, w.schema.NumColumns())
		var runs []leafRun
		for _, record := range records {
			runs = shredRecord(runs[:0], record)
			for i, run := range runs {
				leaves[i] = append(leaves[i], run)
			}
		}
		e := encoders.Get().(*encoder)
		e.pages, e.compress = slices.Grow(e.pages[:0], room), w.compress
		group := encodedGroup{encoder: e, rows: rows}
		for i, runs := range leaves {
			group.chunks = append(group.chunks, e.encodeChunk(w.schema.Column(i), runs))
		}
		for _, record := range records {
			record.Release()
		}
		done <- group
	}()
}

func (w *Writer) writeOldest() {
	group := <-w.encoding[0]
	w.encoding = w.encoding[1:]
	defer encoders.Put(group.encoder)
	w.err = cmp.Or(w.err, w.describe(group))
	w.write(group.encoder.pages)
	w.lastSize = len(group.encoder.pages) * 17 / 16
}

// describe encodes the footer's entry for a group that is about to be written.
func (w *Writer) describe(group encodedGroup) error {
	builder := metadata.NewFileMetadataBuilder(w.schema, w.properties, nil)
	rowGroup := builder.AppendRowGroup()
	rowGroup.SetNumRows(int(group.rows))
	for _, c := range group.chunks {
		if err := c.describe(rowGroup.NextColumnChunk(), w.offset); err != nil {
			return err
		}
	}
	if err := rowGroup.Finish(0, int16(min(len(w.described), math.MaxInt16))); err != nil {
		return err
	}
	alone, err := builder.Finish()
	if err != nil {
		return err
	}
	var entry bytes.Buffer
	err = alone.RowGroups[0].Write(context.Background(), newProtocol(&entry))
	w.described, w.written = append(w.described, bytes.Clone(entry.Bytes())), w.written+group.rows
	return err
}

// footer returns the parts of the file's metadata.
func (w *Writer) footer() ([][]byte, error) {
	bare, err := metadata.NewFileMetadataBuilder(w.schema, w.properties, nil).Finish()
	if err != nil {
		return nil, err
	}
	bare.NumRows = w.written
	var encoded bytes.Buffer
	if _, err := bare.WriteTo(&encoded, nil); err != nil {
		return nil, err
	}
	list, err := findRowGroups(encoded.Bytes())
	return slices.Concat([][]byte{list.before, listHeader(len(w.described))}, w.described, [][]byte{list.after}), err
}

func (w *Writer) write(data []byte) {
	if w.err == nil {
		_, w.err = w.w.Write(data)
		w.offset += int64(len(data))
	}
}

// Close writes the last rows and the footer. It does not close the destination.
func (w *Writer) Close() error {
	if len(w.filling) > 0 {
		w.endGroup()
	}
	for len(w.encoding) > 0 {
		w.writeOldest()
	}
	parts, err := w.footer()
	w.err = cmp.Or(w.err, err)
	start := w.offset
	for _, part := range parts {
		w.write(part)
	}
	w.write(append(binary.LittleEndian.AppendUint32(nil, uint32(w.offset-start)), magic...))
	return w.err
}

// sizeOf returns about how much memory some rows of a column take.
func sizeOf(column arrow.Array, from, to int) int64 {
	if from == to {
		return 0
	}
	switch column := column.(type) {
	case *schema.Coded: // as if it were expanded, which it may have to be
		return codedSize(column.Dictionary, column.Codes[from:to])
	case *array.List:
		offsets := schema.Offsets(column)
		return int64(4*(to-from)) + sizeOf(column.ListValues(), int(offsets[from]), int(offsets[to]))
	case *array.Struct:
		var size int64
		for i := range column.NumField() {
			size += sizeOf(column.Field(i), from, to)
		}
		return size
	}
	if fixed, ok := column.DataType().(arrow.FixedWidthDataType); ok {
		return int64(max(1, fixed.Bytes()) * (to - from))
	}
	offsets := schema.Offsets(column)
	return int64(4*(to-from)) + int64(offsets[to]-offsets[from])
}

// codedSize takes every text to have the mean length, unless the dictionary has one that is far longer.
func codedSize(d *schema.Dictionary, codes []int32) (size int64) {
	const nearMean = 4
	type longestKey struct{}
	offsets := schema.Offsets(d.Values)
	entries := len(offsets) - 1
	longest := schema.Derive(d, longestKey{}, func() (longest int32) {
		for i := range entries {
			longest = max(longest, offsets[i+1]-offsets[i])
		}
		return longest
	})
	if mean := 4 + int64(offsets[entries]-offsets[0])/int64(entries); int64(longest) <= nearMean*mean {
		return mean * int64(len(codes))
	}
	for _, code := range codes {
		size += int64(4 + offsets[code+1] - offsets[code])
	}
	return size
}
