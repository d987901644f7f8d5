package rv

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strconv"

	"github.com/klauspost/compress/zlib"

	"github.com/jobrun/jobrun/schema"
)

// Naming says how the names and text of fields are read.
type Naming struct {
	Charset Charset
	// IDAsName names a field that has only an id by that id, in decimal.
	IDAsName bool
	// NameAndID names a field that has both as name_id.
	NameAndID bool
}

// reading turns values into text, for one goroutine.
type reading struct {
	Naming
	text converter
	// room is how much more XML the current message may inflate to.
	room     uint64
	scratch  []byte
	deflated bytes.Reader
	inflater io.ReadCloser
}

func newReading(naming Naming) *reading {
	return &reading{Naming: naming, text: converter{Charset: naming.Charset}, room: schema.MaxRecordBytes}
}

var (
	// errMismatch says that a value does not suit its column, and errBadValue that it does not suit its own type.
	errMismatch = errors.New("the value does not fit")
	errBadValue = errors.New("its value is malformed")
)

// appendName adds the name by which a field is known, in UTF-8. That may be nothing.
func (r *reading) appendName(dst []byte, f *Field) ([]byte, error) {
	name, err := r.text.decode(f.Name)
	dst = append(dst, name...)
	switch {
	case f.ID != 0 && len(name) == 0 && r.IDAsName:
		dst = strconv.AppendUint(dst, uint64(f.ID), 10)
	case f.ID != 0 && len(name) > 0 && r.NameAndID:
		dst = strconv.AppendUint(append(dst, '_'), uint64(f.ID), 10)
	}
	return dst, err
}

// bytesOf returns a string, XML or opaque value. It is valid until the next call.
func (r *reading) bytesOf(f *Field) ([]byte, error) {
	switch f.Type {
	case TypeString:
		return f.text(), nil
	case TypeOpaque:
		return f.Value, nil
	case TypeXML:
		return r.inflate(f.Value)
	}
	return nil, errMismatch
}

// stringOf returns a value that is text, in UTF-8. It is valid until the next call.
func (r *reading) stringOf(f *Field) ([]byte, error) {
	switch {
	case f.Type == TypeString:
		return r.text.decode(f.text())
	case f.Type == TypeXML:
		document, err := r.inflate(f.Value)
		if err != nil {
			return nil, err
		}
		return r.text.decode(document)
	case f.Type == TypeSubject && Subject(f.Value).valid():
		r.scratch = Subject(f.Value).AppendText(r.scratch[:0])
	case f.Type == TypeIPData && len(f.Value) == 4:
		r.scratch = netip.AddrFrom4([4]byte(f.Value)).AppendTo(r.scratch[:0])
	default:
		return nil, errMismatch
	}
	return r.text.decode(r.scratch)
}

var errBadXML = errors.New("the message is malformed: its XML does not inflate to the stated length")

// inflate reads the plain length and a zlib stream. Memory grows with the stream, whatever the length claims.
func (r *reading) inflate(value []byte) (_ []byte, err error) {
	size, taken := scanSize(value)
	if size > r.room {
		return nil, errTooBig
	}
	r.room -= size
	r.deflated.Reset(value[taken:])
	if r.inflater != nil {
		err = r.inflater.(zlib.Resetter).Reset(&r.deflated, nil)
	} else if inflater, failed := zlib.NewReader(&r.deflated); failed == nil {
		r.inflater = inflater
	}
	if taken == 0 || err != nil || r.inflater == nil {
		return nil, errBadXML
	}
	document := bytes.NewBuffer(r.scratch[:0])
	_, err = document.ReadFrom(io.LimitReader(r.inflater, int64(size)+1))
	if err != nil || uint64(document.Len()) != size {
		return nil, errBadXML
	}
	r.scratch = document.Bytes()
	return r.scratch, nil
}

// appendObject adds a message as JSON, with every field in order, also where names repeat.
func (r *reading) appendObject(dst, message []byte, depth int) ([]byte, error) {
	if depth > schema.MaxDepth {
		return nil, errTooDeep
	}
	fields, err := fieldsOf(message)
	if err != nil {
		return nil, err
	}
	dst = append(dst, '{')
	for len(fields) > 0 {
		var f Field
		fields, err = f.scan(fields)
		if err != nil {
			return nil, err
		}
		r.scratch, err = r.appendName(r.scratch[:0], &f)
		if err == nil {
			dst, err = r.appendJSON(append(schema.AppendJSONString(dst, r.scratch), ':'), &f, depth)
		}
		if err != nil {
			if depth == 1 {
				err = fmt.Errorf("field %s: %w", schema.Quote(f.Name), err)
			}
			return nil, err
		}
		if len(fields) > 0 {
			dst = append(dst, ',')
		}
	}
	return append(dst, '}'), nil
}

func (r *reading) appendJSON(dst []byte, f *Field, depth int) ([]byte, error) {
	ok := true
	switch t := f.Type; {
	case t == TypeString || t == TypeXML || t == TypeSubject || t == TypeIPData && len(f.Value) == 4:
		text, err := r.stringOf(f)
		return schema.AppendJSONString(dst, text), err
	case t == TypeInt || t == TypeUint || t == TypeIPData:
		dst, ok = appendInteger(dst, f)
	case t == TypeReal:
		var x float64
		x, ok = f.real()
		if ok && schema.IsFinite(x) {
			dst = schema.AppendDouble(dst, x, 8*len(f.Value))
		} else {
			dst = append(schema.AppendDouble(append(dst, '"'), x, 64), '"')
		}
	case t == TypeBool:
		var value bool
		value, ok = f.boolean()
		dst = strconv.AppendBool(dst, value)
	case t == TypeDateTime:
		var micros int64
		micros, ok = f.micros()
		dst = append(schema.AppendTimestamp(append(dst, '"'), micros), '"')
	case t == TypeMessage:
		return r.appendObject(dst, f.Value, depth+1)
	case t.element().Type != 0:
		return r.appendArray(dst, *f, depth)
	default:
		dst = append(base64.StdEncoding.AppendEncode(append(dst, '"'), f.Value), '"')
	}
	if !ok {
		return nil, errBadValue
	}
	return dst, nil
}

func (r *reading) appendArray(dst []byte, f Field, depth int) ([]byte, error) {
	dst = append(dst, '[')
	start := len(dst)
	err := f.eachElement(func(element Field) (err error) {
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst, err = r.appendJSON(dst, &element, depth)
		return err
	})
	return append(dst, ']'), err
}

func appendInteger(dst []byte, f *Field) (_ []byte, ok bool) {
	bits, ok := f.bits()
	if f.Type == TypeInt {
		return schema.AppendLong(dst, int64(bits)), ok
	}
	return strconv.AppendUint(dst, bits, 10), ok
}
