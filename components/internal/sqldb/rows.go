package sqldb

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// rows is part of a result, as the server spelled it. It is the [components.Origin] of what it decodes to.
type rows struct {
	decoder *rowDecoder
	width   int
	// keyed says that the last value of each row is the incremental column.
	keyed bool
	// step is how the position moves once these rows are confirmed.
	step step
	data []byte
	ends []uint32 // of each value in data, with nullBit

	source string
	before int64
	// copies tells rows of equal content apart. It is nil if all are 0.
	copies []int64
}

const nullBit = 1 << 31

func (r *rows) add(values [][]byte) error {
	data, ends := r.data, r.ends // in registers, since this runs for every row
	for _, value := range values {
		if len(data)-len(r.data)+len(value) > schema.MaxRecordBytes {
			return fmt.Errorf("a row of the query is over the limit of %d MiB", schema.MaxRecordBytes>>20)
		}
		data = append(data, value...)
		end := uint32(len(data))
		if value == nil {
			end |= nullBit
		}
		ends = append(ends, end)
	}
	r.data, r.ends = data, ends
	return nil
}

func (r *rows) dropLast() {
	r.ends = r.ends[:len(r.ends)-r.width]
	r.data = r.data[:r.start(len(r.ends))]
}

func (r *rows) count() int { return len(r.ends) / r.width }

func (r *rows) start(i int) uint32 {
	if i == 0 {
		return 0
	}
	return r.ends[i-1] &^ nullBit
}

func (r *rows) value(row, column int) (text []byte, isNull bool) {
	i := row*r.width + column
	return r.data[r.start(i) : r.ends[i]&^nullBit], r.ends[i]&nullBit != 0
}

func (r *rows) lacksKey(row int) bool { return r.keyed && r.ends[(row+1)*r.width-1]&nullBit != 0 }

func (r *rows) number(row int) int64 { return r.before + int64(row) + 1 }

func (r *rows) Place(row int) string {
	return string(append(append(schema.AppendLong([]byte("row "), r.number(row)), " of "...), r.source...))
}

// Data spells the row as a JSON object, which parse can read back.
func (r *rows) Data(row int) []byte {
	if r.decoder.asObjects {
		object, _ := r.value(row, 0)
		return object
	}
	object := append(make([]byte, 0, 32*r.width), '{')
	for i := range r.decoder.fields {
		object = append(schema.AppendJSONString(object, []byte(r.decoder.fields[i].Name)), ':')
		switch text, isNull := r.value(row, i); {
		case isNull:
			object = append(object, "null,"...)
		case IsNested(r.decoder.fields[i].Type) && stdjson.Valid(text):
			object = append(append(object, text...), ',')
		default:
			object = append(schema.AppendJSONString(object, text), ',')
		}
	}
	return append(object[:len(object)-1], '}')
}

// rowDecoder reads a value for each column. If any is nested, it reads each row as one JSON object instead.
type rowDecoder struct {
	target components.Target
	fields []arrow.Field
	json   *json.Decoder
	// asObjects says that the server sends those objects, each as one value.
	asObjects bool
	// arrays are the lists that come from an array, and not from a JSON document.
	arrays []arrow.Field
}

func newRowDecoder(target components.Target, syntax *Syntax) (d *rowDecoder, err error) {
	d = &rowDecoder{target: target, fields: target.Schema.Fields()}
	if slices.ContainsFunc(d.fields, func(f arrow.Field) bool { return IsNested(f.Type) }) {
		d.json, err = json.NewDecoder(target, json.Options{})
		d.asObjects = syntax.RowsAsJSON
	}
	return d, err
}

// IsNested reports whether a type is a list or struct.
func IsNested(t arrow.DataType) bool { return t.ID() == arrow.LIST || t.ID() == arrow.STRUCT }

func (d *rowDecoder) width() int {
	if d.asObjects {
		return 1
	}
	return len(d.fields)
}

var errNoKey = errors.New("the incremental column is null, so no run could tell whether the row is new; " +
	"use coalesce() in the query")

func (d *rowDecoder) decode(r *rows) codec.Decoded {
	// Nulls sort last, so the rows before them keep their numbers.
	count := r.count()
	for count > 0 && r.lacksKey(count-1) {
		count--
	}
	var decoded codec.Decoded
	if d.json != nil {
		objects := make([][]byte, count)
		for row := range objects {
			objects[row] = r.Data(row)
			if d.checkDimensions(objects[row]) != nil {
				objects[row] = []byte("?") // the decoder would take an inner array for a string
			}
		}
		decoded = d.json.Decode(objects)
	} else {
		set := codec.NewRowSet(d.target, count, nil)
		decoded = set.Decode(count, func(row int) (int, error) { return 1, d.appendRow(set, r, row) })
	}
	for i, reject := range decoded.Rejects {
		decoded.Rejects[i].Err = d.explain(reject.Err, r.Data(reject.Row))
	}
	for row := count; row < r.count(); row++ {
		decoded.Rejects = append(decoded.Rejects, schema.RowError{Row: row, Err: errNoKey})
	}
	return decoded
}

// explain rewords the reasons for a reject whose cause or remedy is another in a database than in a file.
func (d *rowDecoder) explain(reason error, object []byte) error {
	if spelling, ok := errors.AsType[*schema.SpellingError](reason); ok {
		column := strings.TrimSuffix(reason.Error(), spelling.Error())
		return fmt.Errorf("%s%s is not a %s of the years 1 to 9999; replace it in the query, as with nullif(x, 'infinity'), "+
			"or read it as a string", column, spelling.Value, spelling.Kind)
	}
	return cmp.Or(d.checkDimensions(object), reason)
}

// checkDimensions refuses an array that is deeper than its column's type. The server's types do not say how deep an array is.
func (d *rowDecoder) checkDimensions(object []byte) error {
	if d.arrays == nil || !bytes.Contains(object, []byte(`":[[`)) {
		return nil
	}
	var values map[string]stdjson.RawMessage
	if err := stdjson.Unmarshal(object, &values); err != nil {
		return err
	}
	for _, field := range d.arrays {
		value := values[field.Name]
		dimensions := len(value) - len(bytes.TrimLeft(value, "["))
		if extra := dimensions - listDepth(field.Type); extra > 0 {
			declared := schema.TypeName(field.Type)
			return fmt.Errorf("column %s: the array has %d dimensions, which is too many for a %s; declare it as %s in the schema",
				field.Name, dimensions, declared, strings.Repeat("list<", extra)+declared+strings.Repeat(">", extra))
		}
	}
	return nil
}

func listDepth(t arrow.DataType) int {
	if list, isList := t.(*arrow.ListType); isList {
		return 1 + listDepth(list.Elem())
	}
	return 0
}

func (d *rowDecoder) appendRow(set *codec.RowSet, r *rows, row int) (err error) {
	for i := 0; i < len(d.fields) && err == nil; i++ {
		if text, isNull := r.value(row, i); isNull {
			err = set.AppendNull(set.Columns[i], &d.fields[i])
		} else {
			err = set.AppendParsed(set.Columns[i], &d.fields[i], text)
		}
	}
	return err
}
