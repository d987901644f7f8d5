package csv

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// layout says which cell of a record holds each column.
type layout struct {
	positions []int
	// A record has from least to most cells. Those from named on must be empty.
	least, named, most int
	headed             bool
}

func positional(columns int) *layout {
	l := &layout{positions: make([]int, columns), least: columns, named: columns, most: columns}
	for i := range l.positions {
		l.positions[i] = i
	}
	return l
}

// loosely returns a name without its letter case, spaces and joining marks, so that "Order ID" finds order_id.
func loosely(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '_' || r == '-' || r == '\ufeff' {
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, name)
}

// spellings lists the ways to compare names, from the strictest.
var spellings = [...]func(string) string{
	strings.TrimSpace,
	func(name string) string { return strings.ToLower(strings.TrimSpace(name)) },
	loosely,
}

// matchHeader finds each column among a header's names. It also returns how many it found.
func matchHeader(fields []arrow.Field, names []string) (l *layout, found int, err error) {
	l = &layout{positions: slices.Repeat([]int{-1}, len(fields)), least: len(names), named: len(names), most: len(names), headed: true}
	taken := make([]bool, len(names))
	for _, spell := range spellings {
		if found == len(fields) {
			break
		}
		places := make(map[string][]int, len(names))
		for i, name := range names {
			if key := spell(name); !taken[i] && key != "" {
				places[key] = append(places[key], i)
			}
		}
		for i, field := range fields {
			at := places[spell(field.Name)]
			if l.positions[i] >= 0 || len(at) == 0 || taken[at[0]] {
				continue
			}
			if len(at) > 1 {
				err = fmt.Errorf("the header has the column %q twice, as cells %d and %d; rename one, or set header: skip and declare every column in order", field.Name, at[0]+1, at[1]+1)
			}
			l.positions[i], taken[at[0]] = at[0], true
			found++
		}
	}
	if found < len(fields) {
		return nil, found, &missingError{fields, l.positions, names}
	}
	for l.least > 1 && strings.TrimSpace(names[l.least-1]) == "" {
		l.least--
	}
	return l, found, err
}

type missingError struct {
	fields    []arrow.Field
	positions []int
	names     []string
}

func (e *missingError) Error() string {
	var missing []string
	for i, field := range e.fields {
		if e.positions[i] < 0 {
			missing = append(missing, field.Name)
		}
	}
	remedy := "correct the schema or the file"
	switch line := strings.Join(e.names, ""); {
	case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
		remedy = "the file is not UTF-8 text; set encoding, or compression if it is packed"
	case len(missing) == len(e.fields) && len(e.names) == 1:
		remedy = "set delimiter, or header: false if there is no header"
	case len(missing) == len(e.fields):
		remedy = "correct the schema, or set header: false if there is no header, or header: skip to ignore its names"
	}
	return fmt.Sprintf("the header has no column %s; it has %s: %s", listNames(missing), listNames(e.names), remedy)
}

func listNames(names []string) string {
	const longest = 20
	var quoted []string
	for _, name := range names[:min(len(names), longest)] {
		quoted = append(quoted, schema.Quote([]byte(name)))
	}
	if len(names) > longest {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-longest))
	}
	return strings.Join(quoted, ", ")
}

// topRecords is how far down a file its header may be, and how many records show its delimiter.
const topRecords = 100

// usualDelimiters are those that a file may have without a setting.
const usualDelimiters = ",;\t|"

// top is the start of a file, read with one delimiter.
type top struct {
	index
	data      []byte
	hintLines int
}

// hint is what the settings and a sep= line say before the header is looked for.
type hint struct {
	delimiter byte // 0 if it is to be found
	lines     int  // that the sep= line took
}

// readTop returns the first records of data for each delimiter that it may have.
func readTop(data []byte, given hint, s *syntax) []*top {
	candidates := []byte(usualDelimiters)
	if given.delimiter != 0 {
		candidates = []byte{given.delimiter}
	}
	var tops []*top
	for _, c := range candidates {
		t := &top{data: data, hintLines: given.lines}
		t.reset(dialect{delimiter: c, syntax: s})
		tops = append(tops, t)
	}
	return tops
}

