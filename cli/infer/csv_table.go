package infer

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jobrun/jobrun/internal/codec/csv"
)

// table is the start of a file as one delimiter shows it: a title, perhaps a header, and the first rows.
type table struct {
	options csv.Options
	lines   []line
	width   int     // of most rows
	columns []class // of most cells in each column

	start  int   // the index of the first line below the title
	header *line // nil if there is none
	// assumed says that no number or date tells the header from a row, but only its style.
	assumed bool
	// doubt is why the table cannot be read without a further setting.
	doubt error
}

func newTable(lines []line, options csv.Options) *table {
	t := &table{options: options, lines: lines, width: usualWidth(lines)}
	t.findClasses()
	if options.SkipRows == 0 {
		t.findStart()
	}
	t.findHeader()
	if t.doubt == nil {
		t.doubt = t.checkTitle()
	}
	return t
}

// usualWidth favours wide lines, since a title may have more lines than a short table.
func usualWidth(lines []line) int {
	counts := map[int]int{}
	best, most := 1, 0
	for i := range lines {
		width := lines[i].width()
		if lines[i].fault != nil || width == 1 {
			continue
		}
		counts[width]++
		if score := counts[width] * width * width; counts[width] > 1 && score > most {
			best, most = width, score
		} else if most == 0 {
			best = max(best, width)
		}
	}
	return best
}

func (t *table) fits(l *line) bool { return l.fault == nil && l.width() == t.width }

// findClasses looks at the later rows first, as the earlier ones may be a title or the header.
func (t *table) findClasses() {
	rows := slices.DeleteFunc(slices.Clone(t.lines), func(l line) bool { return !t.fits(&l) })
	if len(rows) == 2 && footerWords().MatchString(rows[1].cell(0)) { // only the header and the totals have this width
		rows = slices.DeleteFunc(slices.Clone(t.lines), func(l line) bool { return l.fault != nil || l.number >= rows[1].number })
	}
	t.columns = make([]class, t.width)
	for i := range t.columns {
		t.columns[i] = usualClass(rows[len(rows)/2:], i)
		if t.columns[i] == emptyClass && len(rows) > 0 && usualClass(rows[1:], i).typed() {
			t.columns[i] = usualClass(rows[1:], i)
		}
	}
}

func usualClass(rows []line, column int) class {
	var counts [classCount]int
	for i := range rows {
		if column < rows[i].width() {
			counts[rows[i].classes[column]]++
		}
	}
	best := emptyClass
	counts[emptyClass] = 0
	for c := textClass; c < classCount; c++ {
		if counts[c] > 0 && counts[c] >= counts[best] {
			best = c
		}
	}
	return best
}

// isHeader reports whether a line is shown to be a header: it has names above numbers or dates.
func (t *table) isHeader(l *line) bool {
	agree, disagree := l.compare(t.columns)
	return disagree > 0 && agree == t.countLabels(l)
}

// countLabels counts the numbers above numbers that may name their columns: years, and series such as 1, 2, 3.
func (t *table) countLabels(l *line) (labels int) {
	whole := func(i int) (int, bool) {
		if i < 0 || i >= l.width() {
			return 0, false
		}
		n, err := strconv.Atoi(l.cell(i))
		return n, err == nil
	}
	for i := range min(l.width(), t.width) {
		n, ok := whole(i)
		before, follows := whole(i - 1)
		after, leads := whole(i + 1)
		if ok && t.columns[i] == numberClass && (isYear(l.cell(i)) || follows && before == n-1 || leads && after == n+1) {
			labels++
		}
	}
	return labels
}

func isYear(text string) bool {
	year, err := strconv.Atoi(text)
	return err == nil && 1900 <= year && year <= 2100
}

// findStart passes over the title.
func (t *table) findStart() {
	t.start = max(0, slices.IndexFunc(t.lines, func(l line) bool { return t.fits(&l) }))
	t.skipPaddedTitle()
	firstRow := slices.IndexFunc(t.lines[t.start:], func(l line) bool { return t.fits(&l) && l.isRow(t.columns) })
	if firstRow > 1 { // a title as wide as the table is set off by an empty line
		above := &t.lines[t.start+firstRow-1]
		if count, _ := above.filled(); above.afterBlank && count == t.width && t.isHeader(above) {
			t.start += firstRow - 1
		}
	}
	if t.isHeader(&t.lines[t.start]) {
		return
	}
	// Rows of another width may come first, and above them a header of another width.
	if i := slices.IndexFunc(t.lines[:t.start], func(l line) bool { return l.isRow(t.columns) }); i >= 0 {
		t.start = i
	}
	if t.start > 0 && t.namesAllCells(&t.lines[t.start-1], t.lines[t.start:]) {
		t.start--
	}
}

