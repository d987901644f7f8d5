package eftl

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// Body holds the options with which the JSON codec reads and writes the bodies of messages.
var Body = json.Options{Dialect: &json.Dialect{
	Scanner: scannerOf, IsScalar: isWrapper, Convert: convert,
	Check: checkFields, Printer: printerOf, NullElement: errors.New("an eFTL array cannot hold a null"),
}}

// eFTL has strings, longs, messages and arrays, which are plain JSON, and three
// types that it wraps in an object with one key: {"_d_":1.5} is a double,
// {"_m_":1700000000123} a date in milliseconds, and {"_o_":"AAE="} opaque bytes.
const (
	wrapsDouble = 'd'
	wrapsDate   = 'm'
	wrapsBytes  = 'o'

	millisPerDay = 86_400_000
)

// wrapperOf returns the letter of a type's wrapper, or 0.
func wrapperOf(t arrow.DataType) byte {
	switch t.ID() {
	case arrow.FLOAT32, arrow.FLOAT64:
		return wrapsDouble
	case arrow.DATE32, arrow.TIMESTAMP:
		if schema.IsNTZ(t) {
			return 0 // an eFTL date is an instant, so a time without a zone travels as a string
		}
		return wrapsDate
	case arrow.BINARY:
		return wrapsBytes
	}
	return 0
}

func isWrapperKey(key string) bool { return key == "_d_" || key == "_m_" || key == "_o_" }

func isWrapper(in lex.Text, i int) bool {
	for i++; in.At(i) == ' ' || in.At(i) == '\t' || in.At(i) == '\r' || in.At(i) == '\n'; {
		i++
	}
	return in.At(i+1) == '_' && in.At(i) == '"' && in.At(i+4) == '"' && isWrapperKey(string(in.Slice(i+1, i+4)))
}

// scannerOf reads a double or a date as clients write it, and leaves all else in a wrapper to convert.
func scannerOf(t arrow.DataType) json.Scanner {
	wrapper, id := wrapperOf(t), t.ID()
	if wrapper == 0 {
		return nil
	}
	opening := '{' | '"'<<8 | '_'<<16 | uint64(wrapper)<<24 | '_'<<32 | '"'<<40 | ':'<<48
	return func(in lex.Text, i int, to *schema.Builder) int {
		if in.Word(i)<<8>>8 != opening {
			return -1
		}
		number, end := in.Number(i+7, '.')
		if end < 0 || in.At(end) != '}' || !json.IsPlainNumber(in, i+7, end) {
			return -1
		}
		if id == arrow.FLOAT64 {
			if value, exact := number.Double(); exact {
				to.Float64s = append(to.Float64s, value)
				return end + 1
			}
		} else if wrapper == wrapsDate && number.Scale == 0 && addMillis(t, to, number.Digits) {
			return end + 1
		}
		return -1
	}
}

func add[T any](values *[]T, value T, exact bool) bool {
	if exact {
		*values = append(*values, value)
	}
	return exact
}

func addMillis(t arrow.DataType, to *schema.Builder, millis int64) bool {
	switch {
	case millis > math.MaxInt64/1000 || millis < math.MinInt64/1000:
		return false
	case t.ID() == arrow.DATE32:
		return add(&to.Int32s, int32(millis/millisPerDay), millis%millisPerDay == 0)
	case schema.IsNano(t):
		nanos, inRange := schema.JoinNanos(millis*1000, 0)
		return add(&to.Int64s, nanos, inRange)
	}
	return add(&to.Int64s, millis*1000, true)
}

// unwrap returns the letter of a wrapper and its content. For any other value it returns 0 and the value.
func unwrap(value []byte) (letter byte, content []byte) {
	if value[0] != '{' {
		return 0, value
	}
	err := json.Members(value, func(key, member []byte) error {
		if letter != 0 || !isWrapperKey(string(key)) {
			return json.ErrWrongType
		}
		letter, content = key[1], member
		return nil
	})
	if err != nil || letter == 0 {
		return 0, value
	}
	return letter, content
}

// convert follows the conversion table of TIBCO's adapter, in which each type fits only its own columns.
// Beyond that, a long and a double fill each other's columns where the value stays the same.
func convert(t arrow.DataType, to *schema.Builder, value []byte, setNull bool) (plain []byte, err error) {
	letter, content := unwrap(value)
	isString, isNumber := content[0] == '"', content[0] == '-' || content[0]-'0' <= 9
	isLong, fits := letter == 0 && isNumber, false
	switch id, wrapper := t.ID(), wrapperOf(t); {
	case arrow.IsInteger(id) && letter == wrapsDouble && isNumber:
		return nil, addWholeDouble(t, to, content)
	case arrow.IsInteger(id):
		fits = isLong
	case id == arrow.DECIMAL128:
		fits = (letter == 0 || letter == wrapsDouble) && (isNumber || isString)
	case id == arrow.BOOL && isLong:
		n, err := schema.ParseLong(content)
		// The adapter reads any long but 1 as false, and setNull asks for its behaviour.
		if err == nil && n != 0 && n != 1 && !setNull {
			return nil, fmt.Errorf("the eFTL long %d is not a boolean, which is 0 or 1; declare a long", n)
		}
		add(&to.Bools, n == 1, err == nil)
		return nil, err
	case schema.IsNTZ(t):
		fits = letter == 0 && isString
	case wrapper == wrapsDouble && isLong:
		// A bare number is a long, but the JavaScript client leaves some doubles bare that no long can hold.
		if !bytes.ContainsAny(content, ".eE") {
			if n, err := schema.ParseLong(content); err == nil {
				return nil, addLongAsReal(t, to, n)
			}
		}
		fits = true
	case wrapper == 0 || letter != wrapper:
	case letter == wrapsDate && isNumber:
		millis, err := schema.ParseLong(content)
		if err == nil && !addMillis(t, to, millis) {
			err = fmt.Errorf("a %s cannot hold the eFTL date %d exactly", schema.TypeName(t), millis)
		}
		return nil, err
	default:
		fits = letter != wrapsDate && isString || letter == wrapsDouble && isNumber
	}
	if !fits {
		return nil, json.ErrWrongType
	}
	return content, nil
}

