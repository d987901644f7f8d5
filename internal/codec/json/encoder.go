package json

import (
	"errors"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// Encoder writes each row as one object. NaN and the infinities become the
// strings "NaN", "Infinity" and "-Infinity", which the decoder reads back.
type Encoder struct {
	fields        []field
	before, after string // the envelope
	dialect       *Dialect
	times         schema.TimeFormat
	writers       sync.Pool
}

// field is what is known of a column before any row comes.
type field struct {
	key      lex.Literal // with a comma before it, and a colon after
	path     string
	children []field
	print    Printer // of the dialect
}

// NewEncoder returns an encoder for messages, or says why the schema or options do not suit.
func NewEncoder(s *arrow.Schema, options Options) (*Encoder, error) {
	if len(options.Paths) > 0 {
		return nil, errors.New("paths apply only to reading; to write nested objects, make struct columns in a map step")
	}
	times, err := schema.NewTimeFormat(options.DateFormat, options.Zone)
	if err == nil && options.Dialect != nil {
		err = options.Dialect.Check(s.Fields(), "")
	}
	if err != nil {
		return nil, err
	}
	e := &Encoder{dialect: options.Dialect, times: times}
	e.fields = e.newFields(s.Fields(), "")
	e.writers.New = func() any { return &writer{Encoder: e} }
	if options.Envelope != "" {
		e.before, e.after = "{"+string(schema.AppendJSONString(nil, []byte(options.Envelope)))+":", "}"
	}
	return e, nil
}

func (e *Encoder) newFields(declared []arrow.Field, prefix string) []field {
	fields := make([]field, len(declared))
	for i, f := range declared {
		fields[i] = e.newField(f.Type, prefix+f.Name)
		fields[i].key = lex.NewLiteral("," + string(schema.AppendJSONString(nil, []byte(f.Name))) + ":")
	}
	return fields
}

func (e *Encoder) newField(t arrow.DataType, path string) field {
	f := field{path: path}
	switch t := t.(type) {
	case *arrow.StructType:
		f.children = e.newFields(t.Fields(), path+".")
	case *arrow.ListType:
		f.children = []field{e.newField(t.Elem(), path)}
		f.children[0].key = lex.NewLiteral(",")
	default:
		if e.dialect != nil {
			f.print = e.dialect.Printer(t)
		}
	}
	return f
}

// style is how a column's values are written.
type style uint8

const (
	bare style = iota
	quoted
	plainString // no row needs an escape
	anyString
	patterned
	oddFloat // some row is not finite
	object
	list
	inDialect
)

// column is a field in one batch.
type column struct {
	*field
	schema.Printer
	style    style
	texts    schema.Texts // or only the offsets, of a list
	values   arrow.Array
	children []column
}

// load points columns, which it makes the first time, at a batch's arrays.
func (e *Encoder) load(columns []column, fields []field, arrays func(int) arrow.Array) []column {
	if columns == nil {
		columns = make([]column, len(fields))
	}
	for i := range columns {
		c, values := &columns[i], arrays(i)
		c.field, c.Printer, c.values = &fields[i], schema.NewPrinter(values, &e.times), values
		switch values := values.(type) {
		case *array.String:
			c.style, c.texts = anyString, schema.TextsOf(values)
			if isPlain(c.texts) {
				c.style = plainString
			}
		case *array.Struct:
			c.style, c.children = object, e.load(c.children, c.field.children, values.Field)
		case *array.List:
			c.style, c.texts.Offsets = list, schema.Offsets(values)
			c.children = e.load(c.children, c.field.children, func(int) arrow.Array { return values.ListValues() })
		default:
			c.style = c.scalarStyle()
		}
	}
	return columns
}

func (c *column) scalarStyle() style {
	switch id := c.values.DataType().ID(); {
	case c.print != nil:
		return inDialect
	case id == arrow.FLOAT64 && !allFinite(schema.Values[float64](c.values)),
		id == arrow.FLOAT32 && !allFinite(schema.Values[float32](c.values)):
		return oddFloat
	case c.Patterned():
		return patterned
	case id == arrow.DATE32 || id == arrow.TIMESTAMP || id == arrow.BINARY:
		return quoted
	}
	return bare
}

func allFinite[T float32 | float64](values []T) bool {
	return !slices.ContainsFunc(values, func(f T) bool { return f-f != 0 })
}

func isPlain(texts schema.Texts) bool {
	data := texts.Data[texts.Offsets[0]:texts.Offsets[len(texts.Offsets)-1]]
	return schema.JSONPlainLength(data) == len(data)
}

// writer holds the state of one call.
type writer struct {
	*Encoder
	columns []column
	fault   error
	rejects []schema.RowError
}

func (e *Encoder) begin(record arrow.Record) *writer {
	w := e.writers.Get().(*writer)
	w.columns = e.load(w.columns, e.fields, record.Column)
	return w
}

func (w *writer) finish() []schema.RowError {
	rejects := w.rejects
	w.rejects = nil
	w.writers.Put(w)
	return rejects
}

// row appends one row, or nothing if the format cannot hold it.
func (w *writer) row(dst []byte, row int) (result []byte, ok bool) {
	start := len(dst)
	if w.before == "" {
		dst = w.members(dst, w.columns, row)
	} else {
		dst = append(w.members(append(dst, w.before...), w.columns, row), w.after...)
	}
	if w.fault != nil {
		w.rejects, w.fault = append(w.rejects, schema.RowError{Row: row, Err: w.fault}), nil
		return dst[:start], false
	}
	return dst, true
}

// enclose turns ",a,b" from start on into "[a,b]".
func enclose(dst []byte, start int, opener, closer byte) []byte {
	if len(dst) == start {
		return append(dst, opener, closer)
	}
	dst[start] = opener
	return append(dst, closer)
}

func (w *writer) members(dst []byte, columns []column, row int) []byte {
	return enclose(w.values(dst, columns, row), len(dst), '{', '}')
}

// values appends one row of each column, with its key.
func (w *writer) values(dst []byte, columns []column, row int) []byte {
	for i := range columns {
		c := &columns[i]
		if c.IsNull(row) {
			if w.dialect == nil {
				dst = append(c.key.Append(dst), "null"...)
			}
			continue
		}
		dst = c.key.Append(dst)
		switch c.style {
		case bare:
			dst = c.Append(dst, row)
		case quoted:
			dst = append(c.Append(append(dst, '"'), row), '"')
		case plainString:
			dst = append(lex.AppendShort(append(dst, '"'), &c.texts, row), '"')
		case anyString:
			dst = schema.AppendJSONString(dst, c.texts.At(row))
		case inDialect:
			var err error
			dst, err = c.print(dst, c.values, row)
			if err != nil {
				w.fault = &lex.ColumnError{Column: c.path, Err: err}
			}
		case object:
			dst = w.members(dst, c.children, row)
		default:
			dst = w.rarerValue(dst, c, row)
		}
	}
	return dst
}

func (w *writer) rarerValue(dst []byte, c *column, row int) []byte {
	start := len(dst)
	switch c.style {
	case list:
		for i := int(c.texts.Offsets[row]); i < int(c.texts.Offsets[row+1]); i++ {
			if w.dialect != nil && c.children[0].IsNull(i) {
				w.fault = &lex.ColumnError{Column: c.path, Err: w.dialect.NullElement}
			}
			dst = w.values(dst, c.children, i)
		}
		return enclose(dst, start, '[', ']')
	case patterned:
		dst = c.Append(dst, row)
		text := dst[start:]
		return append(dst[:start], schema.AppendJSONString(dst, text)[len(dst):]...)
	}
	return schema.AppendJSON(dst, c.values, row)
}

// Encode implements codec.Encoder.
func (e *Encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	w := e.begin(record)
	rows := int(record.NumRows())
	out.Ends, out.Rows = slices.Grow(out.Ends, rows), slices.Grow(out.Rows, rows)
	for row := range rows {
		var ok bool
		out.Data, ok = w.row(lex.Reserve(out.Data, 0, row, rows), row)
		if ok {
			out.End(row)
		}
	}
	return w.finish()
}

// FileEncoder writes JSON Lines, or one array with an object on each line.
type FileEncoder struct {
	encoder *Encoder
	array   bool
}

// NewFileEncoder returns an encoder for JSON Lines, or for a file that is one JSON array.
func NewFileEncoder(s *arrow.Schema, options Options, array bool) (*FileEncoder, error) {
	encoder, err := NewEncoder(s, options)
	return &FileEncoder{encoder, array}, err
}

// Frame implements codec.TextEncoder.
func (f *FileEncoder) Frame() (header, separator, footer []byte) {
	if f.array {
		return []byte("[\n"), []byte(",\n"), []byte("\n]\n")
	}
	return nil, nil, nil
}

// AppendRows implements codec.TextEncoder.
func (f *FileEncoder) AppendRows(dst []byte, record arrow.Record) ([]byte, []schema.RowError) {
	w := f.encoder.begin(record)
	start, rows := len(dst), int(record.NumRows())
	for row := range rows {
		var ok bool
		dst, ok = w.row(lex.Reserve(dst, start, row, rows), row)
		if !ok {
			continue
		}
		if f.array {
			dst = append(dst, ',')
		}
		dst = append(dst, '\n')
	}
	if f.array && len(dst) > start {
		dst = dst[:len(dst)-len(",\n")]
	}
	return dst, w.finish()
}
