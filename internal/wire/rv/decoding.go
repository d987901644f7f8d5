package rv

import (
	"bytes"
	"fmt"
	"math"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// slot is the field that was found for a column.
type slot struct {
	Type  Type // zero if there is none
	exact bool
	value []byte
}

// decoding is the state of one call of Decode. Wherever it takes a builder, nil means to check and not to build.
type decoding struct {
	*reading
	setNull    bool
	nulled     int
	slots      []slot
	key, lower []byte
	next       int // the column after the last one found, since fields mostly come in the order of their columns
}

// gather finds the field for each column of a group.
func (s *decoding) gather(g *group, message []byte) error {
	clear(s.slots[g.firstSlot:][:len(g.columns)])
	s.next = 0
	return s.gatherUnder(g, message, 0, 1)
}

// gatherUnder takes the fields of a message whose flattened names start with s.key[:prefix].
func (s *decoding) gatherUnder(g *group, message []byte, prefix, depth int) error {
	if depth > schema.MaxDepth {
		return errTooDeep
	}
	fields, err := fieldsOf(message)
	if err != nil {
		return err
	}
	slots := s.slots[g.firstSlot:]
	var f Field
	for len(fields) > 0 {
		fields, err = f.scan(fields)
		if err != nil {
			return err
		}
		key := f.Name
		if prefix > 0 || f.ID != 0 || f.Type == TypeMessage || s.Charset.encoding != nil {
			s.key, err = s.appendName(s.key[:prefix], &f)
			key = s.key
			if err != nil {
				continue // no column has a name that cannot be read
			}
		}
		if len(key) == prefix {
			continue
		}
		if !f.Type.known() {
			f.Type = typeUnreadable
		}
		i, found, exact := s.next, true, true
		if i >= len(g.columns) || g.columns[i].Name != string(key) {
			i, found, exact = g.find(key, s.fold(key))
		}
		// The first field with a name wins, but the exact name beats one in another case.
		if found && (slots[i].Type == 0 || exact && !slots[i].exact) {
			slots[i], s.next = slot{f.Type, exact, f.Value}, i+1
		}
		if f.Type == TypeMessage && g.prefixes[string(s.fold(key))] {
			s.key = append(s.key, '_')
			if err := s.gatherUnder(g, f.Value, len(s.key), depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *group) find(name, folded []byte) (column int, found, exact bool) {
	column, found = g.folded[string(folded)]
	if !found {
		return 0, false, false
	}
	if same, exact := g.exact[string(name)]; exact {
		return same, true, true
	}
	return column, true, false
}

func (s *decoding) fold(name []byte) []byte {
	if !isASCII(name) {
		return bytes.ToLower(name)
	}
	s.lower = append(s.lower[:0], name...)
	for i, c := range s.lower {
		if 'A' <= c && c <= 'Z' {
			s.lower[i] = c + 'a' - 'A'
		}
	}
	return s.lower
}

// appendGroup adds what was gathered. Builders is nil if the whole group is only checked.
func (s *decoding) appendGroup(g *group, builders []*schema.Builder) error {
	for i := range g.columns {
		c, found := &g.columns[i], &s.slots[g.firstSlot+i]
		var b *schema.Builder
		if builders != nil {
			b = builders[i]
		}
		if found.Type == 0 && !c.Nullable {
			return fmt.Errorf("column %q is missing, but is declared not null", c.path)
		}
		if found.Type != 0 {
			f := Field{Type: found.Type, Value: found.value}
			err := s.appendValue(c, b, &f)
			if err == nil {
				continue
			}
			err = s.mismatch(c, &f, err)
			if err != nil {
				return err
			}
		}
		if b != nil {
			b.AppendNull()
		}
	}
	return nil
}

// mismatch returns nil if the column may be left null for a value that could not be added.
func (s *decoding) mismatch(c *column, f *Field, err error) error {
	//nolint:errorlint // A wrapped fault is that of an inner column, and has been judged there.
	switch {
	case err != errMismatch && err != errUndecodable:
		return err
	case s.setNull && c.Nullable:
		s.nulled++
		return nil
	case err == errMismatch:
		return fmt.Errorf("column %q: the field is of type %s, and %w into %s", c.path, scalar{f.Type, len(f.Value)}, err, schema.TypeName(c.Type))
	}
	return fmt.Errorf("column %q: %w", c.path, err)
}

func (s *decoding) appendValue(c *column, b *schema.Builder, f *Field) error {
	var ok bool
	switch c.kind {
	case arrow.STRING, arrow.BINARY:
		return s.appendText(c, b, f)
	case arrow.INT64, arrow.INT32:
		var n int64
		n, ok = f.long()
		if !ok {
			n, ok = f.realAsLong()
		}
		switch {
		case c.kind == arrow.INT32 && n != int64(int32(n)):
			ok = false
		case !ok || b == nil:
		case c.kind == arrow.INT64:
			b.Int64s = append(b.Int64s, n)
		default:
			b.Int32s = append(b.Int32s, int32(n))
		}
	case arrow.FLOAT64, arrow.FLOAT32:
		var x float64
		x, ok = f.real()
		if !ok {
			x, ok = f.longAsReal()
		}
		switch {
		case c.kind == arrow.FLOAT32 && x != float64(float32(x)) && !math.IsNaN(x):
			ok = false
		case !ok || b == nil:
		case c.kind == arrow.FLOAT64:
			b.Float64s = append(b.Float64s, x)
		default:
			b.Float32s = append(b.Float32s, float32(x))
		}
	case arrow.BOOL:
		var value bool
		value, ok = f.boolean()
		if ok && b != nil {
			b.Bools = append(b.Bools, value)
		}
	case arrow.TIMESTAMP:
		var value int64
		value, ok = f.timestamp(c.Type)
		if ok && b != nil {
			b.Int64s = append(b.Int64s, value)
		}
	case arrow.DATE32:
		micros, isTime := f.micros()
		ok = isTime && micros%microsPerDay == 0
		if ok && b != nil {
			b.Int32s = append(b.Int32s, int32(micros/microsPerDay))
		}
	case arrow.DECIMAL128:
		ok = s.appendDecimal(c.Type.(*arrow.Decimal128Type), b, f)
	case arrow.STRUCT:
		return s.appendStruct(c.fields, b, f)
	case arrow.LIST:
		return s.appendList(c.element, b, *f)
	}
	if !ok {
		return errMismatch
	}
	return nil
}

func (s *decoding) appendText(c *column, b *schema.Builder, f *Field) (err error) {
	text := f.Value
	if c.kind == arrow.BINARY {
		text, err = s.bytesOf(f)
	} else if f.Type != typeUTF8 {
		text, err = s.stringOf(f)
	}
	if err == nil && b != nil {
		b.AppendBytes(text)
	}
	return err
}

// appendDecimal takes text, which is how decimals are sent, or a number whose digits the column holds.
func (s *decoding) appendDecimal(t *arrow.Decimal128Type, b *schema.Builder, f *Field) (ok bool) {
	digits := f.text()
	if x, isReal := f.real(); isReal {
		s.scratch = schema.AppendDouble(s.scratch[:0], x, 8*len(f.Value))
		digits = s.scratch
	} else if f.Type != TypeString {
		s.scratch, ok = appendInteger(s.scratch[:0], f)
		if !ok {
			return false
		}
		digits = s.scratch
	}
	n, err := schema.ParseDecimal(digits, int(t.Precision), int(t.Scale))
	if err == nil && b != nil {
		b.Decimals = append(b.Decimals, n)
	}
	return err == nil
}

func (s *decoding) appendStruct(g *group, b *schema.Builder, f *Field) error {
	if f.Type != TypeMessage {
		return errMismatch
	}
	if err := s.gather(g, f.Value); err != nil {
		return err
	}
	if b == nil {
		return s.appendGroup(g, nil)
	}
	err := s.appendGroup(g, b.Children)
	b.EndStruct()
	return err
}

// appendList adds all of an array or none of it.
func (s *decoding) appendList(element *column, b *schema.Builder, f Field) error {
	if f.Type.element().Type == 0 {
		return errMismatch
	}
	var elements *schema.Builder
	if b != nil {
		elements = b.Children[0]
	}
	err := f.eachElement(func(f Field) error { return s.appendValue(element, elements, &f) })
	if b != nil && err == nil {
		b.EndList()
	} else if b != nil {
		b.Truncate(b.Len())
	}
	return err
}
