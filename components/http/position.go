package http

import (
	"errors"
	"maps"
	"math"
	"strconv"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Incremental has the settings for reading only new rows.
type Incremental struct {
	Column string `yaml:"column" short:"true" required:"true" doc:"A whole number, date or timestamp that grows with each new or changed row."`
	Param  string `yaml:"param" doc:"The query parameter that asks the server for the rows from a value on. Without it, all are fetched and the old ones passed over."`

	index int
}

func (c *Incremental) plan(p *components.Plan, columns *arrow.Schema) {
	var err error
	c.index, err = schema.Find(columns.Fields(), c.Column)
	if err != nil {
		p.Fault("incremental", "%w", err)
		return
	}
	switch t := columns.Field(c.index).Type; t.ID() {
	case arrow.INT32, arrow.INT64, arrow.DATE32, arrow.TIMESTAMP:
	default:
		p.Fault("incremental", "%s is of type %s, and must be a whole number, a date or a timestamp", c.Column, schema.TypeName(t))
	}
}

// position says that every row below a value has been read, and which of the others have.
type position struct {
	Value int64 `json:"value"`
	// Text is the value as the server is given it. It is empty before any row has been read.
	Text string `json:"text"`
	// Seen has the value of each of those rows, by its checksum.
	Seen map[string]int64 `json:"seen"`
}

// tracker moves a position on as rows are read, in any order.
type tracker struct {
	stored, next position
	// began is when the server gave the first page.
	began time.Time
	// below and reached say that rows were read whose values lie below the stored one, and that some do not.
	below, reached bool
	text           []byte
}

func newTracker(stored position) *tracker {
	next := stored
	next.Seen = map[string]int64{}
	maps.Copy(next.Seen, stored.Seen)
	return &tracker{stored: stored, next: next}
}

var errNoValue = errors.New("the incremental column is null")

// fresh returns the rows that no earlier run has read.
func (t *tracker) fresh(record arrow.Record, index int) (rows []int32, bad []schema.RowError) {
	column := record.Column(index)
	ceiling := t.ceiling(column.DataType())
	rows = []int32{}
	before := t.next.Text
	for row := range column.Len() {
		if column.IsNull(row) {
			bad = append(bad, schema.RowError{Row: row, Err: errNoValue})
			continue
		}
		value := valueOf(column, row)
		if t.stored.Text != "" && value < t.stored.Value {
			t.below = true
			continue
		}
		t.reached = true
		checksum := t.checksum(record, row)
		if _, seen := t.stored.Seen[checksum]; !seen {
			rows = append(rows, int32(row))
		}
		if value <= ceiling && (value > t.next.Value || t.next.Text == "") {
			t.next.Value, t.next.Text = value, string(schema.AppendText(nil, column, row))
		}
		if value >= t.next.Value || t.next.Text == "" {
			t.next.Seen[checksum] = value
		}
	}
	if t.next.Text != before {
		maps.DeleteFunc(t.next.Seen, func(_ string, value int64) bool { return value < t.next.Value })
	}
	return rows, bad
}

// checksum has 64 bits, since a whole day's rows may share a date, and a new row with the checksum of an old one is lost.
func (t *tracker) checksum(record arrow.Record, row int) string {
	t.text = t.text[:0]
	for _, column := range record.Columns() {
		t.text = append(schema.AppendText(t.text, column, row), 0)
	}
	return strconv.FormatUint(xxh3.Hash(t.text), 36)
}

// ceiling is the most that the position may become. A row that is dated later may have been written
// after a page that had its place was read, or may only be wrong; neither must hide the rows before it.
func (t *tracker) ceiling(of arrow.DataType) int64 {
	const widestZone = 12 * time.Hour
	switch {
	case of.ID() == arrow.DATE32:
		return int64(arrow.Date32FromTime(t.began.Add(-widestZone)))
	case arrow.TypeEqual(of, schema.TimestampNano):
		return t.began.UnixNano()
	case arrow.TypeEqual(of, schema.TimestampNTZ):
		return t.began.Add(-widestZone).UnixMicro()
	case of.ID() == arrow.TIMESTAMP:
		return t.began.UnixMicro()
	}
	return math.MaxInt64
}

func valueOf(column arrow.Array, row int) int64 {
	if id := column.DataType().ID(); id == arrow.INT32 || id == arrow.DATE32 {
		return int64(schema.Values[int32](column)[row])
	}
	return schema.Values[int64](column)[row]
}
