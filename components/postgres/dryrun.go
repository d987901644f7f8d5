package postgres

import (
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// Rehearse implements [sqldb.Target].
func (t *target) Rehearse() error {
	types := map[arrow.Type]uint32{
		arrow.BOOL: pgtype.BoolOID, arrow.INT32: pgtype.Int4OID, arrow.INT64: pgtype.Int8OID, arrow.FLOAT32: pgtype.Float4OID,
		arrow.FLOAT64: pgtype.Float8OID, arrow.DECIMAL128: pgtype.NumericOID, arrow.STRING: pgtype.TextOID, arrow.BINARY: pgtype.ByteaOID,
		arrow.DATE32: pgtype.DateOID, arrow.TIMESTAMP: pgtype.TimestamptzOID, arrow.STRUCT: pgtype.JSONBOID, arrow.LIST: pgtype.JSONBOID,
	}
	var columns []column
	for _, field := range t.Fields {
		c := column{name: field.Name, declaration: sqlType(field.Type), typeOID: types[field.Type.ID()], modifier: -1}
		if list, isList := field.Type.(*arrow.ListType); isList && !sqldb.IsNested(list.Elem()) {
			c.typeOID, c.isArray = types[list.Elem().ID()], true
		}
		if strings.TrimSuffix(c.declaration, "[]") == "timestamp" {
			c.typeOID = pgtype.TimestampOID
		}
		c.takesText = c.typeOID == pgtype.TextOID
		columns = append(columns, c)
	}
	return t.planEncoder(columns, t.Keyed())
}
