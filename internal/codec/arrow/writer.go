package arrow

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/ipc"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Writer writes records whose columns have the types of its schema.
type Writer struct {
	columns *arrow.Schema
	records interface {
		Write(arrow.Record) error
		Close() error
	}
	file   *positionWriter // nil for a stream
	buffer *bufio.Writer
	wrote  bool
}

// NewWriter returns a writer of an IPC stream.
func NewWriter(w io.Writer, columns *arrow.Schema) *Writer {
	return &Writer{columns: columns, records: ipc.NewWriter(w, ipc.WithSchema(columns), ipc.WithAllocator(allocator))}
}

// NewFileWriter returns a writer of an IPC file, which has an index in its footer.
func NewFileWriter(w io.Writer, columns *arrow.Schema) (*Writer, error) {
	buffer := bufio.NewWriterSize(w, 64<<10) // the library writes each buffer and its padding by itself
	file := &positionWriter{w: buffer}
	records, err := ipc.NewFileWriter(file, ipc.WithSchema(columns), ipc.WithAllocator(allocator))
	return &Writer{columns: columns, records: records, file: file, buffer: buffer}, err
}

// Write adds one batch.
func (w *Writer) Write(record arrow.Record) error {
	w.wrote = true
	// The library insists on one schema, where links that meet may differ in what is
	// not null, and it mishandles slices of bytes that are empty or do not start at zero.
	columns := slices.Clone(record.Columns())
	for i, column := range columns {
		same := conversion{Field: w.columns.Field(i)}
		if same.plan(same.Type, nil) != nil {
			continue
		}
		if plain := same.whole([]arrow.Array{column}, column.Len(), &converting{trusted: true}); plain != nil {
			columns[i] = plain
		}
	}
	record = array.NewRecord(w.columns, columns, record.NumRows())
	defer record.Release()
	return w.records.Write(record)
}

// Close writes the end marker, and a file's footer. It does not close the destination.
func (w *Writer) Close() error {
	if w.file == nil {
		return w.records.Close()
	}
	// The library leaves the marker out of a file, where readers that cannot seek need it.
	// It must follow the schema, which only a batch brings out.
	if !w.wrote {
		if err := w.Write(schema.NewRecordBuilder(w.columns, 0).Finish()); err != nil {
			return err
		}
	}
	_, err := io.WriteString(w.file, endMarker)
	return cmp.Or(err, w.records.Close(), w.buffer.Flush())
}

// positionWriter answers the only seek that the file writer makes, which asks where it is.
type positionWriter struct {
	w        io.Writer
	position int64
}

func (p *positionWriter) Write(data []byte) (int, error) {
	n, err := p.w.Write(data)
	p.position += int64(n)
	return n, err
}

func (p *positionWriter) Seek(int64, int) (int64, error) { return p.position, nil }

// Encoder writes each message as an IPC stream of one batch, and a file as one stream.
type Encoder struct {
	columns *arrow.Schema
	header  []byte
}

// NewEncoder fails if the columns cannot be written.
func NewEncoder(columns *arrow.Schema) (*Encoder, error) {
	e := &Encoder{columns: columns}
	empty, err := e.appendStream(nil, schema.NewRecordBuilder(columns, 0).Finish())
	if err != nil {
		return nil, err
	}
	e.header = empty[:8+binary.LittleEndian.Uint32(empty[4:])]
	return e, nil
}

func (e *Encoder) appendStream(dst []byte, record arrow.Record) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	writer := NewWriter(out, e.columns)
	if err := writer.Write(record); err != nil {
		return dst, err
	}
	err := writer.Close()
	return out.Bytes(), err
}

// Encode makes one message, or as many as it takes to stay within out.Limit.
// A single row over the limit still gets its message, for the transport to refuse.
func (e *Encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	return e.encode(record, 0, int(record.NumRows()), out)
}

func (e *Encoder) encode(record arrow.Record, from, to int, out *codec.Messages) (failed []schema.RowError) {
	if from == to {
		return nil
	}
	part := record.NewSlice(int64(from), int64(to))
	defer part.Release()
	start := len(out.Data)
	var err error
	out.Data, err = e.appendStream(out.Data, part)
	if err != nil {
		return failAll(from, to, err)
	}
	// Whoever reads the message refuses one over the limit on records.
	limit, size, rows := schema.MaxRecordBytes, len(out.Data)-start, to-from
	if out.Limit > 0 {
		limit = min(limit, out.Limit)
	}
	if size <= limit || rows == 1 {
		out.End(from)
		return nil
	}
	out.Data = out.Data[:start]
	parts := min(rows, (size+size/8)/limit+1)
	for i := range parts {
		failed = append(failed, e.encode(record, from+rows*i/parts, from+rows*(i+1)/parts, out)...)
	}
	return failed
}

func failAll(from, to int, err error) (failed []schema.RowError) {
	for row := from; row < to; row++ {
		failed = append(failed, schema.RowError{Row: row, Err: err})
	}
	return failed
}

// AppendRows adds one batch of a stream.
func (e *Encoder) AppendRows(dst []byte, record arrow.Record) ([]byte, []schema.RowError) {
	stream, err := e.appendStream(dst, record)
	if err != nil {
		return dst, failAll(0, int(record.NumRows()), err)
	}
	return append(stream[:len(dst)], stream[len(dst)+len(e.header):len(stream)-len(endMarker)]...), nil
}

// Frame returns the schema and the end marker.
func (e *Encoder) Frame() (header, separator, footer []byte) { return e.header, nil, []byte(endMarker) }
