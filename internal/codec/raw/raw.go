// Package raw passes messages through unchanged, as one column.
package raw

import (
	"errors"
	"fmt"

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
	rows := schema.NewRecordBuilder(d.target.Schema, len(messages))
	column := rows.Columns[0]
	column.Data = make([]byte, 0, size)
	isText := column.Type.ID() == arrow.STRING
	var decoded codec.Decoded
	for unit, message := range messages {
		if isText {
			if err := schema.CheckUTF8(message); err != nil {
				decoded.Rejects = append(decoded.Rejects, schema.RowError{Row: unit, Err: err})
				continue
			}
		}
		column.AppendBytes(message)
	}
	if decoded.Rejects != nil {
		decoded.Units = schema.Without(len(messages), decoded.Rejects)
	}
	decoded.Record = rows.Finish()
	return decoded
}

// Encoder writes one column as it is.
type Encoder struct {
	column int
	isNull error
}

// NewEncoder returns an encoder of the only column, or else of the one named payload.
func NewEncoder(columns *arrow.Schema) (*Encoder, error) {
	column := 0
	if columns.NumFields() != 1 {
		var err error
		if column, err = schema.Find(columns.Fields(), payload); err != nil {
			return nil, fmt.Errorf("format raw writes the only column, or else the one named payload: %w", err)
		}
	}
	field := columns.Field(column)
	if !holdsBytes(field.Type) {
		return nil, fmt.Errorf("format raw needs a string or bytes, but column %q is %s; cast it", field.Name, schema.TypeName(field.Type))
	}
	return &Encoder{column, fmt.Errorf("column %q is null, which format raw cannot hold", field.Name)}, nil
}

// Encode makes a message of each row.
func (e *Encoder) Encode(record arrow.Record, out *codec.Messages) (failed []schema.RowError) {
	column := record.Column(e.column)
	texts := schema.TextsOf(column)
	for row := range column.Len() {
		if column.IsNull(row) {
			failed = append(failed, schema.RowError{Row: row, Err: e.isNull})
			continue
		}
		out.Data = append(out.Data, texts.At(row)...)
		out.End(row)
	}
	return failed
}
