package parquet

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/bitutil"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// values holds what has been read of a column chunk and is not null.
type values interface {
	// read fills def and rep with entries from one page, and returns how many entries and values it got.
	read(def, rep []int16) (entries, values int, err error)
	// take makes a column of the oldest values, with nulls between them as validity says.
	take(t arrow.DataType, rows int, validity []byte) arrow.Array
}

type newValues func(chunkReader) values

// chunkReader is one of the library's typed readers, or a stream.
type chunkReader interface {
	HasNext() bool
	Err() error
	Close() error
}

// pageReader is what a chunkReader offers for its own type.
type pageReader[T any] interface {
	ReadBatchInPage(size int64, values []T, def, rep []int16) (int64, int, error)
}

var timeUnits = map[pqschema.TimeUnitType]arrow.TimeUnit{
	pqschema.TimeUnitMillis: arrow.Millisecond, pqschema.TimeUnitMicros: arrow.Microsecond, pqschema.TimeUnitNanos: arrow.Nanosecond,
}

// leafType returns the Arrow type nearest to a column's own, and what reads it.
func (t *tree) leafType(n *pqschema.PrimitiveNode) (arrow.DataType, newValues) {
	own, values := t.physicalType(n.PhysicalType())
	switch logical := n.LogicalType().(type) {
	case pqschema.StringLogicalType, pqschema.EnumLogicalType, pqschema.JSONLogicalType:
		own = schema.String
	case pqschema.UUIDLogicalType:
		return schema.String, texts(arrowcodec.AppendUUID[parquet.FixedLenByteArray])
	case pqschema.DateLogicalType:
		own = schema.Date
	case pqschema.IntLogicalType:
		if !logical.IsSigned() && logical.BitWidth() == 32 {
			own = arrow.PrimitiveTypes.Uint32
		} else if !logical.IsSigned() && logical.BitWidth() == 64 {
			own = arrow.PrimitiveTypes.Uint64
		}
	case pqschema.TimeLogicalType:
		own = (&arrow.Time64Type{Unit: timeUnits[logical.TimeUnit()]})
		if logical.TimeUnit() == pqschema.TimeUnitMillis {
			own = arrow.FixedWidthTypes.Time32ms
		}
	case pqschema.TimestampLogicalType:
		timestamp := &arrow.TimestampType{Unit: timeUnits[logical.TimeUnit()]}
		if logical.IsAdjustedToUTC() {
			timestamp.TimeZone = "UTC"
		}
		own = timestamp
	case pqschema.DecimalLogicalType:
		return &arrow.Decimal128Type{Precision: logical.Precision(), Scale: logical.Scale()}, decimals(n.PhysicalType())
	case pqschema.Float16LogicalType:
		return schema.Float, converted(func(b parquet.FixedLenByteArray) (float32, error) {
			return arrowcodec.HalfFloat(binary.LittleEndian.Uint16(b)), nil
		})
	case pqschema.IntervalLogicalType:
		own = arrow.FixedWidthTypes.MonthDayNanoInterval // which no column type takes, so it is never read
	case pqschema.NullLogicalType:
		own = arrow.Null
	}
	return own, values
}

func (t *tree) physicalType(physical parquet.Type) (arrow.DataType, newValues) {
	switch physical {
	case parquet.Types.Boolean:
		return schema.Boolean, func(r chunkReader) values {
			return &fixed[bool]{fill: r.(pageReader[bool]).ReadBatchInPage, wrap: func(_ arrow.DataType, values []bool, validity []byte) arrow.Array {
				return schema.WrapBools(values, validity)
			}}
		}
	case parquet.Types.Int32:
		return schema.Int, plain[int32]
	case parquet.Types.Int64:
		return schema.Long, plain[int64]
	case parquet.Types.Int96:
		return schema.Timestamp, converted(t.int96Micros)
	case parquet.Types.Float:
		return schema.Float, plain[float32]
	case parquet.Types.Double:
		return schema.Double, plain[float64]
	case parquet.Types.FixedLenByteArray:
		return schema.Bytes, texts[parquet.FixedLenByteArray](nil)
	}
	return schema.Bytes, texts[parquet.ByteArray](nil)
}

func decimals(physical parquet.Type) newValues {
	switch physical {
	case parquet.Types.Int32:
		return converted(func(n int32) (decimal128.Num, error) { return decimal128.FromI64(int64(n)), nil })
	case parquet.Types.Int64:
		return converted(func(n int64) (decimal128.Num, error) { return decimal128.FromI64(n), nil })
	case parquet.Types.FixedLenByteArray:
		return converted(bigEndianDecimal[parquet.FixedLenByteArray])
	}
	return converted(bigEndianDecimal[parquet.ByteArray])
}

