package rv

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"
	"github.com/klauspost/compress/zlib"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

const maxName = 127

// Encoder turns rows into frames for [Conn.Publish]. It is safe for concurrent use.
type Encoder struct {
	charset Charset
	fields  []outField
}

// outField says how a column is written.
type outField struct {
	column int
	path   string
	head   []byte
	scalar
	element *outField  // of an array
	fields  []outField // of a message
}

// EncoderOptions change which fields are written, and how.
type EncoderOptions struct {
	Charset Charset
	// Omit names a column that is not sent.
	Omit string
	// Types gives a column, or a path such as outer.inner, another type than its usual one. For a list it is that of the elements.
	Types map[string]string
}

// NewEncoder returns an encoder, or says which column Rendezvous cannot carry.
func NewEncoder(columns *arrow.Schema, options EncoderOptions) (*Encoder, error) {
	for _, field := range columns.Fields() {
		if err := checkColumn(field); err != nil {
			return nil, err
		}
	}
	p := &encoderPlan{EncoderOptions: options}
	fields, err := p.planFields(columns.Fields(), "")
	for _, path := range slices.Sorted(maps.Keys(options.Types)) {
		if err == nil && !slices.Contains(p.paths, path) {
			err = schema.Unknown("column", path, p.paths)
		}
	}
	return &Encoder{options.Charset, fields}, err
}

type encoderPlan struct {
	EncoderOptions
	paths []string
}

func (p *encoderPlan) planFields(columns []arrow.Field, parent string) (fields []outField, _ error) {
	for i, column := range columns {
		if parent == "" && column.Name == p.Omit {
			continue
		}
		f, err := p.planField(column.Type, parent+column.Name)
		if err != nil {
			return nil, err
		}
		name, err := (&converter{Charset: p.Charset}).encode([]byte(column.Name))
		if err == nil && (len(name) > maxName || slices.Contains(name, 0)) {
			err = fmt.Errorf("a field's name has at most %d bytes, and none of them zero", maxName)
		}
		if err != nil {
			return nil, fmt.Errorf("the name of column %q: %w", f.path, err)
		}
		f.column, f.head = i, Field{Name: name, Type: f.Type}.appendHead(nil)
		fields, p.paths = append(fields, f), append(p.paths, f.path)
	}
	return fields, nil
}

func (p *encoderPlan) planField(t arrow.DataType, path string) (f outField, err error) {
	f.path = path
	if list, ok := t.(*arrow.ListType); ok {
		element, err := p.planField(list.Elem(), path)
		for f.Type = firstPacked; err == nil && f.Type.element() != element.scalar; f.Type++ {
			if f.Type == TypeMessageArray {
				err = fmt.Errorf("column %q: Rendezvous has no arrays of %s", path, element.scalar)
			}
		}
		f.element = &element
		return f, err
	}
	choices := choicesFor(t)
	f.scalar = choices[0]
	if wanted, given := p.Types[path]; given {
		i := slices.IndexFunc(choices, func(s scalar) bool { return s.String() == wanted })
		if i < 0 {
			return f, fmt.Errorf("column %q cannot be sent as %q; choose from %v", path, wanted, choices)
		}
		f.scalar = choices[i]
	}
	if fields, ok := t.(*arrow.StructType); ok {
		f.fields, err = p.planFields(fields.Fields(), path+".")
	}
	return f, err
}

// choicesFor lists the types as which a column can be sent, with the usual one first.
func choicesFor(t arrow.DataType) []scalar {
	narrow := []scalar{{TypeInt, 1}, {TypeInt, 2}, {TypeUint, 1}, {TypeUint, 2}, {TypeUint, 4}, {TypeUint, 8}, {TypeIPData, 2}}
	if schema.IsNTZ(t) {
		return []scalar{{TypeString, 0}}
	}
	switch t.ID() {
	case arrow.BOOL:
		return []scalar{{TypeBool, 1}}
	case arrow.INT32:
		return append([]scalar{{TypeInt, 4}, {TypeInt, 8}}, narrow...)
	case arrow.INT64:
		return append([]scalar{{TypeInt, 8}, {TypeInt, 4}}, narrow...)
	case arrow.FLOAT32:
		return []scalar{{TypeReal, 4}}
	case arrow.FLOAT64:
		return []scalar{{TypeReal, 8}}
	case arrow.DATE32, arrow.TIMESTAMP:
		return []scalar{{TypeDateTime, 8}}
	case arrow.STRING:
		return []scalar{{TypeString, 0}, {TypeXML, 0}, {TypeIPData, 4}}
	case arrow.BINARY:
		return []scalar{{TypeOpaque, 0}, {TypeXML, 0}}
	case arrow.DECIMAL128:
		return []scalar{{TypeString, 0}}
	}
	return []scalar{{TypeMessage, 0}}
}

