package json

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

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

func (p *parser) isWrapper(i int) bool {
	i = p.space(i + 1)
	return p.in.At(i+1) == '_' && p.in.At(i) == '"' && p.in.At(i+4) == '"' && isWrapperKey(string(p.in.Slice(i+1, i+4)))
}

// usualWrapper reads a double or a date as clients write it, or returns failed.
func (p *parser) usualWrapper(n *node, i int) int {
	const opening = '{' | '"'<<8 | '_'<<16 | '_'<<32 | '"'<<40 | ':'<<48
	letter := p.in.Word(i)<<8>>8 ^ opening
	if letter != wrapsDouble<<24 && letter != wrapsDate<<24 {
		return failed
	}
	number, end := p.in.Number(i+7, '.')
	if end < 0 || p.in.At(end) != '}' || !isPlainNumber(p.in, i+7, end) {
		return failed
	}
	ok := false
	switch n.dataType.ID() {
	case arrow.FLOAT64:
		value, exact := number.Double()
		ok = keep(n, &n.builder.Float64s, value, exact && letter == wrapsDouble<<24)
	case arrow.TIMESTAMP:
		ok = letter == wrapsDate<<24 && number.Scale == 0 && n.addMillis(number.Digits)
	}
	if !ok {
		return failed
	}
	return end + 1
}

func (n *node) addMillis(millis int64) bool {
	if millis > math.MaxInt64/1000 || millis < math.MinInt64/1000 {
		return false
	}
	if n.dataType.ID() == arrow.DATE32 {
		return keep(n, &n.builder.Int32s, int32(millis/millisPerDay), millis%millisPerDay == 0)
	}
	if schema.IsNano(n.dataType) {
		nanos, inRange := schema.JoinNanos(millis*1000, 0)
		return keep(n, &n.builder.Int64s, nanos, inRange)
	}
	return keep(n, &n.builder.Int64s, millis*1000, true)
}

// unwrap returns the letter of the wrapper at i, whose syntax was checked, and the bounds of its content.
// For anything else it returns 0 and the bounds it was given.
func (p *parser) unwrap(i, end int) (letter byte, start, stop int) {
	if p.in.At(i) == '{' && p.isWrapper(i) {
		key, start := p.key(p.space(i + 1))
		if stop = p.skip(start, 0); p.space(stop) == end-1 {
			return key[1], start, stop
		}
	}
	return 0, i, end
}

// convertEFTL follows the conversion table of TIBCO's adapter, in which each type fits only its own columns.
// Beyond that, a long and a double fill each other's columns where the value stays the same.
func (p *parser) convertEFTL(n *node, i, end int) error {
	letter, start, stop := p.unwrap(i, end)
	c := p.in.At(start)
	isString, isNumber := c == '"', c == '-' || c-'0' <= 9
	fits := false
	switch {
	case (n.kind == kindLong || n.kind == kindInt) && letter == wrapsDouble && isNumber:
		return n.addWholeDouble(p.in.Slice(start, stop))
	case n.kind == kindLong || n.kind == kindInt:
		fits = letter == 0 && isNumber
	case n.kind == kindDecimal:
		fits = (letter == 0 || letter == wrapsDouble) && (isNumber || isString)
	case n.kind == kindBoolean && letter == 0 && isNumber:
		value, err := schema.ParseLong(p.in.Slice(start, stop))
		// The adapter reads any long but 1 as false, and setNull asks for its behaviour.
		if err == nil && value != 0 && value != 1 && !p.setNull {
			return fmt.Errorf("the eFTL long %d is not a boolean, which is 0 or 1; declare a long", value)
		}
		keep(n, &n.builder.Bools, value == 1, err == nil)
		return err
	case schema.IsNTZ(n.dataType):
		fits = letter == 0 && isString
	case n.kind != kindWrapped:
	case letter == 0 && isNumber && wrapperOf(n.dataType) == wrapsDouble:
		// A bare number is a long, but the JavaScript client leaves some doubles bare that no long can hold.
		if !bytes.ContainsAny(p.in.Slice(start, stop), ".eE") {
			if value, err := schema.ParseLong(p.in.Slice(start, stop)); err == nil {
				return n.addLongAsReal(value)
			}
		}
		fits = true
	case letter != wrapperOf(n.dataType):
	case letter == wrapsDate && isNumber:
		millis, err := schema.ParseLong(p.in.Slice(start, stop))
		if err == nil && !n.addMillis(millis) {
			return fmt.Errorf("a %s cannot hold the eFTL date %d exactly", schema.TypeName(n.dataType), millis)
		}
		return err
	default:
		fits = letter != wrapsDate && isString || letter == wrapsDouble && isNumber
	}
	if !fits {
		return p.wrongType(n, i, end)
	}
	return p.parse(n, start, stop)
}

func (n *node) addWholeDouble(text []byte) error {
	x, err := schema.ParseDouble(text)
	if err != nil {
		return err
	}
	value := int64(x)
	exact := sameNumber(value, x)
	if n.kind == kindInt {
		exact = keep(n, &n.builder.Int32s, int32(value), exact && value == int64(int32(value)))
	} else {
		keep(n, &n.builder.Int64s, value, exact)
	}
	if !exact {
		return fmt.Errorf("the type %s cannot hold the eFTL double %v exactly", schema.TypeName(n.dataType), x)
	}
	return nil
}

func (n *node) addLongAsReal(value int64) error {
	var exact bool
	if n.dataType.ID() == arrow.FLOAT32 {
		exact = keep(n, &n.builder.Float32s, float32(value), sameNumber(value, float64(float32(value))))
	} else {
		exact = keep(n, &n.builder.Float64s, float64(value), sameNumber(value, float64(value)))
	}
	if !exact {
		return fmt.Errorf("a %s cannot hold the eFTL long %d exactly", schema.TypeName(n.dataType), value)
	}
	return nil
}

// sameNumber compares without rounding either side.
func sameNumber(n int64, x float64) bool { return x < 1<<63 && float64(n) == x && int64(x) == n }

// eftlMillis returns a value of a timestamp type as an eFTL date, and whether that holds all of it.
func eftlMillis(t arrow.DataType, value int64) (millis int64, exact bool) {
	if schema.IsNano(t) {
		return value / 1_000_000, value%1_000_000 == 0
	}
	return value / 1000, value%1000 == 0
}

// checkEFTL refuses fields that an eFTL message cannot carry.
func checkEFTL(fields []arrow.Field, prefix string) error {
	const longestName = 256
	for _, field := range fields {
		t, problem := field.Type, ""
		if list, ok := t.(*arrow.ListType); ok {
			if t = list.Elem(); t.ID() == arrow.LIST || t.ID() == arrow.BINARY {
				problem = "eFTL cannot carry a " + schema.TypeName(list) + "; explode or drop the column"
			}
		}
		if isWrapperKey(field.Name) {
			problem = "eFTL reserves this name; rename the column"
		} else if len(field.Name) > longestName {
			problem = fmt.Sprintf("eFTL allows names of at most %d bytes", longestName)
		}
		if problem != "" {
			return fmt.Errorf("column %s%s: %s", prefix, field.Name, problem)
		}
		if inner, ok := t.(*arrow.StructType); ok {
			if err := checkEFTL(inner.Fields(), prefix+field.Name+"."); err != nil {
				return err
			}
		}
	}
	return nil
}

var (
	errNullElement    = errors.New("an eFTL array cannot hold a null")
	errSubMillisecond = errors.New("an eFTL date holds only whole milliseconds; round the timestamp with date_trunc")
)
