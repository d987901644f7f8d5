// Package parquet reads and writes Parquet files.
//
// It uses version 18 of the Arrow library for pages and metadata, because version 15 reads
// damaged files without an error. Nested columns are taken apart and put together here
// (shred.go, assemble.go): the library's own code for that would bring in gRPC.
package parquet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"sync"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/klauspost/compress/s2"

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
	w           io.Writer
	root        *pqschema.GroupNode
	compression compress.Compression
	workers     int

	filling     []arrow.Record
	rows, bytes int64
	// encoding has the groups that are with a worker, oldest first.
	encoding []chan encodedGroup
	footer   *metadata.FileMetaData
	offset   int64
	err      error
}

// encodedGroup is the pages of one row group, and a footer whose offsets count from their start.
type encodedGroup struct {
	pages  *[]byte
	footer *metadata.FileMetaData
	err    error
}

var compressions = map[string]compress.Compression{
	"": compress.Codecs.Snappy, "snappy": compress.Codecs.Snappy,
	"none": compress.Codecs.Uncompressed, "gzip": compress.Codecs.Gzip, "zstd": compress.Codecs.Zstd,
}

// NewWriter starts a file. The compression is none, gzip, zstd or snappy, which is the default.
// The caller must call Close, also after an error.
func NewWriter(w io.Writer, columns *arrow.Schema, compression string, workers int) (*Writer, error) {
	codec, ok := compressions[compression]
	if !ok {
		return nil, fmt.Errorf("unknown compression %q", compression)
	}
	root, err := groupNode("schema", parquet.Repetitions.Required, columns.Fields())
	if err != nil {
		return nil, err
	}
	writer := &Writer{w: w, root: root, compression: codec, workers: max(1, workers)}
	if writer.footer, err = metadata.NewFileMetadataBuilder(pqschema.NewSchema(root), properties(), nil).Finish(); err != nil {
		return nil, err
	}
	writer.write([]byte(magic))
	return writer, writer.err
}

// properties leave the pages uncompressed, since they are rewritten to add checksums.
// The library then also drops a dictionary that has saved nothing after the first batch.
func properties() *parquet.WriterProperties {
	return parquet.NewWriterProperties(parquet.WithBatchSize(8<<10), parquet.WithDataPageSize(256<<10), parquet.WithMaxStatsSize(256))
}

// Write adds rows. It retains the record until its group is encoded.
func (w *Writer) Write(record arrow.Record) error {
	rows, size := record.NumRows(), int64(0)
	for _, column := range record.Columns() {
		size += sizeOf(column, 0, column.Len())
	}
	if rows > 1 && (rows > groupRows || size > groupBytes) {
		for _, half := range []arrow.Record{record.NewSlice(0, rows/2), record.NewSlice(rows/2, rows)} {
			w.err = w.Write(half)
			half.Release()
		}
		return w.err
	}
	if rows > 0 && w.err == nil {
		record.Retain()
		w.filling, w.rows, w.bytes = append(w.filling, record), w.rows+rows, w.bytes+size
		if w.rows >= groupRows || w.bytes >= groupBytes {
			w.endGroup()
		}
	}
	return w.err
}

func (w *Writer) endGroup() {
	if len(w.encoding) == w.workers {
		w.writeOldest()
	}
	records, done := w.filling, make(chan encodedGroup, 1)
	w.filling, w.rows, w.bytes, w.encoding = nil, 0, 0, append(w.encoding, done)
	go func() {
		group := encodedGroup{pages: bufferPool.Get().(*[]byte)}
		group.err = w.encode(&group, records)
		for _, record := range records {
			record.Release()
		}
		done <- group
	}()
}

var bufferPool = sync.Pool{New: func() any { return new([]byte) }}

// encode has the library write the records as a file in memory, and takes the pages from that.
func (w *Writer) encode(group *encodedGroup, records []arrow.Record) (err error) {
	defer recoverAs(&err, "encoding")
	var leaves [][]leafRun
	for _, record := range records {
		for i, run := range shredRecord(record) {
			if i == len(leaves) {
				leaves = append(leaves, nil)
			}
			leaves[i] = append(leaves[i], run)
		}
	}
	scratch := bufferPool.Get().(*[]byte)
	defer bufferPool.Put(scratch)
	plain := bytes.NewBuffer((*scratch)[:0])
	library := file.NewParquetWriter(plain, w.root, file.WithWriterProps(properties()))
	columns := library.AppendRowGroup()
	for _, runs := range leaves {
		column, err := columns.NextColumn()
		if err != nil {
			return err
		}
		if err := writeLeaf(column, runs); err != nil {
			return err
		}
	}
	if err := library.Close(); err != nil {
		return err
	}
	if group.footer, err = library.FileMetadata(); err != nil {
		return err
	}
	*scratch = plain.Bytes()
	return w.storePages(group, plain.Bytes())
}

