// Package codec holds what the formats in its subfolders have in common.
// Decoders and encoders are safe for concurrent use.
package codec

import (
	"errors"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Target describes the rows that a decoder builds.
type Target struct {
	Schema *arrow.Schema
	// Used names the columns to build. The others are still checked, and may come out null.
	Used *schema.Used
	// Zone applies to times written without one.
	Zone *time.Location
	// SetNull leaves a value of the wrong type null instead of rejecting its row.
	SetNull bool
	// DropNanos cuts a time to whole microseconds instead of rejecting its row.
	DropNanos bool
	// ExactFloats rejects a value of another type that a float would round. Only a converter of records heeds it.
	ExactFloats bool
	// Filter may be nil, and a format may ignore it.
	Filter Filter
}

// Filter is a condition that the job applies to the rows later. A decoder may leave out those that it would drop.
// Its records have the target's columns.
type Filter interface {
	Uses() *schema.Used
	// Keep returns the rows for which the condition is true or fails, in ascending order, and never nil.
	Keep(record arrow.Record) []int32
	// MayKeep reports whether Keep may return a row whose values are null or within some bounds.
	// Each record has one row, in which null stands for a bound that is not known.
	MayKeep(least, most arrow.Record) bool
}

// Times returns how the target reads dates and times. The pattern may be nil.
func (t Target) Times(pattern *schema.DatePattern) schema.TimeFormat {
	return schema.TimeFormat{Zone: t.Zone, Pattern: pattern, DropNanos: t.DropNanos}
}

// TimesIn is Times for a date_format, which may be empty.
func (t Target) TimesIn(dateFormat string) (schema.TimeFormat, error) {
	times, err := schema.NewTimeFormat(dateFormat, t.Zone)
	return t.Times(times.Pattern), err
}

// Decoded is the result of decoding some units of input: messages, lines or records.
type Decoded struct {
	// Record shares no memory with the input.
	Record arrow.Record
	// Units gives the unit that each row came from. Nil means that row i came from unit i.
	Units []int32
	// Rejects lists the bad units in ascending order. A bad unit gives no row at all.
	Rejects []schema.RowError
	// Nulled counts the values that Target.SetNull replaced.
	Nulled int
	// Filtered counts the rows that were left out for Target.Filter.
	Filtered int
}

// Fatal stands in a row's error for a fault that is not the row's, such as that of a schema registry. It fails the run.
type Fatal struct{ Err error }

func (f Fatal) Error() string { return f.Err.Error() }

// IsFatal reports whether an error wraps a [Fatal].
func IsFatal(err error) bool {
	_, is := errors.AsType[Fatal](err)
	return is
}

// Decoder turns messages into rows.
type Decoder interface {
	Decode(messages [][]byte) Decoded
}

// Encoder turns rows into messages.
type Encoder interface {
	// Encode fills out, which is empty, and returns the rows that the format cannot hold.
	Encode(record arrow.Record, out *Messages) []schema.RowError
}

// Messages are encoded messages, back to back in one buffer.
type Messages struct {
	Data []byte
	Ends []int   // where each message ends in Data
	Rows []int32 // the first row of each message
	// Limit is the size above which a format with many rows in a message starts another. Zero means none.
	Limit int
}

// End makes a message of what was appended to Data since the last one.
func (m *Messages) End(row int) {
	m.Ends = append(m.Ends, len(m.Data))
	m.Rows = append(m.Rows, int32(row))
}

// At returns one message.
func (m *Messages) At(i int) []byte {
	if i == 0 {
		return m.Data[:m.Ends[0]]
	}
	return m.Data[m.Ends[i-1]:m.Ends[i]]
}