// skipPaddedTitle passes over comments, and over a title that a spreadsheet has filled up with empty cells.
func (t *table) skipPaddedTitle() {
	lone := true // each line so far has only its first cell
	for i := t.start; i < len(t.lines); i++ {
		l := &t.lines[i]
		count, reach := l.filled()
		sparse := count*2 <= t.width || l.isComment()
		if t.fits(l) && !sparse {
			allText := !slices.ContainsFunc(t.columns, class.typed)
			if t.isHeader(l) || allText && lone && count == t.width {
				t.start = i
			}
			return
		}
		if t.fits(l) && l.isRow(t.columns) && !l.startsAsText(t.columns) && l.classes[0] != textClass {
			return
		}
		lone = lone && (reach == 1 || !t.fits(l))
	}
}

// namesAllCells reports whether a line of another width than most rows has a name for each of their values.
func (t *table) namesAllCells(l *line, rows []line) bool {
	count, reach := l.filled()
	farthest := 0
	for i := range rows {
		if _, end := rows[i].filled(); t.fits(&rows[i]) || rows[i].width() == l.width() {
			farthest = max(farthest, end)
		}
	}
	sameWidth := slices.ContainsFunc(rows, func(row line) bool { return row.width() == l.width() })
	namesMore := count == reach && !rows[0].afterBlank && t.isHeader(l)
	return l.fault == nil && !l.hasTyped() && count*2 > reach && reach >= farthest && (reach <= t.width || sameWidth || namesMore)
}

func (t *table) findHeader() {
	first := &t.lines[t.start]
	agree, disagree := first.compare(t.columns)
	labels := t.countLabels(first)
	years := t.countYearsAboveOthers(first)
	count, _ := first.filled()
	unnamedIndex := first.cell(0) == "" && count == first.width()-1
	// Numbers that count up as those of no row do may name the columns, and a long series surely does.
	const shortSeries, longSeries = 3, 8
	countsToo := func(row line) bool { return t.countLabels(&row) >= labels }
	rows := t.lines[t.start+1:]
	counts := agree == labels && labels >= shortSeries && len(rows) > 0 && !slices.ContainsFunc(rows, countsToo)
	switch given := t.options.Header; {
	case given == csv.NoHeader:
	case given != "" || t.isHeader(first) || agree == labels && years >= 2 || counts && labels >= longSeries:
		t.header = first
	case counts:
		t.doubt = headerDoubt(first)
	case agree > disagree && agree > years:
	case agree > 0:
		t.doubt = headerDoubt(first)
	case slices.ContainsFunc(t.columns, class.typed) && !unnamedIndex: // it has nothing above the numbers and dates
	case first.hasTyped() || t.resemblesRows(first):
	case t.standsOut(first):
		t.header, t.assumed = first, true
	default:
		t.doubt = headerDoubt(first)
	}
}

func headerDoubt(l *line) error {
	return fmt.Errorf("line %d: %s may be the header or a row; say which with --header=true or --header=false",
		l.number, l.quoted())
}

// countYearsAboveOthers counts the years in a line whose columns hold other numbers.
func (t *table) countYearsAboveOthers(l *line) (years int) {
	for i := range min(l.width(), t.width) {
		isOther := func(row line) bool { return t.fits(&row) && row.classes[i] == numberClass && !isYear(row.cell(i)) }
		if isYear(l.cell(i)) && slices.ContainsFunc(t.lines[t.start+1:], isOther) {
			years++
		}
	}
	return years
}

