package csv

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// This file has the rules for the lines above and below a table.

// skipLines returns the position after at most n whole lines, and how many it lacks.
func skipLines(data []byte, n int) (end, lacking int) {
	for ; n > 0; n-- {
		size := bytes.IndexByte(data[end:], '\n') + 1
		if size == 0 {
			break
		}
		end += size
	}
	return end, n
}

// withoutFooter cuts off the last lines that are not empty. Unless the text has ended, these may yet turn out to be rows.
func (d dialect) withoutFooter(data []byte, lines int, ended bool) []byte {
	if lines > 0 && !ended {
		data = data[:bytes.LastIndexByte(data, '\n')+1]
	}
	for lines > 0 && len(data) > 0 {
		line := bytes.TrimSuffix(data, []byte{'\n'})
		start := bytes.LastIndexByte(line, '\n') + 1
		if !d.isBlank(line[start:]) {
			lines--
		}
		data = data[:start]
	}
	return data
}

// checkTitle refuses a row among the records above the header, and returns its position.
func (p *plan) checkTitle(t *top, header int, l *layout) (at int, err error) {
	bare := positional(len(p.fields))
	for record := range header {
		if !t.usable(record) {
			continue
		}
		if cells := t.cells(t.data, record); p.isRow(cells, l) || p.isRow(cells, bare) {
			lines := p.skipRows + t.hintLines + bytes.Count(t.data[:t.start(header)], []byte{'\n'})
			return t.start(record), fmt.Errorf("%s looks like a row, but stands above the header on line %d; "+
				"if the lines above the header are a title, set skip_rows: %d, and otherwise move the header to the top",
				schema.Quote(t.text(t.data, record)), lines+1, lines)
		}
	}
	return 0, nil
}

// isRow reports whether cells are more likely a row than a title. A spreadsheet pads a title
// with empty cells, so one text alone makes no row.
func (p *plan) isRow(cells []string, l *layout) bool {
	if len(cells) < l.least || strings.TrimSpace(strings.Join(cells[min(l.most, len(cells)):], "")) != "" {
		return false
	}
	var filled, fitting, misfits int
	for _, cell := range cells {
		filled += is(strings.TrimSpace(cell) != "")
	}
	for i, field := range p.fields {
		switch text := strings.TrimSpace(cells[l.positions[i]]); {
		case text == "" || text == p.nullText || isText(field.Type):
		case p.mayBe(field.Type, []byte(text)):
			fitting++
		default:
			misfits++
		}
	}
	return fitting > misfits || misfits == 0 && filled >= min(2, l.least)
}

// mayBe reports whether text is a value of the type in any style that a column can have.
func (p *plan) mayBe(t arrow.DataType, text []byte) bool {
	if arrow.IsNested(t.ID()) {
		return text[0] == '[' || text[0] == '{'
	}
	if isNumber(t) {
		st := style{accounting: true, usualPoint: '.', usualComma: '.'}
		plain, err := st.plainNumber(nil, text)
		if err != nil {
			return false
		}
		text = plain
	}
	err := schema.NewBuilder(t, 1).AppendFormatted(text, &p.times)
	return err == nil || errors.Is(err, schema.ErrAmbiguousDate)
}
