package expr

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/schema"
)

func (c *checker) cast(n *node, to arrow.DataType) *node {
	switch {
	case arrow.TypeEqual(n.typ, to):
		return n
	case n.is(arrow.NULL):
		null := nullOf(to).value
		return c.apply(to, func(*frame, []*vector) *vector { return null }, n)
	case n.spelling != "" && (to.ID() == arrow.STRING || to.ID() == arrow.BINARY || isTemporal(to)):
		return c.cast(constantOf(schema.String, n.spelling), to)
	case isEmptyList(n) && to.ID() == arrow.LIST:
		return emptyList(to)
	case n.is(arrow.LIST) && to.ID() == arrow.LIST:
		return c.convertElements(n, func(element *node) *node { return c.cast(element, elementType(to)) })
	case n.is(arrow.STRUCT) && to.ID() == arrow.STRUCT:
		return c.castStruct(n, to)
	case schema.IsNTZ(n.typ) && isNumeric(to), isNumeric(n.typ) && schema.IsNTZ(to):
		c.refuse("a timestamp_ntz has no zone, and so is no number of seconds since 1970; " +
			"CAST through timestamp, which uses the job's zone")
	}
	if via := stopover(n.typ, to); via != nil {
		return c.cast(c.cast(n, via), to)
	}
	convert := c.conversion(n.typ, to)
	if convert == nil {
		c.refuse("a value of type %s cannot be converted to %s", typeName(n.typ), typeName(to))
	}
	return c.apply(to, convert, n)
}

// stopover returns the type through which a conversion goes, if it is not direct.
func stopover(from, to arrow.DataType) arrow.DataType {
	switch source, target := from.ID(), to.ID(); {
	case source == arrow.INT32 && target != arrow.INT64 && target != arrow.FLOAT64 && target != arrow.DATE32 && target != arrow.BINARY,
		source == arrow.BOOL && isNumeric(to) && target != arrow.INT64,
		target == arrow.INT32 && source != arrow.INT64 && (isNumeric(from) || source == arrow.TIMESTAMP || isInterval(from)):
		return schema.Long
	case source == arrow.FLOAT32 && target != arrow.FLOAT64 && target != arrow.STRING,
		source == arrow.DECIMAL128 && (target == arrow.FLOAT32 || target == arrow.BOOL):
		return schema.Double
	case source == arrow.TIMESTAMP && isNumeric(to) && target != arrow.INT64 && !arrow.TypeEqual(to, exactSeconds(from)):
		return exactSeconds(from)
	case target == arrow.TIMESTAMP && isNumeric(from) && !arrow.TypeEqual(from, exactSeconds(to)):
		return exactSeconds(to)
	}
	return nil
}

// exactSeconds is the decimal whose digits are those of a timestamp's value.
func exactSeconds(t arrow.DataType) arrow.DataType {
	if schema.IsNano(t) {
		return schema.Decimal(19, 9)
	}
	return schema.Decimal(19, 6)
}

func unchanged(_ *frame, args []*vector) *vector {
	v := *args[0]
	if _, coded := v.array.(*schema.Coded); coded {
		v.values = read[string](&v).values
	}
	v.array = nil // it has the former type
	return &v
}

func convertNumber[A, R int32 | int64 | float32 | float64](f *frame, args []*vector) *vector {
	a := read[A](args[0])
	out, values := result[R](f, args)
	for row := range values {
		values[row] = R(a.at(row))
	}
	return out
}

func outOfRange(value any, t arrow.DataType) error {
	return fmt.Errorf("%v is out of range for %s", value, typeName(t))
}

