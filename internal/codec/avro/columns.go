package avro

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// maxColumns bounds the fields at all depths, since a short schema can use one named type very many times.
const maxColumns = 100_000

var errTooManyColumns = errors.New("the Avro schema has more than the limit of 100,000 fields; " +
	"declare a schema with the columns that are needed")

// Columns returns the columns that hold the schema's values exactly.
func (s *Schema) Columns() (*arrow.Schema, error) {
	t, err := new(typer).typeOf(s.row)
	if err != nil {
		return nil, err
	}
	return schema.Of(t.(*arrow.StructType).Fields()...), nil
}

type typer struct {
	open  []*node
	count int
}

func (t *typer) typeOf(n *node) (arrow.DataType, error) {
	t.count++
	switch {
	case t.count > maxColumns:
		return nil, errTooManyColumns
	case len(t.open) > schema.MaxDepth:
		return nil, schema.ErrTooDeep
	case slices.Contains(t.open, n):
		return nil, fmt.Errorf("the Avro type %s holds itself; declare a schema with the columns that are needed", n.label())
	}
	if n.kind == unionKind && n.sole() != nil {
		return t.typeOf(n.sole())
	}
	t.open = append(t.open, n)
	defer func() { t.open = t.open[:len(t.open)-1] }()
	switch n.kind {
	case arrayKind, mapKind:
		element, err := t.typeOf(n.item)
		if err != nil {
			return nil, err
		}
		return arrow.ListOf(element), nil
	case unionKind:
		return t.structOf(n.members())
	case recordKind:
		return t.structOf(n.fields)
	}
	if own := n.scalarType(); !schema.IsNTZ(own) {
		return own, nil
	}
	return schema.TimestampNTZ, nil
}

func (t *typer) structOf(fields []field) (arrow.DataType, error) {
	var columns []arrow.Field
	for _, f := range fields {
		own, err := t.typeOf(f.typ)
		if err != nil {
			return nil, err
		}
		if f.name != "" {
			columns = append(columns, schema.Column(f.name, own))
		}
	}
	return arrow.StructOf(columns...), nil
}

// scalarType returns the type in which a value that is not nested is read.
func (n *node) scalarType() arrow.DataType {
	switch n.logical {
	case "decimal":
		if n.precision <= schema.MaxPrecision {
			return schema.Decimal(n.precision, n.scale)
		}
		return schema.String
	case "big-decimal", "uuid", "time-millis", "time-micros":
		return schema.String
	case "date":
		return schema.Date
	case "timestamp-millis", "timestamp-micros":
		return schema.Timestamp
	case "timestamp-nanos":
		return schema.TimestampNano
	case "local-timestamp-millis", "local-timestamp-micros":
		return schema.TimestampNTZ
	case "local-timestamp-nanos":
		return &arrow.TimestampType{Unit: arrow.Nanosecond}
	}
	switch n.kind {
	case booleanKind:
		return schema.Boolean
	case intKind:
		return schema.Int
	case longKind:
		return schema.Long
	case floatKind:
		return schema.Float
	case doubleKind:
		return schema.Double
	case bytesKind, fixedKind:
		return schema.Bytes
	}
	return schema.String
}

func (n *node) isNested() bool { return n.kind == recordKind || n.item != nil }

// SchemaOf returns the schema with which columns are written if the job gives none.
func SchemaOf(columns *arrow.Schema) (*Schema, error) {
	described, err := (&describer{taken: map[string]bool{}}).record("Row", columns.Fields())
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(described)
	if err != nil {
		return nil, err
	}
	return Parse(string(text))
}

// typeJSON and fieldJSON keep their keys in the order that people expect.
type typeJSON struct {
	Type      string      `json:"type"`
	Name      string      `json:"name,omitempty"`
	Fields    []fieldJSON `json:"fields,omitzero"`
	Items     any         `json:"items,omitempty"`
	Logical   string      `json:"logicalType,omitempty"`
	Precision int32       `json:"precision,omitempty"`
	Scale     *int32      `json:"scale,omitempty"`
}

type fieldJSON struct {
	Name    string          `json:"name"`
	Type    any             `json:"type"`
	Default json.RawMessage `json:"default,omitempty"`
}

// describer gives each record a name of its own.
type describer struct{ taken map[string]bool }

func (d *describer) record(name string, columns []arrow.Field) (any, error) {
	for d.taken[name] {
		name += "_"
	}
	d.taken[name] = true
	record := typeJSON{Type: "record", Name: name, Fields: []fieldJSON{}}
	for _, column := range columns {
		if !isName(column.Name) {
			return nil, fmt.Errorf("column %q has no Avro name, which takes only A-Z, a-z, _ and, after the first, 0-9; "+
				"rename it with a map", column.Name)
		}
		described, err := d.describe(name+"_"+column.Name, column)
		if err != nil {
			return nil, err
		}
		f := fieldJSON{Name: column.Name, Type: described}
		if column.Nullable {
			f.Default = json.RawMessage("null")
		}
		record.Fields = append(record.Fields, f)
	}
	return record, nil
}

func isName(name string) bool {
	isOther := func(c rune) bool { return c != '_' && (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'z') }
	return name != "" && (name[0] < '0' || name[0] > '9') && !strings.ContainsFunc(name, isOther)
}

func (d *describer) describe(name string, column arrow.Field) (described any, err error) {
	switch t := column.Type.(type) {
	case *arrow.StructType:
		described, err = d.record(name, t.Fields())
	case *arrow.ListType:
		described, err = d.describe(name, t.ElemField())
		described = typeJSON{Type: "array", Items: described}
	case *arrow.Decimal128Type:
		described = typeJSON{Type: "bytes", Logical: "decimal", Precision: t.Precision, Scale: &t.Scale}
	case *arrow.Date32Type:
		described = typeJSON{Type: "int", Logical: "date"}
	case *arrow.TimestampType:
		logical := "timestamp-micros"
		if schema.IsNano(t) {
			logical = "timestamp-nanos"
		} else if schema.IsNTZ(t) {
			logical = "local-timestamp-micros"
		}
		described = typeJSON{Type: "long", Logical: logical}
	default:
		described = schema.TypeName(t) // the other types have Avro's names
	}
	if column.Nullable {
		described = []any{"null", described}
	}
	return described, err
}
