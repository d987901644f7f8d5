package codec

import (
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// SortRows puts errors in the order of their rows, and keeps the first of each row.
func SortRows(failed []schema.RowError) []schema.RowError {
	slices.SortStableFunc(failed, func(a, b schema.RowError) int { return a.Row - b.Row })
	return slices.CompactFunc(failed, func(a, b schema.RowError) bool { return a.Row == b.Row })
}

// RowSet is the state of one Decode call of a format that reads message by message.
type RowSet struct {
	*schema.RecordBuilder
	// Times says how dates and timestamps are spelled.
	Times schema.TimeFormat

	setNull bool
	nulled  int
}

// NewRowSet returns an empty set with room for the given number of rows. The pattern may be nil.
func NewRowSet(target Target, rows int, pattern *schema.DatePattern) *RowSet {
	return &RowSet{
		RecordBuilder: schema.NewRecordBuilder(target.Schema, rows),
		Times:         target.Times(pattern),
		setNull:       target.SetNull,
	}
}

// Decode calls add for each unit, which appends whole rows and returns their number.
// After an error, all that the unit added is taken back.
func (s *RowSet) Decode(units int, add func(unit int) (rows int, err error)) Decoded {
	decoded := Decoded{Units: make([]int32, 0, units)}
	for unit := range units {
		rows, err := add(unit)
		if err != nil {
			s.Truncate(len(decoded.Units))
			s.nulled = decoded.Nulled
			decoded.Rejects = append(decoded.Rejects, schema.RowError{Row: unit, Err: err})
			continue
		}
		decoded.Nulled = s.nulled
		for range rows {
			decoded.Units = append(decoded.Units, int32(unit))
		}
	}
	decoded.Record = s.Finish()
	return decoded
}

// AppendNull adds a null for a value that is null or missing, unless the field is `not null`.
// The field's name is the one that messages show.
func (*RowSet) AppendNull(column *schema.Builder, field *arrow.Field) error {
	if !field.Nullable {
		return fmt.Errorf("column %q is null or missing, but is declared not null", field.Name)
	}
	column.AppendNull()
	return nil
}

// AppendParsed adds the value that text spells.
func (s *RowSet) AppendParsed(column *schema.Builder, field *arrow.Field, text []byte) error {
	if err := column.AppendFormatted(text, &s.Times); err != nil {
		return s.Mismatch(column, field, err)
	}
	return nil
}

// Mismatch adds a null in place of a value of the wrong type if the target allows, and else returns the fault.
func (s *RowSet) Mismatch(column *schema.Builder, field *arrow.Field, cause error) error {
	if !s.setNull || !field.Nullable {
		return fmt.Errorf("column %q: %w", field.Name, cause)
	}
	s.nulled++
	column.AppendNull()
	return nil
}

// EncodeRows makes a message of each row for which appendRow succeeds.
func EncodeRows(rows int, out *Messages, appendRow func(dst []byte, row int) ([]byte, error)) (failed []schema.RowError) {
	for row := range rows {
		if data, err := appendRow(out.Data, row); err == nil {
			out.Data = data
			out.End(row)
		} else {
			failed = append(failed, schema.RowError{Row: row, Err: err})
		}
	}
	return failed
}

// MapBack renumbers the messages that were made of d.Record, and the rows that
// failed, by their units. It returns those rows together with the rejects.
func (d Decoded) MapBack(out *Messages, failed []schema.RowError) []schema.RowError {
	if d.Units == nil {
		return failed
	}
	for i, row := range out.Rows {
		out.Rows[i] = d.Units[row]
	}
	for i := range failed {
		failed[i].Row = int(d.Units[failed[i].Row])
	}
	return SortRows(append(failed, d.Rejects...))
}
