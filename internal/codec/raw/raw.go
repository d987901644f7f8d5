// Package raw passes messages, and the lines of a file, through unchanged as one column.
package raw

import (
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

const payload = "payload"

// Schema returns the column of an input that declares none.
func Schema() *arrow.Schema { return schema.Of(schema.Column(payload, schema.Bytes)) }

func holdsBytes(t arrow.DataType) bool { return t.ID() == arrow.STRING || t.ID() == arrow.BINARY }

type decoder struct{ target codec.Target }

// NewDecoder returns a decoder for a schema of one string or bytes column.
func NewDecoder(target codec.Target) (codec.Decoder, error) {
	if target.Schema.NumFields() != 1 || !holdsBytes(target.Schema.Field(0).Type) {
		return nil, errors.New("format raw gives one column; leave the schema out, or write {payload: string} for text")
	}
	return decoder{target}, nil
}

func (d decoder) Decode(messages [][]byte) codec.Decoded {
	size := 0
	for _, message := range messages {
		size += len(message)
	}
	rows := codec.NewRowSet(d.target, len(messages), nil)
	column, field := rows.Columns[0], d.target.Schema.Field(0)
	column.Data = make([]byte, 0, size)
	isText := field.Type.ID() == arrow.STRING
	return rows.Decode(len(messages), func(unit int) (int, error) {
		message := messages[unit]
		if isText {
			return 1, rows.AppendParsed(column, &field, message)
		}
		column.AppendBytes(message)
		return 1, nil
	})
}

// NewSplitter makes a row of each line.
func NewSplitter(r io.Reader, target codec.Target) (codec.Splitter, error) {
	lines, err := NewDecoder(target)
	return &codec.RecordSplitter{Reader: r, Cut: codec.CutLines(1), Decoder: lines}, err
}

type encoder struct {
	column int
	isNull error
}

// NewEncoder returns an encoder of the only column, or else of the one named payload.
func NewEncoder(columns *arrow.Schema) (codec.Encoder, error) {
	column := 0
	if columns.NumFields() != 1 {
		var err error
		column, err = schema.Find(columns.Fields(), payload)
		if err != nil {
			return nil, fmt.Errorf("format raw writes the only column, or else the one named payload: %w", err)
		}
	}
	field := columns.Field(column)
	if !holdsBytes(field.Type) {
		return nil, fmt.Errorf("format raw needs a string or bytes, but column %q is %s; cast it", field.Name, schema.TypeName(field.Type))
	}
	return encoder{column, fmt.Errorf("column %q is null, which format raw cannot hold", field.Name)}, nil
}

// NewFileEncoder writes each row as a line.
func NewFileEncoder(columns *arrow.Schema) (codec.TextEncoder, error) {
	lines, err := NewEncoder(columns)
	return &codec.RecordWriter{Encoder: lines, Append: codec.AppendLines(1)}, err
}

func (e encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	column := record.Column(e.column)
	texts := schema.TextsOf(column)
	return codec.EncodeRows(column.Len(), out, func(dst []byte, row int) ([]byte, error) {
		if column.IsNull(row) {
			return nil, e.isNull
		}
		return append(dst, texts.At(row)...), nil
	})
}