func addWholeDouble(t arrow.DataType, to *schema.Builder, text []byte) error {
	x, err := schema.ParseDouble(text)
	if err != nil {
		return err
	}
	value := int64(x)
	exact := sameNumber(value, x)
	if t.ID() == arrow.INT32 {
		exact = add(&to.Int32s, int32(value), exact && value == int64(int32(value)))
	} else {
		add(&to.Int64s, value, exact)
	}
	if !exact {
		return fmt.Errorf("the type %s cannot hold the eFTL double %v exactly", schema.TypeName(t), x)
	}
	return nil
}

func addLongAsReal(t arrow.DataType, to *schema.Builder, value int64) error {
	var exact bool
	if t.ID() == arrow.FLOAT32 {
		exact = add(&to.Float32s, float32(value), sameNumber(value, float64(float32(value))))
	} else {
		exact = add(&to.Float64s, float64(value), sameNumber(value, float64(value)))
	}
	if !exact {
		return fmt.Errorf("a %s cannot hold the eFTL long %d exactly", schema.TypeName(t), value)
	}
	return nil
}

// sameNumber compares without rounding either side.
func sameNumber(n int64, x float64) bool { return x < 1<<63 && float64(n) == x && int64(x) == n }

var errSubMillisecond = errors.New("an eFTL date holds only whole milliseconds; round the timestamp with date_trunc")

// printerOf returns nil for the types that eFTL spells as JSON does.
func printerOf(t arrow.DataType) json.Printer {
	opening, perMilli := lex.NewLiteral(`{"_`+string(wrapperOf(t))+`_":`), int64(1000)
	if schema.IsNano(t) {
		perMilli = 1_000_000
	}
	switch {
	case t.ID() == arrow.BOOL:
		return func(dst []byte, column arrow.Array, row int) ([]byte, error) {
			if column.(*array.Boolean).Value(row) {
				return append(dst, '1'), nil
			}
			return append(dst, '0'), nil
		}
	case t.ID() == arrow.DECIMAL128:
		return func(dst []byte, column arrow.Array, row int) ([]byte, error) {
			return append(schema.AppendText(append(dst, '"'), column, row), '"'), nil
		}
	case wrapperOf(t) == 0:
		return nil
	}
	return func(dst []byte, column arrow.Array, row int) (_ []byte, err error) {
		dst = opening.Append(dst)
		switch values := column.(type) {
		case *array.Float64:
			if x := values.Value(row); x-x == 0 {
				return append(schema.AppendDouble(dst, x, 64), '}'), nil
			}
			dst = schema.AppendJSON(dst, column, row)
		case *array.Date32:
			dst = schema.AppendLong(dst, int64(values.Value(row))*millisPerDay)
		case *array.Timestamp:
			value := int64(values.Value(row))
			millis := value / 1000
			if perMilli > 1000 {
				millis /= 1000
			}
			if millis*perMilli != value {
				err = errSubMillisecond
			}
			dst = schema.AppendLong(dst, millis)
		default:
			dst = schema.AppendJSON(dst, column, row)
		}
		return append(dst, '}'), err
	}
}

// checkFields refuses fields that an eFTL message cannot carry.
func checkFields(fields []arrow.Field, prefix string) error {
	for _, field := range fields {
		t, problem := field.Type, ""
		if list, ok := t.(*arrow.ListType); ok {
			t = list.Elem()
			if t.ID() == arrow.LIST || t.ID() == arrow.BINARY {
				problem = "eFTL cannot carry a " + schema.TypeName(list) + "; explode or drop the column"
			}
		}
		if isWrapperKey(field.Name) {
			problem = "eFTL reserves this name; rename the column"
		} else if len(field.Name) > maxName {
			problem = fmt.Sprintf("eFTL allows names of at most %d bytes", maxName)
		}
		if problem != "" {
			return fmt.Errorf("column %s%s: %s", prefix, field.Name, problem)
		}
		if inner, ok := t.(*arrow.StructType); ok {
			if err := checkFields(inner.Fields(), prefix+field.Name+"."); err != nil {
				return err
			}
		}
	}
	return nil
}
