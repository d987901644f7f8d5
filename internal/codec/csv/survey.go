package csv

import (
	"bytes"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// surveyed is how many values of a column are looked at, unless they leave a doubt.
// Fewer numbers are if so many agree.
const surveyed, unanimous = 256, 16

// tally counts what the values of one column show. It is kept by the splitter,
// so that the outcome does not depend on which executor reads which block.
type tally struct {
	initial style
	dates   bool
	numbers bool
	// fractional says that the column can hold 1.5 as well as 2,4, so it must never take both.
	fractional bool
	padded     bool // short rows count
	seen       int
	// first counts the values that prove a decimal point or the day first; second, the opposite.
	first, second int
	assumed       int // values such as 1.234 that would be read with a point, if nothing spoke against it
	open          int // values that cannot be read until another gives proof
}

type survey []tally

func isWhole(t arrow.DataType) bool { return t.ID() == arrow.INT32 || t.ID() == arrow.INT64 }

func isNumber(t arrow.DataType) bool {
	return isWhole(t) || arrow.IsFloating(t.ID()) || t.ID() == arrow.DECIMAL128
}

func newSurvey(s *settings, delimiter byte, fields []arrow.Field) survey {
	tallies := make(survey, len(fields))
	for i, field := range fields {
		id := field.Type.ID()
		tallies[i] = tally{
			initial:    newStyle(s, delimiter, isWhole(field.Type)),
			dates:      (id == arrow.DATE32 || id == arrow.TIMESTAMP) && s.times.Pattern == nil,
			numbers:    isNumber(field.Type) && s.mark == 0,
			fractional: isNumber(field.Type) && !isWhole(field.Type) && s.mark == 0,
			padded:     s.padRows,
		}
	}
	return tallies
}

func (t *tally) inDoubt() bool { return t.open > 0 && t.first+t.second == 0 }

// lacksMark reports whether a column that must not mix decimal marks has shown none.
func (t *tally) lacksMark() bool { return t.fractional && t.first+t.second+t.assumed == 0 }

func (t *tally) needsMore() bool {
	if t.numbers && (t.first >= unanimous && t.second == 0 || t.second >= unanimous && t.first+t.assumed == 0) {
		return false
	}
	return (t.dates || t.numbers) && (t.seen < surveyed || t.inDoubt())
}

// look counts the values of a block, for the columns that still need it.
func (s survey) look(x *index, data []byte, l *layout) {
	var scratch, plain []byte
	points, commas := s.marks()
	fileHasMark := (points == 0) != (commas == 0)
	for i := range s {
		t := &s[i]
		least := l.least
		if t.padded {
			least = l.positions[i] + 1
		}
		// Beyond the first values, only a comma as the delimiter tells the mark well enough to stop looking.
		watches := !fileHasMark && x.delimiter != ','
		for record := 0; record < x.count(); record++ {
			if !t.needsMore() {
				if !watches || !t.lacksMark() {
					break
				}
				record = x.skipWholes(data, record, l.positions[i])
			}
			at := int(x.records[record]) + l.positions[i]
			if n := x.width(record); n < least || n > l.most || x.ends[at+1] == x.ends[at]+1 || x.isBroken(record) {
				continue
			}
			if raw := data[x.ends[at]+1 : x.ends[at+1]]; t.numbers && allDigits(raw) || t.dates && len(raw) > 4 && raw[4] == '-' && allDigits(raw[:4]) {
				t.seen++ // the usual values, which show nothing
				continue
			}
			text, _ := x.cell(data, record, l.positions[i], &scratch)
			text = bytes.TrimSpace(text)
			if len(text) == 0 {
				continue
			}
			t.seen++
			if t.dates {
				t.addDate(text)
			} else {
				plain = t.addNumber(text, plain[:0])
			}
		}
	}
}

// skipWholes returns the next record whose cell is not a short whole number, or else the last one.
func (x *index) skipWholes(data []byte, record, position int) int {
	in, ends := lex.Terminate(data, '\n'), x.ends
	for i, base := range x.records[record : x.count()-1] {
		at := int(base) + position
		if at+1 >= len(ends) {
			return record + i
		}
		if word, misfit := shortCell(in, span{ends[at] + 1, ends[at+1]}); lex.AboveNine(word)|misfit != 0 {
			return record + i
		}
	}
	return x.count() - 1
}

func (t *tally) addDate(text []byte) {
	switch order, open := schema.OrderOf(text); {
	case open:
		t.open++
	case order == schema.DayFirst:
		t.first++
	case order == schema.MonthFirst:
		t.second++
	}
}

func (t *tally) addNumber(text, plain []byte) []byte {
	if amount, ok := CutAmount(text); ok && t.initial.accounting {
		text = amount.Digits
	}
	mark, sure := MarkOf(text)
	if mark == 0 {
		return plain
	}
	plain, ok := AppendPlainNumber(plain, text, mark)
	switch _, err := schema.ParseDouble(plain); {
	case !ok || err != nil:
	case !sure && t.initial.assumed(mark) == 0:
		t.open++
	case !sure:
		t.assumed++
	case mark == '.':
		t.first++
	default:
		t.second++
	}
	return plain
}

// marks counts the values in all columns that prove a decimal point, and a decimal comma.
func (s survey) marks() (points, commas int) {
	for i := range s {
		if t := &s[i]; t.numbers {
			points, commas = points+t.first, commas+t.second
		}
	}
	return points, commas
}

// keepMarks ends the survey of each column that has shown its decimal mark, since rows are now read by it.
func (s survey) keepMarks() {
	for i := range s {
		if t := &s[i]; t.numbers && t.first+t.second > 0 {
			t.seen = max(t.seen, surveyed)
		}
	}
}

// styles returns what the values so far show, and whether later ones could still lift a doubt.
func (s survey) styles() (styles []style, doubt bool) {
	points, commas := s.marks()
	styles = make([]style, len(s))
	for i, t := range s {
		st := &styles[i]
		*st = t.initial
		if t.numbers && t.first+t.second == 0 && (points == 0 || commas == 0) {
			t.first, t.second = points, commas
		}
		doubt = doubt || t.inDoubt()
		switch {
		case t.dates && t.first > 0 && t.second == 0:
			st.times.Order = schema.DayFirst
		case t.dates && t.second > 0 && t.first == 0:
			st.times.Order = schema.MonthFirst
		case t.dates:
		case t.first > t.second:
			st.mark = '.'
		case t.second > t.first+t.assumed:
			st.mark = ','
		case t.lacksMark() && t.open == 0 && t.seen >= surveyed && st.delimiter == ',':
			st.mark = '.'
		case t.second == 0 && (t.assumed == 0 || !t.fractional):
		case t.second == 0 || st.delimiter == ',' || t.first > 0 && st.delimiter != ';':
			st.mark = '.'
		case t.first > 0:
			st.mark = ','
		default: // 1.234 beside 2,5 may be a thousand and more, or a slip
			st.usualPoint, st.usualComma = 0, 0
		}
	}
	return styles, doubt
}
