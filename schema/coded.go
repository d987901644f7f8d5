package schema

import (
	"slices"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
)

// Dictionary holds the values of [Coded] columns, and is shared by many batches.
type Dictionary struct {
	// Values is a plain string column. It may have nulls, repeats, and entries that no row uses.
	Values arrow.Array

	derived sync.Map
}

// Derive returns what compute makes of a dictionary, and calls it once for each key.
func Derive[T any](d *Dictionary, key any, compute func() T) T {
	once, ok := d.derived.Load(key)
	if !ok {
		once, _ = d.derived.LoadOrStore(key, sync.OnceValue(compute))
	}
	return once.(func() T)()
}

// Coded is a dictionary-encoded string column: row i is entry Codes[i] of the dictionary, also if it is null.
// Its type is [String]. Data, and so [TextsOf], expands it once, so only a type switch can tell it from a plain column.
type Coded struct {
	arrow.Array // the codes as a column, which knows the length and the nulls
	Dictionary  *Dictionary
	Codes       []int32

	expand   sync.Once
	expanded arrow.Array
}

// NewCoded makes a column that shares codes, each of which must be the index of an entry.
func NewCoded(d *Dictionary, codes []int32) *Coded {
	if d.Values.NullN() == 0 {
		return WrapCoded(d, codes, nil)
	}
	return WrapCoded(d, codes, takeValidity(d.Values, codes))
}

// WrapCoded is NewCoded for a caller that knows which rows have a null entry. A nil validity bitmap means none.
func WrapCoded(d *Dictionary, codes []int32, validity []byte) *Coded {
	return &Coded{Array: WrapValues(Int, codes, validity), Dictionary: d, Codes: codes}
}

// Plain expands a [Coded] column, and returns any other as it is.
func Plain(column arrow.Array) arrow.Array {
	c, ok := column.(*Coded)
	if !ok {
		return column
	}
	c.expand.Do(func() {
		c.expanded = WrapTexts(String, takeTexts(TextsOf(c.Dictionary.Values), c.Codes), c.NullBitmapBytes())
	})
	return c.expanded
}

// PlainRecord returns a record without [Coded] columns. If it had none, that is the same record, not retained.
func PlainRecord(record arrow.Record) arrow.Record {
	if !slices.ContainsFunc(record.Columns(), isCoded) {
		return record
	}
	columns := make([]arrow.Array, record.NumCols())
	for i, column := range record.Columns() {
		columns[i] = Plain(column)
	}
	return array.NewRecord(record.Schema(), columns, record.NumRows())
}

func isCoded(column arrow.Array) bool {
	_, ok := column.(*Coded)
	return ok
}

func (c *Coded) take(rows []int32, validity []byte) arrow.Array {
	codes := make([]int32, len(rows))
	var signs int32
	for i, row := range rows {
		codes[i] = -1
		if row >= 0 {
			codes[i] = c.Codes[row]
		}
		signs |= row
	}
	// The dictionary need not have a null, and a few rows should not keep a large one alive.
	const few = 64
	if signs < 0 || len(rows) < min(few, c.Dictionary.Values.Len()) {
		return Take(c.Dictionary.Values, codes)
	}
	return WrapCoded(c.Dictionary, codes, validity)
}

// DataType implements [arrow.Array].
func (*Coded) DataType() arrow.DataType { return String }

// Data implements [arrow.Array].
func (c *Coded) Data() arrow.ArrayData { return Plain(c).Data() }

// String implements [arrow.Array].
func (c *Coded) String() string { return Plain(c).String() }

// MarshalJSON implements [arrow.Array].
func (c *Coded) MarshalJSON() ([]byte, error) { return Plain(c).MarshalJSON() }

// ValueStr implements [arrow.Array].
func (c *Coded) ValueStr(row int) string { return Plain(c).ValueStr(row) }

// GetOneForMarshal implements [arrow.Array].
func (c *Coded) GetOneForMarshal(row int) any { return Plain(c).GetOneForMarshal(row) }

// Retain does nothing, since the column is ordinary Go memory.
func (*Coded) Retain() {}

// Release does nothing.
func (*Coded) Release() {}

// Validity returns a column's validity bitmap and the bit of its first row, without expanding a [Coded] one.
func Validity(column arrow.Array) (bitmap []byte, offset int) {
	if isCoded(column) {
		return column.NullBitmapBytes(), 0
	}
	return column.NullBitmapBytes(), column.Data().Offset()
}
