package infer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/jobrun/jobrun/internal/codec/csv"
)

// longestFooter is the most lines that are taken for a footer.
const longestFooter = 30

// body gathers what all rows of a table show, and finds its footer.
type body struct {
	*table
	cells []csvColumn
	rows  int
	// A row has from least to most cells. Narrowest is the fewest that one had.
	least, most, narrowest int
	// short counts the rows with fewer cells than the header has names.
	short      int
	firstShort line
	// enclosed counts the cells that have a quote at both ends even though quotes are read as text.
	enclosed int
	// footer holds the last lines that do not look like rows. They become rows if one follows.
	footer []line
}

// quoteError is a fault that another quote or escape setting may lift.
type quoteError struct{ error }

func readBody(t *table, options csv.Options, content io.Reader) (*body, error) {
	b := &body{table: t, least: t.width, most: t.width}
	if t.header != nil {
		_, b.least = t.header.filled()
		b.most = max(t.width, t.header.width())
	}
	b.cells, b.narrowest = make([]csvColumn, b.most), b.most
	atHeader, afterBlank := t.header != nil, false
	var fault error
	err := csv.Scan(content, options, func(record *csv.Record) bool {
		switch {
		case len(record.Cells) == 0:
		case !utf8.Valid(record.Text):
			fault = notUTF8(int(record.Line))
		case atHeader:
			atHeader = false
		case t.header != nil && string(record.Text) == t.header.text && (t.assumed || t.width > 1):
			fault = fmt.Errorf("line %d repeats the header; if files were joined, read the parts with a wildcard or take "+
				"the line out, and if it is a row, so is the first: say --header=false", record.Line)
		case options.SkipFooter == 0 && b.mayBeFooter(record):
			b.footer = append(b.footer, newLine(record, afterBlank))
			fault = b.addHeld(len(b.footer) - longestFooter)
		case len(b.footer) == 0 && record.Fault == nil && len(record.Cells) == b.most:
			b.addCells(record.Cells)
		default:
			b.footer = append(b.footer, newLine(record, afterBlank))
			fault = b.addHeld(len(b.footer))
		}
		afterBlank = len(record.Cells) == 0
		return fault == nil
	})
	if err := errors.Join(err, fault); err != nil {
		return nil, err
	}
	if err := b.settleFooter(); err != nil {
		return nil, err
	}
	return b, nil
}

func notUTF8(line int) error {
	return fmt.Errorf("line %d is not UTF-8; name the file's character set, as in --encoding windows-1252", line)
}

var footerWords = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(#|[-=*_]{3}|\(?\d+ (rows?|records?|lines?)\b|\x1a$|t$|` +
		`\W*((grand |sub)?totals?|sum|summe|gesamt|saldo|(closing|ending) balance|end|eof|trailer|trl|footer|` +
		`(row |record )?count|rows|records|source|generated|exported|printed)\b)`)
})

// mayBeFooter must be quick for a row. A line as wide as the rows must have its words where they have numbers or dates.
func (b *body) mayBeFooter(record *csv.Record) bool {
	if width := len(record.Cells); record.Fault != nil || width < b.least || width > b.most+1 {
		return true
	}
	first := bytes.TrimSpace(record.Cells[0].Text)
	if !b.columns[0].typed() || len(first) == 0 || isDigit(first[0]) || classOf(first) != textClass {
		return false
	}
	lone := b.width > 2 && !slices.ContainsFunc(record.Cells[1:], func(c csv.Cell) bool { return len(c.Text) > 0 })
	return lone || len(b.footer) > 0 || footerWords().Match(first)
}

// addHeld makes rows of the first n lines that were held back.
func (b *body) addHeld(n int) error {
	for ; n > 0; n-- {
		l := &b.footer[0]
		if l.fault != nil {
			return quoteError{fmt.Errorf("line %d: %w", l.number, l.fault)}
		}
		_, reach := l.filled()
		if reach > b.most && b.header == nil && b.options.ShortRows == csv.Pad {
			b.cells, b.most = append(b.cells, make([]csvColumn, reach-b.most)...), reach
		}
		if reach > b.most || l.width() > b.most+1 {
			return quoteError{fmt.Errorf("line %d has %d cells, but the table has %d columns; a value with %q in it needs quotes "+
				"or --escape, --skip-rows or --skip-footer drop lines that are no rows, "+
				"and without a header --short-rows=pad takes rows of any width",
				l.number, l.width(), b.most, b.options.Delimiter)}
		}
		if l.width() < b.least {
			if b.short == 0 {
				b.firstShort = *l
			}
			b.short++
			agree, disagree := l.compare(b.columns)
			if b.options.ShortRows == "" && (disagree > 0 || l.width() == 1 || b.header == nil && agree == 0) {
				return b.shortError(l)
			}
		}
		b.addCells(l.cells)
		b.footer = b.footer[1:]
	}
	return nil
}

func (b *body) shortError(l *line) error {
	return quoteError{fmt.Errorf("line %d: %s has %d of the table's %d cells; if it is a row, "+
		"--short-rows=pad makes the rest null, and if it is not, --skip-rows or --skip-footer drop lines at either end",
		l.number, l.quoted(), l.width(), b.least)}
}

func (b *body) addCells(cells []csv.Cell) {
	b.rows++
	b.narrowest = min(b.narrowest, len(cells))
	for i, cell := range cells[:min(len(cells), b.most)] {
		b.cells[i].add(cell)
		if n := len(cell.Text); n > 1 && cell.Text[0] == '"' && cell.Text[n-1] == '"' {
			b.enclosed++
		}
	}
}

// settleFooter keeps as the footer only the lines from one that is clearly no row.
func (b *body) settleFooter() error {
	start := slices.IndexFunc(b.footer, b.startsFooter)
	if start < 0 || holdsTable(b.footer[start:]) {
		start = len(b.footer)
	}
	if err := b.addHeld(start); err != nil {
		return err
	}
	if b.short == 1 && b.options.ShortRows == "" { // one alone is more likely damage than a habit of the program that wrote the file
		return b.shortError(&b.firstShort)
	}
	return nil
}

func (b *body) startsFooter(l line) bool {
	switch {
	case footerWords().MatchString(l.cell(0)):
		return l.classes[0] == textClass || l.width() == 1
	case l.fault != nil || l.isRow(b.columns):
		return false
	}
	isSentence := l.startsAsText(b.columns) && l.width() <= b.most && strings.Contains(l.cell(0), " ")
	return l.afterBlank || isSentence
}

// footerLines counts lines as skip_footer does.
func (b *body) footerLines() (n int) {
	for i := range b.footer {
		for text := range strings.Lines(b.footer[i].text) {
			if strings.TrimSpace(strings.ReplaceAll(text, b.options.Delimiter, "")) != "" {
				n++
			}
		}
	}
	return n
}
