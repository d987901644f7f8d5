package mq

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jobrun/jobrun/schema"
)

// Properties and the bodies of Map and Stream messages are held as OpenWire carries them. An entry is a
// name behind its 16-bit length, and then a value. A value is its type and then big-endian data.

// Type is the Java type of a value.
type Type uint8

// The types. Nested maps and lists are ActiveMQ Classic's addition to JMS.
const (
	Null Type = iota
	Boolean
	Byte
	Char
	Short
	Int
	Long
	Double
	Float
	String
	ByteArray
	NestedMap
	NestedList
	// longString is a String behind a 32-bit length.
	longString
)

var typeNames = strings.Fields("null boolean byte char short int long double float string bytes map list")

var fixedSizes = [...]int{Null: 0, Boolean: 1, Byte: 1, Char: 2, Short: 2, Int: 4, Long: 8, Double: 8, Float: 4}

func (t Type) String() string { return typeNames[t] }

// MaxNesting is how deep maps and lists may lie within each other.
const MaxNesting = 32

var errValue = fmt.Errorf("a value is cut short, has an unknown type, or is nested deeper than %d levels", MaxNesting)

// Value is a property, or an item of a Map or Stream message.
type Value struct {
	Type Type
	// Data lacks the length of a string or byte array. That of a nested map or list starts with its count.
	Data []byte
}

// cutSized takes data that stands behind a length of the given width.
func cutSized(b []byte, width int) (data, rest []byte, ok bool) {
	if len(b) < width {
		return nil, nil, false
	}
	size := uint64(binary.BigEndian.Uint16(b))
	if width == 4 {
		size = uint64(binary.BigEndian.Uint32(b))
	}
	b = b[width:]
	if size > uint64(len(b)) {
		return nil, nil, false
	}
	return b[:size:size], b[size:], true
}

func cutValue(b []byte, depth int) (v Value, rest []byte, ok bool) {
	if len(b) == 0 {
		return Value{}, nil, false
	}
	v.Type, b = Type(b[0]), b[1:]
	switch {
	case int(v.Type) < len(fixedSizes) && len(b) >= fixedSizes[v.Type]:
		v.Data, rest, ok = b[:fixedSizes[v.Type]], b[fixedSizes[v.Type]:], true
	case v.Type == String:
		v.Data, rest, ok = cutSized(b, 2)
	case v.Type == ByteArray:
		v.Data, rest, ok = cutSized(b, 4)
	case v.Type == longString:
		v.Type = String
		v.Data, rest, ok = cutSized(b, 4)
	case (v.Type == NestedMap || v.Type == NestedList) && len(b) >= 4 && depth < MaxNesting:
		rest, ok = b[4:], true
		for left := int32(binary.BigEndian.Uint32(b)); ok && left > 0; left-- {
			_, _, rest, ok = cutItem(rest, v.Type == NestedMap, depth+1)
		}
		v.Data = b[:len(b)-len(rest)]
	}
	return v, rest, ok
}

func cutItem(b []byte, named bool, depth int) (name []byte, v Value, rest []byte, ok bool) {
	if named {
		name, b, _ = cutSized(b, 2) // a failure leaves nothing for the value
	}
	v, rest, ok = cutValue(b, depth)
	return name, v, rest, ok
}

// Count checks a list of entries, or if not named of values, and returns their number.
func Count(items []byte, named bool) (count int, err error) {
	for ; len(items) > 0; count++ {
		_, _, rest, ok := cutItem(items, named, 0)
		if !ok {
			return 0, errValue
		}
		items = rest
	}
	return count, nil
}

func items(b []byte, named bool) iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		for rest := b; len(rest) > 0; {
			name, v, after, ok := cutItem(rest, named, 0)
			if v.Type == String {
				v.Data = FromJavaText(v.Data)
			}
			if !ok || !yield(FromJavaText(name), v) {
				return
			}
			rest = after
		}
	}
}

// Entries yields names and values that have passed [Count]. Strings come as UTF-8, whichever way they were written.
func Entries(b []byte) iter.Seq2[[]byte, Value] { return items(b, true) }

// Values is [Entries] for a stream or list, whose names are nil.
func Values(b []byte) iter.Seq2[[]byte, Value] { return items(b, false) }

// Lookup returns the first entry with a name, or a Null.
func Lookup(entries []byte, name string) Value {
	for key, value := range Entries(entries) {
		if string(key) == name {
			return value
		}
	}
	return Value{}
}

// AppendEntry appends a value under a name of at most 65,535 bytes. A string goes out as real UTF-8:
// that is how ActiveMQ's client and Artemis read an entry, although they write modified UTF-8.
func AppendEntry[Name string | []byte](dst []byte, name Name, v Value) []byte {
	dst = append(binary.BigEndian.AppendUint16(dst, uint16(len(name))), name...)
	switch {
	case v.Type == String && len(v.Data) <= math.MaxInt16:
		dst = binary.BigEndian.AppendUint16(append(dst, byte(String)), uint16(len(v.Data)))
	case v.Type == String:
		dst = binary.BigEndian.AppendUint32(append(dst, byte(longString)), uint32(len(v.Data)))
	case v.Type == ByteArray:
		dst = binary.BigEndian.AppendUint32(append(dst, byte(ByteArray)), uint32(len(v.Data)))
	default:
		dst = append(dst, byte(v.Type))
	}
	return append(dst, v.Data...)
}

