package postgres

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// parseTableName returns a name such as sales.orders or "a.b" with each part quoted.
func parseTableName(name string) (string, error) {
	const part = `("(?:[^"\x00]|"")+"|[^".\x00]+)`
	match := regexp.MustCompile(`^(?:` + part + `\.)?` + part + `$`).FindStringSubmatch(name)
	if match == nil {
		return "", fmt.Errorf("%q is not a table or schema.table; put a name that holds a dot in double quotes", name)
	}
	var parts []string
	for _, part := range match[1:] {
		if strings.HasPrefix(part, `"`) {
			parts = append(parts, part)
		} else if part != "" {
			parts = append(parts, quoteName(part))
		}
	}
	return strings.Join(parts, "."), nil
}

// column is what the catalog says about a column. For a domain, the type is its base.
type column struct {
	name string
	// declaration is the type as SQL spells it.
	declaration string
	// typeOID and modifier are those of the elements, if isArray.
	typeOID  uint32
	modifier int
	isArray  bool
	// takesText says that its binary form is its text, as for text and enums.
	takesText bool
}

const describeColumns = `WITH RECURSIVE walk AS (
	SELECT attnum, attname, format_type(atttypid, atttypmod) AS declaration, atttypid AS type, atttypmod AS modifier, false AS is_array, 0 AS depth
	FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
	UNION ALL
	SELECT attnum, attname, declaration, CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END,
		greatest(modifier, typtypmod), is_array OR typtype <> 'd', depth + 1
	FROM walk JOIN pg_type t ON t.oid = walk.type WHERE typtype = 'd' OR typcategory = 'A' AND typelem <> 0)
SELECT DISTINCT ON (attnum) attname, declaration, type, modifier, is_array, typtype = 'e' OR t.oid IN ('text'::regtype, 'varchar'::regtype, 'bpchar'::regtype)
FROM walk JOIN pg_type t ON t.oid = walk.type ORDER BY attnum, depth DESC`

// findTable returns the name by which the server knows a table, or nothing. A name that
// it lacks is tried in lower case, which is what SQL makes of a name without quotes.
func findTable(ctx context.Context, session *conn, quoted string) (string, error) {
	found, err := session.query(ctx, "SELECT coalesce(to_regclass($1), to_regclass($2))", quoted, strings.ToLower(quoted))
	if err != nil {
		return "", err
	}
	return string(found[0][0]), nil
}

// describe returns the table's column for each field.
func describe(ctx context.Context, session *conn, table string, fields []arrow.Field) ([]column, error) {
	found, err := session.query(ctx, describeColumns, table)
	if err != nil {
		return nil, err
	}
	offered := make([]arrow.Field, len(found))
	for i, row := range found {
		offered[i].Name = string(row[0])
	}
	columns := make([]column, len(fields))
	for i, field := range fields {
		at, err := schema.Find(offered, field.Name)
		if err != nil {
			return nil, fmt.Errorf("table %s: %w (drop or rename it with a map)", table, err)
		}
		row := found[at]
		oid, oidErr := strconv.ParseUint(string(row[2]), 10, 32)
		modifier, err := strconv.Atoi(string(row[3]))
		if err := errors.Join(oidErr, err); err != nil {
			return nil, err
		}
		columns[i] = column{string(row[0]), string(row[1]), uint32(oid), modifier, string(row[4]) == "t", string(row[5]) == "t"}
	}
	return columns, nil
}

// checkNoCascade refuses a table whose rows cannot be deleted without changing another's.
func checkNoCascade(ctx context.Context, session *conn, table string) error {
	found, err := session.query(ctx, `SELECT conrelid::regclass FROM pg_constraint
		WHERE confrelid = $1::regclass AND conrelid <> confrelid AND confdeltype IN ('c', 'n', 'd')`, table)
	if len(found) > 0 {
		return fmt.Errorf("to replace the rows of %s would change those of %s, by its foreign key's ON DELETE; use mode: upsert", table, found[0][0])
	}
	return err
}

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
	if isNested(t) {
		return "jsonb"
	}
	return map[arrow.Type]string{
		arrow.BOOL: "boolean", arrow.INT32: "integer", arrow.INT64: "bigint", arrow.FLOAT32: "real", arrow.FLOAT64: "double precision",
		arrow.STRING: "text", arrow.BINARY: "bytea", arrow.DATE32: "date", arrow.TIMESTAMP: "timestamptz",
	}[t.ID()]
}

// statements is the SQL that writes rows to one table.
type statements struct {
	// setup runs once in each transaction.
	setup string
	// write takes the rows as COPY data.
	write string
	// reset readies the transaction for another write.
	reset string
}

func insertStatements(table string, columns []column, format string) statements {
	return statements{write: fmt.Sprintf("COPY %s (%s) FROM STDIN (FORMAT %s);", table, strings.Join(quotedNames(columns), ", "), format)}
}

// upsertStatements go through a temporary table, since COPY cannot update.
// Its first column numbers the rows, by which the last of each key wins.
func upsertStatements(table, temporary string, columns []column, keys []int, format string) statements {
	names := quotedNames(columns)
	var declarations, key, updates []string
	for i, name := range names {
		declarations = append(declarations, name+" "+columns[i].declaration)
		if slices.Contains(keys, i) {
			key = append(key, name)
		} else {
			updates = append(updates, name+" = excluded."+name)
		}
	}
	action := "NOTHING"
	if updates != nil {
		action = "UPDATE SET " + strings.Join(updates, ", ")
	}
	temporary = "pg_temp." + quoteName(temporary)
	return statements{
		setup: fmt.Sprintf("CREATE TEMPORARY TABLE IF NOT EXISTS %s (jobrun_row integer, %s) ON COMMIT DELETE ROWS;", temporary, strings.Join(declarations, ", ")),
		write: fmt.Sprintf(`COPY %[1]s FROM STDIN (FORMAT %[2]s);
			INSERT INTO %[3]s (%[4]s) OVERRIDING SYSTEM VALUE
			SELECT %[4]s FROM (SELECT DISTINCT ON (%[5]s) * FROM %[1]s ORDER BY %[5]s, jobrun_row DESC) last ORDER BY jobrun_row
			ON CONFLICT (%[5]s) DO %[6]s;`, temporary, format, table, strings.Join(names, ", "), strings.Join(key, ", "), action),
		reset: "TRUNCATE " + temporary + ";",
	}
}

func quotedNames(columns []column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = quoteName(c.name)
	}
	return names
}