func (c *checker) conversion(from, to arrow.DataType) kernel {
	type pair struct{ from, to arrow.Type }
	source, target := c.timeline(from), c.timeline(to)
	switch (pair{from.ID(), to.ID()}) {
	case pair{arrow.STRING, arrow.BINARY}:
		return unchanged
	case pair{arrow.DURATION, arrow.DURATION}:
		if isNanosInterval(to) {
			return map1(func(micros int64) (int64, error) { return timeline{nano: true}.join(micros, 0) })
		}
		return unchanged
	case pair{arrow.TIMESTAMP, arrow.TIMESTAMP}:
		return c.timeConversion(from, to)
	case pair{arrow.INT32, arrow.INT64}, pair{arrow.INTERVAL_MONTHS, arrow.INT64}:
		return convertNumber[int32, int64]
	case pair{arrow.INT32, arrow.FLOAT64}:
		return convertNumber[int32, float64]
	case pair{arrow.INT64, arrow.FLOAT32}:
		return convertNumber[int64, float32]
	case pair{arrow.INT64, arrow.FLOAT64}:
		return convertNumber[int64, float64]
	case pair{arrow.FLOAT32, arrow.FLOAT64}:
		return convertNumber[float32, float64]
	case pair{arrow.FLOAT64, arrow.FLOAT32}:
		return convertNumber[float64, float32]
	case pair{arrow.BOOL, arrow.INT64}:
		return total1(func(b bool) int64 { return int64(bit(b)) })
	case pair{arrow.INT64, arrow.BOOL}:
		return total1(func(n int64) bool { return n != 0 })
	case pair{arrow.FLOAT64, arrow.BOOL}:
		return total1(func(x float64) bool { return x != 0 })
	case pair{arrow.INT64, arrow.INT32}:
		return map1(toInt)
	case pair{arrow.FLOAT64, arrow.INT64}:
		return map1(truncateDouble)
	case pair{arrow.DATE32, arrow.TIMESTAMP}:
		return map1(func(days int32) (int64, error) { return target.startOfDay(days) })
	case pair{arrow.TIMESTAMP, arrow.DATE32}:
		return source.days
	case pair{arrow.TIMESTAMP, arrow.INT64}:
		return total1(func(value int64) int64 {
			micros, _ := source.split(value)
			return floorDiv(micros, microsPerSecond)
		})
	case pair{arrow.TIMESTAMP, arrow.DECIMAL128}:
		return total1(decimalOf)
	case pair{arrow.DECIMAL128, arrow.TIMESTAMP}:
		return map1(func(micros decimal) (int64, error) { return truncateDecimal(micros, 0) })
	case pair{arrow.DURATION, arrow.INT64}:
		unit := int64(microsPerSecond)
		if arrow.TypeEqual(from, daysInterval) {
			unit = microsPerDay
		} else if isNanosInterval(from) {
			unit = int64(time.Second)
		}
		return total1(func(micros int64) int64 { return micros / unit })
	}
	switch {
	case from.ID() == arrow.STRING:
		return c.parsing(to)
	case to.ID() == arrow.STRING && from.ID() == arrow.TIMESTAMP:
		return source.printer()
	case to.ID() == arrow.STRING:
		return printing(from)
	case isNumeric(from) && isNumeric(to):
		return decimalConversion(from, to)
	}
	return nil
}

func toInt(n int64) (int32, error) {
	if n != int64(int32(n)) {
		return 0, outOfRange(n, schema.Int)
	}
	return int32(n), nil
}

func truncateDouble(x float64) (int64, error) {
	if x >= math.MinInt64 && x < math.MaxInt64 {
		return int64(x), nil
	}
	return 0, outOfRange(x, schema.Long)
}

//go:noinline
func parser1[T any](parse func([]byte) (T, error)) kernel {
	return func(f *frame, args []*vector) *vector {
		texts := read[string](args[0])
		return compute(f, args, func(row int) (T, error) { return parse(asBytes(texts.at(row))) })
	}
}

