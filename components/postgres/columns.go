package postgres

import (
	"context"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

// Columns implements [sqldb.Database].
func (database) Columns(ctx context.Context, session sqldb.Session, q sqldb.Query) (fields []arrow.Field, _ error) {
	zero, err := session.(*conn).exec(ctx, "SELECT 0::money::numeric")
	if err != nil {
		return nil, err
	}
	_, decimals, _ := strings.Cut(zero, ".")
	offered, err := session.(*conn).describe(ctx, q)
	for _, column := range offered {
		t := typeOf(column)
		if column.DataTypeOID == moneyOID {
			t = schema.Decimal(moneyDigits, len(decimals))
		}
		fields = append(fields, schema.Column(column.Name, t))
	}
	return fields, err
}

// A value of the type money is a bigint of the currency's smallest unit.
const (
	moneyOID    = 790
	moneyDigits = 19
)

// describe returns a query's columns without running it.
func (c *conn) describe(ctx context.Context, q sqldb.Query) ([]pgconn.FieldDescription, error) {
	described, err := c.pg.Prepare(ctx, "", q.Text, nil)
	if err != nil {
		return nil, classify(err)
	}
	return described.Fields, nil
}

// typeOf returns the type in which a column of a query is read, if the job names none.
func typeOf(offered pgconn.FieldDescription) arrow.DataType {
	c := column{typeOID: offered.DataTypeOID, modifier: int(offered.TypeModifier)}
	if known, ok := pgtype.NewMap().TypeForOID(c.typeOID); ok {
		// Bytes in a list would come in hexadecimal.
		if list, isList := known.Codec.(*pgtype.ArrayCodec); isList && list.ElementType.OID != pgtype.ByteaOID {
			offered.DataTypeOID = list.ElementType.OID
			if element := typeOf(offered); element.ID() != arrow.STRING || slices.Contains(textTypes, offered.DataTypeOID) {
				return arrow.ListOf(element)
			}
		}
	}
	if c.typeOID == pgtype.NumericOID && c.modifier < 0 {
		return schema.Decimal(schema.MaxPrecision, 20) // the places that the server gives most quotients
	}
	if c.typeOID == pgtype.TimestampOID {
		return schema.TimestampNTZ
	}
	return c.exactType(schema.String)
}

// textTypes are those that the server spells in JSON as it does in text.
var textTypes = []uint32{pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.NameOID, pgtype.UUIDOID}

var jsonTypes = []uint32{pgtype.JSONOID, pgtype.JSONBOID, pgtype.JSONArrayOID, pgtype.JSONBArrayOID}

// shape wraps the user's query, whose columns are described.
func (r *reader) shape(described []pgconn.FieldDescription) (shape sqldb.Shape, _ error) {
	names := make([]string, len(described))
	for i, field := range described {
		names[i] = field.Name
	}
	if r.ByPosition {
		r.NumberColumns(names)
	}
	places, key, err := r.Find(names)
	if err != nil {
		return shape, err
	}
	var columns []string
	for i, declared := range r.Fields {
		offered := described[places[i]]
		offered.Name = names[places[i]]
		if declared.Type.ID() == arrow.LIST && !slices.Contains(jsonTypes, offered.DataTypeOID) {
			shape.Arrays = append(shape.Arrays, declared)
		}
		columns = append(columns, selection(declared, offered)+" AS "+quoteName(declared.Name))
	}
	shape.Selected = strings.Join(columns, ", ")
	if slices.ContainsFunc(r.Fields, func(f arrow.Field) bool { return sqldb.IsNested(f.Type) }) {
		shape.Selected = "(SELECT row_to_json(r.*) FROM (SELECT " + shape.Selected + ") r)"
	}
	if r.Incremental != "" {
		r.key = described[key]
		shape.Key = r.describeKey()
		shape.Selected += ", " + shape.Key.Selected
	}
	shape.Whole = r.Query.Selecting(shape.Selected)
	return shape, nil
}

func selection(declared arrow.Field, offered pgconn.FieldDescription) string {
	column := "q." + quoteName(offered.Name)
	switch isBytes := offered.DataTypeOID == pgtype.ByteaOID; {
	case declared.Type.ID() == arrow.BINARY && isBytes:
		return "encode(" + column + ", 'base64')"
	case declared.Type.ID() == arrow.BINARY:
		return "encode(convert_to(" + column + "::text, 'UTF8'), 'base64')"
	case declared.Type.ID() == arrow.STRING:
		return column + "::text"
	case offered.DataTypeOID == moneyOID:
		return column + "::numeric"
	case offered.DataTypeOID == pgtype.Float4OID && declared.Type.ID() == arrow.FLOAT64:
		return column + "::float8"
	}
	return column
}
