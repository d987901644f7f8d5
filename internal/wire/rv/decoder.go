package rv

import (
	"bytes"
	"fmt"
	"math"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Decoder turns deliveries into rows. It is safe for concurrent use.
type Decoder struct {
	target  codec.Target
	naming  Naming
	root    *group
	slots   int
	built   *arrow.Schema // the columns that are used
	subject int
	payload int
}

// Special names the string columns that no single field fills. Either may be empty.
type Special struct {
	// Subject takes the message's subject, and Payload all its fields as JSON.
	Subject, Payload string
}

// group is the columns that one message fills: those of a row, or of a struct.
type group struct {
	columns       []column
	exact, folded map[string]int
	// prefixes has, in lower case, the names of the nested messages that have flattened columns.
	prefixes map[string]bool
	// firstSlot is where the group's fields are gathered.
	firstSlot int
}

type column struct {
	arrow.Field
	path    string
	kind    arrow.Type
	element *column // of a list
	fields  *group  // of a struct
}

// NewDecoder returns a decoder, or says which column Rendezvous cannot fill.
func NewDecoder(target codec.Target, naming Naming, special Special) (*Decoder, error) {
	d := &Decoder{target: target, naming: naming, subject: -1, payload: -1}
	var built []arrow.Field
	for i, field := range target.Schema.Fields() {
		if err := checkColumn(field); err != nil {
			return nil, err
		}
		if target.Used.Has(field.Name) {
			built = append(built, field)
		}
		switch field.Name {
		case special.Subject:
			d.subject = i
		case special.Payload:
			d.payload = i
		}
	}
	d.built, d.root = schema.Of(built...), d.planGroup(target.Schema.Fields(), "")
	return d, nil
}

// checkColumn refuses a type that no field can have.
func checkColumn(field arrow.Field) error {
	switch t := field.Type.(type) {
	case *arrow.StructType:
		for _, inner := range t.Fields() {
			inner.Name = field.Name + "." + inner.Name
			if err := checkColumn(inner); err != nil {
				return err
			}
		}
	case *arrow.ListType:
		switch t.Elem().ID() {
		case arrow.BOOL, arrow.BINARY, arrow.DATE32, arrow.TIMESTAMP, arrow.LIST:
			return fmt.Errorf("column %q is a %s, and Rendezvous has only arrays of numbers, strings and messages", field.Name, schema.TypeName(t))
		}
		return checkColumn(schema.Column(field.Name, t.Elem()))
	}
	return nil
}

func (d *Decoder) planGroup(fields []arrow.Field, parent string) *group {
	g := &group{exact: map[string]int{}, folded: map[string]int{}, prefixes: map[string]bool{}, firstSlot: d.slots}
	d.slots += len(fields)
	for i, field := range fields {
		g.columns = append(g.columns, d.planColumn(field, parent+field.Name))
		lower := strings.ToLower(field.Name)
		if _, taken := g.folded[lower]; !taken {
			g.folded[lower] = i
		}
		g.exact[field.Name] = i
		for at := range len(lower) {
			if lower[at] == '_' {
				g.prefixes[lower[:at]] = true
			}
		}
	}
	return g
}

func (d *Decoder) planColumn(field arrow.Field, path string) column {
	c := column{Field: field, path: path, kind: field.Type.ID()}
	switch t := field.Type.(type) {
	case *arrow.StructType:
		c.fields = d.planGroup(t.Fields(), path+".")
	case *arrow.ListType:
		c.element = new(d.planColumn(t.ElemField(), path))
	}
	return c
}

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
}

