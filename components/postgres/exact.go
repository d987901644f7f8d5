package postgres

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

// The server rounds or cuts a value to fit its column without a word. For most types the conversion to the column's
// exactType refuses such a value. This file has the checks for the rest.

// exactness says how the server can tell whether a column would change a value. The zero value means that it need not.
type exactness struct {
	// staged is a type that holds the value as it was sent.
	staged string
	// check is a condition on that value, which is %[1]s, and the column's type, which is %[2]s.
	check string
}

// sameDigits compares an amount with the text that it was read from, whatever symbols the locale has.
const sameDigits = `trim('0' FROM regexp_replace(%[1]s, '[^0-9]', '', 'g')) =
	trim('0' FROM regexp_replace(%[1]s::%[2]s::text, '[^0-9]', '', 'g'))`

func (c *column) exactness(input arrow.DataType) exactness {
	isText := input.ID() == arrow.STRING
	// The elements of an array that comes as text are not converted.
	unconverted := c.isArray && isText
	unlimited := ""
	switch c.typeOID {
	case moneyOID:
		switch list, isList := input.(*arrow.ListType); {
		case unconverted || isList && list.Elem().ID() == arrow.STRING:
			return exactness{}
		case isText:
			return exactness{"text", sameDigits}
		}
		unlimited = "numeric"
	case pgtype.NameOID:
		unlimited = "text"
	case pgtype.NumericOID:
		const negativeScale = 0x400
		if c.modifier >= 4 && (unconverted || c.decimal() == nil || (c.modifier-4)&negativeScale != 0) {
			unlimited = "numeric"
		}
	case pgtype.TimeOID, pgtype.TimetzOID, pgtype.IntervalOID, pgtype.TimestampOID, pgtype.TimestamptzOID:
		isConverted := !unconverted && (c.typeOID == pgtype.TimestampOID || c.typeOID == pgtype.TimestamptzOID)
		if c.modifier >= 0 && !isConverted {
			unlimited = timeTypes[c.typeOID]
		}
	}
	if unlimited == "" {
		return exactness{}
	}
	if c.isArray {
		unlimited += "[]"
	}
	return exactness{unlimited, "%[1]s = %[1]s::%[2]s::" + unlimited}
}

// timeTypes hold microseconds at most.
var timeTypes = map[uint32]string{
	pgtype.TimeOID: "time", pgtype.TimetzOID: "timetz", pgtype.IntervalOID: "interval",
	pgtype.TimestampOID: "timestamp", pgtype.TimestamptzOID: "timestamptz",
	pgtype.TsrangeOID: "tsrange", pgtype.TstzrangeOID: "tstzrange",
}

var finerThanMicros = regexp.MustCompile(`:\d\d\.\d{6}0*[1-9]|\.\d{6}0*[1-9]\d* ?[sS]`)

// textCheck returns a check for strings that the server would change as it reads them, or nil if it changes none.
func (c *column) textCheck() func(text []byte) error {
	switch {
	case timeTypes[c.typeOID] != "":
		return func(text []byte) error {
			if bytes.IndexByte(text, '.') >= 0 && finerThanMicros.Match(text) {
				return fmt.Errorf("%s is finer than the microseconds that %s can hold", schema.Quote(text), c.declaration)
			}
			return nil
		}
	case c.typeOID == pgtype.VarcharOID && c.modifier >= 4 && !c.isArray:
		// The server refuses a text that is too long, unless the excess is all spaces.
		length := c.modifier - 4
		return func(text []byte) error {
			if len(text) > length && text[len(text)-1] == ' ' && utf8.RuneCount(text) > length {
				return fmt.Errorf("%s is too long for %s", schema.Quote(text), c.declaration)
			}
			return nil
		}
	}
	return nil
}

// timeValue returns the microseconds that a timestamp column stores for each row. If the column has no zone,
// those are the value's own clock reading or, for an instant, what the job's clocks show.
func (e *encoder) timeValue(c *column, values arrow.Array) func(row int) (int64, error) {
	step := int64(1)
	if c.modifier >= 0 {
		step = int64(math.Pow10(6 - c.modifier))
	}
	stored := func(micros int64, isInstant bool) (int64, error) {
		if step > 1 && micros%step != 0 {
			return 0, fmt.Errorf("%s is finer than %s can hold", schema.AppendTimestamp(nil, micros), c.declaration)
		}
		if isInstant && c.typeOID == pgtype.TimestampOID {
			_, offset := time.UnixMicro(micros).In(e.zone).Zone()
			micros += int64(offset) * 1e6
		}
		return micros, nil
	}
	if _, isText := values.(*array.String); !isText {
		times, areInstants := schema.Values[int64](values), !schema.IsNTZ(values.DataType())
		return func(row int) (int64, error) { return stored(times[row], areInstants) }
	}
	texts := schema.TextsOf(values)
	return func(row int) (int64, error) {
		micros, isInstant, err := sqldb.ParseTime(texts.At(row))
		if err != nil {
			return 0, err
		}
		return stored(micros, isInstant)
	}
}