// storePages compresses each page and adds its checksum, and changes the footer to match.
func (w *Writer) storePages(group *encodedGroup, plain []byte) error {
	codec, err := compress.GetCodec(w.compression)
	if err != nil {
		return err
	}
	pages, scratch := (*group.pages)[:0], []byte(nil)
	rowGroup := group.footer.RowGroups[0]
	rowGroup.TotalByteSize = 0
	for _, column := range rowGroup.Columns {
		meta, start := column.MetaData, int64(len(pages))
		chunk := plain[column.FileOffset:][:meta.TotalCompressedSize]
		meta.DataPageOffset, meta.TotalUncompressedSize = start, 0
		for len(chunk) > 0 {
			h, err := parsePageHeader(chunk)
			if err != nil {
				return err
			}
			content, at := chunk[h.length:][:h.size], len(pages)
			chunk = chunk[h.length+len(content):]
			if bound := int(codec.CompressBound(int64(len(content)))); cap(scratch) < bound {
				scratch = make([]byte, 0, bound)
			}
			var stored []byte
			if w.compression == compress.Codecs.Snappy {
				stored = s2.EncodeSnappy(scratch, content) // the library's choice takes twice as long
			} else {
				stored = codec.Encode(scratch, content)
			}
			pages = appendPage(pages, h, stored)
			meta.TotalUncompressedSize += int64(len(pages) - at - len(stored) + len(content))
			if h.kind == dictionaryPage {
				meta.DataPageOffset = int64(len(pages))
			}
		}
		column.FileOffset, meta.TotalCompressedSize = start, int64(len(pages))-start
		setEnum(&meta.Codec, w.compression)
		rowGroup.TotalByteSize += meta.TotalUncompressedSize
	}
	*rowGroup.TotalCompressedSize, *group.pages = int64(len(pages)), pages
	return nil
}

// setEnum assigns to a field whose type the library does not export.
func setEnum[T ~int64](field *T, value compress.Compression) { *field = T(value) }

func (w *Writer) writeOldest() {
	group := <-w.encoding[0]
	w.encoding = w.encoding[1:]
	defer bufferPool.Put(group.pages)
	if w.err == nil {
		w.err = group.err
	}
	if w.err != nil {
		return
	}
	rowGroup := group.footer.RowGroups[0]
	*rowGroup.FileOffset, rowGroup.Ordinal = w.offset, nil
	for _, column := range rowGroup.Columns {
		column.FileOffset += w.offset
		column.MetaData.DataPageOffset += w.offset
		if start := column.MetaData.DictionaryPageOffset; start != nil {
			*start = column.FileOffset
		}
		// The statistics share memory with the rows, which the footer must not keep alive.
		if s := column.MetaData.Statistics; s != nil {
			s.Min, s.Max, s.MinValue, s.MaxValue = bytes.Clone(s.Min), bytes.Clone(s.Max), bytes.Clone(s.MinValue), bytes.Clone(s.MaxValue)
		}
	}
	w.footer.RowGroups = append(w.footer.RowGroups, rowGroup)
	w.footer.NumRows += rowGroup.NumRows
	w.write(*group.pages)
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
	var footer bytes.Buffer
	if w.err == nil {
		_, w.err = w.footer.WriteTo(&footer, nil)
	}
	w.write(append(binary.LittleEndian.AppendUint32(footer.Bytes(), uint32(footer.Len())), magic...))
	return w.err
}

// sizeOf returns about how much memory some rows of a column take.
func sizeOf(column arrow.Array, from, to int) int64 {
	if from == to {
		return 0
	}
	switch column := column.(type) {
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

// recoverAs turns a panic, which is how the library reports many faults, into an error.
func recoverAs(err *error, doing string) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("%s: %v", doing, r)
	}
}
