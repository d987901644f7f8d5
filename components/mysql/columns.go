package mysql

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

// declared is a column of a table, as information_schema.columns describes it.
type declared struct {
	name string
	// kind is its type's name, and full the whole declaration, as in decimal(6,2) unsigned.
	kind, full string
	// precision, scale, digits (of a second) and length are -1 where they do not apply.
	precision, scale, digits, length int
	nullable                         bool
	extra                            string
}

func listColumns(ctx context.Context, s sqldb.Session, database, table string) (columns []declared, _ error) {
	found, err := sqldb.Rows(ctx, s, sqldb.SQL(`SELECT column_name, data_type, column_type, numeric_precision, numeric_scale,
		datetime_precision, character_maximum_length, is_nullable, extra
		FROM information_schema.columns WHERE table_schema = $1 AND table_name = $2 ORDER BY ordinal_position`, database, table))
	number := func(text string) int {
		if n, err := strconv.Atoi(text); err == nil {
			return n
		}
		return -1
	}
	for _, row := range found {
		columns = append(columns,
			declared{row[0], row[1], row[2], number(row[3]), number(row[4]), number(row[5]), number(row[6]), row[7] == "YES", row[8]})
	}
	return columns, err
}

func (d declared) isGenerated() bool {
	return strings.Contains(d.extra, "VIRTUAL") || strings.Contains(d.extra, "STORED")
}

// column says how values of the input's type are to be converted and checked. The server warns of most values that it
// changes, so the checks here are for those that it changes without even a warning.
func (d declared) column(input arrow.DataType) sqldb.Column {
	c := sqldb.Column{Name: d.name, Digits: d.digits, Required: !d.nullable && !strings.Contains(d.extra, "auto_increment")}
	switch d.kind {
	case "tinyint", "smallint", "mediumint", "int", "bigint", "bit":
		isFlag := d.full == "tinyint(1)" || d.full == "bit(1)"
		switch {
		case input.ID() == arrow.BOOL || input.ID() == arrow.STRING && isFlag:
			c.Type = schema.Boolean
		case d.kind == "bit":
			c.Type = schema.Decimal(20, 0)
			c.Check = d.check(func(text []byte) bool {
				_, err := strconv.ParseUint(string(text), 10, d.precision)
				return err == nil
			})
		case d.kind == "bigint" && strings.Contains(d.full, "unsigned"):
			c.Type = schema.Decimal(20, 0)
		default:
			c.Type = schema.Long
		}
	case "year": // 70 would become 1970
		c.Type, c.Check = schema.Long, d.check(func(text []byte) bool { return len(text) == 4 })
	case "decimal":
		if d.precision <= schema.MaxPrecision {
			c.Type = schema.Decimal(d.precision, d.scale)
		}
	case "float":
		c.Type, c.Check = schema.Float, d.check(d.holdsFloat)
	case "char":
		c.Check = func(text []byte) error {
			if bytes.HasSuffix(text, []byte(" ")) {
				return fmt.Errorf("%s would drop the spaces at the end of %s; use rtrim() if that is meant", d.full, schema.Quote(text))
			}
			return nil
		}
	case "double":
		c.Type, c.Check = schema.Double, d.check(d.holdsFloat)
	case "date":
		c.Type = schema.Date
	case "datetime":
		c.Type = schema.TimestampNTZ
	case "timestamp":
		c.Type = schema.Timestamp
	case "time": // 1230 would become 00:12:30
		c.Check = d.check(regexp.MustCompile(fmt.Sprintf(`^-?\d{1,3}:\d\d(:\d\d(\.\d{0,%d}0*)?)?$`, d.digits)).Match)
	case "binary": // a shorter value would be padded
		c.Type, c.Check = schema.Bytes, d.check(func(hex []byte) bool { return len(hex) == 2*d.length })
	case "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		c.Type = schema.Bytes
	case "enum", "set": // 2 would become the second member
		c.Check = d.check(d.holdsMembers())
	case "json":
		c.Check = d.check(holdsNumbers)
	}
	return c
}

