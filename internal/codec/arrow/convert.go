package arrow

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/bitutil"
	"github.com/apache/arrow/go/v15/arrow/decimal128"
	"github.com/apache/arrow/go/v15/arrow/memory"
	simdutf8 "github.com/segmentio/asm/utf8"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Converter turns records of one schema into a target's columns, matched by name.
// A value that its column cannot hold exactly makes its row a reject. It is safe for concurrent use.
type Converter struct {
	target  codec.Target
	columns []conversion
}

// conversion says how one column, field or list element is filled.
type conversion struct {
	arrow.Field
	path     string
	source   int // its index in the foreign record or struct; negative if it is missing
	foreign  arrow.DataType
	children []conversion
}

// NewConverter refuses types that have nothing in common, and a missing column that
// is `not null`. A column that the target does not use may be missing in any case.
func NewConverter(foreign *arrow.Schema, target codec.Target) (*Converter, error) {
	columns, err := planFields(foreign.Fields(), target.Schema.Fields(), "", target.Used)
	if err != nil {
		return nil, err
	}
	return &Converter{target, columns}, nil
}

func planFields(foreign, declared []arrow.Field, prefix string, used *schema.Used) ([]conversion, error) {
	exact := make(map[string]int, len(foreign))
	for i, field := range slices.Backward(foreign) {
		exact[field.Name] = i
	}
	conversions := make([]conversion, len(declared))
	for i, field := range declared {
		c := &conversions[i]
		*c = conversion{Field: field, path: prefix + field.Name}
		var err error
		var found bool
		c.source, found = exact[field.Name]
		if !found {
			c.source, err = schema.Find(foreign, field.Name)
		}
		if err == nil {
			if err := c.plan(foreign[c.source].Type, used.Field(field.Name)); err != nil {
				return nil, err
			}
		} else if !field.Nullable && used.Has(field.Name) {
			return nil, fmt.Errorf("column %q is declared not null, but the data lacks it: %w", c.path, err)
		}
	}
	return conversions, nil
}

func (c *conversion) plan(foreign arrow.DataType, used *schema.Used) (err error) {
	c.foreign = foreign
	switch own := ownScalar(foreign); {
	case foreign.ID() == arrow.NULL, own != nil && convertible(own, c.Type):
		return nil
	case foreign.ID() == arrow.STRUCT && c.Type.ID() == arrow.STRUCT:
		c.children, err = planFields(foreign.(*arrow.StructType).Fields(), c.Type.(*arrow.StructType).Fields(), c.path+".", used)
		return err
	case isList(foreign) && c.Type.ID() == arrow.LIST:
		c.children = []conversion{{Field: c.Type.(*arrow.ListType).ElemField(), path: c.path}}
		return c.children[0].plan(foreign.(arrow.ListLikeType).Elem(), nil)
	}
	if schema.IsNTZ(c.Type) && foreign.ID() == arrow.TIMESTAMP {
		return fmt.Errorf("column %q %w", c.path, schema.ErrHasZone)
	}
	return fmt.Errorf("column %q is declared %s, but the data has %s", c.path, schema.TypeName(c.Type), schema.TypeName(foreign))
}

// Convert takes each row for a unit. The result holds no reference to the record but
// may share its bytes, which must therefore be ordinary Go memory that is not used again.
func (c *Converter) Convert(record arrow.Record) codec.Decoded {
	rows := int(record.NumRows())
	state := &converting{times: c.target.Times(nil), setNull: c.target.SetNull, exactFloats: c.target.ExactFloats}
	var decoded codec.Decoded
	columns, sources := make([]arrow.Array, len(c.columns)), slices.Clone(record.Columns())
	for i := range c.columns {
		column := &c.columns[i]
		columns[i] = column.coded(sources)
		if columns[i] == nil {
			columns[i] = column.whole(sources, rows, state)
		}
		if columns[i] != nil {
			continue
		}
		built, copyRow := schema.NewBuilder(column.Type, rows), state.copier(column, sources)
		for row := range rows {
			if err := copyRow(built, row); err != nil {
				decoded.Rejects = append(decoded.Rejects, schema.RowError{Row: row, Err: err})
				built.Truncate(row)
				built.AppendNull()
			}
		}
		columns[i] = built.Finish()
	}
	decoded.Record, decoded.Nulled = array.NewRecord(c.target.Schema, columns, int64(rows)), state.nulled
	if decoded.Rejects != nil {
		decoded.Rejects = codec.SortRows(decoded.Rejects)
		decoded.Units = schema.Without(rows, decoded.Rejects)
		decoded.Record = schema.TakeRecord(decoded.Record, decoded.Units, nil)
	}
	return decoded
}

