package xlsx

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// decoder makes one batch of cells.
type decoder struct {
	*Reader
	*schema.RecordBuilder
	book      *book
	table     *table
	parseText func(to *schema.Builder, column int, text []byte) error
	// times reads what appendText spells, which no date_format applies to.
	times   schema.TimeFormat
	setNull bool
	// nulled counts the values of the last row that were replaced by null.
	nulled   int
	byColumn []*cell
	text     []byte
}

func (r *Reader) newDecoder(b *book, t *table, rows int) *decoder {
	return &decoder{
		Reader: r, RecordBuilder: schema.NewRecordBuilder(r.target.Schema, rows), book: b, table: t, parseText: r.values.Parser(),
		times: r.target.Times(nil), setNull: r.target.SetNull,
		byColumn: make([]*cell, slices.Max(append([]int{0}, t.positions...))+1),
	}
}

// addRow returns -1, or the sheet's column that has a fault. The caller then takes back what was added.
func (d *decoder) addRow(cells []cell) (column int, err error) {
	clear(d.byColumn)
	d.nulled = 0
	for i := range cells {
		c := &cells[i]
		if c.column < len(d.byColumn) {
			d.byColumn[c.column] = c
		} else if d.table.width > 0 && !c.isBlank() {
			return c.column, fmt.Errorf("the schema has %d columns, but the row has a value beyond them; "+
				"declare it, or set range", len(d.fields))
		}
	}
	for i, position := range d.table.positions {
		if err := d.addValue(i, d.byColumn[position]); err != nil {
			return position, &lex.ColumnError{Column: d.fields[i].Name, Err: err}
		}
	}
	return -1, nil
}

func (d *decoder) addValue(i int, c *cell) error {
	field, to := &d.fields[i], d.Columns[i]
	id := field.Type.ID()
	isText := id == arrow.STRING || id == arrow.BINARY
	if c != nil && (isText || !c.isBlank()) && !d.isNullText(c) {
		err := d.convert(to, i, c, isText)
		if err == nil || !d.setNull || !field.Nullable {
			return err
		}
		d.nulled++
	}
	if !field.Nullable {
		return lex.ErrNull
	}
	to.AppendNull()
	return nil
}

func (d *decoder) isNullText(c *cell) bool {
	null := d.options.NullText
	return null != "" && string(c.value) == null && c.kind != Boolean
}

func (d *decoder) convert(to *schema.Builder, i int, c *cell, isText bool) error {
	id := to.Type.ID()
	isTime := id == arrow.DATE32 || id == arrow.TIMESTAMP
	switch {
	case c.kind == Error:
		return fmt.Errorf("the cell has the error %[1]s; mend it, or set null_text: %[1]q to read it as null", c.value)
	case c.kind == Text && isText:
		return to.AppendFormatted(c.value, &d.times)
	case c.kind == Text:
		return d.parseText(to, i, bytes.TrimSpace(c.value))
	case id == arrow.FLOAT64 && (c.kind == Number || c.kind == Clock): // a double holds just what is stored
		return to.AppendFormatted(c.value, &d.times)
	case c.kind == Date && isTime:
		micros, err := d.book.micros(c.value)
		if err == nil && id == arrow.DATE32 && micros%microsPerDay == 0 {
			to.Int32s = append(to.Int32s, int32(micros/microsPerDay))
			return nil
		} else if err == nil && schema.IsNTZ(to.Type) {
			to.Int64s = append(to.Int64s, micros)
			return nil
		}
	}

	text, kind, err := d.book.appendText(d.text[:0], c)
	d.text = text
	switch {
	case err != nil:
		return err
	case kind == Number && isTime && d.options.DateFormat != "":
		return d.parseText(to, i, text)
	case kind == Number && isTime:
		return fmt.Errorf("%s is a plain number; format the cell as a date, or set date_format, as in yyyyMMdd", text)
	case kind == Clock && isTime:
		return errors.New(string(text) + " is a time without a date; declare a string")
	}
	return to.AppendFormatted(text, &d.times)
}
