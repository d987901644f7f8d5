// Package json turns JSON into rows and back, directed by a schema. The same
// scanner reads messages, files and the dialect of eFTL.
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
	// EFTL selects eFTL's types: doubles, dates and bytes are wrapped in objects, and nothing converts.
	EFTL bool
}

// Decoder reads messages that hold an object, or an array of objects.
type Decoder struct {
	// What a parser learns about white space holds only for lines, or only for messages.
	forLines, forMessages sync.Pool
}

// NewDecoder returns a decoder, or the fault in the options.
func NewDecoder(target codec.Target, options Options) (*Decoder, error) {
	times, err := schema.NewTimeFormat(options.DateFormat, target.Zone)
	if err != nil {
		return nil, err
	}
	times.DropNanos = target.DropNanos
	paths, err := parsePaths(target.Schema.Fields(), options.Paths)
	if err != nil {
		return nil, err
	}
	newParser := func(oneLine bool) *parser {
		p := &parser{schema: target.Schema, setNull: target.SetNull, envelope: options.Envelope, eftl: options.EFTL, times: times, oneLine: oneLine}
		for i, field := range target.Schema.Fields() {
			column := newNode(field, field.Name, target.Used.Has(field.Name), target.Used.Field(field.Name), options.EFTL)
			if column.used {
				column.bind(schema.NewBuilder(column.built, 0))
			}
			p.columns = append(p.columns, column)
			p.root = attach(p.root, paths[i], column)
		}
		if p.root == nil {
			p.root = &node{kind: routeByName}
		}
		return p
	}
	d := new(Decoder)
	d.forLines.New = func() any { return newParser(true) }
	d.forMessages.New = func() any { return newParser(false) }
	return d, nil
}

// parser decodes one batch at a time. Between batches it keeps what it has learnt about the input.
type parser struct {
	schema   *arrow.Schema
	setNull  bool
	envelope string
	eftl     bool
	times    schema.TimeFormat
	root     *node
	columns  []*node

	in      lex.Text
	end     int  // of the text
	oneLine bool // a line feed ends the text
	escaped bool // the last string had an escape
	fault   error
	rows    int
	result  codec.Decoded
	message []byte // a padded copy
	scratch []byte // for a string without its escapes
}

// Decode implements codec.Decoder.
func (d *Decoder) Decode(messages [][]byte) codec.Decoded {
	p := d.begin(len(messages), false)
	for unit, message := range messages {
		if len(message) > schema.MaxRecordBytes {
			p.reject(unit, p.rows, lex.ErrTooLarge)
			continue
		}
		p.unit(unit, p.load(message))
	}
	return d.finish(p)
}

// DecodeValues reads bare values into the only column of the schema. A bad
// value gives a null and a reject. Nulled has the row of each value that SetNull replaced.
func (d *Decoder) DecodeValues(values [][]byte) (column arrow.Array, rejects []schema.RowError, nulled []int) {
	p := d.begin(len(values), false)
	n := p.columns[0]
	for row, value := range values {
		p.result.Nulled = 0
		if p.atEnd(p.value(n, p.load(value), 1)) < 0 {
			if named := new(*lex.ColumnError); !errors.As(p.fault, named) {
				p.fault = &lex.ColumnError{Column: n.path, Err: p.fault}
			}
			if p.reject(row, row, p.fault); n.used {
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
	p.message = append(slices.Grow(p.message[:0], len(message)+lex.Padding), message...)
	p.in, p.end = lex.Terminate(p.message, 0), len(message)
	return p.space(0)
}

// atEnd checks that nothing follows a value that ends at i.
func (p *parser) atEnd(i int) int {
	if i < 0 {
		return i
	}
	if i = p.space(i); i != p.end && (!p.oneLine || p.in.At(i) != '\n') {
		return p.unexpected(i, "nothing after the value")
	}
	return i
}

func (d *Decoder) pool(oneLine bool) *sync.Pool {
	if oneLine {
		return &d.forLines
	}
	return &d.forMessages
}

func (d *Decoder) begin(rows int, oneLine bool) *parser {
	p := d.pool(oneLine).Get().(*parser)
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
		if columns[i] = column.finish(p.rows); column.used {
			column.measure(p.rows)
		}
	}
	result := p.result
	result.Record = array.NewRecord(p.schema, columns, int64(p.rows))
	p.result, p.rows, p.in = codec.Decoded{}, 0, lex.Text{}
	if cap(p.message)+cap(p.scratch) > lex.BlockSize {
		p.message, p.scratch = nil, nil
	}
	d.pool(p.oneLine).Put(p)
	return result
}

// unit reads the message or line that starts at i. It returns where that ends, or failed.
func (p *parser) unit(unit, i int) int {
	rows, nulled := p.rows, p.result.Nulled
	if p.in.At(i) == '{' && p.envelope == "" && p.root.kind == routeByName {
		p.rows++
		i = p.unlessEnvelope(i, p.object(p.root, i, 0))
	} else {
		i = p.records(i, 0, p.envelope != "")
	}
	if i = p.atEnd(i); i < 0 {
		p.result.Nulled = nulled
		p.reject(unit, rows, p.fault)
		return failed
	}
	if p.result.Units != nil || rows != unit || p.rows != rows+1 {
		p.noteUnit(unit, rows)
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

func (p *parser) reject(unit, rows int, fault error) {
	for _, column := range p.columns {
		if column.used {
			column.builder.Truncate(rows)
		}
	}
	p.rows = rows
	p.result.Rejects = append(p.result.Rejects, schema.RowError{Row: unit, Err: fault})
}

// records reads an object, or an array of them.
func (p *parser) records(i, depth int, enveloped bool) int {
	if p.in.At(i) != '[' {
		return p.record(i, depth, enveloped)
	}
	i, more := p.open(i, ']')
	for more {
		if i = p.record(i, depth+1, enveloped); i < 0 {
			return i
		}
		i, more = p.next(i, ']')
	}
	return i
}

func (p *parser) record(i, depth int, enveloped bool) int {
	if p.in.At(i) != '{' {
		return p.unexpected(i, "an object")
	}
	if enveloped {
		if end, found := p.openEnvelope(i, depth+1); found || end < 0 {
			return end
		}
	}
	p.rows++
	return p.unlessEnvelope(i, p.value(p.root, i, depth))
}
