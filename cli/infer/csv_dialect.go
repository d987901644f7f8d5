package infer

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jobrun/jobrun/internal/codec/csv"
)

// The delimiter, title and header are taken from the top of the file. It has fewer lines if they are long.
const topLines, fewestTopLines, topBytes = 1000, 4, 1 << 20

var (
	usualDelimiters = []string{",", ";", "|", "\t"}
	rareDelimiter   = regexp.MustCompile(`[|~^§¦\x01\x1f]+|[:#*@$]{2,}|\|[*#@$]\|`)
)

// findTable reads the top of a file with each delimiter that it may have, and returns the reading that suits it best.
func findTable(start []byte, options csv.Options) (*table, error) {
	options.Delimiter = cmp.Or(options.Delimiter, csv.HintedDelimiter(start))
	if options.Delimiter != "" {
		return readTable(start, options)
	}
	var best, single *table
	var bestScore float64
	unsplit := topLines // lines that no usual delimiter splits
	for _, options.Delimiter = range delimitersOf(start) {
		t, err := readTable(start, options)
		if errors.Is(err, errNoRows) && best != nil {
			continue
		} else if err != nil {
			return nil, err
		}
		whole := count(t.lines, func(l line) bool { return l.width() == 1 })
		if whole == len(t.lines) {
			single = cmp.Or(single, t)
			continue
		}
		if slices.Contains(usualDelimiters, options.Delimiter) {
			unsplit = min(unsplit, whole)
		} else if !t.provesRareDelimiter() {
			continue
		}
		// On a tie the comma loses, as it also turns up in numbers and prose.
		if score := t.score(); t.width > 1 && score >= bestScore {
			best, bestScore = t, score
		} else if t.lines[0].width() > 1 {
			best = cmp.Or(best, t)
		}
	}
	if best == nil || single != nil && best.lines[0].width() == 1 && unsplit < topLines && float64(unsplit)/2 > bestScore {
		best = single
	}
	if best == nil {
		return nil, errors.New("no delimiter gives its lines the same number of cells; say which it is, as in --delimiter=';'")
	}
	return best, nil
}

func count[T any](items []T, counts func(T) bool) (n int) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}

// delimitersOf returns the delimiters to try. The unit separator is there for a single column that holds all the usual ones.
func delimitersOf(start []byte) []string {
	counts := map[string]int{}
	for _, found := range rareDelimiter.FindAll(start[:min(len(start), 1<<14)], -1) {
		counts[string(found)]++
	}
	delete(counts, "|")
	rare := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	return slices.Concat(usualDelimiters, rare[:min(len(rare), 2)], []string{"\x1f", ":", " "})
}

// provesRareDelimiter asks more of a delimiter that is often plain text: every line has it equally often,
// and for a colon or space a header shows that the cells are columns.
func (t *table) provesRareDelimiter() bool {
	rows := t.lines[t.start:]
	regular := t.doubt == nil && count(rows, func(l line) bool { return t.fits(&l) })*10 >= len(t.lines)*6
	if d := t.options.Delimiter; d == ":" || d == " " {
		hasUsual := strings.ContainsAny(t.lines[0].text, strings.Join(usualDelimiters, ""))
		return regular && t.start == 0 && t.header != nil && !t.assumed && !hasUsual
	}
	onlyBars := strings.Trim(t.options.Delimiter, "|") == "" // 1||a may well have an empty cell
	return regular && (!onlyBars || t.header != nil || t.width > 2)
}

var errNoRows = errors.New("found no rows to take the columns from")

// readTable reads the top of a file with one delimiter.
func readTable(start []byte, options csv.Options) (*table, error) {
	lines, err := readLines(start, options)
	if err != nil {
		return nil, err
	}
	if isPadded(lines, options.Delimiter) {
		options.Trim = true
		lines, err = readLines(start, options)
	}
	if err == nil && options.Quote == "" && usesApostrophes(lines) {
		options.Quote = "'"
		lines, err = readLines(start, options)
	}
	if err != nil {
		return nil, err
	}
	return newTable(lines, options), nil
}

func readLines(start []byte, options csv.Options) (lines []line, err error) {
	afterBlank, size := false, 0
	err = csv.Scan(bytes.NewReader(start), options, func(record *csv.Record) bool {
		if len(record.Cells) > 0 {
			lines = append(lines, newLine(record, afterBlank))
		}
		afterBlank, size = len(record.Cells) == 0, size+len(record.Text)
		return len(lines) < topLines && (size < topBytes || len(lines) < fewestTopLines)
	})
	if err == nil && len(lines) == 0 {
		err = errNoRows
	}
	return lines, err
}

// isPadded reports whether spaces are layout: they stand beside nearly every delimiter, or the lines are filled to one length.
func isPadded(lines []line, delimiter string) bool {
	var inner, padded int
	aligned := len(lines) > 2
	for i := range lines {
		l := &lines[i]
		for position := 1; position < l.width(); position++ {
			before, after := l.cells[position-1], l.cells[position]
			aligned = aligned && l.width() == lines[0].width() &&
				utf8.RuneCount(before.Text) == utf8.RuneCount(lines[0].cells[position-1].Text)
			if position == l.width()-1 && len(after.Text) == 0 {
				continue
			}
			inner++
			if !before.Quoted && bytes.HasSuffix(before.Text, []byte{' '}) || !after.Quoted && bytes.HasPrefix(after.Text, []byte{' '}) {
				padded++
			}
		}
	}
	return delimiter != " " && padded > 0 && (padded*10 >= inner*8 || aligned)
}

// usesApostrophes reports whether most lines have a cell between apostrophes, and none has one between quotes.
func usesApostrophes(lines []line) bool {
	enclosed := func(l line) bool {
		opens := slices.IndexFunc(l.cells, func(c csv.Cell) bool { return bytes.HasPrefix(c.Text, []byte{'\''}) })
		closes := func(c csv.Cell) bool { return len(c.Text) > 1 && bytes.HasSuffix(c.Text, []byte{'\''}) }
		return opens >= 0 && slices.ContainsFunc(l.cells[opens:], closes)
	}
	quoted := func(l line) bool { return slices.ContainsFunc(l.cells, func(c csv.Cell) bool { return c.Quoted }) }
	return count(lines, enclosed)*2 >= len(lines) && !slices.ContainsFunc(lines, quoted)
}
