package kafka

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// record is what an input has fetched. The body of a tombstone is nil.
type record struct{ *kgo.Record }

func (r record) Body() []byte { return r.Value }

func (r record) Place() string {
	return fmt.Sprintf("%s, partition %d, offset %d", r.Topic, r.Partition, r.Offset)
}

// AppendID adds the time too, because a topic that is made again uses the same offsets.
func (r record) AppendID(dst []byte) []byte {
	dst = strconv.AppendInt(append(append(dst, r.Topic...), '/'), int64(r.Partition), 10)
	dst = strconv.AppendInt(append(dst, '/'), r.Offset, 10)
	return strconv.AppendInt(append(dst, '.'), r.Timestamp.UnixMilli(), 32)
}

// header returns the last header of that name, as Java's lastHeader does.
func (r record) header(name string) []byte {
	for _, header := range slices.Backward(r.Headers) {
		if header.Key == name {
			return header.Value
		}
	}
	return nil
}

func recordSize(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, header := range r.Headers {
		size += len(header.Key) + len(header.Value)
	}
	return size
}

// textItem is metadata whose bytes are given as text.
type textItem struct {
	value   func(record) []byte
	notText error
}

const tombstoneItem = "tombstone"

// item returns a piece of metadata.
func (in *Input) item(name string) (components.Item[record], error) {
	type item = components.Item[record]
	kind, header, isHeader := strings.Cut(name, ".")
	switch {
	case name == "topic":
		return item{Type: schema.String, Append: func(b *schema.Builder, r record) { b.AppendString(r.Topic) }}, nil
	case name == "partition":
		return item{Type: schema.Int, Append: func(b *schema.Builder, r record) { b.Int32s = append(b.Int32s, r.Partition) }}, nil
	case name == "offset":
		return item{Type: schema.Long, Append: func(b *schema.Builder, r record) { b.Int64s = append(b.Int64s, r.Offset) }}, nil
	case name == "time":
		return item{Type: schema.Timestamp, Append: appendTime}, nil
	case name == tombstoneItem:
		return item{Type: schema.Boolean, Append: func(b *schema.Builder, r record) { b.Bools = append(b.Bools, r.Value == nil) }}, nil
	case name == "key" || name == "key_bytes":
		return in.bytesItem(name, "key_bytes", func(r record) []byte { return r.Key }), nil
	case isHeader && (kind == "header" || kind == "header_bytes"):
		return in.bytesItem(name, "header_bytes."+header, func(r record) []byte { return r.header(header) }), nil
	}
	return item{}, schema.Unknown("metadata item", name,
		[]string{"topic", "partition", "offset", "time", "key", "key_bytes", tombstoneItem, "header.NAME", "header_bytes.NAME"})
}

// appendTime gives null for a record without a time, or with one that a timestamp cannot hold.
func appendTime(column *schema.Builder, r record) {
	if millis := r.Timestamp.UnixMilli(); millis < 0 || millis > 1<<53 {
		column.AppendNull()
	} else {
		column.Int64s = append(column.Int64s, millis*1000)
	}
}

// bytesItem is text unless it has the name asBytes.
func (in *Input) bytesItem(name, asBytes string, value func(record) []byte) components.Item[record] {
	item := components.Item[record]{Type: schema.Bytes, Append: func(column *schema.Builder, r record) {
		if bytes := value(r); bytes == nil {
			column.AppendNull()
		} else {
			column.AppendBytes(bytes)
		}
	}}
	if name != asBytes {
		item.Type = schema.String
		in.texts = append(in.texts, textItem{value, fmt.Errorf("%s is not UTF-8 text; read the metadata item %s", name, asBytes)})
	}
	return item
}

// rejectNonText takes the rows out of a batch whose key or header is wanted as text, and is none.
func (in *Input) rejectNonText(batch *components.Batch, records []record, out *components.Output) {
	if len(in.texts) == 0 {
		return
	}
	var rows, units []schema.RowError
	for row := range batch.Len() {
		for _, item := range in.texts {
			if unit := batch.Unit(row); !utf8.Valid(item.value(records[unit])) {
				rows, units = append(rows, schema.RowError{Row: row}), append(units, schema.RowError{Row: unit, Err: item.notText})
				break
			}
		}
	}
	if rows != nil {
		defer batch.Record.Release()
		*batch = batch.Take(schema.Without(batch.Len(), rows), nil)
		out.Reject(components.Batch{Origin: batch.Origin}, units...)
	}
}

var errTombstone = errors.New("the record is a tombstone, which has no value; " +
	"add metadata: {deleted: tombstone} to get it as a row of nulls")

// tombstones is a decoder that keeps records without a value from the format.
type tombstones struct {
	components.Decoder
	// asRows says that the job can tell such a row from others. Otherwise it is a reject.
	asRows bool
}

type newDecoder = func(components.Target) (components.Decoder, error)

// withTombstones makes the input's columns nullable if tombstones become rows. `not null` then applies to the records with a value.
func (in *Input) withTombstones(format newDecoder) newDecoder {
	asRows := slices.ContainsFunc(in.Metadata, func(entry components.Entry[string]) bool { return entry.Value == tombstoneItem })
	declared := in.Schema
	if asRows && declared != nil {
		columns := declared.Fields()
		for i := range columns {
			columns[i].Nullable = true
		}
		in.Schema = schema.Of(columns...)
	}
	return func(target components.Target) (components.Decoder, error) {
		target.Schema = declared
		decoder, err := format(target)
		return tombstones{decoder, asRows}, err
	}
}

func (t tombstones) Decode(bodies [][]byte) components.Decoded {
	if !slices.ContainsFunc(bodies, func(body []byte) bool { return body == nil }) {
		return t.Decoder.Decode(bodies)
	}
	var values [][]byte
	var live, dead []int32
	for unit, body := range bodies {
		if body == nil {
			dead = append(dead, int32(unit))
		} else {
			values, live = append(values, body), append(live, int32(unit))
		}
	}
	decoded := t.Decoder.Decode(values)
	batch := components.Batch{Record: decoded.Record, Units: decoded.Units}
	decoded.Units = make([]int32, batch.Len())
	for row := range decoded.Units {
		decoded.Units[row] = live[batch.Unit(row)]
	}
	for i, reject := range decoded.Rejects {
		decoded.Rejects[i].Row = int(live[reject.Row])
	}
	if t.asRows {
		addNullRows(&decoded, dead)
		return decoded
	}
	for _, unit := range dead {
		decoded.Rejects = append(decoded.Rejects, schema.RowError{Row: int(unit), Err: errTombstone})
	}
	slices.SortFunc(decoded.Rejects, func(a, b schema.RowError) int { return a.Row - b.Row })
	return decoded
}

// addNullRows gives each of the units a row, in its place among the others.
func addNullRows(decoded *components.Decoded, units []int32) {
	values := decoded.Record
	defer values.Release()
	columns := make([]arrow.Array, values.NumCols())
	for i, column := range values.Columns() {
		columns[i] = schema.Nulls(column.DataType(), len(units))
	}
	all := schema.Concat([]arrow.Record{values, array.NewRecord(values.Schema(), columns, int64(len(units)))})
	defer all.Release()
	units = append(decoded.Units, units...)
	order := make([]int32, len(units))
	for row := range order {
		order[row] = int32(row)
	}
	slices.SortStableFunc(order, func(a, b int32) int { return int(units[a] - units[b]) })
	slices.Sort(units)
	decoded.Record, decoded.Units = schema.TakeRecord(all, order, nil), units
}
