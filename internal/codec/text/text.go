// Package text reads and writes rows as plain text: in Siddhi's shape, which is
// name:value pairs with a comma and a line break between them, or by a template.
package text

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// rule is the line that parts the rows of one message or file.
const rule = "\n~~~~~~~~~~"

// Options are the settings for reading. All may be left out.
type Options struct {
	// Template has {{column}} where each value stands.
	Template string
	Dates    *schema.DatePattern
}

func checkFlat(columns []arrow.Field) error {
	for _, field := range columns {
		if _, nested := field.Type.(arrow.NestedType); nested {
			return fmt.Errorf("format text cannot hold the nested column %q; flatten or explode it, or use json", field.Name)
		}
	}
	return nil
}

type decoder struct {
	target codec.Target
	dates  *schema.DatePattern
	fields []arrow.Field
}

// NewDecoder returns a decoder of messages.
func NewDecoder(target codec.Target, options Options) (codec.Decoder, error) {
	d := decoder{target, options.Dates, target.Schema.Fields()}
	if err := checkFlat(d.fields); err != nil {
		return nil, err
	}
	if options.Template != "" {
		return newTemplateDecoder(d, options.Template)
	}
	return &d, nil
}

// NewSplitter reads a file. With a template each record has as many lines as that has.
func NewSplitter(r io.Reader, target codec.Target, options Options) (codec.Splitter, error) {
	options.Template = strings.TrimSuffix(options.Template, "\n")
	records, err := NewDecoder(target, options)
	cut := cutAtRule
	if options.Template != "" {
		cut = skippingBlankLines(codec.CutLines(strings.Count(options.Template, "\n") + 1))
	}
	return &codec.RecordSplitter{Reader: r, Cut: cut, Decoder: records}, err
}

// cutAtRule is a codec.Cut.
func cutAtRule(data []byte, atEOF bool) (used int, record []byte, _ error) {
	for from := 0; ; {
		at := bytes.Index(data[from:], []byte(rule))
		if at < 0 {
			if !atEOF {
				return 0, nil, nil
			}
			used, record = len(data), data
			break
		}
		from += at + len(rule)
		if rest := bytes.TrimPrefix(data[from:], []byte{'\r'}); len(rest) > 0 && rest[0] == '\n' {
			used, record = len(data)-len(rest)+1, data[:from-len(rule)]
			break
		} else if len(rest) == 0 && atEOF {
			used, record = len(data), data[:from-len(rule)]
			break
		}
	}
	record = bytes.TrimSpace(record)
	if len(record) == 0 {
		return used, nil, nil
	}
	return used, record, nil
}

func (d *decoder) Decode(messages [][]byte) codec.Decoded {
	rows := codec.NewRowSet(d.target, len(messages), d.dates)
	seen := make([]bool, len(d.fields))
	return rows.Decode(len(messages), func(unit int) (count int, err error) {
		for message := messages[unit]; len(message) > 0 && err == nil; {
			used, record, _ := cutAtRule(message, true)
			message = message[used:]
			if record != nil {
				count, err = count+1, d.appendRow(rows, record, seen)
			}
		}
		if count == 0 {
			return 0, errors.New("the message is empty")
		}
		return count, err
	})
}

// cutPair cuts at the first comma that ends a line.
func cutPair(record []byte) (pair, rest []byte) {
	for from := 0; ; {
		at := bytes.IndexByte(record[from:], '\n')
		if at < 0 {
			return bytes.TrimSuffix(record, []byte{','}), nil
		}
		from += at + 1
		if pair, ok := bytes.CutSuffix(codec.TrimLineEnd(record[:from]), []byte{','}); ok {
			return pair, record[from:]
		}
	}
}