func bigEndianDecimal[T ~[]byte](b T) (decimal128.Num, error) {
	var high, low uint64
	if len(b) > 0 && b[0] >= 0x80 {
		high, low = 1<<64-1, 1<<64-1
	}
	for _, digit := range b {
		if sign := int64(high) >> 55; sign != 0 && sign != -1 {
			return decimal128.Num{}, fmt.Errorf("a decimal has more than %d digits", schema.MaxPrecision)
		}
		high, low = high<<8|low>>56, low<<8|uint64(digit)
	}
	return decimal128.New(int64(high), low), nil
}

// fixed holds values that all have the same width.
type fixed[T any] struct {
	fill func(size int64, values []T, def, rep []int16) (int64, int, error)
	wrap func(arrow.DataType, []T, []byte) arrow.Array
	held []T
}

func plain[T schema.Fixed](r chunkReader) values {
	return &fixed[T]{fill: r.(pageReader[T]).ReadBatchInPage, wrap: schema.WrapValues[T]}
}

func converted[S any, T schema.Fixed](convert func(S) (T, error)) newValues {
	return func(r chunkReader) values {
		var stored []S
		return &fixed[T]{wrap: schema.WrapValues[T], fill: func(size int64, values []T, def, rep []int16) (int64, int, error) {
			stored = slices.Grow(stored[:0], len(values))[:len(values)]
			entries, n, err := r.(pageReader[S]).ReadBatchInPage(size, stored, def, rep)
			for i := 0; i < n && err == nil; i++ {
				values[i], err = convert(stored[i])
			}
			return entries, n, err
		}}
	}
}

func (f *fixed[T]) read(def, rep []int16) (int, int, error) {
	f.held = slices.Grow(f.held, len(def))
	entries, n, err := f.fill(int64(len(def)), f.held[len(f.held):][:len(def)], def, rep)
	f.held = f.held[:len(f.held)+n]
	return int(entries), n, err
}

func (f *fixed[T]) take(t arrow.DataType, rows int, validity []byte) arrow.Array {
	if validity == nil {
		taken := f.held[:rows:rows]
		f.held = f.held[rows:]
		return f.wrap(t, taken, nil)
	}
	spread, next := make([]T, rows), 0
	for row := range spread {
		if bitutil.BitIsSet(validity, row) {
			spread[row] = f.held[next]
			next++
		}
	}
	f.held = slices.Delete(f.held, 0, next)
	if t.ID() == arrow.NULL {
		return array.NewNull(rows)
	}
	return f.wrap(t, spread, validity)
}

// varying holds strings or bytes. It copies them at once, since the library reuses its pages.
type varying[S ~[]byte] struct {
	reader pageReader[S]
	spell  func(dst []byte, value S) []byte // nil leaves values as they are
	stored []S
	data   []byte
	ends   []int32
}

// maxText bounds one column of one block, which a small dictionary could otherwise blow up.
const maxText = 8 * schema.MaxRecordBytes

func texts[S ~[]byte](spell func([]byte, S) []byte) newValues {
	return func(r chunkReader) values { return &varying[S]{reader: r.(pageReader[S]), spell: spell} }
}

func (v *varying[S]) read(def, rep []int16) (int, int, error) {
	v.stored = slices.Grow(v.stored[:0], len(def))[:len(def)]
	entries, n, err := v.reader.ReadBatchInPage(int64(len(def)), v.stored, def, rep)
	size := 0
	for _, value := range v.stored[:n] {
		size += len(value)
	}
	if len(v.data)+size > maxText {
		return 0, 0, errTooMuchText
	}
	data, ends := slices.Grow(v.data, size), slices.Grow(v.ends, n)
	for _, value := range v.stored[:n] {
		if v.spell != nil {
			data = v.spell(data, value)
		} else {
			data = append(data, value...)
		}
		ends = append(ends, int32(len(data)))
	}
	v.data, v.ends = data, ends
	return int(entries), n, err
}

func (v *varying[S]) take(t arrow.DataType, rows int, validity []byte) arrow.Array {
	offsets, next, end := make([]int32, rows+1), 0, int32(0)
	for row := range rows {
		if validity == nil || bitutil.BitIsSet(validity, row) {
			end = v.ends[next]
			next++
		}
		offsets[row+1] = end
	}
	taken := schema.Texts{Offsets: offsets, Data: v.data[:end:end]}
	v.data, v.ends = v.data[end:], slices.Delete(v.ends, 0, next)
	for i := range v.ends {
		v.ends[i] -= end
	}
	if t.ID() == arrow.NULL {
		return array.NewNull(rows)
	}
	return schema.WrapTexts(t, taken, validity)
}
