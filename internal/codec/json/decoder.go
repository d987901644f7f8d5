// Package json turns JSON into rows and back, directed by a schema. The same
// scanner reads messages, files and any [Dialect].
package json

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// Options are the settings of the format.
type Options struct {
	// Envelope is the key of an object around each row. On reading it may be absent.
	Envelope string
	// Paths says where columns are read from, such as $.a.b or $.a[0], if not from their names.
	Paths map[string]string
	// DateFormat is a Java pattern for dates and timestamps.
	DateFormat string
	// Zone is the zone in which DateFormat writes timestamps. Nil is UTC.
	Zone *time.Location
	// Dialect is nil for plain JSON.
	Dialect *Dialect
}

// Decoder reads messages that hold an object, or an array of objects.
type Decoder struct {
	parsers  sync.Pool
	envelope string
	// The room that a row takes, and the widest element of its lists.
	rowBytes, elementBytes int
}

// NewDecoder returns a decoder, or the fault in the options.
func NewDecoder(target codec.Target, options Options) (*Decoder, error) {
	times, err := target.TimesIn(options.DateFormat)
	if err != nil {
		return nil, err
	}
	paths, err := parsePaths(target.Schema.Fields(), options.Paths)
	if err != nil {
		return nil, err
	}
	fields := target.Schema.Fields()
	d := &Decoder{envelope: options.Envelope, rowBytes: codec.RowBytes(fields), elementBytes: codec.ElementBytes(fields)}
	d.parsers.New = func() any {
		p := &parser{
			schema: target.Schema, setNull: target.SetNull, envelope: options.Envelope, dialect: options.Dialect,
			times: times, rowBytes: d.rowBytes,
		}
		for i, field := range fields {
			column := newNode(field, field.Name, target.Used.Has(field.Name), target.Used.Field(field.Name), options.Dialect)
			if column.used {
				column.bind(schema.NewBuilder(column.built, 0))
			}
			p.columns = append(p.columns, column)
			p.root = attach(p.root, paths[i], column)
			p.hasRoutes = p.hasRoutes || len(paths[i]) > 1
		}
		if p.root == nil {
			p.root = &node{kind: routeByName}
		}
		return p
	}
	return d, nil
}

// parser decodes one batch at a time. Between batches it keeps what it has learnt about the input.
type parser struct {
	schema   *arrow.Schema
	setNull  bool
	envelope string
	dialect  *Dialect
	times    schema.TimeFormat
	root     *node
	columns  []*node
	rowBytes int
	// hasRoutes says that a key of the root may lead to no column.
	hasRoutes bool
	// suspectFrom is how many of the root's keys a row must lack for its shape to be checked.
	suspectFrom int

	in      lex.Text
	end     int  // of the text
	isSole  bool // the text is all of a file, and one object
	escaped bool // the last string had an escape
	fault   error
	rows    int
	result  codec.Decoded
	start   int    // of the unit
	held    int    // bytes that the unit's rows and wide elements take
	padded  []byte // a copy of a message
	scratch []byte // for a string without its escapes
}

// Decode implements codec.Decoder.
func (d *Decoder) Decode(messages [][]byte) codec.Decoded {
	p := d.begin(len(messages))
	for unit, message := range messages {
		p.message(unit, message, true)
	}
	return d.finish(p)
}

// message reads one unit that stands by itself.
func (p *parser) message(unit int, text []byte, mayBeEnvelope bool) {
	before := p.progress()
	switch {
	case len(text) > schema.MaxRecordBytes:
		p.reject(unit, before, lex.ErrTooLarge)
	case p.atEnd(p.unit(p.load(text), mayBeEnvelope)) < 0:
		p.reject(unit, before, p.fault)
	default:
		p.accept(unit, before)
	}
}

// DecodeValues reads bare values into the only column of the schema. A bad
// value gives a null and a reject. Nulled has the row of each value that SetNull replaced.
func (d *Decoder) DecodeValues(values [][]byte) (column arrow.Array, rejects []schema.RowError, nulled []int) {
	p := d.begin(len(values))
	n := p.columns[0]
	for row, value := range values {
		p.result.Nulled, p.start, p.held = 0, 0, 0
		if p.atEnd(p.value(n, p.load(value), 1)) < 0 {
			if named := new(*lex.ColumnError); !errors.As(p.fault, named) {
				p.fault = &lex.ColumnError{Column: n.path, Err: p.fault}
			}
			p.reject(row, progress{rows: row}, p.fault)
			if n.used {
				n.builder.AppendNull()
			}
		} else {
			nulled = append(nulled, slices.Repeat([]int{row}, p.result.Nulled)...)
		}
	}
	p.rows = len(values)
	decoded := d.finish(p)
	return decoded.Record.Column(0), decoded.Rejects, nulled
}

