package postgres

import (
	"errors"
	"fmt"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

// syntax follows https://www.postgresql.org/docs/current/sql-syntax-lexical.html.
var syntax = &sqldb.Syntax{
	Quoted:    `[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"(?:[^"]|"")*"|--[^\n]*|/\*|\$(?:[\pL_][\pL\d_]*)?\$`,
	NameQuote: `"`,
	Folds:     true,
	CheckName: checkName,
	Begin:     "BEGIN",
	Commits:   []string{"vacuum"},
	Joins:     []string{"select", "create", "alter", "drop", "truncate", "refresh"},
	RefusesTransaction: func(err error) bool {
		refusal, ok := errors.AsType[serverError](err)
		return ok && refusal.is("25001")
	},
	RowsAsJSON: true,
	Differs:    func(_ sqldb.Column, a, b string) string { return differs(a, b) },
	AtOnce: func(deletions []string) string {
		var others []string
		for i, deletion := range deletions[1:] {
			others = append(others, fmt.Sprintf("jobrun_%d AS (%s)", i, deletion))
		}
		if others == nil {
			return deletions[0]
		}
		return "WITH " + strings.Join(others, ", ") + " " + deletions[0]
	},
}

// differs compares two lists of values as they are stored, which needs no equality and tells 1.0 from 1.00.
func differs(a, b string) string { return "record_image_ne(ROW(" + a + "), ROW(" + b + "))" }

// longestName is the number of bytes after which the server cuts a name short.
const longestName = 63

// checkName refuses a name that the server would shorten, and so could take for another.
func checkName(name string) error {
	if len(name) > longestName {
		return fmt.Errorf("the name %q is over PostgreSQL's limit of %d bytes, and the server would cut it short; use a shorter one",
			name, longestName)
	}
	return nil
}

func quoteName(name string) string { return syntax.QuoteName(name) }

func quoteText(text string) string {
	return `E'` + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + `'`
}

func sqlType(t arrow.DataType) string {
	switch t := t.(type) {
	case *arrow.Decimal128Type:
		return fmt.Sprintf("numeric(%d,%d)", t.Precision, t.Scale)
	case *arrow.ListType:
		if !sqldb.IsNested(t.Elem()) {
			return sqlType(t.Elem()) + "[]"
		}
	}
	if schema.IsNTZ(t) {
		return "timestamp"
	}
	if sqldb.IsNested(t) {
		return "jsonb"
	}
	return map[arrow.Type]string{
		arrow.BOOL: "boolean", arrow.INT32: "integer", arrow.INT64: "bigint",
		arrow.FLOAT32: "real", arrow.FLOAT64: "double precision",
		arrow.STRING: "text", arrow.BINARY: "bytea", arrow.DATE32: "date", arrow.TIMESTAMP: "timestamptz",
	}[t.ID()]
}
