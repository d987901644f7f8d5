package parquet

import (
	"slices"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// filter is a [codec.Filter] as it applies to one file.
type filter struct {
	codec.Filter
	// columns are those of the splitter that it reads. They have the schema foreign, which converter takes.
	columns   []int
	foreign   *arrow.Schema
	converter *arrowcodec.Converter
	none      arrow.Record
	// keepsMost is what the last block showed. The job's filter then does the work alone, but for a block now and then.
	keepsMost atomic.Bool
}

// newFilter returns nil if a row that the filter drops could be a reject, since all rows must then be checked.
func newFilter(columns []*node, target codec.Target) (*filter, error) {
	if target.Filter == nil {
		return nil, nil
	}
	f := &filter{Filter: target.Filter, none: schema.NewRecordBuilder(target.Schema, 0).Finish()}
	target.Used = f.Uses()
	var fields []arrow.Field
	for i, column := range columns {
		if !column.alwaysFits(target.Schema.Field(target.Schema.FieldIndices(column.Name)[0]), target) {
			return nil, nil
		}
		if target.Used.Has(column.Name) {
			f.columns, fields = append(f.columns, i), append(fields, column.Field)
		}
	}
	f.foreign = schema.Of(fields...)
	var err error
	f.converter, err = arrowcodec.NewConverter(f.foreign, target)
	return f, err
}

// alwaysFits reports whether a declared column takes every sound value of the file's, and keeps their order.
func (n *node) alwaysFits(declared arrow.Field, target codec.Target) bool {
	columns, err := arrowcodec.Columns(schema.Of(n.Field))
	if err != nil || !declared.Nullable && n.def > 0 {
		return false
	}
	own := columns.Field(0).Type
	if stored, ok := n.Type.(*arrow.TimestampType); ok && schema.IsNTZ(own) {
		times := target.Times(nil)
		fine := stored.Unit == arrow.Nanosecond && !target.DropNanos
		return !fine && (schema.IsNTZ(declared.Type) || arrow.TypeEqual(declared.Type, schema.Timestamp) && times.IsUTC())
	}
	switch [2]arrow.Type{own.ID(), declared.Type.ID()} {
	case [2]arrow.Type{arrow.INT32, arrow.INT64}, [2]arrow.Type{arrow.FLOAT32, arrow.FLOAT64}:
		return true
	case [2]arrow.Type{arrow.STRUCT, arrow.STRUCT}: // of which only some fields may be read
		fields := declared.Type.(*arrow.StructType)
		return !slices.ContainsFunc(n.children, func(child *node) bool {
			field, declared := fields.FieldByName(child.Name)
			return declared && !child.alwaysFits(field, target)
		})
	}
	return arrow.TypeEqual(own, declared.Type)
}

// mayKeep reports whether the filter may keep any of some rows, given the bounds of each of the splitter's columns.
func (f *filter) mayKeep(boundsOf func(column int) (least, most arrow.Array)) bool {
	least, most := make([]arrow.Array, len(f.columns)), make([]arrow.Array, len(f.columns))
	for i, column := range f.columns {
		least[i], most[i] = boundsOf(column)
	}
	low := f.converter.Convert(array.NewRecord(f.foreign, least, 1))
	high := f.converter.Convert(array.NewRecord(f.foreign, most, 1))
	// A bound need not be a value: a long text may be cut within a character.
	return low.Rejects != nil || high.Rejects != nil || f.MayKeep(low.Record, high.Record)
}

// decodeFiltered reads the filter's columns first, and the others only where it keeps a row.
func (b *block) decodeFiltered(columns []arrow.Array) (codec.Decoded, error) {
	const trialEvery = 16
	f, count := b.group.filter, b.group.rowsOf(b.number)
	if b.group.ruledOut || !f.mayKeep(b.bounds) {
		f.none.Retain()
		return codec.Decoded{Record: f.none, Filtered: count}, nil
	}
	if f.keepsMost.Load() && b.number%trialEvery != 0 {
		// Which rows are rejects must not depend on this choice.
		if decoded, err := b.decodeRows(columns, nil); err != nil || decoded.Rejects == nil && decoded.Nulled == 0 {
			return decoded, err
		}
	} else if err := b.read(columns, f.columns, nil); err != nil {
		return codec.Decoded{}, err
	}
	rows := f.keep(columns, count)
	f.keepsMost.Store(len(rows) > count/2)
	switch len(rows) {
	case 0:
		f.none.Retain()
		return codec.Decoded{Record: f.none, Filtered: count}, nil
	case count:
		return b.decodeRows(columns, nil)
	}
	decoded, err := b.decodeRows(columns, rows)
	for i := range decoded.Rejects {
		decoded.Rejects[i].Row = int(rows[decoded.Rejects[i].Row])
	}
	decoded.Units, decoded.Filtered = among(rows, decoded.Units), count-len(rows)
	return decoded, err
}

// keep returns the rows that the filter keeps, and those in which one of its columns is bad.
func (f *filter) keep(columns []arrow.Array, count int) []int32 {
	own := make([]arrow.Array, len(f.columns))
	for i, column := range f.columns {
		own[i] = columns[column]
	}
	decoded := f.converter.Convert(array.NewRecord(f.foreign, own, int64(count)))
	rows := f.Keep(decoded.Record)
	if decoded.Rejects == nil {
		return rows
	}
	rows = among(decoded.Units, rows)
	for _, reject := range decoded.Rejects {
		rows = append(rows, int32(reject.Row))
	}
	slices.Sort(rows)
	return rows
}

// among returns the chosen ones of some rows, or all for nil.
func among(rows, chosen []int32) []int32 {
	if chosen == nil {
		return rows
	}
	picked := make([]int32, len(chosen))
	for i, at := range chosen {
		picked[i] = rows[at]
	}
	return picked
}