// AppendEntries copies entries, with their strings as [AppendEntry] writes them.
func AppendEntries(dst, entries []byte) []byte {
	for name, value := range Entries(entries) {
		dst = AppendEntry(dst, name, value)
	}
	return dst
}

// Number returns a value of a fixed size from its bits. It lies in room, which has space for 8 bytes.
func Number(t Type, bits uint64, room []byte) Value {
	return Value{t, binary.BigEndian.AppendUint64(room[:0], bits)[8-fixedSizes[t]:]}
}

// Integer returns a Byte, Short, Int or Long, or the bits of another value of a fixed size.
func (v Value) Integer() int64 {
	n := int64(int8(v.Data[0]))
	for _, b := range v.Data[1:] {
		n = n<<8 | int64(b)
	}
	return n
}

func (v Value) real() float64 {
	if v.Type == Float {
		return float64(math.Float32frombits(uint32(v.Integer())))
	}
	return math.Float64frombits(uint64(v.Integer()))
}

// AppendText appends the value as [ParseValue] reads it. Byte arrays, maps and lists are in base64.
func (v Value) AppendText(dst []byte) []byte {
	switch v.Type {
	case Null:
		return dst
	case String:
		return append(dst, v.Data...)
	case Boolean:
		return strconv.AppendBool(dst, v.Data[0] != 0)
	case Char:
		char := rune(uint16(v.Integer()))
		if !utf8.ValidRune(char) {
			return appendSurrogate(dst, char) // which is not UTF-8, and is refused as such
		}
		return utf8.AppendRune(dst, char)
	case Byte, Short, Int, Long:
		return strconv.AppendInt(dst, v.Integer(), 10)
	case Double, Float:
		return schema.AppendDouble(dst, v.real(), 8*len(v.Data))
	}
	return base64.StdEncoding.AppendEncode(dst, v.Data)
}

// ParseValue undoes AppendText for the type with the given name. The result may lie in text, or in room, as for [Number].
func ParseValue(typeName string, text, room []byte) (Value, error) {
	at := slices.Index(typeNames, typeName)
	if at < 0 {
		return Value{}, schema.Unknown("type", typeName, typeNames)
	}
	switch t := Type(at); t {
	case Null:
		return Value{}, nil
	case String:
		return Value{String, text}, nil
	case Boolean:
		truth, err := schema.ParseBoolean(text)
		return Truth(truth, room), err
	case Char:
		char, size := utf8.DecodeRune(text)
		if size == 0 || size < len(text) || char > math.MaxUint16 {
			return Value{}, fmt.Errorf("%s is not one Java char", schema.Quote(text))
		}
		return Number(t, uint64(char), room), nil
	case Byte, Short, Int, Long:
		n, err := schema.ParseLong(text)
		v := Number(t, uint64(n), room)
		if err == nil && v.Integer() != n {
			err = fmt.Errorf("%d is out of the range of a Java %s", n, t)
		}
		return v, err
	case Double:
		x, err := strconv.ParseFloat(string(text), 64)
		return Number(t, math.Float64bits(x), room), err
	case Float:
		x, err := strconv.ParseFloat(string(text), 32)
		return Number(t, uint64(math.Float32bits(float32(x))), room), err
	default:
		data, err := base64.StdEncoding.AppendDecode(nil, text)
		if count, _ := Count(append([]byte{byte(t)}, data...), false); t != ByteArray && count != 1 {
			err = errors.Join(err, errValue)
		}
		return Value{t, data}, err
	}
}

// Truth is [Number] for a Boolean.
func Truth(truth bool, room []byte) Value {
	if truth {
		return Number(Boolean, 1, room)
	}
	return Number(Boolean, 0, room)
}

// AppendJSON appends the value as JSON, in which a byte array is base64.
func (v Value) AppendJSON(dst []byte) []byte {
	switch v.Type {
	case Null:
		return append(dst, "null"...)
	case NestedMap, NestedList:
		return AppendJSON(dst, v.Data[4:], v.Type == NestedMap)
	case String:
		return schema.AppendJSONString(dst, v.Data)
	case Char:
		var room [utf8.UTFMax]byte
		return schema.AppendJSONString(dst, v.AppendText(room[:0]))
	}
	if v.Type == ByteArray || (v.Type == Double || v.Type == Float) && !schema.IsFinite(v.real()) {
		return append(v.AppendText(append(dst, '"')), '"')
	}
	return v.AppendText(dst)
}

// AppendJSON appends entries as an object or, if not named, values as an array.
func AppendJSON(dst, b []byte, named bool) []byte {
	brackets := "[]"
	if named {
		brackets = "{}"
	}
	dst = append(dst, brackets[0])
	start := len(dst)
	for name, value := range items(b, named) {
		if len(dst) > start {
			dst = append(dst, ',')
		}
		if named {
			dst = append(schema.AppendJSONString(dst, name), ':')
		}
		dst = value.AppendJSON(dst)
	}
	return append(dst, brackets[1])
}
