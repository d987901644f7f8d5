package csv

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	simdutf8 "github.com/segmentio/asm/utf8"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// plan is what all batches of a file or decoder share.
type plan struct {
	settings
	target codec.Target
	fields []arrow.Field
	nested []*json.Decoder // for the lists and structs, whose cells hold JSON
}

func newPlan(target codec.Target, options Options, inFile bool) (*plan, error) {
	s, err := options.check(target.Zone, inFile)
	if err != nil {
		return nil, err
	}
	if options.Quote == QuoteAll {
		return nil, errors.New("quote: all is for writing; reading takes cells with and without quotes")
	}
	s.times = target.Times(s.times.Pattern)
	p := &plan{settings: s, target: target, fields: target.Schema.Fields()}
	p.nested = make([]*json.Decoder, len(p.fields))
	for i, field := range p.fields {
		if arrow.IsNested(field.Type.ID()) {
			one := target
			one.Schema = schema.Of(field)
			p.nested[i], err = json.NewDecoder(one, json.Options{DateFormat: options.dateFormat})
			if err != nil {
				return nil, err
			}
		}
	}
	return p, nil
}

// batch turns indexed records into rows.
type batch struct {
	*plan
	index  *index
	data   []byte
	in     lex.Text
	valid  bool // all of data is UTF-8
	styles []style
	// ends and spaced are those of the index, until rewrite replaces them together with data.
	ends         []int32
	spaced       bool
	needsRewrite bool
	// suspect says that some record may have a fault in its quotes.
	suspect bool

	faults []schema.RowError // by record, in any order
	nulled []int32           // the record of each value that SetNull replaced
	workspace
}

// workspace is the memory that one batch leaves to the next.
type workspace struct {
	records []int32 // of each row
	bases   []int32 // of each row: the entry of index.ends before its first cell
	runs    []run

	rewritten     []byte
	rewrittenEnds []int32

	// For the column at hand.
	cells     []span
	left      []int32
	scratch32 []int32 // for values that are only checked
	scratch64 []int64
	content   []byte // a cell without its quotes
	plain     []byte // a number without its thousands marks
}

