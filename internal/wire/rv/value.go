package rv

import (
	"bytes"
	"fmt"
	"math"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// scalar is a type together with its width in bytes.
type scalar struct {
	Type
	width int
}

// firstPacked is the code of packed[0].
const firstPacked Type = 34

// packed lists the elements of the arrays of numbers, in the order of their codes. Two codes are not in use.
var packed = [...]scalar{
	{TypeInt, 1}, {TypeUint, 1}, {TypeInt, 2}, {TypeUint, 2}, {TypeInt, 4}, {TypeUint, 4}, {TypeInt, 8}, {TypeUint, 8},
	{}, {}, {TypeReal, 4}, {TypeReal, 8},
}

// element returns what an array holds, or the zero scalar for any other type.
func (t Type) element() scalar {
	switch {
	case t == TypeStringArray:
		return scalar{Type: TypeString}
	case t == TypeMessageArray:
		return scalar{Type: TypeMessage}
	case t >= firstPacked && int(t-firstPacked) < len(packed):
		return packed[t-firstPacked]
	}
	return scalar{}
}

// known is false for the encrypted and user types, which only their sender can read.
func (t Type) known() bool {
	return t >= TypeMessage && t <= TypeDateTime || t >= TypeOpaque && t <= TypeReal || t == TypeXML || t.element().Type != 0
}

// String names the type as Rendezvous does.
func (s scalar) String() string {
	switch s.Type {
	case TypeInt, TypeUint, TypeReal:
		return fmt.Sprintf("%c%d", "iuf"[s.Type-TypeInt], 8*s.width)
	case TypeIPData:
		if s.width == 2 {
			return "ipport"
		}
		return "ipaddr"
	}
	if element := s.element(); element.Type != 0 {
		return element.String() + " array"
	}
	return map[Type]string{
		TypeMessage: "message", TypeSubject: "subject", TypeDateTime: "datetime", TypeOpaque: "opaque",
		TypeString: "string", TypeBool: "bool", TypeXML: "xml", typeUnreadable: "encrypted or user-defined",
	}[s.Type]
}

// eachElement visits the elements of an array, as fields without names.
func (f *Field) eachElement(visit func(element Field) error) error {
	element, rest := f.Type.element(), f.Value
	var count uint32
	if element.width > 0 {
		count = uint32(len(rest) / element.width)
	} else if len(rest) >= 4 {
		count, rest = be.Uint32(rest), rest[4:]
	}
	for range count {
		size := element.width
		if element.Type == TypeString {
			size = bytes.IndexByte(rest, 0) + 1
		} else if element.Type == TypeMessage && len(rest) >= 4 {
			size = int(be.Uint32(rest))
		}
		if size <= 0 || size > len(rest) {
			return errLength
		}
		if err := visit(Field{Type: element.Type, Value: rest[:size]}); err != nil {
			return err
		}
		rest = rest[size:]
	}
	if len(rest) > 0 {
		return errLength
	}
	return nil
}

// bits returns an integer or IP data of any width, with the sign extended if it has one.
func (f *Field) bits() (bits uint64, ok bool) {
	switch len(f.Value) {
	case 8:
		bits = be.Uint64(f.Value)
	case 4:
		bits = uint64(be.Uint32(f.Value))
	case 2:
		bits = uint64(be.Uint16(f.Value))
	case 1:
		bits = uint64(f.Value[0])
	default:
		return 0, false
	}
	if f.Type == TypeInt {
		unused := 64 - 8*len(f.Value)
		return uint64(int64(bits<<unused) >> unused), true
	}
	return bits, f.Type == TypeUint || f.Type == TypeIPData
}

func (f *Field) long() (n int64, ok bool) {
	bits, ok := f.bits()
	return int64(bits), ok && (f.Type == TypeInt || bits <= math.MaxInt64)
}

func (f *Field) real() (x float64, ok bool) {
	switch len(f.Value) {
	case 8:
		return math.Float64frombits(be.Uint64(f.Value)), f.Type == TypeReal
	case 4:
		return float64(math.Float32frombits(be.Uint32(f.Value))), f.Type == TypeReal
	}
	return 0, false
}

// realAsLong takes a real that is a whole number.
func (f *Field) realAsLong() (n int64, ok bool) {
	x, ok := f.real()
	return int64(x), ok && sameNumber(int64(x), x)
}

// longAsReal takes an integer that a double holds exactly.
func (f *Field) longAsReal() (x float64, ok bool) {
	n, ok := f.long()
	return float64(n), ok && sameNumber(n, float64(n))
}

// sameNumber compares without rounding either side.
func sameNumber(n int64, x float64) bool { return x < 1<<63 && float64(n) == x && int64(x) == n }

// boolean takes any width, since old senders write four bytes.
func (f *Field) boolean() (value, ok bool) {
	return len(bytes.TrimLeft(f.Value, "\x00")) > 0, f.Type == TypeBool && len(f.Value) > 0
}

const (
	microsPerSecond = 1_000_000
	microsPerDay    = 86_400 * microsPerSecond
)

// micros reads 32 bits of seconds and 32 of microseconds. The vendor documents 40 and 24 bits
// without a layout, so a time that uses the byte in doubt is refused.
func (f *Field) micros() (micros int64, ok bool) {
	if f.Type != TypeDateTime || len(f.Value) != 8 {
		return 0, false
	}
	fraction := int64(be.Uint32(f.Value[4:]))
	return int64(be.Uint32(f.Value))*microsPerSecond + fraction, fraction < microsPerSecond
}

// timestamp reads a value for a column of any timestamp type. A datetime is an instant,
// so a time without a zone travels as a string.
func (f *Field) timestamp(t arrow.DataType) (value int64, ok bool) {
	if schema.IsNTZ(t) {
		value, err := anyTime.ParseTime(t, f.text())
		return value, err == nil
	}
	micros, ok := f.micros()
	if schema.IsNano(t) {
		return micros * 1000, ok // the last datetime, in 2106, is within range
	}
	return micros, ok
}

var anyTime schema.TimeFormat

// text returns a string without its closing zero.
func (f *Field) text() []byte {
	if f.Type != TypeString {
		return nil
	}
	if last := len(f.Value) - 1; last >= 0 && f.Value[last] == 0 {
		return f.Value[:last]
	}
	return f.Value
}
