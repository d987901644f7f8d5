package sqldb

import (
	"bytes"
	"math"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Column is a column of a table.
type Column struct {
	Name string
	// Type holds just what the column does. It is nil for a column that takes any value as it comes.
	Type arrow.DataType
	// Digits is how many digits of a second a timestamp keeps. Zone follows an instant, which is spelled in UTC.
	Digits int
	Zone   string
	// Required says that a null must be refused, since the server might put something in its place.
	Required bool
	// Check, if set, refuses the text of a value that the server would change without a word.
	Check func(text []byte) error
}

// literal spells a moment for the column, cut to what that holds. One that has no zone follows the given clocks.
func (c Column) literal(at time.Time, zone *time.Location) string {
	if c.Type != nil && c.Type.ID() == arrow.DATE32 {
		return at.In(zone).Format("'2006-01-02'")
	}
	seconds := at.Unix()
	if c.isLocal() {
		_, offset := at.In(zone).Zone()
		seconds += int64(offset)
	}
	step := int64(math.Pow10(9 - min(c.Digits, 6)))
	return "'" + string(c.appendTime(nil, seconds, int64(at.Nanosecond())/step*step)) + "'"
}

func (c *Column) isLocal() bool { return c.Type != nil && schema.IsNTZ(c.Type) }

// appendTime spells a time as SQL does. Before a zone it writes every digit, so that the texts sort as the times do.
func (c *Column) appendTime(dst []byte, seconds, nanos int64) []byte {
	dst = schema.AppendTimestamp(dst, seconds*1e6)
	dst = dst[:len(dst)-len("Z")]
	dst[len(dst)-len("T15:04:05")] = ' '
	zoned := c.Zone != "" && !c.isLocal()
	if nanos != 0 || zoned && c.Digits > 0 {
		start := len(dst)
		dst = schema.AppendLong(dst, 1e9+nanos)[:start+1+c.Digits]
		dst[start] = '.'
		if !zoned {
			dst = bytes.TrimRight(dst, "0")
		}
	}
	if zoned {
		return append(dst, c.Zone...)
	}
	return dst
}
