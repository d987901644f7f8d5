// Package rv speaks to a TIBCO Rendezvous daemon: the RvMsg encoding, its conversion
// to and from columns, a client, and a stand-in daemon.
//
// The vendor does not publish these bytes. They follow the open daemon sassrv.
package rv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/jobrun/jobrun/schema"
)

// Type is the code of a field's type on the wire.
type Type byte

// The types of field. For IP data, integers and reals, the size tells the width.
const (
	TypeMessage      Type = 1
	TypeSubject      Type = 2
	TypeDateTime     Type = 3
	TypeOpaque       Type = 7
	TypeString       Type = 8
	TypeBool         Type = 9
	TypeIPData       Type = 10
	TypeInt          Type = 11
	TypeUint         Type = 12
	TypeReal         Type = 13
	TypeXML          Type = 47
	TypeStringArray  Type = 48
	TypeMessageArray Type = 49
)

// A message is its length, which counts this header, the magic number, and then fields.
const (
	headerSize   = 8
	magic        = 0x9955EEAA
	emptyMessage = "\x00\x00\x00\x08\x99\x55\xEE\xAA"
)

// A size is one byte, or one of these marks and then a number that counts its own bytes too.
const (
	shortMark, shortFrom = 0x79, 120
	longMark, longFrom   = 0x7A, 30000
)

var (
	be = binary.BigEndian

	errLength  = errors.New("the message is malformed: a length does not fit what holds it")
	errHeader  = errors.New("the message is malformed: it lacks the RvMsg header")
	errName    = errors.New("the message is malformed: a field's name has no end")
	errTooDeep = fmt.Errorf("the message is nested deeper than the limit of %d levels", schema.MaxDepth)
	errTooBig  = errors.New("the message is larger than the limit of 64 MiB")
)

// Field is one field of a message.
type Field struct {
	Name []byte // nil if it has none, which differs from the empty name
	ID   uint16 // zero if it has none
	Type Type
	// Value is as on the wire: a string has its closing zero, and a message its header.
	Value []byte
}

// fieldsOf returns the part of a message that holds its fields.
func fieldsOf(message []byte) ([]byte, error) {
	if len(message) < headerSize || be.Uint32(message[4:]) != magic {
		return nil, errHeader
	}
	if uint64(be.Uint32(message)) != uint64(len(message)) {
		return nil, errLength
	}
	return message[headerSize:], nil
}

// scan reads the first of some fields, and returns the others.
func (f *Field) scan(fields []byte) (rest []byte, err error) {
	n := int(fields[0])
	if len(fields) < n+3 {
		return nil, errLength
	}
	switch name := fields[1 : 1+n]; {
	case n >= 3 && name[n-3] == 0:
		f.Name, f.ID = name[:n-3], be.Uint16(name[n-2:])
	case n == 0:
		f.Name, f.ID = nil, 0
	case name[n-1] == 0:
		f.Name, f.ID = name[:n-1], 0
	default:
		return nil, errName
	}
	f.Type, fields = Type(fields[n+1]), fields[n+2:]
	size, start := uint64(fields[0]), 1
	if size >= shortMark {
		size, start = scanSize(fields)
		if start == 0 {
			return nil, errLength
		}
	}
	if size > uint64(len(fields)-start) {
		return nil, errLength
	}
	end := start + int(size)
	if f.Type == TypeMessage {
		start = 1 // the long size is also the message's own length
	}
	f.Value = fields[start:end]
	return fields[end:], nil
}

// scanSize reads a size, and returns how many bytes it took, or zero if it is malformed.
func scanSize(data []byte) (size uint64, taken int) {
	switch {
	case len(data) >= 1 && data[0] < shortMark:
		return uint64(data[0]), 1
	case len(data) >= 3 && data[0] == shortMark && be.Uint16(data[1:]) >= 2:
		return uint64(be.Uint16(data[1:]) - 2), 3
	case len(data) >= 5 && data[0] == longMark && be.Uint32(data[1:]) >= 4:
		return uint64(be.Uint32(data[1:]) - 4), 5
	}
	return 0, 0
}