// coded returns a dictionary-encoded source if it can stay so. Any other it expands in place.
func (c *conversion) coded(sources []arrow.Array) arrow.Array {
	if c.source < 0 {
		return nil
	}
	from, ok := sources[c.source].(*schema.Coded)
	if !ok {
		return nil
	}
	type validUTF8 struct{}
	valid := schema.Derive(from.Dictionary, validUTF8{}, func() bool { return eachIsUTF8(schema.TextsOf(from.Dictionary.Values)) })
	if valid && c.Type.ID() == arrow.STRING && (c.Nullable || from.NullN() == 0) {
		return from
	}
	sources[c.source] = schema.Plain(from)
	return nil
}

// whole returns the column without copying its values, or nil if any needs converting or refusing.
// The result starts at the start of its buffers.
func (c *conversion) whole(siblings []arrow.Array, rows int, s *converting) arrow.Array {
	if c.source < 0 || rows == 0 {
		return schema.Nulls(c.Type, rows)
	}
	from, trusted := siblings[c.source], s.trusted
	if from.DataType().ID() != c.Type.ID() || !trusted && !c.Nullable && from.NullN() > 0 {
		return nil
	}
	var validity []byte
	if from.NullN() > 0 {
		validity = bitsOf(from, 0)
	}
	switch from := from.(type) {
	case *array.Struct:
		fields := make([]arrow.Array, len(c.children))
		for i := range fields {
			fields[i] = c.children[i].whole(fieldsOf(from), rows, s)
			if fields[i] == nil || !trusted && !nullWherever(from, fields[i]) {
				return nil
			}
		}
		return schema.WrapStruct(c.Type, rows, fields, validity)
	case *array.List:
		offsets := schema.Offsets(from)
		window := array.NewSlice(from.ListValues(), int64(offsets[0]), int64(offsets[rows]))
		defer window.Release()
		if elements := c.children[0].whole([]arrow.Array{window}, window.Len(), s); elements != nil {
			return schema.WrapList(c.Type, fromZero(offsets), elements, validity)
		}
	case *array.String, *array.Binary:
		texts := schema.TextsOf(from)
		texts = schema.Texts{Offsets: fromZero(texts.Offsets), Data: texts.Data[texts.Offsets[0]:texts.Offsets[rows]]}
		if trusted || c.Type.ID() == arrow.BINARY || eachIsUTF8(texts) {
			return schema.WrapTexts(c.Type, texts, validity)
		}
	case *array.Boolean:
		buffers := []*memory.Buffer{memory.NewBufferBytes(validity), memory.NewBufferBytes(bitsOf(from, 1))}
		return array.MakeFromData(array.NewData(c.Type, rows, buffers, nil, from.NullN(), 0))
	case *array.Int32, *array.Date32, *array.Float32:
		return schema.WrapValues(c.Type, schema.Values[int32](from), validity)
	case *array.Int64, *array.Float64:
		return schema.WrapValues(c.Type, schema.Values[int64](from), validity)
	case *array.Timestamp:
		t := from.DataType().(*arrow.TimestampType)
		if t.Unit == c.Type.(*arrow.TimestampType).Unit && (schema.IsNTZ(t) == schema.IsNTZ(c.Type) || s.times.IsUTC()) {
			return schema.WrapValues(c.Type, schema.Values[int64](from), validity)
		}
	case *array.Decimal128:
		t, values := c.Type.(*arrow.Decimal128Type), schema.Values[decimal128.Num](from)
		if trusted || from.DataType().(*arrow.Decimal128Type).Scale == t.Scale && allFit(values, t) {
			return schema.WrapValues(c.Type, values, validity)
		}
	}
	return nil
}

// allFit reports whether each value plus the largest that the type holds lies between 0 and twice that.
func allFit(values []decimal128.Num, t *arrow.Decimal128Type) bool {
	most := decimal128.GetMaxValue(t.Precision)
	twice := most.Add(most)
	var outside uint64
	for _, n := range values {
		low, carry := bits.Add64(n.LowBits(), most.LowBits(), 0)
		high, _ := bits.Add64(uint64(n.HighBits()), uint64(most.HighBits()), carry)
		_, borrow := bits.Sub64(twice.LowBits(), low, 0)
		_, borrow = bits.Sub64(uint64(twice.HighBits()), high, borrow)
		outside |= borrow
	}
	return outside == 0
}