// resemblesRows reports whether some cell of a line of text is built like another in its column,
// or repeats its neighbour where a row does too.
func (t *table) resemblesRows(first *line) bool {
	if t.start+1 < len(t.lines) && t.lines[t.start+1].text == first.text { // further down, it may be the header again
		return true
	}
	for i := range first.cells {
		own := mask(first.cell(i))
		resembles := func(row line) bool {
			if i >= row.width() || row.text == first.text {
				return false
			}
			repeats := i > 0 && first.cell(i) == first.cell(i-1) && row.cell(i) == row.cell(i-1) && row.cell(i) != ""
			return repeats || mask(row.cell(i)) == own
		}
		if own != "" && slices.ContainsFunc(t.lines[t.start+1:], resembles) {
			return true
		}
	}
	return false
}

var usualName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(^|[^\pL])(id|key|code|value|type|title|label|text|description|comment|notes?|category|status|` +
		`(first|last|user)?name|date|city|country|e?mail|address|url|question|col(umn)?|field)([^\pL]|$)|^[abx]$`)
})

// abbreviation is a value such as USA, whose letter case does not set it apart from Peru.
var abbreviation = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\p{Lu}{1,4}$`)
})

// standsOut reports whether a line of text differs from the rows as names do: by a usual word, by
// letter case or digits, or by not being among the few values that its column repeats.
func (t *table) standsOut(first *line) bool {
	const enough = 8 // rows, for one column to tell
	rows := slices.DeleteFunc(slices.Clone(t.lines[t.start+1:]), func(row line) bool { return row.text == first.text })
	differing := 0
	for i := range first.cells {
		name := first.cell(i)
		texts, filled, alike := map[string]bool{}, 0, false
		for _, row := range rows {
			if i < row.width() && row.cell(i) != "" {
				texts[row.cell(i)], filled, alike = true, filled+1, alike || styleOf(row.cell(i)) == styleOf(name)
			}
		}
		alike = alike || abbreviation().MatchString(name)
		if usualName().MatchString(name) || name != "" && filled >= enough && (!alike || len(texts)*2 <= filled) {
			return true
		}
		if name == "" && i == 0 || name != "" && filled > 0 && !alike {
			differing++
		}
	}
	return len(rows) > 0 && differing*2 >= first.width()
}

// checkTitle returns an error unless the lines above the table are clearly none of its rows.
func (t *table) checkTitle() error {
	if t.start == 0 {
		return nil
	}
	title, first := t.lines[:t.start], &t.lines[t.start]
	last := &title[len(title)-1]
	mayBeHeader := last.width() == 1 && !first.afterBlank && !last.isComment()
	if t.width == 2 && mayBeHeader && (t.header == nil || t.assumed && t.options.Trim) {
		return fmt.Errorf("line %d: %s may be a title above two columns, or the header of one; "+
			"say which with --skip-rows=%d, or with a --delimiter that the file does not hold", last.number, last.quoted(), first.number-1)
	}
	mayBeRow := func(l line) bool { return !l.startsAsText(t.columns) && !l.isComment() }
	// R writes no name for its first column.
	lacksOneName := len(title) == 1 && last.width() == t.width-1 && !last.hasTyped()
	if holdsTable(title) || t.header == nil && !first.afterBlank && !lacksOneName && slices.ContainsFunc(title, mayBeRow) {
		return fmt.Errorf("the lines above line %d, from %s on, do not have the %d cells of the rows below, but may be data; "+
			"if they are a title, say so with --skip-rows=%d, and otherwise split the file",
			first.number, title[0].quoted(), t.width, first.number-1)
	}
	return nil
}

// score says how well the delimiter suits the file: rows have one width, and their cells hold no other
// delimiter. Numbers and dates count for more than text, and a header doubles the score.
func (t *table) score() (score float64) {
	for i := range t.lines {
		l := &t.lines[i]
		if !t.fits(l) {
			continue
		}
		for position, cell := range l.cells {
			switch {
			case l.classes[position].typed():
				score += 1.25 / float64(t.width)
			case cell.Quoted || !strings.ContainsAny(string(cell.Text), ",;\t|\""+t.options.Delimiter):
				score += 1 / float64(t.width)
			default:
				score += 0.1 / float64(t.width)
			}
		}
	}
	if t.header == nil || t.doubt != nil || strings.ContainsAny(strings.ReplaceAll(t.header.text, t.options.Delimiter, ""), ";\t|") {
		return score
	}
	return 2 * score
}
