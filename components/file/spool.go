package file

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unsafe"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// A spool holds the rows of a Parquet or Arrow file until that is finished. It is a series of
// frames: the length of the columns, the number of rows, and the columns. Arrow's own IPC costs
// hundreds of bytes and many allocations for a frame, which in a partition often has one row.

const frameHead = 8

func appendSpooled(dst []byte, record arrow.Record, from, to int) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, frameHead)...)
	for _, column := range record.Columns() {
		dst = appendColumn(dst, column, from, to)
	}
	binary.LittleEndian.PutUint32(dst[start:], uint32(len(dst)-start-frameHead))
	binary.LittleEndian.PutUint32(dst[start+4:], uint32(to-from))
	return dst
}

// spooledRows returns the rows of a piece that is a frame, and otherwise zero.
func (l *layout) spooledRows(p piece) int {
	if l.newWriter == nil || p.record != nil {
		return 0
	}
	return int(binary.LittleEndian.Uint32(p.data[4:]))
}

// appendColumn writes the rows as runs: the number of values, the values, the number of nulls after them.
func appendColumn(dst []byte, column arrow.Array, from, to int) []byte {
	for from < to {
		end := to
		if column.NullN() > 0 {
			for end = from; end < to && column.IsValid(end); {
				end++
			}
		}
		dst = binary.AppendUvarint(dst, uint64(end-from))
		if end > from {
			dst = appendValues(dst, column, from, end)
		}
		for from = end; from < to && column.IsNull(from); {
			from++
		}
		dst = binary.AppendUvarint(dst, uint64(from-end))
	}
	return dst
}

func appendValues(dst []byte, column arrow.Array, from, to int) []byte {
	switch column := column.(type) {
	case *array.Boolean:
		for row := from; row < to; row++ {
			dst = append(dst, bytesOf([]bool{column.Value(row)})...)
		}
	case *array.Int32, *array.Date32, *array.Float32:
		dst = append(dst, bytesOf(schema.Values[int32](column)[from:to])...)
	case *array.Int64, *array.Timestamp, *array.Float64:
		dst = append(dst, bytesOf(schema.Values[int64](column)[from:to])...)
	case *array.Decimal128:
		dst = append(dst, bytesOf(schema.Values[decimal128.Num](column)[from:to])...)
	case *array.Struct:
		for i := range column.NumField() {
			dst = appendColumn(dst, column.Field(i), from, to)
		}
	default:
		offsets := schema.Offsets(column)
		for row := from; row < to; row++ {
			dst = binary.AppendUvarint(dst, uint64(offsets[row+1]-offsets[row]))
		}
		if list, ok := column.(*array.List); ok {
			return appendColumn(dst, list.ListValues(), int(offsets[from]), int(offsets[to]))
		}
		dst = append(dst, schema.TextsOf(column).Data[offsets[from]:offsets[to]]...)
	}
	return dst
}

// bytesOf is in the machine's byte order, as a spool never leaves its machine.
func bytesOf[T bool | schema.Fixed](values []T) []byte {
	var one T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(one)))
}

// frame is what is left to read of one. Once it has run short it is damaged, and gives nothing more.
type frame struct {
	data    []byte
	damaged bool
}

func (f *frame) count(limit int) int {
	n, width := binary.Uvarint(f.data)
	if width <= 0 || n > uint64(limit) {
		f.data, f.damaged = nil, true
		return 0
	}
	f.data = f.data[width:]
	return int(n)
}

func (f *frame) take(n int) (taken []byte) {
	if n > len(f.data) {
		f.data, f.damaged = nil, true
		return nil
	}
	taken, f.data = f.data[:n], f.data[n:]
	return taken
}

func takeFixed[T bool | schema.Fixed](f *frame, values []T, n int) []T {
	values = slices.Grow(values, n)[:len(values)+n]
	added := bytesOf(values[len(values)-n:])
	copy(added, f.take(len(added)))
	return values
}