// bitsOf returns a bitmap of the column that starts at its first row.
func bitsOf(column arrow.Array, i int) []byte {
	bitmap := make([]byte, bitutil.BytesForBits(int64(column.Len())))
	bitutil.CopyBitmap(buffer(column, i), column.Data().Offset(), column.Len(), bitmap, 0)
	return bitmap
}

func fieldsOf(column *array.Struct) []arrow.Array {
	fields := make([]arrow.Array, column.NumField())
	for i := range fields {
		fields[i] = column.Field(i)
	}
	return fields
}

// nullWherever reports whether a field is null wherever its struct is, which Arrow does not demand.
func nullWherever(parent, field arrow.Array) bool {
	if parent.NullN() > 0 {
		for row := range parent.Len() {
			if parent.IsNull(row) && field.IsValid(row) {
				return false
			}
		}
	}
	return true
}

func fromZero(offsets []int32) []int32 {
	if offsets[0] == 0 {
		return offsets
	}
	shifted := make([]int32, len(offsets))
	for i, offset := range offsets {
		shifted[i] = offset - offsets[0]
	}
	return shifted
}

func eachIsUTF8(texts schema.Texts) bool {
	for _, start := range texts.Offsets {
		if int(start) < len(texts.Data) && !utf8.RuneStart(texts.Data[start]) {
			return false
		}
	}
	return simdutf8.Valid(texts.Data)
}

// converting is the state of one Convert call.
type converting struct {
	times                schema.TimeFormat
	setNull, exactFloats bool
	trusted              bool // values are not checked
	nulled               int
}

// copier appends one row of a foreign column. After an error the builder may hold part of it.
type copier func(to *schema.Builder, row int) error

func (s *converting) copier(c *conversion, siblings []arrow.Array) copier {
	if c.source < 0 {
		return func(to *schema.Builder, _ int) error { to.AppendNull(); return nil }
	}
	from := siblings[c.source]
	isNull := nullTest(from)
	var copyValue copier
	switch from := from.(type) {
	case *array.Null:
	case *array.Struct:
		copyValue = s.structCopier(c, from)
	case array.ListLike:
		copyValue = s.listCopier(c, from)
	default:
		copyValue = scalarCopier(from, c.foreign, c.Type, &s.times)
		if s.exactFloats && c.Type.ID() == arrow.FLOAT32 && from.DataType().ID() != arrow.FLOAT32 {
			copyValue = unrounded(from, copyValue)
		}
		copyValue = s.orNull(c, copyValue)
	}
	errNull := fmt.Errorf("column %q is null, but is declared not null", c.path)
	return func(to *schema.Builder, row int) error {
		if !isNull(row) {
			return copyValue(to, row)
		}
		if !c.Nullable {
			return errNull
		}
		to.AppendNull()
		return nil
	}
}

func nullTest(column arrow.Array) func(row int) bool {
	switch column := column.(type) {
	case *array.Null:
		return func(int) bool { return true }
	case *array.Dictionary:
		valueIsNull := nullTest(column.Dictionary())
		return func(row int) bool { return column.IsNull(row) || valueIsNull(column.GetValueIndex(row)) }
	}
	return column.IsNull
}

// orNull applies the target's policy to the errors of a scalar.
func (s *converting) orNull(c *conversion, copyValue copier) copier {
	return func(to *schema.Builder, row int) error {
		err := copyValue(to, row)
		if err == nil {
			return nil
		}
		if !s.setNull || !c.Nullable || errors.Is(err, errTooMuchText) {
			return fmt.Errorf("column %q: %w", c.path, err)
		}
		s.nulled++
		to.AppendNull()
		return nil
	}
}

func (s *converting) structCopier(c *conversion, from *array.Struct) copier {
	fields := make([]copier, len(c.children))
	for i := range fields {
		fields[i] = s.copier(&c.children[i], fieldsOf(from))
	}
	return func(to *schema.Builder, row int) error {
		for i, copyField := range fields {
			if err := copyField(to.Children[i], row); err != nil {
				return err
			}
		}
		to.EndStruct()
		return nil
	}
}

func (s *converting) listCopier(c *conversion, from array.ListLike) copier {
	copyElement := s.copier(&c.children[0], []arrow.Array{from.ListValues()})
	isView := isListView(from.DataType())
	return func(to *schema.Builder, row int) error {
		start, end := from.ValueOffsets(row)
		if isView && int64(to.Children[0].Len())+end-start > maxElements {
			return fmt.Errorf("column %q: %w", c.path, errTooManyElements)
		}
		for i := start; i < end; i++ {
			if err := copyElement(to.Children[0], int(i)); err != nil {
				return err
			}
		}
		to.EndList()
		return nil
	}
}
