package xlsx

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Layout is how rows become a sheet.
type Layout struct {
	Sheet  string
	Header bool
	// Zone is the one in which instants are shown. Nil is UTC.
	Zone   *time.Location
	Fields []arrow.Field
}

// Check returns what keeps the layout from being written.
func (l Layout) Check() error {
	if len(l.Fields) > mostColumns {
		return fmt.Errorf("a sheet holds at most %d columns", mostColumns)
	}
	return checkSheetName(l.Sheet)
}

// Capacity returns how many rows a sheet holds, apart from any header.
func Capacity(header bool) int {
	if header {
		return mostRows - 1
	}
	return mostRows
}

// Writer writes a workbook with one sheet.
type Writer struct {
	Layout
	archive *zip.Writer
	// sheet is nil until the first rows have shown how wide the columns are.
	sheet   io.Writer
	letters [][]byte
	rows    int
	// number is that of the current row.
	data, number, text []byte
}

// NewWriter starts a workbook.
func NewWriter(w io.Writer, layout Layout) *Writer {
	writer := &Writer{Layout: layout, archive: newArchive(w)}
	for i := range layout.Fields {
		writer.letters = append(writer.letters, appendColumnName(nil, i))
	}
	return writer
}

// start takes the columns of the first rows, or none.
func (w *Writer) start(columns []column, rows int) (err error) {
	if err := writeFrame(w.archive, []string{w.Sheet}); err != nil {
		return err
	}
	w.sheet, err = w.archive.CreateHeader(partHeader(sheetPart(0)))
	w.data = append(w.data, prologue+`<worksheet xmlns="`+mainNamespace+`">`...)
	if w.Header {
		w.data = append(w.data, `<sheetViews><sheetView workbookViewId="0">`+
			`<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>`...)
	}
	w.data = append(w.data, "<cols>"...)
	for i, field := range w.Fields {
		const sample, narrowest, widest, margin = 1000, 8, 60, 2
		width := max(narrowest, utf8.RuneCountInString(field.Name))
		for row := range min(rows, sample) {
			if !columns[i].IsNull(row) {
				w.text = columns[i].Append(w.text[:0], row)
				width = max(width, utf8.RuneCount(w.text))
			}
		}
		w.data = fmt.Appendf(w.data, `<col min="%[1]d" max="%[1]d" width="%d" customWidth="1"/>`,
			i+1, min(max(width, leastWidth(field.Type)), widest)+margin)
	}
	w.data = append(w.data, "</cols><sheetData>"...)
	if w.Header {
		w.startRow()
		for i, field := range w.Fields {
			w.appendText(i, []byte(field.Name), headerStyle)
		}
		w.data = append(w.data, "</row>"...)
	}
	return err
}

// leastWidth leaves room for later values that Excel would show as ###.
func leastWidth(t arrow.DataType) int {
	switch t := t.(type) {
	case *arrow.TimestampType:
		return len("2006-01-02 15:04:05.000")
	case *arrow.Decimal128Type:
		return min(int(t.Precision), mostDigits) + len("-.")
	case *arrow.Int32Type, *arrow.Int64Type, *arrow.Date32Type:
		return len("2006-01-02")
	}
	return 0
}

func (w *Writer) startRow() {
	w.rows++
	w.number = strconv.AppendInt(w.number[:0], int64(w.rows), 10)
	w.data = append(append(append(w.data, `<row r="`...), w.number...), `">`...)
}

// Write adds rows, of which none may be among those that [Unfit] returns.
func (w *Writer) Write(record arrow.Record) error {
	rows := int(record.NumRows())
	columns := columnsOf(record)
	if w.sheet == nil {
		if err := w.start(columns, rows); err != nil {
			return err
		}
	}
	if w.rows+rows > mostRows {
		return errors.New("a sheet holds at most 1,048,576 rows with its header; " +
			"put {{part}} in the path to spread the rows over several files, or write Parquet or CSV")
	}
	for row := range rows {
		w.startRow()
		for i := range columns {
			if !columns[i].IsNull(row) {
				w.appendCell(i, &columns[i], row)
			}
		}
		w.data = append(w.data, "</row>"...)
		if len(w.data) >= 64<<10 {
			if err := w.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Writer) flush() error {
	_, err := w.sheet.Write(w.data)
	w.data = w.data[:0]
	return err
}

// Close ends the workbook.
func (w *Writer) Close() error {
	if w.sheet == nil {
		if err := w.start(nil, 0); err != nil {
			return err
		}
	}
	w.data = append(w.data, "</sheetData></worksheet>"...)
	if err := w.flush(); err != nil {
		return err
	}
	return w.archive.Close()
}

// Unfit returns the rows with a value that is too long for a cell.
func Unfit(record arrow.Record) (failed []schema.RowError) {
	columns := columnsOf(record)
	var text []byte
	for i := range columns {
		c := &columns[i]
		if _, fixed := c.values.DataType().(arrow.FixedWidthDataType); fixed {
			continue
		}
		for row := range int(record.NumRows()) {
			if c.IsNull(row) {
				continue
			}
			text = c.Append(text[:0], row)
			if len(text) > mostCharacters && lengthInUTF16(text) > mostCharacters {
				err := fmt.Errorf("column %s: the value has %d characters, but a cell holds at most 32,767",
					record.ColumnName(i), lengthInUTF16(text))
				failed = append(failed, schema.RowError{Row: row, Err: err})
			}
		}
	}
	return codec.SortRows(failed)
}
