package sqlite

import (
	"cmp"
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

// SQLite stores any value in any column, after trying to convert it to the column's affinity, which follows from
// the name of its type: https://www.sqlite.org/datatype3.html. So it is jobrun that holds values to the declared types.

type affinity int

const (
	none affinity = iota
	text
	integer
	float
	numeric
)

func affinityOf(declaration string) affinity {
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(declaration, word) })
	}
	switch {
	case has("INT"):
		return integer
	case has("CHAR", "CLOB", "TEXT"):
		return text
	case has("BLOB") || declaration == "" || declaration == "ANY":
		return none
	case has("REAL", "FLOA", "DOUB"): //nolint:misspell // SQLite looks for just these letters.
		return float
	}
	return numeric
}

// typeOf returns the type that a declaration in upper case stands for, or nil if it does not say.
func typeOf(declaration string) arrow.DataType {
	name, arguments, _ := strings.Cut(strings.ReplaceAll(declaration, " ", ""), "(")
	var precision, scale int
	_, _ = fmt.Sscanf(arguments, "%d,%d", &precision, &scale) // either may be left out
	switch {
	case name == "BOOLEAN" || name == "BOOL":
		return schema.Boolean
	case name == "DATE":
		return schema.Date
	case name == "TIMESTAMPTZ" && precision == 9:
		return schema.TimestampNano
	case name == "TIMESTAMPTZ" || strings.HasSuffix(declaration, "WITH TIME ZONE"):
		return schema.Timestamp
	case name == "TIMESTAMP" || name == "DATETIME":
		return schema.TimestampNTZ
	case isDecimal(declaration) && 0 < precision && precision <= schema.MaxPrecision && 0 <= scale && scale <= precision:
		return schema.Decimal(precision, scale)
	case name == "BLOB":
		return schema.Bytes
	}
	return map[affinity]arrow.DataType{integer: schema.Long, float: schema.Double, text: schema.String}[affinityOf(declaration)]
}

func isDecimal(declaration string) bool {
	return strings.HasPrefix(declaration, "DECIMAL") || strings.HasPrefix(declaration, "NUMERIC") || strings.HasPrefix(declaration, "NUMBER")
}

// exactDigits is how many digits of a decimal number survive as a REAL.
const exactDigits = 15

// asNumber returns a text in plain decimal notation as an int64 or a float64, if that holds it exactly.
func asNumber(spelled string) (any, bool) {
	whole, fraction, _ := strings.Cut(spelled, ".")
	fraction = strings.TrimRight(fraction, "0")
	if fraction == "" {
		n, err := strconv.ParseInt(whole, 10, 64)
		return n, err == nil
	}
	digits := strings.TrimLeft(strings.TrimPrefix(whole, "-")+fraction, "0")
	f, err := strconv.ParseFloat(spelled, 64)
	return f, err == nil && len(digits) <= exactDigits && strings.Trim(digits, "0123456789") == ""
}

// column says how values of the input's type are to be converted and checked.
func column(name, declaration string, input arrow.DataType) sqldb.Column {
	c, kind := sqldb.Column{Name: name, Type: typeOf(declaration), Digits: 6, Zone: "Z"}, affinityOf(declaration)
	switch {
	case c.Type == schema.String:
		c.Type = nil
	case kind == integer && input.ID() == arrow.BOOL, kind == float && input.ID() == arrow.FLOAT32:
		c.Type = input
	case c.Type == nil && kind == none && input.ID() != arrow.STRING:
		c.Type = input
	case c.Type == nil && kind == numeric && (input.ID() == arrow.FLOAT64 || input.ID() == arrow.BOOL):
		c.Type = input
	}
	if c.Type != nil && (schema.IsNano(c.Type) || schema.IsNTZ(c.Type)) {
		c.Digits = 9
	}
	switch {
	case c.Type == schema.Double || c.Type == schema.Float:
		c.Check = refuseNaN
	case kind == numeric && isDecimal(declaration):
		c.Check = refuseInexact
	case kind == numeric && c.Type == nil:
		c.Check = refuseConverted
	}
	return c
}

func refuseNaN(value []byte) error {
	if string(value) == "NaN" {
		return errors.New("SQLite would store NaN as null")
	}
	return nil
}

func refuseInexact(value []byte) error {
	if _, ok := asNumber(string(value)); !ok {
		return fmt.Errorf("%s is neither a 64-bit integer nor a number of up to %d digits, which is all that SQLite keeps exactly; "+
			"for more, declare the column DECIMAL_TEXT(p,s)", schema.Quote(value), exactDigits)
	}
	return nil
}

// refuseConverted is for a type such as UUID or STRING, in which 007 would become 7.
func refuseConverted(value []byte) error {
	spelled := string(value)
	if _, err := strconv.ParseFloat(strings.TrimSpace(spelled), 64); errors.Is(err, strconv.ErrSyntax) || strings.ContainsAny(spelled, "nNxX") {
		return nil
	}
	if number, ok := asNumber(spelled); !ok || fmt.Sprint(number) != spelled {
		return fmt.Errorf("SQLite would store %s as a number; declare the column TEXT", schema.Quote(value))
	}
	return nil
}

// binder makes the value to store of an encoded one.
type binder func(value []byte) (driver.Value, error)

// binderFor takes the type that the values have after their conversion.
func binderFor(c sqldb.Column, declaration string, values arrow.DataType) binder {
	switch id := values.ID(); {
	case c.Type != nil && (id == arrow.BOOL || id == arrow.INT32 || id == arrow.INT64):
		return func(value []byte) (driver.Value, error) { return schema.ParseLong(value) }
	case c.Type != nil && (id == arrow.FLOAT32 || id == arrow.FLOAT64):
		return func(value []byte) (driver.Value, error) { return strconv.ParseFloat(string(value), 64) }
	case c.Type != nil && id == arrow.BINARY:
		return func(value []byte) (driver.Value, error) { return hex.AppendDecode([]byte{}, value) }
	case isDecimal(declaration) && affinityOf(declaration) == numeric:
		return func(value []byte) (driver.Value, error) {
			number, _ := asNumber(string(value)) // it was checked
			return number, nil
		}
	}
	var buffer []byte
	return func(value []byte) (driver.Value, error) {
		buffer = sqldb.AppendUnescaped(buffer[:0], value)
		return string(buffer), nil
	}
}

// sqlType gives a decimal that a REAL could not hold a type whose affinity is text.
func sqlType(t arrow.DataType, _ bool) string {
	decimal, isDecimal := t.(*arrow.Decimal128Type)
	switch {
	case isDecimal && decimal.Precision > exactDigits:
		return fmt.Sprintf("DECIMAL_TEXT(%d,%d)", decimal.Precision, decimal.Scale)
	case isDecimal:
		return fmt.Sprintf("DECIMAL(%d,%d)", decimal.Precision, decimal.Scale)
	case schema.IsNTZ(t):
		return "TIMESTAMP"
	case schema.IsNano(t):
		return "TIMESTAMPTZ(9)"
	}
	return cmp.Or(map[arrow.Type]string{
		arrow.BOOL: "BOOLEAN", arrow.INT32: "INTEGER", arrow.INT64: "INTEGER", arrow.FLOAT32: "REAL", arrow.FLOAT64: "REAL",
		arrow.BINARY: "BLOB", arrow.DATE32: "DATE", arrow.TIMESTAMP: "TIMESTAMPTZ",
	}[t.ID()], "TEXT")
}
