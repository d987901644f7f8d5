package json

import (
	"errors"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// value reads one value into n. It handles the usual spelling of each type, and leaves the rest to convert.
func (p *parser) value(n *node, i, depth int) int {
	in, b := p.in, n.builder
	c := in.At(i)
	switch n.kind {
	case kindString:
		if c != '"' {
			break
		}
		end := plainEnd(in, i+1)
		if in.At(end) != '"' {
			return p.richText(n, i, depth)
		}
		if n.used && !in.AppendShort(b, i+1, end) {
			b.AppendBytes(in.Slice(i+1, end))
		}
		return end + 1
	case kindLong, kindInt, kindDouble, kindFloat, kindDecimal:
		if number, end := in.Number(i, '.'); end >= 0 && IsPlainNumber(in, i, end) && n.addNumber(number) {
			return end
		}
	case kindBoolean:
		if word := in.Word(i); uint32(word) == lex.True || word<<24>>24 == lex.False {
			if n.used {
				b.Bools = append(b.Bools, c == 't')
			}
			return i + 5 - int(c>>4&1)
		}
	case kindTimestamp:
		if c != '"' || p.times.Pattern != nil {
			break
		}
		if micros, end := n.calendar.Timestamp(in, i+1, p.times.Zone); end >= 0 && in.At(end) == '"' {
			if n.used {
				b.Int64s = append(b.Int64s, micros)
			}
			return end + 1
		}
	case kindDate:
		if c != '"' || in.At(i+11) != '"' || p.times.Pattern != nil {
			break
		}
		if days, ok := n.calendar.Date(in, i+1); ok {
			if n.used {
				b.Int32s = append(b.Int32s, days)
			}
			return i + 12
		}
	case kindScanned:
		if end := n.scan(in, i, n.target()); end >= 0 && depth < schema.MaxDepth {
			return end
		}
	case kindStruct, routeByName:
		if c != '{' || p.dialect != nil && depth > 0 && p.dialect.IsScalar(in, i) {
			break
		}
		i = p.object(n, i, depth)
		if n.used {
			b.EndStruct()
		}
		return i
	case kindList:
		if c == '[' {
			return p.elements(n, i, depth)
		}
	case routeByIndex:
		if c == '[' {
			return p.pick(n, i, depth)
		}
	case routeToAll:
		end := i
		for k := 0; k < len(n.children) && end >= 0; k++ {
			end = p.value(n.children[k], i, depth)
		}
		return end
	}
	if uint32(in.Word(i)) == lex.Null {
		return p.null(n, i+4)
	}
	return p.convert(n, i, depth)
}

// shortNumber reads a long, int or double of fewer than eight digits on either side of the point, or returns failed.
func (n *node) shortNumber(in lex.Text, i int) int {
	word := in.Word(i)
	count := lex.CountDigits(word)
	if uint(count-1) >= 7 || byte(word) == '0' && count > 1 {
		return failed
	}
	digits, scale := lex.DigitsValue(word, count), 0
	i += count
	if in.At(i) == '.' {
		word = in.Word(i + 1)
		scale = lex.CountDigits(word)
		if uint(scale-1) >= 7 || n.kind != kindDouble {
			return failed
		}
		digits, i = digits*lex.PowerOfTen(scale)+lex.DigitsValue(word, scale), i+1+scale
	}
	switch b := n.builder; {
	case in.At(i)|0x20 == 'e':
		return failed
	case !n.used:
	case n.kind == kindLong:
		b.Int64s = append(b.Int64s, digits)
	case n.kind == kindInt:
		b.Int32s = append(b.Int32s, int32(digits))
	default:
		b.Float64s = append(b.Float64s, float64(digits)/float64(lex.PowerOfTen(scale)))
	}
	return i
}

// IsPlainNumber reports that digits have no exponent, and no leading zero, which JSON forbids.
func IsPlainNumber(in lex.Text, start, end int) bool {
	if in.At(start) == '-' {
		start++
	}
	return in.At(end)|0x20 != 'e' && (in.At(start) != '0' || in.At(start+1)-'0' > 9)
}

// addNumber takes a number if that needs no further thought.
func (n *node) addNumber(number lex.Number) bool {
	switch b := n.builder; n.kind {
	case kindLong:
		return keep(n, &b.Int64s, number.Digits, number.Scale == 0)
	case kindInt:
		return keep(n, &b.Int32s, int32(number.Digits), number.Scale == 0 && number.Digits == int64(int32(number.Digits)))
	case kindDouble:
		value, ok := number.Double()
		return keep(n, &b.Float64s, value, ok)
	case kindFloat:
		value, ok := number.Float()
		return keep(n, &b.Float32s, value, ok)
	default:
		value, ok := number.Decimal(n.dataType.(*arrow.Decimal128Type))
		return keep(n, &b.Decimals, value, ok)
	}
}

func keep[T any](n *node, values *[]T, value T, ok bool) bool {
	if ok && n.used {
		*values = append(*values, value)
	}
	return ok
}

var errHalfPair = errors.New(`a \u escape is half of a surrogate pair, which is no character`)

// richText reads a string with escapes or characters beyond ASCII into a string column.
func (p *parser) richText(n *node, i, depth int) int {
	end := p.text(i)
	if end < 0 {
		return end
	}
	text, err := p.content(i, end)
	if err != nil {
		return p.mismatch(n, i, depth, err)
	}
	if n.used {
		n.builder.AppendBytes(text)
	}
	return end
}

// content returns the value that was checked last: a string without its quotes and escapes, anything else as written.
func (p *parser) content(start, end int) ([]byte, error) {
	if p.in.At(start) != '"' {
		return p.in.Slice(start, end), nil
	}
	text := p.in.Slice(start+1, end-1)
	if !p.escaped {
		return text, nil
	}
	var whole bool
	p.scratch, whole = unescape(p.scratch[:0], text)
	if !whole {
		return nil, errHalfPair
	}
	return p.scratch, nil
}

func (p *parser) null(n *node, end int) int {
	if err := n.absent(); err != nil {
		return p.fail(err)
	}
	return end
}

// convert reads any value but null into n, if it has one meaning there.
func (p *parser) convert(n *node, i, depth int) int {
	end := p.skip(i, depth)
	if end < 0 {
		return end
	}
	var err error
	if p.dialect != nil {
		err = p.convertInDialect(n, i, end)
	} else {
		err = p.convertPlain(n, i, end)
	}
	switch {
	case err == nil:
		return end
	case p.envelope != "" && string(p.in.Slice(i, end)) == `"undefined"`: // Siddhi's null
		return p.null(n, end)
	}
	return p.mismatch(n, i, depth, err)
}

func (p *parser) convertPlain(n *node, i, end int) error {
	switch c := p.in.At(i); {
	case n.kind == kindString:
	case n.kind >= kindStruct || c == '{' || c == '[':
		return p.wrongType(n, i, end)
	case c != '"' && (n.kind == kindBytes || n.kind == kindDate || n.kind == kindTimestamp || n.kind == kindOtherTime):
		return p.wrongType(n, i, end) // a number has no unit here: seconds, milliseconds or days
	}
	return p.parse(n, i, end)
}

// parse hands the value that was checked last to the rules that all formats share.
func (p *parser) parse(n *node, start, end int) error {
	text, err := p.content(start, end)
	if err != nil {
		return err
	}
	return n.target().AppendFormatted(text, &p.times)
}

func (p *parser) wrongType(n *node, start, end int) error {
	wanted := "an object"
	switch n.kind {
	case kindList, routeByIndex:
		wanted = "an array"
	case kindStruct, routeByName:
	default:
		wanted = "of type " + schema.TypeName(n.dataType)
	}
	if c := p.in.At(start); '0' <= c && c <= '9' && n.dataType != nil && n.dataType.ID() == arrow.TIMESTAMP {
		wanted += "; declare a long, and convert it with timestamp_millis or timestamp_seconds"
	}
	found := "the value "
	if p.in.At(start) == '"' {
		found, start, end = "the string ", start+1, end-1
	}
	return errors.New(found + schema.Quote(p.in.Slice(start, end)) + " is not " + wanted)
}

// mismatch rejects the row, or nulls the value at i if the target says so.
func (p *parser) mismatch(n *node, i, depth int, cause error) int {
	if p.setNull && n.element {
		p.fault = cause
		return wrongElement
	}
	if !p.setNull || n.absent() != nil {
		return p.fail(&lex.ColumnError{Column: n.path, Err: cause})
	}
	p.result.Nulled++
	return p.skip(i, depth)
}