func (d *decoder) appendRow(rows *codec.RowSet, record []byte, seen []bool) error {
	clear(seen)
	for guess, rest := 0, record; len(rest) > 0; {
		var pair []byte
		pair, rest = cutPair(rest)
		name, value, ok := bytes.Cut(pair, []byte{':'})
		if !ok {
			return fmt.Errorf("%s is not name:value", schema.Quote(pair))
		}
		i := d.column(bytes.TrimSpace(name), guess)
		if i < 0 {
			continue
		}
		if seen[i] {
			return fmt.Errorf("column %q occurs twice", d.fields[i].Name)
		}
		if err := appendValue(rows, rows.Columns[i], &d.fields[i], bytes.TrimSpace(value)); err != nil {
			return err
		}
		seen[i], guess = true, i+1
	}
	if !slices.Contains(seen, true) {
		return fmt.Errorf("%s holds none of the schema's columns", schema.Quote(record))
	}
	for i := range seen {
		if !seen[i] {
			if err := rows.AppendNull(rows.Columns[i], &d.fields[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *decoder) column(name []byte, guess int) int {
	if guess < len(d.fields) && d.fields[guess].Name == string(name) {
		return guess
	}
	found := -1
	for i := len(d.fields) - 1; i >= 0; i-- {
		if d.fields[i].Name == string(name) {
			return i
		} else if strings.EqualFold(d.fields[i].Name, string(name)) {
			found = i
		}
	}
	return found
}

func appendValue(rows *codec.RowSet, column *schema.Builder, field *arrow.Field, value []byte) error {
	switch {
	case len(value) == 0 || string(value) == "null":
		return rows.AppendNull(column, field)
	case len(value) > 1 && value[0] == '"' && value[len(value)-1] == '"':
		value = value[1 : len(value)-1]
	case value[0] == '"' || bytes.IndexByte(value, '\n') >= 0:
		return fmt.Errorf("column %q: %s does not end with a comma and a line break", field.Name, schema.Quote(value))
	}
	return rows.AppendParsed(column, field, value)
}

type encoder struct {
	labels []string
	quoted []bool
}

// NewEncoder returns an encoder that makes a message of each row, in Siddhi's shape.
func NewEncoder(columns *arrow.Schema) (codec.Encoder, error) {
	var e encoder
	for i, field := range columns.Fields() {
		if strings.ContainsAny(field.Name, ":\n") {
			return nil, fmt.Errorf("format text cannot hold a column named %q; rename it", field.Name)
		}
		label := field.Name + ":"
		if i > 0 {
			label = ",\n" + label
		}
		isText := slices.Contains([]arrow.Type{arrow.STRING, arrow.BINARY, arrow.DATE32, arrow.TIMESTAMP}, field.Type.ID())
		e.labels, e.quoted = append(e.labels, label), append(e.quoted, isText)
	}
	return e, checkFlat(columns.Fields())
}

// NewFileEncoder writes a line of tildes after each row.
func NewFileEncoder(columns *arrow.Schema) (codec.TextEncoder, error) {
	records, err := NewEncoder(columns)
	return &codec.RecordWriter{
		Encoder: records,
		Append:  func(dst, record []byte) ([]byte, error) { return append(append(dst, record...), rule+"\n"...), nil },
	}, err
}

func (e encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	columns := record.Columns()
	return codec.EncodeRows(int(record.NumRows()), out, func(dst []byte, row int) ([]byte, error) {
		for i, column := range columns {
			dst = append(dst, e.labels[i]...)
			switch texts, isString := column.(*array.String); {
			case column.IsNull(row):
				dst = append(dst, "null"...)
			case isString && holdsSeparator(texts.Value(row)):
				return nil, fmt.Errorf("column %q holds a line break after a comma or before tildes, which format text cannot escape", record.ColumnName(i))
			case e.quoted[i]:
				dst = append(schema.AppendText(append(dst, '"'), column, row), '"')
			default:
				dst = schema.AppendText(dst, column, row)
			}
		}
		return dst, nil
	})
}

func holdsSeparator(value string) bool {
	return strings.IndexByte(value, '\n') >= 0 &&
		(strings.Contains(value, ",\n") || strings.Contains(value, ",\r\n") || strings.Contains(value, rule))
}