func (f *frame) column(b *schema.Builder, rows int) {
	for rows > 0 && !f.damaged {
		values := f.count(rows)
		if values > 0 {
			f.values(b, values)
		}
		nulls := f.count(rows - values)
		for range nulls {
			b.AppendNull()
		}
		rows -= values + nulls
	}
}

func (f *frame) values(b *schema.Builder, n int) {
	switch b.Type.ID() {
	case arrow.BOOL:
		b.Bools = takeFixed(f, b.Bools, n)
	case arrow.INT32, arrow.DATE32:
		b.Int32s = takeFixed(f, b.Int32s, n)
	case arrow.INT64, arrow.TIMESTAMP:
		b.Int64s = takeFixed(f, b.Int64s, n)
	case arrow.FLOAT32:
		b.Float32s = takeFixed(f, b.Float32s, n)
	case arrow.FLOAT64:
		b.Float64s = takeFixed(f, b.Float64s, n)
	case arrow.DECIMAL128:
		b.Decimals = takeFixed(f, b.Decimals, n)
	case arrow.STRUCT:
		for _, field := range b.Children {
			f.column(field, n)
		}
		for range n {
			b.EndStruct()
		}
	default:
		start := b.Offsets[len(b.Offsets)-1]
		end := start
		for range n {
			end += int32(f.count(1<<31 - 1 - int(end)))
			b.Offsets = append(b.Offsets, end)
		}
		if b.Type.ID() == arrow.LIST {
			f.column(b.Children[0], int(end-start))
		} else {
			b.Data = append(b.Data, f.take(int(end-start))...)
		}
	}
}

// unspool passes the rows of a spool to w, in records of a useful size.
func unspool(spool *os.File, columns *arrow.Schema, w components.FileWriter) error {
	const recordBytes = 1 << 20
	info, err := spool.Stat()
	if err != nil {
		return err
	}
	left := info.Size()
	r := bufio.NewReaderSize(spool, int(min(left, 64<<10)))
	var data []byte
	for left > 0 {
		rows := schema.NewRecordBuilder(columns, 0)
		for stop := max(0, left-recordBytes); left > stop; {
			var head [frameHead]byte
			_, err := io.ReadFull(r, head[:])
			size := int(binary.LittleEndian.Uint32(head[:]))
			left -= int64(frameHead + size)
			if left < 0 {
				return errDamagedSpool(spool)
			}
			data = slices.Grow(data[:0], size)[:size]
			if err == nil {
				_, err = io.ReadFull(r, data)
			}
			if err != nil {
				return err
			}
			f := frame{data: data}
			for _, column := range rows.Columns {
				f.column(column, int(binary.LittleEndian.Uint32(head[4:])))
			}
			if f.damaged || len(f.data) > 0 {
				return errDamagedSpool(spool)
			}
		}
		if err := w.Write(rows.Finish()); err != nil {
			return err
		}
	}
	return nil
}

func errDamagedSpool(spool *os.File) error { return fmt.Errorf("%s is damaged", spool.Name()) }

// convert writes the finished file for a spool. The spool of a text format lacks only its footer.
func (l *layout) convert(from, to string, workers int) error {
	spool, err := os.Open(from)
	if err != nil {
		return err
	}
	defer spool.Close()
	if l.newWriter != nil {
		records, err := l.createRecords(to, workers)
		if err != nil {
			return err
		}
		return errors.Join(unspool(spool, l.columns, records), records.Close())
	}
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, spool)
	return errors.Join(err, writeAll(file, l.dialect.pack(l.footer)), file.Close())
}

// createRecords starts a file that is written record by record. Closing the writer closes the file.
func (l *layout) createRecords(path string, workers int) (components.FileWriter, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	records, err := l.newWriter(&writeBehind{file: file}, workers)
	if err != nil {
		file.Close()
		return nil, err
	}
	return recordFile{records, file}, nil
}

type recordFile struct {
	components.FileWriter
	file *os.File
}

func (r recordFile) Close() error { return errors.Join(r.FileWriter.Close(), r.file.Close()) }
