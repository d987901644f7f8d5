package xlsx

import (
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/jobrun/jobrun/internal/codec/csv"
)

// Survey is a guess at where a sheet's table is, for a reader without a schema.
type Survey struct {
	Sheet string
	// Others has the names of the other visible sheets.
	Others []string
	// Names has the header's name for each column from A on. It is nil if there is no header.
	Names []string
	// The header takes the rows from First to Last. Without one, the values start in row First.
	First, Last int
	// Titled says that some values stand above row First.
	Titled bool

	book  *book
	sheet sheet
	area  area
}

// Cell is a value as a string column would have it.
type Cell struct {
	Column int
	Kind   Kind
	Text   []byte
}

// NewSurvey looks at the top of the chosen sheet, or of the first that has values.
func NewSurvey(file *io.SectionReader, options Options) (*Survey, error) {
	within, err := options.area()
	if err != nil {
		return nil, err
	}
	b, err := openBook(file)
	if err != nil {
		return nil, err
	}
	sheets, err := b.choose(cmp.Or(options.Sheet, AllSheets))
	if err != nil {
		return nil, err
	}
	for _, chosen := range sheets {
		s := &Survey{Sheet: chosen.name, book: b, sheet: chosen}
		for _, other := range b.sheets {
			if other != chosen && !other.hidden {
				s.Others = append(s.Others, other.name)
			}
		}
		found, err := s.look(within, options)
		if err != nil {
			return nil, chosen.explain(err)
		} else if found {
			return s, nil
		}
	}
	return nil, errors.New("there is no value in it")
}

func (s *Survey) look(within area, options Options) (found bool, err error) {
	s.area, err = s.book.withoutFooter(s.sheet, within, options.SkipFooter)
	if err != nil {
		return false, err
	}
	t, err := s.book.topOf(s.sheet, s.area)
	if err != nil || len(t.rows) == 0 {
		return false, err
	}
	if err := t.readMerges(); err != nil {
		return false, err
	}
	last := 0
	if options.Header != csv.NoHeader {
		last = t.firstOfTable(within.top > 1)
	}
	first := t.headerStart(last)
	if options.Header == csv.NoHeader || options.Header == "" && first == last && !t.readsLikeNames(last) {
		s.First, s.area.top = t.rows[0].number, t.rows[0].number // a row that is taken for a title would be lost
		return true, nil
	}
	s.Names, s.First, s.Last, s.Titled = t.names(first, last), t.rows[first].number, t.rows[last].number, first > 0
	s.area.top = s.Last + 1
	return true, nil
}

// firstOfTable returns the first row that is about as wide as most, or the last row of the header that starts there.
func (t *top) firstOfTable(atTop bool) int {
	counts, usual := map[int]int{}, 0
	for _, r := range t.rows {
		width := len(r.cells)
		counts[width]++
		if cmp.Or(counts[width]-counts[usual], width-usual) > 0 && (width > 1 || usual <= 1) || usual == 1 && width > 1 {
			usual = width
		}
	}
	for i := range t.rows {
		names := t.names(t.headerStart(i), i)
		named := len(slices.DeleteFunc(names, func(name string) bool { return name == "" }))
		// A header may leave some columns without a name, but then the rows follow at once.
		nearly := named > 1 && 2*named > usual && i+1 < len(t.rows) && t.rows[i+1].number == t.rows[i].number+1 &&
			t.readsLikeNames(i) && !t.readsLikeNames(i+1)
		if (named >= usual || nearly || atTop) && (!t.headsGroups(i) || !t.readsLikeNames(i)) {
			return i
		}
	}
	return 0
}

// readsLikeNames reports whether a row has only text, or text and then rising years or dates.
func (t *top) readsLikeNames(i int) bool {
	cells := t.rows[i].cells
	periods, last := 0, 0
	for _, c := range cells {
		switch n := wholeNumber(c.value); {
		case c.kind == Text:
		case n > last && (c.kind == Date || c.kind == Number && 1900 <= n && n <= 2100):
			periods, last = periods+1, n
		default:
			return false
		}
	}
	if periods == 0 || i+1 == len(t.rows) {
		return periods == 0
	}
	// The row below must not have periods in the same places.
	return periods > 1 && !slices.ContainsFunc(t.rows[i+1].cells, func(c cell) bool {
		n := wholeNumber(c.value)
		return c.kind == Date || c.kind == Number && 1900 <= n && n <= 2100
	})
}

// Rows calls visit for each row below the header. The cells are its own.
func (s *Survey) Rows(visit func(number int, cells []Cell)) error {
	err := s.book.visit(s.sheet, s.area, func(r *rows) bool {
		cells := make([]Cell, 0, len(r.cells))
		for i := range r.cells {
			if c := &r.cells[i]; !c.isBlank() {
				text, kind, err := s.book.appendText(nil, c)
				if err != nil {
					text, kind = []byte(err.Error()), Error
				}
				cells = append(cells, Cell{c.column, kind, text})
			}
		}
		visit(r.number, cells)
		return true
	})
	if err != nil {
		return s.sheet.explain(err)
	}
	return nil
}