// load makes a message the text to read, and returns where its value starts.
func (p *parser) load(message []byte) int {
	p.padded = append(slices.Grow(p.padded[:0], len(message)+lex.Padding), message...)
	p.in, p.end = lex.Terminate(p.padded, 0), len(message)
	return p.space(0)
}

// atEnd checks that nothing follows a value that ends at i.
func (p *parser) atEnd(i int) int {
	if i < 0 {
		return i
	}
	i = p.space(i)
	if i != p.end {
		return p.unexpected(i, "nothing after the value")
	}
	return i
}

func (d *Decoder) begin(rows int) *parser {
	p := d.parsers.Get().(*parser)
	p.setSole(false)
	for _, column := range p.columns {
		if column.used {
			column.builder.Renew(rows)
			column.reserve(rows)
		}
	}
	return p
}

func (d *Decoder) finish(p *parser) codec.Decoded {
	columns := make([]arrow.Array, len(p.columns))
	for i, column := range p.columns {
		columns[i] = column.finish(p.rows)
		if column.used {
			column.measure(p.rows)
		}
	}
	result := p.result
	result.Record = array.NewRecord(p.schema, columns, int64(p.rows))
	p.result, p.rows, p.in = codec.Decoded{}, 0, lex.Text{}
	if cap(p.padded)+cap(p.scratch) > lex.BlockSize {
		p.padded, p.scratch = nil, nil
	}
	d.parsers.Put(p)
	return result
}

// progress is how far a batch has come.
type progress struct{ rows, nulled int }

func (p *parser) progress() progress { return progress{p.rows, p.result.Nulled} }

// unit reads the object or array that starts at i. The caller must accept or reject it.
func (p *parser) unit(i int, mayBeEnvelope bool) int {
	p.start, p.held = i, 0
	enveloped := mayBeEnvelope && p.envelope != ""
	if p.in.At(i) == '{' && !enveloped && p.root.kind == routeByName {
		p.rows++
		return p.unlessForeign(i, p.object(p.root, i, 0))
	}
	return p.records(i, 0, enveloped)
}

func (p *parser) accept(unit int, before progress) {
	if p.result.Units != nil || before.rows != unit || p.rows != unit+1 {
		p.noteUnit(unit, before.rows)
	}
}

// hold notes the room that a row or element at i takes, and fails the unit if it swells too far.
func (p *parser) hold(size, i int) int {
	p.held += size
	if codec.Swollen(p.held, i-p.start) {
		return p.fail(codec.ErrSwollen)
	}
	return i
}

// noteUnit records that the rows from first on came from the unit.
func (p *parser) noteUnit(unit, first int) {
	if p.result.Units == nil {
		p.result.Units = make([]int32, first, 2*p.rows)
		for row := range first {
			p.result.Units[row] = int32(row)
		}
	}
	for range p.rows - first {
		p.result.Units = append(p.result.Units, int32(unit))
	}
}

func (p *parser) rewind(to progress) {
	for _, column := range p.columns {
		if column.used {
			column.builder.Truncate(to.rows)
		}
	}
	p.rows, p.result.Nulled = to.rows, to.nulled
}

func (p *parser) reject(unit int, before progress, fault error) {
	p.rewind(before)
	p.result.Rejects = append(p.result.Rejects, schema.RowError{Row: unit, Err: fault})
}

// records reads an object, or an array of them.
func (p *parser) records(i, depth int, enveloped bool) int {
	if p.in.At(i) != '[' {
		return p.record(i, depth, enveloped)
	}
	i, more := p.open(i, ']')
	for more {
		i = p.record(i, depth+1, enveloped)
		if i < 0 || p.hold(p.rowBytes, i) < 0 {
			return failed
		}
		i, more = p.next(i, ']')
	}
	return i
}

func (p *parser) record(i, depth int, enveloped bool) int {
	if p.in.At(i) != '{' {
		if end := p.skip(i, depth); end >= 0 && (depth > 0 || p.endsRecord(end)) {
			return p.fail(errors.New("a row must be a JSON object, not " + schema.Quote(p.in.Slice(i, end))))
		}
		return p.unexpected(i, "an object")
	}
	if enveloped {
		if end, found := p.openEnvelope(i, depth+1); found || end < 0 {
			return end
		}
	}
	p.rows++
	return p.unlessForeign(i, p.value(p.root, i, depth))
}
