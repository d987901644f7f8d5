package avro

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// Decoder reads the rows of one writer's schema. As a [codec.Decoder] it takes one from each message.
type Decoder struct {
	row       step
	wire      *arrow.Schema
	converter *ipc.Converter
	setNull   bool
}

// NewDecoder matches the writer's fields with the target's columns by name. The reader's schema may be nil. It gives the
// earlier names of fields, and the defaults of those that the writer lacks.
func NewDecoder(writer, reader *Schema, target codec.Target) (*Decoder, error) {
	var known *node
	if reader != nil {
		known = reader.row
	}
	declared := target.Schema.Fields()
	row, err := new(planner).record(writer.row, known, declared, "")
	if err != nil {
		return nil, err
	}
	wire := row.wire.(*arrow.StructType).Fields()
	if len(wire) == len(row.defaults) && len(declared) > 0 {
		names := make([]string, len(writer.row.fields))
		for i, f := range writer.row.fields {
			names[i] = f.name
		}
		return nil, fmt.Errorf("the data has none of the columns: %w", schema.Unknown("field", declared[0].Name, names))
	}
	// A column that nobody reads, and in which no value can be wrong, is passed over.
	needed := slices.DeleteFunc(slices.Clone(declared), func(column arrow.Field) bool {
		return !target.Used.Has(column.Name) && column.Nullable && slices.ContainsFunc(wire, column.Equal)
	})
	if len(needed) < len(declared) {
		row, err = new(planner).record(writer.row, known, needed, "")
	}
	if err != nil {
		return nil, err
	}
	d := &Decoder{row: row, wire: schema.Of(row.wire.(*arrow.StructType).Fields()...), setNull: target.SetNull}
	target.Used = nil // so that the converter misses no column that is `not null`
	d.converter, err = ipc.NewConverter(d.wire, target)
	return d, err
}

// rows is the state of one batch.
type rows struct {
	cursor
	decoder *Decoder
	built   *schema.RecordBuilder
	// units counts the rows that were read, with the rejects.
	units   int
	rejects []schema.RowError
}

func (d *Decoder) newRows(count, bytes int) *rows {
	r := &rows{cursor: cursor{room: baseRoom, setNull: d.setNull}, decoder: d, built: schema.NewRecordBuilder(d.wire, count)}
	for _, column := range r.built.Columns {
		if id := column.Type.ID(); id == arrow.STRING || id == arrow.BINARY {
			column.Data = make([]byte, 0, bytes/len(r.built.Columns))
		}
	}
	return r
}

func (r *rows) start(data []byte) {
	r.data, r.at, r.damage = data, 0, nil
	r.room += swell * len(data)
}

// reject takes back the row that was read last.
func (r *rows) reject(reason error, nulledBefore int) {
	r.built.Truncate(r.units - len(r.rejects))
	r.rejects, r.bad, r.nulled = append(r.rejects, schema.RowError{Row: r.units, Err: reason}), nil, nulledBefore
}

func (r *rows) finish() codec.Decoded {
	columns := make([]arrow.Array, len(r.built.Columns))
	for i, column := range r.built.Columns {
		columns[i] = column.Finish()
	}
	decoded := r.decoder.converter.Convert(array.NewRecord(r.decoder.wire, columns, int64(r.units-len(r.rejects))))
	decoded.Nulled += r.nulled
	if r.rejects == nil {
		return decoded
	}
	units := schema.Without(r.units, r.rejects)
	for _, reject := range decoded.Rejects {
		r.rejects = append(r.rejects, schema.RowError{Row: int(units[reject.Row]), Err: reject.Err})
	}
	decoded.Rejects = codec.SortRows(r.rejects)
	decoded.Units = schema.Without(r.units, decoded.Rejects)
	return decoded
}

var errLeftOver = errors.New("bytes are left over")

// Decode implements [codec.Decoder].
func (d *Decoder) Decode(messages [][]byte) codec.Decoded {
	size := 0
	for _, message := range messages {
		size += len(message)
	}
	r := d.newRows(len(messages), size)
	for _, message := range messages {
		r.start(message)
		nulled := r.nulled
		r.record(&d.row, r.built.Columns)
		if r.at < len(message) {
			r.fail(errLeftOver)
		}
		if r.damage != nil {
			r.reject(fmt.Errorf("the message does not fit its Avro schema: %w%s", r.damage, hint(message)), nulled)
		} else if r.bad != nil {
			r.reject(r.bad, nulled)
		}
		r.units++
	}
	return r.finish()
}

func hint(message []byte) string {
	if len(message) >= 5 && message[0] == 0 && message[1] == 0 {
		return "; if it starts with the id of its schema, set format.registry"
	}
	return ""
}

// readBlock reads the rows of a container's block.
func (r *rows) readBlock(data []byte, count int) error {
	r.start(data)
	for range count {
		nulled := r.nulled
		r.record(&r.decoder.row, r.built.Columns)
		if r.damage != nil {
			return r.damage
		}
		if r.bad != nil {
			r.reject(r.bad, nulled)
		}
		r.units++
	}
	if r.at < len(data) {
		return errLeftOver
	}
	return nil
}
