package csv

import (
	"errors"
	"io"

	"github.com/jobrun/jobrun/internal/codec/lex"
)

// Record is one record of a file, as text.
type Record struct {
	Line  int64
	Text  []byte
	Cells []Cell // none if the record is empty, or nothing but delimiters
	// Fault is set if the record's quotes make it a reject.
	Fault error
}

// Cell is the content of a cell.
type Cell struct {
	Text   []byte
	Quoted bool
}

// Scan reads a file as a job does, but without a schema, and takes a header for a record like any other.
// It stops when visit returns false. A record is valid only during the call.
func Scan(r io.Reader, options Options, visit func(*Record) bool) error {
	s, err := options.check(nil, true)
	if err != nil {
		return err
	}
	f := file{settings: s, reader: lex.NewReader(r)}
	err = f.start(func([]byte, hint, bool) (heading, error) {
		return heading{dialect: s.dialect(), layout: positional(1)}, nil
	})
	var record Record
	var scratches [][]byte
	for goOn := true; goOn && err == nil; {
		var b block
		b.chunk, b.index, err = f.next()
		if err != nil {
			break
		}
		for unit := 0; unit < b.index.count() && goOn; unit++ {
			record = Record{Line: b.Line(unit), Text: b.Text(unit), Cells: record.Cells[:0]}
			record.Fault = b.index.quoteFault(b.chunk.Data, unit, s.doubtsQuotes)
			width := b.index.width(unit) * is(!f.isBlank(record.Text))
			for position := range width {
				if position == len(scratches) {
					scratches = append(scratches, nil)
				}
				text, quoted := b.index.cell(b.chunk.Data, unit, position, &scratches[position])
				record.Cells = append(record.Cells, Cell{text, quoted})
			}
			goOn = visit(&record)
		}
		b.Release()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// HintedDelimiter returns the delimiter that a first line such as sep=; names, or else nothing.
func HintedDelimiter(start []byte) string {
	if delimiter, _ := cutHint(start); delimiter != 0 {
		return string(rune(delimiter))
	}
	return ""
}
