// Package schema holds jobrun's column types and the operations on Arrow
// columns that every codec and component shares.
//
// A job uses fourteen kinds of column: the eleven variables below, decimals, lists
// and structs. Arrays made by this package live in ordinary Go memory, so they
// need no Release. Where a struct is null, so are its fields.
package schema

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
)

// The column types that take no parameters.
var (
	Boolean   arrow.DataType = arrow.FixedWidthTypes.Boolean
	Int       arrow.DataType = arrow.PrimitiveTypes.Int32
	Long      arrow.DataType = arrow.PrimitiveTypes.Int64
	Float     arrow.DataType = arrow.PrimitiveTypes.Float32
	Double    arrow.DataType = arrow.PrimitiveTypes.Float64
	String    arrow.DataType = arrow.BinaryTypes.String
	Bytes     arrow.DataType = arrow.BinaryTypes.Binary
	Date      arrow.DataType = arrow.FixedWidthTypes.Date32
	Timestamp arrow.DataType = &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "UTC"}
	// TimestampNTZ is a date and a time of day without a zone, in microseconds since 1970-01-01 00:00.
	TimestampNTZ arrow.DataType = &arrow.TimestampType{Unit: arrow.Microsecond}
	// TimestampNano is timestamp(9), an instant in nanoseconds.
	TimestampNano arrow.DataType = &arrow.TimestampType{Unit: arrow.Nanosecond, TimeZone: "UTC"}
)

// Limits on input. Anything larger is refused.
const (
	MaxRecordBytes = 64 << 20
	MaxDepth       = 100
	MaxPrecision   = 38
)

var simpleTypes = map[string]arrow.DataType{
	"boolean": Boolean, "int": Int, "long": Long, "float": Float, "double": Double,
	"string": String, "bytes": Bytes, "date": Date, "timestamp": Timestamp,
	"timestamp_ntz": TimestampNTZ, "timestamp(9)": TimestampNano,
}

var decimalPattern = regexp.MustCompile(`^decimal ?\( ?(\d{1,3}) ?, ?(\d{1,3}) ?\)$`)

// Decimal returns the type of exact numbers with the given digits in all and after the point.
func Decimal(precision, scale int) arrow.DataType {
	return &arrow.Decimal128Type{Precision: int32(precision), Scale: int32(scale)}
}

// ParseType reads a type as a job file spells it, such as "list<decimal(12,2)>".
func ParseType(text string) (arrow.DataType, error) {
	text = strings.ToLower(strings.Join(strings.Fields(text), " "))
	if t, ok := simpleTypes[text]; ok {
		return t, nil
	}
	if inner, ok := strings.CutPrefix(text, "list<"); ok && strings.HasSuffix(inner, ">") {
		if strings.Count(text, "<") > MaxDepth {
			return nil, ErrTooDeep
		}
		element, err := ParseType(strings.TrimSuffix(inner, ">"))
		if err != nil {
			return nil, err
		}
		return arrow.ListOf(element), nil
	}
	if match := decimalPattern.FindStringSubmatch(text); match != nil {
		precision, _ := strconv.Atoi(match[1])
		scale, _ := strconv.Atoi(match[2])
		if precision < 1 || precision > MaxPrecision || scale > precision {
			return nil, fmt.Errorf("%s needs a precision from 1 to %d, and a scale no larger than that", text, MaxPrecision)
		}
		return Decimal(precision, scale), nil
	}
	return nil, fmt.Errorf("unknown type %q; the types are boolean, int, long, float, double, decimal(p,s), "+
		"string, bytes, date, timestamp, timestamp(9), timestamp_ntz and list<T>", text)
}

// ErrTooDeep is the fault of anything nested more than MaxDepth levels.
var ErrTooDeep = fmt.Errorf("nested deeper than the limit of %d levels", MaxDepth)

// TypeName spells a type as a job file does.
func TypeName(t arrow.DataType) string {
	switch t := t.(type) {
	case *arrow.Decimal128Type:
		return fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)
	case *arrow.ListType:
		return "list<" + TypeName(t.Elem()) + ">"
	case *arrow.StructType:
		return Describe(t.Fields())
	}
	for name, simple := range simpleTypes {
		if arrow.TypeEqual(t, simple) {
			return name
		}
	}
	return t.String()
}

// Describe lists fields with their types, as in "{id: long, name: string}".
func Describe(fields []arrow.Field) string {
	parts := make([]string, len(fields))
	for i, field := range fields {
		parts[i] = field.Name + ": " + TypeName(field.Type)
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

// Column returns a field that may hold nulls.
func Column(name string, t arrow.DataType) arrow.Field {
	return arrow.Field{Name: name, Type: t, Nullable: true}
}

// Of returns the schema with these fields.
func Of(fields ...arrow.Field) *arrow.Schema { return arrow.NewSchema(fields, nil) }

// RowError says why one row cannot go on.
type RowError struct {
	Row int
	Err error
}