// has reports whether the record exists, and scans as far as it.
func (t *top) has(record int, ended bool) bool {
	for t.count() <= record {
		if record >= topRecords || !t.scanRecord(t.data, ended) {
			return false
		}
	}
	return true
}

func (t *top) usable(record int) bool {
	return !t.isBroken(record) && !t.isBlank(t.text(t.data, record))
}

// header returns a record's names, and the dialect that they show.
func (t *top) header(record int) ([]string, dialect) {
	spaced := index{}
	spaced.reset(dialect{t.delimiter, t.delimiter != ' ', t.syntax})
	line := t.text(t.data, record)
	spaced.scanRecord(line, true)
	d := spaced.dialect
	d.spaced = d.spaced && spaced.width(0) > 1 && len(spaced.broken) == 0
	for _, end := range spaced.ends[1:spaced.width(0)] {
		d.spaced = d.spaced && bytes.HasPrefix(line[end+1:], []byte{' '})
	}
	if d.spaced {
		return spaced.cells(line, 0), d
	}
	return t.cells(t.data, record), t.dialect
}

// heading is what the start of a file shows.
type heading struct {
	dialect
	layout *layout
	body   int // where the rows start
}

var (
	errNeedMore = errors.New("more of the file is needed")
	errNoHeader = fmt.Errorf("there is no header in the first %d lines; set skip_rows if it stands further down", topRecords)
)

// findHeader takes the first record that names every column, with whichever delimiter does that.
// It returns the position of the nearest miss with an error.
func (p *plan) findHeader(tops []*top, ended bool) (h heading, err error) {
	best, widest := -1, 0
	var chosen *top
	exhausted := true
	for record := range topRecords {
		for _, t := range tops {
			if !t.has(record, ended) {
				exhausted = ended || exhausted && t != tops[0]
				continue
			}
			if t.isBlank(t.text(t.data, record)) {
				continue
			}
			names, d := t.header(record)
			l, found, fault := matchHeader(p.fields, names)
			if found > best || found == best && len(names) > widest && (record == 0 || found > 0) {
				best, widest, chosen, err = found, len(names), t, fault
				h = (heading{d, l, t.start(record + 1)})
				if err != nil {
					h.body = t.start(record)
				}
			}
		}
		if best == len(p.fields) && err == nil {
			if at, err := p.checkTitle(chosen, record, h.layout); err != nil {
				h.body = at
				return h, err
			}
		}
		if best == len(p.fields) {
			return h, err
		}
	}
	if !exhausted {
		return h, errNeedMore
	}
	if best < 0 && tops[0].count() == topRecords {
		return h, errNoHeader
	}
	return h, err
}

// mostRegular returns the reading that gives the most records the wanted number of cells.
func mostRegular(tops []*top, ended bool, wanted int) (best *top, found bool) {
	best, most := tops[0], 0
	for _, t := range tops {
		count := 0
		for record := 0; wanted > 1 && t.has(record, ended); record++ {
			count += is(t.usable(record) && t.width(record) == wanted)
		}
		// On a tie the comma loses, as it also turns up in numbers and prose.
		if count > most || count == most && count > 0 && best.delimiter == ',' {
			best, most = t, count
		}
	}
	return best, most > 0
}

// skipHeader starts the rows after the first record that is not empty.
func skipHeader(t *top, ended bool, l *layout) (heading, error) {
	for record := 0; t.has(record, ended); record++ {
		if !t.isBlank(t.text(t.data, record)) {
			_, d := t.header(record)
			return heading{d, l, t.start(record + 1)}, nil
		}
	}
	if t.count() == topRecords {
		return heading{}, errNoHeader
	}
	if !ended {
		return heading{}, errNeedMore
	}
	return heading{}, nil
}

// cutHint reads the line with which Excel is told the delimiter: sep=;
func cutHint(data []byte) (delimiter byte, size int) {
	line, _, _ := bytes.Cut(data, []byte{'\n'})
	hint := bytes.TrimPrefix(line, []byte{'"'})
	if len(hint) < 5 || !bytes.EqualFold(hint[:4], []byte("sep=")) || !canDelimit(hint[4]) ||
		len(bytes.Trim(hint[5:], "\"\r "+string(hint[4:5]))) > 0 {
		return 0, 0
	}
	return hint[4], min(len(line)+1, len(data))
}
