package xlsx

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/schema"
)

// table says where the rows of a sheet are.
type table struct {
	sheet sheet
	// area has the rows. The cells beside it are no part of them.
	area area
	// positions has the sheet's column for each of the schema's.
	positions []int
	// width is set if the columns go by their order. A value beyond that many is a reject.
	width int
}

// findTable returns nil for a sheet without any value.
func (r *Reader) findTable(b *book, s sheet) (*table, error) {
	within, err := b.withoutFooter(s, r.area, r.options.SkipFooter)
	if err != nil {
		return nil, err
	}
	t, err := b.topOf(s, within)
	if err != nil || len(t.rows) == 0 {
		return nil, err
	}
	found := &table{sheet: s, area: within}
	if r.options.Header.Positional() {
		for i := range r.fields {
			found.positions = append(found.positions, within.left+i)
		}
		found.width = within.left + len(r.fields)
		if r.options.Header == csv.SkipHeader {
			found.area.top = t.rows[0].number + 1
		}
		return found, nil
	}

	h := r.findHeader(t)
	if h.err != nil || t.mayBeMerged(h.last) || h.last > 0 && t.mayBeMerged(h.last-1) && len(t.rows[h.last-1].cells) > 1 {
		if err := t.readMerges(); err != nil {
			return nil, err
		}
		h = r.findHeader(t)
	}
	if h.err != nil {
		return nil, fmt.Errorf("row %d: %w", t.rows[h.last].number, h.err)
	}
	found.positions, found.area.top = h.positions, t.rows[h.last].number+1
	found.area.left = slices.IndexFunc(h.names, func(name string) bool { return name != "" })
	found.area.right = len(h.names) - 1
	for _, above := range t.rows[:t.headerStart(h.last)] {
		if r.isRow(b, found, above) {
			return nil, fmt.Errorf("row %d looks like data, but stands above the header in row %d; if it is a title, "+
				"set skip_rows: %d, and otherwise move the header to the top",
				above.number, t.rows[h.last].number, t.rows[t.headerStart(h.last)].number-1)
		}
	}
	return found, nil
}

// header is the row that names the most columns, with the fault if those are not all.
type header struct {
	last      int // in top.rows
	names     []string
	positions []int
	err       error
}

// findHeader takes the first row that names every column, by itself or together with the merged cells above it.
func (r *Reader) findHeader(t *top) (best header) {
	most, widest := -1, 0
	for last := range t.rows {
		if t.goesOn(last) {
			continue
		}
		for _, first := range slices.Compact([]int{t.headerStart(last), last}) {
			names := t.names(first, last)
			positions, found, err := csv.FindColumns(r.fields, names)
			if err == nil {
				return header{last, names, positions, nil}
			}
			if width := len(t.rows[last].cells); found > most || found == 0 && most == 0 && width > widest {
				most, widest, best = found, width, header{last: last, err: r.withoutCSV(err, found, names)}
			}
		}
	}
	return best
}

// withoutCSV replaces a remedy that is only for text files.
func (r *Reader) withoutCSV(err error, found int, names []string) error {
	if found > 0 {
		return err
	}
	var quoted []string
	for _, name := range names {
		if name != "" && len(quoted) < 20 {
			quoted = append(quoted, schema.Quote([]byte(name)))
		}
	}
	return fmt.Errorf("no row at the top names the column %q or any other; this one has %s: correct the schema or sheet, "+
		"or set header: false if there is no header", r.fields[0].Name, strings.Join(quoted, ", "))
}

// isRow reports whether cells are more likely a row than a title.
func (r *Reader) isRow(b *book, t *table, above row) bool {
	filled, typed := 0, false
	for _, c := range above.cells {
		if slices.Contains(t.positions, c.column) {
			filled, typed = filled+1, typed || c.kind != Text
		}
	}
	if filled < 2 || 2*filled <= len(r.fields) || !typed && filled < len(r.fields) {
		return false
	}
	d := r.newDecoder(b, t, 1)
	d.setNull = false
	_, err := d.addRow(above.cells)
	d.Finish().Release()
	return err == nil
}
