package infer

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/schema"
)

// class is what a cell roughly holds. It tells a header, a title and a footer from the rows.
type class uint8

const (
	emptyClass class = iota
	textClass
	numberClass
	timeClass
	booleanClass
	classCount
)

func (c class) typed() bool { return c > textClass }

func classOf(text []byte) class {
	if len(text) == 0 || csv.IsNullWord(text) {
		return emptyClass
	}
	if isBool(text) {
		return booleanClass
	}
	if !bytes.ContainsAny(text, "0123456789") {
		return textClass
	}
	for _, mark := range []byte(".,") {
		if _, ok := appendNumber(nil, text, mark); ok {
			return numberClass
		}
	}
	_, err := schema.ParseTimestamp(text, nil)
	if err == nil || errors.Is(err, schema.ErrAmbiguousDate) || errors.Is(err, schema.ErrNanoseconds) {
		return timeClass
	}
	return textClass
}

// line is a copy of a record that is not empty, with the class of each cell.
type line struct {
	number     int
	text       string
	cells      []csv.Cell
	classes    []class
	fault      error
	afterBlank bool
}

func newLine(record *csv.Record, afterBlank bool) line {
	l := line{number: int(record.Line), text: string(record.Text), fault: record.Fault, afterBlank: afterBlank}
	for _, cell := range record.Cells {
		l.cells = append(l.cells, csv.Cell{Text: bytes.Clone(cell.Text), Quoted: cell.Quoted})
		l.classes = append(l.classes, classOf(bytes.TrimSpace(cell.Text)))
	}
	return l
}

func (l *line) width() int { return len(l.cells) }

func (l *line) cell(i int) string { return string(bytes.TrimSpace(l.cells[i].Text)) }

func (l *line) quoted() string { return schema.Quote([]byte(l.text)) }

func (l *line) isComment() bool {
	return strings.HasPrefix(l.text, "# ") || strings.HasPrefix(l.text, "#!")
}

// filled returns how many cells hold something, and how many cells there are up to the last of them.
func (l *line) filled() (count, reach int) {
	for i := range l.cells {
		if l.cell(i) != "" {
			count, reach = count+1, i+1
		}
	}
	return count, reach
}

func (l *line) hasTyped() bool { return slices.ContainsFunc(l.classes, class.typed) }

// compare counts the cells that do and do not have the class of their column, where that is not text.
func (l *line) compare(columns []class) (agree, disagree int) {
	for i, c := range l.classes[:min(l.width(), len(columns))] {
		switch {
		case c == emptyClass || !columns[i].typed():
		case c == columns[i]:
			agree++
		default:
			disagree++
		}
	}
	return agree, disagree
}

func (l *line) isRow(columns []class) bool {
	agree, disagree := l.compare(columns)
	return agree > disagree
}

// startsAsText reports whether the line has text where rows have a number or date.
func (l *line) startsAsText(columns []class) bool {
	return l.classes[0] == textClass && columns[0].typed()
}

// holdsTable reports whether lines that would be skipped have rows of their own, and not only a title or names with their values.
func holdsTable(lines []line) bool {
	run := 0
	for i := range lines {
		l := &lines[i]
		if i == 0 || !slices.Equal(l.classes, lines[i-1].classes) {
			run = 0
		}
		run++
		count, _ := l.filled()
		longest := 30 // lines of text, or names with their values
		switch {
		case count >= 2 && l.classes[0].typed() || count >= 3 && l.hasTyped():
			longest = 1
		case count >= 3:
			longest = 2
		case l.hasTyped():
			longest = 4
		}
		if run > longest {
			return true
		}
	}
	return false
}

var (
	digitRuns  = regexp.MustCompile(`\d+`)
	letterRuns = regexp.MustCompile(`[\pL\pM]+`)
	wordRuns   = regexp.MustCompile(`[^@]+`)
	startsWord = regexp.MustCompile(`^[\pL_]`)
)

// textStyle is what names and values tend to differ in.
type textStyle struct{ startsUpper, hasLower, hasDigit, hasUnderscore bool }

func styleOf(text string) textStyle {
	return textStyle{
		startsUpper:   strings.IndexFunc(text, unicode.IsUpper) == 0,
		hasLower:      strings.ContainsFunc(text, unicode.IsLower),
		hasDigit:      strings.ContainsFunc(text, unicode.IsDigit),
		hasUnderscore: strings.Contains(text, "_"),
	}
}

// mask is equal for texts that are built alike, such as two times of day or two order numbers. Words stand for themselves.
func mask(text string) string {
	switch {
	case strings.Contains(text, "://"):
		return "://"
	case strings.Index(text, "@") > 0:
		return wordRuns.ReplaceAllString(text, "a")
	case !startsWord.MatchString(text) && digitRuns.MatchString(text):
		text = letterRuns.ReplaceAllString(text, "a")
	}
	return digitRuns.ReplaceAllString(text, "9")
}