// eachField visits the fields of a message in order. Hot loops call scan themselves.
func eachField(message []byte, visit func(f Field) error) error {
	fields, err := fieldsOf(message)
	for err == nil && len(fields) > 0 {
		var f Field
		fields, err = f.scan(fields)
		if err == nil {
			err = visit(f)
		}
	}
	return err
}

// find returns the first field with the name, or the zero Field.
func find(message []byte, name string) (found Field) {
	_ = eachField(message, func(f Field) error { // what follows a malformed field is not found
		if found.Name == nil && string(f.Name) == name {
			found = f
		}
		return nil
	})
	return found
}

// measure checks the structure of a message at every depth, and returns the size that its XML claims once inflated.
func measure(message []byte, depth int) (inflated uint64, err error) {
	if depth > schema.MaxDepth {
		return 0, errTooDeep
	}
	var visit func(f Field) error
	visit = func(f Field) error {
		switch f.Type {
		case TypeXML:
			size, _ := scanSize(f.Value)
			inflated += size
		case TypeMessage:
			size, err := measure(f.Value, depth+1)
			inflated += size
			return err
		case TypeMessageArray:
			return f.eachElement(visit)
		}
		return nil
	}
	err = eachField(message, visit)
	return inflated, err
}

// weigh returns the memory that a message takes once its XML is inflated, as far as that is allowed.
func weigh(message []byte) int {
	if bytes.IndexByte(message, byte(TypeXML)) < 0 {
		return len(message)
	}
	inflated, _ := measure(message, 1) // the decoder reports a fault
	return len(message) + int(min(inflated, schema.MaxRecordBytes))
}

func appendSize(dst []byte, size int) []byte {
	switch {
	case size < shortFrom:
		return append(dst, byte(size))
	case size < longFrom:
		return be.AppendUint16(append(dst, shortMark), uint16(size+2))
	}
	return be.AppendUint32(append(dst, longMark), uint32(size+4))
}

// appendHead adds what comes before a field's size.
func (f Field) appendHead(dst []byte) []byte {
	start := len(dst)
	dst = append(dst, 0)
	if f.Name != nil {
		dst = append(append(dst, f.Name...), 0)
	}
	if f.ID != 0 {
		dst = be.AppendUint16(dst, f.ID)
	}
	dst[start] = byte(len(dst) - start - 1)
	return append(dst, byte(f.Type))
}

func (f Field) append(dst []byte) []byte { return appendValue(f.appendHead(dst), f.Type, f.Value) }

// appendValue adds a size, in the form that the type calls for, and the value.
func appendValue(dst []byte, t Type, value []byte) []byte {
	switch t {
	case TypeMessage:
		dst = append(dst, longMark)
	case TypeSubject:
		dst = be.AppendUint16(append(dst, shortMark), uint16(len(value)+2))
	case TypeMessageArray:
		dst = be.AppendUint32(append(dst, longMark), uint32(len(value)+4))
	default:
		dst = appendSize(dst, len(value))
	}
	return append(dst, value...)
}

// endMessage fills in the length of the message that begins at start.
func endMessage(dst []byte, start int) []byte {
	be.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}

// Message encodes a message with these fields.
func Message(fields ...Field) []byte {
	message := []byte(emptyMessage)
	for _, f := range fields {
		message = f.append(message)
	}
	return endMessage(message, 0)
}

// Text returns a string field.
func Text(name, text string) Field {
	return Field{Name: []byte(name), Type: TypeString, Value: append([]byte(text), 0)}
}

// Int returns an i32 field.
func Int(name string, n int32) Field {
	return Field{Name: []byte(name), Type: TypeInt, Value: be.AppendUint32(nil, uint32(n))}
}

// Long returns an i64 field.
func Long(name string, n int64) Field {
	return Field{Name: []byte(name), Type: TypeInt, Value: be.AppendUint64(nil, uint64(n))}
}

// Double returns an f64 field.
func Double(name string, x float64) Field {
	return Field{Name: []byte(name), Type: TypeReal, Value: be.AppendUint64(nil, math.Float64bits(x))}
}

// Nested returns a field that holds a message.
func Nested(name string, fields ...Field) Field {
	return Field{Name: []byte(name), Type: TypeMessage, Value: Message(fields...)}
}