// Subjects gives the subject of each row, in ascending order of rows.
type Subjects func(row int) ([]byte, error)

// Encode fills out with a frame for each row, and returns the rows that cannot be sent.
// Reply may be nil, or give no subject for a row.
func (e *Encoder) Encode(record arrow.Record, subject, reply Subjects, out *codec.Messages) []schema.RowError {
	w := &writing{text: converter{Charset: e.charset}}
	rows, appendFields := int(record.NumRows()), w.message(e.fields, record.Column)
	var lastText []byte
	var destination Subject
	return codec.EncodeRows(rows, out, func(dst []byte, row int) ([]byte, error) {
		text, err := subject(row)
		if err == nil && (destination == nil || !bytes.Equal(text, lastText)) {
			lastText = text
			text, err = w.text.destination(text)
			destination = appendSubject(destination[:0], text)
			if err != nil {
				destination = nil
			}
		}
		var replyTo []byte
		if reply != nil {
			var replyErr error
			replyTo, replyErr = w.replySubject(reply, row)
			err = cmp.Or(err, replyErr)
		}
		if err != nil {
			return nil, err
		}
		if row == 1 { // the first row tells about how much room the others need
			dst = slices.Grow(dst, min(len(dst)*rows*9/8, 4<<20))
		}
		start := len(dst)
		dst, err = appendFields(beginData(dst, destination, replyTo), row)
		if err != nil {
			return nil, err
		}
		if len(dst)-start > schema.MaxRecordBytes {
			return nil, errTooBig
		}
		return endMessage(dst, start), nil
	})
}

// replySubject returns a row's reply subject in the connection's character set.
func (w *writing) replySubject(reply Subjects, row int) ([]byte, error) {
	text, err := reply(row)
	if err != nil || len(text) == 0 {
		return nil, err
	}
	return w.text.destination(text)
}

// appender adds the value of one row, without its size.
type appender func(dst []byte, row int) ([]byte, error)

// writing is the state of one call of Encode.
type writing struct {
	text     converter
	scratch  []byte
	deflater *zlib.Writer
}

// message leaves out the fields that are null.
func (w *writing) message(fields []outField, column func(i int) arrow.Array) appender {
	values, nulls := make([]appender, len(fields)), make([]arrow.Array, len(fields))
	for i := range fields {
		source := column(fields[i].column)
		values[i] = w.value(&fields[i], source)
		if source.NullN() > 0 {
			nulls[i] = source
		}
	}
	return func(dst []byte, row int) (_ []byte, err error) {
		start := len(dst)
		dst = append(dst, emptyMessage...)
		for i := range fields {
			if nulls[i] != nil && nulls[i].IsNull(row) {
				continue
			}
			// Most sizes take one byte, so that much room is left before the value.
			f := &fields[i]
			dst = append(append(dst, f.head...), longMark)
			at := len(dst)
			dst, err = values[i](dst, row)
			if err != nil {
				if errors.As(err, new(*columnError)) {
					return nil, err
				}
				return nil, &columnError{f.path, err}
			}
			switch size := len(dst) - at; {
			case f.Type == TypeMessage:
			case size < shortFrom && f.Type != TypeMessageArray:
				dst[at-1] = byte(size)
			default:
				w.scratch = append(w.scratch[:0], dst[at:]...)
				dst = appendValue(dst[:at-1], f.Type, w.scratch)
			}
		}
		return endMessage(dst, start), nil
	}
}

type columnError struct {
	path string
	err  error
}

func (e *columnError) Error() string { return fmt.Sprintf("column %q: %v", e.path, e.err) }

