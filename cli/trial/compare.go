package trial

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

const mostDifferences = 20

// Cell writes a value so that null, the empty string and the text "null" all look different.
func Cell(column arrow.Array, row int) string {
	text := string(schema.AppendText(nil, column, row))
	switch {
	case column.IsNull(row):
		return "null"
	case column.DataType().ID() == arrow.STRING:
		return strconv.Quote(text)
	}
	return text
}

// compare checks the rows in order, on the columns that each expected row names.
func compare(expected []components.JSON, got arrow.Record, zone *time.Location) error {
	fields := got.Schema().Fields()
	for i := range fields {
		fields[i].Nullable = true
	}
	decoder, err := json.NewDecoder(components.Target{Schema: schema.Of(fields...), Zone: zone}, json.Options{})
	if err != nil {
		return err
	}
	var lines []string
	for row := range max(len(expected), int(got.NumRows())) {
		switch {
		case row >= len(expected):
			lines = append(lines, fmt.Sprintf("row %d: not expected: %s", row+1, wholeRow(got, row)))
		case row >= int(got.NumRows()):
			lines = append(lines, fmt.Sprintf("row %d: missing: %s", row+1, expected[row]))
		default:
			for _, difference := range compareRow(decoder, []byte(expected[row]), got, row) {
				lines = append(lines, fmt.Sprintf("row %d: %s", row+1, difference))
			}
		}
	}
	if len(lines) == 0 {
		return nil
	}
	if len(lines) > mostDifferences {
		lines = append(lines[:mostDifferences], fmt.Sprintf("and %d more", len(lines)-mostDifferences))
	}
	headline := "the rows differ"
	if len(expected) != int(got.NumRows()) {
		headline = fmt.Sprintf("expected %d rows, got %d", len(expected), got.NumRows())
	}
	return errors.New(strings.Join(slices.Insert(lines, 0, headline), "\n  "))
}

func compareRow(decoder components.Decoder, expected []byte, got arrow.Record, row int) (differences []string) {
	want := decoder.Decode([][]byte{expected})
	isReject := got.Schema().Equal(components.RejectSchema)
	err := json.Members(expected, func(key, _ []byte) error {
		i, err := schema.Find(got.Schema().Fields(), string(key))
		if err != nil || len(want.Rejects) > 0 {
			return err
		}
		wanted, found := Cell(want.Record.Column(i), 0), Cell(got.Column(i), row)
		// The wording of a reason may change, so a part of it is enough.
		partOfReason := isReject && got.ColumnName(i) == "reason" && strings.Contains(found, wanted[1:len(wanted)-1])
		if wanted != found && !partOfReason {
			differences = append(differences, fmt.Sprintf("%s: expected %s, got %s", key, wanted, found))
		}
		return nil
	})
	switch {
	case err != nil: // a misspelt name says more than the decoder's complaint about it
		return []string{err.Error()}
	case len(want.Rejects) > 0:
		return []string{"the expected row does not fit the columns: " + want.Rejects[0].Err.Error()}
	}
	return differences
}

func wholeRow(record arrow.Record, row int) string {
	cells := make([]string, record.NumCols())
	for i, column := range record.Columns() {
		cells[i] = record.ColumnName(i) + ": " + Cell(column, row)
	}
	return "{" + strings.Join(cells, ", ") + "}"
}
