package xlsx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/schema"
)

// Options are the settings for reading.
type Options struct {
	// Options has the settings for the header and the margins, and for cells that hold text.
	csv.Options
	DateFormat string
	// Sheet is a name, a number from 1, or AllSheets. If empty, it is the first.
	Sheet string
	Range string
}

func (o Options) area() (area, error) {
	a, err := parseArea(o.Range)
	if err == nil && o.SkipRows > 0 && a.top > 1 {
		err = errors.New("range and skip_rows both say where the table starts; remove one")
	}
	a.top += o.SkipRows
	return a, err
}

// Reader reads workbooks into one target.
type Reader struct {
	target  codec.Target
	fields  []arrow.Field
	options Options
	area    area
	values  *csv.Values
}

// NewReader returns the fault in the options, if any.
func NewReader(target codec.Target, options Options) (*Reader, error) {
	r := &Reader{target: target, fields: target.Schema.Fields(), options: options}
	for _, field := range r.fields {
		if arrow.IsNested(field.Type.ID()) {
			return nil, fmt.Errorf("the column %s is a list or struct, which a cell cannot hold; "+
				"if it is JSON, declare a string and add a parse step", field.Name)
		}
	}
	var err error
	r.area, err = options.area()
	if err != nil {
		return nil, err
	}
	if width := r.area.right - r.area.left + 1; width < len(r.fields) && options.Header.Positional() {
		return nil, fmt.Errorf("the range has %d columns, but the schema has %d", width, len(r.fields))
	}
	r.values, err = csv.NewValues(target, options.Dated(options.DateFormat, target.Zone))
	return r, err
}

type splitter struct {
	*Reader
	file   *io.SectionReader
	book   *book
	sheets []sheet // from the one that is being read
	table  *table
	runs   *runs
}

// Split reads a workbook.
func (r *Reader) Split(file *io.SectionReader) codec.Splitter {
	return &splitter{Reader: r, file: file}
}

func (s *splitter) Next() (_ codec.Block, err error) {
	if s.book == nil {
		s.book, err = openBook(s.file)
		if err == nil {
			s.sheets, err = s.book.choose(s.options.Sheet)
		}
		if err != nil {
			return nil, err
		}
	}
	for ; len(s.sheets) > 0; s.sheets, s.table = s.sheets[1:], nil {
		b, err := s.nextInSheet()
		if err == nil {
			return b, nil
		} else if !errors.Is(err, io.EOF) {
			return nil, s.sheets[0].explain(err)
		}
	}
	return nil, io.EOF
}

func (s sheet) explain(err error) error { return fmt.Errorf("sheet %q: %w", s.name, err) }

func (s *splitter) nextInSheet() (_ *block, err error) {
	if s.table == nil {
		s.table, err = s.findTable(s.book, s.sheets[0])
		if err != nil {
			return nil, err
		} else if s.table == nil {
			return nil, io.EOF
		}
		s.runs, err = s.book.runsOf(s.sheets[0])
		if err != nil {
			return nil, err
		}
	}
	// A few bytes refer to a shared string of any length, so long ones make for short runs.
	const shortestCell, mostText = len(`<c t="s"><v>0</v></c>`), 64 << 20
	run, before, err := s.runs.next(min(usualRunBytes, mostText/(s.book.longest+1)*shortestCell))
	return &block{reader: s.Reader, book: s.book, table: s.table, run: run, before: before}, err
}

// block's units are its rows that have values.
type block struct {
	reader *Reader
	book   *book
	table  *table
	run    []byte
	before int
	units  []unit // set by Decode
}

// unit is where a row lies. Column is that of the cell for which it was rejected, or else -1.
type unit struct{ start, number, column int32 }

func (b *block) Decode() (codec.Decoded, error) {
	rows := b.book.rowsOf(b.run, b.before, b.table.area)
	expected := bytes.Count(b.run, []byte("row>"))
	d := b.reader.newDecoder(b.book, b.table, expected)
	decoded := codec.Decoded{Units: make([]int32, 0, expected)}
	b.units = make([]unit, 0, expected)
	for rows.next() {
		column, err := d.addRow(rows.cells)
		if err == nil {
			decoded.Units, decoded.Nulled = append(decoded.Units, int32(len(b.units))), decoded.Nulled+d.nulled
		} else {
			d.Truncate(len(decoded.Units))
			decoded.Rejects = append(decoded.Rejects, schema.RowError{Row: len(b.units), Err: err})
		}
		b.units = append(b.units, unit{int32(rows.start), int32(rows.number), int32(column)})
	}
	if err := rows.err(); err != nil {
		return codec.Decoded{}, b.table.sheet.explain(fmt.Errorf("near row %d: %w", rows.number, err))
	}
	decoded.Record = d.Finish()
	return decoded, nil
}

func (b *block) Line(unit int) int64 { return int64(b.units[unit].number) }

// Sheet implements [codec.Sheet].
func (b *block) Sheet() string { return b.table.sheet.name }

// Cell implements [codec.Sheet].
func (b *block) Cell(unit int) string {
	return b.Sheet() + "!" + CellName(int(b.units[unit].number), int(b.units[unit].column))
}

// Text returns a row as CSV. It starts with the table's first column.
func (b *block) Text(unit int) []byte {
	rows := b.book.rowsOf(b.run[b.units[unit].start:], int(b.units[unit].number)-1, b.table.area)
	rows.next()
	line, column := []byte{}, b.table.area.left
	for i := range rows.cells {
		c := &rows.cells[i]
		line, column = append(line, slices.Repeat([]byte{','}, c.column-column)...), c.column
		text, _, err := b.book.appendText(nil, c)
		if err != nil {
			text = c.value
		}
		if bytes.ContainsAny(text, ",\"\r\n") {
			text = slices.Concat([]byte{'"'}, bytes.ReplaceAll(text, []byte{'"'}, []byte(`""`)), []byte{'"'})
		}
		line = append(line, text...)
	}
	return line
}

func (*block) Release() {}