func (w *writing) value(f *outField, column arrow.Array) appender {
	switch column := column.(type) {
	case *array.Boolean:
		return func(dst []byte, row int) ([]byte, error) {
			if column.Value(row) {
				return append(dst, 1), nil
			}
			return append(dst, 0), nil
		}
	case *array.Int32:
		return integers(f.scalar, column.Int32Values())
	case *array.Int64:
		return integers(f.scalar, column.Int64Values())
	case *array.Float32:
		return func(dst []byte, row int) ([]byte, error) {
			return be.AppendUint32(dst, math.Float32bits(column.Value(row))), nil
		}
	case *array.Float64:
		return func(dst []byte, row int) ([]byte, error) {
			return be.AppendUint64(dst, math.Float64bits(column.Value(row))), nil
		}
	case *array.Date32:
		return func(dst []byte, row int) ([]byte, error) { return appendTime(dst, int64(column.Value(row))*86_400, 0) }
	case *array.Timestamp:
		return timestamps(column.DataType(), schema.Values[int64](column))
	case *array.Decimal128:
		values, scale := schema.Values[decimal128.Num](column), int(column.DataType().(*arrow.Decimal128Type).Scale)
		return func(dst []byte, row int) ([]byte, error) {
			return append(schema.AppendDecimal(dst, values[row], scale), 0), nil
		}
	case *array.Struct:
		return w.message(f.fields, column.Field)
	case *array.List:
		return w.list(f.element, column)
	}
	texts, isString := schema.TextsOf(column), column.DataType().ID() == arrow.STRING
	return func(dst []byte, row int) (_ []byte, err error) {
		text := texts.At(row)
		if isString {
			text, err = w.text.encode(text)
			if err != nil {
				return nil, err
			}
		}
		return w.appendText(dst, f.Type, text)
	}
}

func integers[T int32 | int64](as scalar, values []T) appender {
	unused := 64 - 8*as.width
	low, high := int64(math.MinInt64)>>unused, int64(math.MaxInt64)>>unused
	if as.Type != TypeInt {
		low, high = 0, int64(min(uint64(math.MaxUint64)>>unused, math.MaxInt64))
	}
	return func(dst []byte, row int) ([]byte, error) {
		n := int64(values[row])
		if n < low || n > high {
			return nil, fmt.Errorf("%d does not fit into %s", n, as)
		}
		return be.AppendUint64(dst, uint64(n)<<unused)[:len(dst)+as.width], nil
	}
}

func timestamps(t arrow.DataType, values []int64) appender {
	if schema.IsNTZ(t) {
		return func(dst []byte, row int) ([]byte, error) {
			return append(schema.AppendTime(dst, t, values[row]), 0), nil
		}
	}
	nano := schema.IsNano(t)
	return func(dst []byte, row int) ([]byte, error) {
		micros, rest := values[row], int64(0)
		if nano {
			micros, rest = schema.SplitNanos(values[row])
		}
		if rest != 0 {
			return nil, errors.New("a Rendezvous datetime holds only whole microseconds; cast the column to string, or round it")
		}
		return appendTime(dst, micros/microsPerSecond, micros%microsPerSecond)
	}
}

func appendTime(dst []byte, seconds, micros int64) ([]byte, error) {
	if seconds < 0 || micros < 0 || seconds > math.MaxUint32 {
		return nil, errors.New("only times from 1970 to 2106 can be sent")
	}
	return be.AppendUint32(be.AppendUint32(dst, uint32(seconds)), uint32(micros)), nil
}

func (w *writing) appendText(dst []byte, t Type, text []byte) ([]byte, error) {
	switch t {
	case TypeString:
		if bytes.IndexByte(text, 0) >= 0 {
			return nil, errors.New("a Rendezvous string cannot hold a zero byte")
		}
		return append(append(dst, text...), 0), nil
	case TypeIPData:
		address, err := netip.ParseAddr(string(text))
		if err != nil || !address.Is4() {
			return nil, fmt.Errorf("%s is not an IPv4 address", schema.Quote(text))
		}
		return address.AppendBinary(dst)
	case TypeXML:
		deflated := bytes.NewBuffer(appendSize(dst, len(text)))
		if w.deflater == nil {
			w.deflater = zlib.NewWriter(nil)
		}
		w.deflater.Reset(deflated)
		_, err := w.deflater.Write(text)
		err = errors.Join(err, w.deflater.Close())
		return deflated.Bytes(), err
	}
	return append(dst, text...), nil
}

func (w *writing) list(element *outField, column *array.List) appender {
	offsets, elements := schema.Offsets(column), column.ListValues()
	appendElement := w.value(element, elements)
	return func(dst []byte, row int) (_ []byte, err error) {
		if element.width == 0 {
			dst = be.AppendUint32(dst, uint32(offsets[row+1]-offsets[row]))
		}
		for i := int(offsets[row]); i < int(offsets[row+1]) && err == nil; i++ {
			if elements.IsNull(i) {
				return nil, errors.New("a Rendezvous array cannot hold a null")
			}
			dst, err = appendElement(dst, i)
		}
		return dst, err
	}
}

// SubjectOfFrame returns the subject of a frame that an Encoder made, in the connection's character set.
func SubjectOfFrame(frame []byte) []byte { return Subject(find(frame, "sub").Value).AppendText(nil) }
