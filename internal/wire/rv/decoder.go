package rv

import (
	"errors"
	"fmt"
	"slices"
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
		if unit == sampleRows {
			reserve(rows.Columns, len(deliveries))
		}
		delivery, nulled := &deliveries[unit], s.nulled
		s.room = schema.MaxRecordBytes
		switch {
		case delivery.Subject == nil:
			err = errEnvelope
		case d.payload < 0:
			err = d.gatherRow(s, delivery.Message)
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

var errNoColumns = errors.New("the message has fields, but none of the columns; without a schema, the input shows what it has")

// gatherRow refuses a message of another shape, which would pass as a row of nulls.
func (d *Decoder) gatherRow(s *decoding, message []byte) error {
	if err := s.gather(d.root, message); err != nil {
		return err
	}
	wanted := false
	for i := range d.root.columns {
		if i != d.subject && s.slots[i].Type != 0 {
			return nil
		}
		wanted = wanted || i != d.subject
	}
	switch {
	case !wanted || len(message) == len(emptyMessage):
		return nil
	case s.setNull:
		s.nulled++
		return nil
	}
	return errNoColumns
}

// sampleRows is how many rows tell the size of the text in the others.
const sampleRows = 16

// reserve makes room for the text of all rows at once, since growing step by step allocates it five times over.
func reserve(builders []*schema.Builder, rows int) {
	const most = 2 << 20
	for _, b := range builders {
		b.Data = slices.Grow(b.Data, min(most, len(b.Data)*rows/(sampleRows-1)))
		reserve(b.Children, rows)
	}
}

// These are user types on the wire, and every such type is gathered as typeUnreadable.
const (
	// typeUnreadable fits no column.
	typeUnreadable Type = 254
	// typeUTF8 marks text that needs no converting.
	typeUTF8 Type = 255
)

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
