package xlsx

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/codec/xml"
)

// topRows is how many rows that are not empty may stand above a header and include it.
const topRows = 100

// row is a copy of one.
type row struct {
	number int
	cells  []cell
}

// copy keeps no more of a value than a name can have.
func (r *rows) copy() (_ row, size int) {
	const longestName = 2 << 10
	cells := slices.DeleteFunc(slices.Clone(r.cells), func(c cell) bool { return c.isBlank() })
	for i := range cells {
		cells[i].value = bytes.Clone(cells[i].value[:min(len(cells[i].value), longestName)])
		size += len(cells[i].value)
	}
	return row{r.number, cells}, size
}

func (r row) left() int  { return r.cells[0].column }
func (r row) right() int { return r.cells[len(r.cells)-1].column }

// runs cuts a sheet into runs of rows.
type runs struct {
	*book
	list *list
	// last is the number of the last row so far.
	last int
}

func (b *book) runsOf(s sheet) (*runs, error) {
	l, err := b.list(s.part, "sheetData", "row")
	return &runs{book: b, list: l}, err
}

// next returns a run and the number of the row before it, or io.EOF.
func (r *runs) next(size int) (run []byte, before int, err error) {
	run, err = r.list.next(size)
	if err != nil {
		return nil, 0, err
	}
	before = r.last
	if at := r.list.lastItem(run); at >= 0 {
		s := xml.NewScanner(run[at:])
		var last xml.Element
		s.Next(&last)
		r.last = rowNumber(s, &last, 0)
		if s.Err() != nil { // it does not give its number, so the rows must be counted
			all := r.rowsOf(run, before, area{})
			all.next()
			r.last = all.number
		}
	}
	return run, before, nil
}

// visit reads the rows that have a value in the area, until it is told to stop.
func (b *book) visit(s sheet, within area, do func(*rows) (goOn bool)) error {
	all, err := b.runsOf(s)
	if err != nil {
		return err
	}
	for size := 16 << 10; ; size = min(4*size, usualRunBytes) {
		run, before, err := all.next(size)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r := b.rowsOf(run, before, within)
		for r.next() {
			if !do(r) {
				return nil
			}
		}
		if err := r.err(); err != nil {
			return err
		}
	}
}

// top is the first rows of a sheet, among which the header is looked for.
type top struct {
	*book
	sheet  sheet
	rows   []row
	merges []area // nil until readMerges is called
}

func (b *book) topOf(s sheet, within area) (*top, error) {
	t, held := &top{book: b, sheet: s}, 0
	return t, b.visit(s, within, func(r *rows) bool {
		copied, size := r.copy()
		t.rows, held = append(t.rows, copied), held+size
		return len(t.rows) < topRows && held < mostSharedBytes/16
	})
}

// readMerges finds the merged cells that start in the top rows. They are listed after the last row,
// so it unpacks the whole sheet.
func (t *top) readMerges() error {
	l, err := t.list(t.sheet.part, "sheetData", "row")
	for err == nil && !l.closed {
		_, err = l.next(usualRunBytes)
	}
	if err != nil {
		return err
	}
	const mostMerges = 4096
	t.merges, l.item = []area{}, []byte("<"+l.prefix+"mergeCell")
	for !l.ended || len(l.pending) > 0 {
		if err := l.fill(len(l.pending) + usualRunBytes); err != nil {
			return err
		}
		end := len(l.pending)
		if !l.ended {
			end = max(0, bytes.LastIndexByte(l.pending, '<'))
		}
		for at := l.lastItem(l.pending[:end]); at >= 0 && len(t.merges) < mostMerges; at = l.lastItem(l.pending[:at]) {
			s := xml.NewScanner(l.pending[at:end])
			var e xml.Element
			s.Next(&e)
			reference := s.Attributes(&e)["ref"]
			merge, err := parseArea(reference)
			if err == nil && strings.Contains(reference, ":") && merge.top <= t.rows[len(t.rows)-1].number {
				t.merges = append(t.merges, merge)
			}
		}
		l.pending = l.pending[end:]
	}
	return nil
}

// goesOn reports whether a cell of a row is merged with one in the next row that has values.
func (t *top) goesOn(i int) bool {
	return i+1 < len(t.rows) && slices.ContainsFunc(t.merges, func(m area) bool {
		return m.top <= t.rows[i].number && m.bottom >= t.rows[i+1].number
	})
}

// headsGroups reports whether a row is an upper part of a header that goes on in the next.
// A title is merged too, but it stands alone and starts no further right than the table.
func (t *top) headsGroups(i int) bool {
	if i+1 == len(t.rows) {
		return false
	}
	upper, lower := t.rows[i], t.rows[i+1]
	if len(upper.cells) == 1 && upper.left() <= lower.left() {
		return t.goesOn(i)
	}
	covers := func(m area) int {
		return len(slices.DeleteFunc(slices.Clone(lower.cells), func(c cell) bool { return !m.has(m.top, c.column) }))
	}
	return t.goesOn(i) || slices.ContainsFunc(t.merges, func(m area) bool {
		return m.top == upper.number && m.bottom+1 == lower.number && covers(m) > 1
	})
}

// headerStart returns the first row of a header that ends with the given one.
func (t *top) headerStart(last int) int {
	first := last
	for first > 0 && t.headsGroups(first-1) {
		first--
	}
	return first
}

// names returns by column what some rows call it, with spaces between the parts.
// A merged cell above the last row names each column that it covers.
func (t *top) names(first, last int) []string {
	width := 0
	for _, r := range t.rows[first : last+1] {
		width = max(width, r.right()+1)
	}
	names := make([]string, width)
	for i := first; i <= last; i++ {
		for _, c := range t.rows[i].cells {
			text, _, _ := t.appendText(nil, &c) // a cell with a fault names nothing
			right := c.column
			for _, m := range t.merges {
				if m.top == t.rows[i].number && m.left == c.column && m.bottom < t.rows[last].number {
					right = min(m.right, width-1)
				}
			}
			for column := c.column; column <= right; column++ {
				names[column] = strings.Join(strings.Fields(names[column]+" "+string(text)), " ")
			}
		}
	}
	return names
}

// mayBeMerged reports whether a row has the gaps that merged cells leave in a header.
func (t *top) mayBeMerged(i int) bool {
	r := t.rows[i]
	return len(r.cells) <= r.right()-r.left() || i+1 < len(t.rows) && t.rows[i+1].right() > r.right()
}

// withoutFooter returns an area that ends above its last rows with values.
func (b *book) withoutFooter(s sheet, within area, footer int) (area, error) {
	if footer == 0 {
		return within, nil
	}
	var numbers []int32
	err := b.visit(s, within, func(r *rows) bool {
		numbers = append(numbers, int32(r.number))
		return len(numbers) <= mostRows
	})
	if len(numbers) > 0 {
		within.bottom = int(numbers[max(0, len(numbers)-footer)]) - 1
	}
	return within, err
}
