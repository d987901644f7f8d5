package text

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// templateDecoder reads each value up to the first place where the text after its hole occurs.
type templateDecoder struct {
	decoder
	prefix []byte
	holes  []hole
}

type hole struct {
	column int
	then   []byte
}

func newTemplateDecoder(base decoder, template string) (codec.Decoder, error) {
	parts := strings.Split(strings.TrimSuffix(template, "\n"), "{{")
	d := &templateDecoder{decoder: base, prefix: []byte(parts[0])}
	filled := make([]bool, len(d.fields))
	for i, part := range parts[1:] {
		name, then, closed := strings.Cut(part, "}}")
		column, err := schema.Find(d.fields, strings.Trim(name, " `"))
		switch {
		case !closed:
			return nil, fmt.Errorf("the template's {{%s is not closed", part)
		case err != nil:
			return nil, fmt.Errorf("a template for reading takes only column names: %w", err)
		case filled[column]:
			return nil, fmt.Errorf("the template has column %q twice", name)
		case then == "" && i < len(parts)-2:
			return nil, fmt.Errorf("the template needs some text after {{%s}}, to tell where that value ends", name)
		}
		d.holes, filled[column] = append(d.holes, hole{column, []byte(then)}), true
	}
	if missing := slices.Index(filled, false); missing >= 0 {
		return nil, fmt.Errorf("the template has no {{%s}}; add it, or take the column out of the schema", d.fields[missing].Name)
	}
	return d, nil
}

func (d *templateDecoder) Decode(messages [][]byte) codec.Decoded {
	rows := codec.NewRowSet(d.target, len(messages), d.dates)
	return rows.Decode(len(messages), func(unit int) (int, error) {
		message := messages[unit]
		rest, ok := bytes.CutPrefix(codec.TrimLineEnd(message), d.prefix)
		if !ok {
			return 0, fmt.Errorf("the text does not start with the template's %q", d.prefix)
		}
		for i, hole := range d.holes {
			var value []byte
			if i == len(d.holes)-1 {
				value, ok = bytes.CutSuffix(rest, hole.then)
			} else {
				value, rest, ok = bytes.Cut(rest, hole.then)
			}
			field := &d.fields[hole.column]
			if !ok {
				return 0, fmt.Errorf("the text lacks the template's %q after column %q", hole.then, field.Name)
			}
			if err := appendHole(rows, rows.Columns[hole.column], field, value); err != nil {
				return 0, err
			}
		}
		return 1, nil
	})
}

func appendHole(rows *codec.RowSet, column *schema.Builder, field *arrow.Field, value []byte) error {
	if field.Type.ID() != arrow.STRING {
		value = bytes.TrimSpace(value)
		if len(value) == 0 {
			return rows.AppendNull(column, field)
		}
	}
	return rows.AppendParsed(column, field, value)
}

func skippingBlankLines(cut codec.Cut) codec.Cut {
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if blank := len(data) - len(bytes.TrimLeft(data, "\r\n")); blank > 0 {
			return blank, nil, nil
		}
		return cut(data, atEOF)
	}
}