func (d declared) check(holds func(text []byte) bool) func(text []byte) error {
	return func(text []byte) error {
		if holds(text) {
			return nil
		}
		return fmt.Errorf("%s cannot hold %s exactly", d.full, schema.Quote(text))
	}
}

// holdsFloat refuses NaN and the infinities, and more decimals than a column such as double(6,2) has.
func (d declared) holdsFloat(text []byte) bool {
	if bytes.ContainsAny(text, "NI") || d.scale < 0 {
		return !bytes.ContainsAny(text, "NI")
	}
	value, err := strconv.ParseFloat(string(text), 64)
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'f', d.scale, 64), 64)
	return err == nil && rounded == value
}

func (d declared) holdsMembers() func(text []byte) bool {
	members := map[string]bool{"": d.kind == "set"}
	unescape := strings.NewReplacer("''", "'", `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")
	for _, quoted := range regexp.MustCompile(`'((?:[^']|'')*)'`).FindAllStringSubmatch(d.full, -1) {
		members[unescape.Replace(quoted[1])] = true
	}
	return func(text []byte) bool {
		if d.kind == "enum" {
			return members[string(text)]
		}
		for member := range bytes.SplitSeq(text, []byte{','}) {
			if !members[string(member)] {
				return false
			}
		}
		return true
	}
}

// holdsNumbers reports whether MySQL keeps the numbers of a JSON text, which it stores as 64-bit integers or doubles.
func holdsNumbers(text []byte) bool {
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			continue
		}
		const surelyExact = 15
		length := len(text[i:]) - len(bytes.TrimLeft(text[i:], "-+.0123456789eE"))
		if length > surelyExact && !isExact(string(text[i:i+length])) {
			return false
		}
		i += max(length-1, 0)
	}
	return true
}

func isExact(number string) bool {
	_, signedErr := strconv.ParseInt(number, 10, 64)
	_, unsignedErr := strconv.ParseUint(number, 10, 64)
	double, err := strconv.ParseFloat(number, 64)
	if signedErr == nil || unsignedErr == nil || err != nil { // the server refuses what is no number
		return true
	}
	digits := func(text string) string {
		mantissa, _, _ := strings.Cut(strings.ToLower(text), "e")
		return strings.Trim(strings.ReplaceAll(mantissa, ".", ""), "-0")
	}
	return digits(number) == digits(strconv.FormatFloat(double, 'e', -1, 64))
}

// sqlType gives a key a length, since only so much of a text can be indexed. An instant goes to a DATETIME, as the job's
// clocks show it, since a TIMESTAMP ends in 2038.
func sqlType(t arrow.DataType, isKey bool) string {
	if decimal, ok := t.(*arrow.Decimal128Type); ok {
		return fmt.Sprintf("DECIMAL(%d,%d)", decimal.Precision, decimal.Scale)
	}
	switch {
	case sqldb.IsNested(t):
		return "JSON"
	case isKey && t.ID() == arrow.STRING: // utf8mb4_bin would ignore trailing spaces. Each server reads one of the comments.
		return "VARCHAR(255) CHARACTER SET utf8mb4 COLLATE /*M! utf8mb4_nopad_bin */ /*!80017 utf8mb4_0900_bin */"
	case isKey && t.ID() == arrow.BINARY:
		return "VARBINARY(255)"
	}
	return map[arrow.Type]string{
		arrow.BOOL: "BOOLEAN", arrow.INT32: "INT", arrow.INT64: "BIGINT", arrow.FLOAT32: "FLOAT", arrow.FLOAT64: "DOUBLE",
		arrow.STRING: "LONGTEXT CHARACTER SET utf8mb4", arrow.BINARY: "LONGBLOB", arrow.DATE32: "DATE", arrow.TIMESTAMP: "DATETIME(6)",
	}[t.ID()]
}