// Decode makes a row or a reject of each delivery.
func (d *Decoder) Decode(deliveries []Delivery) codec.Decoded {
	s := &decoding{reading: newReading(d.naming), setNull: d.target.SetNull, slots: make([]slot, d.slots)}
	rows := codec.NewRowSet(codec.Target{Schema: d.built}, len(deliveries), nil)
	builders := make([]*schema.Builder, len(d.root.columns))
	for i, field := range d.built.Fields() {
		builders[d.root.exact[field.Name]] = rows.Columns[i]
	}
	var payload []byte
	decoded := rows.Decode(len(deliveries), func(unit int) (_ int, err error) {
		delivery, nulled := &deliveries[unit], s.nulled
		s.room = schema.MaxRecordBytes
		switch {
		case delivery.Subject == nil:
			err = errEnvelope
		case d.payload < 0:
			err = s.gather(d.root, delivery.Message)
		default:
			payload, err = s.appendObject(payload[:0], delivery.Message, 1)
			s.slots[d.payload] = slot{Type: typeUTF8, value: payload}
		}
		if d.subject >= 0 {
			s.slots[d.subject] = slot{Type: TypeSubject, value: delivery.Subject}
		}
		if err == nil {
			err = s.appendGroup(d.root, builders)
		}
		if err != nil {
			s.nulled = nulled
		}
		return 1, err
	})
	decoded.Nulled = s.nulled
	if d.built.NumFields() < len(builders) {
		decoded.Record = d.widen(decoded.Record, len(decoded.Units))
	}
	return decoded
}

// typeUTF8 marks text that needs no converting. On the wire it is a user type, so no gathered field has it.
const typeUTF8 Type = 255

// widen adds the unused columns, all null.
func (d *Decoder) widen(built arrow.Record, rows int) arrow.Record {
	defer built.Release()
	columns := make([]arrow.Array, len(d.root.columns))
	for i, c := range d.root.columns {
		if at := d.built.FieldIndices(c.Name); at != nil {
			columns[i] = built.Column(at[0])
		} else {
			columns[i] = schema.Nulls(c.Type, rows)
		}
	}
	return array.NewRecord(d.target.Schema, columns, int64(rows))
}

// gather finds the field for each column of a group.
func (s *decoding) gather(g *group, message []byte) error {
	clear(s.slots[g.firstSlot:][:len(g.columns)])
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
	slots, next := s.slots[g.firstSlot:], 0
	var f Field
	for len(fields) > 0 {
		if fields, err = f.scan(fields); err != nil {
			return err
		}
		key := f.Name
		if prefix > 0 || f.ID != 0 || f.Type == TypeMessage || s.Charset.encoding != nil {
			s.key, err = s.appendName(s.key[:prefix], &f)
			if key = s.key; err != nil {
				continue // no column has a name that cannot be read
			}
		}
		if len(key) == prefix || !f.Type.known() {
			continue
		}
		// Fields mostly come in the order of their columns.
		i, exact := next, next < len(g.columns) && g.columns[next].Name == string(key)
		if !exact {
			i, exact = g.exact[string(key)]
		}
		found := exact
		if !exact {
			i, found = g.folded[string(s.fold(key))]
		}
		// The first field with a name wins, but the exact name beats one in another case.
		if found && (slots[i].Type == 0 || exact && !slots[i].exact) {
			slots[i], next = slot{f.Type, exact, f.Value}, i+1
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
			if err = s.mismatch(c, &f, err); err != nil {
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
	case arrow.INT64:
		var n int64
		if n, ok = f.long(); ok && b != nil {
			b.Int64s = append(b.Int64s, n)
		}
	case arrow.INT32:
		n, isLong := f.long()
		if ok = isLong && n == int64(int32(n)); ok && b != nil {
			b.Int32s = append(b.Int32s, int32(n))
		}
	case arrow.FLOAT64:
		var x float64
		if x, ok = f.real(); ok && b != nil {
			b.Float64s = append(b.Float64s, x)
		}
	case arrow.FLOAT32:
		x, isReal := f.real()
		if ok = isReal && (x == float64(float32(x)) || math.IsNaN(x)); ok && b != nil {
			b.Float32s = append(b.Float32s, float32(x))
		}
	case arrow.BOOL:
		var value bool
		if value, ok = f.boolean(); ok && b != nil {
			b.Bools = append(b.Bools, value)
		}
	case arrow.TIMESTAMP:
		var micros int64
		if micros, ok = f.micros(); ok && b != nil {
			b.Int64s = append(b.Int64s, micros)
		}
	case arrow.DATE32:
		micros, isTime := f.micros()
		if ok = isTime && micros%microsPerDay == 0; ok && b != nil {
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

// appendDecimal takes text, which is how decimals are sent, or an integer, since no other column holds every u64.
func (s *decoding) appendDecimal(t *arrow.Decimal128Type, b *schema.Builder, f *Field) (ok bool) {
	digits := f.text()
	if f.Type != TypeString {
		if s.scratch, ok = appendInteger(s.scratch[:0], f); !ok {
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