// run is some rows with the same layout.
type run struct {
	layout *layout
	end    int
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (p *plan) begin(x *index, data []byte, styles []style) *batch {
	b := batches.Get().(*batch)
	b.plan, b.index, b.data, b.styles = p, x, data, styles
	b.in, b.valid = lex.Terminate(data, '\n'), simdutf8.Valid(data)
	b.ends, b.spaced, b.needsRewrite = x.ends, x.spaced, x.isCustom()
	b.suspect = len(x.broken) > 0 || p.doubtsQuotes && x.mayLackQuotes() && x.joinsLines(data)
	b.records, b.bases, b.runs = slices.Grow(b.records[:0], x.count()), slices.Grow(b.bases[:0], x.count()), b.runs[:0]
	return b
}

// joinsLines reports whether quotes make some record span several lines.
func (x *index) joinsLines(data []byte) bool {
	if x.count() == 0 || bytes.IndexByte(data, '"') < 0 {
		return false
	}
	return bytes.Count(data[:x.start(x.count())-1], []byte{'\n'}) >= x.count()
}

func (b *batch) refuse(record int, fault error) {
	b.faults = append(b.faults, schema.RowError{Row: record, Err: fault})
}

// add makes rows of the records from first to end that have the right shape.
// It skips empty lines, and in a file also the rows that a spreadsheet has filled with delimiters.
func (b *batch) add(first, end int, l *layout, inFile bool) {
	x, records, bases := b.index, b.records, b.bases
	for record := first; record < end; record++ {
		base := x.records[record]
		c := b.in.At(int(x.ends[base]) + 1)
		if int(x.records[record+1]-base) != l.named || c <= ' ' || c == x.delimiter || b.suspect {
			if text := x.text(b.data, record); len(text) == 0 || inFile && x.isBlank(text) {
				continue
			}
			if err := b.checkShape(record, l); err != nil {
				b.refuse(record, err)
				continue
			}
			b.needsRewrite = b.needsRewrite || c == '\r' || x.width(record) < l.least
		}
		records, bases = append(records, int32(record)), append(bases, base)
	}
	if len(records) == len(b.records) {
		return
	}
	b.records, b.bases = records, bases
	if n := len(b.runs); n > 0 && b.runs[n-1].layout == l {
		b.runs = b.runs[:n-1]
	}
	b.runs = append(b.runs, run{l, len(records)})
}

func (b *batch) checkShape(record int, l *layout) error {
	if err := b.index.quoteFault(b.data, record, b.doubtsQuotes); err != nil {
		return err
	}
	width := b.index.width(record)
	if b.cutRows {
		width = min(width, l.named)
	}
	fits := (l.least <= width || b.padRows) && width <= l.most
	if fits && width > l.named {
		text, _ := b.index.cell(b.data, record, l.named, &b.content)
		fits = len(text) == 0
	}
	if fits {
		return nil
	}
	owner, hint := "schema", ""
	if l.headed {
		owner = "header"
	}
	if lines := 1 + bytes.Count(b.index.text(b.data, record), []byte{'\n'}); lines > 1 {
		hint = fmt.Sprintf("; quotes join %d lines into this row, so one may be stray (see the setting quote)", lines)
	} else if width > l.most {
		hint = fmt.Sprintf("; a value with %q in it needs quotes", b.index.separator())
	} else if width < l.least {
		hint = "; skip_footer drops the last lines of a file, and short_rows: pad reads missing cells as nulls"
	}
	return fmt.Errorf("the %s has %d columns, but the row has %d%s", owner, l.least, width, hint)
}

// finish converts the cells. Units gives the unit of each record, if that is not the record itself.
func (b *batch) finish(units []int32) codec.Decoded {
	if b.needsRewrite {
		b.rewrite()
	}
	columns := make([]arrow.Array, len(b.fields))
	for i := range columns {
		columns[i] = b.column(i)
	}
	decoded := codec.Decoded{Record: array.NewRecord(b.target.Schema, columns, int64(len(b.records))), Nulled: len(b.nulled)}
	unitOf := func(record int32) int32 {
		if units != nil {
			return units[record]
		}
		return record
	}
	if len(b.faults) > 0 {
		b.dropRejects(&decoded, unitOf)
	}
	if n := len(b.records); n > 0 && (units != nil || int(b.records[n-1]) != n-1) {
		decoded.Units = make([]int32, n)
		for row, record := range b.records {
			decoded.Units[row] = unitOf(record)
		}
	}
	*b = batch{workspace: b.workspace}
	batches.Put(b)
	return decoded
}

// dropRejects takes out every row of a unit with a fault, and reports the unit's first fault.
func (b *batch) dropRejects(decoded *codec.Decoded, unitOf func(record int32) int32) {
	slices.SortStableFunc(b.faults, func(a, b schema.RowError) int { return cmp.Compare(a.Row, b.Row) })
	bad := make([]bool, b.index.count())
	decoded.Rejects = b.faults[:0]
	for _, fault := range b.faults {
		if unit := unitOf(int32(fault.Row)); !bad[unit] {
			bad[unit] = true
			decoded.Rejects = append(decoded.Rejects, schema.RowError{Row: int(unit), Err: fault.Err})
		}
	}
	for _, record := range b.nulled {
		if bad[unitOf(record)] {
			decoded.Nulled--
		}
	}
	kept, records := b.bases[:0], b.records[:0]
	for row, record := range b.records {
		if !bad[unitOf(record)] {
			kept, records = append(kept, int32(row)), append(records, record)
		}
	}
	if len(records) < len(b.records) {
		decoded.Record = schema.TakeRecord(decoded.Record, kept, b.target.Used)
	}
	b.records = records
}
