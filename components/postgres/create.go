package postgres

import (
	"fmt"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func createStatement(table string, fields []arrow.Field, keys []int) string {
	var parts, key []string
	for _, field := range fields {
		part := quoteName(field.Name) + " " + sqlType(field.Type)
		if !field.Nullable {
			part += " NOT NULL"
		}
		parts = append(parts, part)
	}
	for _, i := range keys {
		key = append(key, quoteName(fields[i].Name))
	}
	if key != nil {
		parts = append(parts, "PRIMARY KEY ("+strings.Join(key, ", ")+")")
	}
	return "CREATE TABLE IF NOT EXISTS " + table + " (" + strings.Join(parts, ", ") + ")"
}

func sqlType(t arrow.DataType) string {
	switch t := t.(type) {
	case *arrow.Decimal128Type:
		return fmt.Sprintf("numeric(%d,%d)", t.Precision, t.Scale)
	case *arrow.ListType:
		if !isNested(t.Elem()) {
			return sqlType(t.Elem()) + "[]"
		}
	}
	if schema.IsNTZ(t) {
		return "timestamp"
	}
	if isNested(t) {
		return "jsonb"
	}
	return map[arrow.Type]string{
		arrow.BOOL: "boolean", arrow.INT32: "integer", arrow.INT64: "bigint",
		arrow.FLOAT32: "real", arrow.FLOAT64: "double precision",
		arrow.STRING: "text", arrow.BINARY: "bytea", arrow.DATE32: "date", arrow.TIMESTAMP: "timestamptz",
	}[t.ID()]
}
