package csv

import (
	"bytes"
	"errors"
	"slices"
	"sync"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// Decoder reads messages that hold one or more records. Each value must have
// one meaning by itself, since messages have no common style.
type Decoder struct {
	plan    *plan
	styles  []style
	layout  *layout // without a header
	buffers sync.Pool
}

// NewDecoder returns a decoder, or the fault in the options.
func NewDecoder(target codec.Target, options Options) (*Decoder, error) {
	p, err := newPlan(target, options, false)
	if err != nil {
		return nil, err
	}
	d := &Decoder{plan: p, layout: positional(len(p.fields))}
	d.styles, _ = newSurvey(&p.settings, p.dialect().delimiter, p.fields).styles()
	d.buffers.New = func() any { return new([]byte) }
	return d, nil
}

var errNoRecord = errors.New("the message is empty")

// table returns a message without the lines that the settings skip.
func (d *Decoder) table(message []byte) []byte {
	if d.plan.skipRows+d.plan.skipFooter == 0 {
		return message
	}
	start, lacking := skipLines(message, d.plan.skipRows)
	if lacking > 0 {
		return nil
	}
	return d.plan.dialect().withoutFooter(message[start:], d.plan.skipFooter, true)
}

// Decode implements codec.Decoder.
func (d *Decoder) Decode(messages [][]byte) codec.Decoded {
	x, buffer := indexes.Get().(*index), d.buffers.Get().(*[]byte)
	x.reset(d.plan.dialect())
	data, units := (*buffer)[:0], make([]int32, 0, len(messages))
	for unit, message := range messages {
		if len(message) > schema.MaxRecordBytes {
			message = nil
		}
		message = d.table(message)
		data = append(data, message...)
		if !bytes.HasSuffix(message, []byte{'\n'}) {
			data = append(data, '\n')
		}
		for x.scan(data, true); len(units) < x.count(); {
			units = append(units, int32(unit))
		}
	}
	data = slices.Grow(data, lex.Padding)

	rows := d.plan.begin(x, data, d.styles)
	l, header := d.layout, []byte(nil)
	for first, end := 0, 0; first < len(units); first = end {
		for end < len(units) && units[end] == units[first] {
			end++
		}
		message := messages[units[first]]
		switch {
		case len(message) > schema.MaxRecordBytes:
			rows.refuse(first, lex.ErrTooLarge)
			continue
		case len(bytes.TrimLeft(d.table(message), "\r\n")) == 0:
			rows.refuse(first, errNoRecord)
			continue
		case d.plan.header == NamedHeader && (header == nil || !bytes.Equal(header, x.text(data, first))):
			found, _, err := matchHeader(d.plan.fields, x.cells(data, first))
			if err != nil {
				rows.refuse(first, err)
				continue
			}
			l, header = found, x.text(data, first)
		}
		if d.plan.header != NoHeader {
			first++
		}
		rows.add(first, end, l, false)
	}
	decoded := rows.finish(units)
	*buffer = data
	if cap(data) <= 16*lex.BlockSize {
		d.buffers.Put(buffer)
		indexes.Put(x)
	}
	return decoded
}
