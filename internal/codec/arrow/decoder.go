package arrow

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/apache/arrow/go/v15/arrow/util"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

type decoder struct {
	target codec.Target
	used   *schema.Used
}

// NewDecoder returns a decoder of messages that each hold an IPC stream. A message
// with a bad row is rejected whole, so that it can be sent again once it is mended.
func NewDecoder(target codec.Target) (codec.Decoder, error) {
	d := decoder{target, target.Used}
	d.target.Used = nil // so that the converter misses no column that is `not null`
	return d, nil
}

func (d decoder) Decode(messages [][]byte) codec.Decoded {
	decoded := codec.Decoded{Units: []int32{}}
	var records []arrow.Record
	for unit, message := range messages {
		batches, err := d.decode(message)
		if err != nil {
			decoded.Rejects = append(decoded.Rejects, schema.RowError{Row: unit, Err: err})
			continue
		}
		for _, batch := range batches {
			records = append(records, batch.Record)
			decoded.Units = append(decoded.Units, slices.Repeat([]int32{int32(unit)}, int(batch.Record.NumRows()))...)
			decoded.Nulled += batch.Nulled
		}
	}
	decoded.Record = d.join(records, len(decoded.Units))
	return decoded
}

func (d decoder) decode(message []byte) (batches []codec.Decoded, err error) {
	reader, err := newReader(bytes.NewBuffer(message), schema.MaxRecordBytes)
	if err != nil {
		return nil, err
	}
	defer reader.Release()
	converter, err := NewConverter(reader.Schema(), d.target)
	if err != nil {
		return nil, err
	}
	for rows, size := 0, int64(0); ; {
		record, err := reader.readOnly()
		if errors.Is(err, io.EOF) {
			return batches, nil
		} else if err != nil {
			return nil, err
		}
		batch := converter.Convert(record)
		if len(batch.Rejects) > 0 {
			return nil, fmt.Errorf("row %d of the message: %w", rows+batch.Rejects[0].Row+1, batch.Rejects[0].Err)
		}
		size += util.TotalRecordSize(batch.Record)
		if size > maxText {
			return nil, fmt.Errorf("the message's batches are over the limit of %d MiB", maxText>>20)
		}
		if record.NumRows() > 0 {
			batches, rows = append(batches, batch), rows+int(record.NumRows())
		}
	}
}

func (d decoder) join(records []arrow.Record, rows int) arrow.Record {
	switch len(records) {
	case 0:
		return schema.NewRecordBuilder(d.target.Schema, 0).Finish()
	case 1:
		return records[0]
	}
	columns, parts := make([]arrow.Array, d.target.Schema.NumFields()), make([]arrow.Array, len(records))
	for i := range columns {
		if !d.used.Has(records[0].ColumnName(i)) {
			columns[i] = schema.Nulls(records[0].Column(i).DataType(), rows)
			continue
		}
		for j, record := range records {
			parts[j] = record.Column(i)
		}
		var err error
		columns[i], err = array.Concatenate(parts, memory.DefaultAllocator)
		if err != nil {
			return schema.Concat(records) // slower, but it takes every column
		}
	}
	return array.NewRecord(d.target.Schema, columns, int64(rows))
}

// blockRows bounds a block, so that a file of one large batch still spreads over the executors.
const blockRows = 8192

type splitter struct {
	reader    *Reader
	converter *Converter
	record    arrow.Record
	next      int64 // in record
	before    int64 // the rows of earlier records
}

// NewSplitter reads an IPC stream or file.
func NewSplitter(r io.Reader, target codec.Target) (codec.Splitter, error) {
	reader, err := NewReader(r)
	if err != nil {
		return nil, err
	}
	target.Used = nil
	converter, err := NewConverter(reader.Schema(), target)
	if err != nil {
		return nil, err
	}
	return &splitter{reader: reader, converter: converter}, nil
}

func (s *splitter) Next() (codec.Block, error) {
	for s.record == nil || s.next == s.record.NumRows() {
		s.before, s.next = s.before+s.next, 0
		var err error
		s.record, err = s.reader.readOnly()
		if err != nil {
			return nil, err
		}
	}
	from := s.next
	s.next = min(from+blockRows, s.record.NumRows())
	return &block{s.converter, s.record.NewSlice(from, s.next), s.before + from}, nil
}

type block struct {
	converter *Converter
	record    arrow.Record
	before    int64
}

func (b *block) Decode() (codec.Decoded, error) { return b.converter.Convert(b.record), nil }
func (b *block) Line(unit int) int64            { return b.before + int64(unit) + 1 }
func (b *block) Text(int) []byte                { return nil }
func (b *block) Release()                       { b.record.Release() }
