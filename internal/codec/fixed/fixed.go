// Package fixed reads and writes lines in which each column has a fixed width.
//
// Reading only cuts the lines. It spells their cells as CSV, line for line, and leaves
// the header, the margins and the values to package csv.
package fixed

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/schema"
)

// Options are the settings of the format.
type Options struct {
	// Options has the settings that the format shares with CSV. There is no header unless Header says so.
	csv.Options
	DateFormat string
	Zone       *time.Location
	Widths     []int
	// Align and Pad go by the column's name.
	Align, Pad map[string]string
	// Bytes says that the widths count bytes of UTF-8, and not characters.
	Bytes bool
}

const widestLine = 1 << 20

// column is one stretch of a line.
type column struct {
	name   string
	width  int
	right  bool
	pad    byte
	number bool
	// keepsSpaces says that the alignment is given, so that spaces on the other side belong to the value.
	keepsSpaces bool
}

// layout is the columns of a line.
type layout struct {
	columns []column
	total   int
	bytes   bool
	// padsRows says that a line may end early.
	padsRows bool
}

// newLayout takes no fields for lines whose columns are not known.
func newLayout(fields []arrow.Field, o Options) (*layout, error) {
	if len(o.Widths) == 0 {
		return nil, errors.New("fixed needs the width of each column, as in format: {type: fixed, widths: [4, 10, 6]}")
	}
	l := &layout{bytes: o.Bytes, padsRows: o.ShortRows == csv.Pad}
	for _, width := range o.Widths {
		if width < 1 || width > widestLine-l.total {
			return nil, fmt.Errorf("each of the widths must be at least 1, and their sum at most %d", widestLine)
		}
		l.columns, l.total = append(l.columns, column{width: width, pad: ' '}), l.total+width
	}
	if fields == nil {
		return l, nil
	}
	if len(fields) != len(o.Widths) {
		return nil, fmt.Errorf("there are %d widths for the %d columns %s; each stretch of the line needs a width and a column, "+
			"even a filler", len(o.Widths), len(fields), schema.Describe(fields))
	}
	for i, field := range fields {
		c, id := &l.columns[i], field.Type.ID()
		c.name, c.number = field.Name, arrow.IsInteger(id) || arrow.IsFloating(id) || id == arrow.DECIMAL128
		c.right = c.number
	}
	if err := l.each(fields, "align", o.Align, (*column).setAlign); err != nil {
		return nil, err
	}
	return l, l.each(fields, "pad", o.Pad, (*column).setPad)
}

func (l *layout) each(fields []arrow.Field, setting string, values map[string]string, set func(*column, string) error) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		i, err := schema.Find(fields, name)
		if err == nil {
			err = set(&l.columns[i], values[name])
		}
		if err != nil {
			return fmt.Errorf("%s.%s: %w", setting, name, err)
		}
	}
	return nil
}

func (c *column) setAlign(side string) error {
	if side != "left" && side != "right" {
		return fmt.Errorf("expected left or right, not %q", side)
	}
	c.right, c.keepsSpaces = side == "right", !c.number
	return nil
}

func (c *column) setPad(pad string) error {
	if len(pad) != 1 || pad[0] < ' ' || pad[0] > '~' {
		return fmt.Errorf(`expected one ASCII character, as in "0", not %q`, pad)
	}
	c.pad = pad[0]
	if c.number && !c.zeroFilled() && (c.pad >= '+' && c.pad <= '9') {
		return fmt.Errorf("%q on this side would be read as part of the number", pad)
	}
	return nil
}

// zeroFilled reports whether the padding is leading zeros, which stand after a number's sign.
func (c *column) zeroFilled() bool { return c.number && c.right && c.pad == '0' }

// length measures text as the widths do.
func (l *layout) length(text []byte) int {
	if l.bytes {
		return len(text)
	}
	return utf8.RuneCount(text)
}

func (l *layout) unit() string {
	if l.bytes {
		return "bytes"
	}
	return "characters"
}