func (c *checker) parsing(to arrow.DataType) kernel {
	switch to.ID() {
	case arrow.BOOL:
		return parser1(schema.ParseBoolean)
	case arrow.INT32:
		return parser1(schema.ParseInt)
	case arrow.INT64:
		return parser1(schema.ParseLong)
	case arrow.FLOAT32:
		return parser1(schema.ParseFloat)
	case arrow.FLOAT64:
		return parser1(schema.ParseDouble)
	case arrow.DECIMAL128:
		precision, scale := digitsOf(to)
		return parser1(func(text []byte) (decimal, error) { return parseRounding(text, precision, scale) })
	case arrow.TIMESTAMP:
		format := schema.TimeFormat{Zone: c.Zone, DropNanos: !c.coercing}
		return parser1(func(text []byte) (int64, error) {
			value, err := format.ParseTime(to, text)
			return value, advisePattern(err, text, "timestamp")
		})
	case arrow.DATE32:
		return parser1(func(text []byte) (int32, error) {
			// A cast drops the time of day, which a date column would refuse.
			const dateLength = len(time.DateOnly)
			if len(text) > dateLength && text[4] == '-' && (text[dateLength] == 'T' || text[dateLength] == ' ') {
				text = text[:dateLength]
			}
			days, err := schema.ParseDate(text)
			return days, advisePattern(err, text, "date")
		})
	}
	return nil
}

// advisePattern replaces a fault whose remedy is a file's setting by one whose remedy is a function.
func advisePattern(err error, text []byte, kind string) error {
	switch {
	case err == nil, errors.Is(err, schema.ErrNanoRange):
		return err
	case errors.Is(err, schema.ErrNanoseconds):
		return fmt.Errorf("%s is finer than a microsecond; CAST it to timestamp(9) to keep the last digits, "+
			"or to timestamp to drop them", schema.Quote(text))
	case errors.Is(err, schema.ErrHasZone):
		return fmt.Errorf("%s has a time zone, which a timestamp_ntz cannot hold; CAST it to timestamp first",
			schema.Quote(text))
	}
	return fmt.Errorf("%s is not a valid %s with one meaning; write it as 2024-01-31, or give its pattern to to_%s", schema.Quote(text), kind, kind)
}

//go:noinline
func printer[T any](write func(dst []byte, value T) []byte) kernel {
	return func(f *frame, args []*vector) *vector {
		values := read[T](args[0])
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) { return write(dst, values.at(row)), nil })
	}
}

func printing(from arrow.DataType) kernel {
	switch from.ID() {
	case arrow.INT64:
		return printer(schema.AppendLong)
	case arrow.FLOAT64:
		return printer(func(dst []byte, x float64) []byte { return schema.AppendDouble(dst, x, 64) })
	case arrow.BINARY:
		return map1(func(text string) (string, error) { return text, schema.CheckUTF8(asBytes(text)) })
	case arrow.DURATION, arrow.INTERVAL_MONTHS:
		return nil
	}
	return columnPrinter(from, schema.AppendText)
}

func columnPrinter(t arrow.DataType, write func([]byte, arrow.Array, int) []byte) kernel {
	return func(f *frame, args []*vector) *vector {
		column := f.column(t, args[0])
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) { return write(dst, column, row), nil })
	}
}

// castStruct converts field by field. Only commonType asks for it, so the fields correspond.
func (c *checker) castStruct(n *node, to arrow.DataType) *node {
	return c.share(n, func(whole *node) *node {
		parts := []*node{whole}
		for i, field := range fieldsOf(to) {
			parts = append(parts, c.cast(c.fieldAt(whole, i), field.Type))
		}
		return c.apply(to, func(f *frame, args []*vector) *vector {
			return f.structOf(to, args[1:], f.nullsOf(args[0]))
		}, parts...)
	})
}

func (f *frame) structOf(t arrow.DataType, fields []*vector, nulls []bool) *vector {
	columns := make([]arrow.Array, len(fields))
	for i, field := range fields {
		columns[i] = f.column(t.(*arrow.StructType).Field(i).Type, field)
	}
	return vectorOf(schema.WrapStruct(t, f.rows, columns, validityOf(nulls)))
}

// fieldVector relies on the fields of a null struct being null.
func fieldVector(whole *vector, index int) *vector {
	v := vectorOf(whole.array.(*array.Struct).Field(index))
	if whole.mask == 0 {
		return v.single()
	}
	return v
}
