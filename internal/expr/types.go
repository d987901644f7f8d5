package expr

import (
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Intervals exist only inside an expression. Whole days have a type of their
// own because a date plus days is a date, and a date plus hours is a timestamp.
var (
	monthsInterval = arrow.FixedWidthTypes.MonthInterval // int32 months
	daysInterval   = arrow.FixedWidthTypes.Duration_s    // int64 microseconds, a multiple of a day
	timeInterval   = arrow.FixedWidthTypes.Duration_us   // int64 microseconds
	nanosInterval  = arrow.FixedWidthTypes.Duration_ns   // int64 nanoseconds
)

func isNanosInterval(t arrow.DataType) bool { return arrow.TypeEqual(t, nanosInterval) }

func isInterval(t arrow.DataType) bool {
	return t.ID() == arrow.INTERVAL_MONTHS || t.ID() == arrow.DURATION
}

func isIntegral(t arrow.DataType) bool { return t.ID() == arrow.INT32 || t.ID() == arrow.INT64 }

func isFloating(t arrow.DataType) bool { return t.ID() == arrow.FLOAT32 || t.ID() == arrow.FLOAT64 }

func isNumeric(t arrow.DataType) bool {
	return isIntegral(t) || isFloating(t) || t.ID() == arrow.DECIMAL128
}

func isTemporal(t arrow.DataType) bool { return t.ID() == arrow.DATE32 || t.ID() == arrow.TIMESTAMP }

func isNested(t arrow.DataType) bool { return t.ID() == arrow.LIST || t.ID() == arrow.STRUCT }

func elementType(list arrow.DataType) arrow.DataType { return list.(*arrow.ListType).Elem() }

func fieldsOf(t arrow.DataType) []arrow.Field { return t.(*arrow.StructType).Fields() }

func typeName(t arrow.DataType) string {
	if isInterval(t) {
		return "interval"
	}
	return schema.TypeName(t)
}

// digitsOf returns the precision and scale of a decimal, or of the decimal that holds an integer type.
func digitsOf(t arrow.DataType) (precision, scale int) {
	switch t := t.(type) {
	case *arrow.Decimal128Type:
		return int(t.Precision), int(t.Scale)
	case *arrow.Int32Type:
		return 10, 0
	}
	return 20, 0
}

// commonType returns the type in which two values meet, by Spark's ANSI rules, or nil.
func commonType(a, b arrow.DataType) arrow.DataType {
	switch {
	case b.ID() == arrow.NULL || arrow.TypeEqual(a, b):
		return a
	case a.ID() == arrow.NULL:
		return b
	case a.ID() == arrow.STRING:
		return typeForString(b)
	case b.ID() == arrow.STRING:
		return typeForString(a)
	case isNumeric(a) && isNumeric(b):
		return commonNumber(a, b)
	case isTemporal(a) && isTemporal(b):
		return commonTime(a, b)
	case a.ID() == b.ID() && (isNanosInterval(a) || isNanosInterval(b)):
		return nanosInterval
	case a.ID() == arrow.DURATION && b.ID() == arrow.DURATION:
		return timeInterval
	case a.ID() == arrow.LIST && b.ID() == arrow.LIST:
		if element := commonType(elementType(a), elementType(b)); element != nil {
			return arrow.ListOf(element)
		}
	case a.ID() == arrow.STRUCT && b.ID() == arrow.STRUCT:
		return commonStruct(fieldsOf(a), fieldsOf(b))
	}
	return nil
}

// typeForString returns what a string is converted to when it meets another type.
func typeForString(other arrow.DataType) arrow.DataType {
	switch {
	case isIntegral(other):
		return schema.Long
	case isNumeric(other):
		return schema.Double
	case isNested(other) || isInterval(other):
		return nil
	}
	return other
}

func commonNumber(a, b arrow.DataType) arrow.DataType {
	switch {
	case isFloating(a) || isFloating(b):
		return schema.Double
	case isIntegral(a) && isIntegral(b):
		return schema.Long
	}
	p1, s1 := digitsOf(a)
	p2, s2 := digitsOf(b)
	whole := max(p1-s1, p2-s2)
	scale := min(max(s1, s2), schema.MaxPrecision-whole)
	return schema.Decimal(whole+scale, scale)
}

func commonStruct(a, b []arrow.Field) arrow.DataType {
	if len(a) != len(b) {
		return nil
	}
	fields := make([]arrow.Field, len(a))
	for i := range a {
		t := commonType(a[i].Type, b[i].Type)
		if t == nil || !strings.EqualFold(a[i].Name, b[i].Name) {
			return nil
		}
		fields[i] = schema.Column(a[i].Name, t)
	}
	return arrow.StructOf(fields...)
}

// unify converts values to their common type, which is string if all are untyped nulls.
func (c *checker) unify(values ...*node) []*node {
	values = c.keepingNanos(values)
	wantsText := slices.ContainsFunc(values, func(n *node) bool { return n.is(arrow.STRING, arrow.BINARY) || isTemporal(n.typ) })
	var common arrow.DataType = arrow.Null
	for _, value := range values {
		t := value.typ
		if value.spelling != "" && wantsText {
			t = schema.String
		} else if isEmptyList(value) && slices.ContainsFunc(values, func(n *node) bool { return n.is(arrow.LIST) && !isEmptyList(n) }) {
			continue
		}
		wider := commonType(common, t)
		if wider == nil {
			c.refuse("%s and %s have no common type; convert one with CAST", typeName(common), typeName(t))
		}
		common = wider
	}
	if common.ID() == arrow.NULL {
		common = schema.String
	}
	unified := make([]*node, len(values))
	for i, value := range values {
		unified[i] = c.coerce(value, common)
	}
	return unified
}

// isEmptyList recognises array(), which suits any type of list.
func isEmptyList(n *node) bool {
	return n.is(arrow.LIST) && n.value != nil && !n.value.isNull(0) && slices.Max(schema.Offsets(n.value.array)) == 0
}

// coerce is a cast that the writer did not ask for. A constant that does not
// convert, such as a misspelt date, is refused at once.
func (c *checker) coerce(n *node, to arrow.DataType) *node {
	c.coercing = true
	converted := c.cast(n, to)
	c.coercing = false
	if n.value != nil && converted.value == nil {
		f := &frame{rows: 1}
		converted.eval(f)
		c.must(f.errs[0])
	}
	return converted
}

// assignable reports whether a function's parameter takes a value without a CAST.
func assignable(n *node, to arrow.DataType) bool {
	from := n.typ
	switch {
	case from.ID() == arrow.NULL || from.ID() == to.ID() || from.ID() == arrow.STRING || n.spelling != "" && isTemporal(to):
		return true
	case to.ID() == arrow.STRING:
		return !isNested(from) && !isInterval(from)
	}
	return isNumeric(from) && isNumeric(to) || isTemporal(from) && isTemporal(to)
}

// condition returns n as a boolean.
func (c *checker) condition(n *node) *node {
	if !n.is(arrow.BOOL, arrow.NULL, arrow.STRING) {
		c.refuse("a condition must be true or false, but this is of type %s", typeName(n.typ))
	}
	return c.coerce(n, schema.Boolean)
}

// numeric returns n as a number of some type.
func (c *checker) numeric(n *node) *node {
	if isNumeric(n.typ) {
		return n
	}
	if !n.is(arrow.NULL, arrow.STRING) {
		c.refuse("%s needs a number, not a value of type %s", strings.TrimPrefix(c.here.text, "unary "), typeName(n.typ))
	}
	return c.coerce(n, schema.Double)
}

// asDecimal converts an integer. A constant gets only the digits it has, which keeps results short.
func (c *checker) asDecimal(n *node) *node {
	precision, scale := digitsOf(n.typ)
	if isIntegral(n.typ) && n.value != nil && !n.value.isNull(0) {
		value := read[int64](c.cast(n, schema.Long).value).at(0)
		precision = len(strings.TrimPrefix(strconv.FormatInt(value, 10), "-"))
	}
	return c.cast(n, schema.Decimal(precision, scale))
}
